"""The scores of two responses with the correlation ρ: the derivatives of a case's log-likelihood.

Each function takes the `margins.Margins.terms` of both variables, as (2, pair, case), and ρ (pair, 1). It returns the
score in ρ and, if asked, those in the first and in the second variable's terms.
"""

from functools import cache

import numpy as np
from scipy import special

from simstudy.sem.model.polychoric.margins import FAR, TINY, density, interval_probability

type Scores = tuple[np.ndarray, ...]


def both_ordered(first: np.ndarray, second: np.ndarray, rho: np.ndarray, in_terms: bool) -> Scores:
    """The likelihood is the probability of a rectangle."""
    return tuple(score[..., 0, 0, :, :] for score in on_grid(first, second, rho, in_terms, slice(None)))


def on_grid(first: np.ndarray, second: np.ndarray, rho: np.ndarray, in_terms: bool, finite: slice) -> Scores:
    """`both_ordered` for each rectangle between neighbouring limits, with the leading axes (row, column).

    The limits are on the first axis, and those outside `finite` are infinite. By Plackett's identity ∂Φ₂/∂ρ = φ₂, so
    Φ₂(a, b; ρ) = Φ(a)Φ(b) + ∫ φ₂ dρ from 0, which is smooth in arcsin ρ.
    """
    a, b = first[:, None], second[None]
    squares, cross = (a[finite] ** 2 + b[:, finite] ** 2) / 2, a[finite] * b[:, finite]

    def kernel(sine: np.ndarray) -> np.ndarray:
        return np.exp(np.maximum((cross * sine - squares) / (1 - sine * sine), -FAR * FAR / 2))

    largest, angle, root = np.abs(rho).max(), np.arcsin(rho), np.sqrt(1 - rho * rho)
    nodes, weights = _legendre(8 if largest < 0.75 else 20 if largest < 0.95 else 48)
    excess, joint = np.zeros((2, len(first), len(second), *squares.shape[2:]))
    excess[finite, finite] = sum(w * kernel(np.sin(angle * node)) for node, w in zip(nodes, weights, strict=True))
    joint[finite, finite] = kernel(rho)
    apart = interval_probability(a[:-1], a[1:]) * interval_probability(b[:, :-1], b[:, 1:])
    probability = np.maximum(apart + _boxes(excess) * (angle / (2 * np.pi)), TINY)
    in_rho = _boxes(joint) / (2 * np.pi * root) / probability
    if not in_terms:
        return (in_rho,)
    along_a = density(a) * np.diff(special.ndtr((b - rho * a) / root), axis=1)
    along_b = density(b) * np.diff(special.ndtr((a - rho * b) / root), axis=0)
    in_first, in_second = np.array([-along_a[:-1], along_a[1:]]), np.array([-along_b[:, :-1], along_b[:, 1:]])
    return in_rho, in_first / probability, in_second / probability


def first_ordered(first: np.ndarray, second: np.ndarray, rho: np.ndarray, in_terms: bool) -> Scores:
    """The likelihood is φ(z)/σ times the probability of the category given z."""
    z, root = second[0], np.sqrt(1 - rho * rho)
    limits = (first - rho * z) / root
    in_first = density(limits) * [[[-1]], [[1]]] / (root * interval_probability(*limits))
    in_rho = (in_first * (rho * first - z)).sum(axis=0) / root**2
    return (in_rho, in_first, _with_log_sd(-z - rho * in_first.sum(axis=0))) if in_terms else (in_rho,)


def both_continuous(first: np.ndarray, second: np.ndarray, rho: np.ndarray, in_terms: bool) -> Scores:
    """The likelihood is the bivariate normal density."""
    a, b, rest = first[0], second[0], 1 - rho * rho
    in_a, in_b = (rho * b - a) / rest, (rho * a - b) / rest
    in_rho = rho / rest + in_a * in_b
    return (in_rho, _with_log_sd(in_a), _with_log_sd(in_b)) if in_terms else (in_rho,)


def _with_log_sd(in_z: np.ndarray) -> np.ndarray:
    return np.array([in_z, np.full_like(in_z, -1.0)])


def _boxes(corners: np.ndarray) -> np.ndarray:
    rows = corners[1:] - corners[:-1]
    return rows[:, 1:] - rows[:, :-1]


@cache
def _legendre(count: int) -> tuple[np.ndarray, np.ndarray]:
    return special.roots_sh_legendre(count)
