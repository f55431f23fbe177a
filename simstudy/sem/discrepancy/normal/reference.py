"""The saturated and the baseline model under normality, against which a fit to continuous data is measured."""

from functools import lru_cache

import numpy as np

from simstudy.sem.discrepancy import Discrepancy
from simstudy.sem.discrepancy.normal.saturated import Saturated, fit_saturated, saturated
from simstudy.sem.model.compiled import Model
from simstudy.sem.model.layout import Moments
from simstudy.sem.model.sample import Sample
from simstudy.sem.model.sufficient_statistics import summarize


def log_likelihood(sample: Sample, deviance: np.ndarray | float) -> np.ndarray:
    """log L = −N/2 · (D + c log 2π), from the mean deviance D and the mean number c of observed values in a case."""
    observed = float((sample.statistics.weight * sample.statistics.seen.sum(axis=-1)).sum())
    return -0.5 * sample.n * (np.asarray(deviance) + observed * np.log(2 * np.pi))


class NormalReference(Discrepancy):
    """A discrepancy whose saturated and baseline models are those of the normal likelihood."""

    def saturated_fit(self, sample: Sample) -> tuple[Moments, float]:
        if "saturated fit" not in sample.memo:
            found = saturated(sample)
            sample.memo["saturated fit"] = Moments(found.pi, found.sigma), float(log_likelihood(sample, found.deviance))
        return sample.memo["saturated fit"]

    def baseline(self, sample: Sample) -> tuple[float, int]:
        """The χ² = N (D_baseline − D_saturated) of the baseline model, and its degrees of freedom."""
        found, free = baseline_model(sample)
        return sample.n * (found.deviance - saturated(sample).deviance), sample.model.moments - int(free.sum())


def baseline_model(sample: Sample) -> tuple[Saturated, np.ndarray]:
    """The baseline model's ML fit, and a mask of the moments that it estimates, in the order of `as_layout`.

    That model has free variances and means. Only the exogenous variables that are not conditioned on covary.
    """
    model, p = sample.model, len(sample.model.observed)
    k, constant = len(model.predictors), int(model.meanstructure)
    covarying, free = _baseline_pattern(model)
    available = sample.counts[:, None] - np.array([np.isnan(rows[:, k:]).sum(axis=0) for rows in sample.groups])
    variances = np.diagonal(sample.covariances, axis1=1, axis2=2)[:, k:]
    pi, sigma = np.zeros((len(variances), p, constant + k)), variances[..., None] * np.eye(p)
    pi[..., :constant] = sample.means[:, k:, None]
    deviance = (available * (np.log(variances) + 1))[:, ~covarying].sum() / sample.n
    if block := int(covarying.sum()):
        columns = np.concatenate([np.ones(constant), np.zeros(k), covarying]).astype(bool)
        joint = fit_saturated(summarize([rows[:, columns] for rows in sample.design()], block, list(sample.counts)))
        pi[:, covarying, :constant], sigma[:, *np.ix_(covarying, covarying)] = joint.pi, joint.sigma
        deviance += joint.deviance
    return Saturated(pi, sigma, deviance), free


@lru_cache(maxsize=64)
def _baseline_pattern(model: Model) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the observed variables that covary in the baseline model, and of the moments that it estimates."""
    p, covarying = len(model.observed), np.array([name in model.roles.exogenous for name in model.observed])
    intercepts = np.tile(np.arange(model.layout.predictors) < model.meanstructure, p)
    covariances = (np.eye(p, dtype=bool) | np.outer(covarying, covarying))[np.tril_indices(p)]
    return covarying, np.tile(np.concatenate([intercepts, covariances]), len(model.groups))
