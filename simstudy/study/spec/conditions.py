"""Expand a study's `conditions` into each condition's levels, and a method's lists of settings into a grid."""

import itertools
import math
import types
import typing
from collections.abc import Collection, Mapping
from typing import Annotated, Any

from simstudy.errors import InputError, listing, suggest
from simstudy.study.canonical import as_shown, canonical, describe, digest, is_drawn
from simstudy.study.spec.config import BLOCKS, MAX_CONDITIONS, MAX_METHODS
from simstudy.study.spec.levels import as_list
from simstudy.study.spec.multirun import runs
from simstudy.study.spec.references import references
from simstudy.study.store.chunks import RESERVED

Levels = dict[str, Any]


def expand_conditions(config: Mapping[str, Any]) -> list[Levels]:
    """The levels of each condition, in each run of a sweep."""
    conditions: list[Levels] = []
    for swept, own in runs(config):
        found = _expand(own)
        if taken := sorted(swept.keys() & {*found[0], *RESERVED}):
            raise InputError(f"The sweep over '{taken[0]}' would be a factor, and that name is taken.")
        conditions += [swept | levels for levels in found]
        if odd := sorted(conditions[0].keys() ^ conditions[-1].keys()):
            raise InputError(f"The runs of a sweep need the same factors, but they differ in: {listing(odd)}.")
        if len(conditions) > MAX_CONDITIONS:
            raise InputError(f"The sweep has over {MAX_CONDITIONS:,} conditions, which is the limit.")
    _refuse_repeats(conditions, "conditions")
    return conditions


def check_sample_size(n: Any) -> None:
    if isinstance(n, bool) or not isinstance(n, int) or not 3 <= n <= 10_000_000:
        raise InputError(f"Bad value {n!r} for 'conditions.n': give a whole number from 3 to 10,000,000.")


def _expand(config: Mapping[str, Any]) -> list[Levels]:
    """A mapping's factors are crossed, and a list of mappings is expanded in turn."""
    blocks = config["conditions"] if isinstance(config["conditions"], list) else [config["conditions"]]
    if not blocks or not all(isinstance(block, dict) for block in blocks):
        raise InputError("'conditions' must be a mapping such as {n: [100, 200]}, or a list of such mappings.")
    if any(references(blocks)):
        raise InputError("A level in 'conditions' cannot refer to another key. List the conditions instead.")
    names = list(blocks[0])
    for number, block in enumerate(blocks, 1):
        if odd := sorted(set(block) ^ set(names)):
            raise InputError(f"Listed conditions need the same factors, but 1 and {number} differ in: {listing(odd)}.")
    _check_factors(names, config)
    axes = [{name: as_list(block[name]) for name in names} for block in blocks]
    if (count := sum(map(_size, axes))) > MAX_CONDITIONS:
        raise InputError(f"The study has {count:,} conditions, and the limit is {MAX_CONDITIONS:,}.")
    conditions = [levels for block in axes for levels in _cross(block, "conditions")]
    for n in (levels["n"] for levels in conditions if not is_drawn(levels["n"])):
        check_sample_size(n)
    return conditions


def expand_grid(label: str, cls: type, settings: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """The settings at each point of a method's grid, by label. A list is an axis unless the setting takes a list."""
    lists = {name: value for name, value in settings.items() if isinstance(value, list)}
    hints = typing.get_type_hints(cls) if lists else {}
    axes = {name: value for name, value in lists.items() if not _takes_list(hints.get(name))}
    if (count := _size(axes)) > MAX_METHODS:
        raise InputError(f"The grid of 'methods.{label}' has {count:,} points, and the limit is {MAX_METHODS:,}.")
    points = _cross(dict(sorted(axes.items())), f"methods.{label}")
    _refuse_repeats(points, f"methods.{label}")
    return {f"{label}[{describe(point)}]" if point else label: {**settings, **point} for point in points}


def _check_factors(names: list[str], config: Mapping[str, Any]) -> None:
    if "n" not in names:
        raise InputError("'conditions' needs the sample size, as in {n: [100, 200]}.")
    keys = [key for key, _ in references([config.get(block) for block in BLOCKS])]
    used = {key.replace("[", ".").split(".")[1] for key in keys if key.startswith("conditions.")}
    if unknown := sorted(used - set(names)):
        raise InputError(f"${{conditions.{unknown[0]}}} refers to no factor. {suggest(unknown[0], names)}")
    for name in names:
        if not str(name).isidentifier():
            raise InputError(f"The factor '{name}' needs a name of letters, digits and underscores.")
        if name in RESERVED:
            raise InputError(f"The factor '{name}' has the name of a column of the results. Choose another.")
        if name != "n" and name not in used:
            raise InputError(
                f"Nothing uses the factor '{name}', so its levels would all be the same condition. Write "
                f"${{conditions.{name}}} where it belongs. The factors in use are: {listing(sorted(used | {'n'}))}."
            )


def _size(axes: Mapping[str, list[Any]]) -> int:
    return math.prod(map(len, axes.values()))


def _cross(axes: Mapping[str, list[Any]], where: str) -> list[Levels]:
    for name, levels in axes.items():
        if not levels:
            raise InputError(f"'{where}.{name}' is an empty list.")
    return [dict(zip(axes, point, strict=True)) for point in itertools.product(*canonical(list(axes.values())))]


def _refuse_repeats(points: list[Levels], where: str) -> None:
    seen = set()
    for point in points:
        if (key := digest(as_shown(point))) in seen:
            raise InputError(f"'{where}' gives {describe(as_shown(point))} twice.")
        seen.add(key)


def _takes_list(hint: Any) -> bool:
    origin = typing.get_origin(hint) or hint
    if origin in (Annotated, typing.Union, types.UnionType):
        return any(map(_takes_list, typing.get_args(hint)))
    return isinstance(origin, type) and issubclass(origin, Collection) and not issubclass(origin, str | Mapping)
