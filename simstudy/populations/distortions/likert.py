"""Likert items: normal variables cut at thresholds, and scored 1 to K."""

import dataclasses
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import pairwise
from typing import Annotated

import numpy as np
import pydantic
from scipy import special

from simstudy.errors import InputError, suggest
from simstudy.numerics.definiteness import correlation
from simstudy.populations.structure import Structure, Thresholds
from simstudy.schema import Count, Names, Reals, schema

_TERMS = 400  # of a series in ρ^k, which leaves under 1e-6 up to a correlation of .98


@schema
class Likert:
    """The `likert` settings. Thresholds are z-scores of the first group; `categories` alone divides ±2.5 equally.

    `thresholds` is one list, or has lists under the keys ITEM and ITEM@GROUP, which may hold wildcards.
    """

    categories: Annotated[Count, pydantic.Field(ge=2, le=101)] | None = None
    thresholds: Reals | dict[str, Reals] | None = None
    variables: Names | None = None
    shared: bool | None = None  # whether the items have one scale. By default the waves of a growth curve do

    def __post_init__(self) -> None:
        if not self.thresholds and self.categories is None:
            raise ValueError("give the number of categories, or the thresholds")
        if isinstance(own := self.thresholds, tuple) and own and self.categories not in (None, len(own) + 1):
            raise ValueError(f"{self.categories} categories do not go with {len(own)} thresholds")
        for cuts in own.values() if isinstance(own, dict) else filter(None, [own]):
            if not 0 < len(cuts) <= 100 or any(low >= high for low, high in pairwise(cuts)) or max(map(abs, cuts)) > 5:
                raise ValueError("the thresholds must increase, and lie within 5 standard deviations of the mean")

    def cuts(self, item: str, group: str) -> np.ndarray:
        """One item's thresholds in one group, which are none if the settings leave it continuous."""
        own = self.thresholds
        if isinstance(own, dict):
            keys = sorted((key for key in own if _covers(key, item, group)), key=_specificity)
            own = own[keys[-1]] if keys else None
        return np.array(own or np.linspace(-2.5, 2.5, (self.categories or 0) + 1)[1:-1])

    def raw_thresholds(
        self, first: Structure, covariance: np.ndarray, items: Sequence[str], groups: Sequence[str]
    ) -> list[Thresholds]:
        """Each group's thresholds, from the first group's structure and the `covariance` of its observed variables."""
        for key in self.thresholds if isinstance(self.thresholds, dict) else ():
            if not any(_covers(key, item, group) for item in items for group in groups):
                raise InputError(f"likert.thresholds names '{key}', which is no item in a group. {suggest(key, items)}")
        mean, variance = first.means[: first.observed].copy(), np.diag(covariance).copy()
        columns = {item: first.names.index(item) for item in items}
        for waves in _growth_curves(first) if self.shared is None else [list(columns.values())] * self.shared:
            mean[waves], variance[waves] = mean[waves].mean(), variance[waves].mean() + mean[waves].var()
        return [
            {
                item: mean[j] + np.sqrt(variance[j]) * z
                for item, j in columns.items()
                if len(z := self.cuts(item, group))
            }
            for group in groups
        ]


def _covers(key: str, item: str, group: str) -> bool:
    pattern, at, own = key.partition("@")
    return fnmatchcase(item, pattern.strip() or "*") and (not at or own.strip() == group)


def _specificity(key: str) -> tuple[bool, bool]:
    """A key that names its group outranks one that does not, and then one that spells out its item."""
    pattern, at, _ = key.partition("@")
    return bool(at), bool(pattern) and not set(pattern) & set("*?[")


def _growth_curves(structure: Structure) -> Iterator[np.ndarray]:
    """The waves of each growth curve: three or more variables that load 1 on a factor, and alone load on another."""
    loadings = structure.paths[: structure.observed, structure.observed :].T
    for own in loadings:
        within = [other for other in loadings if np.count_nonzero(other) > 1 and not other[own == 0].any()]
        if np.count_nonzero(own) >= 3 and np.isin(own, (0, 1)).all() and len(within) > 1:
            yield np.flatnonzero(own)


@dataclasses.dataclass(frozen=True, eq=False)
class Scoring:
    """The thresholds at which some of one group's variables are cut into the scores 1 to K."""

    columns: np.ndarray  # the variables that are cut
    thresholds: np.ndarray  # (column, threshold), in those variables' own units, and padded with infinity

    @classmethod
    def of(cls, structure: Structure) -> Scoring:
        columns = np.flatnonzero([name in structure.thresholds for name in structure.names])
        thresholds = np.full((len(columns), max(map(len, structure.thresholds.values()))), np.inf)
        for row, column in zip(thresholds, columns, strict=True):
            own = structure.thresholds[structure.names[column]]
            row[: len(own)] = own
        return cls(columns, thresholds)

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

    def only(self, chosen: np.ndarray) -> Scoring:
        """The scoring of the variables in a mask (variable,). The others keep their latent responses."""
        return Scoring(self.columns[chosen[self.columns]], self.thresholds[chosen[self.columns]])

    def in_scores(self, structures: list[Structure], covariance: np.ndarray) -> list[Structure]:
        """Each group's structure, with the scores in place of the variables that are cut.

        Each variable is replaced by the regression of its score on it, and that regression's error is added to its
        residual. One regression, from the first group and its `covariance`, serves all, so what is invariant stays so.
        This is the first group's scoring. Where a later group has other thresholds, they move its intercept.
        """
        first = structures[0]
        mean, sd = first.means[: first.observed], np.sqrt(np.diag(covariance))
        score_mean, score_covariance = self.moments(mean, covariance)
        slope, shift, error = np.ones(len(first.names)), np.zeros(len(first.names)), np.zeros(len(first.names))
        slope[self.columns] = _density(self._standard(mean, sd)).sum(axis=1) / sd[self.columns]
        own = slope[: first.observed]
        shift[self.columns] = (score_mean - own * mean)[self.columns]
        error[self.columns] = (np.diag(score_covariance) - (own * sd) ** 2)[self.columns]
        scored = []
        for structure in structures:
            moved = np.zeros_like(shift)
            theirs = Scoring.of(structure).only(np.isin(np.arange(first.observed), self.columns))
            moved[self.columns] = special.ndtr(-theirs._standard(mean, sd)).sum(axis=1)
            moved[self.columns] -= special.ndtr(-self._standard(mean, sd)).sum(axis=1)
            scored.append(structure.transformed(np.diag(slope), shift + moved))
        return [dataclasses.replace(structure, residuals=structure.residuals + np.diag(error)) for structure in scored]

    def _standard(self, mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
        return ((self.thresholds - mean[self.columns, None]) / sd[self.columns, None]).clip(-40, 40)


def _density(z: np.ndarray) -> np.ndarray:
    return np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
