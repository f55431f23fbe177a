"""A population, expressed in the variables of an analysis model. The factors keep the population's scale."""

from typing import NamedTuple

import numpy as np

from simstudy.populations.structure import Structure
from simstudy.sem.model.compiled import Model


class PatternMatrices(NamedTuple):
    """The fixed values of one group's A and S in an analysis model, with NaN for a free parameter.

    Each matrix has the shape (variable, variable), in the order of `Model.positions`.
    """

    paths: np.ndarray
    covariances: np.ndarray
    written: np.ndarray  # the loadings that the model's text mentions


def in_model_variables(population: Structure, model: Model, group: int) -> tuple[Structure, np.ndarray]:
    """The population in the variables of one of the model's groups, and a mask of those that have no true values.

    A variable has none if its equation holds a factor that the population lacks.
    """
    names = (*model.observed, *model.latent, *model.predictors)
    factors = set(population.names[population.observed :])
    known = np.array([name in factors or name not in model.latent for name in names])
    kept = np.array([population.names.index(name) for name, found in zip(names, known, strict=True) if found])
    pattern = _pattern_matrices(model, group, len(names))
    block, own = np.ix_(known, known), np.ix_(kept, kept)
    paths, covariance, means = np.zeros((len(names),) * 2), np.eye(len(names)), np.zeros(len(names))
    paths[block], covariance[block] = _paths_among(population, kept), population.covariance[own]
    means[known] = population.means[kept]
    parents = pattern.paths != 0
    for v in np.flatnonzero(known)[_respecified(population, kept, parents[block], pattern.covariances[block] != 0)]:
        paths[v] = 0
        paths[v, parents[v]] = np.linalg.lstsq(covariance[np.ix_(parents[v], parents[v])], covariance[parents[v], v])[0]
    rest = np.eye(len(names)) - paths
    reduced = Structure(
        names, len(model.observed), paths, rest @ covariance @ rest.T, rest @ means, parents, population.thresholds
    )
    return _recode_time(reduced, pattern, known), ~known | parents[:, ~known].any(axis=1)


def _pattern_matrices(model: Model, group: int, size: int) -> PatternMatrices:
    target, source = model.positions
    fixed = model.fixed_values
    own = np.array([row.group == group for row in model.rows]) & (source < size)
    paths, covariances, written = np.zeros((size, size)), np.zeros((size, size)), np.zeros((size, size), dtype=bool)
    for matrix, rows in ((paths, own & ~model.in_s), (covariances, own & model.in_s)):
        matrix[target[rows], source[rows]] = fixed[rows]
    loadings = own & np.array([row.kind == "loading" for row in model.rows])
    written[target[loadings], source[loadings]] = True
    return PatternMatrices(paths, covariances + covariances.T, written)


def _paths_among(population: Structure, kept: np.ndarray) -> np.ndarray:
    """The direct paths among the kept variables k, plus those through the variables l that the analysis leaves out.

    They are A_kk + A_kl (I − A_ll)⁻¹ A_lk, of shape (kept, kept).
    """
    left = np.setdiff1d(np.arange(len(population.names)), kept)
    a = population.paths
    onward = np.linalg.solve(np.eye(len(left)) - a[np.ix_(left, left)], a[np.ix_(left, kept)])
    return a[np.ix_(kept, kept)] + a[np.ix_(kept, left)] @ onward


def _respecified(population: Structure, kept: np.ndarray, parents: np.ndarray, covaries: np.ndarray) -> np.ndarray:
    """A mask of the kept variables whose equation the analysis specifies otherwise than the population.

    In the analysis they have no parents, or an arrow where the population has a covariance or the opposite arrow, or a
    covariance where it has an arrow. Their true values are those of the regression on their parents in the analysis.
    """
    own = np.ix_(kept, kept)
    omitted = (population.paths[own] != 0) & ~parents
    replaced = omitted.T | ((population.residuals[own] != 0) & ~covaries)
    swapped = (parents & ~population.stated[own] & replaced) | (covaries & omitted)
    return ~parents.any(axis=1) | swapped.any(axis=1)


def _recode_time(structure: Structure, pattern: PatternMatrices, known: np.ndarray) -> Structure:
    """The structure with its growth factors in the analysis model's coding of time, if that differs.

    The model's factors are combinations M f of the population's, where its fixed loadings Λ' satisfy Λ f = Λ' M f.
    """
    fixed = pattern.written & ~np.isnan(pattern.paths)
    factors = known & (fixed.sum(axis=0) > 1)
    items = fixed[:, factors].any(axis=1) & ~np.isnan(pattern.paths[:, factors]).any(axis=1)
    if factors.sum() < 2 or not items.any():
        return structure
    wanted, actual = (paths[np.ix_(items, factors)] for paths in (pattern.paths, structure.paths))
    combination = np.linalg.lstsq(wanted, actual)[0].round(13)
    exact = np.allclose(wanted @ combination, actual, rtol=0, atol=1e-9)
    if not exact or min(map(np.linalg.matrix_rank, (wanted, combination))) < factors.sum():
        return structure
    matrix = np.eye(len(known))
    matrix[np.ix_(factors, factors)] = combination
    return structure.transformed(matrix)
