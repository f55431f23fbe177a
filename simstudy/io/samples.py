"""From a user's table, of cases or of covariances, to the Sample that methods fit."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from simstudy.errors import InputError, listing
from simstudy.io.checks.missing_codes import check_codes, without_codes
from simstudy.io.checks.quotes import check_text
from simstudy.io.checks.summary_rows import check_arithmetic, check_labels
from simstudy.io.conversion import group_labels, is_number, numbers, positions, text_columns
from simstudy.io.covariances import from_covariances, looks_like_covariances
from simstudy.io.declared import check_declared_columns
from simstudy.io.files import named, read_table
from simstudy.io.headers import without_qualtrics_headers
from simstudy.io.options import Reading, warn
from simstudy.sem.model.compiled import compile_model
from simstudy.sem.model.sample import Sample
from simstudy.sem.syntax.options import GROUP_COLUMN, Analysis
from simstudy.sem.syntax.statements import parse


def prepare(analysis: Analysis, data: Any, reading: Reading) -> Sample:
    """`data` is a data frame, a mapping of columns or a file's path. Covariances can be a frame for each group."""
    names = parse(analysis.model).observed
    if analysis.group in names:
        raise InputError(f"'{analysis.group}' defines the groups, so it cannot also be a variable of the model.")
    if reading.sample_nobs and isinstance(data, Mapping) and all(isinstance(v, pd.DataFrame) for v in data.values()):
        analysis = dataclasses.replace(analysis, group=analysis.group or GROUP_COLUMN)
        data = pd.concat([matrix.assign(**{str(analysis.group): group}) for group, matrix in data.items()])
    frame = _as_frame(data, [*names, *filter(None, [analysis.group])], reading)
    positions(frame.columns.tolist(), names)
    check_declared_columns(reading, frame.columns)
    if reading.sample_nobs:
        values = without_codes(numbers(frame, names, reading), names, reading)
        return from_covariances(analysis, frame, values, *_groups(frame, analysis.group, reading), reading)
    if looks_like_covariances(frame, names):
        raise InputError("The data look like a covariance matrix. Give its number of cases with sample_nobs.")
    frame, values = _cases(frame, names, reading)
    groups, membership = _groups(frame, analysis.group, reading)
    gaps = np.isnan(values)
    if gaps.any():
        # Cases that no rule could use must not change the model, as they would if it allowed for their gaps.
        gaps = gaps[~gaps.all(axis=1) & (True if membership is None else membership >= 0)]
    model = compile_model(analysis, groups, frozenset(names[j] for j in np.flatnonzero(gaps.any(axis=0))))
    if shadowed := [name for name in model.latent if name in frame.columns]:
        warn(f"These are factors of the model, so their columns in the data were not used: {listing(shadowed)}.")
    sample = Sample.from_columns(model, dict(zip(names, values.T, strict=True)), membership)
    if sample.dropped and analysis.missing != "listwise":
        warn(
            f"{sample.dropped} of {len(values)} cases were left out, because they lack a group, "
            "a predictor under fixed_x, or every variable that the model explains."
        )
    return sample


def _cases(frame: pd.DataFrame, names: Sequence[str], reading: Reading) -> tuple[pd.DataFrame, np.ndarray]:
    """The rows that are cases and their values, once nothing in the table is left that would mislead the fit."""
    if (texts := text_columns(frame)) and (cases := without_qualtrics_headers(frame)) is not frame:
        frame, texts = cases, text_columns(cases)
    if not frame.attrs.get("delimiter"):
        check_text(frame, texts, names, reading)
    labelled = check_labels(frame, texts, reading)
    coded = numbers(frame, names, reading)
    values = without_codes(coded, names, reading)
    # A spreadsheet's totals may have been taken with the codes or without them.
    for version in [values] if values is coded else [values, coded]:
        check_arithmetic(frame, version, labelled, reading)
    check_codes(frame, coded, names, reading)
    return frame, values


def _groups(frame: pd.DataFrame, name: str | None, reading: Reading) -> tuple[tuple[str, ...], np.ndarray | None]:
    """The groups and each case's position among them. A missing code among numbered groups is no group."""
    if name is None:
        return ("",), None
    groups, membership = group_labels(frame, name, reading)
    if not reading.sample_nobs and all(map(is_number, groups)):
        numbered = np.array([*(float(group.replace(",", ".")) for group in groups), np.nan])
        check_codes(frame, numbered[membership, None], [name], reading)
    return groups, membership


def _as_frame(data: Any, names: list[str], reading: Reading) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return named(data, reading)
    if isinstance(data, str | os.PathLike):
        return read_table(Path(data), names, reading)
    if not isinstance(data, Mapping):
        raise InputError(f"The data must be a pandas DataFrame or a file's path, and are a {type(data).__name__}.")
    try:
        frame = pd.DataFrame(data)
    except ValueError as error:
        raise InputError(f"The data's columns do not form a table: {error}.") from None
    return named(frame, reading)
