"""The scale c and origin d that an analysis model gives each factor: its factor is c·(f + d) for the population's f.

The latent response of an ordered variable gets a scale and an origin in the same way.

Both have the shape (group, variable), in the order of `Model.positions`. `unscaled` holds the value of each row of the
parameter table on the population's own scale, with NaN where it has none.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from itertools import product

import numpy as np

from simstudy.sem.model.compiled import Model

Factor = tuple[int, int]  # group and variable


class Identification:
    """Finds each factor's `scale` from the constraints that identify it, which is NaN where they give it none.

    Each `_by_` method returns the scales that one kind of constraint implies for a factor.
    """

    def __init__(self, model: Model, unscaled: np.ndarray) -> None:
        self.model, self.unscaled, self.fixed = model, unscaled, model.fixed_values
        self.target, self.source = model.positions
        self.group = np.array([row.group for row in model.rows])
        self.is_loading = np.array([row.entry.op == "=~" for row in model.rows])
        self.is_intercept = np.isin(model.kinds, ("intercept", "threshold"))  # the rows that an origin moves
        self.scale = np.ones((len(model.groups), len(model.columns) + len(model.latent)))
        self.latent = len(model.observed) + np.arange(len(model.latent))
        self.ordered = np.flatnonzero(model.layout.thresholds)
        self.scale[:, self.latent] = np.nan
        self._scale_responses()
        self._scale_by_averages()
        pending = [(g, int(v)) for g in range(len(model.groups)) for v in self.latent if np.isnan(self.scale[g, v])]
        rules = (self._by_anchor, self._by_constraint, self._by_fixed_path, self._by_equality)
        while any(self._scale_one_factor(rule, pending) for rule in rules):
            pass

    def _scale_responses(self) -> None:
        """Set each latent response's scale, from its fixed scale factor or residual variance, or two fixed thresholds.

        Where those are free, it has the scale of a response with which it shares a threshold.
        """
        model, pending = self.model, []
        self.scale[:, self.ordered] = np.nan
        for response in product(range(len(model.groups)), self.ordered):
            own = (self.group == response[0]) & (self.target == response[1]) & ~np.isnan(self.fixed)
            anchor = np.flatnonzero(own & (model.kinds == ("scale" if model.layout.delta else "variance")))
            cuts = np.flatnonzero(own & (model.kinds == "threshold"))[:2]
            with np.errstate(all="ignore"):
                ratios = (self.fixed / self.unscaled)[anchor] ** (-1 if model.layout.delta else 0.5)
                ratios = np.append(ratios, np.diff(self.fixed[cuts]) / np.diff(self.unscaled[cuts]))
            if len(ratios):
                self.scale[response] = ratios[0] if 0 < ratios[0] < np.inf else np.nan
            else:
                pending.append(response)
        pairs = [pair for pair in self.equal_pairs if model.kinds[pair[0]] == "threshold"] if pending else []
        for r, other in pairs:
            if (response := (self.group[r], self.target[r])) in pending and np.isnan(self.scale[response]):
                self.scale[response] = self.scale[self.group[other], self.target[other]]

    @cached_property
    def _averaged(self) -> list[tuple[np.ndarray, float]]:
        """The rows of each parameter whose mean over the groups is fixed, with that mean."""
        rows, size = self.model.rows, len(self.unscaled) // len(self.model.groups)
        return [(np.arange(r, len(rows), size), mean) for r in range(size) if (mean := rows[r].averaged) is not None]

    def _scale_by_averages(self) -> None:
        """Give a variable one scale in all groups, if its variances or scale factors have a fixed mean."""
        for rows, mean in self._averaged:
            if power := {"variance": 0.5, "scale": -1}.get(self.model.kinds[rows[0]]):
                self.scale[:, self.target[rows[0]]] = (mean / self.unscaled[rows].mean()) ** power

    def _scale_one_factor(self, rule: Callable[[Factor], list[float]], pending: list[Factor]) -> bool:
        """Set the scale of the first pending factor to which `rule` applies, and return whether there was one.

        Anchors that contradict each other, or that are 0 in the population, leave the factor without a scale.
        """
        for factor in pending:
            if scales := [scale for scale in rule(factor) if not np.isnan(scale)]:
                usable = np.isfinite(scales[0]) and scales[0] != 0 and np.allclose(scales, scales[0], 1e-9, 0)
                self.scale[factor] = scales[0] if usable else np.nan
                pending.remove(factor)
                return True
        return False

    def _values(self, factor: Factor | None = None) -> np.ndarray:
        """The rows' values under the scales known so far, with a scale of 1 for `factor`."""
        scale = self.scale.copy()
        if factor is not None:
            scale[factor] = 1
        return self.unscaled * self.model.units(scale)[: len(self.unscaled)]

    def _rows(self, factor: Factor) -> np.ndarray:
        """The positions of the rows that involve the factor, other than its mean."""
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
        """The scales that the factor's markers and its fixed variance imply. Only a marker decides the sign."""
        rows = self._fixed_rows(factor)
        markers = rows[self.is_loading[rows] & (self.source[rows] == factor[1])]
        variance = rows[self.target[rows] == self.source[rows]]
        scales = [scale for scale in self._solve(factor, markers, self.fixed[markers]) if not np.isnan(scale)]
        sign = np.sign(scales[0]) if scales else 1
        return scales + [sign * scale for scale in self._solve(factor, variance, self.fixed[variance])]

    def _by_constraint(self, factor: Factor) -> list[float]:
        """The scale under effects coding: the loadings λ obey n·λ = n·offset, in a direction n that θ cannot move."""
        rows = self._rows(factor)
        rows = rows[self.is_loading[rows] & (self.source[rows] == factor[1]) & np.isnan(self.fixed[rows])]
        offset = self.model.map.offset[rows]
        normal = self.model.immovable(rows) @ offset
        return [(normal @ self._values(factor)[rows]) / (normal @ offset)] if abs(normal @ offset) > 1e-9 else []

    def _by_fixed_path(self, factor: Factor) -> list[float]:
        rows = self._fixed_rows(factor)
        return self._solve(factor, rows, self.fixed[rows])

    def _by_equality(self, factor: Factor) -> list[float]:
        """The scales at which the factor's equality constraints hold or, if they disagree, its partner's scale."""
        own, values = set(self._rows(factor)), self._values()
        pairs = [
            (r, other)
            for r, other in self.equal_pairs
            if r in own and self.unscaled[r] and np.nan_to_num(values[other])
        ]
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
    def equal_pairs(self) -> list[tuple[int, int]]:
        """Pairs of free rows, in both orders, that are equal or whose difference is penalized."""
        linear, alike = self.model.map, defaultdict(list)
        leaders = dict(zip(linear.differenced[::-1].tolist(), linear.reference[::-1].tolist(), strict=True))
        for r in np.flatnonzero(np.isnan(self.fixed)).tolist():
            first = leaders.get(r, r)
            used = np.flatnonzero(linear.basis[first])
            alike[linear.offset[first], *used, *linear.basis[first, used]].append(r)
        return [(r, other) for rows in alike.values() for r in rows for other in rows if r != other]

    def intercepts(self, paths: np.ndarray) -> np.ndarray:
        """The values of the intercept rows under the model's origins d, with NaN where an origin is not identified.

        `paths` is each group's A, of shape (group, variable, variable). The intercepts are `base + slopes @ d`, and
        each kind of condition determines the part of d that the earlier kinds left open.
        """
        rows = np.flatnonzero(self.is_intercept)
        group, target = self.group[rows], self.target[rows]
        unit = np.nan_to_num(self.scale[group, target], nan=1.0)
        moved, is_threshold = np.append(self.latent, self.ordered), self.model.kinds[rows, None] == "threshold"
        slopes = np.zeros((len(rows), len(paths), len(moved)))
        identity = np.eye(paths.shape[1])[target]
        slopes[np.arange(len(rows)), group] = (identity - ~is_threshold * paths[group, target])[:, moved]
        slopes, base = unit[:, None] * slopes.reshape(len(rows), -1), unit * self.unscaled[rows]
        origin, projector = np.zeros(slopes.shape[1]), np.eye(slopes.shape[1])
        for matrix, right_side in self._conditions(rows, base, slopes, paths):
            origin, projector = _solve_origins(matrix, right_side, origin, projector)
        undecided = (np.abs(slopes @ projector) > 1e-9 * np.abs(slopes).sum(axis=1, keepdims=True)).any(axis=1)
        return np.where(undecided, np.nan, (base + slopes @ origin) / unit)

    def _conditions(
        self, rows: np.ndarray, base: np.ndarray, slopes: np.ndarray, paths: np.ndarray
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """The equations `matrix @ d = right_side` for the origins, as pairs in order of priority.

        They come from fixed factor means, fixed intercepts, linear constraints, equal intercepts, and last from
        inheriting the origin of a factor with which an intercept is shared.
        """
        fixed, of_factor = self.fixed[rows], np.isin(self.target[rows], self.latent)
        found = [(slopes[chosen], (fixed - base)[chosen]) for chosen in (of_factor, ~of_factor)]
        for group in range(len(self.model.groups)):
            chosen = (self.group[rows] == group) & np.isnan(fixed) & ~np.isnan(base)
            normals = self.model.immovable(rows[chosen])
            found.append((normals @ slopes[chosen], normals @ (self.model.map.offset[rows] - base)[chosen]))
        place = {r: position for position, r in enumerate(rows)}
        for own, mean in (([place[r] for r in own], mean) for own, mean in self._averaged if own[0] in place):
            found.append((slopes[own].mean(axis=0, keepdims=True), mean - base[own].mean(keepdims=True)))
        pairs = [(place[a], place[b]) for a, b in self.equal_pairs if a in place and b in place]
        if pairs := [(a, b) for a, b in pairs if slopes[a].any() and slopes[b].any()]:
            first, second = np.array(pairs).T
            main = np.eye(slopes.shape[1])[np.abs(slopes).argmax(axis=1)]
            found.append((slopes[first] - slopes[second], base[second] - base[first]))
            if len(self.ordered) and len(self.latent):  # a threshold speaks for its item's main factor
                factor = np.abs(paths[self.group[rows], self.target[rows]][:, self.latent]).argmax(axis=1)
                of_item = np.eye(slopes.shape[1])[self.group[rows] * (slopes.shape[1] // len(paths)) + factor]
                inherited = np.where(self.model.kinds[rows, None] == "threshold", of_item, main)
                found.append((inherited[first] - inherited[second], np.zeros(len(pairs))))
            found.append((main[first] - main[second], np.zeros(len(pairs))))
        return found


def _solve_origins(
    matrix: np.ndarray, right_side: np.ndarray, origin: np.ndarray, projector: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The origins that solve `matrix @ d = right_side`, and the projector on the directions that are still open.

    `origin` moves only in the directions that `projector` projects on. Equations that cannot all hold are left out.
    """
    reach, right_side = matrix @ projector, right_side - matrix @ origin
    usable = ~np.isnan(right_side) & (np.abs(reach).sum(axis=1) > 1e-9 * np.abs(matrix).sum(axis=1))
    reach, right_side = reach[usable], right_side[usable]
    holds = np.abs(reach @ np.linalg.pinv(reach, 1e-10) @ right_side - right_side) <= 1e-9 * np.abs(right_side).max(
        initial=1e-3
    )
    inverse = np.linalg.pinv(reach[holds], 1e-10)
    return origin + inverse @ right_side[holds], projector - inverse @ reach[holds]
