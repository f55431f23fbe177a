"""From a table's cells to numbers and group labels. A cell that is neither clearly a number nor missing is refused."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from simstudy.data.reading import Reading, warn
from simstudy.data.settings import check_group_count
from simstudy.sem.validation import InputError, listing, suggest

_MISSING = frozenset({"", ".", "na", "nan", "n/a", "#n/a", "<na>", "null", "#null!"})
_NUMBER = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_NUMERIC = (int, float, Decimal, np.integer, np.floating, np.bool_)
_MARKS = {"point": ".", "comma": ","}
_USUAL_CODES = (-9, -99, -999, -9999, -99999, 99, 999, 9999, 99999)


def positions(columns: Sequence[Any], names: Sequence[str]) -> list[int]:
    """Where each name is among the columns. It must be there exactly once."""
    index = {column: position for position, column in enumerate(columns)}
    if absent := [name for name in names if name not in index]:
        others = [column for column in index if column not in names] or index
        raise InputError(f"The data lack these variables of the model: {listing(absent)}. {suggest(absent[0], others)}")
    if len(index) < len(columns) and (twice := [name for name in names if columns.count(name) > 1]):
        raise InputError(f"The data have more than one column called: {listing(twice)}.")
    return [index[name] for name in names]


def numbers(frame: pd.DataFrame, names: Sequence[str], reading: Reading) -> np.ndarray:
    """The named columns as floats, with NaN for missing cells."""
    columns = positions(frame.columns.tolist(), names)
    chosen = frame if len(columns) == frame.shape[1] else frame.take(columns, axis=1)
    cells = chosen.to_numpy()
    cells = cells[:, columns] if chosen is frame else cells
    if cells.dtype.kind in "fiub":
        data = cells.astype(float, copy=False)
    else:
        data = _convert(frame.take(columns, axis=1), reading, frame.attrs.get("delimiter"))
    if codes := _numeric_codes(reading):
        data = np.where(np.isin(data, codes), np.nan, data)
    _warn_of_codes(data, names)
    return data


def group_labels(frame: pd.DataFrame, name: str, reading: Reading) -> tuple[tuple[str, ...], np.ndarray]:
    """The groups in order of appearance, as in lavaan, and each case's position among them, or -1."""
    (column,) = positions(frame.columns.tolist(), [name])
    codes, values = pd.factorize(frame.iloc[:, column])
    blank = _missing_words(reading) | {_label(code) for code in _numeric_codes(reading)}
    labels = [_label(value) for value in values]
    groups = tuple(dict.fromkeys(label for label in labels if label.lower() not in blank))
    check_group_count(len(groups))
    if len(groups) < 2:
        raise InputError(f"The column '{name}' holds {len(groups)} group(s), and at least 2 are needed.")
    if alike := [group for group in groups if sum(group.lower() == other.lower() for other in groups) > 1]:
        warn(f"These groups differ only in upper and lower case, and were kept apart: {listing(alike)}.")
    return groups, np.array([groups.index(label) if label in groups else -1 for label in labels] + [-1])[codes]


def _label(value: Any) -> str:
    """Values that look the same get the same label."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return unicodedata.normalize("NFC", " ".join(str(value).split()))


def _missing_words(reading: Reading) -> frozenset[str]:
    return _MISSING | {code.strip().lower() for code in reading.missing_values if isinstance(code, str)}


def _numeric_codes(reading: Reading) -> list[float]:
    texts = [str(code).strip() for code in reading.missing_values]
    return [float(text.replace(",", ".")) for text in texts if _NUMBER.fullmatch(text)]


def _convert(frame: pd.DataFrame, reading: Reading, delimiter: str | None) -> np.ndarray:
    """Each distinct cell is read once."""
    codes, values = pd.factorize(frame.to_numpy(dtype=object).ravel())
    blank = _missing_words(reading)
    cells = [value.strip().replace("−", "-") if isinstance(value, str) else value for value in values]
    cells = [math.nan if isinstance(cell, str) and cell.lower() in blank else cell for cell in cells]

    def place(cell: Any) -> str:
        row, column = divmod(int(np.argmax(codes == cells.index(cell))), frame.shape[1])
        return f"Column '{frame.columns[column]}', {frame.attrs.get('unit', 'row')} {frame.index[row]} holds '{cell}'"

    for cell in cells:
        if not (_NUMBER.fullmatch(cell) if isinstance(cell, str) else isinstance(cell, _NUMERIC)):
            raise InputError(
                f"{place(cell)}, which is not a plain number. "
                "Correct it or, if it marks a missing value, declare it with missing_values."
            )
    texts = [cell for cell in cells if isinstance(cell, str)]
    if doubt := _decimal_doubt(texts, reading, delimiter):
        raise InputError(f"{place(doubt[0])}{doubt[1]}")
    converted = [float(cell.replace(",", ".") if isinstance(cell, str) else cell) for cell in cells]
    return np.array([*converted, math.nan])[codes].reshape(frame.shape)


def _decimal_doubt(texts: Iterable[str], reading: Reading, delimiter: str | None) -> tuple[str, str] | None:
    """A cell whose point or comma may not be the decimal mark, and what to say of it."""
    marked = {name: [text for text in texts if mark in text] for name, mark in _MARKS.items()}
    decimal = reading.decimal or ("comma" if len(marked["comma"]) > len(marked["point"]) else "point")
    other = "comma" if decimal == "point" else "point"
    if marked[other]:
        return marked[other][0], f", but the decimal mark is a {decimal}. Use one mark, and no thousands separators."
    unusual = (decimal == "comma") != (delimiter == ";")
    if not reading.decimal and unusual and marked[decimal] and all(map(_THOUSANDS.fullmatch, marked[decimal])):
        return marked[decimal][0], f". If the {decimal} marks decimals, set decimal={decimal}. If thousands, remove it."
    return None


def _warn_of_codes(data: np.ndarray, names: Sequence[str]) -> None:
    """A usual missing-value code that lies further from a column's other values than they span."""
    for ends in (np.fmin.reduce(data, initial=0), np.fmax.reduce(data, initial=0)):
        for column, end in enumerate(ends.tolist()):
            if end in _USUAL_CODES:
                rest = data[(data[:, column] != end) & ~np.isnan(data[:, column]), column]
                if len(rest) > 1 and np.abs(rest - end).min() > np.ptp(rest):
                    warn(
                        f"Column '{names[column]}' holds {end:g}, far from its other values, and it was used as a "
                        f"number. If it marks a missing value, set missing_values={end:g}."
                    )
