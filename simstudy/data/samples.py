"""From a user's table, of cases or of covariances, to the Sample that methods fit."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from simstudy.data.cells import group_labels, numbers
from simstudy.data.covariances import from_covariances, looks_like_covariances
from simstudy.data.files import read_table
from simstudy.data.population import GROUP_COLUMN
from simstudy.data.reading import Reading, warn
from simstudy.sem.model import compile_model
from simstudy.sem.options import Analysis
from simstudy.sem.sample import Sample
from simstudy.sem.syntax import parse
from simstudy.sem.validation import InputError, listing


def prepare(analysis: Analysis, data: Any, reading: Reading) -> Sample:
    """`data` is a data frame, a mapping of columns or a file's path. Covariances can be a frame for each group."""
    names = parse(analysis.model).observed
    if analysis.group in names:
        raise InputError(f"'{analysis.group}' defines the groups, so it cannot also be a variable of the model.")
    if reading.sample_nobs and isinstance(data, Mapping) and all(isinstance(v, pd.DataFrame) for v in data.values()):
        analysis = dataclasses.replace(analysis, group=analysis.group or GROUP_COLUMN)
        data = pd.concat([matrix.assign(**{str(analysis.group): group}) for group, matrix in data.items()])
    frame = _as_frame(data, [*names, *filter(None, [analysis.group])], reading)
    values = numbers(frame, names, reading)
    groups, membership = (("",), None) if analysis.group is None else group_labels(frame, analysis.group, reading)
    if reading.sample_nobs:
        return from_covariances(analysis, frame, values, groups, membership, reading)
    if looks_like_covariances(frame, names):
        raise InputError("The data look like a covariance matrix. Give its number of cases with sample_nobs.")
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


def _as_frame(data: Any, names: list[str], reading: Reading) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, str | os.PathLike):
        return read_table(Path(data), names, reading)
    if not isinstance(data, Mapping):
        raise InputError(f"The data must be a pandas DataFrame or a file's path, and are a {type(data).__name__}.")
    try:
        return pd.DataFrame(data)
    except ValueError as error:
        raise InputError(f"The data's columns do not form a table: {error}.") from None
