"""Small linear algebra that XLA can compile into the loop around it (see `backend`)."""

from typing import Any

import numpy as np

from simstudy.numerics import Array
from simstudy.numerics.backend import as_one_kernel, jax, jnp

_FUSED = 10_000  # the most multiplications in a product that is written as a sum
_UNROLLED = 4  # the largest matrix whose sweeps are written out
_SWEPT = 32  # beyond this size LAPACK is faster, even though it splits the loop around it


def product(left: Array, right: Array) -> Array:
    """`left @ right`. XLA hands a product of matrices to a library, so a small one is written as a sum instead."""
    if isinstance(right, np.ndarray) or left.size * right.shape[-1] > _FUSED or 1 in (left.shape[-2], right.shape[-1]):
        return left @ right
    return (left[..., :, None, :] * right.mT[..., None, :, :]).sum(axis=-1)


def take(values: Array, index: np.ndarray) -> Array:
    """`values[..., index]`, with 0 where the index is -1. Its gradient is a gather too, and not a scatter."""
    if isinstance(values, np.ndarray):
        return np.where(index >= 0, values[..., index], 0.0)
    if not (index >= 0).any():
        return jnp.zeros((*values.shape[:-1], *index.shape))
    flat = index.ravel()
    if flat[0] >= 0 and (np.diff(flat) == 1).all():
        return values[..., flat[0] : flat[-1] + 1].reshape((*values.shape[:-1], *index.shape))
    uses = np.bincount(flat[flat >= 0], minlength=values.shape[-1])
    inverse = np.full((uses.max(), values.shape[-1]), -1)
    for source in np.flatnonzero(uses):
        inverse[: uses[source], source] = np.flatnonzero(flat == source)

    def backward(_: None, cotangent: Array) -> tuple[Array]:
        cotangent = cotangent.reshape((*values.shape[:-1], -1))
        return (sum(_gather(cotangent, row) for row in inverse),)

    function: Any = jax.custom_vjp(lambda x: _gather(x, index))
    function.defvjp(lambda x: (_gather(x, index), None), backward)
    return function(values)


def _gather(values: Array, index: np.ndarray) -> Array:
    taken = jnp.take(values, np.maximum(index, 0), axis=-1, mode="clip")
    return taken if (index >= 0).all() else jnp.where(index >= 0, taken, 0.0)


def apply(matrices: Array, columns: Array) -> Array:
    """Each block's matrix (i, j, block) times each of its columns (j, row, block)."""
    if matrices.shape[-1] == 1:
        return product(matrices[..., 0], columns[..., 0])[..., None]
    return (matrices[:, :, None] * columns).sum(axis=1)


@jax.custom_jvp
def invert(matrix: Array) -> tuple[Array, Array]:
    """The inverse of symmetric matrices, and a log-determinant that is finite only if they are positive definite.

    The matrix is on the first two axes. A further axis comes last, where the processor's vector units run along it.
    """
    size = len(matrix)
    if size > _SWEPT:
        root = jnp.linalg.cholesky(jnp.moveaxis(matrix, (0, 1), (-2, -1)))
        half = jax.scipy.linalg.solve_triangular(root, jnp.broadcast_to(jnp.eye(size), root.shape), lower=True)
        log_determinant = 2 * jnp.log(jnp.diagonal(root, axis1=-2, axis2=-1)).sum(axis=-1)
        return jnp.moveaxis(half.mT @ half, (-2, -1), (0, 1)), log_determinant

    def sweep(k: Any, state: tuple[Array, Array]) -> tuple[Array, Array]:
        swept, log_determinant = state
        here = jnp.arange(size).reshape(-1, *[1] * (matrix.ndim - 2)) == k
        pivot = swept[k, k]
        row = jnp.where(here, -1.0, swept[k])
        rest = jnp.where(here[:, None] | here, 0.0, swept)
        return rest - row[:, None] * (row * (1 / pivot)), log_determinant + jnp.log(pivot)

    state = (matrix, jnp.zeros(matrix.shape[2:]))
    if size <= _UNROLLED:
        for k in range(size):
            state = sweep(k, state)
    else:
        state = as_one_kernel(lambda first: jax.lax.fori_loop(0, size, sweep, first))(state)
    return -state[0], state[1]


@invert.defjvp
def _invert_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    inverse, log_determinant = invert(primals[0])
    (change,) = tangents
    times = product if inverse.ndim == 2 else apply
    return (inverse, log_determinant), (-times(times(inverse, change), inverse), (inverse * change).sum(axis=(0, 1)))
