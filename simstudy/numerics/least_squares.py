"""The derivatives of a weighted sum of squares Σ w r(θ)², for a function r of θ (coordinate,) in `jax.numpy`."""

from collections.abc import Callable

from simstudy.numerics import Array
from simstudy.numerics.backend import jax


def jacobian(residuals: Callable[[Array], Array], theta: Array) -> Array:
    """Δ = ∂r/∂θ, with the coordinate on a last axis. `vjp` lets forward mode pass through `linalg.take`."""
    return jax.jacfwd(lambda at: jax.vjp(residuals, at)[0])(theta)


def hessian(residuals: Callable[[Array], Array], weights: Array, theta: Array, observed: Array) -> Array:
    """2 Σ w [ΔᵀΔ + observed · r ∂²r], for residuals with the shape (group, moment)."""
    weighted = observed * weights * residuals(theta)

    def residuals_and_pull(at: Array) -> tuple[Array, Array]:
        values, pull_back = jax.vjp(residuals, at)
        return values, pull_back(weighted)[0]

    slopes, second = jax.jacfwd(residuals_and_pull)(theta)
    return 2 * ((slopes.mT @ (weights[..., None] * slopes)).sum(axis=0) + second)
