"""Compute the part of a log density that depends on the data alone, once and outside the sampler's loops.

A prior's normalizing constant calls `lgamma`, which is a library call, and so would split the loop around it.
"""

from collections.abc import Callable
from typing import Any

from jax.extend.core import ClosedJaxpr, Var, jaxpr_as_fun

from simstudy.numerics import Array
from simstudy.numerics.backend import jax


def without_invariants(function: Callable[..., Array], *example: Any) -> Callable[..., Array]:
    """The same function, of arguments shaped like `example`. What does not depend on them is computed now."""
    program = jax.make_jaxpr(function)(*example)
    whole, varying = program.jaxpr, set(program.jaxpr.invars)
    before: list[Any] = []
    during: list[Any] = []
    for equation in whole.eqns:
        depends = any(isinstance(value, Var) and value in varying for value in equation.invars)
        (during if depends else before).append(equation)
        varying.update(equation.outvars if depends else ())
    needed = [*(value for equation in during for value in equation.invars), *whole.outvars]
    fixed = list(dict.fromkeys(value for value in needed if isinstance(value, Var) and value not in varying))
    unnamed = whole.replace(debug_info=whole.debug_info.with_unknown_names())
    values = jaxpr_as_fun(ClosedJaxpr(unnamed.replace(eqns=before, invars=[], outvars=fixed), program.consts))()
    rest = jaxpr_as_fun(ClosedJaxpr(unnamed.replace(eqns=during, constvars=fixed), values))
    return lambda *arguments: rest(*jax.tree.leaves(arguments))[0]
