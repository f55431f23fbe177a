"""Read Excel workbooks. pandas alone would lose the names of errors, and read formulas without a value as empty."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
lazy import xlrd

from simstudy.errors import InputError, suggest
from simstudy.io.conversion import Unreadable, excel_error

Grid = list[list[Any]]  # rows of equal length, with "" for an empty entry


def read_sheets(path: Path, wanted: str | None) -> dict[str, Grid]:
    """The sheet that is wanted, or else every sheet, by title."""
    with pd.ExcelFile(path) as file:
        if wanted is not None and wanted not in file.sheet_names:
            raise InputError(f"{path} has no sheet '{wanted}'. {suggest(wanted, file.sheet_names)}")
        titles = [title for title in file.sheet_names if wanted in (None, title)]
        if file.engine == "xlrd":
            return {title: _binary_grid(file.book.sheet_by_name(title)) for title in titles}
        with pd.ExcelFile(path, engine_kwargs={"data_only": False}) as formulas:
            return {title: _grid(formulas.book[title], file.book[title]) for title in titles}


def _grid(formulas: Any, stored: Any) -> Grid:
    """The entries of an .xlsx sheet, with `Unreadable` for a formula that has no stored value.

    It takes the sheet twice, since openpyxl shows either the formulas or the values that were stored for them.
    """
    grid = []
    addresses: dict[tuple[int, int], str] = {}
    for i, row in enumerate(_rows(formulas)):
        grid.append([_value(entry) for entry in row])
        addresses |= {(i, j): entry.coordinate for j, entry in enumerate(row) if entry.data_type == "f"}
    if addresses:
        results = {
            (i, j): entry for i, row in enumerate(_rows(stored)) for j, entry in enumerate(row) if (i, j) in addresses
        }
        # Some programs that cannot calculate store 0 for every formula, and ask Excel to calculate on loading.
        calculation = stored.parent.calculation
        asks = calculation is not None and calculation.fullCalcOnLoad and calculation.calcId == 124519
        placeholders = asks and all(entry.value == 0 for entry in results.values())
        for (i, j), entry in results.items():
            # A formula that gave an empty text has no value either, but its type says so.
            if placeholders or (entry.value is None and entry.data_type != "str"):
                grid[i][j] = Unreadable(
                    str(getattr(grid[i][j], "text", grid[i][j])),
                    f"a formula with no stored value, in cell {addresses[i, j]} of sheet '{stored.title}'. Open the "
                    "workbook in Excel or LibreOffice, recalculate and save it, or replace the formulas with values.",
                )
            else:
                grid[i][j] = _value(entry)
    width = max(map(len, grid), default=0)
    return [row + [""] * (width - len(row)) for row in grid]


def _rows(sheet: Any) -> Iterator[tuple[Any, ...]]:
    sheet.reset_dimensions()  # the size that a sheet states can be wrong
    return sheet.rows


def _value(entry: Any) -> Any:
    if entry.value is None:
        return ""
    return _error(entry.value) if entry.data_type == "e" else entry.value


def _error(name: str) -> str | Unreadable:
    return name if name == "#N/A" else excel_error(name)


def _binary_grid(sheet: Any) -> Grid:
    """The entries of a sheet in the old .xls format."""

    def value(entry: Any) -> Any:
        if entry.ctype == xlrd.XL_CELL_ERROR:
            return _error(xlrd.error_text_from_code[entry.value])
        if entry.ctype == xlrd.XL_CELL_DATE:
            return xlrd.xldate_as_datetime(entry.value, sheet.book.datemode)
        return bool(entry.value) if entry.ctype == xlrd.XL_CELL_BOOLEAN else entry.value

    return [[value(entry) for entry in row] for row in sheet.get_rows()]
