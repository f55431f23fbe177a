"""The saturated model, y | x ~ N(Πx, Σ) with Π and Σ free, against which fit is measured."""

from typing import NamedTuple

import numpy as np

from simstudy.sem.model.layout import Layout
from simstudy.sem.model.sample import Sample
from simstudy.sem.model.sufficient_statistics import Statistics

_EM_ROUNDS = 2_000


class Saturated(NamedTuple):
    pi: np.ndarray  # (group, observed, predictor)
    sigma: np.ndarray  # (group, observed, observed)
    deviance: float  # NaN where the likelihood has no maximum, as with more variables than cases


def saturated(sample: Sample) -> Saturated:
    """The saturated model's ML estimates and mean deviance D, computed once for each sample."""
    if "saturated" not in sample.memo:
        with np.errstate(all="ignore"):
            found = fit_saturated(sample.statistics)
        sample.memo["saturated"] = found._replace(deviance=np.nan) if sample.is_singular else found
    return sample.memo["saturated"]


def fit_saturated(statistics: Statistics) -> Saturated:
    """Each group's ML estimates of Π and Σ, and the mean deviance D summed over the groups."""
    groups = [_fit_group(Statistics(*(array[g] for array in statistics))) for g in range(len(statistics.weight))]
    pi, sigma, deviance = zip(*groups, strict=True)
    return Saturated(np.array(pi), np.array(sigma), float(sum(deviance)))


def _fit_group(data: Statistics) -> tuple[np.ndarray, np.ndarray, float]:
    """One group's Π, Σ and part of D, by least squares, inside the EM algorithm when values are missing.

    The deviance is NaN if EM does not converge.
    """
    x, y, seen, weight = (array[data.weight > 0] for array in data)
    p, share = y.shape[-1], weight.sum()
    flat = x.reshape(x.shape[0] * x.shape[1], -1)
    norms = np.linalg.norm(flat, axis=0)
    solver = np.linalg.pinv(flat / norms) / norms[:, None]

    def maximize(filled: np.ndarray, uncertainty: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        """The M step's Π and Σ, from the completed y and the weighted sum of the missing values' covariances."""
        pi = (solver @ filled.reshape(-1, p)).T
        residuals = (filled - x @ pi.T).reshape(-1, p)
        return pi, (residuals.T @ residuals + uncertainty) / share

    pi, sigma = maximize(y, 0.0)
    if seen.all():
        return pi, sigma, share * (np.linalg.slogdet(sigma)[1] + p)
    both, previous = seen[:, :, None] * seen[:, None, :], np.inf
    sigma = np.diag(np.diag(sigma))
    for _ in range(_EM_ROUNDS):
        masked = np.where(both > 0, sigma, np.eye(p))
        sign, log_determinant = np.linalg.slogdet(masked)
        if (sign <= 0).any():
            break
        k, predicted = np.linalg.inv(masked) * both, x @ pi.T
        scaled = (y - predicted) @ k
        deviance = weight @ log_determinant + (scaled * (y - predicted)).sum()
        if abs(previous - deviance) < 1e-12:
            return pi, sigma, deviance
        previous = deviance
        pi, sigma = maximize(predicted + scaled @ sigma, share * sigma - sigma @ np.tensordot(weight, k, 1) @ sigma)
    return pi, sigma, np.nan


def as_layout(found: Saturated) -> tuple[Layout, np.ndarray]:
    """The saturated model as an ordinary layout, and its θ: for each group, Π and then the lower triangle of Σ."""
    groups, p, k = found.pi.shape
    lower, slopes = np.tril_indices(p), np.indices((p, k)).reshape(2, -1)
    targets, sources = np.concatenate([slopes[0], lower[0]]), np.concatenate([p + slopes[1], p + k + lower[1]])
    basis = np.eye(groups * len(targets)).reshape(groups, len(targets), -1)
    theta = np.concatenate([found.pi.reshape(groups, -1), found.sigma[:, *lower]], axis=1).ravel()
    return Layout(p, 0, k, targets, sources, np.zeros(basis.shape[:2]), basis), theta
