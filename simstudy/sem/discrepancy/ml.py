"""Maximum likelihood for normal data, with full information where values are missing.

F_ML = log|Σ| + tr(SΣ⁻¹) − log|S| − p, plus the mean term. Its value here is the mean deviance D = F_ML + the deviance
of the saturated model, which stays finite where S is singular.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from simstudy.numerics import Array
from simstudy.numerics.backend import compiled, jax, jnp
from simstudy.numerics.definiteness import scaled_inverse
from simstudy.sem.discrepancy import Likelihood, ScaledTest
from simstudy.sem.discrepancy.normal import densities, likelihood
from simstudy.sem.discrepancy.normal.reference import NormalReference, baseline_model, log_likelihood
from simstudy.sem.discrepancy.normal.saturated import Saturated, as_layout, fit_saturated, saturated
from simstudy.sem.discrepancy.sampling import Evidence
from simstudy.sem.model.layout import Moments, observed_moments
from simstudy.sem.model.sample import Sample
from simstudy.sem.model.sufficient_statistics import Statistics, summarize
lazy from simstudy.sem.discrepancy.sampling.continuous import normal_evidence

_CASES_AT_ONCE = 20_000
_exact_hessian = compiled(static=1)(likelihood.hessian)


class NormalLikelihood(NormalReference, Likelihood):
    def data(self, sample: Sample, training: Sample | None = None) -> Statistics:
        return sample.statistics if training is None else sample.statistics_about(training.means)

    def value_and_gradient(self, theta: Array, data: Statistics) -> tuple[Array, Array]:
        return likelihood.deviance_and_gradient(self.layout, theta, data)

    def curvature(self, theta: Array, data: Statistics, observed: Array) -> Array:
        """With many patterns, the expected Hessian is that of complete cases, scaled by the share that is observed.

        That has the same null space, provided that each pair of variables is observed together somewhere.
        """
        exact = partial(likelihood.hessian, self.layout, theta, data, observed)
        if not self.reuses_curvature(data):
            return exact()
        (groups, _, _, p), together = data.y.shape, (data.seen.mT * data.weight[:, None]) @ data.seen
        x, weights = data.x.reshape(groups, 1, -1, self.layout.predictors), data.weight.sum(axis=1, keepdims=True)
        pooled = Statistics(x, jnp.zeros((*x.shape[:3], p)), jnp.ones((groups, 1, p)), weights)

        def rough() -> Array:
            return together.sum(axis=0).mean() ** 0.75 * likelihood.hessian(self.layout, theta, pooled, 0.0)

        return jax.lax.cond((observed == 0) & (together > 0).all(), rough, exact)

    def information(self, sample: Sample, theta: np.ndarray, expected: np.ndarray) -> np.ndarray:
        is_rough = self.reuses_curvature(sample.statistics)
        return np.asarray(_exact_hessian(self.layout, theta, sample.statistics, 0.0)) if is_rough else expected

    def reuses_curvature(self, data: Statistics) -> bool:
        return data.weight.shape[-1] > 4

    def values(self, thetas: np.ndarray, data: Statistics) -> np.ndarray:
        return densities.deviances(self.layout, thetas, data)

    def casewise_scores(self, sample: Sample, theta: np.ndarray) -> Iterator[np.ndarray]:
        for group, rows in enumerate(sample.design()):
            for first in range(0, len(rows), _CASES_AT_ONCE):
                yield likelihood.case_gradients(self.layout, theta, group, rows[first : first + _CASES_AT_ONCE]) / 2

    def floor(self, sample: Sample) -> float:
        return saturated(sample).deviance

    def log_likelihoods(self, sample: Sample, thetas: np.ndarray, values: np.ndarray) -> np.ndarray:
        return log_likelihood(sample, values)

    def scaling_factor(self, sample: Sample, trace: float, df: int) -> float | None:
        """Yuan and Bentler's factor, [tr(H⁻¹J) of the saturated model − tr(H⁻¹J)] / df, as in lavaan's MLR."""
        if df <= 0 or not np.isfinite(self.floor(sample)):
            return None
        return (_saturated_trace(sample) - trace) / df

    def baseline_scaled_test(self, sample: Sample) -> ScaledTest:
        found, free = baseline_model(sample)
        df = sample.model.moments - free.sum()
        return ScaledTest((_saturated_trace(sample) - _trace(sample, found, free)) / df if df else np.nan)

    def evidence(self, sample: Sample) -> Evidence:
        return normal_evidence(sample)

    def log_likelihood_at(self, sample: Sample, moments: Moments) -> float:
        return float(log_likelihood(sample, densities.deviance_at(moments, sample.statistics)))

    def case_log_likelihoods(self, sample: Sample, thetas: np.ndarray) -> np.ndarray:
        return densities.case_log_likelihoods(sample, thetas)

    def replicated_misfit(self, sample: Sample, theta: np.ndarray, rng: np.random.Generator) -> float:
        moments, groups = observed_moments(self.layout, theta), []
        for rows, pi, sigma in zip(sample.design(), *moments, strict=True):
            x, y = np.split(rows, [self.layout.predictors], axis=1)
            y = y * 0 + x @ pi.T + rng.standard_normal(y.shape) @ np.linalg.cholesky(sigma).T
            groups.append(np.hstack([x, y if sample.model.meanstructure else y - y.mean(axis=0)]))
        statistics = summarize(groups, self.layout.observed, list(sample.counts))
        return densities.deviance_at(moments, statistics) - fit_saturated(statistics).deviance


def _saturated_trace(sample: Sample) -> float:
    if "saturated trace" not in sample.memo:
        sample.memo["saturated trace"] = _trace(sample, saturated(sample), np.ones(sample.model.moments, dtype=bool))
    return sample.memo["saturated trace"]


def _trace(sample: Sample, found: Saturated, free: np.ndarray) -> float:
    """tr(H⁻¹J) at these moments, for the model that estimates the `free` ones among them, in `as_layout`'s order."""
    (layout, theta), block = as_layout(found), np.ix_(free, free)
    unrestricted = NormalLikelihood(layout)
    hessian = unrestricted.hessian(sample, theta, observed=True)
    return float((scaled_inverse(hessian[block] / 2) * unrestricted.score_products(sample, theta)[block]).sum())
