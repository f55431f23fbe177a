"""The path solver: proximal Newton on F(θ) + Σ P(|θ_j| / u_j), with a line search and warm starts.

Far from the optimum a step uses the expected Hessian (Fisher scoring), which always descends. Near it a step uses the
observed one, which converges in two or three steps even when the model is misspecified. Where a Hessian costs many
gradients, the last one is kept along the path, with BFGS updates, for as long as its steps converge quickly.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from simstudy.methods.penalized.coupling import Local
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
    fixed: Array  # (coordinate,): a λ that holds along the whole path, or NaN
    fusion: Any = None  # a `Fusion`
    groups: Any = None  # or `Groups`


class Points(NamedTuple):
    """Solutions along a path. A single solution has the same fields without the axis of λ."""

    theta: Array  # (λ, coordinate)
    misfit: Array  # (λ,): the discrepancy's value
    objective: Array  # (λ,): the misfit plus the penalty
    converged: Array  # (λ,)
    gradient: Array  # (λ, coordinate): of the discrepancy
    slope: Array  # (λ, coordinate): the penalty's derivative in |θ|, from the right at zero
    curvature: Array  # (λ, coordinate): the penalty's second derivative
    pairs: Array  # (λ, 2, set, member, member): those two for the pairs of a `Fusion`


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

    empty = jax.tree.map(
        lambda array: jnp.broadcast_to(array, (_LAMBDAS_PER_CALL, *array.shape)), _unsolved(start, problem)
    )
    start = jnp.where(jnp.isfinite(problem.weights), start, 0.0)
    kept: Any = _Kept(jnp.eye(len(start)), jnp.array(False), _unsolved(start * jnp.nan, problem))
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


def _unsolved(theta: Array, problem: Problem) -> Points:
    """A placeholder at θ, with an infinite objective so that any solution is better."""
    nothing, pairs = jnp.zeros_like(theta), jnp.zeros((2, *problem.fusion.weights.shape) if problem.fusion else (0,))
    misfit, objective = jnp.array(jnp.nan, float), jnp.array(jnp.inf, float)
    return Points(theta, misfit, objective, jnp.array(False), nothing, nothing, nothing, pairs)


def _minimize(
    discrepancy: Discrepancy, problem: Problem, start: Array, strength: Array, kept: Any
) -> tuple[Points, Any]:
    """The solution at λ = `strength`, by damped proximal Newton steps from `start`, and the Hessian to keep."""
    free, fusion, groups = jnp.isfinite(problem.weights), problem.fusion, problem.groups
    unsolved = _unsolved(start, problem)

    def strengths_of(terms: Any) -> Array:
        multiples = jnp.where(jnp.isfinite(terms.weights), terms.weights, 0.0)
        return jnp.where(jnp.isnan(terms.fixed), strength, terms.fixed) * multiples

    def shape_of(terms: Any, size: Array, units: Array) -> list[Array]:
        """P, P′ and P″ in θ, on the scale of the discrepancy's value."""
        acts = (strengths := strengths_of(terms)) > 0
        shape = local_shape(terms.penalty, size / units, jnp.where(acts, strengths, 1.0))
        return [jnp.where(acts, part * problem.penalty_scale / units**order, 0.0) for order, part in enumerate(shape)]

    # Unpenalized estimates feed standard errors and adaptive weights, and one more Newton step is cheap.
    is_penalized = (strengths_of(problem) > 0).any() | (bool(fusion) & (strength > 0))
    target = jnp.where(is_penalized, TOLERANCE, TOLERANCE / 100)
    of_groups = strengths_of(groups) * problem.penalty_scale if groups else None

    def evaluate(theta: Array) -> tuple[Array, Array]:
        fresh = partial(discrepancy.value_and_gradient, theta, problem.data)
        if not kept:
            return fresh()
        return jax.lax.cond((theta == kept.point.theta).all(), lambda: (kept.point.misfit, kept.point.gradient), fresh)

    def measure(theta: Array) -> Points:
        value, slope, curvature = shape_of(problem, jnp.abs(theta), problem.penalty_units)
        (misfit, gradient), total, pairs = evaluate(theta), value.sum(), unsolved.pairs
        if fusion:
            value, *rest = shape_of(fusion, jnp.abs(fusion.differences(theta)), fusion.units)
            total, pairs = total + value.sum(), jnp.stack(rest)
        if groups:
            value, kink = groups.shape(theta, gradient, slope, of_groups)
            total, slope = total + value, slope + kink
        return Points(theta, misfit, misfit + total, jnp.array(False), gradient, slope, curvature, pairs)

    def violation_at(point: Points, scale: Array) -> Array:
        local = Local(point.theta, point.gradient, None, point.slope, free)
        return jnp.max(
            jnp.where(free, _violations(fusion.in_gaps(local, point.pairs[0])[0] if fusion else local) * scale, 0.0)
        )

    def direction(state: _Iterate, newton: Array) -> tuple[Array, Array, Array, Array]:
        """The proposed θ, the change in the objective that it predicts, the scales, and the Hessian."""
        point, theta = state.point, state.point.theta

        def fresh() -> Array:
            # Where Hessians are costly, the expected one is the cheaper, and updates usually make up the difference.
            observed = newton & (state.steps > _PATIENCE) if state.kept else newton
            return discrepancy.curvature(theta, problem.data, observed.astype(float))

        curved = jax.lax.cond(state.kept.is_good, lambda: state.kept.matrix, fresh) if state.kept else fresh()
        own_slope = shape_of(problem, jnp.abs(theta), problem.penalty_units)[1] if groups else point.slope
        kink, smooth, quadratic = _parts(theta, own_slope, point.curvature, newton)
        scale = 1 / jnp.sqrt(jnp.abs(jnp.diag(curved)) + jnp.maximum(quadratic, 0.0) + 1e-4 / problem.units**2)
        hessian = curved + jnp.diag(quadratic + state.damping / scale**2)
        local, before, back = Local(theta, point.gradient + smooth, hessian, kink, free), None, lambda x: x
        if groups:
            before, local = local._replace(kink=kink + point.slope - own_slope), groups.restated(local, of_groups)
        if fusion:
            kinks, *rest = _parts(fusion.differences(theta), point.pairs[0], point.pairs[1], newton)
            local, back = fusion.in_gaps(fusion.with_smooth_part(local, *rest), kinks)
        scaled = local.x / scale
        step = proximal_step(
            local.hessian * jnp.outer(scale, scale), local.gradient * scale, local.kink * scale, scaled, local.free
        )
        x, before = jnp.where(step == -scaled, 0.0, local.x + step * scale), before or local
        fall = before.gradient @ (x - before.x) + before.kink @ (jnp.abs(x) - jnp.abs(before.x))
        return back(x), fall, scale, curved if state.kept else None

    def one_step(state: _Iterate) -> _Iterate:
        point, first = state.point, state.steps == 0
        newton = (state.wait <= 0) & (state.violation < 0.05)
        # Step 0 only measures the start, so that the likelihood is compiled once and not twice.
        idle = (point.theta, jnp.array(0.0), state.scale, state.kept and state.kept.matrix)
        is_reused = state.kept.is_good if state.kept else False
        proposal, fall, scale, curved = jax.lax.cond(first, lambda: idle, lambda: direction(state, newton))
        usable = first | (fall <= 1e-14)
        shortest = jnp.where(first, 1.0, jnp.where(newton | is_reused, 0.2, 1e-9))

        def accepted(length: Array, trial: Points) -> Array:
            allowed = point.objective + 1e-4 * length * fall + 1e-13 * (1 + jnp.abs(point.objective))
            return jnp.isfinite(trial.objective) & (trial.objective <= allowed)

        def halved(search: tuple[Array, Points]) -> tuple[Array, Points]:
            """A whole step lands exactly on the proposal's zeros and ties."""
            length = search[0] / 2
            return length, measure(jnp.where(length == 1, proposal, point.theta + length * (proposal - point.theta)))

        length, trial = jax.lax.while_loop(
            lambda search: usable & (search[0] > shortest) & ~accepted(*search),
            halved,
            (jnp.array(2.0), _unsolved(point.theta, problem)),
        )
        moved = accepted(length, trial)
        point = jax.tree.map(lambda new, old: jnp.where(moved, new, old), trial, point)
        scale = jnp.where(moved, scale, state.scale)
        factor = jnp.where(moved & (length == 1), 0.1, jnp.where(newton | is_reused | (length == 0.5), 1.0, 10.0))
        damping = jnp.maximum(state.damping * factor, jnp.where(factor > 1, 1e-5, 1e-10))
        wait = jnp.where(newton & ~(moved | is_reused), 3, state.wait - 1)
        steps = jnp.where(jnp.isfinite(point.objective) & (damping < 1e6), state.steps + 1, _STEPS)
        violation, kept = violation_at(point, scale), state.kept
        if kept:
            is_quick = moved & (length == 1) & (violation < _QUICK * state.violation)
            updated = _bfgs(curved, point.theta - state.point.theta, point.gradient - state.point.gradient)
            kept = _Kept(jnp.where(first, curved, updated), jnp.where(first, kept.is_good, is_quick), point)
        return _Iterate(point, kept, scale, violation, damping, wait, steps)

    def unfinished(state: _Iterate) -> Array:
        goal = jnp.where(state.steps == 1, target / 1000, jnp.where(state.steps < 50, target, TOLERANCE))
        return (state.violation > goal) & (state.steps < _STEPS)

    initial = _Iterate(unsolved, kept, problem.units, jnp.array(jnp.inf), jnp.array(1e-10), jnp.array(0), jnp.array(0))
    final = jax.lax.while_loop(unfinished, one_step, initial)
    return final.point._replace(
        converged=(final.violation < TOLERANCE) & jnp.isfinite(final.point.objective)
    ), final.kept


def _parts(value: Array, slope: Array, curvature: Array, newton: Array) -> tuple[Array, Array, Array]:
    """P near this value, as a multiple of its size plus a quadratic: that kink, and the quadratic's two derivatives.

    Fisher steps drop negative curvature, which majorizes P.
    """
    quadratic = jnp.where(newton & (value != 0), curvature, jnp.maximum(curvature, 0.0))
    kink = slope - quadratic * jnp.abs(value)
    kink = jnp.where(kink > 1e-12 * slope, kink, 0.0)
    return kink, jnp.sign(value) * (slope - kink), quadratic


def _bfgs(matrix: Array, step: Array, change: Array) -> Array:
    """The Hessian, updated so that it maps the step to the gradient's change, unless either curves downward."""
    predicted = matrix @ step
    before, after = step @ predicted, step @ change
    update = jnp.outer(change, change / after) - jnp.outer(predicted, predicted / before)
    return jnp.where((before > 0) & (after > 0.1 * before), matrix + update, matrix)


def _violations(local: Local) -> Array:
    """The distance of 0 from the subdifferential of the objective, with the shape (coordinate,).

    It is |g + P′ sign θ| where θ ≠ 0, and max(|g| − P′, 0) where θ = 0, with g the discrepancy's gradient.
    """
    at_zero = jnp.maximum(jnp.abs(local.gradient) - local.kink, 0.0)
    return jnp.where(local.x == 0, at_zero, jnp.abs(local.gradient + local.kink * jnp.sign(local.x)))
