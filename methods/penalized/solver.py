"""The path solver: proximal Newton on F(θ) + Σ P(|θ_j| / u_j), with a line search and warm starts.

Far from the optimum a step uses the expected Hessian (Fisher scoring), which always descends. Near it a step uses the
observed one, which converges in two or three steps even when the model is misspecified. Where a Hessian costs many
gradients, the last one is kept along the path, with BFGS updates, for as long as its steps converge quickly.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from simstudy.methods.penalized.quadratic import proximal_step
from simstudy.numerics import Array
from simstudy.numerics.backend import compiled, jax, jnp
from simstudy.sem.discrepancy import Data, Discrepancy

TOLERANCE = 1e-6
"""The largest violation of the optimality conditions, each divided by √H_jj so that it has no unit."""

_STEPS = 300
_PATIENCE = 15  # steps at one λ
_QUICK = 0.7  # a kept Hessian is replaced once a step leaves more than this share of the violation
_LAMBDAS_PER_CALL = 64  # a fixed length, so that paths of any length share one compilation


class Problem(NamedTuple):
    """The data and the penalty of an objective: the discrepancy plus penalty_scale · Σ P(|θ_j| / u_j; λ w_j)."""

    data: Data
    units: Array  # (coordinate,): the natural units, from `start_values`
    weights: Array  # (coordinate,): w, the multiple of λ. It is 0 if unpenalized, and infinite to hold θ_j at zero
    penalty_units: Array  # (coordinate,): u, in which the penalty measures θ
    penalty_scale: Array  # (): puts the penalty on the scale of the discrepancy's value
    penalty: Any  # a pytree with a method value(size, strength)


class Points(NamedTuple):
    """Solutions along a path. A single solution has the same fields without the axis of λ."""

    theta: Array  # (λ, coordinate)
    misfit: Array  # (λ,): the discrepancy's value
    objective: Array  # (λ,): the misfit plus the penalty
    converged: Array  # (λ,)
    gradient: Array  # (λ, coordinate): of the discrepancy
    slope: Array  # (λ, coordinate): the penalty's derivative in |θ|, from the right at zero
    curvature: Array  # (λ, coordinate): the penalty's second derivative


class _Kept(NamedTuple):
    """What is reused of a discrepancy that is costly."""

    matrix: Array  # (coordinate, coordinate): its Hessian
    is_good: Array  # whether its last step was a success
    point: Points  # the latest, at which the next λ starts


class _Iterate(NamedTuple):
    point: Points
    kept: Any  # a `_Kept`, or None
    scale: Array  # (coordinate,): about 1/√H_jj
    violation: Array  # the largest violation of the optimality conditions, times `scale`
    damping: Array  # added to the diagonal of the scaled Hessian
    wait: Array  # Fisher steps to take before Newton's is tried again
    steps: Array


def solve(
    discrepancy: Discrepancy, problem: Problem, start: np.ndarray, lambdas: np.ndarray, give_up: bool = False
) -> Points:
    """The solution at each of `lambdas` in turn, started from the last one that converged.

    With `give_up`, the λ after one that does not converge in the same compiled call are left unsolved.
    """
    pieces = []
    for first in range(0, len(lambdas), _LAMBDAS_PER_CALL):
        block, padded = lambdas[first : first + _LAMBDAS_PER_CALL], np.zeros(_LAMBDAS_PER_CALL)
        padded[: len(block)] = block
        start, points = _solve(discrepancy, problem, start, padded, len(block), give_up)
        pieces.append([np.asarray(array)[: len(block)] for array in points])
    return Points(*map(np.concatenate, zip(*pieces, strict=True)))


@compiled(static=1)
def _solve(
    discrepancy: Discrepancy, problem: Problem, start: Array, lambdas: Array, count: Array, give_up: Array
) -> tuple[Array, Points]:
    """The start for the next call, and the solutions at the first `count` of the padded `lambdas`."""

    def next_lambda(state: tuple[Array, Array, Points, Any]) -> tuple[Array, Array, Points, Any]:
        index, theta, points, kept = state
        point, kept = _minimize(discrepancy, problem, theta, lambdas[index], kept)
        points = jax.tree.map(lambda rows, row: rows.at[index].set(row), points, point)
        following = jnp.where(give_up & ~point.converged, count, index + 1)
        return following, jnp.where(point.converged, point.theta, theta), points, kept

    empty = jax.tree.map(lambda array: jnp.broadcast_to(array, (_LAMBDAS_PER_CALL, *array.shape)), _unsolved(start))
    start = jnp.where(jnp.isfinite(problem.weights), start, 0.0)
    kept: Any = _Kept(jnp.eye(len(start)), jnp.array(False), _unsolved(start * jnp.nan))
    kept = kept if discrepancy.reuses_curvature(problem.data) else None
    return jax.lax.while_loop(lambda state: state[0] < count, next_lambda, (jnp.array(0), start, empty, kept))[1:3]


@jax.jit
def local_shape(penalty: Any, size: Array, strength: Array) -> tuple[Array, Array, Array]:
    """The penalty P and its derivatives P′ and P″ in the size, elementwise at each `size` and `strength`."""
    ones = (jnp.ones_like(size),)

    def value_and_slope(at: Array) -> tuple[Array, Array]:
        return jax.jvp(lambda t: penalty.value(t, strength), (at,), ones)

    (value, slope), (_, curvature) = jax.jvp(value_and_slope, (size,), ones)
    return value, slope, curvature


def _unsolved(theta: Array) -> Points:
    """A placeholder at θ, with an infinite objective so that any solution is better."""
    nothing = jnp.zeros_like(theta)
    return Points(
        theta, jnp.array(jnp.nan, float), jnp.array(jnp.inf, float), jnp.array(False), nothing, nothing, nothing
    )


def _minimize(
    discrepancy: Discrepancy, problem: Problem, start: Array, strength: Array, kept: Any
) -> tuple[Points, Any]:
    """The solution at λ = `strength`, by damped proximal Newton steps from `start`, and the Hessian to keep."""
    free = jnp.isfinite(problem.weights)
    penalized = free & (problem.weights > 0) & (strength > 0)
    strengths = jnp.where(penalized, strength * problem.weights, 1.0)
    # Unpenalized estimates feed standard errors and adaptive weights, and one more Newton step is cheap.
    target = jnp.where(penalized.any(), TOLERANCE, TOLERANCE / 100)

    def evaluate(theta: Array) -> tuple[Array, Array]:
        fresh = partial(discrepancy.value_and_gradient, theta, problem.data)
        if not kept:
            return fresh()
        return jax.lax.cond((theta == kept.point.theta).all(), lambda: (kept.point.misfit, kept.point.gradient), fresh)

    def measure(theta: Array) -> Points:
        shape = local_shape(problem.penalty, jnp.abs(theta) / problem.penalty_units, strengths)
        value, slope, curvature = (
            jnp.where(penalized, part * problem.penalty_scale / problem.penalty_units**order, 0.0)
            for order, part in enumerate(shape)
        )
        misfit, gradient = evaluate(theta)
        return Points(theta, misfit, misfit + value.sum(), jnp.array(False), gradient, slope, curvature)

    def direction(state: _Iterate, newton: Array) -> tuple[Array, Array, Array, Array]:
        """The proposed change in θ, the change in the objective that it predicts, the scales, and the Hessian."""
        point, size = state.point, jnp.abs(state.point.theta)

        def fresh() -> Array:
            # Where Hessians are costly, the expected one is the cheaper, and updates usually make up the difference.
            observed = newton & (state.steps > _PATIENCE) if state.kept else newton
            return discrepancy.curvature(point.theta, problem.data, observed.astype(float))

        curved = jax.lax.cond(state.kept.is_good, lambda: state.kept.matrix, fresh) if state.kept else fresh()
        # Locally P is a multiple of |θ| plus a quadratic. Fisher steps drop negative curvature, which majorizes it.
        quadratic = jnp.where(newton & (size > 0), point.curvature, jnp.maximum(point.curvature, 0.0))
        kink = point.slope - quadratic * size
        kink = jnp.where(kink > 1e-12 * point.slope, kink, 0.0)
        gradient = point.gradient + jnp.sign(point.theta) * (point.slope - kink)
        scale = 1 / jnp.sqrt(jnp.abs(jnp.diag(curved)) + jnp.maximum(quadratic, 0.0) + 1e-4 / problem.units**2)
        matrix = curved * jnp.outer(scale, scale) + jnp.diag(quadratic * scale**2 + state.damping)
        scaled = point.theta / scale
        step = proximal_step(matrix, gradient * scale, kink * scale, scaled, free)
        move = jnp.where(step == -scaled, -point.theta, step * scale)
        return (
            move,
            gradient @ move + kink @ (jnp.abs(point.theta + move) - size),
            scale,
            curved if state.kept else None,
        )

    def one_step(state: _Iterate) -> _Iterate:
        point, first = state.point, state.steps == 0
        newton = (state.wait <= 0) & (state.violation < 0.05)
        # Step 0 only measures the start, so that the likelihood is compiled once and not twice.
        idle = (jnp.zeros_like(start), jnp.array(0.0), state.scale, state.kept and state.kept.matrix)
        is_reused = state.kept.is_good if state.kept else False
        move, fall, scale, curved = jax.lax.cond(first, lambda: idle, lambda: direction(state, newton))
        usable = first | (fall <= 1e-14)
        shortest = jnp.where(first, 1.0, jnp.where(newton | is_reused, 0.2, 1e-9))

        def accepted(length: Array, trial: Points) -> Array:
            allowed = point.objective + 1e-4 * length * fall + 1e-13 * (1 + jnp.abs(point.objective))
            return jnp.isfinite(trial.objective) & (trial.objective <= allowed)

        length, trial = jax.lax.while_loop(
            lambda search: usable & (search[0] > shortest) & ~accepted(*search),
            lambda search: (search[0] / 2, measure(point.theta + search[0] / 2 * move)),
            (jnp.array(2.0), _unsolved(point.theta)),
        )
        moved = accepted(length, trial)
        point = jax.tree.map(lambda new, old: jnp.where(moved, new, old), trial, point)
        scale = jnp.where(moved, scale, state.scale)
        factor = jnp.where(moved & (length == 1), 0.1, jnp.where(newton | is_reused | (length == 0.5), 1.0, 10.0))
        damping = jnp.maximum(state.damping * factor, jnp.where(factor > 1, 1e-5, 1e-10))
        wait = jnp.where(newton & ~(moved | is_reused), 3, state.wait - 1)
        steps = jnp.where(jnp.isfinite(point.objective) & (damping < 1e6), state.steps + 1, _STEPS)
        violation, kept = jnp.max(jnp.where(free, _violations(point) * scale, 0.0)), state.kept
        if kept:
            is_quick = moved & (length == 1) & (violation < _QUICK * state.violation)
            updated = _bfgs(curved, point.theta - state.point.theta, point.gradient - state.point.gradient)
            kept = _Kept(jnp.where(first, curved, updated), jnp.where(first, kept.is_good, is_quick), point)
        return _Iterate(point, kept, scale, violation, damping, wait, steps)

    def unfinished(state: _Iterate) -> Array:
        goal = jnp.where(state.steps == 1, target / 1000, jnp.where(state.steps < 50, target, TOLERANCE))
        return (state.violation > goal) & (state.steps < _STEPS)

    initial = _Iterate(
        _unsolved(start), kept, problem.units, jnp.array(jnp.inf), jnp.array(1e-10), jnp.array(0), jnp.array(0)
    )
    final = jax.lax.while_loop(unfinished, one_step, initial)
    return final.point._replace(
        converged=(final.violation < TOLERANCE) & jnp.isfinite(final.point.objective)
    ), final.kept


def _bfgs(matrix: Array, step: Array, change: Array) -> Array:
    """The Hessian, updated so that it maps the step to the gradient's change, unless either curves downward."""
    predicted = matrix @ step
    before, after = step @ predicted, step @ change
    update = jnp.outer(change, change / after) - jnp.outer(predicted, predicted / before)
    return jnp.where((before > 0) & (after > 0.1 * before), matrix + update, matrix)


def _violations(point: Points) -> Array:
    """The distance of 0 from the subdifferential of the objective, with the shape (coordinate,).

    It is |g + P′ sign θ| where θ ≠ 0, and max(|g| − P′, 0) where θ = 0, with g the discrepancy's gradient.
    """
    at_zero = jnp.maximum(jnp.abs(point.gradient) - point.slope, 0.0)
    return jnp.where(point.theta == 0, at_zero, jnp.abs(point.gradient + point.slope * jnp.sign(point.theta)))
