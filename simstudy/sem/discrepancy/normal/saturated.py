"""The saturated model, y | x ~ N(Πx, Σ) with Π and Σ free, against which fit is measured."""

from typing import NamedTuple

import numpy as np

from simstudy.numerics import Array
from simstudy.numerics.backend import compiled, jax, jnp
from simstudy.sem.discrepancy.normal.likelihood import in_moments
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
    pi = (solver @ y.reshape(-1, p)).T
    residuals = (y - x @ pi.T).reshape(-1, p)
    sigma = residuals.T @ residuals / share
    if seen.all():
        return pi, sigma, share * (np.linalg.slogdet(sigma)[1] + p)
    # The start takes each variable's own cases.
    masks = np.repeat(seen, x.shape[1], axis=0).T
    pi = (
        np.array(
            [
                np.linalg.lstsq(flat / norms * mask[:, None], own)[0]
                for mask, own in zip(masks, y.reshape(-1, p).T, strict=True)
            ]
        )
        / norms
    )
    variances = (((y - x @ pi.T) * seen[:, None]) ** 2).sum(axis=(0, 1)) / (weight @ seen)
    pi, sigma, deviance = jax.device_get(
        _expectation_maximization(pi, np.diag(variances), data, solver @ solver.T, flat.T @ flat)
    )
    return pi, sigma, float(deviance)


@compiled(static=0)
def _expectation_maximization(
    pi: Array, sigma: Array, data: Statistics, inverse_products: Array, products: Array
) -> tuple[Array, Array, Array]:
    """Π, Σ and D. The completed residuals are ΣKr, so each round follows from D's derivatives.

    `products` are the cross-products of x.
    """

    def one_round(state: tuple[Array, ...]) -> tuple[Array, ...]:
        pi, sigma, previous, _, rounds = state
        deviance, on_sigma, on_pi = in_moments(pi, sigma, data)
        change = sigma @ on_pi @ inverse_products
        sigma -= (sigma @ on_sigma @ sigma + change @ products @ change.T) / data.weight.sum()
        return pi + change, (sigma + sigma.T) / 2, deviance, jnp.abs(deviance - previous), rounds + 1

    pi, sigma, deviance, change, _ = jax.lax.while_loop(
        lambda state: (state[3] >= 1e-12) & (state[4] < _EM_ROUNDS), one_round, (pi, sigma, jnp.inf, jnp.inf, 0)
    )
    return pi, sigma, jnp.where(change < 1e-12, deviance, jnp.nan)


def as_layout(found: Saturated) -> tuple[Layout, np.ndarray]:
    """The saturated model as an ordinary layout, and its θ: for each group, Π and then the lower triangle of Σ."""
    groups, p, k = found.pi.shape
    lower, slopes = np.tril_indices(p), np.indices((p, k)).reshape(2, -1)
    targets, sources = np.concatenate([slopes[0], lower[0]]), np.concatenate([p + slopes[1], p + k + lower[1]])
    basis = np.eye(groups * len(targets)).reshape(groups, len(targets), -1)
    theta = np.concatenate([found.pi.reshape(groups, -1), found.sigma[:, *lower]], axis=1).ravel()
    return Layout(p, 0, k, targets, sources, np.zeros(basis.shape[:2]), basis), theta
