"""From the rows of a text file or a sheet to a table with column names."""

import statistics
from collections.abc import Sequence
from typing import Any

import pandas as pd

from simstudy.errors import InputError, listing
from simstudy.io.checks.quotes import swallows_rows
from simstudy.io.conversion import column_positions, is_number
from simstudy.io.options import Reading, warn

HEADER_WITHIN = 50  # rows
_QUALTRICS_LABELS = {"StartDate": "Start Date", "ResponseId": "Response ID", "RecordedDate": "Recorded Date"}

Row = tuple[int, list[Any]]  # its number in the file, and its fields


def find_header(rows: Sequence[Row], names: Sequence[str]) -> tuple[int, int]:
    """The largest number of `names` that one of the first rows holds, and that row's position."""
    wanted = {name.lower() for name in names}
    found = [len(wanted & {str(field).strip().lower() for field in fields}) for _, fields in rows[:HEADER_WITHIN]]
    return (max(found), found.index(max(found))) if found else (0, 0)


def table(rows: list[Row], names: Sequence[str], reading: Reading, delimiter: str | None = None) -> pd.DataFrame:
    """The rows as a frame that holds the columns `names`, without blank rows. `delimiter` is None for a sheet."""
    unit = "row" if delimiter is None else "line"
    rows = [(number, fields) for number, fields in rows if has_content(fields)]
    if not rows:
        raise InputError("The data file is empty.")
    header, body = (list(reading.names), rows) if reading.names else _split_header(rows, names, unit)
    column_positions(header, names)
    if not body:
        raise InputError("The data file has column names, but no rows.")
    # R's write.table leaves out the header's first field, above the row names.
    has_row_names = delimiter in (" ", "\t") and not reading.names and body[-1][1][-1].strip()
    if has_row_names and all(len(fields) == len(header) + 1 for _, fields in body):
        header.insert(0, "")
    while not header[-1] and not any(has_content(fields[len(header) - 1 :]) for _, fields in body):
        header.pop()
    if delimiter is not None:
        _check_quotes(body, header, names, reading, delimiter)
    _check_lengths(body, len(header), unit, " in 'names'" if reading.names else "")
    fields = [(fields + [""] * len(header))[: len(header)] for _, fields in body]
    frame = pd.DataFrame(fields, index=[number for number, _ in body], columns=header, dtype=object)
    frame.attrs |= {"unit": unit, "delimiter": delimiter}
    return frame


def without_qualtrics_headers(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame without Qualtrics' row of question texts and, in text files, its row of import identifiers."""
    first = frame.iloc[:2].to_numpy(dtype=object).tolist()
    for count, fields in enumerate(first, start=1):
        if any(isinstance(field, str) and field.startswith(('{"ImportId":', "{'ImportId':")) for field in fields):
            return frame.iloc[count:]
    labels = zip(frame.columns, first[0] if first else (), strict=False)
    is_labels = any(isinstance(field, str) and _QUALTRICS_LABELS.get(name) == field for name, field in labels)
    return frame.iloc[1:] if is_labels else frame


def has_content(fields: list[Any]) -> bool:
    return any(str(field).strip() for field in fields)


def _split_header(rows: list[Row], names: Sequence[str], unit: str) -> tuple[list[str], list[Row]]:
    found, position = find_header(rows, names)
    number, fields = rows[position]
    if not found and 2 * sum(map(is_number, fields)) >= len(fields):
        raise InputError(
            f"The data file has no column names: {unit} {number} holds numbers. Add a row of names, or give one for "
            f"each of its {len(fields)} columns, in their order, as in names=[{','.join(names[:3])},...]."
        )
    header = [str(field).strip() for field in fields]
    used = column_positions(header, names)
    above = [row for row in rows[:position] if len(row[1]) >= len(header)]
    if cases := [n for n, fields in above if sum(is_number(fields[j]) for j in used) > len(used) / 2]:
        raise InputError(
            f"The column names are in {unit} {number}, but numbers stand above them in {unit} {listing(cases)}. "
            "If those are cases, move the names to the top. If not, remove them."
        )
    if position:
        warn(f"The column names are in {unit} {number}, and what stands above them was not read.")
    return header, rows[position + 1 :]


def _check_quotes(body: list[Row], header: list[str], names: Sequence[str], reading: Reading, delimiter: str) -> None:
    for number, fields in body:
        if (breaks := "".join(fields).count("\n")) and swallows_rows(fields, header, names, reading, delimiter):
            raise InputError(
                f"A stray quote in line {number} of the data runs on to another in line {number + breaks}, which makes "
                f"one row of {breaks + 1} lines. Remove both quotes, or quote each text and double its own, as in "
                '"about 6""". If the lines are one text, remove its line breaks.'
            )


def _check_lengths(body: list[Row], width: int, unit: str, source: str) -> None:
    """Refuse a row of the wrong length, whose values would be under the wrong names. A matrix's triangle may pass."""
    lengths = [len(fields) for _, fields in body]
    rising = list(range(lengths[0], width + 1))
    # The means and the standard deviations may follow a triangle.
    triangle = len(rising) > 1 and lengths in (rising, [*rising, width], [*rising, width, width])
    usual = max(statistics.mode(lengths), width)  # every row may end in a delimiter
    for number, fields in body:
        if (len(fields) != usual and not triangle) or has_content(fields[width:]):
            raise InputError(
                f"{unit.capitalize()} {number} of the data has {len(fields)} cell(s) for {width} columns{source}. "
                f"It starts with '{str(fields[0])[:40]}'. "
                "Give it one cell for each column or, if it is no case, remove it."
            )
