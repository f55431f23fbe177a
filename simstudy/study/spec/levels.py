"""Keep rounding error out of a study's levels and grids, so that 0.1 + 0.2 is the level 0.3."""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

from simstudy.study.canonical import as_shown, canonical, digest

_TYPED_DIGITS = 10  # a number within rounding error of one this short is taken to be that one


def denoise(config: dict[str, Any]) -> None:
    """Replace each level and method's setting, in place, by the short decimal that it equals up to rounding error."""
    for _, block, name in _places(config):
        block[name] = denoised(block[name])


def denoised(value: Any) -> Any:
    """A copy of a value in which each float that is a short decimal up to rounding error is that decimal."""
    if isinstance(value, dict):
        return {key: denoised(item) for key, item in value.items()}
    if not isinstance(value, list):
        return _nearest_short(value, 0.0) if isinstance(value, float) else value
    sizes = [abs(item) for item in value if isinstance(item, float) and math.isfinite(item)]
    # The error of a sum is relative to its terms, so in an evenly spaced series it can be all that is left of a 0.
    error = 1e-15 * len(value) * max(sizes) if sizes and _is_evenly_spaced(value) else 0.0
    return [_nearest_short(item, error) if isinstance(item, float) else denoised(item) for item in value]


def respelled(config: dict[str, Any], stored: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """A copy of the config in which each level that matches a `stored` one up to rounding error has its digits."""
    exact: set[str] = set()
    near: dict[str, Any] = {}
    for place, block, name in (found for other in stored for found in _places(other)):
        levels = as_list(block[name])
        for level, clean in zip(levels, denoised(levels), strict=True):
            exact.add(digest([place, level]))
            near.setdefault(digest([place, as_shown(clean)]), level)

    def spelling(place: tuple[str, ...], level: Any) -> Any:
        plain = canonical(level)
        return level if digest([place, plain]) in exact else near.get(digest([place, as_shown(plain)]), level)

    config = copy.deepcopy(config)
    for place, block, name in _places(config):
        levels = [spelling(place, level) for level in as_list(block[name])]
        block[name] = levels if isinstance(block[name], list) else levels[0]
    return config


def as_list(levels: Any) -> list[Any]:
    return levels if isinstance(levels, list) else [levels]


def _places(config: Mapping[str, Any]) -> Iterator[tuple[tuple[str, ...], dict[str, Any], str]]:
    """For each factor and each method's setting: its path of keys, the mapping that holds it, and its key there."""
    blocks: list[tuple[tuple[str, ...], Any]] = [
        (("conditions",), block) for block in as_list(config.get("conditions"))
    ]
    blocks += [(("methods", label), entry) for label, entry in config["methods"].items()]
    for place, block in blocks:
        yield from (((*place, name), block, name) for name in (block if isinstance(block, dict) else ()))


def _is_evenly_spaced(values: Sequence[Any]) -> bool:
    if len(values) < 3 or not all(isinstance(value, int | float) for value in values):
        return False
    return all(math.isclose(high - low, values[1] - values[0], rel_tol=1e-6) for low, high in pairwise(values))


def _nearest_short(number: float, error: float) -> float:
    if abs(number) <= error:
        return 0.0
    for digits in range(1, _TYPED_DIGITS + 1):
        if math.isclose(short := float(f"{number:.{digits}g}"), number, rel_tol=1e-14, abs_tol=error):
            return short
    return number
