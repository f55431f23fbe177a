"""From a table's entries to numbers and group labels. An entry that is not clearly a number or missing is refused."""

import dataclasses
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from simstudy.errors import InputError, listing, suggest
from simstudy.io.declared import NUMBER, Declared, as_option, declared
from simstudy.io.options import Reading
from simstudy.sem.syntax.limits import check_group_count

_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_EXCEL_ERROR = re.compile(r"#(DIV/0!|VALUE!|REF!|NAME\?|NUM!|SPILL!|CALC!)")
_NUMERIC = (int, float, Decimal, np.integer, np.floating, np.bool_)
_MARKS = {"point": ".", "comma": ","}
_DECLARE = "Correct it or, if it marks a missing value, declare it with missing_values."


@dataclasses.dataclass(frozen=True)
class Unreadable:
    """A spreadsheet's entry that has no value. It stops the fit only if its column is used."""

    text: str
    problem: str

    def __str__(self) -> str:
        return self.text


class _Column(NamedTuple):
    """A column's distinct entries, and each row's position among them, or -1 if it is empty."""

    name: str
    rows: np.ndarray
    entries: list[Any]

    def place(self, frame: pd.DataFrame, entry: Any) -> str:
        """The start of a message that says where an entry first occurs."""
        first = int(np.argmax(self.rows == self.entries.index(entry)))
        return f"Column '{self.name}', {describe_rows(frame, [first])} holds '{entry}'"


def excel_error(name: str) -> Unreadable:
    return Unreadable(name, f"which is an Excel error. {_DECLARE}")


def describe_rows(frame: pd.DataFrame, rows: Sequence[int] | np.ndarray, limit: int = 12) -> str:
    """Text that names rows as the user would look for them: by line in a text file, otherwise by number or label."""
    return f"{frame.attrs.get('unit', 'row')}{'s' * (len(rows) > 1)} {listing(frame.index[rows], limit)}"


def column_positions(columns: Sequence[Any], names: Sequence[str]) -> list[int]:
    """The position of each name among the columns. It must be there exactly once."""
    index = {column: position for position, column in enumerate(columns)}
    if absent := [name for name in names if name not in index]:
        others = [column for column in index if column not in names] or index
        raise InputError(f"The data lack these variables of the model: {listing(absent)}. {suggest(absent[0], others)}")
    if len(index) < len(columns) and (twice := [name for name in names if columns.count(name) > 1]):
        raise InputError(f"The data have more than one column called: {listing(twice)}.")
    return [index[name] for name in names]


def is_number(entry: Any) -> bool:
    return bool(NUMBER.fullmatch(_trimmed(entry))) if isinstance(entry, str) else isinstance(entry, _NUMERIC)


def as_float(entry: Any) -> float:
    """The value of an entry that is a number, whether its decimal mark is a point or a comma."""
    return float(entry.replace(",", ".") if isinstance(entry, str) else entry)


def text_columns(frame: pd.DataFrame) -> dict[int, np.ndarray]:
    """The entries of each column that can hold text, by the column's position."""
    kinds = [dtype.kind for dtype in frame.dtypes.tolist()]
    return {j: frame.iloc[:, j].to_numpy(dtype=object) for j, kind in enumerate(kinds) if kind in "OU"}


def numeric_columns(frame: pd.DataFrame, names: Sequence[str], reading: Reading) -> np.ndarray:
    """The named columns as floats, of shape (row, name), with NaN for empty entries and words for a missing value."""
    columns = column_positions(frame.columns.tolist(), names)
    chosen = frame if len(columns) == frame.shape[1] else frame.take(columns, axis=1)
    entries = chosen.to_numpy()
    if entries.dtype.kind in "fiub":
        return (entries[:, columns] if chosen is frame else entries).astype(float, copy=False)
    data, converted = np.empty((len(frame), len(names)), order="F"), {}
    for j, name in enumerate(names):
        if (series := frame.iloc[:, columns[j]]).dtype.kind in "fiub":
            data[:, j] = series.to_numpy(dtype=float, na_value=np.nan)
        else:
            converted[j] = _distinct(series, name, declared(reading, name))
    _check_numbers(frame, list(converted.values()))
    _check_decimal_marks(frame, list(converted.values()), reading)
    for j, column in converted.items():
        values = [as_float(entry) for entry in column.entries]
        data[:, j] = np.array([*values, math.nan])[column.rows]
    return data


def group_labels(frame: pd.DataFrame, name: str, reading: Reading) -> tuple[tuple[str, ...], np.ndarray]:
    """The groups in order of appearance, as in lavaan, and each case's position among them, or -1."""
    (position,) = column_positions(frame.columns.tolist(), [name])
    declaration = declared(reading, name)
    column = _distinct(frame.iloc[:, position], name, declaration)
    _check_readable(frame, column)
    labels = [_label(entry, declaration) for entry in column.entries]
    groups = tuple(dict.fromkeys(label for label in labels if label))
    check_group_count(len(groups))
    if len(groups) < 2:
        raise InputError(f"The column '{name}' holds {len(groups)} group(s), and at least 2 are needed.")
    spellings = Counter(_spelling(group) for group in groups if group.lower() not in declaration.real)
    if alike := [group for group in groups if spellings[_spelling(group)] > 1]:
        raise InputError(
            f"These groups of '{name}' differ only in case or in how they were typed: {listing(alike)}. "
            f"{column.place(frame, column.entries[labels.index(alike[-1])])}. Spell each group in one way or, "
            f"if they are different groups, set real_values={{{name}:{as_option(alike)}}}."
        )
    return groups, np.array([groups.index(label) if label else -1 for label in labels] + [-1])[column.rows]


def _label(entry: Any, declaration: Declared) -> str:
    """An entry's group label, which is the same for values that look the same, and empty for a missing value."""
    if is_number(entry):
        value = as_float(entry)
        if math.isnan(value) or value in declaration.missing:
            return ""
        if isinstance(entry, float | np.floating) and value.is_integer():
            return str(int(value))
        if isinstance(entry, str):
            return re.sub(r"^([+-]?[0-9]+)[.,]0+$", r"\1", entry)
    return unicodedata.normalize("NFC", " ".join(str(entry).split()))


def _spelling(label: str) -> str:
    return unicodedata.normalize("NFKC", label).casefold().rstrip(".")


def _trimmed(text: str) -> str:
    return text.strip().replace("−", "-")


def _distinct(series: pd.Series, name: str, declaration: Declared) -> _Column:
    """A column as its distinct entries, so that each is read once. Words for a missing value become NaN."""
    rows, values = pd.factorize(series)
    blank = declaration.missing_words

    def read(entry: Any) -> Any:
        if isinstance(entry, Unreadable):
            return math.nan if entry.text.lower() in declaration.missing else entry
        if isinstance(entry, str):
            return math.nan if (text := _trimmed(entry)).lower() in blank else text
        return entry

    return _Column(name, rows, [read(entry) for entry in values.tolist()])


def _check_readable(frame: pd.DataFrame, column: _Column) -> None:
    for entry in column.entries:
        if isinstance(entry, Unreadable) or (isinstance(entry, str) and _EXCEL_ERROR.fullmatch(entry)):
            problem = entry.problem if isinstance(entry, Unreadable) else excel_error(entry).problem
            raise InputError(f"{column.place(frame, entry)}, {problem}")
        if isinstance(entry, str) and entry == column.name and len(column.entries) > 2:
            raise InputError(f"{column.place(frame, entry)}, so the column names are among the cases. Remove that row.")


def _check_numbers(frame: pd.DataFrame, columns: Sequence[_Column]) -> None:
    """Refuse an entry that is no number, with the advice that fits its cause."""
    faulty = [(column, entries) for column in columns if (entries := [c for c in column.entries if not is_number(c)])]
    if not faulty:
        return
    column, entries = faulty[0]
    _check_readable(frame, column)
    place = column.place(frame, entries[0])
    is_words = all(isinstance(entry, str) and not re.match(r"\W*\d[^a-zA-Z]*$", entry) for entry in entries)
    values = sum(entry == entry for entry in column.entries)  # NaN is not equal to itself
    if is_words and len(entries) > 1 and 2 * len(entries) > values:
        raise InputError(
            f"{place}. This column is text ({listing(entries, 5)}), and a model's variables must be numbers. "
            "For ordered answers, list them from the lowest to the highest in categories=[...]. Otherwise recode two "
            "categories as 0 and 1, and more as a 0/1 dummy column for each but one. To compare the categories "
            f"instead, take it out of the model and set group={column.name}."
        )
    if (
        is_words
        and len(faulty) == len(columns) > 1
        and all(bad == other.entries[:1] and other.rows[0] == 0 for other, bad in faulty)
    ):
        raise InputError(
            f"{place}, and the model's other columns hold text there too. If that is a second header row, such as "
            "labels or units, remove it. If the text marks missing values, declare it with missing_values."
        )
    if isinstance(entries[0], str) and re.fullmatch(r"\W*[0-9][\d\W]*", entries[0]):
        raise InputError(
            f"{place}, which is not a plain number. Write numbers without units, percent signs or thousands separators."
        )
    raise InputError(f"{place}, which is not a plain number. {_DECLARE}")


def _check_decimal_marks(frame: pd.DataFrame, columns: Sequence[_Column], reading: Reading) -> None:
    texts = [entry for column in columns for entry in column.entries if isinstance(entry, str)]
    if doubt := _decimal_doubt(texts, reading, frame.attrs.get("delimiter")):
        column = next(column for column in columns if doubt[0] in column.entries)
        raise InputError(f"{column.place(frame, doubt[0])}{doubt[1]}")


def _decimal_doubt(texts: Iterable[str], reading: Reading, delimiter: str | None) -> tuple[str, str] | None:
    """An entry whose point or comma may not be the decimal mark, and the rest of the message about it, or None."""
    marked = {name: [text for text in texts if mark in text] for name, mark in _MARKS.items()}
    decimal = reading.decimal or ("comma" if len(marked["comma"]) > len(marked["point"]) else "point")
    other = "comma" if decimal == "point" else "point"
    if marked[other]:
        return marked[other][0], f", but the decimal mark is a {decimal}. Use one mark, and no thousands separators."
    unusual = (decimal == "comma") != (delimiter == ";")
    if not reading.decimal and unusual and marked[decimal] and all(map(_THOUSANDS.fullmatch, marked[decimal])):
        return marked[decimal][0], f". If the {decimal} marks decimals, set decimal={decimal}. If thousands, remove it."
    return None
