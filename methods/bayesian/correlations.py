"""Keeps every draw of the RAM matrix S positive definite.

Each connected block of S is built one column of its Cholesky factor at a time. A free covariance is sampled as a
partial correlation, tanh(u), which can take any value. A covariance that is fixed, tied or penalized is given, and
a draw in which it does not fit has no density.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from simstudy.sem.backend import jax, jnp
from simstudy.sem.layout import Array, Layout
from simstudy.sem.linalg import invert, take


class Block(NamedTuple):
    group: int
    entries: np.ndarray  # the layout's entry in each cell, or -1
    sampled: np.ndarray  # below the diagonal, the coordinate of θ that is sampled as a correlation, or -1


def find_blocks(layout: Layout, sampled: tuple[int, ...]) -> list[Block]:
    """The blocks of two or more variables in each group. `sampled` lists the coordinates that are correlations."""
    places, blocks = layout.places.s, []
    _, labels = connected_components(places >= 0)
    for group in range(layout.groups):
        coordinate = np.full(len(layout.targets) + 1, -1)
        entry, which = np.nonzero(layout.basis[group][:, list(sampled)])
        coordinate[entry] = np.array(sampled, dtype=int)[which]
        for label in np.flatnonzero(np.bincount(labels) > 1):
            entries = places[np.ix_(labels == label, labels == label)]
            blocks.append(Block(group, entries, np.where(np.tri(len(entries), k=-1), coordinate[entries], -1)))
    return blocks


def fill_block(covariance: Array, free: np.ndarray, u: Array, shape: Array) -> tuple[Array, Array]:
    """Complete a block, and give the log density of u under LKJ(shape): (shape − 1) log|R| + log|∂R/∂u|."""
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


def fill_covariances(
    layout: Layout, sampled: tuple[int, ...], theta: Array, u: Array, shapes: Array
) -> tuple[Array, Array]:
    """θ with its `sampled` coordinates set from u, and their log density. `shapes` has each one's LKJ shape."""
    entries, density = layout.entries(theta), jnp.array(0.0)
    position = np.full(layout.size + 1, -1)
    position[list(sampled)] = np.arange(len(sampled))
    for block in find_blocks(layout, sampled):
        free, index = block.sampled >= 0, position[block.sampled]
        shape = shapes[index.max()] if free.any() else 1.0
        filled, term = fill_block(take(entries[block.group], block.entries), free, take(u, index), shape)
        cell = np.full(layout.size, -1)
        cell[block.sampled[free]] = np.flatnonzero(free)
        theta, density = theta + take(filled.ravel(), cell), density + term
    return theta, density
