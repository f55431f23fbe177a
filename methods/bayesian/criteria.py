"""Bayesian measures of fit, on the likelihood with the latent variables integrated out."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special
lazy from arviz_stats.base import array_stats

from simstudy.sem.discrepancy import Generative, generative_of
from simstudy.sem.model.layout import Moments
from simstudy.sem.model.sample import Sample

_DRAWS = 2000  # at most this many, evenly spaced
_REPLICATIONS = 500


def compute_criteria(
    sample: Sample, draws: np.ndarray, mean: Moments, wanted: Sequence[str], seed: int
) -> dict[str, float]:
    """The `wanted` criteria by name, from `draws` of θ with the shape (draw, coordinate).

    DIC, WAIC and LOO are on the deviance scale, D = −2 log L. With D̂ taken at `mean`, the mean of the draws' moments,

        DIC = 2 E[D] − D̂,    WAIC = −2 Σ_i (log E[p_i] − Var[log p_i]),    LOOIC = −2 Σ_i log p(y_i | the other cases),

    where p_i is the likelihood of case i, and E and Var are over the draws.
    """
    found: dict[str, float] = {}
    likelihood: Any = generative_of(sample.model, "A posterior")  # a `Likelihood`, unless only ppp is wanted
    thinned = _thin(draws, _DRAWS)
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
    """At most `count` of the draws, evenly spaced."""
    return draws[:: -(-len(draws) // count)]


def _psis_loo(pointwise: np.ndarray) -> tuple[float, float]:
    """The expected log density of left-out cases, and the largest Pareto k, from log-likelihoods (draw, case).

    The former is unreliable if k is over 0.7.
    """
    with warnings.catch_warnings(action="ignore"):
        weights, pareto_k = array_stats.psislw(pointwise.T, axis=-1)
    return special.logsumexp(weights + pointwise.T, axis=1).sum(), pareto_k.max()


def _predictive_p(likelihood: Generative, sample: Sample, draws: np.ndarray, rng: np.random.Generator) -> float:
    """The share of replicated data sets, with the same predictors and missingness, whose χ² exceeds the real one."""
    sample.require_cases("The posterior predictive p-value")
    observed = likelihood.values(draws, likelihood.data(sample)) - likelihood.floor(sample)
    excess = np.array([likelihood.replicated_misfit(sample, theta, rng) for theta in draws]) - observed
    return np.mean(excess[np.isfinite(excess)] > 0) if np.isfinite(excess).any() else np.nan
