"""Sufficient statistics, which make a fit's cost independent of N.

The cases of one group and missingness pattern are replaced by a few rows with the same cross-products (the R of a QR
decomposition). That needs no inverse, so predictors may outnumber cases.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simstudy.numerics import Array


class Statistics(NamedTuple):
    """Blocks of rows that share a missingness pattern, divided by √N. The leading axes are (group, block)."""

    x: Array  # (row, predictor)
    y: Array  # (row, observed), 0 where missing
    seen: Array  # (observed,): 1 for a variable that is present, and 0 for one that is missing
    weight: Array  # (): the block's share of the N cases, which is 0 for a block that only pads the array


def summarize(groups: Sequence[np.ndarray], observed: int, counts: Sequence[int]) -> Statistics:
    """The statistics of each group's rows [x, y], which stand for `counts` cases. y is the last `observed` columns."""
    width, total = groups[0].shape[1], sum(counts)
    patterns = [_patterns(rows, observed, count) for rows, count in zip(groups, counts, strict=True)]
    whole = max(map(len, patterns))
    single = max(sum(len(rows) for rows, _, _ in group) for group in patterns)
    # With many rare patterns a block is one row, and otherwise a whole pattern.
    height = width if whole * width <= 3 * single or whole == 1 else 1
    blocks = _padded_size(whole if height == width else single)
    data = np.zeros((len(groups), blocks, height, width))
    seen, weight = np.ones((len(groups), blocks, observed)), np.zeros((len(groups), blocks))
    for g, group in enumerate(patterns):
        start = 0
        for rows, mask, count in group:
            span = slice(start, start + (1 if height == width else len(rows)))
            pieces = rows.reshape(span.stop - start, -1, width)
            data[g, span, : pieces.shape[1]] = pieces / np.sqrt(total)
            seen[g, span], weight[g, span] = mask, count / total / len(pieces)
            start = span.stop
    return Statistics(data[..., : width - observed], data[..., width - observed :], seen, weight)


def _patterns(rows: np.ndarray, observed: int, count: int) -> list[tuple[np.ndarray, np.ndarray, float]]:
    """For each missingness pattern: its reduced rows, a mask of the variables present, and its number of cases.

    The patterns with the most missing variables come first.
    """
    missing = np.isnan(rows[:, -observed:])
    if not missing.any():
        return [(_reduce(rows), np.ones(observed), count)]
    keys = np.packbits(missing, axis=1)
    order = np.lexsort([*keys.T, -missing.sum(axis=1)])
    breaks = np.flatnonzero((keys[order][1:] != keys[order][:-1]).any(axis=1)) + 1
    filled = np.nan_to_num(rows)
    return [(_reduce(filled[cases]), ~missing[cases[0]], len(cases)) for cases in np.split(order, breaks)]


def _reduce(rows: np.ndarray) -> np.ndarray:
    """A matrix R with no more rows than columns, and with RᵀR = XᵀX for the given rows X."""
    if len(rows) > (step := max(1000, 8 * rows.shape[1])):  # a slice that stays in the processor's cache
        return _reduce(np.vstack([_reduce(rows[first : first + step]) for first in range(0, len(rows), step)]))
    return np.asarray(np.linalg.qr(rows, mode="r")) if len(rows) > rows.shape[1] else rows


def _padded_size(blocks: int) -> int:
    """The number of blocks rounded up to 1, 2, 4, 8, 16, 24, 32, 48, 64, 96, ..., since each size is compiled anew."""
    power = 1 << (blocks - 1).bit_length()
    return 3 * power // 4 if blocks > 16 and 3 * power // 4 >= blocks else power
