"""A whole path: the grid of λ, the solutions on it, and their degrees of freedom."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from simstudy.errors import InputError
from simstudy.methods.penalized.ml import maximize
from simstudy.methods.penalized.solver import Points, Problem, local_shape, solve
from simstudy.methods.point import scattered_start
from simstudy.sem.discrepancy import discrepancy_of
from simstudy.sem.inference.criteria import information_criteria
from simstudy.sem.inference.identification import expected_hessian, unidentified, without_effect
from simstudy.sem.inference.standardized import inadmissibility
from simstudy.sem.model.compiled import Model
from simstudy.sem.model.sample import Sample
from simstudy.sem.model.starts import start_values

_SEARCH_LAMBDAS = 16
_RUNAWAY = 100.0  # the size of a covariance, in its own unit, that shows an objective without a minimum


@dataclass
class Path:
    """Solutions from the largest λ to the smallest, with signs aligned."""

    sample: Sample
    lambdas: np.ndarray  # (λ,), falling
    points: Points
    problem: Problem

    @property
    def weights(self) -> np.ndarray:
        """Each coordinate's multiple of λ, with the shape (coordinate,)."""
        return self.problem.weights

    @cached_property
    def nonzero(self) -> np.ndarray:
        """A mask (λ, coordinate) of the estimates that are non-zero or unpenalized."""
        return (self.points.theta != 0) | (self.weights == 0)

    @cached_property
    def _identification(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The arrays `involved`, `idle` and `npar`, which share their Hessians H.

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
                exact = discrepancy_of(self.sample.model).information(self.sample, points.theta[i], hessian)
                total = exact[np.ix_(active, active)] + np.diag(curvature[active])
                scale = np.sqrt(np.diag(total))
                count[i] -= np.diag(np.linalg.inv(total / np.outer(scale, scale))) @ (curvature[active] / scale**2)
        return involved, idle, count

    @cached_property
    def _is_anchored(self) -> bool:
        return self.sample.model.is_anchored(self.weights == 0)

    @property
    def involved(self) -> np.ndarray:
        """A mask (λ, coordinate) of the coordinates that are not identified."""
        return self._identification[0]

    @property
    def idle(self) -> np.ndarray:
        """A mask (λ, coordinate) of the coordinates that have no effect on the fit, as their factor has dropped out."""
        return self._identification[1]

    @property
    def npar(self) -> np.ndarray:
        """The effective number of parameters, with the shape (λ,). Idle coordinates do not count."""
        return self._identification[2]

    @cached_property
    def logl(self) -> np.ndarray:
        return discrepancy_of(self.sample.model).log_likelihoods(self.sample, self.points.theta, self.points.misfit)

    @cached_property
    def criteria(self) -> dict[str, np.ndarray]:
        return information_criteria(self.logl, self.npar, self.sample.n)

    @property
    def objective(self) -> np.ndarray:
        """F + Σ P with the shape (λ,).

        Where the saturated model has no minimum, F keeps a constant: log|S| + p under ML.
        """
        floor = np.nan_to_num(discrepancy_of(self.sample.model).floor(self.sample))
        return (self.points.objective - floor) / self.problem.penalty_scale

    @cached_property
    def status(self) -> np.ndarray:
        return np.select([self.involved.any(axis=1), ~self.points.converged], ["unidentified", "not_converged"], "ok")


def solve_path(sample: Sample, problem: Problem, lambdas: np.ndarray) -> Path:
    """The solutions at falling `lambdas`. The likelihood is not convex, so each is the best of a few local minima."""
    model = sample.model
    if model.is_anchored(problem.weights == 0):
        points = _downward(sample, problem, lambdas)
        # A concave penalty is no reason to go up as well: once it is flat, that keeps every parameter of the start.
        if not (points.converged.all() or sample.is_singular):
            _keep_better(model, points, _upward(sample, problem, start_values(sample).theta, lambdas))
    else:
        # The search needs weak and strong penalties, whichever λ were asked for.
        rising = np.union1d(lambdas, lambda_grid(sample, problem, _SEARCH_LAMBDAS))
        points = _search_over_factors(sample, problem, rising[::-1])
        points = Points(*(array[::-1][np.searchsorted(rising, lambdas)] for array in points))
    return Path(sample, lambdas, points._replace(theta=model.align(points.theta)), problem)


def _search_over_factors(sample: Sample, problem: Problem, lambdas: np.ndarray) -> Points:
    """The best solutions at falling `lambdas`, for a model in which the penalty can remove a whole factor.

    A factor whose loadings are all 0 is a local minimum at every λ, and a path that has lost it never regains it. So
    the path is also followed up from all the factors for as long as they remain, and down again from there. Then the
    weakest of them is removed, and the same is done for the others.
    """
    model, points = sample.model, _bounded(sample, _downward(sample, problem, lambdas))
    starts, removable = (
        start_values(sample),
        model.factor_coordinates[~(model.factor_coordinates @ (problem.weights == 0))],
    )
    # The first attempt begins halfway, since a weak penalty lets the factors rotate away from a sparse start.
    middle = int(np.argmax(lambdas**2 <= lambdas[0] * lambdas[lambdas > 0][-1]))
    attempts = [(theta, len(lambdas) - 1) for theta in (starts.theta, *(scattered_start(sample, s) for s in range(2)))]
    for theta, first in [(starts.theta, middle), *attempts]:
        for _ in removable:
            upward = _bounded(sample, _upward(sample, problem, theta, lambdas[: first + 1]))
            _keep_better(model, Points(*(array[: first + 1] for array in points)), upward)
            remaining = ((upward.theta != 0) @ removable.T).sum(axis=1) * upward.converged
            if remaining.any():
                first = int(remaining.argmax())
                theta = upward.theta[first]
                below = _bounded(sample, solve(discrepancy_of(model), problem, theta, lambdas[first:]))
                _keep_better(model, Points(*(array[first:] for array in points)), below)
            sizes = removable @ (theta / starts.units) ** 2
            theta = np.where(removable[np.argmin(np.where(sizes > 0, sizes, np.inf))], 0.0, theta)
            # A removed factor that still covaries with the others would grow back.
            is_idle = without_effect(sample, expected_hessian(sample, theta))
            theta = np.where(is_idle & _covariances(model), 0.0, theta)
        if (points.converged & (model.vanished(points.theta != 0) == 0)).any():
            break
    return points


def _bounded(sample: Sample, points: Points) -> Points:
    """The points, of which those that have run off do not count as converged.

    Loadings can shrink toward 0 while the factors' covariances grow without bound. The gradient vanishes on the way.
    """
    is_huge = np.abs(points.theta) > _RUNAWAY * start_values(sample).units
    return points._replace(converged=points.converged & ~(is_huge @ _covariances(sample.model)))


def _covariances(model: Model) -> np.ndarray:
    """A mask (coordinate,) of the covariances that involve a factor."""
    return np.array([parameter.kind == "covariance" for parameter in model.coordinates])


def _downward(sample: Sample, problem: Problem, lambdas: np.ndarray) -> Points:
    """The solutions from the largest λ to the smallest, starting at the model without penalized parameters.

    With no more cases than variables, the path ends at the first λ at which no minimum is found.
    """
    null = maximize(sample, problem.weights == 0)
    start = null.theta if null.converged else start_values(sample).theta
    return solve(discrepancy_of(sample.model), problem, start, lambdas, sample.is_singular)


def _upward(sample: Sample, problem: Problem, start: np.ndarray, lambdas: np.ndarray) -> Points:
    """The solutions found from `start` at the smallest λ up to the largest, in the falling order of `lambdas`."""
    return Points(*(array[::-1] for array in solve(discrepancy_of(sample.model), problem, start, lambdas[::-1])))


def _keep_better(model: Model, points: Points, others: Points) -> None:
    """Overwrite `points` with `others` at each λ where those are better.

    The lower objective is better. But a minimum wins over a run that did not converge, unless it has lost a factor and
    that run lies far below it.
    """
    lower = others.objective < points.objective - 1e-9
    better = np.where(others.converged == points.converged, lower, others.converged)
    for i in np.flatnonzero(others.converged != points.converged):
        minimum, run = (others, points) if others.converged[i] else (points, others)
        lost = model.vanished(minimum.theta[i] != 0) > model.vanished(run.theta[i] != 0)
        # Correlations that grow beyond 1 can stand in for loadings, and so evade any penalty.
        better[i] ^= (
            lost and run.objective[i] < minimum.objective[i] - 0.01 and not inadmissibility(model, run.theta[i])
        )
    for array, other in zip(points, others, strict=True):
        array[better] = other[better]


def lambda_grid(sample: Sample, problem: Problem, count: int) -> np.ndarray:
    """`count` values evenly spaced in log λ, from one that removes nearly everything to one that changes little."""
    starts, weights = start_values(sample), problem.weights
    penalized, units = (weights > 0) & np.isfinite(weights), problem.penalty_units
    null = maximize(sample, weights == 0)
    anchored = sample.model.is_anchored(weights == 0) and null.converged
    theta = null.theta if anchored else starts.theta
    hessian = expected_hessian(sample, theta)
    information = (np.maximum(np.diag(hessian), 1e-2 / starts.units**2) * units**2)[penalized]
    _, slope, curvature = map(float, local_shape(problem.penalty, np.array(0.0), np.array(1.0)))
    slope, curvature = slope * problem.penalty_scale, curvature * problem.penalty_scale
    if not (0 < slope < np.inf or (slope == 0 and 0 < curvature < np.inf)):
        raise InputError("A penalty must rise from zero, with a finite slope or curvature there.")
    if slope == 0:
        # Ridge multiplies an estimate by about H / (H + λP″).
        ratio = information / (curvature * weights[penalized])
        return np.geomspace(100 * ratio.max(), ratio.min() * min(1e-3, 0.1 / sample.n), count)
    gradient_size = (
        np.abs(null.gradient * units)[penalized] if anchored else 2 * information * (starts.units / units)[penalized]
    )
    noise = np.sqrt(2 * information / sample.n)  # the gradient's standard error at a true zero
    top = (np.maximum(gradient_size, noise / 10) / weights[penalized]).max() / slope * (1 + 1e-4)
    bottom = np.median(noise / weights[penalized]) / slope / 10
    return np.geomspace(top, np.clip(bottom, top * 1e-6, top / 100), count)
