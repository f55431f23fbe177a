"""Likert items: normal variables cut at thresholds, and scored 1 to K."""

import dataclasses
from itertools import pairwise
from typing import Annotated

import numpy as np
import pydantic
from scipy import special

from simstudy.numerics.definiteness import correlation
from simstudy.populations.structure import Structure
from simstudy.schema import Count, Names, Reals, schema

_TERMS = 400  # of a series in ρ^k, which leaves under 1e-6 up to a correlation of .98


@schema
class Likert:
    """The `likert` settings. Thresholds are z-scores of the first group; `categories` alone divides ±2.5 equally."""

    categories: Annotated[Count, pydantic.Field(ge=2, le=101)] | None = None
    thresholds: Reals | None = None
    variables: Names | None = None

    def __post_init__(self) -> None:
        if not self.thresholds and self.categories is None:
            raise ValueError("give the number of categories, or the thresholds")
        if self.thresholds and self.categories not in (None, len(self.thresholds) + 1):
            raise ValueError(f"{self.categories} categories do not go with {len(self.thresholds)} thresholds")
        if any(low >= high for low, high in pairwise(self.cuts)) or np.abs(self.cuts).max() > 5:
            raise ValueError("the thresholds must increase, and lie within 5 standard deviations of the mean")

    @property
    def cuts(self) -> np.ndarray:
        return np.array(self.thresholds or np.linspace(-2.5, 2.5, (self.categories or 0) + 1)[1:-1])


@dataclasses.dataclass(frozen=True, eq=False)
class Scoring:
    """The thresholds at which some of a population's variables are cut into the scores 1 to K."""

    columns: np.ndarray  # the variables that are cut
    thresholds: np.ndarray  # (column, threshold), in those variables' own units

    def apply(self, data: np.ndarray) -> None:
        """Replace the variables by their scores, in place. `data` has the shape (case, variable)."""
        for column, thresholds in zip(self.columns, self.thresholds, strict=True):
            data[:, column] = 1 + np.searchsorted(thresholds, data[:, column])

    def moments(self, mean: np.ndarray, covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The means (p,) and covariances (p, p) after scoring, from those of the normal variables.

        The covariance of two scores is Σ_k a_k a'_k ρ^k, where a and a' are their coefficients in the normalized
        Hermite polynomials, and ρ is the correlation of the normal variables.
        """
        sd, rho = np.sqrt(np.diag(covariance)), correlation(covariance)
        cuts = self._standard(mean, sd)
        result, power = np.zeros_like(rho), np.ones_like(rho)
        before, hermite = np.zeros_like(cuts), _density(cuts)
        for k in range(1, _TERMS):
            coefficients = sd * (k == 1)
            coefficients[self.columns] = hermite.sum(axis=1) / np.sqrt(k)
            power *= rho
            result += np.outer(coefficients, coefficients) * power
            before, hermite = hermite, (cuts * hermite - np.sqrt(k - 1) * before) / np.sqrt(k)
        above, mean = special.ndtr(-cuts), mean.copy()
        mean[self.columns] = 1 + above.sum(axis=1)
        result[self.columns, self.columns] = above @ (2 * np.arange(cuts.shape[1]) + 1) - above.sum(axis=1) ** 2
        return mean, result

    def in_scores(self, structures: list[Structure], covariance: np.ndarray) -> list[Structure]:
        """Each group's structure, with the scores in place of the variables that are cut.

        Each variable is replaced by the regression of its score on it, and that regression's error is added to its
        residual. One regression, from the first group and its `covariance`, serves all, so what is invariant stays so.
        """
        first = structures[0]
        mean, sd = first.means[: first.observed], np.sqrt(np.diag(covariance))
        score_mean, score_covariance = self.moments(mean, covariance)
        slope, shift, error = np.ones(len(first.names)), np.zeros(len(first.names)), np.zeros(len(first.names))
        slope[self.columns] = _density(self._standard(mean, sd)).sum(axis=1) / sd[self.columns]
        own = slope[: first.observed]
        shift[self.columns] = (score_mean - own * mean)[self.columns]
        error[self.columns] = (np.diag(score_covariance) - (own * sd) ** 2)[self.columns]
        scored = [structure.transformed(np.diag(slope), shift) for structure in structures]
        return [dataclasses.replace(structure, residuals=structure.residuals + np.diag(error)) for structure in scored]

    def _standard(self, mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
        return (self.thresholds - mean[self.columns, None]) / sd[self.columns, None]


def _density(z: np.ndarray) -> np.ndarray:
    return np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
