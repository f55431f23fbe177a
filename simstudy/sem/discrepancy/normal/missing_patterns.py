"""Each missingness pattern's inverse covariance matrix, from the one inverse K of the whole matrix.

Leaving out variable j turns K into K − uuᵀ, with u = K_j/√K_jj, and adds log K_jj to the log-determinant. A pattern's
inverse is never formed: its vectors u are applied to its rows, and added up over the patterns. The work then follows
the number of missing cells.
"""

from math import gcd
from typing import Any, NamedTuple

from simstudy.numerics import Array
from simstudy.numerics.backend import jax, jnp

_LANES = 32  # blocks that go through the loops together. They are sorted, so they have about as many gaps


class Removed(NamedTuple):
    """Sums over the blocks, with w a block's weight and s each of its scaled rows."""

    log_determinant: Array  # Σ w log K_jj
    squares: Array  # Σ w uuᵀ + Σ ssᵀ. The latter is several times faster here than as one product of matrices


def remove_gaps(inverse: Array, gaps: Array, weight: Array, scaled: Array) -> tuple[Removed, Array]:
    """`gaps` is (variable, block). `scaled` is Kr, as (variable, row, block), and returns with each block's own K."""
    size, lanes = len(inverse), gcd(len(weight), _LANES)
    variables = jnp.arange(size)[:, None]

    def of_lanes(removed: Removed, part: tuple[Array, Array, Array]) -> tuple[Removed, Array]:
        gaps, weight, scaled = part

        def remove(step: Any, state: tuple[Array, Array, Removed, Array]) -> tuple[Array, Array, Removed, Array]:
            last, vectors, removed, scaled = state
            j = jnp.where(gaps & (variables > last), variables, size).min(axis=0)
            here = variables == j

            def at_gap(values: Array) -> Array:
                return jnp.where(here, values, 0.0).sum(axis=-2, keepdims=True)

            column = jnp.where(j < size, jnp.take(inverse, j, axis=1, mode="clip"), 0.0)
            column = jax.lax.fori_loop(0, step, lambda t, column: column - vectors[t] * at_gap(vectors[t]), column)
            pivot = jnp.where(j < size, at_gap(column), 1.0)
            u = column * jax.lax.rsqrt(pivot)
            removed = Removed(
                removed.log_determinant + (weight * jnp.log(pivot)).sum(),
                removed.squares + (u[:, None] * (u * weight)).sum(axis=-1),
            )
            return (
                j,
                jax.lax.dynamic_update_index_in_dim(vectors, u, step, 0),
                removed,
                scaled - column * (at_gap(scaled) / pivot),
            )

        state = (jnp.full(lanes, -1), jnp.zeros((size, size, lanes)), removed, scaled)
        _, _, removed, scaled = jax.lax.fori_loop(0, gaps.sum(axis=0).max(), remove, state)
        squares = (scaled[:, :, None] * scaled[:, None]).sum(axis=-1).sum(axis=0)
        return removed._replace(squares=removed.squares + squares), scaled

    def split(array: Array) -> Array:
        return jnp.moveaxis(array.reshape(*array.shape[:-1], -1, lanes), -2, 0)

    parts = (split(gaps), split(weight), split(scaled.swapaxes(0, 1)))
    removed, found = jax.lax.scan(of_lanes, Removed(jnp.zeros(()), jnp.zeros_like(inverse)), parts)
    return removed, found.transpose(2, 1, 0, 3).reshape(scaled.shape)
