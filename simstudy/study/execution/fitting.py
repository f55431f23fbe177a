"""Fit methods to samples, and turn each result or exception into a record for the store."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from simstudy.errors import listing
from simstudy.methods.base import Fit, Method
from simstudy.populations.contract import Draw, Population
from simstudy.sem.model.compiled import Model
from simstudy.sem.model.sample import Sample
from simstudy.study.execution.alignment import align
from simstudy.study.spec.design import AnalysisModel, Cell
from simstudy.study.store.chunks import STATUSES, VALUES, FitRecord, ParameterRows
from simstudy.study.store.statistics import storable_statistics
lazy from simstudy.numerics.backend import batching

_VALUES = frozenset(VALUES)


class Dataset(NamedTuple):
    """One replication's sample, or the reason why there is none."""

    replication: int
    sample: Sample | Exception
    seed: int


class CompileClock:
    """The seconds that JAX has spent tracing and compiling in this process."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._spans: list[tuple[float, float]] = []
        self._listening = False

    def listen(self) -> None:
        """Start counting JAX's compilation events, if a method has imported JAX by now."""
        if not self._listening and "jax" in sys.modules:
            sys.modules["jax"].monitoring.register_event_time_span_listener(self._add)
            self._listening = True
        self._spans.clear()

    def _add(self, event: str, start: float, end: float, **_: Any) -> None:
        if event.startswith("/jax/core/compile/"):
            while self._spans and self._spans[-1][0] >= start:  # an inner function, which this span covers
                inner_start, inner_end = self._spans.pop()
                self.seconds -= inner_end - inner_start
            self._spans.append((start, end))
            self.seconds += end - start


CLOCK = CompileClock()


def make_sample(model: Model, draw: Draw) -> Sample:
    """The drawn data as a read-only sample for this model."""
    sample = Sample.from_columns(model, draw.columns, draw.membership if len(model.groups) > 1 else None)
    for rows in sample.groups:
        rows.flags.writeable = False  # the next method gets the same array
    return sample


def error_record(cell: Cell, replication: int, message: str, seconds: float = np.nan) -> FitRecord:
    return FitRecord(cell.key, cell.label, cell.condition.levels, replication, "error", message, seconds)


class Fitter:
    """Fits the methods of some cells of one condition to the same samples.

    Before each step, `announce` is called with the cell's index (-1 while a sample is drawn) and the replication.
    With `together`, a method fits all the samples as one batch.
    """

    def __init__(self, cells: Sequence[Cell], announce: Callable[[int, int], None], together: bool = False) -> None:
        self.cells, self.announce, self.together = cells, announce, together
        self.condition = cells[0].condition
        self.models = {model: model.compile() for model in dict.fromkeys(cell.analysis_model for cell in cells)}
        self._rows: dict[Cell, ParameterRows] = {}

    def run(self, replications: Sequence[int]) -> Iterator[FitRecord]:
        CLOCK.listen()
        drawn = [self._draw(replication) for replication in replications]
        for position, cell in enumerate(self.cells):
            yield from self._fit_datasets(position, [datasets[cell.analysis_model] for datasets in drawn])

    def _draw(self, replication: int) -> dict[AnalysisModel, Dataset]:
        """Draw one replication, and return its dataset for each analysis model."""
        self.announce(-1, replication)
        try:
            draw, seed = self.condition.draw(replication)
        except Exception as error:
            return dict.fromkeys(self.models, Dataset(replication, error, 0))
        datasets = {}
        for analysis_model, model in self.models.items():
            try:
                datasets[analysis_model] = Dataset(replication, make_sample(model, draw), seed)
            except Exception as error:
                datasets[analysis_model] = Dataset(replication, error, seed)
        return datasets

    def _fit_datasets(self, position: int, datasets: Sequence[Dataset]) -> Iterator[FitRecord]:
        """The records of one cell's method on these datasets. Fits that run together share their time equally."""
        cell = self.cells[position]
        for part in [datasets] if self.together else [[dataset] for dataset in datasets]:
            start = time.perf_counter() - CLOCK.seconds
            outcomes = self._attempt_all(position, part)
            seconds = max(time.perf_counter() - CLOCK.seconds - start, 0.0) / len(part)
            for dataset, outcome in zip(part, outcomes, strict=True):
                yield self._outcome_record(cell, dataset, outcome, seconds)

    def _attempt_all(self, position: int, datasets: Sequence[Dataset]) -> list[Fit | BaseException]:
        tasks = [partial(_attempt, self.cells[position].method, dataset) for dataset in datasets]
        if not self.together:
            self.announce(position, datasets[0].replication)
            return [tasks[0]()]
        return batching.run_together(tasks, lambda index: self.announce(position, datasets[index].replication))

    def _outcome_record(self, cell: Cell, dataset: Dataset, outcome: Fit | BaseException, seconds: float) -> FitRecord:
        if isinstance(dataset.sample, Exception):
            return error_record(
                cell, dataset.replication, f"The sample cannot be used. {_error_message(dataset.sample)}"
            )
        if not isinstance(outcome, BaseException):
            try:
                return self._record(cell, dataset.replication, outcome, seconds)
            except Exception as error:
                outcome = error
        return error_record(cell, dataset.replication, _error_message(outcome), seconds)

    def _record(self, cell: Cell, replication: int, fit: Fit, seconds: float) -> FitRecord:
        """A fit's record, with its factors aligned to the truth.

        Whatever a chunk could not hold raises here, where it costs one fit and not the batch.
        """
        _check(fit)
        columns = align(fit, cell.analysis_model.truth).columns
        rows, truth = self._rows.get(cell), cell.analysis_model.truth
        if rows is None or (rows.parameters is not fit.parameters and rows.parameters != fit.parameters):
            rows = self._rows[cell] = ParameterRows(fit.parameters, truth.values, truth.standardized)
        empty = not rows.kept or (fit.status != "ok" and np.isnan(columns["estimate"][rows.free]).all())
        discrepancy = _discrepancy(self.condition.population, fit)
        diagnostics = storable_statistics(fit.diagnostics)
        return FitRecord(
            cell.key, cell.label, self.condition.levels, replication, fit.status, str(fit.message), seconds,
            fit.sample.n, bool(fit.admissible), float(discrepancy), diagnostics, None if empty else rows, columns,
        )  # fmt: skip


def _discrepancy(population: Population, fit: Fit) -> float:
    """The discrepancy between the population's moments and the fitted ones, or NaN if the fit implies none."""
    try:
        return np.nan if (moments := fit.moments) is None else population.discrepancy(fit.model, moments)
    except np.linalg.LinAlgError:  # a feedback loop without an equilibrium
        return np.nan


def _attempt(method: Method, dataset: Dataset) -> Fit | BaseException:
    try:
        return dataset.sample if isinstance(dataset.sample, Exception) else method.fit(dataset.sample, dataset.seed)
    except (Exception, SystemExit) as error:
        return error


def _check(fit: Fit) -> None:
    """Raise unless a method returned a valid `Fit`, and make each column a float array of shape (parameters,)."""
    if not isinstance(fit, Fit):
        raise TypeError(f"The method returned {type(fit).__name__}, and not a Fit.")
    if fit.status not in STATUSES:
        raise ValueError(f"The status '{fit.status}' is not one of: {listing(STATUSES)}.")
    if "estimate" not in fit.columns or not _VALUES.issuperset(fit.columns):
        raise ValueError(
            f"A fit has the column 'estimate', and may have: {listing(VALUES[1:])}. Not: {listing(fit.columns)}."
        )
    fit.columns = {name: np.array(values, dtype=float) for name, values in fit.columns.items()}
    for name, values in fit.columns.items():
        if values.shape != (len(fit.parameters),):
            raise ValueError(f"The column '{name}' has shape {values.shape} for {len(fit.parameters)} parameters.")


def _error_message(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:1000].encode(errors="replace").decode()
