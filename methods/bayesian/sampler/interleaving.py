"""Cut a NUTS transition into single leapfrog steps, so that batched chains need not wait for the deepest tree.

Under `vmap` a loop runs until its last lane is through. A transition is a loop over doublings around a loop over
leapfrog steps. Here each of those loops takes one round at a time, and its carry is kept in between. What comes
before a loop is computed again in every round, from the same inputs, and what comes after it counts once it has ended.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from simstudy.numerics import Array
from simstudy.numerics.backend import jax, jnp


class Loop(NamedTuple):
    running: Array
    carry: list[Array]


def stepwise(function: Callable[[Any], Any], state: Any, depth: int) -> tuple[Callable[..., Any], list[Loop]]:
    """A step (state, loops) → (state, whether it has changed, loops), and the first `loops`.

    Repeated steps apply `function` to the state. `depth` says how many of its nested loops to cut.
    """
    if not depth:
        return lambda state, loops: (function(state), True, loops), []
    program, tree = jax.make_jaxpr(function)(state), jax.tree.structure(state)

    def step(state: Any, loops: list[Loop]) -> tuple[Any, Array, list[Loop]]:
        results, finished, loops = _round(program, jax.tree.leaves(state), loops)
        return choose(finished, jax.tree.unflatten(tree, results), state), finished, loops

    return step, _idle_loops(program, depth)


def choose(condition: Array, first: Any, second: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), first, second)


def _only_loop(program: ClosedJaxpr) -> Any:
    (loop,) = (equation for equation in program.eqns if equation.primitive.name == "while")
    return loop


def _idle_loops(program: ClosedJaxpr, depth: int) -> list[Loop]:
    if not depth:
        return []
    body = _only_loop(program).params["body_jaxpr"]
    carry = [jnp.zeros(value.shape, value.dtype) for value in body.out_avals]
    return [Loop(jnp.array(False), carry), *_idle_loops(body, depth - 1)]


def _round(program: ClosedJaxpr, inputs: list[Array], loops: list[Loop]) -> tuple[list[Array], Array, list[Loop]]:
    """The program's results, whether they are final, and the loops' new state."""
    if not loops:
        return jaxpr_as_fun(program)(*inputs), jnp.array(True), []
    whole, loop = program.jaxpr, _only_loop(program)
    place = whole.eqns.index(loop)

    def part(arguments: list[Array], **changes: Any) -> list[Array]:
        piece = whole.replace(debug_info=whole.debug_info.with_unknown_names(), **changes)
        return jaxpr_as_fun(ClosedJaxpr(piece, program.consts))(*arguments)

    operands = part(inputs, eqns=whole.eqns[:place], outvars=loop.invars)
    first, second = loop.params["cond_nconsts"], loop.params["cond_nconsts"] + loop.params["body_nconsts"]

    def goes_on(carry: list[Array]) -> Array:
        return jaxpr_as_fun(loop.params["cond_jaxpr"])(*operands[:first], *carry)[0]

    carry = choose(loops[0].running, loops[0].carry, operands[second:])
    entered = goes_on(carry)
    results, finished, inner = _round(loop.params["body_jaxpr"], operands[first:second] + carry, loops[1:])
    carry = choose(entered & finished, results, carry)
    running = goes_on(carry)
    others = whole.eqns[:place] + whole.eqns[place + 1 :]
    results = part(inputs + carry, eqns=others, invars=[*whole.invars, *loop.outvars])
    return results, ~running, [Loop(running, carry), *(Loop(entered & busy, kept) for busy, kept in inner)]
