"""Specifications of conditions and methods as plain JSON values, which can be hashed, compared and shown."""

import dataclasses
import hashlib
import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from simstudy.errors import listing
from simstudy.schema import field_defaults

_SHOWN_DIGITS = 12  # as many as tables show
_ABSENT = sentinel("_ABSENT")


def canonical(value: Any) -> Any:
    """The value in plain JSON types. A whole float becomes an int, so that 1.0 and 1 hash alike."""
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): canonical(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        value = sorted(value)
    if isinstance(value, list | tuple):
        return [canonical(item) for item in value]
    if isinstance(value, float) and math.isfinite(value):
        return int(value) if value.is_integer() and abs(value) < 2**53 else value
    return value if isinstance(value, str | int | None) else str(value)


def defaults(cls: type) -> dict[str, Any]:
    """The canonical default of each of a schema's settings that has one."""
    return canonical(field_defaults(cls))


def without_defaults(settings: Mapping[str, Any], usual: Mapping[str, Any]) -> dict[str, Any]:
    """The canonical settings that differ from their defaults, so that a new setting does not change a hash."""
    return {name: value for name, value in settings.items() if value != usual.get(name, _ABSENT)}


def digest(value: Any) -> str:
    """The first 32 hex digits of the SHA-256 of a canonical value's JSON."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def differences(old: Any, new: Any, where: str = "") -> Iterator[str]:
    """A phrase for each place at which two canonical values differ."""
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from differences(old.get(key, _ABSENT), new.get(key, _ABSENT), f"{where}.{key}".lstrip("."))
    elif isinstance(old, str) and isinstance(new, str) and "\n" in old + new:
        yield from differences(old.split("\n"), new.split("\n"), where)
    elif isinstance(old, list) and isinstance(new, list):
        lost, gained = [item for item in old if item not in new], [item for item in new if item not in old]
        changes = [
            f"{verb} {listing(map(_shown, items), 4)}" for verb, items in (("lost", lost), ("gained", gained)) if items
        ]
        yield f"{where} {' and '.join(changes) or 'is in another order'}"
    else:
        yield f"{where} was {_shown(old)} and is now {_shown(new)}"


def as_shown(level: Any) -> Any:
    """The level with its numbers rounded as tables round them."""
    if isinstance(level, dict):
        return {key: as_shown(item) for key, item in level.items()}
    if isinstance(level, list):
        return [as_shown(item) for item in level]
    return canonical(float(f"{level:.{_SHOWN_DIGITS}g}")) if isinstance(level, float) else level


def is_drawn(value: Any) -> bool:
    """Whether this value of a study file asks for a draw in each replication."""
    return isinstance(value, Mapping) and "draw" in value


def level_label(level: Any) -> str:
    """The text that tables show for a level: its `label`, how it is drawn, or else itself as text or JSON."""
    if isinstance(level, Mapping) and "label" in level:
        return level_label(level["label"])
    if is_drawn(level):
        source = level["draw"] if isinstance(level["draw"], str) else f"from {level_label(level['draw'])}"
        rest = describe({key: item for key, item in level.items() if key != "draw"})
        return f"{source}({rest})" if rest else source
    return level if isinstance(level, str) else json.dumps(level, ensure_ascii=False, sort_keys=True)


def describe(levels: Mapping[str, Any]) -> str:
    """The levels of a condition, or of a point of a grid, as text such as `n=100, cross=0.2`."""
    return ", ".join(f"{name}={level_label(level)}" for name, level in levels.items())


def _shown(value: Any) -> str:
    text = (
        "absent"
        if value is _ABSENT
        else json.dumps(value.strip() if isinstance(value, str) else value, ensure_ascii=False)
    )
    return text if len(text) <= 100 else f"{text[:100]}…"
