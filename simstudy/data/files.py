"""Users' data files, read into a table of cells. `cells` turns those into numbers."""

import csv
import io
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
lazy import pyreadstat

from simstudy.data.cells import positions
from simstudy.data.reading import Reading, warn
from simstudy.sem.validation import InputError, listing, suggest

_TEXT = (".csv", ".tsv", ".tab", ".txt", ".dat", ".cov", "")
_EXCEL = (".xlsx", ".xlsm", ".xls")
_OTHER = (".parquet", ".pq", ".sav", ".zsav", ".dta")
_DELIMITERS = (",", ";", "\t", "|", " ")
_HEADER_WITHIN = 50  # rows
_SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|means?|average):?", re.IGNORECASE)

Row = tuple[int, list[Any]]  # its number in the file, and its cells


def read_text(path: Path, encoding: str = "utf-8-sig") -> str:
    try:
        return path.read_text(encoding=encoding)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise InputError(
            f"{path} is not {encoding.removesuffix('-sig')} text. Save it as UTF-8. "
            "For a data file you can also name its encoding, as in encoding=cp1252 or encoding=utf-16."
        ) from None
    except LookupError:
        raise InputError(f"Unknown encoding '{encoding}'.") from None


def read_table(path: Path, names: Sequence[str], reading: Reading) -> pd.DataFrame:
    """The table that holds the columns `names`. Its index is the line or row that a user would look at."""
    suffix = path.suffix.lower()
    if suffix in _TEXT:
        return _read_delimited(read_text(path, reading.encoding), names)
    if suffix not in (*_EXCEL, *_OTHER):
        known = listing(filter(None, (*_TEXT, *_EXCEL, *_OTHER)), 20)
        raise InputError(f"Cannot tell the format of {path}. Its name must end in one of: {known}.")
    if not path.exists():
        raise InputError(f"Cannot read {path}: No such file or directory.")
    try:
        return _read_excel(path, names, reading.sheet) if suffix in _EXCEL else _read_typed(path, suffix)
    except InputError:
        raise
    except Exception as error:  # each library has its own errors for a damaged file
        raise InputError(f"Cannot read {path} as a {suffix} file: {error}") from None


def _read_typed(path: Path, suffix: str) -> pd.DataFrame:
    """SPSS and Stata files give their codes, not their value labels, and NaN for what they declare missing."""
    if suffix in (".parquet", ".pq"):
        frame = pd.read_parquet(path)
        frame = frame if isinstance(frame.index, pd.RangeIndex) else frame.reset_index(allow_duplicates=True)
    else:
        frame = (pyreadstat.read_dta if suffix == ".dta" else pyreadstat.read_sav)(str(path))[0]
    return frame.set_axis(range(1, len(frame) + 1)).rename(columns=lambda name: str(name).strip())


def _read_excel(path: Path, names: Sequence[str], sheet: str | None) -> pd.DataFrame:
    sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, na_filter=False)
    if sheet is not None and sheet not in sheets:
        raise InputError(f"{path} has no sheet '{sheet}'. {suggest(sheet, sheets)}")
    # Empty cells arrive as "", so NaN is a formula that failed.
    grids = {
        title: list(enumerate(cells.fillna("#error").to_numpy().tolist(), start=1))
        for title, cells in sheets.items()
        if sheet in (None, title)
    }
    found = {title: _header(rows, names)[0] for title, rows in grids.items()}
    if len(complete := [title for title in found if found[title] == len(names)]) > 1:
        raise InputError(f"Several sheets hold the model's variables: {listing(complete)}. Choose one with 'sheet'.")
    return _table(grids[max(found, key=found.__getitem__)], names, "row")


def _read_delimited(text: str, names: Sequence[str]) -> pd.DataFrame:
    """The delimiter is the one that splits a line into the model's variables."""
    text = text.removeprefix("\ufeff")

    def merit(delimiter: str) -> tuple[int, int]:
        try:
            rows = list(islice(_split(text, delimiter, strict=False), _HEADER_WITHIN))
        except InputError:
            return -1, 0
        found, position = _header(rows, names)
        return found, len(rows[position][1]) if rows else 0

    delimiter = max(_DELIMITERS, key=merit)
    frame = _table(list(_split(text, delimiter)), names, "line", row_names=delimiter in " \t")
    frame.attrs["delimiter"] = delimiter
    return frame


def _split(text: str, delimiter: str, strict: bool = True) -> Iterator[Row]:
    lines: Iterable[str] = io.StringIO(text)
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader, number = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict), 1
    try:
        for cells in reader:
            yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"Line {number} of the data cannot be read, most likely for a stray quote: {error}.") from None


def _header(rows: Sequence[Row], names: Sequence[str]) -> tuple[int, int]:
    """How many of the names the best of the first rows holds, and that row's position."""
    wanted = {name.lower() for name in names}
    found = [sum(str(cell).strip().lower() in wanted for cell in set(cells)) for _, cells in rows[:_HEADER_WITHIN]]
    return (max(found), found.index(max(found))) if found else (0, 0)


def _table(rows: list[Row], names: Sequence[str], unit: str, row_names: bool = False) -> pd.DataFrame:
    """Blank rows are no cases. With `row_names` the header may lack its first cell, as R's write.table leaves it."""
    rows = [(number, cells) for number, cells in rows if _has_content(cells)]
    if not rows:
        raise InputError("The data file is empty.")
    position = _header(rows, names)[1]
    header, body = [str(cell).strip() for cell in rows[position][1]], rows[position + 1 :]
    positions(header, names)
    if position:
        warn(f"The column names are in {unit} {rows[position][0]}, and what stands above them was not read.")
    if not body:
        raise InputError("The data file has column names, but no rows.")
    if row_names and all(len(cells) == len(header) + 1 for _, cells in body) and body[-1][1][-1].strip():
        header.insert(0, "")
    while not header[-1] and not any(_has_content(cells[len(header) - 1 :]) for _, cells in body):
        header.pop()
    _check_rows(body, len(header), unit)
    cells = [(cells + [""] * len(header))[: len(header)] for _, cells in body]
    frame = pd.DataFrame(cells, index=[number for number, _ in body], columns=header, dtype=object)
    frame.attrs["unit"] = unit
    return frame


def _has_content(cells: list[Any]) -> bool:
    return any(str(cell).strip() for cell in cells)


def _check_rows(body: list[Row], width: int, unit: str) -> None:
    """A row of the wrong length has its values under the wrong names, unless the rows form a matrix's triangle."""
    lengths = [len(cells) for _, cells in body]
    rising = list(range(lengths[0], width + 1))
    triangle = len(rising) > 1 and lengths in (rising, [*rising, width])  # the means may follow
    usual = max(statistics.mode(lengths), width)  # every row may end in a delimiter
    for number, cells in body:
        if (len(cells) != usual and not triangle) or _has_content(cells[width:]):
            raise InputError(f"{unit.capitalize()} {number} of the data has {len(cells)} cell(s) for {width} columns.")
    number, cells = body[-1]
    if len(body) > width + 1 and (words := [cell for cell in cells if _SUMMARY.fullmatch(str(cell).strip())]):
        column = cells.index(words[0])
        if sum(others[column : column + 1] == words[:1] for _, others in body) == 1:
            raise InputError(
                f"{unit.capitalize()} {number} of the data says '{words[0]}', so it is no case. Remove it."
            )
