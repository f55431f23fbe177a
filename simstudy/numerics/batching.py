"""Many fits at once, for a GPU, by the same code that runs one.

Each fit is a coroutine that pauses whenever it calls a compiled program. When all have paused, the calls that share
a program and its shapes run as one `vmap`, with a lane for each, and the fits go on with their own results.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from greenlet import getcurrent, greenlet

AXIS = "fit"
"""The name of the lanes' axis, for collectives."""

_MEMORY_SHARE = 0.8


class Call(NamedTuple):
    program: Callable[..., Any]  # a jitted function of (static, shared, lanes)
    static: tuple[Hashable, ...]
    arguments: tuple[Any, ...]

    @property
    def shared(self) -> tuple[int | None, ...]:
        """Whole numbers and flags steer loops. They are the same in every lane, so that no lane needs masking."""
        return tuple(argument if isinstance(argument, int) else None for argument in self.arguments)

    @property
    def own(self) -> tuple[Any, ...]:
        return tuple(None if isinstance(argument, int) else argument for argument in self.arguments)

    @property
    def key(self) -> Hashable:
        leaves, tree = jax.tree.flatten(self.own)
        return self.program, self.static, self.shared, tree, tuple(map(np.shape, leaves))


class _Lane(greenlet):
    pass


def in_batch() -> bool:
    return isinstance(getcurrent(), _Lane)


def join(call: Call) -> Any:
    """Pause this fit until the call has run with the others."""
    scheduler: Any = getcurrent().parent
    return scheduler.switch(call)


def over_lanes(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function as a `Call.program`, before it is jitted."""

    def mapped(static: tuple[Hashable, ...], shared: tuple[Any, ...], lanes: tuple[Any, ...]) -> Any:
        def one(own: tuple[Any, ...]) -> Any:
            return function(*static, *(a if b is None else b for a, b in zip(own, shared, strict=True)))

        return jax.vmap(one, axis_name=AXIS)(lanes)

    return mapped


def run_together(tasks: Sequence[Callable[[], Any]], resuming: Callable[[int], None]) -> list[Any]:
    """Each task's result. `resuming` hears which task runs next. A program's exception is raised in its callers."""
    lanes = [_Lane(task) for task in tasks]
    states = []
    for index, lane in enumerate(lanes):
        resuming(index)
        states.append(lane.switch())
    while paused := [index for index, lane in enumerate(lanes) if not lane.dead]:
        groups: dict[Hashable, list[int]] = {}
        for index in paused:
            groups.setdefault(states[index].key, []).append(index)
        for group in groups.values():
            try:
                outcomes = list(_run([states[index] for index in group]))
            except Exception as error:
                outcomes = [error] * len(group)
            for index, outcome in zip(group, outcomes, strict=True):
                resuming(index)
                resume: Any = lanes[index].throw if isinstance(outcome, Exception) else lanes[index].switch
                states[index] = resume(outcome)
    return states


def free_bytes() -> float:
    """What the device has left. A CPU reports nothing."""
    found = jax.local_devices()[0].memory_stats()
    return found["bytes_limit"] - found["bytes_in_use"] if found else np.inf


def _run(calls: list[Call]) -> Iterator[Any]:
    """Each number of lanes compiles once, so it is a power of 4: the next one up, or the largest that fits."""
    program, first, size = calls[0].program, calls[0], 4 ** (((len(calls) - 1).bit_length() + 1) // 2)

    def arguments(part: list[Call]) -> tuple[Any, ...]:
        padded = [call.own for call in part] + [first.own] * (size - len(part))
        return first.static, first.shared, jax.tree.map(lambda *leaves: np.stack(leaves), *padded)

    while size > 1 and (free := free_bytes()) < np.inf and _needs(program, arguments([])) > _MEMORY_SHARE * free:
        size //= 4
    for start in range(0, len(calls), size):
        part = calls[start : start + size]
        leaves, tree = jax.tree.flatten(jax.device_get(program(*arguments(part))))
        yield from (jax.tree.unflatten(tree, [leaf[lane] for leaf in leaves]) for lane in range(len(part)))


def _needs(program: Any, arguments: tuple[Any, ...]) -> int:
    """JAX keeps the compiled code for the call that follows."""
    found = program.lower(*arguments).compile().memory_analysis()
    return found.argument_size_in_bytes + found.output_size_in_bytes + found.temp_size_in_bytes
