"""A parameterization that keeps every draw of the RAM matrix S positive definite.

Each connected block of S is built one column of its Cholesky factor at a time. A free covariance is sampled as a
partial correlation, tanh(u), which can take any value. A covariance that is tied, shrunk or under a prior of its own
is sampled as it is, and the variances rise to make room for it. Only a variance that is fixed, tied or bounded cannot
rise, and a draw in which the covariances do not fit beside it has no density.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from simstudy.numerics import Array
from simstudy.numerics.backend import jax, jnp
from simstudy.numerics.linalg import invert, take
from simstudy.sem.model.layout import Layout


class Block(NamedTuple):
    """A set of variables that covariances connect, in one group."""

    group: int
    entries: np.ndarray  # (variable, variable): the layout's entry at each position, or -1
    sampled: np.ndarray  # (variable, variable): in the lower triangle, the coordinate of θ if it was asked for, or -1


def find_blocks(layout: Layout, sampled: tuple[int, ...]) -> list[Block]:
    """The blocks of two or more variables in each group. `sampled` lists the coordinates to look for.

    A block with a derived variance is left out: the sampler rejects the draws in which it is not positive definite.
    """
    places, blocks = layout.places.s, []
    _, labels = connected_components(places >= 0)
    labels = np.where(layout.beside_derived, labels.max() + 1 + np.arange(len(labels)), labels)
    for group in range(layout.groups):
        coordinate = np.full(len(layout.targets) + 1, -1)
        entry, which = np.nonzero(layout.basis[group][:, list(sampled)])
        coordinate[entry] = np.array(sampled, dtype=int)[which]
        for label in np.flatnonzero(np.bincount(labels) > 1):
            entries = places[np.ix_(labels == label, labels == label)]
            blocks.append(Block(group, entries, np.where(np.tri(len(entries)), coordinate[entries], -1)))
    return blocks


def fill_block(covariance: Array, free: np.ndarray, u: Array, shape: Array) -> tuple[Array, Array]:
    """The block with its `free` covariances set from the partial correlations tanh(u), and the log density of u.

    The density is that of LKJ(shape) on the correlation matrix R: (shape − 1) log|R| + log|∂R/∂u|. The three arrays
    have the shape (variable, variable), and `free` marks positions below the diagonal.
    """
    size = len(free)
    if not free.any():
        return covariance, jnp.where(jnp.isfinite(invert(jax.lax.stop_gradient(covariance))[1]), 0.0, -jnp.inf)
    sd = jnp.sqrt((covariance * np.eye(size)).sum(axis=1))
    units = jnp.outer(sd, sd)
    partial = jnp.tanh(u)

    def add_column(explained: Array, column: Any) -> tuple[Array, Array]:
        here, below, is_free, given, chosen = column
        remaining = jnp.where(here | below, 1 - (explained * np.eye(size)).sum(axis=1), 1.0)
        root = jnp.sqrt(remaining)
        pivot = (root * here).sum()
        values = jnp.where(is_free, chosen * root, jnp.where(below, (given - explained @ here) / pivot, here * pivot))
        jacobian = jnp.where(is_free, pivot * root * (1 - chosen**2), 1.0).prod()
        return explained + jnp.outer(values, values), jnp.log(jacobian) + 2 * (shape - 1) * jnp.log(pivot)

    columns = (np.eye(size, dtype=bool), np.tri(size, k=-1, dtype=bool).T, free.T, covariance / units, partial.T)
    correlation, terms = jax.lax.scan(add_column, jnp.zeros((size, size)), columns, unroll=size <= 4)
    return correlation * units, terms.sum()


def lift_block(
    covariance: Array, free: np.ndarray, u: Array, shape: Array, lifted: np.ndarray
) -> tuple[Array, Array, Array]:
    """Complete a block whose diagonal holds d_i where it is `lifted`. That variance becomes d_i + Σ_{k<i} L_ik².

    L is the Cholesky factor, so the block is positive definite whatever its covariances are, and the Jacobian from d
    to the variances is 1. A `free` covariance is u √(d_i d_j). Returns the block with d still on its diagonal, each
    log(variance / d), and the log density of u under LKJ(shape). The shapes are as in `fill_block`.
    """
    size = len(free)
    own = (covariance * np.eye(size)).sum(axis=1)
    if free.any():
        covariance += jnp.where(free | free.T, (u + u.T) * jnp.sqrt(jnp.outer(own, own)), 0.0)

    def add_column(explained: Array, column: Any) -> tuple[Array, Array]:
        here, below, is_lifted, diagonal, given = column
        shared = (explained * here).sum(axis=1)
        least = (shared * here).sum()
        values = jnp.where(below, given - shared, 0.0)
        return explained + jnp.outer(values, values / jnp.where(is_lifted, diagonal, diagonal - least)), least

    columns = (np.eye(size, dtype=bool), np.tri(size, k=-1, dtype=bool).T, lifted, own, covariance)
    least = jax.lax.scan(add_column, jnp.zeros((size, size)), columns, unroll=size <= 4)[1]
    growth = jnp.where(lifted, jnp.log1p(least / own), 0.0)
    # Each term of log|R| is the log of the share of a variance that the earlier variables leave unexplained.
    log_determinant = (jnp.log(jnp.where(lifted, 1.0, 1 - least / own)) - growth).sum()
    return covariance, growth, (shape - 1) * log_determinant - (free | free.T).sum(axis=1) @ growth / 2


def fill_covariances(
    layout: Layout, sampled: tuple[int, ...], lifted: tuple[int, ...], theta: Array, u: Array, shapes: Array
) -> tuple[Array, Array, Array]:
    """θ with its `sampled` coordinates set from u and its `lifted` variances raised, by the factor exp(growth).

    Returns θ and the growth, both (coordinate,), and the log density of u. u and its LKJ `shapes` are (sampled,).
    """
    entries, density, growth = layout.entries(theta), jnp.array(0.0), jnp.zeros_like(theta)
    position = np.full(layout.size + 1, -1)
    position[list(sampled)] = np.arange(len(sampled))
    for block, raised in zip(find_blocks(layout, sampled), find_blocks(layout, lifted), strict=True):
        free, index, variances = block.sampled >= 0, position[block.sampled], np.diag(raised.sampled)
        shape = shapes[index.max()] if free.any() else 1.0
        given, flat_index = take(entries[block.group], block.entries), np.full(layout.size, -1)
        flat_index[block.sampled[free]] = np.flatnonzero(free)
        if (variances >= 0).any():
            filled, grown, term = lift_block(given, free, take(u, index), shape, variances >= 0)
            place = np.full(layout.size, -1)
            place[variances[variances >= 0]] = np.flatnonzero(variances >= 0)
            growth += take(grown, place)
        else:
            filled, term = fill_block(given, free, take(u, index), shape)
        theta, density = theta + take(filled.ravel(), flat_index), density + term
    return theta * jnp.exp(growth), growth, density
