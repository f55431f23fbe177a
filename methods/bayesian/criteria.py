"""Bayesian measures of fit, on the likelihood with the latent variables integrated out."""

import warnings
from collections.abc import Sequence

import numpy as np
from scipy import special
lazy from arviz_stats.base import array_stats

from simstudy.sem.discrepancy.normal.densities import case_log_likelihoods, deviance_at, deviances
from simstudy.sem.discrepancy.normal.saturated import fit_saturated, saturated
from simstudy.sem.model.layout import Moments, observed_moments
from simstudy.sem.model.sample import Sample
from simstudy.sem.model.sufficient_statistics import summarize

_DRAWS = 2000  # at most this many, evenly spaced
_REPLICATIONS = 500


def compute_criteria(
    sample: Sample, draws: np.ndarray, mean: Moments, wanted: Sequence[str], seed: int
) -> dict[str, float]:
    """`draws` has a row for each draw of θ, and `mean` is the mean of their moments, at which DIC is taken.

    DIC, WAIC and LOO are on the deviance scale, −2 log L.
    """
    found: dict[str, float] = {}
    thinned = _thin(draws, _DRAWS)
    if "dic" in wanted:
        at_mean = -2 * sample.log_likelihood(deviance_at(mean, sample.statistics))
        each = -2 * sample.log_likelihood(deviances(sample.model.layout, thinned, sample.statistics))
        found |= {"dic": 2 * np.mean(each) - at_mean, "p_dic": np.mean(each) - at_mean}
    if "waic" in wanted or "loo" in wanted:
        pointwise = case_log_likelihoods(sample, thinned)
        density = special.logsumexp(pointwise, axis=0, b=1 / len(thinned)).sum()
        if "waic" in wanted:
            penalty = pointwise.var(axis=0, ddof=1).sum()
            found |= {"waic": -2 * (density - penalty), "p_waic": penalty}
        if "loo" in wanted:
            left_out, pareto_k = _psis_loo(pointwise)
            found |= {"looic": -2 * left_out, "p_loo": density - left_out, "pareto_k": pareto_k}
    if "ppp" in wanted:
        found["ppp"] = _predictive_p(sample, _thin(draws, _REPLICATIONS), np.random.default_rng(seed))
    return {name: float(value) for name, value in found.items()}


def _thin(draws: np.ndarray, count: int) -> np.ndarray:
    return draws[:: -(-len(draws) // count)]


def _psis_loo(pointwise: np.ndarray) -> tuple[float, float]:
    """The expected log density of left-out cases, and the largest Pareto k. Over 0.7, the former is unreliable."""
    with warnings.catch_warnings(action="ignore"):
        weights, pareto_k = array_stats.psislw(pointwise.T, axis=-1)
    return special.logsumexp(weights + pointwise.T, axis=1).sum(), pareto_k.max()


def _predictive_p(sample: Sample, draws: np.ndarray, rng: np.random.Generator) -> float:
    """How often replicated data, with the same predictors and missing cells, have a larger χ² than the real data."""
    sample.require_cases("The posterior predictive p-value")
    model, layout, design = sample.model, sample.model.layout, sample.design()
    observed = deviances(layout, draws, sample.statistics) - saturated(sample).deviance
    replicated = []
    for theta in draws:
        groups = []
        for rows, pi, sigma in zip(design, *observed_moments(layout, theta), strict=True):
            x, y = np.split(rows, [layout.predictors], axis=1)
            y = y * 0 + x @ pi.T + rng.standard_normal(y.shape) @ np.linalg.cholesky(sigma).T
            groups.append(np.hstack([x, y if model.meanstructure else y - y.mean(axis=0)]))
        statistics = summarize(groups, layout.observed, list(sample.counts))
        replicated.append(deviances(layout, theta[None], statistics)[0] - fit_saturated(statistics).deviance)
    gaps = np.array(replicated) - observed
    return np.mean(gaps[np.isfinite(gaps)] > 0) if np.isfinite(gaps).any() else np.nan
