"""From a user's table, of cases or of covariances, to the Sample that methods fit."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from simstudy.errors import InputError, listing
from simstudy.io.categories import categories_of, ranked_columns
from simstudy.io.checks.missing_codes import check_codes, without_codes
from simstudy.io.checks.quotes import check_text
from simstudy.io.checks.summary_rows import check_arithmetic, check_labels
from simstudy.io.conversion import as_float, column_positions, group_labels, is_number, numeric_columns, text_columns
from simstudy.io.covariances import from_covariances, looks_like_covariances
from simstudy.io.declared import check_declared_columns
from simstudy.io.files import read_table, with_column_names
from simstudy.io.headers import without_qualtrics_headers
from simstudy.io.options import Reading, warn
from simstudy.sem.model.compiled import compile_model
from simstudy.sem.model.sample import Sample
from simstudy.sem.syntax.options import GROUP_COLUMN, Analysis
from simstudy.sem.syntax.ordered import ordered_variables
from simstudy.sem.syntax.statements import parse


def prepare(analysis: Analysis, data: Any, reading: Reading) -> Sample:
    """The Sample of a user's data, with the model compiled for its groups and its incomplete variables.

    `data` is a data frame, a mapping of columns or a file's path. Covariances can be a frame for each group.
    """
    names = parse(analysis.model).observed
    if reading.sample_nobs and isinstance(data, Mapping) and all(isinstance(v, pd.DataFrame) for v in data.values()):
        analysis = dataclasses.replace(analysis, group=analysis.group or GROUP_COLUMN)
        data = pd.concat([matrix.assign(**{str(analysis.group): group}) for group, matrix in data.items()])
    frame = _checked_frame(data, names, analysis.group, reading)
    ordered = ordered_variables(analysis, map(str, frame.columns))
    if reading.sample_nobs and ordered:
        raise InputError("'ordered' needs the cases, and a covariance matrix does not hold them.")
    if reading.sample_nobs:
        values = without_codes(numeric_columns(frame, names, reading), names, reading)
        return from_covariances(analysis, frame, values, *_groups(frame, analysis.group, reading), reading)
    if looks_like_covariances(frame, names):
        raise InputError("The data look like a covariance matrix. Give its number of cases with sample_nobs.")
    frame, values = _cases(frame, names, reading, ordered)
    groups, membership = _groups(frame, analysis.group, reading)
    is_missing = np.isnan(values)
    if is_missing.any():
        # Cases that no rule could use must not change the model, as they would if it allowed for their missing values.
        is_missing = is_missing[~is_missing.all(axis=1) & (True if membership is None else membership >= 0)]
    incomplete, columns = (
        frozenset(np.array(names)[is_missing.any(axis=0)].tolist()),
        dict(zip(names, values.T, strict=True)),
    )
    model = compile_model(analysis, groups, incomplete, categories_of(values, names, ordered))
    if shadowed := [name for name in model.latent if name in frame.columns]:
        warn(f"These are factors of the model, so their columns in the data were not used: {listing(shadowed)}.")
    sample = Sample.from_columns(model, columns, membership)
    if ordered and sample.dropped:  # a category that only those cases have is none
        used = categories_of(np.vstack(sample.groups), model.columns, ordered)
        sample = Sample.from_columns(compile_model(analysis, groups, incomplete, used), columns, membership)
    if sample.dropped and analysis.missing != "listwise":
        warn(
            f"{sample.dropped} of {len(values)} cases were left out, because they lack a group, "
            "a predictor under fixed_x, or every variable that the model explains."
        )
    return sample


def read_cases(
    path: Path, names: Sequence[str], group: str | None, reading: Reading
) -> tuple[np.ndarray, tuple[str, ...], np.ndarray | None]:
    """A file's checked values (case, name), its groups, and each case's position among them or -1."""
    frame = _checked_frame(path, names, group, reading)
    if looks_like_covariances(frame, names):
        raise InputError(f"{path} looks like a covariance matrix, and only cases can be resampled.")
    frame, values = _cases(frame, names, reading, ())
    groups, membership = _groups(frame, group, reading)
    if membership is not None and (lacking := (membership < 0).sum()):
        warn(f"{lacking} of {len(values)} cases were left out, because they lack a group.")
    return values, groups, membership


def _checked_frame(data: Any, names: Sequence[str], group: str | None, reading: Reading) -> pd.DataFrame:
    """The user's table, which has each of the columns that the model and the options name."""
    if group in names:
        raise InputError(f"'{group}' defines the groups, so it cannot also be a variable of the model.")
    frame = _as_frame(data, [*names, *filter(None, [group])], reading)
    column_positions(frame.columns.tolist(), names)
    check_declared_columns(reading, frame.columns)
    return frame


def _cases(
    frame: pd.DataFrame, names: Sequence[str], reading: Reading, ordered: Sequence[str]
) -> tuple[pd.DataFrame, np.ndarray]:
    """The rows that are cases, and their values of shape (case, name), once the table has passed every check."""
    if (texts := text_columns(frame)) and (cases := without_qualtrics_headers(frame)) is not frame:
        frame, texts = cases, text_columns(cases)
    if not frame.attrs.get("delimiter"):
        check_text(frame, texts, names, reading)
    labelled = check_labels(frame, texts, reading)
    if not (ranks := ranked_columns(frame, names, reading, ordered)):
        return frame, _numbers(frame, names, labelled, reading)
    if others := [name for name in names if name not in ranks]:
        ranks |= zip(others, _numbers(frame, others, labelled, reading).T, strict=True)
    return frame, np.column_stack([ranks[name] for name in names])


def _numbers(frame: pd.DataFrame, names: Sequence[str], labelled: Any, reading: Reading) -> np.ndarray:
    """The values (case, name) of columns that hold numbers, among which is no likely code and no row of totals."""
    coded = numeric_columns(frame, names, reading)
    values = without_codes(coded, names, reading)
    # A spreadsheet's totals may have been taken with the codes or without them.
    for version in [values] if values is coded else [values, coded]:
        check_arithmetic(frame, version, labelled, reading)
    check_codes(frame, coded, names, reading)
    return values


def _groups(frame: pd.DataFrame, name: str | None, reading: Reading) -> tuple[tuple[str, ...], np.ndarray | None]:
    """The groups and each case's position among them. A likely missing code among numbered groups is refused."""
    if name is None:
        return ("",), None
    groups, membership = group_labels(frame, name, reading)
    if not reading.sample_nobs and all(map(is_number, groups)):
        numbered = np.array([*map(as_float, groups), np.nan])
        check_codes(frame, numbered[membership, None], [name], reading)
    return groups, membership


def _as_frame(data: Any, names: list[str], reading: Reading) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return with_column_names(data, reading)
    if isinstance(data, str | os.PathLike):
        return read_table(Path(data), names, reading)
    if not isinstance(data, Mapping):
        raise InputError(f"The data must be a pandas DataFrame or a file's path, and are a {type(data).__name__}.")
    try:
        frame = pd.DataFrame(data)
    except ValueError as error:
        raise InputError(f"The data's columns do not form a table: {error}.") from None
    return with_column_names(frame, reading)
