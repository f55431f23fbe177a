"""Factor signs. Negating a factor, with its loadings, paths, covariances and mean, implies the same moments."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simstudy.sem.syntax.table import Row


class Flip(NamedTuple):
    """A change in the signs of some factors that leaves the model as it is."""

    signs: np.ndarray  # (coordinate,): the ±1 that multiplies θ
    anchors: np.ndarray  # indices of the coordinates that show the direction: the loadings, unpenalized ones first


def find_flips(
    rows: Sequence[Row],
    offset: np.ndarray,
    basis: np.ndarray,
    latent: Sequence[str],
    pinned: Sequence[int],
    shrunk: np.ndarray,
    fused: Sequence[Sequence[int]],
) -> list[Flip]:
    """A basis of the sign changes that respect every constraint and keep the `pinned` coordinates, lower orders first.

    A set of factors is a bit mask. A row changes sign when an odd number of its two ends do. A row with a fixed
    part must not, and rows that share a coordinate or are `fused` must agree.
    """
    groups = range(rows[-1].group + 1)
    factors = [(group, name) for name in _lower_orders_first(rows, latent) for group in groups]
    bit = {factor: 1 << index for index, factor in enumerate(factors)}
    ends = [bit.get((row.group, row.entry.ends[0]), 0) ^ bit.get((row.group, row.entry.ends[1]), 0) for row in rows]
    users = [np.flatnonzero(column) for column in basis[: len(rows)].T]
    conditions = {ends[r] for r in np.flatnonzero(offset[: len(rows)])}
    conditions |= {ends[shared[0]] ^ ends[r] for shared in (*users, *fused) for r in shared}
    conditions |= {ends[users[j][0]] for j in pinned}
    masks = list(bit.values())
    for condition in sorted(conditions):
        if broken := [mask for mask in masks if _odd(mask & condition)]:
            masks = [mask ^ broken[-1] if mask in broken else mask for mask in masks if mask != broken[-1]]
    flips, owners = [], [rows[int(shared[0])] for shared in users]
    for mask in masks:
        changed = np.array([_odd(mask & ends[shared[0]]) for shared in users], dtype=bool)
        is_own = [row.entry.op == "=~" and bit[row.group, row.entry.lhs] & mask > 0 for row in owners]
        anchors = np.flatnonzero(changed & is_own if (changed & is_own).any() else changed)
        if len(anchors):
            flips.append(Flip(np.where(changed, -1.0, 1.0), anchors[np.argsort(shrunk[anchors], kind="stable")]))
    return flips


def align(theta: np.ndarray, flips: Sequence[Flip], direction: np.ndarray | None = None) -> np.ndarray:
    """θ (..., coordinate) with each factor's sign chosen so that its loadings point along `direction` (coordinate,).

    Where `direction` says nothing of a factor, its first non-zero loading becomes positive.
    """
    for flip in flips:
        values = theta[..., flip.anchors]
        first = np.take_along_axis(values, np.argmax(values != 0, axis=-1)[..., None], axis=-1)[..., 0]
        score = np.zeros_like(first) if direction is None else values @ direction[flip.anchors]
        theta = np.where((np.where(score == 0, first, score) < 0)[..., None], theta * flip.signs, theta)
    return theta + 0.0  # turns −0 into 0


def _odd(mask: int) -> bool:
    return mask.bit_count() % 2 == 1


def _lower_orders_first(rows: Sequence[Row], latent: Sequence[str]) -> list[str]:
    """The factors, sorted so that each comes after those that are its indicators."""
    below = {f: {row.entry.rhs for row in rows if row.entry[:2] == (f, "=~")} & set(latent) for f in latent}
    order = dict.fromkeys(latent, 0)
    for _ in latent:
        order = {f: max((order[child] + 1 for child in below[f]), default=0) for f in latent}
    return sorted(latent, key=order.__getitem__)
