"""Factor signs. Negating a factor, with its loadings, paths, covariances and mean, implies the same moments."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simstudy.sem.table import Row


class Flip(NamedTuple):
    """One symmetry of the model."""

    factors: tuple[tuple[int, str], ...]  # (group, name) of each factor that is negated
    signs: np.ndarray  # ±1 for each coordinate of θ
    anchors: np.ndarray  # the coordinates that change sign, those that say most about the factor's direction first


def find_flips(
    rows: Sequence[Row], offset: np.ndarray, basis: np.ndarray, latent: Sequence[str], rank: np.ndarray
) -> list[Flip]:
    """A basis of the sign changes that respect every fixed value and constraint, lower-order factors first.

    A set of factors is a bit mask. A row changes sign when an odd number of its two ends do. A row with a fixed
    part must not, and rows that share a coordinate must agree. `rank` orders the coordinates as anchors.
    """
    groups = range(rows[-1].group + 1)
    factors = [(group, name) for name in _lower_orders_first(rows, latent) for group in groups]
    bit = {factor: 1 << index for index, factor in enumerate(factors)}
    ends = [bit.get((row.group, row.entry.lhs), 0) ^ bit.get((row.group, row.entry.rhs), 0) for row in rows]
    users = [np.flatnonzero(column) for column in basis[: len(rows)].T]
    conditions = {ends[r] for r in np.flatnonzero(offset[: len(rows)])}
    conditions |= {ends[shared[0]] ^ ends[r] for shared in users for r in shared}
    masks = list(bit.values())
    for condition in sorted(conditions):
        if broken := [mask for mask in masks if _odd(mask & condition)]:
            masks = [mask ^ broken[-1] if mask in broken else mask for mask in masks if mask != broken[-1]]
    flips = []
    for mask in masks:
        changed = np.array([_odd(mask & ends[shared[0]]) for shared in users], dtype=bool)
        if changed.any():
            anchors = np.flatnonzero(changed)
            # The factors' own loadings come before their loadings on a higher-order factor.
            foreign = [
                not bit.get((rows[users[j][0]].group, rows[users[j][0]].entry.ends[1]), 0) & mask for j in anchors
            ]
            order = np.lexsort((anchors, rank[anchors], foreign))
            flips.append(Flip(tuple(f for f in factors if bit[f] & mask), np.where(changed, -1.0, 1.0), anchors[order]))
    return flips


def align(theta: np.ndarray, flips: Sequence[Flip], direction: np.ndarray | None = None) -> np.ndarray:
    """Flip each vector on the last axis so that it points along `direction`.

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
    below = {f: {row.entry.rhs for row in rows if row.entry[:2] == (f, "=~")} & set(latent) for f in latent}
    order = dict.fromkeys(latent, 0)
    for _ in latent:
        order = {f: max((order[child] + 1 for child in below[f]), default=0) for f in latent}
    return sorted(latent, key=order.__getitem__)
