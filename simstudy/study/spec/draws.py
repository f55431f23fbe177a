"""Values that are drawn anew in each replication: any mapping with the key `draw`, in a level or in the population."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, NamedTuple

import numpy as np
import pydantic

from simstudy.errors import InputError, listing, suggest
from simstudy.schema import Count, Natural, Real, build, schema
from simstudy.study.canonical import canonical, digest, is_drawn

type Place = tuple[str | int, ...]

_DIGITS = 6  # a drawn number is rounded, so that it can be written down, and is the same on every processor
_MAX_COUNT = 10_000


class _Distribution(NamedTuple):
    arguments: tuple[str, str]
    holds: Callable[[float, float], bool]
    requirement: str
    sample: Callable[..., np.ndarray]  # of a generator, the two arguments and a count


_DISTRIBUTIONS = frozendict(
    uniform=_Distribution(("low", "high"), lambda a, b: a < b, "low < high", lambda r, a, b, n: r.uniform(a, b, n)),
    log_uniform=_Distribution(
        ("low", "high"),
        lambda a, b: 0 < a < b,
        "0 < low < high",
        lambda r, a, b, n: np.exp(r.uniform(np.log(a), np.log(b), n)),
    ),
    integers=_Distribution(
        ("low", "high"),
        lambda a, b: -1e15 < a < b < 1e15 and a.is_integer() and b.is_integer(),
        "whole numbers low < high",
        lambda r, a, b, n: r.integers(int(a), int(b), n, endpoint=True),
    ),
    normal=_Distribution(("mean", "sd"), lambda _, b: b > 0, "sd > 0", lambda r, a, b, n: r.normal(a, b, n)),
    beta=_Distribution(("a", "b"), lambda a, b: min(a, b) > 0, "a > 0 and b > 0", lambda r, a, b, n: r.beta(a, b, n)),
    gamma=_Distribution(
        ("shape", "rate"), lambda a, b: min(a, b) > 0, "shape > 0 and rate > 0", lambda r, a, b, n: r.gamma(a, 1 / b, n)
    ),
)


@schema
class Drawn:
    """How one value is drawn. docs/designs.md describes the keys."""

    draw: str | Annotated[list[Any], pydantic.Field(min_length=1)]
    count: Annotated[Natural, pydantic.Field(le=_MAX_COUNT)] | None = None
    replace: bool = True
    random_signs: bool = False
    among: Annotated[Count, pydantic.Field(le=_MAX_COUNT)] | None = None
    label: Any = None
    low: Real | None = None
    high: Real | None = None
    mean: Real | None = None
    sd: Real | None = None
    a: Real | None = None
    b: Real | None = None
    shape: Real | None = None
    rate: Real | None = None

    def __post_init__(self) -> None:
        given = {name for own in _DISTRIBUTIONS.values() for name in own.arguments if getattr(self, name) is not None}
        if isinstance(self.draw, str):
            self._check_distribution(self.draw, given)
        elif given:
            raise ValueError(f"a list to draw from takes no {listing(sorted(given))}")
        elif not self.replace and self._size > len(self.draw):
            raise ValueError(f"{self._size} values cannot be drawn from {len(self.draw)} without replacement")
        elif (self.random_signs or self.among) and not all(type(item) in (int, float) for item in self.draw):
            raise ValueError("random_signs and among need numbers to draw from")
        elif any(True for _ in drawn_places(self.draw)):
            raise ValueError("the values in a list cannot be drawn themselves")
        if self.among is not None and self._size > self.among:
            raise ValueError(f"{self._size} values have no room among {self.among} places")

    def _check_distribution(self, name: str, given: set[str]) -> None:
        if name not in _DISTRIBUTIONS:
            raise ValueError(
                f"'draw' is a list or the name of a distribution, as in {{draw: uniform, low: 0, high: 1}}, and not "
                f"'{name}'. {suggest(name, _DISTRIBUTIONS)}"
            )
        own = _DISTRIBUTIONS[name]
        if given != set(own.arguments):
            raise ValueError(f"{name} takes the keys {' and '.join(own.arguments)}")
        if not own.holds(*(getattr(self, argument) for argument in own.arguments)):
            raise ValueError(f"{name} needs {own.requirement}")
        if not self.replace:
            raise ValueError("only a list can be drawn from without replacement")

    @property
    def _size(self) -> int:
        return 1 if self.count is None else self.count

    def sample(self, rng: np.random.Generator, turn: int | None) -> Any:
        """One value, or a list with `count` or `among`. With a `turn`, a list gives its values in order from there."""
        if isinstance(self.draw, str):
            own = _DISTRIBUTIONS[self.draw]
            numbers = own.sample(rng, *(getattr(self, name) for name in own.arguments), self._size).tolist()
            values = [x if isinstance(x, int) else float(f"{x:.{_DIGITS}g}") for x in numbers]
        elif turn is None:
            values = [self.draw[j] for j in rng.choice(len(self.draw), self._size, replace=self.replace)]
        else:
            values = [self.draw[(turn + j) % len(self.draw)] for j in range(self._size)]
        if self.random_signs:
            values = [
                0 - value if flip else value for value, flip in zip(values, rng.random(self._size) < 0.5, strict=True)
            ]
        if self.among is None:
            return values[0] if self.count is None else values
        return [values[j] if j < self._size else 0 for j in rng.permutation(self.among)]


def drawn_places(value: Any, place: Place = ()) -> Iterator[tuple[Place, Mapping[str, Any]]]:
    """Yield the path of keys to each mapping that asks for a draw, and that mapping."""
    if is_drawn(value):
        yield place, value
    elif isinstance(value, Mapping | list):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from drawn_places(item, (*place, key))


def with_draws(value: Any, place: Place, chance: tuple[int, int], turn: int | None, drawn: dict[str, Any]) -> Any:
    """A copy of the value with each draw made, and added to `drawn` under the name of its column in the results.

    `chance` is the study's seed and the replication. A draw depends on those, on its place and on how it is specified.
    """
    if is_drawn(value):
        stated = canonical({key: item for key, item in value.items() if key != "label"})
        entropy = hashlib.sha256(digest([*chance, place, stated]).encode()).digest()
        rng = np.random.Generator(np.random.PCG64(int.from_bytes(entropy[:16])))
        if (name := column_name(place)) in drawn:
            raise InputError(f"Two drawn values would both be stored as {name}. Rename a factor.")
        drawn[name] = canonical(build(Drawn, value, ".".join(map(str, place))).sample(rng, turn))
        return drawn[name]
    if isinstance(value, Mapping):
        return {key: with_draws(item, (*place, key), chance, turn, drawn) for key, item in value.items()}
    if isinstance(value, list):
        return [with_draws(item, (*place, index), chance, turn, drawn) for index, item in enumerate(value)]
    return value


def column_name(place: Place) -> str:
    """`drawn_size` for the factor `size`, and `drawn_population_weights` for the population's `weights`."""
    return "_".join(map(str, ("drawn", *place[place[0] == "conditions" :])))
