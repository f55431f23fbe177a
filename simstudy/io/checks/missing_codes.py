"""Turn declared codes into missing values, and stop the fit at a likely code that was not declared."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from simstudy.errors import InputError, listing
from simstudy.io.checks.code_detection import blends_in, likely_codes, may_hold_codes
from simstudy.io.conversion import describe_rows
from simstudy.io.declared import Declared, as_option, declared, holds, value_text
from simstudy.io.options import Reading

_COLUMNS_SHOWN = 8


def without_codes(data: np.ndarray, names: Sequence[str], reading: Reading) -> np.ndarray:
    """The cases × names matrix with NaN for the numbers that were declared missing."""
    if not reading.missing_values:
        return data
    coded = [holds(column, declared(reading, name).missing) for name, column in zip(names, data.T, strict=True)]
    return np.where(np.transpose(coded), np.nan, data)


def check_codes(frame: pd.DataFrame, data: np.ndarray, names: Sequence[str], reading: Reading) -> None:
    """Refuse likely codes that were not declared, and declared ones that may be real. `data` still holds them all."""
    columns = dict(zip(names, data.T, strict=True))
    declarations = {name: declared(reading, name) for name in names}
    found = {}
    for name, suspect in zip(names, may_hold_codes(without_codes(data, names, reading)), strict=True):
        if (suspect or declarations[name].real) and (
            codes := likely_codes(_undeclared_values(columns[name], declarations[name]))
        ):
            found[name] = codes
    if found:
        raise InputError(_undeclared_message(frame, columns, found))
    for code in sorted({code for own in declarations.values() for code in own.everywhere if isinstance(code, float)}):
        _check_not_real(frame, columns, declarations, code)


def _undeclared_values(column: np.ndarray, declaration: Declared) -> np.ndarray:
    """A column's values that were declared neither missing nor real."""
    values = declaration.missing | declaration.real
    return column[~holds(column, values)] if values else column


def _undeclared_message(
    frame: pd.DataFrame, columns: Mapping[str, np.ndarray], found: Mapping[str, list[float]]
) -> str:
    sentences = []
    for name, codes in list(found.items())[:_COLUMNS_SHOWN]:
        column = columns[name]
        held = " and ".join(
            f"{value_text(code)} ({describe_rows(frame, np.flatnonzero(column == code), 3)})" for code in codes
        )
        sentences.append(f"Column '{name}' holds {held}, {_range_text(column[~np.isin(column, codes)])}.")
    if further := list(found)[_COLUMNS_SHOWN:]:
        sentences.append(f"So do {listing(further)}.")
    option = as_option(sorted({code for codes in found.values() for code in codes}))
    name, codes = next(iter(found.items()))
    return (
        f"{' '.join(sentences)} That looks like a code for missing cells. If it is, set missing_values={option}. "
        f"If it is a real value, set real_values={option}. "
        f"Both also take columns, as in {_option_for_column('missing', name, codes)}."
    )


def _check_not_real(
    frame: pd.DataFrame, columns: Mapping[str, np.ndarray], declarations: Mapping[str, Declared], code: float
) -> None:
    """Refuse a code that was declared missing for every column if it may be real in one, as 99 may be among ages."""
    coded = {name: holds(column, [code]) for name, column in columns.items() if code in declarations[name].everywhere}
    rests = {name: _undeclared_values(columns[name], declarations[name]) for name in coded if coded[name].any()}
    doubtful = [
        name
        for name, rest in rests.items()
        if blends_in(code, rest)
        and not holds(np.array(likely_codes(np.append(rest, columns[name][coded[name]]))), [code]).any()
    ]
    for name in doubtful:
        # A code that follows on every column's scale, such as 6 for "don't know" after 1 to 5, is meant as it is.
        follows_scale = abs(code) < 12 and not np.nanmin(rests[name]) < code < np.nanmax(rests[name])
        if not follows_scale or len(doubtful) < len(rests):
            rows = describe_rows(frame, np.flatnonzero(coded[name]), 3)
            raise InputError(
                f"missing_values makes {value_text(code)} missing in every column, but it may be a real value in "
                f"{listing(doubtful)}. Column '{name}' holds it in {rows}, "
                f"{_range_text(rests[name])}. If it is real there, add {_option_for_column('real', name, [code])}. "
                f"If it is missing there too, name the columns, as in {_option_for_column('missing', name, [code])}."
            )


def _range_text(column: np.ndarray) -> str:
    return f"and its other values run from {np.nanmin(column):g} to {np.nanmax(column):g}"


def _option_for_column(kind: str, name: str, codes: Sequence[float]) -> str:
    return f"{kind}_values={{{name}:{as_option(codes)}}}"
