"""The scale c and origin d that an analysis model gives each factor: its factor is c·(f + d) for the population's f.

Both have the shape (group, variable), in the order of `Model.positions`. `plain` holds each table row's value on
the population's own scale, with NaN where it has none.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property

import numpy as np

from simstudy.sem.model.compiled import Model

Factor = tuple[int, int]  # group and variable


class Identification:
    def __init__(self, model: Model, plain: np.ndarray) -> None:
        self.model, self.plain, self.fixed = model, plain, model.fixed_values
        self.target, self.source = model.positions
        self.group = np.array([row.group for row in model.rows])
        self.is_loading = np.array([row.entry.op == "=~" for row in model.rows])
        self.is_intercept = np.array([row.entry.op == "~1" for row in model.rows])
        self.scale = np.ones((len(model.groups), len(model.columns) + len(model.latent)))
        self.latent = len(model.observed) + np.arange(len(model.latent))
        self.scale[:, self.latent] = np.nan
        pending = [(group, int(v)) for group in range(len(model.groups)) for v in self.latent]
        rules = (self._by_anchor, self._by_constraint, self._by_fixed_path, self._by_tie)
        while any(self._settle_one(rule, pending) for rule in rules):
            pass

    def _settle_one(self, rule: Callable[[Factor], list[float]], pending: list[Factor]) -> bool:
        """Anchors that contradict each other, or that are 0 in the population, leave a factor without a scale."""
        for factor in pending:
            if scales := [scale for scale in rule(factor) if not np.isnan(scale)]:
                usable = np.isfinite(scales[0]) and scales[0] != 0 and np.allclose(scales, scales[0], 1e-9, 0)
                self.scale[factor] = scales[0] if usable else np.nan
                pending.remove(factor)
                return True
        return False

    def _values(self, factor: Factor | None = None) -> np.ndarray:
        """The rows under the scales known so far, and a scale of 1 for `factor`."""
        scale = self.scale.copy()
        if factor is not None:
            scale[factor] = 1
        return self.plain * self.model.units(scale)[: len(self.plain)]

    def _rows(self, factor: Factor) -> np.ndarray:
        touches = (self.target == factor[1]) | (self.source == factor[1])
        return np.flatnonzero(touches & (self.group == factor[0]) & ~self.is_intercept)

    def _solve(self, factor: Factor, rows: np.ndarray, wanted: np.ndarray) -> list[float]:
        """For each row, the factor's scale that gives it the wanted value."""
        power = (self.target[rows] == factor[1]) + (self.source[rows] == factor[1]) * (2 * self.model.in_s[rows] - 1)
        with np.errstate(all="ignore"):
            return list((wanted / self._values(factor)[rows]) ** (1 / power))

    def _fixed_rows(self, factor: Factor) -> np.ndarray:
        rows = self._rows(factor)
        return rows[np.nan_to_num(self.fixed[rows]) != 0]

    def _by_anchor(self, factor: Factor) -> list[float]:
        """Markers, and a fixed variance. Only a marker has a say in the sign."""
        rows = self._fixed_rows(factor)
        markers = rows[self.is_loading[rows] & (self.source[rows] == factor[1])]
        variance = rows[self.target[rows] == self.source[rows]]
        scales = [scale for scale in self._solve(factor, markers, self.fixed[markers]) if not np.isnan(scale)]
        sign = np.sign(scales[0]) if scales else 1
        return scales + [sign * scale for scale in self._solve(factor, variance, self.fixed[variance])]

    def _by_constraint(self, factor: Factor) -> list[float]:
        """Effects coding: the loadings λ obey n·λ = n·offset, for a direction n that θ cannot move them in."""
        rows = self._rows(factor)
        rows = rows[self.is_loading[rows] & (self.source[rows] == factor[1]) & np.isnan(self.fixed[rows])]
        offset = self.model.map.offset[rows]
        normal = self.model.immovable(rows) @ offset
        return [(normal @ self._values(factor)[rows]) / (normal @ offset)] if abs(normal @ offset) > 1e-9 else []

    def _by_fixed_path(self, factor: Factor) -> list[float]:
        rows = self._fixed_rows(factor)
        return self._solve(factor, rows, self.fixed[rows])

    def _by_tie(self, factor: Factor) -> list[float]:
        """The scale at which the ties hold. Where there is none, the factor inherits that of its partner."""
        own, values = set(self._rows(factor)), self._values()
        pairs = [(r, other) for r, other in self.ties if r in own and self.plain[r] and np.nan_to_num(values[other])]
        if not pairs:
            return []
        loadings = [(r, other) for r, other in pairs if self.is_loading[r] and self.source[r] == factor[1]]
        rows, others = np.array(loadings or pairs).T
        scales = self._solve(factor, rows, values[others])
        if np.allclose(scales, scales[0], 1e-9, 0):
            return scales
        ends = self.source if self.source[rows[0]] == factor[1] else self.target
        return [self.scale[self.group[others[0]], ends[others[0]]]]

    @cached_property
    def ties(self) -> list[tuple[int, int]]:
        """Pairs of free rows, in both orders, that are equal or whose difference is penalized."""
        linear, size = self.model.map, len(self.plain) // len(self.model.groups)
        differenced, alike = set(linear.differenced), defaultdict(list)
        for r in np.flatnonzero(np.isnan(self.fixed)).tolist():
            first = r % size if r in differenced else r
            used = np.flatnonzero(linear.basis[first])
            alike[linear.offset[first], *used, *linear.basis[first, used]].append(r)
        return [(r, other) for rows in alike.values() for r in rows for other in rows if r != other]

    def intercepts(self, paths: np.ndarray) -> np.ndarray:
        """The intercept rows once the origins are settled, from each group's A. NaN where an origin stays open.

        They are `base + slopes @ d`. Each kind of condition settles what the earlier kinds left open.
        """
        rows = np.flatnonzero(self.is_intercept)
        group, target = self.group[rows], self.target[rows]
        unit = np.nan_to_num(self.scale[group, target], nan=1.0)
        slopes = np.zeros((len(rows), len(paths), len(self.latent)))
        slopes[np.arange(len(rows)), group] = (np.eye(paths.shape[1]) - paths)[group, target][:, self.latent]
        slopes, base = unit[:, None] * slopes.reshape(len(rows), -1), unit * self.plain[rows]
        origin, open_ = np.zeros(slopes.shape[1]), np.eye(slopes.shape[1])
        for matrix, gap in self._conditions(rows, base, slopes):
            origin, open_ = _settle_origins(matrix, gap, origin, open_)
        undecided = (np.abs(slopes @ open_) > 1e-9 * np.abs(slopes).sum(axis=1, keepdims=True)).any(axis=1)
        return np.where(undecided, np.nan, (base + slopes @ origin) / unit)

    def _conditions(
        self, rows: np.ndarray, base: np.ndarray, slopes: np.ndarray
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Equations `matrix @ d = gap`: fixed factor means, fixed intercepts, constraints, ties, and inheritance."""
        fixed, of_factor = self.fixed[rows], np.isin(self.target[rows], self.latent)
        found = [(slopes[chosen], (fixed - base)[chosen]) for chosen in (of_factor, ~of_factor)]
        for group in range(len(self.model.groups)):
            chosen = (self.group[rows] == group) & np.isnan(fixed) & ~np.isnan(base)
            normals = self.model.immovable(rows[chosen])
            found.append((normals @ slopes[chosen], normals @ (self.model.map.offset[rows] - base)[chosen]))
        place = {r: position for position, r in enumerate(rows)}
        pairs = [(place[a], place[b]) for a, b in self.ties if a in place and b in place]
        if pairs := [(a, b) for a, b in pairs if slopes[a].any() and slopes[b].any()]:
            first, second = np.array(pairs).T
            main = np.eye(slopes.shape[1])[np.abs(slopes).argmax(axis=1)]
            found.append((slopes[first] - slopes[second], base[second] - base[first]))
            found.append((main[first] - main[second], np.zeros(len(pairs))))
        return found


def _settle_origins(
    matrix: np.ndarray, gap: np.ndarray, origin: np.ndarray, open_: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Move `origin` within the directions that `open_` projects on. Equations that cannot all hold are left out."""
    reach, gap = matrix @ open_, gap - matrix @ origin
    usable = ~np.isnan(gap) & (np.abs(reach).sum(axis=1) > 1e-9 * np.abs(matrix).sum(axis=1))
    reach, gap = reach[usable], gap[usable]
    holds = np.abs(reach @ np.linalg.pinv(reach, 1e-10) @ gap - gap) <= 1e-9 * np.abs(gap).max(initial=1e-3)
    inverse = np.linalg.pinv(reach[holds], 1e-10)
    return origin + inverse @ gap[holds], open_ - inverse @ reach[holds]
