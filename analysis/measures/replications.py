"""The fits of one method in one condition, as matrices of replications by parameters."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from simstudy.methods.record import SELECTED_MODEL
from simstudy.sem.syntax.selectors import Parameter

if TYPE_CHECKING:
    from simstudy.analysis.results import Results

ZERO = 1e-12  # a true value that was converted between identifications can miss 0 by rounding


class FloatColumns(dict[str, np.ndarray]):
    """A table's columns as floats, converted on first use. A column that the table lacks is all NaN."""

    def __init__(self, table: pd.DataFrame) -> None:
        self.table = table

    def __missing__(self, name: str) -> np.ndarray:
        if name not in self.table:
            return np.broadcast_to(np.nan, len(self.table))
        self[name] = self.table[name].astype(float).to_numpy()
        return self[name]


class RowLookup:
    """Finds the rows of each method and condition with one sort, so a summary's cost is linear in the study's size."""

    def __init__(self, results: Results) -> None:
        self.results = results
        self.fits, self.estimates = FloatColumns(results.fits), FloatColumns(results.estimates)
        self.converged = (results.fits["status"] == "ok").to_numpy(dtype=bool)
        self.replication = results.fits["replication"].to_numpy()
        self.fit_of_row = results.estimates["fit"].to_numpy(dtype=None if len(results.estimates) else int)
        self.penalized = results.estimates["penalized"].to_numpy()
        self.is_drawn = bool(results.design.get("drawn"))
        self.memo: dict[Any, Any] = {}  # what a measure computes once for the whole study
        self.text = {name: _codes(results.estimates[name]) for name in ("parameter", "kind", "group", "label")}

    def conditions(self, common: bool, admissible: bool) -> Iterator[list[Replications]]:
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
            yield [self._replications(method, fits_of[c], rows_of[c], used) for method, c in stored]

    def _replications(self, method: str, fits: np.ndarray, rows: np.ndarray, used: np.ndarray) -> Replications:
        (names, _), (groups, group_names) = self.text["parameter"], self.text["group"]
        column, keys = pd.factorize(names[rows].astype(np.int64) * len(group_names) + groups[rows])
        estimate_rows = np.full((len(fits), len(keys)), -1)
        estimate_rows[np.searchsorted(fits, self.fit_of_row[rows]), column] = rows
        examples = estimate_rows.max(axis=0)
        text = [words[codes[examples]] for codes, words in self.text.values()]
        free = [True] * len(examples)
        parameters = tuple(map(Parameter, *text, free, self.penalized[examples].tolist(), strict=True))
        order = np.argsort(self.replication[fits])
        return Replications(self, method, parameters, examples, fits[order], estimate_rows[order], used[fits[order]])


@dataclass(frozen=True, eq=False)
class Replications:
    """One method's replications in one condition.

    `fits`, of shape (fit,), holds their positions in the table of fits, in the order of replication, and `used` says
    which of them the measures count. `estimate_rows`, of shape (fit, parameter), holds their positions in the table of
    estimates, or -1, and `example_rows` one such position for each parameter.

    `truth`, `penalized` and the masks made from them have the shape (parameter,) or, in a study that draws its
    conditions, (used fit, parameter).
    """

    lookup: RowLookup
    method: str
    parameters: tuple[Parameter, ...]
    example_rows: np.ndarray
    fits: np.ndarray
    estimate_rows: np.ndarray
    used: np.ndarray
    renamed: Mapping[str, str] = frozendict()  # the stored column that is read in place of another
    _matrices: dict[str, np.ndarray] = field(default_factory=dict, init=False)

    def __getitem__(self, column: str) -> np.ndarray:
        """A column of the table of estimates, as a matrix of shape (used fit, parameter)."""
        if column not in self._matrices:
            rows, stored = self.estimate_rows[self.used], self.lookup.estimates[self.renamed.get(column, column)]
            self._matrices[column] = np.where(rows >= 0, stored[rows], np.nan)
        return self._matrices[column]

    def fit_column(self, column: str) -> np.ndarray:
        """A column of the table of fits, of shape (fit,). It includes the fits that are not used."""
        return self.lookup.fits[column][self.fits]

    @property
    def condition(self) -> dict[str, Any]:
        results = self.lookup.results
        return {name: results.fits[name].iloc[self.fits[0]] for name in results.factors}

    @cached_property
    def truth_varies(self) -> bool:
        return self.lookup.is_drawn and bool(self.used.any())

    @cached_property
    def truth(self) -> np.ndarray:
        column = self.renamed.get("truth", "truth")
        truth = self["truth"] if self.truth_varies else self.lookup.estimates[column][self.example_rows]
        return np.where(np.abs(truth) < ZERO, 0.0, truth)

    @cached_property
    def penalized(self) -> np.ndarray:
        rows = self.estimate_rows[self.used] if self.truth_varies else self.example_rows
        return self.lookup.penalized[rows].astype(bool) & (rows >= 0)

    @cached_property
    def typical_truth(self) -> np.ndarray:
        """Each parameter's true value (parameter,) or, if that varies, NaN."""
        if not self.truth_varies:
            return self.truth
        least, greatest = np.fmin.reduce(self.truth), np.fmax.reduce(self.truth)
        return np.where(least == greatest, least, np.nan)

    def standardized(self) -> Replications:
        """These replications with the standardized estimates and true values in place of the raw ones."""
        return replace(self, renamed=frozendict(estimate="standardized", truth="true_standardized"))

    @cached_property
    def error(self) -> np.ndarray:
        return self["estimate"] - self.truth

    @cached_property
    def is_for_selected_model(self) -> bool:
        """Whether the intervals are for the parameters of the model that each fit selected."""
        fits = self.lookup.results.fits
        return "intervals" in fits and bool((fits["intervals"].iloc[self.fits] == SELECTED_MODEL).any())

    @property
    def interval_truth(self) -> np.ndarray:
        return self["selected_truth"] if self.is_for_selected_model else self.truth

    def zero_if_removed(self, column: str) -> np.ndarray:
        """The SEs or an interval's limits, of shape (used fit, parameter), with 0 for a parameter that was removed.

        A refit stores none for a parameter that it removed, and there the interval is the point 0.
        """
        absent = np.isnan(self[column])
        return np.where(absent & (self["estimate"] == 0) & ~absent.all(axis=1, keepdims=True), 0.0, self[column])

    @cached_property
    def first_equal(self) -> np.ndarray:
        """For each parameter, the position of the first that it must equal, by a label or by equality across groups."""
        first: dict[tuple[str, bytes], int] = {}
        leaders = []
        for j, parameter in enumerate(self.parameters):
            labelled = parameter.label and "~" not in parameter.label  # equal("f=~y2") labels a row with a name
            key = (parameter.label or parameter.name, b"" if labelled else self["estimate"][:, j].tobytes())
            leaders.append(first.setdefault(key, j))
        return np.array(leaders, dtype=int)

    def paired_with(self, other: Replications) -> Replications:
        """The replications that both methods have stored. One counts as used only if both methods use it."""
        replication = self.lookup.replication
        _, mine, theirs = np.intersect1d(replication[self.fits], replication[other.fits], return_indices=True)
        return replace(
            self,
            fits=self.fits[mine],
            estimate_rows=self.estimate_rows[mine],
            used=self.used[mine] & other.used[theirs],
        )


def _codes(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """A column's integer codes, and the text of each code. A missing value has the last code, whose text is ''."""
    values = column.astype("category").array
    words = np.array([*map(str, values.categories), ""], dtype=object)
    return values.codes, words


def _positions(codes: np.ndarray, count: int) -> list[np.ndarray]:
    """For each code below `count`, its positions in increasing order."""
    ends = np.cumsum(np.bincount(codes, minlength=count))
    return np.split(np.argsort(codes, kind="stable"), ends[:-1])
