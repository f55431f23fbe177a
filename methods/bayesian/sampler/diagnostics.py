"""Rank-normalized split R-hat, and bulk and tail ESS (Vehtari, Gelman, Simpson, Carpenter and Bürkner, 2021).

ArviZ computes the same one parameter at a time, which takes longer than our sampling. The tests compare the two.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import fft, special


class Diagnostics(NamedTuple):
    rhat: np.ndarray
    ess_bulk: np.ndarray
    ess_tail: np.ndarray


def diagnose(values: np.ndarray) -> Diagnostics:
    """From draws with shape (parameter, chain, draw)."""
    parameters, chains, length = values.shape
    half = length // 2
    if length % 2:
        values = np.delete(values, half, axis=2)
    rows = values.reshape(parameters, -1)
    # A few parameters at a time stay in the processor's cache.
    step = max(1, 32_000 // rows.shape[1])
    with np.errstate(all="ignore"):
        parts = [_diagnose(rows[first : first + step], 2 * chains) for first in range(0, parameters, step)]
    return Diagnostics(*map(np.concatenate, zip(*parts, strict=True)))


def quantiles(ordered: np.ndarray, probabilities: list[float]) -> np.ndarray:
    """Quantiles of rows that are sorted already, with the probabilities on the first axis."""
    place = np.array(probabilities) * (ordered.shape[1] - 1)
    below, above = ordered[:, np.floor(place).astype(int)], ordered[:, np.ceil(place).astype(int)]
    return (below + (above - below) * (place % 1)).T


def _diagnose(rows: np.ndarray, chains: int) -> Diagnostics:
    low, median, high = quantiles(np.sort(rows), [0.05, 0.5, 0.95])[..., None]
    scores, folded = _normal_scores(rows), _normal_scores(np.abs(rows - median))
    rhat = _rhat(np.stack([scores, folded]).reshape(2, len(rows), chains, -1)).max(axis=0)
    bulk, *tails = _ess(np.stack([scores, rows <= low, rows <= high]).reshape(3, len(rows), chains, -1))
    return Diagnostics(rhat, bulk, np.minimum(*tails))


def _normal_scores(rows: np.ndarray) -> np.ndarray:
    """Blom's scores. Equal draws, which a chain that stays put gives, share their mean rank."""
    order, size = np.argsort(rows), rows.shape[1]
    scores, table = np.empty_like(rows), _score_table(size)
    for row, out, ranked in zip(rows, scores, order, strict=True):
        out[ranked], ordered = table[::2], row[ranked]
        if len(tied := np.flatnonzero(ordered[1:] == ordered[:-1])):
            values = ordered[tied]
            shared = table[ordered.searchsorted(values) + ordered.searchsorted(values, side="right") - 1]
            out[ranked[tied]] = out[ranked[tied + 1]] = shared
    return scores


@lru_cache(maxsize=8)
def _score_table(size: int) -> np.ndarray:
    """For the ranks 1, 1.5, 2, ..., size."""
    return special.ndtri((np.linspace(1, size, 2 * size - 1) - 3 / 8) / (size + 1 / 4))


def _rhat(x: np.ndarray) -> np.ndarray:
    n, means = x.shape[-1], x.mean(axis=-1)
    within = (np.vecdot(x, x) - n * means**2).mean(axis=-1) / (n - 1)
    return np.sqrt((n - 1) / n + means.var(axis=-1, ddof=1) / within)


def _ess(x: np.ndarray) -> np.ndarray:
    """Geyer's initial monotone sequence, on autocorrelations that include the variance between chains."""
    chains, n = x.shape[-2:]
    means = x.mean(axis=-1)
    size = fft.next_fast_len(2 * n, real=True)
    spectrum = fft.rfft(x - means[..., None], size)
    covariance = fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(axis=-2), size)[..., :n] / n
    total = covariance[..., :1] + means.var(axis=-1, ddof=1, keepdims=True)
    rho = 1 - (covariance[..., :1] * n / (n - 1) - covariance) / total
    rho[..., 0] = 1
    last = 2 * ((n - 1) // 2)
    pairs = rho[..., 0:last:2] + rho[..., 1:last:2]
    kept = np.logical_and.accumulate(pairs > 0, axis=-1)
    kept[..., -1] = False
    following = np.take_along_axis(rho, 2 * kept.sum(axis=-1, keepdims=True), axis=-1)[..., 0]
    time = 2 * (np.minimum.accumulate(pairs, axis=-1) * kept).sum(axis=-1) - 1 + np.maximum(following, 0)
    return chains * n / np.maximum(time, 1 / np.log10(chains * n))
