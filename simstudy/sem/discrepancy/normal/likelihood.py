"""The normal likelihood of any model, with its gradient and Hessian in closed form.

The mean deviance is D = Σ_blocks [w·log|Σ| + Σ_rows rᵀKr], with r = y − Πx, K = Σ⁻¹ over the values present, and w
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
from simstudy.numerics.backend import jax, jnp, map_rows
from simstudy.numerics.linalg import invert, product
from simstudy.sem.discrepancy.normal.missing_patterns import sweep_missing
from simstudy.sem.model.layout import Layout, total_effects
from simstudy.sem.model.sufficient_statistics import Statistics


class _GroupMatrices(NamedTuple):
    """One group's matrices, cut down to the targets and sources that free entries use."""

    sigma: Array  # (observed, observed): Σ
    pi: Array  # (observed, predictor): Π
    t: Array  # (observed, target): T, the targets' total effects on y
    c: Array  # (observed, source): the covariances of y with the sources
    means: Array  # (source, predictor): the sources' regression on x
    effects: Array  # (source, target): E
    covariance: Array  # (source, source): given x alone


class _BlockTerms(NamedTuple):
    """The terms of the derivatives that depend on one block's rows and missingness pattern."""

    kt: Array  # (observed, target): KT
    kc: Array  # (observed, source): Kc
    g: Array  # (row, target): TᵀKr
    v: Array  # (row, source): v̂
    mu: Array  # (row, source): the part of v̂ that the predictors give


class _FreeEntries(NamedTuple):
    """The variables that the free entries of the RAM matrices join."""

    targets: np.ndarray  # (target,): the distinct rows of those entries
    sources: np.ndarray  # (source,): their distinct columns, counted as in `Layout.sources`
    i: np.ndarray  # (free entry,): its position in `targets`
    j: np.ndarray  # (free entry,): its position in `sources`
    factor: np.ndarray  # (free entry,): 2, or 1 for a variance


def in_moments(pi: Array, sigma: Array, data: Statistics) -> tuple[Array, Array, Array]:
    """One group's part of D, with ∂D/∂Σ = Σ (wK − Krrᵀ K) and −½ ∂D/∂Π = Σ Krxᵀ.

    All blocks are taken at once, on the last axis. Σ is inverted once, over the variables that any block has.
    """
    p, (blocks, height, k) = len(sigma), data.x.shape
    x, seen, share = data.x.T.reshape(k, height * blocks), data.seen.T, data.weight.sum()
    shared = seen.max(axis=1)
    both = shared[:, None] * shared
    inverse, log_determinant = invert(jnp.where(both > 0, sigma, jnp.eye(p)))
    inverse, residuals = inverse * both, data.y.T.reshape(p, -1) - product(pi, x)
    deviance, on_sigma, scaled = share * log_determinant, share * inverse, product(inverse, residuals)
    if blocks == 1:
        deviance += (scaled * residuals).sum()
        on_sigma -= product(scaled, scaled.T)
    else:
        swept, scaled = sweep_missing(inverse, seen < shared[:, None], data.weight, scaled.reshape(p, -1, blocks))
        scaled = scaled.reshape(p, -1)
        # Imputing the missing values' expectations gives a sum of squares, which rounding cannot make too small.
        filled = jnp.where(jnp.tile(seen, height) > 0, residuals, product(sigma, scaled))
        deviance += swept.log_determinant + (product(inverse, filled) * filled).sum()
        on_sigma -= swept.squares
    return deviance, on_sigma, product(scaled, x.T)


def deviance_and_gradient(layout: Layout, theta: Array, statistics: Statistics) -> tuple[Array, Array]:
    """The mean deviance D, and ∂D/∂θ with the shape (coordinate,)."""
    free = _free_entries(layout)

    def of_group(group: _GroupMatrices, data: Statistics) -> tuple[Array, Array]:
        """One group's part of D, and its G with the shape (target, source)."""
        deviance, on_sigma, on_pi = in_moments(group.pi, group.sigma, data)
        return deviance, product(group.t.T, product(on_sigma, group.c) - product(on_pi, group.means.T))

    deviance, half = _map_groups(of_group, layout, theta, statistics)
    gradient = free.factor * half[:, free.i, free.j]
    return deviance.sum(), gradient[0] if layout.is_direct else jnp.einsum("ge,geq->q", gradient, layout.basis)


def hessian(layout: Layout, theta: Array, statistics: Statistics, observed: Array) -> Array:
    """∂²D/∂θ∂θᵀ with the shape (coordinate, coordinate): expected if `observed` is 0, and observed if it is 1."""
    free = _free_entries(layout)
    i, j = free.i, free.j

    def of_block(group: _GroupMatrices, data: Statistics) -> Array:
        """One block's part of the bracket in the module's formula, with the shape (free entry, free entry)."""
        block, w = _block_terms(group, data), data.weight
        p, q, explained = group.t.T @ block.kt, group.t.T @ block.kc, group.c.T @ block.kc
        y = jnp.where(observed, block.v.T @ block.v, w * explained + block.mu.T @ block.mu)
        g = observed * (w * q - block.g.T @ block.v)
        m = observed * (w * p - block.g.T @ block.g)
        n, v = group.effects.T - q, group.covariance - explained
        q, g, n = q[i][:, j], g[i][:, j], n[i][:, j]
        return w * q * q.T + n * g.T + g * n.T + p[i][:, i] * y[j][:, j] + m[i][:, i] * v[j][:, j]

    def of_group(group: _GroupMatrices, data: Statistics) -> Array:
        """The sum of `of_block` over a group's blocks, taken one at a time so that those of weight 0 are skipped."""

        def add(index: Any, total: Array) -> Array:
            return total + of_block(group, jax.tree.map(lambda array: array[index], data))

        zero = jnp.zeros((layout.varying, layout.varying))
        return add(0, zero) if len(data.weight) == 1 else jax.lax.fori_loop(0, (data.weight > 0).sum(), add, zero)

    blocks = _map_groups(of_group, layout, theta, statistics) * np.outer(free.factor, free.factor) / 2
    if layout.is_direct:
        return blocks[0]
    return jnp.einsum("gep,geq->pq", layout.basis, blocks @ layout.basis)


def case_gradients(layout: Layout, theta: np.ndarray, group: int, rows: np.ndarray) -> np.ndarray:
    """The gradient in θ of each case's own deviance log|Σ| + rᵀKr, with the shape (case, coordinate).

    `rows` holds one group's [x, y], with NaN for missing values. This is in NumPy, since the shape depends on N.
    """
    free, k = _free_entries(layout), layout.predictors
    matrices = _group_matrices(layout, layout.entries(theta)[group])
    gradients = np.empty((len(rows), layout.varying))
    patterns, membership = np.unique(np.isnan(rows[:, k:]), axis=0, return_inverse=True)
    for index, missing in enumerate(patterns):
        cases = membership == index
        data = Statistics(rows[cases, :k], np.nan_to_num(rows[cases, k:]), ~missing, 1.0)
        block = _block_terms(matrices, data)
        gradients[cases] = (matrices.t.T @ block.kc)[free.i, free.j] - block.g[:, free.i] * block.v[:, free.j]
    return (free.factor * gradients) @ layout.basis[group]


def _free_entries(layout: Layout) -> _FreeEntries:
    target, source = layout.targets[: layout.varying], layout.sources[: layout.varying]
    (targets, i), (sources, j) = np.unique(target, return_inverse=True), np.unique(source, return_inverse=True)
    return _FreeEntries(
        targets, sources, i, j, np.where(source == target + layout.variables + layout.predictors, 1.0, 2.0)
    )


def _group_matrices(layout: Layout, entries: Array) -> _GroupMatrices:
    """One group's matrices, from the values of its entries with the shape (entry,)."""
    xp, free = entries.__array_namespace__(), _free_entries(layout)
    p, n, k = layout.observed, layout.variables, layout.predictors
    a, b, s = layout.matrices(entries)
    effects = total_effects(a, layout.depth)
    covariance, means = effects @ s @ effects.T, effects @ b
    v, x, e = np.split(free.sources, np.searchsorted(free.sources, [n, n + k]))
    x, e = x - n, e - n - k

    def stack(on_variables: Array, on_predictors: Array = None, on_residuals: Array = None) -> Array:
        """One matrix with the rows for variables, predictors and residuals in turn. A part that is None is zero."""
        parts = zip((on_variables, on_predictors, on_residuals), (v, x, e), strict=True)
        return xp.concat(
            [xp.zeros((len(kind), on_variables.shape[1])) if part is None else part for part, kind in parts]
        )

    with_variables = stack(covariance[v], None, effects.T[e])
    among_sources = stack(with_variables[:, v].T, None, stack(effects[v][:, e]).T)
    return _GroupMatrices(
        sigma=covariance[:p, :p],
        pi=means[:p],
        t=effects[:p, free.targets],
        c=with_variables[:, :p].T,
        means=stack(means[v], xp.eye(k)[x]),
        effects=stack(effects[v][:, free.targets]),
        covariance=among_sources,
    )


def _block_terms(group: _GroupMatrices, data: Statistics) -> _BlockTerms:
    xp, both = group.sigma.__array_namespace__(), data.seen[:, None] * data.seen
    masked = xp.where(both > 0, group.sigma, xp.eye(len(both)))
    k = (np.linalg.inv(masked) if xp is np else invert(masked)[0]) * both
    scaled, mu = (data.y - data.x @ group.pi.T) @ k, data.x @ group.means.T
    return _BlockTerms(k @ group.t, k @ group.c, scaled @ group.t, mu + scaled @ group.c, mu)


def _map_groups(
    function: Callable[[_GroupMatrices, Statistics], Any], layout: Layout, theta: Array, statistics: Statistics
) -> Any:
    """The results of `function` on each group's matrices and statistics, stacked on a leading group axis."""

    return map_rows(lambda own, data: function(_group_matrices(layout, own), data), layout.entries(theta), statistics)
