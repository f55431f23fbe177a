"""Penalties that are infinitely steep at 0. Every subset is a local minimum, so the path is a search over subsets."""

import numpy as np

from simstudy.methods.penalized.grid import lambda_grid, null_fit
from simstudy.methods.penalized.method import Penalty
from simstudy.methods.penalized.ml import maximize
from simstudy.methods.penalized.penalties import AnyBuiltin
from simstudy.methods.penalized.search import aligned, keep_better, solve_path
from simstudy.methods.penalized.solver import Points, Problem, solve
from simstudy.numerics import Array
from simstudy.numerics.backend import jnp
from simstudy.numerics.definiteness import scaled_inverse
from simstudy.sem.discrepancy import discrepancy_of
from simstudy.sem.inference.identification import expected_hessian, unidentified, without_effect
from simstudy.sem.model.sample import Sample
from simstudy.sem.model.starts import start_values
from simstudy.sem.model.submodel import Submodel

_STEEP = 1e12  # stands for the slope at 0
_TRIALS = 3  # of the moves that the quadratic approximation ranks best


class PowerPenalty(Penalty):
    """P(t) = λ t^exponent for t > 0, and P(0) = 0."""

    can_be_a_block = False

    @property
    def exponent(self) -> float:
        raise NotImplementedError

    def value(self, size: Array, strength: Array) -> Array:
        at_zero = jnp.where(self.exponent < 1, _STEEP, 1.0) * size
        return strength * jnp.where(size > 0, jnp.where(size > 0, size, 1.0) ** self.exponent, at_zero)

    def grid(self, sample: Sample, problem: Problem, count: int) -> np.ndarray:
        """Values evenly spaced in log λ, with one more for each subset that would be passed over."""
        if self.exponent == 1 or len(fits := best_subsets(sample, problem)) < 2:
            return lambda_grid(sample, problem._replace(penalty=AnyBuiltin.named("lasso")), count)
        misfits, costs = self._terms(problem, fits)
        knots, current = [], int(np.lexsort([misfits, costs])[0])
        while (larger := np.flatnonzero((costs > costs[current]) & (misfits < misfits[current]))).size:
            ratios = (misfits[current] - misfits[larger]) / (costs[larger] - costs[current])
            current = larger[ratios.argmax()]
            knots.append(ratios.max())
        top = max([*knots, 10 / sample.n]) * (1.01 if self.exponent == 0 else 2)
        grid, bounds = np.geomspace(top, min(0.5 / sample.n, top / 100), count), np.array(knots)
        is_skipped = np.diff(np.searchsorted(grid[::-1], bounds)) == 0
        return np.union1d(grid, np.sqrt(bounds[1:] * bounds[:-1])[is_skipped & (bounds[1:] > grid[-1])])[::-1]

    def solutions(self, sample: Sample, problem: Problem, lambdas: np.ndarray) -> Points:
        """At each λ, the best of the local minima that are reached from the two most promising subsets."""
        if self.exponent == 1 or not (fits := best_subsets(sample, problem)):
            return solve_path(sample, problem, lambdas)
        misfits, costs = self._terms(problem, fits)
        best, found = np.argmin(misfits + lambdas[:, None] * costs, axis=1), []
        for starts in [best, np.minimum(best + 1, len(fits) - 1)][: 1 + (self.exponent > 0)]:
            runs = np.split(np.arange(len(lambdas)), np.flatnonzero(np.diff(starts)) + 1)
            # Each run goes up in λ, since a parameter that has left cannot return.
            parts = [
                solve(discrepancy_of(sample.model), problem, fits[starts[run[0]]].theta, lambdas[run][::-1])
                for run in runs
            ]
            found.append(
                Points(*(np.concatenate([own[::-1] for own in arrays]) for arrays in zip(*parts, strict=True)))
            )
        keep_better(sample.model, found[0], found[-1])
        return aligned(sample.model, found[0])

    def _terms(self, problem: Problem, fits: list[Points]) -> tuple[np.ndarray, np.ndarray]:
        """Each fit's misfit, and its penalty at λ = 1."""
        sizes = np.abs([fit.theta for fit in fits]) / problem.penalty_units
        costs = ((sizes > 0) * sizes**self.exponent) @ problem.weights * problem.penalty_scale
        return np.array([fit.misfit for fit in fits]), costs


def best_subsets(sample: Sample, problem: Problem) -> list[Points]:
    """The best unpenalized fit that was found for each number of non-zeros, from the fewest to the most.

    Each fit that is the best of its size is the start of further trials: adding, dropping and swapping one parameter.
    """
    if (key := ("subsets", problem.weights.tobytes())) in sample.memo:
        return sample.memo[key]
    model, best, tried, waiting = sample.model, dict[int, Points](), set[bytes](), list[tuple[np.ndarray, Points]]()

    def attempt(free: np.ndarray, start: np.ndarray | None) -> None:
        if free.tobytes() not in tried:
            tried.add(free.tobytes())
            point, size = maximize(sample, Submodel(free), start, restarts=0), int(free[model.penalized].sum())
            if point.converged and (size not in best or point.misfit < best[size].misfit - 1e-10):
                best[size] = point
                waiting.append((free, point))

    if model.is_anchored(~model.penalized):
        attempt(~model.penalized, null_fit(sample).theta)
    else:  # no single loading would start a factor, so the search begins at the subsets on MCP's path
        concave = problem._replace(penalty=AnyBuiltin.named("mcp"))
        path = solve_path(sample, concave, lambda_grid(sample, concave, 20))
        for theta in path.theta[path.converged]:
            attempt(~model.penalized | (theta != 0), theta)
    while waiting:
        free, point = waiting.pop(min(range(len(waiting)), key=lambda i: waiting[i][0].sum()))
        if point is best[int(free[model.penalized].sum())]:
            for other in _promising(sample, problem.weights, free, point, best):
                attempt(other, point.theta)
    sample.memo[key] = [best[size] for size in sorted(best)]
    return sample.memo[key]


def _promising(
    sample: Sample, weights: np.ndarray, free: np.ndarray, point: Points, best: dict[int, Points]
) -> list[np.ndarray]:
    """The masks one move away that F's quadratic approximation expects to come near the `best` of their size."""
    hessian, penalized = expected_hessian(sample, point.theta), sample.model.penalized
    active = free & ~without_effect(sample, hessian)
    if unidentified(sample, hessian, active).any():
        return []
    inverse, outside = scaled_inverse(hessian[active][:, active]), np.flatnonzero(~free)
    slopes, own = inverse @ hessian[active][:, outside], penalized[active]
    left = np.diag(hessian)[outside] - (hessian[active][:, outside] * slopes).sum(axis=0)
    # Row 0 drops nothing, and each other row one parameter. Column 0 adds nothing, and each other column one.
    variances, values = np.append(1, np.diag(inverse)[own])[:, None], np.append(0, point.theta[active][own])[:, None]
    slopes = np.vstack([np.zeros(len(outside)), slopes[own]])
    left = left + slopes**2 / variances
    is_new = left > 1e-8 * np.diag(hessian)[outside] + 1e-20 / start_values(sample).units[outside] ** 2
    gains = (point.gradient[outside] - slopes * values / variances) ** 2 / np.where(is_new, 2 * left, np.nan)
    changes = values**2 / variances / 2 - np.hstack([np.zeros_like(values), gains])
    changes = np.where(np.isnan(changes), np.inf, changes)
    size, dropped, added, found = int(own.sum()), np.append(-1, np.flatnonzero(active)[own]), np.append(-1, outside), []
    can_grow = 2 * size < sample.n and changes[0].min() < -0.25 / sample.n * weights[penalized].min()
    for step, rows, columns in (
        (1, slice(0, 1), slice(1, None)),
        (0, slice(1, None), slice(1, None)),
        (-1, slice(1, None), slice(0, 1)),
    ):
        part = changes[rows, columns]
        for i, j in zip(*np.unravel_index(np.argsort(part, axis=None)[:_TRIALS], part.shape), strict=True):
            rival = best[size + step].misfit if size + step in best else point.misfit + part.min()
            if (
                np.isfinite(part[i, j])
                and point.misfit + part[i, j] < rival + 0.5 / sample.n + abs(part[i, j]) / 5
                and (can_grow or step < 1)
            ):
                mask = np.append(free, False)
                mask[dropped[rows][i]], mask[added[columns][j]] = False, True
                found.append(mask[:-1])
    return found
