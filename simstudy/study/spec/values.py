"""Turn a study that was written in Python into the plain values that a study file holds."""

import enum
import os
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from simstudy.errors import InputError
from simstudy.study.spec.config import MAX_DEPTH

_MAX_VALUES = 2_000_000


def plain_values(config: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of the config that holds only dicts, lists, text, numbers, booleans and None."""
    room = _MAX_VALUES

    def convert(value: Any, place: tuple[str, ...], depth: int) -> Any:
        nonlocal room
        value, where = _scalar(value), ".".join(place[:4])
        if isinstance(value, str | int | float | None):
            return value
        if isinstance(value, bytes) or not isinstance(value, Collection):
            raise InputError(f"'{where}' is a {type(value).__name__}. A study holds text, numbers, lists and mappings.")
        if depth > MAX_DEPTH:
            raise InputError(f"'{where}' is nested more than {MAX_DEPTH} levels deep, or holds itself.")
        room -= len(value[: _MAX_VALUES + 1] if isinstance(value, range) else value)
        if room < 0:
            raise InputError(f"With '{where}', the study holds more than {_MAX_VALUES:,} values.")
        if isinstance(value, Mapping):
            return {str(key): convert(item, (*place, str(key)), depth + 1) for key, item in value.items()}
        if isinstance(value, set | frozenset):
            value = sorted(value, key=lambda item: (isinstance(item, str), item))
        elif hasattr(value, "__array__"):  # a data frame would give its column names
            value = np.asarray(value)
            if not value.ndim:
                return convert(value, place, depth + 1)
        return [convert(item, place, depth + 1) for item in value]

    return convert(config, (), 1)


def _scalar(value: Any) -> Any:
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value[()]
    if isinstance(value, np.float16 | np.float32):  # 0.3 must not become 0.30000001192092896
        return float(f"{value:.{np.finfo(value).precision}g}")
    if isinstance(value, np.floating):
        return float(value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, enum.Enum):
        return _scalar(value.value)
    return os.fspath(value) if isinstance(value, os.PathLike) else value
