"""Unweighted least squares, as in lavaan's ULS. For continuous data,

F_ULS = Σ_g w_g [Σ_{i≥j} (S − Σ)²_ij + Σ_i (m − μ)²_i], over the predictors and the observed variables together. Each S
has the divisor n_g − 1, and the weights w_g are proportional to it and add up to 1. F has the unit of a squared
variance, so ULS, unlike ML, depends on the variables' relative units.

The information criteria use the normal likelihood at the ULS estimates, and χ² is Browne's residual-based statistic.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from simstudy.errors import InputError
from simstudy.numerics import Array, least_squares
from simstudy.numerics.backend import compiled, jax
from simstudy.sem.discrepancy.normal.densities import deviance_at
from simstudy.sem.discrepancy.normal.reference import NormalReference, log_likelihood
from simstudy.sem.discrepancy.ordinal.least_squares import OrdinalLeastSquares
from simstudy.sem.model.compiled import Model
from simstudy.sem.model.layout import Moments, observed_moments
from simstudy.sem.model.sample import Sample

_NUMBERS_AT_ONCE = 2_000_000


class UnweightedOrdinal(OrdinalLeastSquares):
    """ULS on polychoric correlations, which is lavaan's ULSMV."""

    def weights(self, gamma: np.ndarray) -> np.ndarray:
        return np.ones(len(gamma))


class SampleMoments(NamedTuple):
    """Of the predictors and then the observed variables."""

    means: Array  # (group, variable)
    covariances: Array  # (group, variable, variable)
    weights: Array  # (group,): w / scale


class UnweightedLeastSquares(NormalReference):
    robust_uses_observed_hessian = False

    def check(self, model: Model) -> None:
        if model.has_missing_values:
            raise InputError("The estimator uls needs complete cases. Set missing=listwise, or use the estimator ml.")

    def data(self, sample: Sample, training: Sample | None = None) -> SampleMoments:
        if training is None:
            covariances, counts = sample.covariances * self.inflation(sample)[:, None, None], sample.counts - 1
            return SampleMoments(sample.means, covariances, counts / counts.sum() / self.scale(sample))
        shifts = sample.means - training.means
        covariances = sample.covariances + shifts[:, :, None] * shifts[:, None]
        return SampleMoments(sample.means, covariances, sample.counts / sample.n / self.scale(training))

    def scale(self, sample: Sample) -> float:
        """The square of the observed variables' typical variance: their geometric mean."""
        variances = np.linalg.diagonal(sample.covariances)[:, -self.layout.observed :] * self.inflation(sample)[:, None]
        return float(np.exp(2 * np.log(variances).mean()))

    def inflation(self, sample: Sample) -> np.ndarray:
        return sample.counts / (sample.counts - 1)

    def floor(self, sample: Sample) -> float:
        return 0.0

    def residuals(self, theta: Array, data: SampleMoments) -> Array:
        """The sample's moments less the implied ones, with the shape (group, moment). The means come last."""
        xp, k = theta.__array_namespace__(), data.means.shape[1] - self.layout.observed
        pi, sigma = observed_moments(self.layout, theta)
        slopes = pi[..., self.layout.predictors - k :]
        with_predictors = slopes @ data.covariances[:, :k, :k]
        implied = xp.concat([with_predictors, with_predictors @ slopes.mT + sigma], axis=-1)
        rows, columns = self._pairs(k)
        residuals = data.covariances[:, rows, columns] - implied[:, rows - k, columns]
        if self.layout.predictors == k:
            return residuals
        means = pi[..., 0] + (slopes @ data.means[:, :k, None])[..., 0]
        return xp.concat([residuals, data.means[:, k:] - means], axis=-1)

    def _pairs(self, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The variables i ≥ j of each covariance that the model explains: all but those among the k predictors."""
        rows, columns = np.tril_indices(k + self.layout.observed)
        return rows[rows >= k], columns[rows >= k]

    def _value(self, theta: Array, data: SampleMoments) -> Array:
        return data.weights @ (self.residuals(theta, data) ** 2).sum(axis=1)

    def values(self, thetas: np.ndarray, data: SampleMoments) -> np.ndarray:
        return np.array([self._value(theta, data) for theta in thetas])

    def value_and_gradient(self, theta: Array, data: SampleMoments) -> tuple[Array, Array]:
        return jax.value_and_grad(self._value)(theta, data)

    def curvature(self, theta: Array, data: SampleMoments, observed: Array) -> Array:
        return least_squares.hessian(partial(self.residuals, data=data), data.weights[:, None], theta, observed)

    def casewise_scores(self, sample: Sample, theta: np.ndarray) -> Iterator[np.ndarray]:
        """Δᵀ times a case's products less their mean given the predictors, as in Browne's distribution-free Γ."""
        data = self.data(sample)
        weights = data.weights * sample.n / np.sqrt(sample.counts * (sample.counts - 1))
        jacobian = np.asarray(_jacobian(self, theta, data)) * weights[:, None, None]
        k, (pi, sigma) = len(sample.model.predictors), self.saturated_fit(sample)[0]
        (rows, columns), constant = self._pairs(k), self.layout.predictors - k
        for g, cases in enumerate(sample.groups):
            for part in np.array_split(cases, 1 + len(cases) * len(rows) // _NUMBERS_AT_ONCE):
                z = part - data.means[g]
                predicted = np.hstack([z[:, :k], z[:, :k] @ pi[g, :, constant:].T])
                residuals = z[:, rows] * z[:, columns] - predicted[:, rows] * predicted[:, columns]
                residuals -= np.pad(sigma[g], (k, 0))[rows, columns]
                if constant:
                    residuals = np.hstack([residuals, part[:, k:] - pi[g, :, 0] - part[:, :k] @ pi[g, :, 1:].T])
                yield residuals @ jacobian[g]

    def score_covariance(self, sample: Sample, theta: np.ndarray, hessian: np.ndarray) -> np.ndarray:
        data = self.data(sample)
        jacobian = np.asarray(_jacobian(self, theta, data)) * data.weights[:, None, None]
        gamma = self._moment_covariance(data, observed_moments(self.layout, theta))
        return (jacobian.mT @ (gamma * (sample.n / (sample.counts - 1))[:, None, None]) @ jacobian).sum(axis=0)

    def _moment_covariance(self, data: SampleMoments, moments: Moments) -> np.ndarray:
        """Γ, n times the covariance of the residuals under normality, given the predictors: (group, moment, moment).

        With C the implied covariance of all variables and P the part of it that the predictors fix,
        Γ_ij,kl = C_ik C_jl + C_il C_jk less the same in P.
        """
        k = data.means.shape[1] - self.layout.observed
        of_predictors = np.tile(np.eye(k), (self.layout.groups, 1, 1))
        slopes = np.concatenate([of_predictors, moments.pi[..., self.layout.predictors - k :]], axis=1)
        fixed, (i, j) = slopes @ data.covariances[:, :k, :k] @ slopes.mT, self._pairs(k)

        def products(c: np.ndarray) -> np.ndarray:
            return c[:, i][:, :, i] * c[:, j][:, :, j] + c[:, i][:, :, j] * c[:, j][:, :, i]

        gamma = products(fixed + np.pad(moments.sigma, ((0, 0), (k, 0), (k, 0)))) - products(fixed)
        if self.layout.predictors > k:
            gamma = np.pad(gamma, ((0, 0), (0, self.layout.observed), (0, self.layout.observed)))
            gamma[:, len(i) :, len(i) :] = moments.sigma
        return gamma

    def log_likelihoods(self, sample: Sample, thetas: np.ndarray, values: np.ndarray) -> np.ndarray:
        pi, sigma = observed_moments(self.layout, thetas)
        each = zip(pi, sigma / self.inflation(sample)[:, None, None], strict=True)
        return log_likelihood(sample, np.array([deviance_at(Moments(*own), sample.statistics) for own in each]))

    def chi_square(self, sample: Sample, theta: np.ndarray | None, basis: np.ndarray, logl: float) -> float:
        """Browne's (1984) statistic, Σ (n − 1) min_δ (r − Δδ)ᵀ Γ⁻¹ (r − Δδ), with Γ at the sample's moments."""
        (pi, sigma), unrestricted = self.saturated_fit(sample)
        if theta is None or not np.isfinite(unrestricted):
            return np.nan
        data = self.data(sample)
        gamma = self._moment_covariance(data, Moments(pi, sigma * self.inflation(sample)[:, None, None]))
        both = np.dstack([self.residuals(theta, data), np.asarray(_jacobian(self, theta, data)) @ basis])
        white = np.linalg.solve(np.linalg.cholesky(gamma / (sample.counts - 1)[:, None, None]), both)
        residuals, jacobian = np.split(white.reshape(-1, white.shape[-1]), [1], axis=1)
        jacobian = jacobian / np.maximum(np.linalg.norm(jacobian, axis=0), 1e-300)
        return float(((residuals - jacobian @ np.linalg.lstsq(jacobian, residuals, 1e-9)[0]) ** 2).sum())


@compiled(static=1)
def _jacobian(uls: UnweightedLeastSquares, theta: Array, data: SampleMoments) -> Array:
    """The residuals' derivatives, with the shape (group, moment, coordinate)."""
    return least_squares.jacobian(partial(uls.residuals, data=data), theta)
