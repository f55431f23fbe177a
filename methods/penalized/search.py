"""The search for a path's solutions. The objective is not convex, so each is the best of a few local minima."""

import numpy as np

from simstudy.methods.penalized.grid import lambda_grid, null_fit
from simstudy.methods.penalized.ml import maximize
from simstudy.methods.penalized.solver import Points, Problem, solve
from simstudy.methods.point import scattered_start
from simstudy.sem.discrepancy import discrepancy_of
from simstudy.sem.inference.criteria import information_criteria
from simstudy.sem.inference.identification import expected_hessian, without_effect
from simstudy.sem.inference.standardized import inadmissibility
from simstudy.sem.model.compiled import Model
from simstudy.sem.model.exploratory import echelon_form, rotated, rotating_blocks
from simstudy.sem.model.sample import Sample
from simstudy.sem.model.starts import start_values
from simstudy.sem.model.submodel import Submodel

_SEARCH_LAMBDAS = 16
_RUNAWAY = 100.0  # the size of a covariance, in its own unit, that shows an objective without a minimum


def solve_path(sample: Sample, problem: Problem, lambdas: np.ndarray, start: np.ndarray | None = None) -> Points:
    """The solutions at falling `lambdas`. `start` is a solution near the first, if one is known."""
    model = sample.model
    if model.is_anchored(~model.penalized):
        points = _downward(sample, problem, lambdas, start)
        # A concave penalty is no reason to go up as well: once it is flat, that keeps every parameter of the start.
        if not (points.converged.all() or sample.is_singular):
            keep_better(model, points, _upward(sample, problem, start_values(sample).theta, lambdas))
    else:
        # The search needs weak and strong penalties, whichever λ were asked for.
        rising = np.union1d(lambdas, lambda_grid(sample, problem, _SEARCH_LAMBDAS))
        points = _search_over_factors(sample, problem, rising[::-1])
        points = Points(*(array[::-1][np.searchsorted(rising, lambdas)] for array in points))
    return aligned(model, points)


def aligned(model: Model, points: Points) -> Points:
    """The points with their factors' signs as `Model.align` sets them, and their gradients to match."""
    for flip in model.flips:
        is_turned = (model.align(points.theta, [flip]) != points.theta).any(axis=1, keepdims=True)
        signs = np.where(is_turned, flip.signs, 1.0)
        points = points._replace(theta=points.theta * signs + 0.0, gradient=points.gradient * signs)
    return points


def _rotated_solutions(sample: Sample) -> list[np.ndarray]:
    """The unpenalized, rotated solutions of the efa() blocks with all their factors, with one fewer, and so on."""
    model = sample.model
    if "rotated solutions" not in sample.memo:
        found = []
        for kept in range(max((len(block.factors) for block in rotating_blocks(model)), default=0), 0, -1):
            start, free = echelon_form(model, start_values(sample).theta, kept)
            point = maximize(sample, Submodel(free), start)
            found.append(rotated(model, point.theta, kept) if point.converged else None)
        sample.memo["rotated solutions"] = [theta for theta in found if theta is not None]
    return sample.memo["rotated solutions"]


def _search_over_factors(sample: Sample, problem: Problem, lambdas: np.ndarray) -> Points:
    """The best solutions at falling `lambdas`, for a model in which the penalty can remove a whole factor.

    A factor whose loadings are all 0 is a local minimum at every λ, and a path that has lost it never regains it. So
    the path is also followed up from all the factors for as long as they remain, and down again from there. Then the
    weakest of them is removed, and the same is done for the others.

    An efa() block starts from its rotated solutions instead.
    """
    model, points = sample.model, _bounded(sample, _downward(sample, problem, lambdas))
    starts, removable = (
        start_values(sample),
        model.factor_coordinates[~(model.factor_coordinates @ ~model.penalized)],
    )
    # The first attempt begins halfway, since a weak penalty lets the factors rotate away from a sparse start.
    middle = int(np.argmax(lambdas**2 <= lambdas[0] * lambdas[lambdas > 0][-1]))
    for theta in (solutions := _rotated_solutions(sample)):
        upward = _upward(sample, problem, theta, lambdas[: middle + 1])
        start = upward.theta[-1] if upward.converged[-1] else theta
        below = solve(discrepancy_of(model), problem, start, lambdas[middle:])
        whole = _bounded(sample, Points(*(np.concatenate([a[:-1], b]) for a, b in zip(upward, below, strict=True))))
        _keep_lower_bic(sample, points, whole)
    if solutions and points.converged.any():
        return points
    attempts = [(theta, len(lambdas) - 1) for theta in (starts.theta, *(scattered_start(sample, s) for s in range(2)))]
    for theta, first in [(starts.theta, middle), *attempts]:
        for _ in removable:
            upward = _bounded(sample, _upward(sample, problem, theta, lambdas[: first + 1]))
            keep_better(model, Points(*(array[: first + 1] for array in points)), upward)
            remaining = ((upward.theta != 0) @ removable.T).sum(axis=1) * upward.converged
            if remaining.any():
                first = int(remaining.argmax())
                theta = upward.theta[first]
                below = _bounded(sample, solve(discrepancy_of(model), problem, theta, lambdas[first:]))
                keep_better(model, Points(*(array[first:] for array in points)), below)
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


def _downward(sample: Sample, problem: Problem, lambdas: np.ndarray, start: np.ndarray | None = None) -> Points:
    """The solutions from the largest λ to the smallest, starting at the model without penalized parameters.

    With no more cases than variables, the path ends at the first λ at which no minimum is found.
    """
    if start is None:
        start = null.theta if (null := null_fit(sample)).converged else start_values(sample).theta
    return solve(discrepancy_of(sample.model), problem, start, lambdas, sample.is_singular)


def _upward(sample: Sample, problem: Problem, start: np.ndarray, lambdas: np.ndarray) -> Points:
    """The solutions found from `start` at the smallest λ up to the largest, in the falling order of `lambdas`."""
    return Points(*(array[::-1] for array in solve(discrepancy_of(sample.model), problem, start, lambdas[::-1])))


def _keep_lower_bic(sample: Sample, points: Points, others: Points) -> None:
    """`keep_better`, except that of two minima with different numbers of factors the one with the lower BIC wins.

    The objective cannot choose that number: a factor that is split in two correlated ones needs no more loadings.
    """

    def bic(own: Points) -> np.ndarray:
        logl = discrepancy_of(sample.model).log_likelihoods(sample, own.theta, own.misfit)
        return information_criteria(logl, (own.theta != 0).sum(axis=1), sample.n)["bic"]

    factors = [sample.model.vanished(own.theta != 0) for own in (points, others)]
    differ = points.converged & others.converged & (factors[0] != factors[1])
    wins = differ & (bic(others) < bic(points))
    keep_better(sample.model, points, others._replace(objective=np.where(differ, np.inf, others.objective)))
    for array, other in zip(points, others, strict=True):
        array[wins] = other[wins]


def keep_better(model: Model, points: Points, others: Points) -> None:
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
