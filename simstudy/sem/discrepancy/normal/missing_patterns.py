"""Each missingness pattern's inverse covariance matrix, by sweeping the one inverse K of the whole matrix.

Sweeping out variable j turns K into K − uuᵀ, with u = K_j/√K_jj, and adds log K_jj to log|Σ|. A pattern's inverse is
never formed: its vectors u are applied to its rows, and added up over the patterns. The work is then proportional to
the number of missing values in the patterns.
"""

from functools import partial
from math import gcd
from typing import Any, NamedTuple

from simstudy.numerics import Array
from simstudy.numerics.backend import as_one_kernel, jax, jnp

_BATCH_SIZE = 128  # blocks that are swept together. They are sorted, so they lack about equally many variables


class SweepSums(NamedTuple):
    """Sums over the blocks and their swept variables, with w a block's weight and s = Kr for each of its rows."""

    log_determinant: Array  # (): Σ w log K_jj
    squares: Array  # (variable, variable): Σ w uuᵀ + Σ ssᵀ


def sweep_missing(inverse: Array, missing: Array, weight: Array, scaled: Array) -> tuple[SweepSums, Array]:
    """Sweep each block's missing variables out of K. Returns the sums, and Kr under each block's own K.

    `inverse` is K (variable, variable), `missing` is a mask (variable, block), and `weight` is w (block,). `scaled` is
    Kr under the whole K. It has the shape (variable, row, block), as the second result does.
    """
    size, batch_size = len(inverse), gcd(len(weight), _BATCH_SIZE)
    variables = jnp.arange(size)[:, None]

    def of_batch(sums: SweepSums, part: tuple[Array, Array, Array]) -> tuple[SweepSums, Array]:
        missing, weight, scaled = part

        def sweep_next(
            step: Any, state: tuple[Array, Array, SweepSums, Array]
        ) -> tuple[Array, Array, SweepSums, Array]:
            """Sweep out each block's next missing variable j. A block that has none left stays as it is."""
            last, vectors, sums, scaled = state
            j = jnp.where(missing & (variables > last), variables, size).min(axis=0)
            here = variables == j

            def at_pivot(values: Array) -> Array:
                return jnp.where(here, values, 0.0).sum(axis=-2, keepdims=True)

            column = jnp.where(j < size, jnp.take(inverse, j, axis=1, mode="clip"), 0.0)
            column = jax.lax.fori_loop(0, step, lambda t, column: column - vectors[t] * at_pivot(vectors[t]), column)
            pivot = jnp.where(j < size, at_pivot(column), 1.0)
            u = column * jax.lax.rsqrt(pivot)
            sums = SweepSums(
                sums.log_determinant + (weight * jnp.log(pivot)).sum(),
                sums.squares + u @ (u * weight).T,
            )
            return (
                j,
                jax.lax.dynamic_update_index_in_dim(vectors, u, step, 0),
                sums,
                scaled - column * (at_pivot(scaled) / pivot),
            )

        state = (jnp.full(batch_size, -1), jnp.zeros((size, size, batch_size)), sums, scaled)
        _, _, sums, scaled = jax.lax.fori_loop(0, missing.sum(axis=0).max(), sweep_next, state)
        squares = (scaled @ scaled.mT).sum(axis=0)
        return sums._replace(squares=sums.squares + squares), scaled

    def split(array: Array) -> Array:
        return jnp.moveaxis(array.reshape(*array.shape[:-1], -1, batch_size), -2, 0)

    parts = (split(missing), split(weight), split(scaled.swapaxes(0, 1)))
    sums, found = as_one_kernel(partial(jax.lax.scan, of_batch))(
        SweepSums(jnp.zeros(()), jnp.zeros_like(inverse)), parts
    )
    return sums, found.transpose(2, 1, 0, 3).reshape(scaled.shape)
