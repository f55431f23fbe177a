"""The pilot fit, from which the likelihood-informed coordinates are built. A poor one costs speed, never accuracy.

It finds the posterior mode under θ_j ~ N(0, d_j), takes V = (H + diag(1/d))⁻¹ with H the curvature of the rest of the
negative log posterior, sets d_j ← θ_j² + V_jj, and repeats.

This is EM, in which the other parameters must fit on average over θ ~ N(θ̂, V). A joint mode would shrink a factor's
scale toward zero, since that makes all the paths into it cheap. The average is taken over two opposite points.
"""

from typing import NamedTuple

import numpy as np

from simstudy.methods.bayesian.factor_scales import Carriers, FactorScales
from simstudy.methods.bayesian.priors import Structure, Values, constrain
from simstudy.numerics import Array
from simstudy.numerics.backend import compiled, jax, jnp
from simstudy.sem.discrepancy import Data

_ROUNDS = 7
_STEPS = 150


class Coordinates(NamedTuple):
    """A normal approximation to what the data say about each shrunk θ_j, and to the other values u given those.

    The log-likelihood of θ_j is about b_j θ_j − h_j θ_j² / 2, and u = centre + slopes·θ + root·w with w ~ N(0, I).
    """

    precision: Array  # (shrunk,): h
    score: Array  # (shrunk,): b
    centre: Array  # (unshrunk,)
    slopes: Array  # (unshrunk, shrunk)
    root: Array  # (unshrunk, unshrunk)
    mode: Array  # (unshrunk,): u at the pilot's mode
    factors: FactorScales


class Pilot(NamedTuple):
    coordinates: Coordinates
    theta: Array  # (coordinate,): the mode
    hessian: Array  # (coordinate, coordinate): the deviance's expected Hessian at theta
    value: Array  # `_Mode.value` at the mode. It is not finite if no point with a positive density was found


class _Mode(NamedTuple):
    """A candidate for the mode, with the negative log posterior there. That leaves out the prior N(0, d)."""

    point: Array  # (point,): u, and then the shrunk coordinates
    value: Array
    gradient: Array  # (point,)
    curvature: Array  # (point, point): H
    theta: Array  # (coordinate,)
    hessian: Array  # (coordinate, coordinate): the deviance's expected Hessian


class _Search(NamedTuple):
    mode: _Mode
    variances: Array  # (shrunk,): d
    marginal: Array  # (shrunk,): the diagonal of V
    spread: Array  # (shrunk,): the two points are θ ± spread
    fresh: Array  # whether `mode` has yet to be measured with this spread
    move: Array  # (point,): the Newton step, which is multiplied by `length`
    length: Array
    rounds: Array
    steps: Array


@compiled(static=1)
def run_pilot(
    structure: Structure,
    values: Values,
    carriers: Carriers,
    statistics: Data,
    n: Array,
    start: Array,
    units: Array,
    bounds: Array,
) -> Pilot:
    """The pilot's mode and the coordinates built on it, from `start` (point,): u, and then the shrunk coordinates.

    `units` (shrunk,) are those of the shrunk coordinates, and `bounds` (2, shrunk) the least and the greatest d.
    """
    likelihood, k = structure.deviance, structure.unshrunk
    # With nearly as many shrunk parameters as cases, free variances d would fit the noise. They are drawn toward a
    # common value as that ratio grows, as under a Student t prior with this many degrees of freedom.
    pooling = 2 * len(structure.shrunk) / n
    signs = np.random.default_rng(0).choice([-1.0, 1.0], len(structure.shrunk))

    def at_parameters(theta: Array) -> tuple[Array, Array]:
        return likelihood.value_and_gradient(theta, statistics)

    def measure(point: Array, spread: Array) -> _Mode:
        def transform(at: Array) -> tuple[Array, Array]:
            return constrain(structure, values, at[:k], at[k:])

        def linearized(at: Array) -> tuple[Array, tuple[Array, Array]]:
            (theta, _), pull_back = jax.vjp(transform, at)
            return pull_back((n / 2 * slope, -1.0))[0], theta

        theta, density = transform(point)
        offset = jnp.zeros_like(theta).at[np.array(structure.shrunk, int)].set(spread)
        pair = theta + jnp.stack([offset, -offset])
        deviance, slope = (both.mean(axis=0) for both in jax.lax.map(at_parameters, pair))
        expected = likelihood.curvature(theta, statistics)
        (gradient, _), push = jax.linearize(linearized, point)
        rest, jacobian = jax.vmap(push, out_axes=1)(jnp.eye(len(point)))
        # The prior and the transformation add curvature of their own, of which the positive diagonal is kept.
        curvature = n / 2 * jacobian.T @ expected @ jacobian + jnp.diag(jnp.maximum(jnp.diag(rest), 0).at[:k].max(0.1))
        return _Mode(point, n / 2 * deviance - density, gradient, curvature, theta, expected)

    def ridge(variances: Array) -> Array:
        return jnp.concatenate([jnp.zeros(k), 1 / variances])

    def one_step(state: _Search) -> _Search:
        mode, variances, length = state.mode, state.variances, state.length
        trial = measure(mode.point + length * state.move, state.spread)
        before, after = (m.value + ridge(variances) @ m.point**2 / 2 for m in (mode, trial))
        usable = jnp.isfinite(after) & jnp.isfinite(trial.curvature).all()
        better = usable & (state.fresh | (after <= before + 1e-6))
        mode = jax.tree.map(lambda new, old: jnp.where(better, new, old), trial, mode)
        # A step that gains next to nothing ends a round, and the next one has new variances.
        round_ends = (better & ~state.fresh & (before - after < 0.5) & (length > 0.2)) | (length < 1e-3)
        renewed = round_ends & (state.rounds < _ROUNDS - 2)
        common = units**2 / (units**2 / variances).mean()
        updated = jnp.clip((mode.point[k:] ** 2 + state.marginal + pooling * common) / (1 + pooling), *bounds)
        variances = jnp.where(renewed, updated, variances)
        covariance = _inverse(mode.curvature + jnp.diag(ridge(variances)))
        # The two points follow V, and then come closer until both have a positive density.
        placed, too_wide = renewed | (state.steps == 0), state.fresh & ~usable
        spread = jnp.where(too_wide, state.spread / 4, state.spread)
        spread = jnp.where(placed, jnp.linalg.cholesky(covariance[k:, k:]) @ signs, spread)
        marginal, fresh = jnp.diag(covariance)[k:], placed | too_wide
        move = jnp.where(fresh, 0.0, -covariance @ (mode.gradient + ridge(variances) * mode.point))
        length = jnp.where(better | round_ends, jnp.minimum(2 * length, 1.0), length / 4)
        return _Search(
            mode, variances, marginal, spread, fresh, move, length, state.rounds + round_ends, state.steps + 1
        )

    size = len(start)
    square, line = jnp.eye(size), jnp.zeros(size)
    blank = _Mode(start, jnp.array(jnp.inf, float), line, square, line, square)
    first = jnp.clip(units**2 / max(len(units), 20), *bounds)
    state = _Search(blank, first, first, 0 * first, jnp.array(True), line, jnp.array(1.0), jnp.array(0), jnp.array(0))
    mode, variances, marginal, *_ = jax.lax.while_loop(
        lambda state: (state.rounds < _ROUNDS) & (state.steps < _STEPS), one_step, state
    )

    (u, shrunk), curvature = jnp.split(mode.point, [k]), mode.curvature
    factors = FactorScales.at(carriers, u, 1 / jnp.diag(curvature)[:k])
    if len(carriers.pick):
        tangent = factors.tangent(mode.point)
        curvature = tangent.T @ curvature @ tangent
        marginal = jnp.diag(_inverse(curvature + jnp.diag(ridge(variances))))[k:]
    root = jax.scipy.linalg.solve_triangular(jnp.linalg.cholesky(curvature[:k, :k]), jnp.eye(k), lower=True).T
    slopes = -root @ (root.T @ curvature[:k, k:])
    precision = jnp.maximum(1 / marginal - 1 / variances, 1e-3 / units**2)
    coordinates = Coordinates(precision, shrunk / marginal, u - slopes @ shrunk, slopes, root, u, factors)
    return Pilot(coordinates, mode.theta, mode.hessian, mode.value)


def _inverse(matrix: Array) -> Array:
    return jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(matrix, lower=True), jnp.eye(len(matrix)))
