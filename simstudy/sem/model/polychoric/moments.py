"""A sample's thresholds, slopes and polychoric matrix, and Γ, which is n times their sampling covariance."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from simstudy.errors import listing
from simstudy.numerics import Array
from simstudy.sem.model.layout import Layout
from simstudy.sem.model.polychoric.margins import Cases, fit_margins
from simstudy.sem.model.polychoric.pairs import LIMIT, case_blocks, fit_pairs
from simstudy.sem.model.sample import Sample


def moment_places(layout: Layout) -> np.ndarray:
    """Where each moment is in the flattened matrix [thresholds, Π, Σ], which has a row for each observed variable.

    An ordered variable has thresholds in place of an intercept and a variance.
    """
    counts, p = layout.thresholds[:, None], layout.observed
    of_pi = (np.arange(layout.predictors) > 0) | (counts == 0)
    of_sigma = np.tri(p, k=-1, dtype=bool) | np.eye(p, dtype=bool) & (counts == 0)
    return np.flatnonzero(np.hstack([np.arange(counts.max()) < counts, of_pi, of_sigma]))


def side_by_side(thresholds: Array, pi: Array, sigma: Array) -> Array:
    """The flattened matrix [thresholds, Π, Σ], over any leading axes."""
    return sigma.__array_namespace__().concat([thresholds, pi, sigma], axis=-1).reshape((*sigma.shape[:-2], -1))


class GroupMoments:
    """One group's estimates of y* | x ~ N(Πx, Σ). An ordered variable has the intercept 0 and the variance 1.

    `remarks` says what is unusual about them, and `obstacle` why some could not be estimated.
    """

    def __init__(self, sample: Sample, group: int) -> None:
        self.layout, self.n, self.names = sample.model.layout, sample.counts[group], np.array(sample.model.observed)
        self.where = f" in group '{sample.model.groups[group]}'" if sample.model.groups[group] else ""
        self.cases = cases = with_half_cases(cases_of(sample, group))
        self.margins = fit_margins(cases)
        self.pairs = list(fit_pairs(cases, self.margins))
        parameters, self.width = self.margins.parameters, self.margins.parameters.shape[1] - cases.x.shape[1]
        self.continuous = cases.thresholds == 0
        self.sd = np.exp(np.where(self.continuous, parameters[:, 1], 0.0))
        self.correlations = np.eye(len(parameters))
        for own in self.pairs:
            self.correlations[own.first, own.second] = self.correlations[own.second, own.first] = own.rho
        self.thresholds = parameters[:, : cases.thresholds.max()] * ~self.continuous[:, None]
        self.pi = np.column_stack([parameters[:, 0] * self.continuous, parameters[:, self.width :]])
        self.sigma = self.correlations * np.outer(self.sd, self.sd)
        self.vector = side_by_side(self.thresholds, self.pi, self.sigma)[moment_places(self.layout)]

    def influences(self) -> Iterator[np.ndarray]:
        """What each case adds to the error of `vector`, times the root of its weight, in blocks (moment, case)."""
        p, own, rows = len(self.sd), self.margins.influence.mT, self._rows
        count, k = self.thresholds.shape[1], self.pi.shape[1]
        for block in case_blocks(self.cases):
            margins, weights = own[..., block], self.cases.weights[block]
            found = np.empty((len(self.vector) + 1, len(weights)))  # the last row takes what is no moment
            found[rows[:, :count]], found[rows[:, count]] = margins[:, :count], margins[:, 0]
            found[rows[:, count + 1 : count + k]] = margins[:, self.width :]
            of_sigma, log_sd = rows[:, count + k :], margins[:, 1] * self.continuous[:, None]
            found[of_sigma[range(p), range(p)]] = 2 * self.sd[:, None] ** 2 * log_sd
            for pairs in self.pairs:
                a, b, change = pairs.first, pairs.second, pairs.influence(block)
                if self.continuous[b].any():
                    change = (change + pairs.rho[:, None] * (log_sd[a] + log_sd[b])) * (self.sd[a] * self.sd[b])[
                        :, None
                    ]
                found[of_sigma[np.maximum(a, b), np.minimum(a, b)]] = change
            yield found[:-1] * np.sqrt(weights)

    @cached_property
    def gamma(self) -> np.ndarray:
        return self.n * sum(block @ block.T for block in self.influences())

    @cached_property
    def _rows(self) -> np.ndarray:
        """The position in `vector` of each entry of [thresholds, Π, Σ], or -1."""
        rows = np.full(self.thresholds.size + self.pi.size + self.sigma.size, -1)
        rows[moment_places(self.layout)] = np.arange(len(self.vector))
        return rows.reshape(len(self.sd), -1)

    @cached_property
    def obstacle(self) -> str:
        if (failed := ~np.isfinite(self.margins.parameters).all(axis=1)).any():
            return f"The predictors separate the categories of {listing(self.names[failed])}{self.where} perfectly."
        values = (self.cases.y[j, self.cases.seen[j]] for j in np.flatnonzero(self.continuous))
        if binary := [name for name, own in zip(self.names[self.continuous], values, strict=True) if len(set(own)) < 3]:
            return (
                f"These have only two values{self.where}, and cannot be modelled as continuous: {listing(binary)}. "
                "Name them in 'ordered' or, if they are predictors, set fixed_x=true."
            )
        seen = self.cases.seen.astype(float)
        if (apart := np.tril(seen @ seen.T < 2)).any():
            return f"Fewer than two cases{self.where} have both variables of {self._named(apart)}."
        return ""

    @cached_property
    def remarks(self) -> list[str]:
        found, extreme = [], np.tril(np.abs(self.correlations) > LIMIT - 1e-4, -1)
        if (lacking := self.cases.seen[:, self.n :].any(axis=1)).any():
            found.append(f"An empty category{self.where} counts as half a case for {listing(self.names[lacking])}.")
        if extreme.any():
            found.append(f"The sample's correlation{self.where} is at its limit for {self._named(extreme)}.")
        if np.linalg.eigvalsh(self.correlations)[0] <= 0:
            found.append(f"The polychoric matrix{self.where} is not positive definite.")
        return found

    def _named(self, pairs: np.ndarray) -> str:
        return listing(f"{self.names[b]}~~{self.names[a]}" for a, b in np.argwhere(pairs))


def polychoric_moments(sample: Sample) -> list[GroupMoments]:
    """The moments of each group, computed once for each sample."""
    if "polychoric" not in sample.memo:
        with np.errstate(all="ignore"):
            sample.memo["polychoric"] = [GroupMoments(sample, group) for group in range(len(sample.groups))]
    return sample.memo["polychoric"]


def cases_of(sample: Sample, group: int) -> Cases:
    model, rows = sample.model, sample.groups[group]
    x, y = np.split(rows, [len(model.predictors)], axis=1)
    seen, y = ~np.isnan(y.T), y.T.copy()
    for j, name in enumerate(model.observed):
        if name in model.categories:
            y[j] = np.searchsorted(model.categories[name], y[j])
    return Cases(x, np.where(seen, y, 0.0), seen, np.ones(len(rows)), model.layout.thresholds)


def with_half_cases(cases: Cases) -> Cases:
    """The cases, with half a case at the predictors' means in each empty category. All thresholds are then finite."""
    categories = np.arange(cases.thresholds.max() + 1)
    is_filled = (np.where(cases.seen, cases.y, -1)[:, None] == categories[:, None]).any(axis=2)
    variable, category = np.nonzero(
        ~is_filled & (categories <= cases.thresholds[:, None]) & (cases.thresholds[:, None] > 0)
    )
    if not len(variable):
        return cases
    seen = np.arange(len(cases.y))[:, None] == variable
    return Cases(
        np.vstack([cases.x, np.tile(cases.x.mean(axis=0), (len(variable), 1))]),
        np.hstack([cases.y, seen * category]),
        np.hstack([cases.seen, seen]),
        np.append(cases.weights, np.full(len(variable), 0.5)),
        cases.thresholds,
    )
