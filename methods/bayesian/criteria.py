"""Bayesian measures of fit, on the likelihood with the latent variables integrated out."""

import warnings
from collections.abc import Sequence

import numpy as np
from scipy import special
lazy from arviz_stats.base import array_stats

from simstudy.sem.discrepancy import Likelihood, likelihood_of
from simstudy.sem.model.layout import Moments
from simstudy.sem.model.sample import Sample

_DRAWS = 2000  # at most this many, evenly spaced
_REPLICATIONS = 500


def compute_criteria(
    sample: Sample, draws: np.ndarray, mean: Moments, wanted: Sequence[str], seed: int
) -> dict[str, float]:
    """`draws` has a row for each draw of θ, and `mean` is the mean of their moments, at which DIC is taken.

    DIC, WAIC and LOO are on the deviance scale, −2 log L.
    """
    found: dict[str, float] = {}
    likelihood, thinned = likelihood_of(sample.model, "A posterior"), _thin(draws, _DRAWS)
    if "dic" in wanted:
        at_mean = -2 * likelihood.log_likelihood_at(sample, mean)
        each = -2 * likelihood.log_likelihoods(sample, thinned, likelihood.values(thinned, likelihood.data(sample)))
        found |= {"dic": 2 * np.mean(each) - at_mean, "p_dic": np.mean(each) - at_mean}
    if "waic" in wanted or "loo" in wanted:
        pointwise = likelihood.case_log_likelihoods(sample, thinned)
        density = special.logsumexp(pointwise, axis=0, b=1 / len(thinned)).sum()
        if "waic" in wanted:
            penalty = pointwise.var(axis=0, ddof=1).sum()
            found |= {"waic": -2 * (density - penalty), "p_waic": penalty}
        if "loo" in wanted:
            left_out, pareto_k = _psis_loo(pointwise)
            found |= {"looic": -2 * left_out, "p_loo": density - left_out, "pareto_k": pareto_k}
    if "ppp" in wanted:
        found["ppp"] = _predictive_p(likelihood, sample, _thin(draws, _REPLICATIONS), np.random.default_rng(seed))
    return {name: float(value) for name, value in found.items()}


def _thin(draws: np.ndarray, count: int) -> np.ndarray:
    return draws[:: -(-len(draws) // count)]


def _psis_loo(pointwise: np.ndarray) -> tuple[float, float]:
    """The expected log density of left-out cases, and the largest Pareto k. Over 0.7, the former is unreliable."""
    with warnings.catch_warnings(action="ignore"):
        weights, pareto_k = array_stats.psislw(pointwise.T, axis=-1)
    return special.logsumexp(weights + pointwise.T, axis=1).sum(), pareto_k.max()


def _predictive_p(likelihood: Likelihood, sample: Sample, draws: np.ndarray, rng: np.random.Generator) -> float:
    """How often replicated data, with the same predictors and missing cells, have a larger χ² than the real data."""
    sample.require_cases("The posterior predictive p-value")
    observed = likelihood.values(draws, likelihood.data(sample)) - likelihood.floor(sample)
    excess = np.array([likelihood.replicated_misfit(sample, theta, rng) for theta in draws]) - observed
    return np.mean(excess[np.isfinite(excess)] > 0) if np.isfinite(excess).any() else np.nan
