"""A population that follows a structural equation model."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from simstudy.errors import InputError, listing, suggest
from simstudy.numerics.definiteness import correlation
from simstudy.populations.accuracy import PopulationMoments
from simstudy.populations.contract import Draw, Population, Truth, group_sizes
from simstudy.populations.distortions import nonnormal
from simstudy.populations.distortions.likert import Likert, Scoring
from simstudy.populations.distortions.model_error import with_model_error
from simstudy.populations.settings import Settings, later_settings
from simstudy.populations.structure import mixture, rounded
from simstudy.populations.truth.true_values import true_values
from simstudy.populations.values import Values, assemble
from simstudy.sem.model.compiled import Model
from simstudy.sem.syntax.options import GROUP_COLUMN
from simstudy.sem.syntax.statements import parse


class StructuralPopulation(Population):
    """A population with one RAM structure for each group.

    A sample is drawn as normal, then made non-normal or cut into categories, and then some values are made missing.
    """

    def __init__(
        self, values: Sequence[Values], latent: Sequence[str], settings: Settings, analysis: Mapping[str, Any]
    ) -> None:
        self.settings, self._analysis, self._groups = settings, analysis, settings.group_names(len(values))
        places = [f" in group '{group}'" if group else "" for group in self.groups]
        self.structures = [
            assemble(own, latent, settings.standardized, where) for own, where in zip(values, places, strict=True)
        ]
        if len(values) > 1 and GROUP_COLUMN in self.variables:
            raise InputError(f"With several groups, '{GROUP_COLUMN}' names their column. Rename that variable.")
        shares = np.array(settings.group_shares or np.ones(len(values)))
        self.shares = shares / shares.sum()
        self.means = [own.means[: own.observed] for own in self.structures]
        self.covariances = self._covariances()
        predictors = self.structures[0].predictors
        outcomes = tuple(name for name in self.variables if name not in predictors)
        if settings.likert:
            self._cut(settings.likert, outcomes)
        self.scorings = [Scoring.of(own) for own in self.structures if own.thresholds]
        self.missing = None
        if (missing := settings.missing) and missing.rate:
            self._positions([*missing.variables, *filter(None, [missing.cause])], "missing")
            self.missing = missing.with_defaults(outcomes, predictors)
        self.shapes = np.column_stack([self._by_variable("skewness"), self._by_variable("kurtosis")])
        if self.scorings and self.shapes.any():
            raise InputError("Likert items are cut from normal data. Skew them by their thresholds, not by skewness.")
        self.cubics = np.array([nonnormal.fleishman(*shape) for shape in self.shapes])
        self.roots = [np.linalg.cholesky(self._normal_correlation(own)) for own in self.covariances]

    @property
    def variables(self) -> tuple[str, ...]:
        return self.structures[0].names[: self.structures[0].observed]

    @property
    def groups(self) -> tuple[str, ...]:
        return self._groups

    @property
    def incomplete(self) -> frozenset[str]:
        return frozenset(self.missing.incomplete if self.missing else ())

    @property
    def analysis(self) -> Mapping[str, Any]:
        return self._analysis

    def categories(self, name: str) -> tuple[float, ...]:
        thresholds = self.structures[0].thresholds
        return tuple(map(float, range(1, len(thresholds[name]) + 2))) if name in thresholds else ()

    def content(self) -> dict[str, Any]:
        content: dict[str, Any] = {"values": [structure.content() for structure in self.structures]}
        if len(self.groups) > 1:
            content |= {"groups": list(self.groups), "group_shares": [rounded(share, 10) for share in self.shares]}
        if self.shapes.any():
            content["skewness_and_kurtosis"] = dict(zip(self.variables, (self.shapes + 0.0).tolist(), strict=True))
        if self.scorings:
            content["likert"] = self._cuts()
        if self.missing:
            content["missing"] = {
                name: getattr(self.missing, name) for name in ("rate", "mechanism", "cause", "strength")
            }
            content["missing"]["variables"] = list(self.missing.variables)
        if self.settings.rmsea:
            content["rmsea"] = {"value": self.settings.rmsea, "seed": self.settings.rmsea_seed}
            content["rmsea"]["free"] = {entry.name: free for entry, free in self._freed().items()}
        return content | later_settings(self.settings)

    def draw(self, n: int, rng: np.random.Generator) -> Draw:
        self.check_size(n)
        sizes = group_sizes(self.shares, n)
        data = rng.standard_normal((n, len(self.variables)))
        for group, rows in enumerate(np.split(data, sizes.cumsum()[:-1])):
            z = rows @ self.roots[group].T
            z = nonnormal.transform(z, self.cubics) if self.shapes.any() else z
            rows[:] = self.means[group] + z * np.sqrt(np.diag(self.covariances[group]))
            if self.scorings:
                self.scorings[group].apply(rows)
        columns = dict(zip(self.variables, np.ascontiguousarray(data.T), strict=True))
        if self.missing:
            self.missing.apply(columns, rng)
        return Draw(columns, np.repeat(np.arange(len(self.groups)), sizes) if len(self.groups) > 1 else None)

    def truth(self, model: Model) -> Truth:
        self._positions(model.columns, "The analysis model")
        structures = self.structures
        if self.scorings:
            structures = self.scorings[0].only(self._is_scored(model)).in_scores(structures, self.covariances[0])
        if not self._is_pooled(model):
            return true_values(structures, model)
        differs = [own.thresholds[v] - structures[0].thresholds[v] for own in structures for v in model.categories]
        if any(np.any(part) for part in (*differs, *(own.paths - structures[0].paths for own in structures))):
            return Truth({}, {})  # groups with other paths or thresholds, thrown together, follow no model of this form
        moments = mixture([own.intercepts for own in structures], [own.residuals for own in structures], self.shares)
        return true_values([dataclasses.replace(structures[0], intercepts=moments[0], residuals=moments[1])], model)

    @cached_property
    def moments(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each group's means (p,) and covariances (p, p) of the data, before any value is made missing."""
        return self._moments(np.ones(len(self.variables), dtype=bool))

    def _moments(self, is_scored: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        pairs = list(zip(self.means, self.covariances, strict=True))
        return [own.only(is_scored).moments(*pair) for own, pair in zip(self.scorings, pairs, strict=False)] or pairs

    def _is_scored(self, model: Model) -> np.ndarray:
        """A mask of the variables whose scores the model takes as numbers. It fits the others' latent responses."""
        return np.array([name not in model.categories for name in self.variables])

    def moments_of(self, model: Model) -> PopulationMoments:
        moments = self._moments(self._is_scored(model)) if model.categories else self.moments
        (means, covariances), shares = map(np.array, zip(*moments, strict=True)), self.shares
        if self._is_pooled(model):
            (means, covariances), shares = (pooled[None] for pooled in mixture(means, covariances, shares)), np.ones(1)
        order = np.array(self._positions(model.columns, "The analysis model"))
        return PopulationMoments(shares, means[:, order], covariances[:, order[:, None], order]).standardized(model)

    def _is_pooled(self, model: Model) -> bool:
        """Whether the model treats this population's several groups as one."""
        if model.groups not in (self.groups, ("",)):
            raise InputError(f"The analysis has the groups {listing(model.groups)}, which the population lacks.")
        return model.groups != self.groups

    def _positions(self, names: Iterable[str], who: str) -> list[int]:
        index = {name: position for position, name in enumerate(self.variables)}
        if unknown := [name for name in names if name not in index]:
            raise InputError(
                f"{who} names variables that the population lacks: {listing(unknown)}. {suggest(unknown[0], index)}"
            )
        return [index[name] for name in names]

    def _by_variable(self, key: str) -> np.ndarray:
        setting = getattr(self.settings, key)
        if not isinstance(setting, dict):
            return np.full(len(self.variables), setting)
        self._positions(setting, key)
        return np.array([setting.get(name, 0.0) for name in self.variables])

    def _freed(self) -> dict[Any, bool]:
        """Whether a family's analysis model frees each parameter it names, so that an RMSEA refers to that model."""
        terms = parse(self.analysis["model"]).terms if self.analysis else ()
        return {term.entry: "value" not in term.modifiers for term in terms}

    def _covariances(self) -> list[np.ndarray]:
        rmsea, seed, p = self.settings.rmsea, self.settings.rmsea_seed, len(self.variables)
        if rmsea:
            return [with_model_error(own, self._freed(), rmsea, seed) for own in self.structures]
        return [own.covariance[:p, :p] for own in self.structures]

    def _cut(self, likert: Likert, outcomes: tuple[str, ...]) -> None:
        """Give each group's structure the thresholds that `likert` states."""
        if self.structures[0].thresholds:
            raise InputError("Give thresholds either in the population's model or under 'likert', and not in both.")
        self._positions(items := likert.variables or outcomes, "likert")
        groups = likert.raw_thresholds(self.structures[0], self.covariances[0], items, self.groups)
        if uneven := [item for item in items if len({len(own.get(item, ())) for own in groups}) > 1]:
            raise InputError(f"An item needs equally many thresholds in every group: {listing(uneven)}.")
        each = zip(self.structures, groups, strict=True)
        self.structures = [dataclasses.replace(structure, thresholds=own) for structure, own in each]

    def _cuts(self) -> dict[str, Any]:
        """The items and their thresholds, as z-scores of the first group: one list if it serves them all."""
        columns, sd = self.scorings[0].columns, np.sqrt(np.diag(self.covariances[0]))
        rows = [
            row for own in self.scorings for row in (own.thresholds - self.means[0][columns, None]) / sd[columns, None]
        ]
        lists = [(row[np.isfinite(row)].round(10) + 0).tolist() for row in rows]
        is_common = all(own == lists[0] for own in lists)
        return {"variables": [self.variables[j] for j in columns], "thresholds": lists[0] if is_common else lists}

    def _normal_correlation(self, covariance: np.ndarray) -> np.ndarray:
        wanted = correlation(covariance)
        return nonnormal.intermediate_correlation(wanted, self.cubics, self.variables) if self.shapes.any() else wanted
