"""Read users' data files into a table. `conversion` turns its entries into numbers."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import pandas as pd
lazy import pyreadstat

from simstudy.errors import InputError, listing
from simstudy.io.checks.quotes import DELIMITERS
from simstudy.io.conversion import is_number
from simstudy.io.excel import read_sheets
from simstudy.io.headers import HEADER_WITHIN, Row, find_header, has_content, table
from simstudy.io.options import Reading

_TEXT = (".csv", ".tsv", ".tab", ".txt", ".dat", ".cov", "")
_EXCEL = (".xlsx", ".xlsm", ".xls")
_OTHER = (".parquet", ".pq", ".sav", ".zsav", ".dta")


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
        return _read_delimited(read_text(path, reading.encoding), names, reading)
    if suffix not in (*_EXCEL, *_OTHER):
        known = listing(filter(None, (*_TEXT, *_EXCEL, *_OTHER)), 20)
        raise InputError(f"Cannot tell the format of {path}. Its name must end in one of: {known}.")
    if not path.exists():
        raise InputError(f"Cannot read {path}: No such file or directory.")
    try:
        return (
            _read_excel(path, names, reading)
            if suffix in _EXCEL
            else with_column_names(_read_typed(path, suffix), reading)
        )
    except InputError:
        raise
    except Exception as error:  # each library has its own errors for a damaged file
        raise InputError(f"Cannot read {path} as a {suffix} file: {error}") from None


def with_column_names(frame: pd.DataFrame, reading: Reading) -> pd.DataFrame:
    """The frame with its column names replaced by the option `names`, if that is given."""
    if reading.names and len(reading.names) != frame.shape[1]:
        raise InputError(f"'names' has {len(reading.names)} name(s) for {frame.shape[1]} columns.")
    return frame.set_axis(reading.names, axis=1) if reading.names else frame


def _read_typed(path: Path, suffix: str) -> pd.DataFrame:
    """The table in a Parquet, SPSS or Stata file.

    SPSS and Stata files give their codes, not their value labels, and NaN for what they declare missing.
    """
    if suffix in (".parquet", ".pq"):
        frame = pd.read_parquet(path)
        frame = frame if isinstance(frame.index, pd.RangeIndex) else frame.reset_index(allow_duplicates=True)
    else:
        frame = (pyreadstat.read_dta if suffix == ".dta" else pyreadstat.read_sav)(str(path))[0]
    return frame.set_axis(range(1, len(frame) + 1)).rename(columns=lambda name: str(name).strip())


def _read_excel(path: Path, names: Sequence[str], reading: Reading) -> pd.DataFrame:
    sheets = {title: list(enumerate(grid, start=1)) for title, grid in read_sheets(path, reading.sheet).items()}
    if reading.names:
        found = {title: len(names) * any(has_content(row[1]) for row in rows) for title, rows in sheets.items()}
    else:
        found = {title: find_header(rows, names)[0] for title, rows in sheets.items()}
    if len(complete := [title for title in found if found[title] == len(names)]) > 1:
        raise InputError(f"Several sheets hold the model's variables: {listing(complete)}. Choose one with 'sheet'.")
    return table(sheets[max(found, key=found.__getitem__)], names, reading)


def _read_delimited(text: str, names: Sequence[str], reading: Reading) -> pd.DataFrame:
    """The table in a text file. The delimiter is the one that splits a line into the variables, or else numbers."""
    text = text.removeprefix("\ufeff")

    def merit(delimiter: str) -> tuple[int, float, int]:
        try:
            rows = [row for row in islice(_split(text, delimiter, strict=False), HEADER_WITHIN) if row[1]]
        except InputError:
            return -1, 0, 0
        found, position = find_header(rows, names)
        fields = rows[position][1] if rows else [""]
        if found:
            return found, 0, len(fields)
        return 0, (len(fields) > 1) * sum(map(is_number, fields)) / len(fields), len(fields)

    delimiter = max(DELIMITERS, key=merit)
    return table(list(_split(text, delimiter)), names, reading, delimiter)


def _split(text: str, delimiter: str, strict: bool = True) -> Iterator[Row]:
    lines: Iterable[str] = io.StringIO(text)
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader, number = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict), 1
    try:
        for fields in reader:
            yield number, fields
            number = reader.line_num + 1
    except csv.Error as error:
        reach = f" that runs on to line {reader.line_num}" if reader.line_num > number else ""
        raise InputError(
            f"Line {number} of the data cannot be read, most likely for a stray quote{reach}: {error}."
        ) from None
