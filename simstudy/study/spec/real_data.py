"""A real data set as a population. Samples are drawn from its cases, and the truth is the fit to all of them."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from simstudy.errors import InputError
from simstudy.io.options import Reading
from simstudy.methods.base import Fit
from simstudy.methods.registry import make_method
from simstudy.populations.accuracy import PopulationMoments
from simstudy.populations.contract import Draw, Population, Truth, group_sizes
from simstudy.populations.structure import rounded
from simstudy.schema import build, check_keys, field_names, schema
from simstudy.sem.model.compiled import Model
from simstudy.sem.model.sample import Sample
from simstudy.sem.syntax.options import GROUP_COLUMN
from simstudy.study.plugins.data_files import file_digest
lazy from simstudy.io.categories import categories_of
lazy from simstudy.io.samples import read_cases
lazy from simstudy.sem.discrepancy import discrepancy_of

_FOR_COVARIANCES = ("sample_nobs", "sample_cov_rescale", "unit_variances")


@schema
class _Settings(Reading):
    data: str
    group: str | None = None
    replace: bool = True


class Resampled(Population):
    """The cases of a data file, in the columns that the study's models use. Each group keeps its share."""

    name = "data"

    def __init__(self, path: Path, settings: _Settings, names: tuple[str, ...]) -> None:
        if settings.group and GROUP_COLUMN in names:
            raise InputError(f"With several groups, '{GROUP_COLUMN}' names their column. Rename that variable.")
        values, self._groups, membership = read_cases(path, names, settings.group, settings)
        membership = np.zeros(len(values), dtype=int) if membership is None else membership
        self._names, self.replace = names, settings.replace
        self.cases = [values[membership == group] for group in range(len(self._groups))]
        self.counts = np.array([len(rows) for rows in self.cases])

    @property
    def variables(self) -> tuple[str, ...]:
        return self._names

    @property
    def groups(self) -> tuple[str, ...]:
        return self._groups

    @property
    def incomplete(self) -> frozenset[str]:
        lacking = np.any([np.isnan(rows).any(axis=0) for rows in self.cases], axis=0)
        return frozenset(name for name, lacks in zip(self._names, lacking, strict=True) if lacks)

    def categories(self, name: str) -> tuple[float, ...]:
        return categories_of(np.vstack(self.cases), self._names, [name])[name]

    def content(self) -> dict[str, Any]:
        """What decides which cases are drawn. `data_digest` guards their values, so a method may add columns."""
        return {"cases": dict(zip(self.groups, self.counts.tolist(), strict=True)), "replace": self.replace}

    def data_digest(self, names: Iterable[str]) -> dict[str, str]:
        values = np.vstack(self.cases)[:, [self._names.index(name) for name in sorted(names)]]
        return {"data": hashlib.sha256(np.where(np.isnan(values), np.inf, values + 0.0).tobytes()).hexdigest()[:32]}

    def check_size(self, n: int) -> None:
        super().check_size(n)
        if not self.replace and n > self.counts.sum():
            raise InputError(f"{n:,} cases cannot be drawn from {self.counts.sum():,} without replacement.")

    def draw(self, n: int, rng: np.random.Generator) -> Draw:
        sizes = group_sizes(self.counts / self.counts.sum(), n)
        chosen = [rng.choice(len(rows), size, self.replace) for rows, size in zip(self.cases, sizes, strict=True)]
        return self._as_draw([rows[index] for rows, index in zip(self.cases, chosen, strict=True)])

    def truth(self, model: Model) -> Truth:
        fit = _whole_fit(self, model)
        if fit.status not in ("ok", "unidentified"):
            raise InputError(f"The model has no true values, since its fit to all of the data failed. {fit.message}")
        keys = [(parameter.name, parameter.group) for parameter in fit.parameters]
        columns = (fit.columns.get(name, ()) for name in ("estimate", "standardized"))
        return Truth(*({key: rounded(x, 12) for key, x in zip(keys, column, strict=False)} for column in columns))

    def moments_of(self, model: Model) -> PopulationMoments | None:
        """The saturated model's moments for all of the data, which allow for missing values as the fits do."""
        sample = self.as_sample(model)
        moments, logl = discrepancy_of(model).saturated_fit(sample)
        means, covariances = sample.joint_moments(*moments)
        means = means if model.meanstructure else sample.means
        if not (np.isfinite(logl) or (model.categories and np.isfinite(covariances).all())):
            return None
        return PopulationMoments(sample.counts / sample.n, means, covariances).standardized(model)

    def as_sample(self, model: Model, n: int = 0) -> Sample:
        return self._as_draw(self.cases).as_sample(model)

    def _as_draw(self, groups: list[np.ndarray]) -> Draw:
        columns = dict(zip(self._names, np.ascontiguousarray(np.vstack(groups).T), strict=True))
        return Draw(columns, np.repeat(range(len(groups)), list(map(len, groups))) if len(groups) > 1 else None)


def read_population(block: Mapping[str, Any], folder: Path, names: Iterable[str]) -> Resampled:
    """The population of a block with the key `data`, which is a path from `folder`. `names` are the columns to read."""
    check_keys(block, [name for name in field_names(_Settings) if name not in _FOR_COVARIANCES], "population")
    path = folder / build(_Settings, block, "population").data
    return _read(json.dumps(block, sort_keys=True), path, tuple(sorted(names)), file_digest(path))


@lru_cache(maxsize=8)
def _read(block: str, path: Path, names: tuple[str, ...], _digest: str) -> Resampled:
    return Resampled(path, build(_Settings, json.loads(block), "population"), names)


@lru_cache(maxsize=64)
def _whole_fit(population: Resampled, model: Model) -> Fit:
    return make_method("ml", {}).fit(population.as_sample(model), 0)
