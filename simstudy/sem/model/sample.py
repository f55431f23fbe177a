"""A sample as the methods see it: the cases of each group, in the model's column order."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from simstudy.errors import InputError, listing
from simstudy.numerics.definiteness import correlation, degenerate
from simstudy.sem.model.compiled import Model
from simstudy.sem.model.sufficient_statistics import Statistics, summarize


class Sample:
    """The data for one model. `groups` holds a matrix (case, column) for each group, with NaN for missing values.

    When only moments are known, the rows are a few stand-ins whose cross-products about their mean are those of the
    `counts` real cases.
    """

    def __init__(
        self, model: Model, groups: Sequence[np.ndarray], counts: Sequence[int] | None = None, dropped: int = 0
    ) -> None:
        self.model, self.groups, self.dropped = model, tuple(groups), dropped
        self.has_cases = counts is None
        self.counts = np.array([len(rows) for rows in groups] if counts is None else counts)
        self.n = int(self.counts.sum())
        self.complete = not any(np.isnan(rows).any() for rows in groups)
        self.memo: dict[Any, Any] = {}  # work that several methods can share

    @classmethod
    def from_columns(
        cls, model: Model, columns: Mapping[str, np.ndarray], membership: np.ndarray | None = None
    ) -> Sample:
        """A checked sample of the cases that the model's missing-data rule keeps.

        Each column has the shape (case,). So has `membership`, which is each case's position in `model.groups`, or -1.
        """
        data = np.array([columns[name] for name in model.columns], dtype=float).T
        missing, k = np.isnan(data), len(model.predictors)
        listwise = model.analysis.missing == "listwise"
        usable = ~missing.any(axis=1) if listwise else ~missing[:, :k].any(axis=1) & ~missing[:, k:].all(axis=1)
        membership = np.zeros(len(data), dtype=int) if membership is None else membership
        members = [usable & (membership == g) for g in range(len(model.groups))]
        groups = [data if cases.all() else data[cases] for cases in members]
        sample = cls(model, groups, dropped=len(data) - sum(map(len, groups)))
        sample.check()
        return sample

    @classmethod
    def from_moments(
        cls, model: Model, means: Sequence[np.ndarray], covariances: Sequence[np.ndarray], counts: Sequence[int]
    ) -> Sample:
        """A sample from each group's means and covariance matrix (divided by N), in the order of `model.columns`."""
        groups = []
        for mean, covariance, count in zip(means, covariances, counts, strict=True):
            sd = np.sqrt(np.diag(covariance))
            values, vectors = np.linalg.eigh(covariance / np.outer(sd, sd))
            half = (vectors * np.sqrt(np.maximum(values, 0) * count / 2)).T * sd
            groups.append(mean + np.vstack([half, -half]))
        return cls(model, groups, counts)

    def subset(self, keep: Sequence[np.ndarray]) -> Sample:
        """A sample of the cases that `keep` indexes in each group."""
        self.require_cases("Splitting the sample")
        return Sample(self.model, [rows[index] for rows, index in zip(self.groups, keep, strict=True)])

    def require_cases(self, purpose: str) -> None:
        if not self.has_cases:
            raise InputError(f"{purpose} needs the cases, and a covariance matrix does not hold them.")

    @cached_property
    def means(self) -> np.ndarray:
        """The means over the available cases, with the shape (group, column)."""
        return np.array([rows.mean(axis=0) if self.complete else np.nanmean(rows, axis=0) for rows in self.groups])

    @cached_property
    def covariances(self) -> np.ndarray:
        """The covariances, divided by N, as (group, column, column). With missing values only variances are exact."""
        found = []
        for rows, mean, count in zip(self.groups, self.means, self.counts, strict=True):
            centred = rows - mean if self.complete else np.nan_to_num(rows - mean)
            available = np.sqrt(count - np.isnan(rows).sum(axis=0))
            found.append(centred.T @ centred / np.outer(available, available))
        return np.array(found)

    def design(self, centres: np.ndarray | None = None) -> list[np.ndarray]:
        """Each group's rows [x, y]. With a mean structure, the first column is the constant.

        Without one the rows are centred, at `centres` (group, column) or else at their own means.
        """
        if not self.model.meanstructure:
            return [
                rows - mean for rows, mean in zip(self.groups, self.means if centres is None else centres, strict=True)
            ]
        if self.has_cases:
            return [np.column_stack([np.ones(len(rows)), rows]) for rows in self.groups]
        return [
            np.vstack([np.sqrt(count) * np.append(1, mean), np.pad(rows - mean, ((0, 0), (1, 0)))])
            for rows, mean, count in zip(self.groups, self.means, self.counts, strict=True)
        ]

    @cached_property
    def statistics(self) -> Statistics:
        return self.statistics_about(None)

    def statistics_about(self, centres: np.ndarray | None) -> Statistics:
        """The sufficient statistics of `design(centres)`. Held-out cases are centred at the training cases' means."""
        return summarize(self.design(centres), len(self.model.observed), list(self.counts))

    @cached_property
    def is_singular(self) -> bool:
        """Whether some group has too few cases for its covariance matrix to have full rank."""
        return bool((self.counts <= len(self.model.columns)).any())

    def joint_moments(self, pi: np.ndarray, sigma: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The means (group, k + v) and covariances (group, k + v, k + v) of the k predictors x and the variables v.

        They follow from v | x ~ N(Πx, Σ) and the sample's own moments of x. Π has the shape (group, v, predictor), and
        Σ (group, v, v). Without a mean structure the means are zero.
        """
        k, constant = len(self.model.predictors), int(self.model.meanstructure)
        slopes = np.empty((len(pi), k + pi.shape[1], k))
        slopes[:, :k], slopes[:, k:] = np.eye(k), pi[..., constant:]
        covariance = slopes @ self.covariances[:, :k, :k] @ slopes.mT
        covariance[:, k:, k:] += sigma
        means = constant * (slopes @ self.means[:, :k, None])[..., 0]
        means[:, k:] += pi[..., :constant].sum(axis=-1)
        return means, covariance

    def check(self) -> None:
        """Refuse data on which no method could give a meaningful answer."""
        names = np.array(self.model.columns)
        for label, rows in zip(self.model.groups, self.groups, strict=True):
            where = f" in group '{label}'" if label else ""
            if len(rows) < 3:
                raise InputError(f"Only {len(rows)} cases can be used{where}, and a fit needs at least 3.")
            if (infinite := np.isinf(rows).any(axis=0)).any():
                raise InputError(f"Infinite values{where} in: {listing(names[infinite])}.")
            if (constant := ~(np.fmax.reduce(rows) > np.fmin.reduce(rows))).any():
                raise InputError(f"These columns are constant or empty{where}: {listing(names[constant])}.")
        for label, covariance, count in zip(self.model.groups, self.covariances, self.counts, strict=True):
            if len(redundant := _redundant(covariance, count)):
                where = f" in group '{label}'" if label else ""
                raise InputError(
                    f"These columns are copies or exact combinations of one another{where}: "
                    f"{listing(names[redundant])}. Remove one of them from the model."
                )


def _redundant(covariance: np.ndarray, count: int) -> np.ndarray:
    """The indices of the columns in an exact linear relation. With no more cases than columns, only pairs are found."""
    if count <= len(covariance):
        return np.flatnonzero((np.abs(correlation(covariance)) > 1 - 1e-12).sum(axis=0) > 1)
    return degenerate(covariance, 1e-12)
