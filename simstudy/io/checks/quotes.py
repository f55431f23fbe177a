"""Detect rows that were read as one field's text, because they lie between two stray quotes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from simstudy.errors import InputError
from simstudy.io.conversion import column_positions, describe_rows, is_number
from simstudy.io.declared import declared
from simstudy.io.options import Reading

DELIMITERS = (",", ";", "\t", "|", " ")


def swallows_rows(
    fields: Sequence[Any], header: Sequence[Any], names: Sequence[str], reading: Reading, delimiter: str
) -> bool:
    """Whether a row whose text runs over several lines gives two or more cases when its quotes are ignored.

    Real text leaves at most one line with a field for every column and numbers under the model's variables.
    """
    lines: list[list[Any]] = [[]]
    for field in fields:
        if isinstance(field, str) and "\n" in field:
            first, *others = (line.split() if delimiter == " " else line.split(delimiter) for line in field.split("\n"))
            lines[-1] += first or [""]
            lines += others
        else:
            lines[-1].append(field)
    variables = [name for name in names if name in header]
    used = {j: declared(reading, header[j]).missing_words for j in column_positions(header, variables)}

    def is_case(line: list[Any]) -> bool:
        if len(line) < len(header):
            return False
        filled = [field for j in used if (field := str(line[j]).strip(' "\r')).lower() not in used[j]]
        # One of the named columns may hold the groups.
        return sum(map(is_number, filled)) >= max(1, len(filled) - (len(used) > 2))

    return sum(map(is_case, lines)) > 1


def check_text(frame: pd.DataFrame, texts: Mapping[int, np.ndarray], names: Sequence[str], reading: Reading) -> None:
    """Refuse a table in which another program has already read several rows as one field's text."""
    header = frame.columns.tolist()
    for j, fields in texts.items():
        for i in [i for i, field in enumerate(fields) if isinstance(field, str) and "\n" in field]:
            row = frame.iloc[i].tolist()
            if any(swallows_rows(row, header, names, reading, delimiter) for delimiter in DELIMITERS[:-1]):
                raise InputError(
                    f"Column '{header[j]}', {describe_rows(frame, [i])} holds {fields[i].count('\n') + 1} lines that "
                    "look like cases. Most likely a stray quote swallowed them when the data were first read. "
                    "Remove the quote from that file or, if this is one text, remove its line breaks."
                )
