"""From the labels of ordered answers to their ranks, and from a column's values to its categories."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from simstudy.errors import InputError, listing, suggest
from simstudy.io.conversion import describe_rows, is_number
from simstudy.io.declared import declared, declared_categories, normalized, value_text
from simstudy.io.options import EVERY_COLUMN, Reading
from simstudy.sem.syntax.ordered import Categories


def ranked_columns(
    frame: pd.DataFrame, names: Sequence[str], reading: Reading, ordered: Sequence[str]
) -> dict[str, np.ndarray]:
    """The ranks 1, 2, ... of each column whose order is stated, by `categories` or as an ordered categorical.

    A categorical of numbers keeps them unless it is among the `ordered` variables. An order for every column passes
    over those that hold none of its labels.
    """
    found = {}
    is_categorical = {name for name, dtype in frame.dtypes.items() if getattr(dtype, "ordered", False)}
    for name in names if reading.categories or is_categorical else ():
        column, order = frame[name], declared_categories(reading, name)
        is_general = order == list(map(normalized, reading.categories.get(EVERY_COLUMN, ())))
        if order and is_general and not any(normalized(entry) in order for entry in column.dropna().unique()[:1000]):
            order = []
        if not order and name in is_categorical:
            order = list(map(normalized, column.cat.categories))
            if name not in ordered and all(map(is_number, order)):
                continue
        if order:
            found[name] = _ranks(frame, name, order, reading)
    return found


def categories_of(values: np.ndarray, names: Sequence[str], ordered: Sequence[str]) -> Categories:
    """The distinct values of each `ordered` variable, from the cases' values (case, name)."""
    columns = {name: values[:, names.index(name)] for name in ordered}
    return frozendict({name: tuple(np.unique(own[~np.isnan(own)]).tolist()) for name, own in columns.items()})


def _ranks(frame: pd.DataFrame, name: str, order: list[float | str], reading: Reading) -> np.ndarray:
    if len(set(order)) < len(order):
        raise InputError(f"The categories of '{name}' name a label twice: {listing(map(value_text, order))}.")
    declaration, (rows, entries) = declared(reading, name), pd.factorize(frame[name])
    ranks: dict[float | str, float] = dict.fromkeys(declaration.missing_words, np.nan)
    ranks |= {label: rank for rank, label in enumerate(order, start=1) if label not in declaration.missing}
    for position, entry in enumerate(entries):
        if normalized(entry) not in ranks:
            raise InputError(
                f"Column '{name}', {describe_rows(frame, [int(np.argmax(rows == position))])} holds '{entry}', "
                f"which is not among its categories. {suggest(str(normalized(entry)), list(map(value_text, order)))} "
                "If it marks a missing value, declare it with missing_values."
            )
    return np.array([*(ranks[normalized(entry)] for entry in entries), np.nan])[rows]
