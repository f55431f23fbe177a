"""The scores of two responses with the correlation ρ: the derivatives of a case's log-likelihood.

Each function takes the `margins.Margins.terms` of both variables, as (2, pair, case). It returns a function
of ρ (pair, 1), which gives the score in ρ and, if asked, those in the first and in the second variable's terms.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy import special

from simstudy.sem.model.polychoric.margins import FAR, TINY, density, interval_probability

type Scores = tuple[np.ndarray, ...]
type Scorer = Callable[[np.ndarray, bool], Scores]


class Rectangles:
    """Two ordered variables, whose likelihood is the probability of a rectangle between neighbouring limits.

    The limits are on the first axis, and those outside `finite` are infinite. By Plackett's identity ∂Φ₂/∂ρ = φ₂, so
    Φ₂(a, b; ρ) = Φ(a)Φ(b) + ∫ φ₂ dρ from 0, which is smooth in arcsin ρ. Each call carries the last one's integral on.
    """

    def __init__(self, first: np.ndarray, second: np.ndarray, finite: slice = slice(None)) -> None:
        self.a, self.b, self.finite = a, b, _ = first[:, None], second[None], finite
        self.squares, self.cross = (a[finite] ** 2 + b[:, finite] ** 2) / 2, a[finite] * b[:, finite]
        self.probability = interval_probability(a[:-1], a[1:]) * interval_probability(b[:, :-1], b[:, 1:])
        self.angle = np.zeros((first.shape[1], 1))

    def __call__(self, rho: np.ndarray, in_terms: bool) -> Scores:
        """The scores of each rectangle, with the axes (row, column, pair, case) last."""
        a, b, root, step = self.a, self.b, np.sqrt(1 - rho * rho), np.arcsin(rho) - self.angle
        # The integrand changes over angles like its cosine, which is small near ρ = ±1.
        reach = np.max(np.abs(step) / np.minimum(root, np.cos(self.angle)))
        nodes, weights = _legendre(1 if reach < 1e-4 else 2 if reach < 0.01 else min(3 + int(5 * reach), 48))
        integral = sum(
            self._kernel(np.sin(self.angle + step * at), w * step) for at, w in zip(nodes, weights, strict=True)
        )
        self.probability, self.angle = self.probability + self._boxes(integral), self.angle + step
        probability = np.maximum(self.probability, TINY)
        in_rho = self._boxes(self._kernel(rho, 1 / root)) / probability
        if not in_terms:
            return (in_rho,)
        along_a = density(a) * np.diff(special.ndtr((b - rho * a) / root), axis=1)
        along_b = density(b) * np.diff(special.ndtr((a - rho * b) / root), axis=0)
        in_first, in_second = np.array([-along_a[:-1], along_a[1:]]), np.array([-along_b[:, :-1], along_b[:, 1:]])
        return in_rho, in_first / probability, in_second / probability

    def _kernel(self, rho: np.ndarray, factor: np.ndarray) -> np.ndarray:
        """factor · √(1 − ρ²) · φ₂ at each finite corner."""
        found = self.cross * rho
        found -= self.squares
        found *= 1 / (1 - rho * rho)
        np.exp(np.maximum(found, -FAR * FAR / 2, out=found), out=found)
        found *= factor / (2 * np.pi)
        return found

    def _boxes(self, values: np.ndarray) -> np.ndarray:
        """Each rectangle's alternating sum of the values at its corners. An infinite corner has none."""
        corners = values
        if self.finite != slice(None):
            corners = np.zeros((len(values) + 2, len(values) + 2, *values.shape[2:]))
            corners[self.finite, self.finite] = values
        rows = corners[1:] - corners[:-1]
        return rows[:, 1:] - rows[:, :-1]


def both_ordered(first: np.ndarray, second: np.ndarray) -> Scorer:
    rectangles = Rectangles(first, second)
    return lambda rho, in_terms: tuple(score[..., 0, 0, :, :] for score in rectangles(rho, in_terms))


def first_ordered(first: np.ndarray, second: np.ndarray) -> Scorer:
    """The likelihood is φ(z)/σ times the probability of the category given z."""

    def scores(rho: np.ndarray, in_terms: bool) -> Scores:
        z, root = second[0], np.sqrt(1 - rho * rho)
        limits = (first - rho * z) / root
        in_first = density(limits) * [[[-1]], [[1]]] / (root * interval_probability(*limits))
        in_rho = (in_first * (rho * first - z)).sum(axis=0) / root**2
        return (in_rho, in_first, _with_log_sd(-z - rho * in_first.sum(axis=0))) if in_terms else (in_rho,)

    return scores


def both_continuous(first: np.ndarray, second: np.ndarray) -> Scorer:
    """The likelihood is the bivariate normal density."""

    def scores(rho: np.ndarray, in_terms: bool) -> Scores:
        a, b, rest = first[0], second[0], 1 - rho * rho
        in_a, in_b = (rho * b - a) / rest, (rho * a - b) / rest
        in_rho = rho / rest + in_a * in_b
        return (in_rho, _with_log_sd(in_a), _with_log_sd(in_b)) if in_terms else (in_rho,)

    return scores


def _with_log_sd(in_z: np.ndarray) -> np.ndarray:
    return np.array([in_z, np.full_like(in_z, -1.0)])


@cache
def _legendre(count: int) -> tuple[np.ndarray, np.ndarray]:
    return special.roots_sh_legendre(count)
