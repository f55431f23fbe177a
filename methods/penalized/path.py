"""A whole path: the grid of λ, the solutions on it, and their degrees of freedom."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from simstudy.methods.penalized.ml import maximize
from simstudy.methods.penalized.solver import Points, Problem, local_shape, solve
from simstudy.sem.information import expected_hessian, unidentified, without_effect
from simstudy.sem.sample import Sample
from simstudy.sem.starts import start_values
from simstudy.sem.validation import InputError


@dataclass
class Path:
    """Solutions from the largest λ to the smallest, with signs aligned."""

    sample: Sample
    lambdas: np.ndarray
    points: Points
    weights: np.ndarray

    @cached_property
    def nonzero(self) -> np.ndarray:
        return (self.points.theta != 0) | (self.weights == 0)

    @cached_property
    def _inspection(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each λ: the coordinates that are not identified, those without any effect, and the count of the rest.

        Only coordinates on which the penalty is locally flat can be unidentified. Under a penalty with positive
        curvature C the count is the effective number, tr[(H + C)⁻¹H] over the non-zero coordinates.
        """
        points = self.points
        involved, idle, count = (
            np.zeros_like(self.nonzero),
            np.zeros_like(self.nonzero),
            np.full(len(self.lambdas), np.nan),
        )
        flat = self.nonzero & (points.slope == 0) & (points.curvature == 0)
        known: dict[bytes, tuple[np.ndarray, np.ndarray]] = {}
        for i in np.flatnonzero(np.isfinite(points.objective)):
            curvature = np.maximum(points.curvature[i], 0) * self.nonzero[i]
            key = (flat[i] if self._is_anchored else np.append(flat[i], self.nonzero[i])).tobytes()
            if key not in known or curvature.any():
                hessian = expected_hessian(self.sample, points.theta[i])
            if key not in known:
                gone = flat[i] & without_effect(self.sample, hessian) & (not self._is_anchored and self.lambdas[i] > 0)
                known[key] = unidentified(self.sample, hessian, flat[i] & ~gone), gone
            if points.converged[i]:
                involved[i], idle[i] = known[key]
            else:
                idle[i] = known.pop(key)[1]
            active = self.nonzero[i] & ~idle[i]
            count[i] = active.sum()
            if curvature.any() and not involved[i].any() and points.converged[i]:
                total = hessian[np.ix_(active, active)] + np.diag(curvature[active])
                scale = np.sqrt(np.diag(total))
                count[i] -= np.diag(np.linalg.inv(total / np.outer(scale, scale))) @ (curvature[active] / scale**2)
        return involved, idle, count

    @cached_property
    def _is_anchored(self) -> bool:
        return self.sample.model.is_anchored(self.weights == 0)

    @property
    def involved(self) -> np.ndarray:
        return self._inspection[0]

    @property
    def idle(self) -> np.ndarray:
        return self._inspection[1]

    @property
    def npar(self) -> np.ndarray:
        return self._inspection[2]

    @cached_property
    def status(self) -> np.ndarray:
        return np.select([self.involved.any(axis=1), ~self.points.converged], ["unidentified", "not_converged"], "ok")


def solve_path(sample: Sample, penalty: Any, weights: np.ndarray, lambdas: np.ndarray) -> Path:
    """Follow the path down from the model without penalized parameters.

    The likelihood is not convex. When a factor can vanish, or some λ did not converge, the path is also followed up
    from the ML side, and each λ keeps the lower objective. A concave penalty is no reason to: once it is flat, the
    upward path would keep every parameter that it started with.
    """
    layout, starts = sample.model.layout, start_values(sample)
    problem = Problem(sample.statistics, starts.units, weights, penalty)
    null = maximize(sample, weights == 0)
    # With more parameters than cases the objective has no minimum at small λ, so the path just ends.
    points = solve(layout, problem, null.theta if null.converged else starts.theta, lambdas, sample.is_singular)
    anchored = sample.model.is_anchored(weights == 0)
    if not anchored or not (points.converged.all() or sample.is_singular):
        upward = Points(*(array[::-1] for array in solve(layout, problem, starts.theta, lambdas[::-1])))
        better = upward.converged & (~points.converged | (upward.objective < points.objective - 1e-9))
        for array, other in zip(points, upward, strict=True):
            array[better] = other[better]
    return Path(sample, lambdas, points._replace(theta=sample.model.align(points.theta)), weights)


def lambda_grid(sample: Sample, penalty: Any, weights: np.ndarray, count: int) -> np.ndarray:
    """Values evenly spaced in log λ, from one that removes (nearly) everything to one that changes (nearly) nothing."""
    starts, penalized = start_values(sample), (weights > 0) & np.isfinite(weights)
    null = maximize(sample, weights == 0)
    anchored = sample.model.is_anchored(weights == 0) and null.converged
    theta = null.theta if anchored else starts.theta
    hessian = expected_hessian(sample, theta)
    information = np.maximum(np.diag(hessian), 1e-2 / starts.units**2)[penalized]
    _, slope, curvature = map(float, local_shape(penalty, np.array(0.0), np.array(1.0)))
    if not (0 < slope < np.inf or (slope == 0 and 0 < curvature < np.inf)):
        raise InputError("A penalty must rise from zero, with a finite slope or curvature there.")
    if slope == 0:
        # Ridge multiplies an estimate by about H / (H + λP″).
        ratio = information / (curvature * weights[penalized])
        return np.geomspace(100 * ratio.max(), ratio.min() * min(1e-3, 0.1 / sample.n), count)
    pull = np.abs(null.gradient)[penalized] if anchored else 2 * information * starts.units[penalized]
    noise = np.sqrt(2 * information / sample.n)  # the gradient's standard error at a true zero
    top = (np.maximum(pull, noise / 10) / weights[penalized]).max() / slope * (1 + 1e-4)
    bottom = np.median(noise / weights[penalized]) / slope / 10
    return np.geomspace(top, np.clip(bottom, top * 1e-6, top / 100), count)
