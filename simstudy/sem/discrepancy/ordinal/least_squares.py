"""Least squares on thresholds, slopes and polychoric correlations, with robust standard errors and tests.

F = Σ_g (n_g − 1)/N · rᵀW_g r, where r is a group's sample moments less the implied ones, and W is diagonal. The
implied latent responses are scaled to variance 1 given the predictors. χ² = N·F, as in lavaan.
"""

from abc import abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg

from simstudy.numerics import Array, least_squares
from simstudy.numerics.backend import compiled, jax
from simstudy.numerics.linalg import take
from simstudy.sem.discrepancy import Generative, ScaledTest
from simstudy.sem.discrepancy.sampling import Evidence
from simstudy.sem.model.layout import Moments
from simstudy.sem.model.polychoric.moments import moment_places, polychoric_moments, side_by_side
from simstudy.sem.model.responses import responses
from simstudy.sem.model.sample import Sample
from simstudy.sem.model.starts import start_values
lazy from simstudy.sem.discrepancy.sampling.ordered import ordered_evidence


class Weighted(NamedTuple):
    moments: Array  # (group, moment)
    weights: Array  # (group, moment): (n_g − 1)/N · W


class OrdinalLeastSquares(Generative):
    robust_uses_observed_hessian = False
    is_ordinal = True

    @abstractmethod
    def weights(self, gamma: np.ndarray) -> np.ndarray:
        """The diagonal of W, from one group's Γ."""

    def data(self, sample: Sample, training: Sample | None = None) -> Weighted:
        """A few held-out cases have no polychoric matrix, so they get the change that they make to that of the rest.

        That is the jackknife's pseudo-value, (N·s_all − N_training·s_training) / N_held.
        """
        if training is not None:
            both = [np.vstack(parts) for parts in zip(sample.groups, training.groups, strict=True)]
            whole = np.array([group.vector for group in polychoric_moments(Sample(sample.model, both))])
            rest, ratio = self.data(training), training.counts / np.maximum(sample.counts, 1)
            return rest._replace(moments=whole + ratio[:, None] * (whole - rest.moments))
        if self not in sample.memo:
            groups = polychoric_moments(sample)
            weights = [(group.n - 1) / sample.n * self.weights(group.gamma) for group in groups]
            sample.memo[self] = Weighted(np.array([group.vector for group in groups]), np.array(weights))
        return sample.memo[self]

    def obstacle(self, sample: Sample) -> str:
        return " ".join(filter(None, (group.obstacle for group in polychoric_moments(sample))))

    def remarks(self, sample: Sample) -> list[str]:
        found = [remark for group in polychoric_moments(sample) for remark in group.remarks]
        pairwise = "Each correlation uses its pair's cases, which assumes that cells are missing completely at random."
        return found if sample.complete else [*found, pairwise]

    def implied(self, theta: Array) -> Array:
        """The moments at θ (..., coordinate), with the shape (..., group, moment)."""
        xp, layout = theta.__array_namespace__(), self.layout
        pi, sigma, thresholds, _ = responses(layout, layout.entries(theta))
        variances = (sigma * np.eye(layout.observed)).sum(axis=-1, keepdims=True)
        scales = 1 / xp.sqrt(xp.where(layout.thresholds[:, None] > 0, variances, 1.0))
        every = side_by_side((thresholds - pi[..., :1]) * scales, pi * scales, sigma * scales * scales.mT)
        return take(every, moment_places(layout))

    def _value(self, theta: Array, data: Weighted) -> Array:
        return (data.weights * (data.moments - self.implied(theta)) ** 2).sum(axis=(-2, -1))

    def values(self, thetas: np.ndarray, data: Weighted) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self._value(thetas, data)

    def value_and_gradient(self, theta: Array, data: Weighted) -> tuple[Array, Array]:
        return jax.value_and_grad(self._value)(theta, data)

    def curvature(self, theta: Array, data: Weighted, observed: Array) -> Array:
        return least_squares.hessian(lambda at: self.implied(at) - data.moments, data.weights, theta, observed)

    def hessian(self, sample: Sample, theta: np.ndarray, observed: bool = False) -> np.ndarray:
        if observed:
            return super().hessian(sample, theta, observed)
        return 2 * (slopes := self._whitened_jacobian(sample, theta)).T @ slopes

    def reuses_curvature(self, data: Weighted) -> bool:
        return True

    def floor(self, sample: Sample) -> float:
        return 0.0

    def casewise_scores(self, sample: Sample, theta: np.ndarray) -> Iterator[np.ndarray]:
        whitened = np.split(self._whitened_jacobian(sample, theta), len(sample.groups))
        for group, slopes, weights in zip(polychoric_moments(sample), whitened, self.data(sample).weights, strict=True):
            root = sample.n * np.sqrt(weights * group.n / (group.n - 1))
            yield from ((block.T * root) @ slopes for block in group.influences())

    def score_covariance(self, sample: Sample, theta: np.ndarray, hessian: np.ndarray) -> np.ndarray:
        slopes = self._whitened_jacobian(sample, theta)
        return slopes.T @ self._times_gamma(sample, slopes)

    def log_likelihoods(self, sample: Sample, thetas: np.ndarray, values: np.ndarray) -> np.ndarray:
        """−χ²/2c. Freeing one parameter that is truly 0 lowers χ² by its own multiple c of a χ² with 1 df.

        This c is the mean of those multiples over the penalized parameters, at the start values.
        """
        penalized = sample.model.penalized_or_fused
        if not penalized.any():
            return np.full(len(values), np.nan)
        if (self, "multiple") not in sample.memo:
            slopes = self._whitened_jacobian(sample, start_values(sample).theta)
            common = (
                slopes[:, own[own >= 0]].sum(axis=1) for own in sample.model.fused
            )  # a fused set keeps its one value
            others = _orthonormal(np.column_stack([slopes[:, ~penalized], *common]))
            own = slopes[:, penalized] - others @ (others.T @ slopes[:, penalized])
            sizes = np.linalg.norm(own, axis=0)
            own = (own / np.maximum(sizes, 1e-300))[:, sizes > 1e-6 * np.linalg.norm(slopes[:, penalized], axis=0)]
            multiples = (own * self._times_gamma(sample, own)).sum(axis=0)
            sample.memo[self, "multiple"] = multiples.mean() if len(multiples) else 1.0
        return -sample.n * values / (2 * sample.memo[self, "multiple"])

    def chi_square(self, sample: Sample, theta: np.ndarray | None, basis: np.ndarray, logl: float) -> float:
        return np.nan if theta is None else sample.n * float(self.values(theta, self.data(sample)))

    def scaled_test(self, sample: Sample, theta: np.ndarray, basis: np.ndarray, npar: int) -> ScaledTest | None:
        """With G = W^½ΓW^½ and the projector M off the model's directions, χ² is a mixture with the weights eig(MG)."""
        basis = _orthonormal(self._whitened_jacobian(sample, theta) @ basis)
        if basis.shape[1] != npar:
            return None
        blocks, outer = self._whitened_gamma(sample), self._times_gamma(sample, basis)
        inner = basis.T @ outer
        first = sum(map(np.trace, blocks)) - np.trace(inner)
        second = sum(np.vdot(block, block) for block in blocks) - 2 * np.vdot(outer, outer) + np.vdot(inner, inner)
        return ScaledTest.of_mixture(first, second, sample.model.moments - npar)

    def baseline_scaled_test(self, sample: Sample) -> ScaledTest:
        zero = self._zero_in_baseline(sample)
        blocks = [block[zero][:, zero] for block in self._whitened_gamma(sample)]
        first, second = sum(map(np.trace, blocks)), sum(np.vdot(block, block) for block in blocks)
        return ScaledTest.of_mixture(first, second, len(blocks) * zero.sum())

    def baseline(self, sample: Sample) -> tuple[float, int]:
        """As in lavaan, the baseline model has free thresholds and slopes."""
        moments, weights = (array[:, self._zero_in_baseline(sample)] for array in self.data(sample))
        return sample.n * float((weights * moments**2).sum()), moments.size

    def saturated_fit(self, sample: Sample) -> tuple[Moments, float]:
        groups = polychoric_moments(sample)
        return Moments(np.array([own.pi for own in groups]), np.array([own.sigma for own in groups])), np.nan

    def evidence(self, sample: Sample) -> Evidence:
        return ordered_evidence(sample)

    def replicated_misfit(self, sample: Sample, theta: np.ndarray, rng: np.random.Generator) -> float:
        model, groups = sample.model, []
        for rows, pi, sigma, thresholds, _ in zip(
            sample.design(), *responses(self.layout, self.layout.entries(theta)), strict=True
        ):
            x, seen = np.split(rows, [self.layout.predictors], axis=1)
            y = x @ pi.T + rng.standard_normal(seen.shape) @ np.linalg.cholesky(sigma).T
            for j in np.flatnonzero(self.layout.thresholds):
                codes = model.categories[model.observed[j]]
                y[:, j] = np.take(codes, np.searchsorted(thresholds[j, : len(codes) - 1], y[:, j]))
            groups.append(np.hstack([x[:, 1:], y + 0 * seen]))
        return float(self.values(theta, self.data(Sample(model, groups))))

    def _zero_in_baseline(self, sample: Sample) -> np.ndarray:
        """A mask (moment,) of the covariances, but for those among exogenous variables."""
        model, group = sample.model, polychoric_moments(sample)[0]
        covarying = np.array([name in model.roles.exogenous for name in model.observed])
        zero = ~np.outer(covarying, covarying) & ~np.eye(len(covarying), dtype=bool)
        return side_by_side(0 * group.thresholds, 0 * group.pi, zero)[moment_places(self.layout)] == 1

    def _whitened_jacobian(self, sample: Sample, theta: np.ndarray) -> np.ndarray:
        """W^½Δ, with the shape (group × moment, coordinate). The latest is kept, for its fit's errors and tests."""
        if sample.memo.get("jacobian", (None,))[0] != (key := (self, theta.tobytes())):
            slopes = np.asarray(_jacobian(self, theta)) * np.sqrt(self.data(sample).weights)[..., None]
            sample.memo["jacobian"] = key, slopes.reshape(-1, len(theta))
        return sample.memo["jacobian"][1]

    def _whitened_gamma(self, sample: Sample) -> list[np.ndarray]:
        """Each group's block of G = W^½ΓW^½."""
        if (self, "gamma") not in sample.memo:
            roots = np.sqrt(self.data(sample).weights * (sample.n / (sample.counts - 1))[:, None])
            each = zip(polychoric_moments(sample), roots, strict=True)
            sample.memo[self, "gamma"] = [group.gamma * np.outer(root, root) for group, root in each]
        return sample.memo[self, "gamma"]

    def _times_gamma(self, sample: Sample, matrix: np.ndarray) -> np.ndarray:
        return np.vstack(
            [*map(np.matmul, self._whitened_gamma(sample), np.split(matrix, len(sample.groups)), strict=True)]
        )


def _orthonormal(columns: np.ndarray) -> np.ndarray:
    """An orthonormal basis of the columns' span, by a Cholesky factor whose pivots leave out the dependent ones."""
    columns = columns / np.maximum(np.linalg.norm(columns, axis=0), 1e-300)
    if not columns.size:
        return columns
    root, order, rank, _ = linalg.lapack.dpstrf(columns.T @ columns, 1e-11, lower=True)
    return linalg.solve_triangular(root[:rank, :rank], columns.T[order[:rank] - 1], lower=True, check_finite=False).T


@compiled(static=1)
def _jacobian(discrepancy: OrdinalLeastSquares, theta: Array) -> Array:
    """Δ, with the shape (group, moment, coordinate)."""
    return least_squares.jacobian(discrepancy.implied, theta)
