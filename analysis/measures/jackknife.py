"""Monte Carlo errors, by leaving out one replication at a time.

Every measure is a smooth function of means, so all n leave-one-out values come from one subtraction. For a mean the
result is exactly SD/√n. It stays right when the parameters of a set are correlated, or the estimates far from normal.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class JackknifeEstimate(NamedTuple):
    """A measure's value for each target, with its leave-one-out values.

    `values` has the shape (1 + replication, target). Row 0 uses every replication, and row i all but the i-th.
    """

    values: np.ndarray
    used: np.ndarray  # (replication, target): whether the replication contributes

    @property
    def value(self) -> np.ndarray:
        return self.values[0]

    @property
    def n_used(self) -> np.ndarray:
        return self.used.sum(axis=0)

    @property
    def mcse(self) -> np.ndarray:
        """Each target's Monte Carlo SE, √((n − 1)/n · Σ(θ₍ᵢ₎ − θ̄)²), or NaN with fewer than two replications."""
        n = self.n_used
        with np.errstate(invalid="ignore", divide="ignore"):
            shifts = np.where(self.used, self.values[1:] - self.value, 0.0)
            squares = np.einsum("ij,ij->j", shifts, shifts) - shifts.sum(axis=0) ** 2 / n
            error = np.sqrt(np.maximum(squares, 0) * (n - 1) / n)
        return np.where(n < 2, np.nan, np.where(error < 1e-12 * np.abs(self.value), 0.0, error))

    def root(self) -> JackknifeEstimate:
        return JackknifeEstimate(np.sqrt(np.maximum(self.values, 0)), self.used)

    def minus(self, other: JackknifeEstimate) -> JackknifeEstimate:
        return JackknifeEstimate(self.values - other.values, self.used | other.used)

    def take(self, columns: list[int]) -> JackknifeEstimate:
        return JackknifeEstimate(self.values[:, columns], self.used[:, columns])


def mean(terms: np.ndarray, totals: Callable[[np.ndarray], np.ndarray] = np.asarray) -> JackknifeEstimate:
    """The mean of the finite `terms`, which have the shape (replication, column).

    `totals` sums the columns into targets. By default each column is a target.
    """
    present = np.isfinite(terms)
    return ratio(totals(np.where(present, terms, 0.0)), totals(present))


def ratio(sums: np.ndarray, counts: np.ndarray) -> JackknifeEstimate:
    """Σ sums / Σ counts over the replications, for arrays of the shape (replication, target)."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return JackknifeEstimate(_without_each(sums) / _without_each(counts), counts > 0)


def variance_terms(values: np.ndarray) -> np.ndarray:
    """Terms whose mean is each column's variance s², and stays so when any one row is left out.

    They are (n(x − x̄)² − s²)/(n − 2), in the shape (replication, column) of `values`, and NaN if n < 3.
    """
    present = np.isfinite(values)
    n = present.sum(axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        squares = (values - np.where(present, values, 0.0).sum(axis=0) / n) ** 2
        variance = np.where(present, squares, 0.0).sum(axis=0) / (n - 1)
        return np.where(n > 2, (n * squares - variance) / (n - 2), np.nan)


def median_terms(values: np.ndarray) -> np.ndarray:
    """Terms whose mean is each column's median m, and whose standard error is that of m. They are NaN if n < 3.

    Leaving one value out hardly moves a median, so its jackknife fails. The terms are m plus its influence function,
    ± 1/(2f(m)). The density f comes from the spacing of the quantiles ½ ± z/(2√n) (McKean and Schrader, 1984).
    """
    terms = np.full(values.shape, np.nan)
    for j, present in enumerate(np.isfinite(values).T):
        if (n := present.sum()) > 2:
            reach = min(1.96 / (2 * np.sqrt(n)), 0.5)
            low, median, high = np.quantile(column := values[present, j], [0.5 - reach, 0.5, 0.5 + reach])
            signs = np.sign(column - median)
            terms[present, j] = median + (signs - signs.mean()) / (signs.std() or 1) * (high - low) / (4 * reach)
    return terms


def _without_each(rows: np.ndarray) -> np.ndarray:
    """The column sums of all rows, and then of all but each row. Shape (1 + row, column)."""
    found = np.empty((len(rows) + 1, rows.shape[1]))
    found[0] = rows.sum(axis=0)
    np.subtract(found[0], rows, out=found[1:])
    return found
