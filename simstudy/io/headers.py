"""From the rows of a text file or a sheet to a table with column names."""

import statistics
from collections.abc import Sequence
from typing import Any

import pandas as pd

from simstudy.errors import InputError, listing
from simstudy.io.checks.quotes import swallows_rows
from simstudy.io.conversion import is_number, positions
from simstudy.io.options import Reading, warn

HEADER_WITHIN = 50  # rows
_QUALTRICS_LABELS = {"StartDate": "Start Date", "ResponseId": "Response ID", "RecordedDate": "Recorded Date"}

Row = tuple[int, list[Any]]  # its number in the file, and its cells


def find_header(rows: Sequence[Row], names: Sequence[str]) -> tuple[int, int]:
    """How many of the names the best of the first rows holds, and that row's position."""
    wanted = {name.lower() for name in names}
    found = [len(wanted & {str(cell).strip().lower() for cell in cells}) for _, cells in rows[:HEADER_WITHIN]]
    return (max(found), found.index(max(found))) if found else (0, 0)


def table(rows: list[Row], names: Sequence[str], reading: Reading, delimiter: str | None = None) -> pd.DataFrame:
    """The table that holds the columns `names`. Blank rows are no cases. A sheet has no delimiter."""
    unit = "row" if delimiter is None else "line"
    rows = [(number, cells) for number, cells in rows if has_content(cells)]
    if not rows:
        raise InputError("The data file is empty.")
    header, body = (list(reading.names), rows) if reading.names else _split_header(rows, names, unit)
    positions(header, names)
    if not body:
        raise InputError("The data file has column names, but no rows.")
    # R's write.table leaves out the header's first cell, above the row names.
    has_row_names = delimiter in (" ", "\t") and not reading.names and body[-1][1][-1].strip()
    if has_row_names and all(len(cells) == len(header) + 1 for _, cells in body):
        header.insert(0, "")
    while not header[-1] and not any(has_content(cells[len(header) - 1 :]) for _, cells in body):
        header.pop()
    if delimiter is not None:
        _check_quotes(body, header, names, reading, delimiter)
    _check_lengths(body, len(header), unit, " in 'names'" if reading.names else "")
    cells = [(cells + [""] * len(header))[: len(header)] for _, cells in body]
    frame = pd.DataFrame(cells, index=[number for number, _ in body], columns=header, dtype=object)
    frame.attrs |= {"unit": unit, "delimiter": delimiter}
    return frame


def without_qualtrics_headers(frame: pd.DataFrame) -> pd.DataFrame:
    """Under the names, Qualtrics puts a row of question texts and, in text files, a row of import identifiers."""
    first = frame.iloc[:2].to_numpy(dtype=object).tolist()
    for count, cells in enumerate(first, start=1):
        if any(isinstance(cell, str) and cell.startswith(('{"ImportId":', "{'ImportId':")) for cell in cells):
            return frame.iloc[count:]
    labels = zip(frame.columns, first[0] if first else (), strict=False)
    is_labels = any(isinstance(cell, str) and _QUALTRICS_LABELS.get(name) == cell for name, cell in labels)
    return frame.iloc[1:] if is_labels else frame


def has_content(cells: list[Any]) -> bool:
    return any(str(cell).strip() for cell in cells)


def _split_header(rows: list[Row], names: Sequence[str], unit: str) -> tuple[list[str], list[Row]]:
    found, position = find_header(rows, names)
    number, cells = rows[position]
    if not found and 2 * sum(map(is_number, cells)) >= len(cells):
        raise InputError(
            f"The data file has no column names: {unit} {number} holds numbers. Add a row of names, or give one for "
            f"each of its {len(cells)} columns, in their order, as in names=[{','.join(names[:3])},...]."
        )
    header = [str(cell).strip() for cell in cells]
    used = positions(header, names)
    above = [row for row in rows[:position] if len(row[1]) >= len(header)]
    if cases := [n for n, cells in above if sum(is_number(cells[j]) for j in used) > len(used) / 2]:
        raise InputError(
            f"The column names are in {unit} {number}, but numbers stand above them in {unit} {listing(cases)}. "
            "If those are cases, move the names to the top. If not, remove them."
        )
    if position:
        warn(f"The column names are in {unit} {number}, and what stands above them was not read.")
    return header, rows[position + 1 :]


def _check_quotes(body: list[Row], header: list[str], names: Sequence[str], reading: Reading, delimiter: str) -> None:
    for number, cells in body:
        if (breaks := "".join(cells).count("\n")) and swallows_rows(cells, header, names, reading, delimiter):
            raise InputError(
                f"A stray quote in line {number} of the data runs on to another in line {number + breaks}, which makes "
                f"one row of {breaks + 1} lines. Remove both quotes, or quote each text and double its own, as in "
                '"about 6""". If the lines are one text, remove its line breaks.'
            )


def _check_lengths(body: list[Row], width: int, unit: str, source: str) -> None:
    """A row of the wrong length has its values under the wrong names, unless the rows form a matrix's triangle."""
    lengths = [len(cells) for _, cells in body]
    rising = list(range(lengths[0], width + 1))
    # The means and the standard deviations may follow a triangle.
    triangle = len(rising) > 1 and lengths in (rising, [*rising, width], [*rising, width, width])
    usual = max(statistics.mode(lengths), width)  # every row may end in a delimiter
    for number, cells in body:
        if (len(cells) != usual and not triangle) or has_content(cells[width:]):
            raise InputError(
                f"{unit.capitalize()} {number} of the data has {len(cells)} cell(s) for {width} columns{source}. "
                f"It starts with '{str(cells[0])[:40]}'. "
                "Give it one cell for each column or, if it is no case, remove it."
            )
