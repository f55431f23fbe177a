"""Factor rotation by gradient projection (Jennrich, 2001, 2002), from many starts at once.

A rotation T turns the factors f into Tᵀf, with the correlations Φ = TᵀT, and the loadings A into Λ = AT⁻ᵀ. A criterion
takes loadings (..., item, factor), and returns its value Q (...) and the gradient G = ∂Q/∂Λ.
"""

from collections.abc import Callable

import numpy as np

type Criterion = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

_STEPS = 2000
_SCREENING, _TOLERANCE = 1e-3, 1e-7  # of the projected gradient: for all starts, and then for the best


def geomin(loadings: np.ndarray, epsilon: float) -> tuple[np.ndarray, np.ndarray]:
    """Q = Σ_i Π_j (λ_ij² + ε)^(1/m), for m factors."""
    squares, m = loadings**2 + epsilon, loadings.shape[-1]
    means = np.exp(np.log(squares) @ np.full((m, 1), 1 / m))
    return means.sum(axis=(-2, -1)), 2 / m * loadings / squares * means


def quartimin(loadings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Q = ¼ Σ_i Σ_{j≠k} λ_ij² λ_ik²."""
    others = loadings**2 @ (1 - np.eye(loadings.shape[-1]))
    return (loadings**2 * others).sum(axis=(-2, -1)) / 4, loadings * others


def varimax(loadings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Q = −¼ Σ_ij (λ_ij² − the mean of factor j's squares)², with each item's loadings at length 1 (Kaiser).

    An orthogonal rotation keeps those lengths, so G takes them as given.
    """
    lengths = np.linalg.norm(loadings, axis=-1, keepdims=True)
    centred = (squares := (loadings / lengths) ** 2) - squares.mean(axis=-2, keepdims=True)
    return -(centred**2).sum(axis=(-2, -1)) / 4, -loadings * centred / lengths**2


def target(loadings: np.ndarray, zeros: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Q = Σ λ_ij² over the loadings in the mask `zeros`."""
    return (zeros * loadings**2).sum(axis=(-2, -1)), 2 * zeros * loadings


def best_rotation(loadings: np.ndarray, criterion: Criterion, oblique: bool, starts: int) -> np.ndarray | None:
    """The T with the lowest Q, from the identity and from random rotations. None if that run does not converge."""
    m = loadings.shape[1]
    random = np.linalg.qr(np.random.default_rng(0).standard_normal((starts, m, m))).Q
    random[0] = np.eye(m)
    with np.errstate(all="ignore"):
        rotations, values, _ = _descend(loadings, criterion, oblique, random, _SCREENING)
        (best,), _, (size,) = _descend(loadings, criterion, oblique, rotations[[np.nanargmin(values)]], _TOLERANCE)
    return best if size < 100 * _TOLERANCE else None


def stationarity(loadings: np.ndarray, correlations: np.ndarray, criterion: Criterion, oblique: bool) -> np.ndarray:
    """The terms (..., condition) that are 0 at a rotated solution (Jennrich, 1973).

    They are the off-diagonal entries of ΛᵀGΦ⁻¹ if it is oblique, and else the asymmetry of ΛᵀG.
    """
    m, product = loadings.shape[-1], loadings.mT @ criterion(loadings)[1]
    if oblique:
        return (product @ np.linalg.inv(correlations))[..., ~np.eye(m, dtype=bool)]
    return (product - product.mT)[..., np.tri(m, k=-1, dtype=bool)]


def _descend(
    loadings: np.ndarray, criterion: Criterion, oblique: bool, rotations: np.ndarray, tolerance: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each start's T, Q and the size of its projected gradient. Step lengths are Barzilai and Borwein's."""

    def measure(t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if not oblique:
            value, gradient = criterion(loadings @ t)
            inner = t.mT @ loadings.T @ gradient
            return value, t @ (inner - inner.mT) / 2
        inverse = np.linalg.inv(t)
        value, gradient = criterion(rotated := loadings @ inverse.mT)
        slope = -(rotated.mT @ gradient @ inverse).mT
        return value, slope - t * (t * slope).sum(axis=-2, keepdims=True)

    def inner(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return (a * b).sum(axis=(-2, -1))

    (values, slopes), lengths = measure(rotations), np.full(len(rotations), 0.1)
    for _ in range(_STEPS):
        if not len(open_ := np.flatnonzero((inner(slopes, slopes) > tolerance**2) & (lengths > 1e-12))):
            break
        t, slope, length = rotations[open_], slopes[open_], lengths[open_]
        trial = t - length[:, None, None] * slope
        if oblique:
            trial /= np.sqrt((trial**2).sum(axis=-2, keepdims=True))
        else:
            trial = np.matmul(*np.linalg.svd(trial)[::2])
        value, new_slope = measure(trial)
        better = value < values[open_] - 1e-4 * length * inner(slope, slope) + 1e-14
        curved = inner(trial - t, new_slope - slope)
        proposed = np.where(curved > 0, curved / inner(new_slope - slope, new_slope - slope), 2 * length)
        lengths[open_] = np.where(better, proposed, length / 4)
        moved = open_[better]
        rotations[moved], values[moved], slopes[moved] = trial[better], value[better], new_slope[better]
    return rotations, values, np.sqrt(inner(slopes, slopes))
