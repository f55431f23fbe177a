"""What the user has declared of a column's values, with `missing_values` and `real_values`."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import numpy as np

from simstudy.errors import InputError, listing, suggest
from simstudy.io.options import EVERY_COLUMN, Reading, ValuesByColumn

NUMBER = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?")
MISSING_WORDS = frozenset({"", ".", "na", "nan", "n/a", "#n/a", "<na>", "null", "#null!"})


class Declared(NamedTuple):
    """The values that were declared missing or real in one column. Numbers are floats, and words are in lower case."""

    missing: frozenset[float | str] = frozenset()
    real: frozenset[float | str] = frozenset()
    everywhere: frozenset[float | str] = frozenset()  # those of `missing` that were not declared for this column alone

    @property
    def missing_words(self) -> frozenset[float | str]:
        return (MISSING_WORDS | self.missing) - self.real


def declared(reading: Reading, name: str) -> Declared:
    """The declarations for one column. Those that name it override those for every column."""
    if not reading.missing_values and not reading.real_values:
        return Declared()
    missing, missing_everywhere = _for_column(reading.missing_values, name)
    real, real_everywhere = _for_column(reading.real_values, name)
    missing_everywhere, real_everywhere = missing_everywhere - real - missing, real_everywhere - missing - real
    missing, real = missing | missing_everywhere, real | real_everywhere
    if both := missing & real:
        raise InputError(
            f"Column '{name}' has {listing(map(value_text, both))} in both missing_values and real_values."
        )
    return Declared(missing, real, missing_everywhere)


def declared_categories(reading: Reading, name: str) -> list[float | str]:
    """The order of labels that `categories` states for a column, normalized, or an empty list."""
    keys = sorted((key for key in reading.categories if _matches(name, key)), key=lambda key: (key == name, key != "*"))
    return [normalized(label) for label in reading.categories[keys[-1]]] if keys else []


def check_declared_columns(reading: Reading, columns: Iterable[Any]) -> None:
    """Refuse a declaration for a column that the data lack."""
    for option in ("missing_values", "real_values", "categories"):
        for key in getattr(reading, option):
            if not any(_matches(str(column), key) for column in columns):
                raise InputError(f"{option} names the column '{key}', which the data lack. {suggest(key, columns)}")


def holds(column: np.ndarray, values: Iterable[float | str]) -> np.ndarray:
    """A mask of the column's values that equal one of the numbers in `values`.

    A fraction such as 99.99 also matches in single precision, in which it may have been stored.
    """
    numbers = [value for value in values if isinstance(value, float)]
    return np.isin(column, numbers + [float(np.float32(number)) for number in numbers if number % 1])


def value_text(value: float | str) -> str:
    """A value as the user would type it."""
    if isinstance(value, str):
        return value
    short = f"{value:.7g}"
    return short if value % 1 and float(np.float32(short)) == value else f"{value:.15g}"


def as_option(values: Sequence[float | str]) -> str:
    """One value or a list, written so that the command line takes it."""
    words = ",".join(map(value_text, values))
    return words if len(values) == 1 else f"[{words}]"


def _for_column(values: ValuesByColumn, name: str) -> tuple[frozenset[float | str], frozenset[float | str]]:
    own = (value for key in values if key != EVERY_COLUMN and _matches(name, key) for value in values[key])
    return frozenset(map(normalized, own)), frozenset(map(normalized, values.get(EVERY_COLUMN, ())))


def _matches(name: str, key: str) -> bool:
    return name == key or fnmatchcase(name, key)


def normalized(value: float | str) -> float | str:
    """A number as a float, and text in lower case with single spaces."""
    text = unicodedata.normalize("NFC", " ".join(str(value).split())).lower().replace("−", "-")
    return float(text.replace(",", ".")) if NUMBER.fullmatch(text) else text
