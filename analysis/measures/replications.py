"""The fits of one method in one condition, as matrices of replications by parameters."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from simstudy.sem.syntax.selectors import Parameter

if TYPE_CHECKING:
    from simstudy.analysis.results import Results

ZERO = 1e-12  # a true value that was converted between identifications can miss 0 by rounding


class Numbers(dict[str, np.ndarray]):
    """A table's columns as floats, converted on first use. A column that it lacks is all NaN."""

    def __init__(self, table: pd.DataFrame) -> None:
        self.table = table

    def __missing__(self, name: str) -> np.ndarray:
        if name not in self.table:
            return np.broadcast_to(np.nan, len(self.table))
        self[name] = self.table[name].astype(float).to_numpy()
        return self[name]


class Index:
    """Finds each cell's rows with one sort, so that the cost of a summary is linear in the size of the study."""

    def __init__(self, results: Results) -> None:
        self.results = results
        self.fits, self.estimates = Numbers(results.fits), Numbers(results.estimates)
        self.converged = (results.fits["status"] == "ok").to_numpy(dtype=bool)
        self.replication = results.fits["replication"].to_numpy()
        self.fit_of_row = results.estimates["fit"].to_numpy(dtype=None if len(results.estimates) else int)
        self.penalized = results.estimates["penalized"].to_numpy()
        self.text = {name: _codes(results.estimates[name]) for name in ("parameter", "kind", "group", "label")}

    def conditions(self, common: bool, admissible: bool) -> Iterator[list[Cell]]:
        fits, methods = self.results.fits, self.results.methods
        condition = fits.groupby(list(self.results.factors), observed=True, dropna=False).ngroup().to_numpy()
        cell = condition * len(methods) + pd.Categorical(fits["method"], categories=methods).codes
        count = (condition.max() + 1) * len(methods)
        used = self.converged & (self.fits["admissible"] == 1) if admissible else self.converged
        if common:
            sample = condition * (int(self.replication.max()) + 1) + self.replication
            present = (np.bincount(cell, minlength=count) > 0).reshape(-1, len(methods)).sum(axis=1)
            used = used & (np.bincount(sample, weights=used)[sample] == present[condition])
        fits_of = _positions(cell, count)
        rows_of = _positions(cell.astype(np.min_scalar_type(count))[self.fit_of_row], count)
        for start in range(0, count, len(methods)):
            stored = [(method, c) for c, method in enumerate(methods, start) if len(fits_of[c])]
            yield [self._cell(method, fits_of[c], rows_of[c], used) for method, c in stored]

    def _cell(self, method: str, fits: np.ndarray, rows: np.ndarray, used: np.ndarray) -> Cell:
        (names, _), (groups, group_names) = self.text["parameter"], self.text["group"]
        column, keys = pd.factorize(names[rows].astype(np.int64) * len(group_names) + groups[rows])
        grid = np.full((len(fits), len(keys)), -1)
        grid[np.searchsorted(fits, self.fit_of_row[rows]), column] = rows
        examples = grid.max(axis=0)
        text = [words[codes[examples]] for codes, words in self.text.values()]
        free = [True] * len(examples)
        parameters = tuple(map(Parameter, *text, free, self.penalized[examples].tolist(), strict=True))
        truth = self.estimates["truth"][examples]
        order = np.argsort(self.replication[fits])
        return Cell(
            self, method, parameters, np.where(np.abs(truth) < ZERO, 0.0, truth),
            fits[order], grid[order], used[fits[order]],
        )  # fmt: skip


@dataclass(frozen=True, eq=False)
class Cell:
    """`fits` are positions in the table of fits, by replication, and `grid` their rows of estimates, or -1."""

    index: Index
    method: str
    parameters: tuple[Parameter, ...]
    truth: np.ndarray
    fits: np.ndarray
    grid: np.ndarray
    used: np.ndarray
    _matrices: dict[str, np.ndarray] = field(default_factory=dict, init=False)

    def __getitem__(self, column: str) -> np.ndarray:
        """A column of the estimates, with a row for each fit that is used."""
        if column not in self._matrices:
            rows = self.grid[self.used]
            self._matrices[column] = np.where(rows >= 0, self.index.estimates[column][rows], np.nan)
        return self._matrices[column]

    def of_fits(self, column: str) -> np.ndarray:
        """A column of the table of fits, for every stored fit."""
        return self.index.fits[column][self.fits]

    @property
    def condition(self) -> dict[str, Any]:
        results = self.index.results
        return {name: results.fits[name].iloc[self.fits[0]] for name in results.factors}

    @cached_property
    def penalized(self) -> np.ndarray:
        return np.array([parameter.penalized for parameter in self.parameters], dtype=bool)

    @cached_property
    def error(self) -> np.ndarray:
        return self["estimate"] - self.truth

    def or_zero(self, column: str) -> np.ndarray:
        """An SE or a limit. A refit has none for a parameter that it removed: there the interval is the point 0."""
        absent = np.isnan(self[column])
        return np.where(absent & (self["estimate"] == 0) & ~absent.all(axis=1, keepdims=True), 0.0, self[column])

    @cached_property
    def ties(self) -> np.ndarray:
        """For each parameter, the first one that it must equal: by a label, or by being held equal across groups."""
        first: dict[tuple[str, bytes], int] = {}
        leaders = []
        for j, parameter in enumerate(self.parameters):
            labelled = parameter.label and "~" not in parameter.label  # equal("f=~y2") labels a row with a name
            key = (parameter.label or parameter.name, b"" if labelled else self["estimate"][:, j].tobytes())
            leaders.append(first.setdefault(key, j))
        return np.array(leaders, dtype=int)

    def paired_with(self, other: Cell) -> Cell:
        """This cell on the replications that both have stored, using those that both use."""
        replication = self.index.replication
        _, mine, theirs = np.intersect1d(replication[self.fits], replication[other.fits], return_indices=True)
        return replace(self, fits=self.fits[mine], grid=self.grid[mine], used=self.used[mine] & other.used[theirs])


def _codes(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Integer codes and their words. A missing value has the last code, which reads as ''."""
    values = column.astype("category").array
    words = np.array([*map(str, values.categories), ""], dtype=object)
    return values.codes, words


def _positions(codes: np.ndarray, count: int) -> list[np.ndarray]:
    """For each code below `count`, its positions in increasing order."""
    ends = np.cumsum(np.bincount(codes, minlength=count))
    return np.split(np.argsort(codes, kind="stable"), ends[:-1])
