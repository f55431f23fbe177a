"""A Gibbs sweep over the variables of normal cases, for any rule by which one variable's values move."""

from collections.abc import Callable
from typing import Any

import numpy as np

from simstudy.numerics import Array
from simstudy.numerics.backend import as_one_kernel, jax, jnp


def sweep(precision: Array, residuals: Array, move: Callable[[Array, Array, Array, Any], Array], each: Any) -> Array:
    """The residuals r = y − Πx (variable, case) after each variable has moved in turn, given the others.

    With K = Σ⁻¹, r_j has the SD K_jj^(−½) and the mean r_j − K_j·r / K_jj. `move` gets r_j, that mean and SD, and the
    variable's row of the arrays in `each`.
    """

    def next_variable(residuals: Array, own: tuple[Array, Array, Array, Any]) -> tuple[Array, None]:
        j, row, pivot, rest = own
        moved = move(residuals[j], residuals[j] - row @ residuals / pivot, jax.lax.rsqrt(pivot), rest)
        return jax.lax.dynamic_update_index_in_dim(residuals, moved, j, 0), None

    rows = (jnp.arange(len(precision)), precision, jnp.diag(precision), each)
    return as_one_kernel(lambda first, rows: jax.lax.scan(next_variable, first, rows)[0])(residuals, rows)


def padded_size(count: int) -> int:
    """The count rounded up to one of four sizes in each octave, since each size is compiled anew."""
    step = max(16, 1 << max(count.bit_length() - 3, 0))
    return -(-max(count, 1) // step) * step


def stacked(groups: list[np.ndarray]) -> np.ndarray:
    """The groups' arrays on a new first axis, with the cases on the last axis padded with zeros."""
    size = padded_size(max(own.shape[-1] for own in groups))
    return np.array([np.pad(own, [(0, 0)] * (own.ndim - 1) + [(0, size - own.shape[-1])]) for own in groups])
