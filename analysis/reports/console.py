"""The summary in a terminal. A table that is too wide is split, and never cut."""

import shutil
import textwrap
from typing import Any

from simstudy.analysis.reports.tables import Table, View, build_table
from simstudy.analysis.results import Results
from simstudy.methods.display import aligned, column_widths, printable


def print_summary(results: Results, **view: Any) -> None:
    """Print the readable table. The options are those of `Results.summary`, and `versus` for paired differences."""
    print(table_text(build_table(results, View(**view))))


def table_text(table: Table, width: int | None = None) -> str:
    width = width or shutil.get_terminal_size((100, 24)).columns
    lines = [printable(table.title)]
    spacing = min((2, 1), key=lambda spacing: len(_parts(table, width, spacing)))
    for positions in _parts(table, width, spacing):
        lines += ["", *_lines(table.columns(positions), spacing)]
    for paragraph in (table.legend, table.notes):
        wrapped = [line for text in paragraph for line in textwrap.wrap(printable(text), width, subsequent_indent="  ")]
        lines += ["", *wrapped] if wrapped else []
    return "\n".join(lines)


def _widths(table: Table) -> list[int]:
    rows = [*zip(*table.header, strict=True), *(row for rows in table.sections.values() for row in rows)]
    return column_widths(rows)


def _parts(table: Table, width: int, spacing: int) -> list[list[int]]:
    """The positions of the columns in each part of a table that is split to fit `width`. All repeat the key columns."""
    widths, keys = _widths(table), list(range(table.keys))
    parts = [[*keys]]
    for position in range(table.keys, len(widths)):
        needed = sum(widths[j] + spacing for j in parts[-1]) + widths[position]
        if needed > width and len(parts[-1]) > table.keys:
            parts.append([*keys])
        parts[-1].append(position)
    return parts


def _lines(table: Table, spacing: int) -> list[str]:
    widths, left = _widths(table), table.keys - 1
    lines = [aligned(row, widths, left, spacing) for row in zip(*table.header, strict=True)]
    for name, rows in table.sections.items():
        lines.append(f"-- {printable(name)} ".ljust(sum(widths) + spacing * (len(widths) - 1), "-"))
        lines += [aligned(row, widths, left, spacing) for row in rows]
    return lines
