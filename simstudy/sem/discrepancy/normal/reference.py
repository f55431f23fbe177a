"""The saturated and the baseline model under normality, against which a fit to continuous data is measured."""

import numpy as np

from simstudy.sem.discrepancy import Discrepancy
from simstudy.sem.discrepancy.normal.saturated import fit_saturated, saturated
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
        found = saturated(sample)
        return Moments(found.pi, found.sigma), float(log_likelihood(sample, found.deviance))

    def baseline(self, sample: Sample) -> tuple[float, int]:
        """The χ² = N (D_baseline − D_saturated) of the baseline model, and its degrees of freedom.

        That model has free variances and means. Only the exogenous variables that are not conditioned on covary.
        """
        model = sample.model
        k, constant = len(model.predictors), int(model.meanstructure)
        covarying = np.isin(model.observed, model.roles.exogenous)
        available = sample.counts[:, None] - np.array([np.isnan(rows[:, k:]).sum(axis=0) for rows in sample.groups])
        variances = np.diagonal(sample.covariances, axis1=1, axis2=2)[:, k:]
        deviance = (available * (np.log(variances) + 1))[:, ~covarying].sum() / sample.n
        if block := int(covarying.sum()):
            columns = np.concatenate([np.ones(constant), np.zeros(k), covarying]).astype(bool)
            rows = [group[:, columns] for group in sample.design()]
            deviance += fit_saturated(summarize(rows, block, list(sample.counts))).deviance
        free = len(model.observed) * (1 + constant) + block * (block - 1) // 2
        return sample.n * (deviance - saturated(sample).deviance), model.moments - len(model.groups) * free
