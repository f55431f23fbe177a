"""The likelihood of any model, with its gradient and Hessian in closed form.

The mean deviance is D = Σ_blocks [w·log|Σ| + Σ_rows rᵀKr], with r = y − Πx, K = Σ⁻¹ over the observed cells, and w
the block's share of the cases. F_ML is D less that of the saturated model.

A free entry joins a target variable i to a source j, which is a variable, a predictor or a residual. It changes Σ by
t_i c_jᵀ + c_j t_iᵀ, where t_i is the total effect of i on y and c_j the covariance of y with the source (t_j for a
residual). With g = TᵀKr, v̂ the sources' conditional means given the case, P = TᵀKT and Q = TᵀKc,

    ∂D/∂(i, j) = 2 G_ij,        G = wQ − Σ g v̂ᵀ
    ∂²D/∂(i, j)∂(k, l) = 2 [w Q_il Q_kj + P_ik Y_jl + N_li G_kj + N_jk G_il + M_ik V_jl]

where Y = Σ v̂v̂ᵀ, M = wP − Σ ggᵀ, N = E − Qᵀ with E the total effects on the sources, and V is the sources' conditional
covariance. Under the model G and M have expectation zero, which leaves the expected Hessian. A variance counts half.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from simstudy.numerics import Array
from simstudy.numerics.backend import jax, jnp
from simstudy.numerics.linalg import invert, product
from simstudy.sem.discrepancy.normal.missing_patterns import remove_gaps
from simstudy.sem.model.layout import Layout, total_effects
from simstudy.sem.model.sufficient_statistics import Statistics


class _Group(NamedTuple):
    """One group's matrices, cut down to the targets and sources that free entries use."""

    sigma: Array
    pi: Array
    t: Array  # (observed, target)
    c: Array  # (observed, source)
    means: Array  # (source, predictor)
    effects: Array  # (source, target)
    covariance: Array  # (source, source)


class _Block(NamedTuple):
    kt: Array
    kc: Array
    g: Array  # (row, target)
    v: Array  # (row, source)
    mu: Array  # (row, source): the part of v that the predictors give


class _Ends(NamedTuple):
    targets: np.ndarray
    sources: np.ndarray
    i: np.ndarray  # each free entry's position in `targets`
    j: np.ndarray  # and in `sources`
    factor: np.ndarray  # 2, or 1 for a variance


def deviance_and_gradient(layout: Layout, theta: Array, statistics: Statistics) -> tuple[Array, Array]:
    ends = _ends(layout)

    def of_group(group: _Group, data: Statistics) -> tuple[Array, Array]:
        """All blocks at once, on the last axis. Σ is inverted once, over the variables that any of them has."""
        p, (blocks, height, k) = layout.observed, data.x.shape
        x, seen, share = data.x.T.reshape(k, height * blocks), data.seen.T, data.weight.sum()
        shared = seen.max(axis=1)
        both = shared[:, None] * shared
        inverse, log_determinant = invert(jnp.where(both > 0, group.sigma, jnp.eye(p)))
        inverse, residuals = inverse * both, data.y.T.reshape(p, -1) - product(group.pi, x)
        deviance, on_sigma, scaled = share * log_determinant, share * inverse, product(inverse, residuals)
        if blocks == 1:
            deviance += (scaled * residuals).sum()
            on_sigma -= product(scaled, scaled.T)
        else:
            removed, scaled = remove_gaps(inverse, seen < shared[:, None], data.weight, scaled.reshape(p, -1, blocks))
            scaled = scaled.reshape(p, -1)
            # Filling the gaps with their expected values gives a sum of squares, which rounding cannot make too small.
            filled = jnp.where(jnp.tile(seen, height) > 0, residuals, product(group.sigma, scaled))
            deviance += removed.log_determinant + (product(inverse, filled) * filled).sum()
            on_sigma -= removed.squares
        return deviance, product(group.t.T, product(on_sigma, group.c) - product(product(scaled, x.T), group.means.T))

    deviance, half = _map_groups(of_group, layout, theta, statistics)
    gradient = ends.factor * half[:, ends.i, ends.j]
    return deviance.sum(), gradient[0] if layout.is_direct else jnp.einsum("ge,geq->q", gradient, layout.basis)


def hessian(layout: Layout, theta: Array, statistics: Statistics, observed: Array) -> Array:
    """The expected Hessian of D when `observed` is 0, and the observed one when it is 1."""
    ends = _ends(layout)
    i, j = ends.i, ends.j

    def of_block(group: _Group, data: Statistics) -> Array:
        block, w = _block(group, data), data.weight
        p, q, explained = group.t.T @ block.kt, group.t.T @ block.kc, group.c.T @ block.kc
        y = jnp.where(observed, block.v.T @ block.v, w * explained + block.mu.T @ block.mu)
        g = observed * (w * q - block.g.T @ block.v)
        m = observed * (w * p - block.g.T @ block.g)
        n, v = group.effects.T - q, group.covariance - explained
        q, g, n = q[i][:, j], g[i][:, j], n[i][:, j]
        return w * q * q.T + n * g.T + g * n.T + p[i][:, i] * y[j][:, j] + m[i][:, i] * v[j][:, j]

    def of_group(group: _Group, data: Statistics) -> Array:
        """One block at a time, skipping the padding."""

        def add(index: Any, total: Array) -> Array:
            return total + of_block(group, jax.tree.map(lambda array: array[index], data))

        zero = jnp.zeros((layout.varying, layout.varying))
        return add(0, zero) if len(data.weight) == 1 else jax.lax.fori_loop(0, (data.weight > 0).sum(), add, zero)

    blocks = _map_groups(of_group, layout, theta, statistics) * np.outer(ends.factor, ends.factor) / 2
    if layout.is_direct:
        return blocks[0]
    return jnp.einsum("gep,geq->pq", layout.basis, blocks @ layout.basis)


def case_gradients(layout: Layout, theta: np.ndarray, group: int, rows: np.ndarray) -> np.ndarray:
    """The gradient of each case's own deviance, from its row [x, y]. In NumPy, since the shape depends on N."""
    ends, k = _ends(layout), layout.predictors
    matrices = _group(layout, layout.entries(theta)[group])
    gradients = np.empty((len(rows), layout.varying))
    patterns, membership = np.unique(np.isnan(rows[:, k:]), axis=0, return_inverse=True)
    for index, gaps in enumerate(patterns):
        cases = membership == index
        data = Statistics(rows[cases, :k], np.nan_to_num(rows[cases, k:]), ~gaps, 1.0)
        block = _block(matrices, data)
        gradients[cases] = (matrices.t.T @ block.kc)[ends.i, ends.j] - block.g[:, ends.i] * block.v[:, ends.j]
    return (ends.factor * gradients) @ layout.basis[group]


def _ends(layout: Layout) -> _Ends:
    target, source = layout.targets[: layout.varying], layout.sources[: layout.varying]
    (targets, i), (sources, j) = np.unique(target, return_inverse=True), np.unique(source, return_inverse=True)
    return _Ends(targets, sources, i, j, np.where(source == target + layout.variables + layout.predictors, 1.0, 2.0))


def _group(layout: Layout, entries: Array) -> _Group:
    xp, ends = entries.__array_namespace__(), _ends(layout)
    p, n, k = layout.observed, layout.variables, layout.predictors
    a, b, s = layout.matrices(entries)
    effects = total_effects(a, layout.depth)
    covariance, means = effects @ s @ effects.T, effects @ b
    v, x, e = np.split(ends.sources, np.searchsorted(ends.sources, [n, n + k]))
    x, e = x - n, e - n - k

    def stack(on_variables: Array, on_predictors: Array = None, on_residuals: Array = None) -> Array:
        """Rows for the three kinds of source. A missing part is zero."""
        parts = zip((on_variables, on_predictors, on_residuals), (v, x, e), strict=True)
        return xp.concat(
            [xp.zeros((len(kind), on_variables.shape[1])) if part is None else part for part, kind in parts]
        )

    with_variables = stack(covariance[v], None, effects.T[e])
    among_sources = stack(with_variables[:, v].T, None, stack(effects[v][:, e]).T)
    return _Group(
        sigma=covariance[:p, :p],
        pi=means[:p],
        t=effects[:p, ends.targets],
        c=with_variables[:, :p].T,
        means=stack(means[v], xp.eye(k)[x]),
        effects=stack(effects[v][:, ends.targets]),
        covariance=among_sources,
    )


def _block(group: _Group, data: Statistics) -> _Block:
    xp, both = group.sigma.__array_namespace__(), data.seen[:, None] * data.seen
    masked = xp.where(both > 0, group.sigma, xp.eye(len(both)))
    k = (np.linalg.inv(masked) if xp is np else invert(masked)[0]) * both
    scaled, mu = (data.y - data.x @ group.pi.T) @ k, data.x @ group.means.T
    return _Block(k @ group.t, k @ group.c, scaled @ group.t, mu + scaled @ group.c, mu)


def _map_groups(
    function: Callable[[_Group, Statistics], Any], layout: Layout, theta: Array, statistics: Statistics
) -> Any:
    """The function's results, with a leading group axis."""

    def of_group(arguments: tuple[Array, Statistics]) -> Any:
        return function(_group(layout, arguments[0]), arguments[1])

    arguments = (layout.entries(theta), statistics)
    if layout.groups > 1:
        return jax.lax.map(of_group, arguments)
    return jax.tree.map(lambda array: array[None], of_group(jax.tree.map(lambda array: array[0], arguments)))
