"""From a table's cells to numbers and group labels. A cell that is neither clearly a number nor missing is refused."""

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
    """A spreadsheet's cell that has no value. It stops the fit only if its column is used."""

    text: str
    problem: str

    def __str__(self) -> str:
        return self.text


class _Column(NamedTuple):
    """A column's distinct cells, and each row's position among them, or -1 if it is empty."""

    name: str
    rows: np.ndarray
    cells: list[Any]

    def place(self, frame: pd.DataFrame, cell: Any) -> str:
        first = int(np.argmax(self.rows == self.cells.index(cell)))
        return f"Column '{self.name}', {places(frame, [first])} holds '{cell}'"


def excel_error(name: str) -> Unreadable:
    return Unreadable(name, f"which is an Excel error. {_DECLARE}")


def places(frame: pd.DataFrame, rows: Sequence[int] | np.ndarray, limit: int = 12) -> str:
    """Rows as the user would look for them: by their line in a text file, and otherwise by their number or label."""
    return f"{frame.attrs.get('unit', 'row')}{'s' * (len(rows) > 1)} {listing(frame.index[rows], limit)}"


def positions(columns: Sequence[Any], names: Sequence[str]) -> list[int]:
    """Where each name is among the columns. It must be there exactly once."""
    index = {column: position for position, column in enumerate(columns)}
    if absent := [name for name in names if name not in index]:
        others = [column for column in index if column not in names] or index
        raise InputError(f"The data lack these variables of the model: {listing(absent)}. {suggest(absent[0], others)}")
    if len(index) < len(columns) and (twice := [name for name in names if columns.count(name) > 1]):
        raise InputError(f"The data have more than one column called: {listing(twice)}.")
    return [index[name] for name in names]


def is_number(cell: Any) -> bool:
    return bool(NUMBER.fullmatch(_trimmed(cell))) if isinstance(cell, str) else isinstance(cell, _NUMERIC)


def text_columns(frame: pd.DataFrame) -> dict[int, np.ndarray]:
    """The cells of each column that can hold text, by its position."""
    kinds = [dtype.kind for dtype in frame.dtypes.tolist()]
    return {j: frame.iloc[:, j].to_numpy(dtype=object) for j, kind in enumerate(kinds) if kind in "OU"}


def numbers(frame: pd.DataFrame, names: Sequence[str], reading: Reading) -> np.ndarray:
    """The named columns as floats, with NaN for empty cells and for words that mean a missing value."""
    columns = positions(frame.columns.tolist(), names)
    chosen = frame if len(columns) == frame.shape[1] else frame.take(columns, axis=1)
    cells = chosen.to_numpy()
    if cells.dtype.kind in "fiub":
        return (cells[:, columns] if chosen is frame else cells).astype(float, copy=False)
    data, converted = np.empty((len(frame), len(names)), order="F"), {}
    for j, name in enumerate(names):
        if (series := frame.iloc[:, columns[j]]).dtype.kind in "fiub":
            data[:, j] = series.to_numpy(dtype=float, na_value=np.nan)
        else:
            converted[j] = _distinct(series, name, declared(reading, name))
    _check_numbers(frame, list(converted.values()))
    _check_decimal_marks(frame, list(converted.values()), reading)
    for j, column in converted.items():
        values = [float(cell.replace(",", ".") if isinstance(cell, str) else cell) for cell in column.cells]
        data[:, j] = np.array([*values, math.nan])[column.rows]
    return data


def group_labels(frame: pd.DataFrame, name: str, reading: Reading) -> tuple[tuple[str, ...], np.ndarray]:
    """The groups in order of appearance, as in lavaan, and each case's position among them, or -1."""
    (position,) = positions(frame.columns.tolist(), [name])
    declaration = declared(reading, name)
    column = _distinct(frame.iloc[:, position], name, declaration)
    _check_readable(frame, column)
    labels = [_label(cell, declaration) for cell in column.cells]
    groups = tuple(dict.fromkeys(label for label in labels if label))
    check_group_count(len(groups))
    if len(groups) < 2:
        raise InputError(f"The column '{name}' holds {len(groups)} group(s), and at least 2 are needed.")
    spellings = Counter(_spelling(group) for group in groups if group.lower() not in declaration.real)
    if alike := [group for group in groups if spellings[_spelling(group)] > 1]:
        raise InputError(
            f"These groups of '{name}' differ only in case or in how they were typed: {listing(alike)}. "
            f"{column.place(frame, column.cells[labels.index(alike[-1])])}. Spell each group in one way or, "
            f"if they are different groups, set real_values={{{name}:{as_option(alike)}}}."
        )
    return groups, np.array([groups.index(label) if label else -1 for label in labels] + [-1])[column.rows]


def _label(cell: Any, declaration: Declared) -> str:
    """Values that look the same get the same label, and missing ones get an empty label."""
    if is_number(cell):
        value = float(cell.replace(",", ".") if isinstance(cell, str) else cell)
        if math.isnan(value) or value in declaration.missing:
            return ""
        if isinstance(cell, float | np.floating) and value.is_integer():
            return str(int(value))
        if isinstance(cell, str):
            return re.sub(r"^([+-]?[0-9]+)[.,]0+$", r"\1", cell)
    return unicodedata.normalize("NFC", " ".join(str(cell).split()))


def _spelling(label: str) -> str:
    return unicodedata.normalize("NFKC", label).casefold().rstrip(".")


def _trimmed(text: str) -> str:
    return text.strip().replace("−", "-")


def _distinct(series: pd.Series, name: str, declaration: Declared) -> _Column:
    """Each distinct cell is read once. Words for a missing value become NaN."""
    rows, values = pd.factorize(series)
    blank = declaration.missing_words

    def read(cell: Any) -> Any:
        if isinstance(cell, Unreadable):
            return math.nan if cell.text.lower() in declaration.missing else cell
        if isinstance(cell, str):
            return math.nan if (text := _trimmed(cell)).lower() in blank else text
        return cell

    return _Column(name, rows, [read(cell) for cell in values.tolist()])


def _check_readable(frame: pd.DataFrame, column: _Column) -> None:
    for cell in column.cells:
        if isinstance(cell, Unreadable) or (isinstance(cell, str) and _EXCEL_ERROR.fullmatch(cell)):
            problem = cell.problem if isinstance(cell, Unreadable) else excel_error(cell).problem
            raise InputError(f"{column.place(frame, cell)}, {problem}")
        if isinstance(cell, str) and cell == column.name and len(column.cells) > 2:
            raise InputError(f"{column.place(frame, cell)}, so the column names are among the cases. Remove that row.")


def _check_numbers(frame: pd.DataFrame, columns: Sequence[_Column]) -> None:
    """Refuse a cell that is no number, with the advice that fits its cause."""
    faulty = [(column, cells) for column in columns if (cells := [c for c in column.cells if not is_number(c)])]
    if not faulty:
        return
    column, cells = faulty[0]
    _check_readable(frame, column)
    place = column.place(frame, cells[0])
    is_words = all(isinstance(cell, str) and not re.match(r"\W*\d[^a-zA-Z]*$", cell) for cell in cells)
    values = sum(cell == cell for cell in column.cells)  # NaN is not equal to itself
    if is_words and len(cells) > 1 and 2 * len(cells) > values:
        raise InputError(
            f"{place}. This column is text ({listing(cells, 5)}), and a model's variables must be numbers. "
            "Recode two categories as 0 and 1, more as a 0/1 dummy column for each but one, and ordered answers as "
            f"scores. To compare the categories instead, take it out of the model and set group={column.name}."
        )
    if (
        is_words
        and len(faulty) == len(columns) > 1
        and all(bad == other.cells[:1] and other.rows[0] == 0 for other, bad in faulty)
    ):
        raise InputError(
            f"{place}, and the model's other columns hold text there too. If that is a second header row, such as "
            "labels or units, remove it. If the text marks missing values, declare it with missing_values."
        )
    if isinstance(cells[0], str) and re.fullmatch(r"\W*[0-9][\d\W]*", cells[0]):
        raise InputError(
            f"{place}, which is not a plain number. Write numbers without units, percent signs or thousands separators."
        )
    raise InputError(f"{place}, which is not a plain number. {_DECLARE}")


def _check_decimal_marks(frame: pd.DataFrame, columns: Sequence[_Column], reading: Reading) -> None:
    texts = [cell for column in columns for cell in column.cells if isinstance(cell, str)]
    if doubt := _decimal_doubt(texts, reading, frame.attrs.get("delimiter")):
        column = next(column for column in columns if doubt[0] in column.cells)
        raise InputError(f"{column.place(frame, doubt[0])}{doubt[1]}")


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
