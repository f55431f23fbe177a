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

from simstudy.sem.backend import jax, jnp
from simstudy.sem.layout import Array, Layout
from simstudy.sem.likelihood import deviance_and_gradient
from simstudy.sem.linalg import invert, product, take
from simstudy.sem.statistics import Statistics


def is_structured(layout: Layout, complete: bool) -> bool:
    """Whether the formula applies. A missing cell can be left out only if no arrow leaves its variable."""
    p, (a, _, s) = layout.observed, layout.places
    diagonal = np.diag(s)
    if layout.depth is None or (diagonal < 0).any() or (s[:p] >= 0).sum() > p:
        return False
    varies = np.pad(layout.basis.any(axis=2), ((0, 0), (0, len(layout.targets) - layout.varying)))
    positive = (varies | (layout.offset > 0))[:, diagonal].all()
    return bool(positive and (complete or (a[:, :p] < 0).all()))


def fast_deviance(layout: Layout, complete: bool, theta: Array, statistics: Statistics) -> Array:
    """The mean deviance D of `likelihood`, differentiable in θ."""
    if is_structured(layout, complete):
        return structured_deviance(layout, complete, theta, statistics)
    return _dense_deviance(layout, theta, statistics)


def structured_deviance(layout: Layout, complete: bool, theta: Array, statistics: Statistics) -> Array:
    entries = layout.entries(theta)
    of_group = partial(_group_deviance, layout, complete)
    if layout.groups == 1:
        return of_group(entries[0], jax.tree.map(lambda array: array[0], statistics))
    return jax.vmap(of_group)(entries, statistics).sum()


def _group_deviance(layout: Layout, complete: bool, entries: Array, data: Statistics) -> Array:
    p, (a, b, s) = layout.observed, layout.places
    blocks, height, _ = data.y.shape
    x, y = data.x.reshape(blocks * height, -1), data.y.reshape(blocks * height, -1)

    def predicted(rows: slice) -> Array | None:
        parts = [
            product(known, take(entries, place.T))
            for known, place in ((x, b[rows]), (y, a[rows, :p]))
            if (place >= 0).any()
        ]
        return sum(parts[1:], parts[0]).reshape(blocks, height, -1) if parts else None

    psi, on_y = take(entries, np.diag(s)[:p]), predicted(slice(0, p))
    seen = jnp.ones((1, p)) if complete else data.seen
    c_y = data.y if on_y is None else data.y - on_y
    precision = seen / psi
    log_determinant = (data.weight @ seen) @ jnp.log(psi)
    if layout.latent == 0:
        return log_determinant + ((c_y * c_y).sum(axis=1) * precision).sum()

    loadings, on_factors = take(entries, a[:p, p:]), predicted(slice(p, None))  # the latter is −c_η
    phi_inverse, log_phi = invert(take(entries, s[p:, p:]))
    d = jnp.eye(layout.latent) - take(entries, a[p:, p:]) if (a[p:, p:] >= 0).any() else None
    towards = phi_inverse if d is None else product(phi_inverse, d)
    prior = towards if d is None else product(d.T, towards)
    products = (loadings[:, :, None] * loadings[:, None, :]).reshape(p, -1)
    omega_inverse, log_omega = invert(product(precision, products).reshape(blocks, *prior.shape) + prior)
    pull = product(c_y * precision[:, None, :], loadings)
    if on_factors is not None:
        pull = pull + product(on_factors, towards)
    scores = jax.lax.stop_gradient(product(pull, omega_inverse))  # they minimize the sum below, so it is flat in them
    e_y = c_y - product(scores, loadings.T)
    e_factors = (scores if d is None else product(scores, d.T)) - (0.0 if on_factors is None else on_factors)
    squares = ((e_y * e_y).sum(axis=1) * precision).sum() + (product(e_factors.mT, e_factors) * phi_inverse).sum()
    return log_determinant + data.weight @ (log_phi + log_omega) + squares


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _dense_deviance(layout: Layout, theta: Array, statistics: Statistics) -> Array:
    return deviance_and_gradient(layout, theta, statistics)[0]


@_dense_deviance.defjvp
def _dense_jvp(
    layout: Layout, primals: tuple[Array, Statistics], tangents: tuple[Array, Statistics]
) -> tuple[Array, Array]:
    deviance, gradient = deviance_and_gradient(layout, *primals)
    return deviance, gradient @ tangents[0]
