"""A covariance matrix as data: a column and a row for each variable, and perhaps rows called `mean` and `sd`."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd

from simstudy.errors import InputError, listing
from simstudy.io.options import Reading
from simstudy.numerics.definiteness import degenerate
from simstudy.sem.model.compiled import compile_model
from simstudy.sem.model.sample import Sample
from simstudy.sem.syntax.limits import MAX_VARIABLES
from simstudy.sem.syntax.options import Analysis
from simstudy.sem.syntax.statements import parse

_MEANS = ("mean", "means")
_STANDARD_DEVIATIONS = ("sd", "sds", "std", "stddev", "stdev", "standard deviation")


def from_covariances(
    analysis: Analysis,
    frame: pd.DataFrame,
    values: np.ndarray,
    groups: tuple[str, ...],
    membership: np.ndarray | None,
    reading: Reading,
) -> Sample:
    """The Sample of a table that holds a covariance matrix for each group.

    `values` are the frame's columns for the model's variables. As in lavaan, the matrix is taken to have the divisor N
    − 1, and is multiplied by (N − 1)/N under `sample_cov_rescale`.
    """
    names, counts = parse(analysis.model).observed, reading.sample_nobs or ()
    if len(counts) != len(groups):
        raise InputError(f"sample_nobs has {len(counts)} value(s) for {len(groups)} group(s).")
    means, covariances = [], []
    for g, (group, count) in enumerate(zip(groups, counts, strict=True)):
        own = np.ones(len(frame), dtype=bool) if membership is None else membership == g
        rows = _row_names(frame[own], names, analysis.group)
        where = f" of group '{group}'" if group else ""
        matrix = _symmetric(values[own][[rows.index(name) for name in names]], names, count, where)
        matrix = _rescaled(matrix, _stated(_STANDARD_DEVIATIONS, frame, rows, values[own]), reading, where)
        covariances.append(matrix * (count - 1) / count if reading.sample_cov_rescale else matrix)
        means.append(_stated(_MEANS, frame, rows, values[own]))
    if (absent := np.isnan(np.array(means))).any():
        if not absent.all() or (compile_model(analysis, groups).meanstructure and _needs_means(analysis)):
            raise InputError("The means are needed. Give each matrix a row called 'mean', with every variable's.")
        analysis = dataclasses.replace(analysis, meanstructure=False)
    elif analysis.meanstructure is None:
        analysis = dataclasses.replace(analysis, meanstructure=True)
    model = compile_model(analysis, groups)
    order = [names.index(name) for name in model.columns]
    matrices = [matrix[np.ix_(order, order)] for matrix in covariances]
    return Sample.from_moments(model, list(np.nan_to_num(means)[:, order]), matrices, counts)


def looks_like_covariances(frame: pd.DataFrame, names: Sequence[str]) -> bool:
    """Whether the rows are named after the variables, or the table is square and symmetric."""
    rows, columns = frame.shape
    if not 1 < rows <= min(columns + 1, MAX_VARIABLES):
        return False
    if rows != columns:
        return _labels(frame, names) is not None
    entries = frame.astype(str).fillna("").to_numpy()
    return _labels(frame, names) is not None or bool(
        ((entries == entries.T) | (entries == "") | (entries.T == "")).all()
    )


def _stated(words: Sequence[str], frame: pd.DataFrame, rows: Sequence[str], values: np.ndarray) -> np.ndarray:
    """The values of the row that is named by one of the words, or NaN for each variable if there is none."""
    found = [r for r, name in enumerate(rows) if name.lower() in words and name not in frame.columns]
    return values[found[0]] if found else np.full(values.shape[1], np.nan)


def _rescaled(matrix: np.ndarray, deviations: np.ndarray, reading: Reading, where: str) -> np.ndarray:
    """The matrix as covariances. Correlations R become D R D, where the diagonal D holds the standard deviations."""
    if not np.allclose(np.diag(matrix), 1, rtol=0, atol=1e-6):
        return matrix
    if (deviations > 0).all():
        return matrix * np.outer(deviations, deviations)
    if not np.isnan(deviations).all():
        raise InputError(f"The row of standard deviations{where} needs a positive number for every variable.")
    if not reading.unit_variances:
        raise InputError(
            f"The matrix{where} holds correlations. Fitted as covariances, they give wrong standard errors, and a "
            "wrong χ² if the model depends on the variables' units. Add a row called 'sd' with the standard "
            "deviations or, to fit the matrix as it is, set unit_variances=true."
        )
    return matrix


def _needs_means(analysis: Analysis) -> bool:
    has_intercepts = any(term.entry.op == "~1" for term in parse(analysis.model).terms)
    return bool(analysis.meanstructure or has_intercepts or {"intercepts", "means"} & set(analysis.group_equal))


def _labels(frame: pd.DataFrame, names: Sequence[str]) -> list[str] | None:
    """The rows' names, from the index or a column of text that holds all of `names`, or None if neither does."""
    for entries in (frame.index, *frame.select_dtypes(exclude="number").to_numpy(dtype=object).T):
        if set(labels := [str(entry).strip() for entry in entries]) >= set(names):
            return labels
    return None


def _row_names(frame: pd.DataFrame, names: Sequence[str], group: str | None) -> list[str]:
    """The name of each row of a matrix. Rows without names are taken to be in the order of the columns."""
    labels = _labels(frame, names)
    if labels is None:
        labels = [str(column) for column in frame.columns if column != group]
        if len(labels) != len(frame) or any(isinstance(label, str) and label in names for label in frame.index):
            raise InputError(
                f"With sample_nobs the data must be a covariance matrix, with a row for each of {listing(names)}. "
                f"This table has {len(frame)} rows and {len(labels)} columns."
            )
    if twice := [name for name in names if labels.count(name) > 1]:
        raise InputError(f"The matrix has several rows for {listing(twice)}. If it holds groups, set 'group'.")
    return labels


def _symmetric(matrix: np.ndarray, names: Sequence[str], count: int, where: str) -> np.ndarray:
    """The full symmetric matrix, checked to be a covariance matrix. One triangle of the input may be blank."""
    matrix = np.where(np.isnan(matrix), matrix.T, matrix)
    size = np.sqrt(np.abs(np.outer(np.diag(matrix), np.diag(matrix))))
    problems = {
        "has no finite value": ~np.isfinite(matrix),
        "is not symmetric": np.abs(matrix - matrix.T) > 1e-6 * size,
    }
    for problem, entries in problems.items():
        if entries.any():
            row, column = np.argwhere(entries)[0].tolist()
            raise InputError(f"The covariance matrix{where} {problem} for {names[row]} and {names[column]}.")
    if count < 3:
        raise InputError(f"sample_nobs is {count}, and a fit needs at least 3 cases.")
    involved = degenerate(matrix, 1e-12 if count > len(names) else -1e-8)
    if len(involved := np.union1d(involved, np.flatnonzero(np.diag(matrix) <= 0))):
        raise InputError(
            f"The covariance matrix{where} is not positive definite. See: {listing(names[v] for v in involved)}."
        )
    return (matrix + matrix.T) / 2
