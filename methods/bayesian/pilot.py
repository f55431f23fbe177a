"""The pilot fit, from which the likelihood-informed coordinates are built. A poor one costs speed, never accuracy.

It finds the posterior mode under θ_j ~ N(0, d_j), takes V = (H + diag(1/d))⁻¹ with H the curvature of the rest of the
negative log posterior, sets d_j ← θ_j² + V_jj, and repeats.
"""

from typing import NamedTuple

from simstudy.methods.bayesian.priors import Structure, Values, constrain
from simstudy.sem.backend import compiled, jax, jnp
from simstudy.sem.layout import Array
from simstudy.sem.likelihood import deviance_and_gradient, hessian
from simstudy.sem.statistics import Statistics

_ROUNDS = 7
_STEPS = 150


class Coordinates(NamedTuple):
    """What the data say about each shrunk θ_j, and where the other parameters u lie given those."""

    precision: Array  # h_j
    pull: Array  # b_j
    centre: Array  # u = centre + slopes @ θ + root @ w
    slopes: Array
    root: Array


class Pilot(NamedTuple):
    coordinates: Coordinates
    theta: Array
    hessian: Array  # the expected one of the deviance, at theta
    value: Array  # not finite if no point with a positive density was found


class _Mode(NamedTuple):
    point: Array  # u, and then the shrunk coordinates
    value: Array
    gradient: Array
    curvature: Array
    theta: Array
    hessian: Array


@compiled(static=1)
def run_pilot(
    structure: Structure, values: Values, statistics: Statistics, n: Array, start: Array, units: Array, bounds: Array
) -> Pilot:
    """`units` are those of the shrunk coordinates, and `bounds` the least and the greatest d for each."""
    layout, k = structure.layout, structure.unshrunk
    # With nearly as many shrunk parameters as cases, a mode can fit the noise and take a residual variance to zero.
    # The posterior does not, so the variances d are held down as that ratio grows.
    crowding = 1 + 2 * len(structure.shrunk) / n

    def measure(point: Array) -> _Mode:
        def transform(at: Array) -> tuple[Array, Array]:
            return constrain(structure, values, at[:k], at[k:])

        def linearized(at: Array) -> tuple[Array, tuple[Array, Array]]:
            (theta, _), pull_back = jax.vjp(transform, at)
            return pull_back((n / 2 * slope, -1.0))[0], theta

        theta, density = transform(point)
        deviance, slope = deviance_and_gradient(layout, theta, statistics)
        expected = hessian(layout, theta, statistics, 0.0)
        (gradient, _), push = jax.linearize(linearized, point)
        rest, jacobian = jax.vmap(push, out_axes=1)(jnp.eye(len(point)))
        # The prior and the transformation add curvature of their own, of which the positive diagonal is kept.
        curvature = n / 2 * jacobian.T @ expected @ jacobian + jnp.diag(jnp.maximum(jnp.diag(rest), 0).at[:k].max(0.1))
        return _Mode(point, n / 2 * deviance - density, gradient, curvature, theta, expected)

    def ridge(variances: Array) -> Array:
        return jnp.concatenate([jnp.zeros(k), 1 / variances])

    def one_step(state: tuple) -> tuple:
        mode, variances, _, move, length, rounds, steps = state
        trial = measure(mode.point + length * move)
        before, after = (m.value + ridge(variances) @ m.point**2 / 2 for m in (mode, trial))
        better = jnp.isfinite(after) & jnp.isfinite(trial.curvature).all() & (after <= before + 1e-6)
        mode = jax.tree.map(lambda new, old: jnp.where(better, new, old), trial, mode)
        # A step that gains next to nothing ends a round, and the next one has new variances.
        settled = (better & (before - after < 0.5) & (length > 0.2)) | (length < 1e-3)
        updated = jnp.clip((mode.point[k:] ** 2 + state[2]) / crowding, *bounds)
        variances = jnp.where(settled & (rounds < _ROUNDS - 2), updated, variances)
        covariance = _inverse(mode.curvature + jnp.diag(ridge(variances)))
        move = -covariance @ (mode.gradient + ridge(variances) * mode.point)
        length = jnp.where(better | settled, jnp.minimum(2 * length, 1.0), length / 4)
        return mode, variances, jnp.diag(covariance)[k:], move, length, rounds + settled, steps + 1

    size = len(start)
    square, line = jnp.eye(size), jnp.zeros(size)
    blank = _Mode(start, jnp.array(jnp.inf, float), line, square, line, square)
    first = jnp.clip(0.05 * units**2 / crowding**2, *bounds)
    state = (blank, first, first, line, jnp.array(1.0), jnp.array(0), jnp.array(0))
    mode, variances, marginal, *_ = jax.lax.while_loop(lambda s: (s[5] < _ROUNDS) & (s[6] < _STEPS), one_step, state)

    root = jax.scipy.linalg.solve_triangular(jnp.linalg.cholesky(mode.curvature[:k, :k]), jnp.eye(k), lower=True).T
    slopes = -root @ (root.T @ mode.curvature[:k, k:])
    precision = jnp.maximum(1 / marginal - 1 / variances, 1e-3 / units**2)
    coordinates = Coordinates(
        precision, mode.point[k:] / marginal, mode.point[:k] - slopes @ mode.point[k:], slopes, root
    )
    return Pilot(coordinates, mode.theta, mode.hessian, mode.value)


def _inverse(matrix: Array) -> Array:
    return jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(matrix, lower=True), jnp.eye(len(matrix)))
