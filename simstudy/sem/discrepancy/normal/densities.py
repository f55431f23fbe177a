"""The normal likelihood at given points, in NumPy, since shapes in scoring vary too much to be worth compiling."""

import numpy as np

from simstudy.sem.model.layout import Layout, Moments, observed_moments
from simstudy.sem.model.sample import Sample
from simstudy.sem.model.sufficient_statistics import Statistics


def deviances(layout: Layout, thetas: np.ndarray, statistics: Statistics) -> np.ndarray:
    """The mean deviance D at each row of `thetas` (point, coordinate), with the shape (point,)."""
    return np.array([deviance_at(observed_moments(layout, theta), statistics) for theta in thetas])


def deviance_at(moments: Moments, statistics: Statistics) -> float:
    """The mean deviance D = Σ_blocks [w·log|Σ| + Σ_rows rᵀΣ⁻¹r] at moments whose leading axis is the group."""
    log_determinant, squares = _deviance_terms(moments.pi[:, None], moments.sigma[:, None], statistics)
    return (statistics.weight * log_determinant).sum() + squares.sum()


def case_log_likelihoods(sample: Sample, thetas: np.ndarray) -> np.ndarray:
    """log p(y_i | x_i, θ) at each row of `thetas` (point, coordinate), with the shape (point, case)."""
    sample.require_cases("WAIC and LOO")
    layout, found = sample.model.layout, []
    pi, sigma = observed_moments(layout, thetas)
    for g, rows in enumerate(sample.design()):
        x, y = rows[:, : layout.predictors], rows[:, layout.predictors :]
        values = np.empty((len(thetas), len(rows)))
        patterns, membership = np.unique(~np.isnan(y), axis=0, return_inverse=True)
        for index, seen in enumerate(patterns):
            cases = membership == index
            log_determinant, squares = _deviance_terms(
                pi[:, g], sigma[:, g], Statistics(x[cases], np.nan_to_num(y[cases]), seen, 1)
            )
            values[:, cases] = -(log_determinant[:, None] + squares + seen.sum() * np.log(2 * np.pi)) / 2
        found.append(values)
    return np.concatenate(found, axis=1)


def _deviance_terms(pi: np.ndarray, sigma: np.ndarray, data: Statistics) -> tuple[np.ndarray, np.ndarray]:
    """log|Σ| with the shape (...), and each row's rᵀΣ⁻¹r with the shape (..., row), where r = y − Πx.

    Both cover only the variables that are not missing. The first is NaN where |Σ| is not positive.
    """
    seen = data.seen[..., None, :]
    masked = np.where(seen.mT * seen > 0, sigma, np.eye(sigma.shape[-1]))
    sign, log_determinant = np.linalg.slogdet(masked)
    masked[sign <= 0] = np.eye(sigma.shape[-1])
    residuals = (data.y - data.x @ pi.mT) * seen
    return np.where(sign > 0, log_determinant, np.nan), ((residuals @ np.linalg.inv(masked)) * residuals).sum(axis=-1)
