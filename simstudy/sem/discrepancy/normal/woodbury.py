"""The deviance for a sampler: by Woodbury's identity where the model allows, and densely otherwise.

In a recursive model whose observed variables have uncorrelated residuals (variances Ψ), the equations' residuals are
linear in the factors η:

    e_y = c_y − Λη,    e_η = c_η + Dη,    D = I − A_ηη,    c = what is left with η = 0.

Integrating η out, with Φ = Cov(e_η), Ω = ΛᵀΨ⁻¹Λ + DᵀΦ⁻¹D and the factor scores η̂ = Ω⁻¹(ΛᵀΨ⁻¹c_y − DᵀΦ⁻¹c_η),

    log|Σ| = log|Ψ| + log|Φ| + log|Ω|,    rᵀΣ⁻¹r = e_yᵀΨ⁻¹e_y + e_ηᵀΦ⁻¹e_η at η = η̂,

so nothing larger than the number of factors is inverted. The usual form of the second identity is a difference, which
rounding turns into a false mode where a variance is tiny; a sum of squares can only err upward. All variances must be
positive, as they are in every posterior draw.
"""

from functools import partial

import numpy as np

from simstudy.numerics import Array
from simstudy.numerics.backend import jax, jnp
from simstudy.numerics.linalg import apply, invert, product, take
from simstudy.sem.discrepancy.normal.likelihood import deviance_and_gradient
from simstudy.sem.model.layout import Layout
from simstudy.sem.model.sufficient_statistics import Statistics


def is_structured(layout: Layout, complete: bool) -> bool:
    """Whether the module's formula applies to this model, on data that are `complete` or have missing values.

    A missing value can be left out only if no arrow leaves its variable.
    """
    p, (a, _, s) = layout.observed, layout.places
    diagonal = np.diag(s)
    if layout.depth is None or (diagonal < 0).any() or (s[:p] >= 0).sum() > p:
        return False
    varies = np.pad(layout.basis.any(axis=2), ((0, 0), (0, len(layout.targets) - layout.varying)))
    positive = (varies | (layout.offset > 0))[:, diagonal].all()
    return bool(positive and (complete or (a[:, :p] < 0).all()))


def fast_deviance(layout: Layout, complete: bool, theta: Array, statistics: Statistics) -> Array:
    """The mean deviance D that `normal.likelihood` defines, by the faster route, and differentiable in θ."""
    if is_structured(layout, complete):
        return structured_deviance(layout, complete, theta, statistics)
    return _dense_deviance(layout, theta, statistics)


def structured_deviance(layout: Layout, complete: bool, theta: Array, statistics: Statistics) -> Array:
    """The mean deviance D by the module's formula, for a layout that `is_structured`."""
    entries = layout.entries(theta)
    of_group = partial(_group_deviance, layout, complete)
    if layout.groups == 1:
        return of_group(entries[0], jax.tree.map(lambda array: array[0], statistics))
    return jax.vmap(of_group)(entries, statistics).sum()


def _group_deviance(layout: Layout, complete: bool, entries: Array, data: Statistics) -> Array:
    """One group's part of D. Arrays here have the axes (variable, row, block), or some of them in that order."""
    p, m, (a, b, s) = layout.observed, layout.latent, layout.places
    x, y = data.x.T, data.y.T

    def times(matrix: Array, columns: Array) -> Array:
        return product(matrix, columns.reshape(len(columns), -1)).reshape(len(matrix), *columns.shape[1:])

    def predicted(rows: slice) -> list[Array]:
        """The terms Bx and Ay of these equations, without one whose matrix has no entries."""
        return [
            times(take(entries, place), known)
            for known, place in ((x, b[rows]), (y, a[rows, :p]))
            if (place >= 0).any()
        ]

    psi, seen = take(entries, np.diag(s)[:p]), jnp.ones((p, 1)) if complete else data.seen.T
    precision, c_y = seen / psi[:, None], y - sum(predicted(slice(0, p)))
    log_determinant = jnp.log(psi) @ (seen @ data.weight)
    if m == 0:
        return log_determinant + ((c_y * c_y).sum(axis=1) * precision).sum()

    loadings, on_factors = take(entries, a[:p, p:]), predicted(slice(p, None))  # the latter add up to −c_η
    phi_inverse, log_phi = invert(take(entries, s[p:, p:]))
    d = jnp.eye(m) - take(entries, a[p:, p:]) if (a[p:, p:] >= 0).any() else None
    d_phi_inverse = phi_inverse if d is None else product(d.T, phi_inverse)
    prior = d_phi_inverse if d is None else product(d_phi_inverse, d)
    products = (loadings.T[:, None] * loadings.T).reshape(m * m, p)
    omega_inverse, log_omega = invert(product(products, precision).reshape(m, m, -1) + prior[..., None])
    right_side = times(loadings.T, c_y * precision[:, None]) + sum(times(d_phi_inverse, part) for part in on_factors)
    scores = jax.lax.stop_gradient(
        apply(omega_inverse, right_side)
    )  # they minimize the sum below, so it is flat in them
    e_y = c_y - times(loadings, scores)
    e_factors = ((scores if d is None else times(d, scores)) - sum(on_factors)).reshape(m, -1)
    squares = ((e_y * e_y).sum(axis=1) * precision).sum() + (product(e_factors, e_factors.T) * phi_inverse).sum()
    return log_determinant + data.weight @ (log_phi + log_omega) + squares


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _dense_deviance(layout: Layout, theta: Array, statistics: Statistics) -> Array:
    """D from the inverse of the whole Σ. JAX differentiates it by the closed-form gradient."""
    return deviance_and_gradient(layout, theta, statistics)[0]


@_dense_deviance.defjvp
def _dense_jvp(
    layout: Layout, primals: tuple[Array, Statistics], tangents: tuple[Array, Statistics]
) -> tuple[Array, Array]:
    deviance, gradient = deviance_and_gradient(layout, *primals)
    return deviance, gradient @ tangents[0]
