"""How near a fitted model comes to its population: in its moments, in its predictions and in its loadings."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from simstudy.sem.model.compiled import Model
from simstudy.sem.model.layout import Moments


@dataclass(frozen=True)
class PopulationMoments:
    """A population's moments in the groups and columns of an analysis model. Its k predictors x come first."""

    shares: np.ndarray  # (group,)
    means: np.ndarray  # (group, column)
    covariances: np.ndarray  # (group, column, column)

    @cached_property
    def log_pivots(self) -> np.ndarray:
        """The log of each column's variance given the earlier ones (group, column)."""
        return _log_pivots(self.covariances)

    def standardized(self, model: Model) -> PopulationMoments:
        """The moments with each of the model's ordered variables at the mean 0, and the variance 1 given x."""
        if not model.categories:
            return self
        k, covariances = len(model.predictors), self.covariances
        explained = (covariances[:, :k] * np.linalg.solve(covariances[:, :k, :k], covariances[:, :k])).sum(axis=1)
        is_ordered = np.array([name in model.categories for name in model.columns])
        sd = np.sqrt(np.where(is_ordered, np.linalg.diagonal(covariances) - explained, 1.0))
        return PopulationMoments(self.shares, self.means * ~is_ordered, covariances / sd[:, :, None] / sd[:, None])

    def matched(self, fitted: Moments, model: Model) -> Moments:
        """Fitted moments with the latent responses on the scale of `standardized`."""
        if not model.categories:
            return fitted
        pi, sigma = fitted.standardized(model.layout)
        pi[..., 0] -= (model.layout.thresholds > 0) * np.matvec(pi[..., 1:], self.means[:, : len(model.predictors)])
        return Moments(pi, sigma)


def discrepancy(population: PopulationMoments, fitted: Moments) -> float:
    """F_ML = log|Σ| + tr(Σ⁻¹W) − log|Cov(y | x)| − p, where W = E (y − Πx)(y − Πx)ᵀ, or NaN if Σ is improper."""
    p, spread = fitted.sigma.shape[-1], _residual_products(population, fitted.pi, population.means)
    try:
        log_ratio = (_log_pivots(fitted.sigma) - population.log_pivots[:, -p:]).sum(axis=1)
    except np.linalg.LinAlgError:
        return np.nan
    return float(population.shares @ (log_ratio + np.linalg.solve(fitted.sigma, spread).trace(0, 1, 2)) - p)


def _log_pivots(matrices: np.ndarray) -> np.ndarray:
    return 2 * np.log(np.linalg.cholesky(matrices).diagonal(0, 1, 2))


def prediction_error(population: PopulationMoments, fitted: Moments, model: Model, sample_means: np.ndarray) -> float:
    """The expected squared error of the fitted model's predictions for new cases, averaged over its outcomes.

    An outcome's prediction is its conditional mean given the variables that come before it in the regressions. In a
    model without regressions, each variable is predicted from all the others. The predictions are linear, so their
    errors follow exactly from the population's moments. Without a mean structure the `sample_means` are used.
    """
    stages, sigma = _stages(model), fitted.sigma
    spread = _residual_products(population, fitted.pi, sample_means)
    if stages.min() == stages.max() > 0:  # all are predicted from x alone
        return float(population.shares @ spread.trace(0, 1, 2) / len(stages))
    try:
        if stages.any():
            errors = np.concatenate([_error_weights(sigma, stages, stage) for stage in set(stages) - {0}], axis=1)
        else:
            errors = (inverse := np.linalg.inv(sigma)) / np.linalg.diagonal(inverse)[..., None]
    except np.linalg.LinAlgError:
        return np.nan
    return float(population.shares @ np.vecdot(errors @ spread, errors).mean(axis=1))


def congruence(
    estimates: np.ndarray, truth: np.ndarray, omitted: Mapping[tuple[str, str], float], model: Model
) -> float:
    """Tucker's Σ λ̂λ / √(Σ λ̂² Σ λ²) between each factor's estimated and true loadings, averaged over the factors.

    Both arrays have a value for each row of the model's table. `omitted` has, by (factor, group), the sum of squares of
    the true loadings that the model lacks. A factor whose estimated loadings are all 0 counts as 0.
    """
    factors, members = _loadings(model)
    if not factors:
        return np.nan
    estimates, truth = (np.where(members, values[: members.shape[1]], 0.0) for values in (estimates, truth))
    true_squares = np.vecdot(truth, truth) + [omitted.get(factor, 0.0) for factor in factors]
    # A factor that the population lacks has no true loadings, or only zeros.
    real = (true_squares != 0) & ~np.isnan(truth).all(axis=1, where=members & np.isnan(model.fixed_values))
    sizes = np.sqrt(np.vecdot(estimates, estimates) * true_squares)[real]
    return float((np.vecdot(estimates, truth)[real] / np.where(sizes == 0, 1, sizes)).mean()) if real.any() else np.nan


def _residual_products(population: PopulationMoments, slopes: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """E rrᵀ (group, p, p) for r = y − Πx. Π has the intercepts first or, if it has none, passes through `centres`."""
    groups, p, size = slopes.shape
    constant = size - (population.means.shape[1] - p)
    weights = np.empty((groups, p, population.means.shape[1]))
    weights[..., :-p], weights[..., -p:] = -slopes[..., constant:], np.eye(p)
    mean = np.matvec(weights, population.means) - (slopes[..., 0] if constant else np.matvec(weights, centres))
    return weights @ population.covariances @ weights.mT + mean[:, :, None] * mean[:, None, :]


def _error_weights(sigma: np.ndarray, stages: np.ndarray, stage: int) -> np.ndarray:
    """The weights (group, outcome, p) that give, from r, the errors of predicting one stage from the earlier ones."""
    outcomes, given = np.flatnonzero(stages == stage), np.flatnonzero(stages < stage)
    weights = np.tile(np.eye(len(stages))[outcomes], (len(sigma), 1, 1))
    if len(given):
        weights[..., given] = -np.linalg.solve(sigma[:, given[:, None], given], sigma[:, given[:, None], outcomes]).mT
    return weights


@lru_cache(maxsize=64)
def _stages(model: Model) -> np.ndarray:
    """For each observed variable, the most regressions on a path into it. Those in or after a loop share the last."""
    target, source = model.positions
    size = len(model.columns) + len(model.latent)
    arrows = ~model.in_s & (source < size) & ((model.fixed_values != 0) | _is_regression(model))
    stages = np.zeros(size, dtype=int)
    for _ in range(size * size):
        before = stages.copy()
        np.maximum.at(stages, target[arrows], np.minimum(before[source[arrows]] + _is_regression(model)[arrows], size))
        if (stages == before).all():
            break
    return stages[: len(model.observed)]


def _is_regression(model: Model) -> np.ndarray:
    return np.array([row.entry.op == "~" for row in model.rows])


@lru_cache(maxsize=64)
def _loadings(model: Model) -> tuple[list[tuple[str, str]], np.ndarray]:
    """Each (factor, group) that has a free loading, and a mask (factor, row) of all its loadings."""
    owners = [(row.entry.lhs, model.groups[row.group]) if row.entry.op == "=~" else None for row in model.rows]
    free = (owner for owner, value in zip(owners, model.fixed_values, strict=True) if owner and np.isnan(value))
    factors = list(dict.fromkeys(free))
    return factors, np.array([[owner == factor for owner in owners] for factor in factors], dtype=bool)
