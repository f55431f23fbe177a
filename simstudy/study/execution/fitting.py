"""Fit methods to samples, and turn each result or exception into a record for the store."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from simstudy.errors import listing
from simstudy.methods.base import Fit, Method
from simstudy.sem.model.sample import Sample
from simstudy.study.execution.alignment import align
from simstudy.study.execution.scoring import Scorer
from simstudy.study.spec.design import Cell, in_scenario
from simstudy.study.spec.scenarios import AnalysisModel
from simstudy.study.store.chunks import STATUSES, VALUES, FitRecord, ParameterRows
from simstudy.study.store.statistics import storable_statistics, storable_text
lazy from simstudy.numerics.backend import batching

_VALUES = frozenset(VALUES)


class Dataset(NamedTuple):
    """One replication's sample, or the reason why there is none."""

    replication: int
    sample: Sample | Exception
    seed: int = 0
    scorer: Scorer | None = None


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
        self._scorers: dict[AnalysisModel, Scorer] = {}
        self._rows: dict[int, ParameterRows] = {}
        self._warm: set[int] = set()

    def run(self, replications: Sequence[int]) -> Iterator[FitRecord]:
        CLOCK.listen()
        if self.condition.scenario.drawn:
            self._scorers.clear()
        drawn = [self._draw(replication) for replication in replications]
        for position, datasets in enumerate(zip(*drawn, strict=True)):
            yield from self._fit_datasets(position, datasets)

    def _draw(self, replication: int) -> list[Dataset]:
        """Draw one replication, and return its dataset for each cell. Those with one analysis model share it."""
        self.announce(-1, replication)
        try:
            scenario = self.condition.scenario_of(replication)
            with scenario.naming_the_draws():
                models = [cell.analysis_model for cell in in_scenario(self.cells, scenario)]
            draw, seed = scenario.draw(replication)
        except Exception as error:
            return [Dataset(replication, error)] * len(self.cells)
        datasets = {}
        for model in dict.fromkeys(models):
            if model not in self._scorers:
                self._scorers[model] = Scorer(model.compile(), scenario, model.truth)
            try:
                sample: Sample | Exception = draw.as_sample(self._scorers[model].model)
            except Exception as error:
                sample = error
            datasets[model] = Dataset(replication, sample, seed, self._scorers[model])
        return [datasets[model] for model in models]

    def _fit_datasets(self, position: int, datasets: Sequence[Dataset]) -> Iterator[FitRecord]:
        """The records of one cell's method on these datasets. Fits that run together share their time equally."""
        for part in [datasets] if self.together else [[dataset] for dataset in datasets]:
            self.announce(position, part[0].replication)
            if position not in self._warm:
                with suppress(Exception):  # the fit meets the same fault, and records it
                    self.cells[position].method.warm_up()
                    self._warm.add(position)
            start = time.perf_counter() - CLOCK.seconds
            outcomes = self._attempt_all(position, part)
            seconds = max(time.perf_counter() - CLOCK.seconds - start, 0.0) / len(part)
            for dataset, outcome in zip(part, outcomes, strict=True):
                record = self._outcome_record(position, dataset, outcome, seconds)
                yield (
                    record._replace(diagnostics={**record.diagnostics, **dataset.scorer.drawn})
                    if dataset.scorer
                    else record
                )

    def _attempt_all(self, position: int, datasets: Sequence[Dataset]) -> list[Fit | BaseException]:
        tasks = [partial(_attempt, self.cells[position].method, dataset) for dataset in datasets]
        if not self.together:
            return [tasks[0]()]
        return batching.run_together(tasks, lambda index: self.announce(position, datasets[index].replication))

    def _outcome_record(
        self, position: int, dataset: Dataset, outcome: Fit | BaseException, seconds: float
    ) -> FitRecord:
        cell = self.cells[position]
        if isinstance(dataset.sample, Exception):
            return error_record(
                cell, dataset.replication, f"The sample cannot be used. {_error_message(dataset.sample)}"
            )
        if not isinstance(outcome, BaseException):
            try:
                return self._record(position, dataset, outcome, seconds)
            except Exception as error:
                outcome = error
        self._warm.discard(position)  # its R process may have ended
        return error_record(cell, dataset.replication, _error_message(outcome), seconds)

    def _record(self, position: int, dataset: Dataset, fit: Fit, seconds: float) -> FitRecord:
        """A fit's record, with its factors aligned to the truth.

        Whatever a chunk could not hold raises here, where it costs one fit and not the batch.
        """
        _check(fit)
        cell, scorer, rows = self.cells[position], dataset.scorer, self._rows.get(position)
        assert scorer is not None
        align(fit, scorer.truth)
        if rows is None or (rows.parameters is not fit.parameters and rows.parameters != fit.parameters):
            rows = self._rows[position] = ParameterRows(fit.parameters)
        columns = fit.columns | scorer.true_columns(rows) | scorer.selected_truth(fit)
        empty = not rows.kept or (fit.status != "ok" and np.isnan(columns["estimate"][rows.free]).all())
        own = storable_statistics(fit.diagnostics)
        diagnostics: dict[str, Any] = scorer.statistics(fit, dataset.replication)
        discrepancy = diagnostics.pop("discrepancy", np.nan)
        diagnostics |= own | ({} if empty else scorer.own_statistics(fit, self.condition.statistics))
        return FitRecord(
            cell.key, cell.label, self.condition.levels, dataset.replication, fit.status, storable_text(fit.message),
            seconds, fit.sample.n, bool(fit.admissible), discrepancy, diagnostics, None if empty else rows, columns,
        )  # fmt: skip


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
    return storable_text(f"{type(error).__name__}: {error}"[:1000])
