"""Fit methods to samples, and turn whatever happens into records."""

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
from simstudy.study.spec.design import Cell, Target
from simstudy.study.store.chunks import STATUSES, VALUES, Record, Rows
lazy from simstudy.numerics.backend import batching

_VALUES = frozenset(VALUES)


class Case(NamedTuple):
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
        """Does nothing until a method has imported JAX."""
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
    sample = Sample.from_columns(model, draw.columns, draw.membership if len(model.groups) > 1 else None)
    for rows in sample.groups:
        rows.flags.writeable = False  # the next method gets the same array
    return sample


def failure(cell: Cell, replication: int, message: str, seconds: float = np.nan) -> Record:
    return Record(cell.key, cell.label, cell.condition.levels, replication, "error", message, seconds)


class Fitter:
    """Runs cells of one condition. `announce` hears which cell (-1 while drawing) and replication come next."""

    def __init__(self, cells: Sequence[Cell], announce: Callable[[int, int], None], together: bool = False) -> None:
        self.cells, self.announce, self.together = cells, announce, together
        self.condition = cells[0].condition
        self.models = {target: target.model() for target in dict.fromkeys(cell.target for cell in cells)}
        self._rows: dict[Cell, Rows] = {}

    def run(self, replications: Sequence[int]) -> Iterator[Record]:
        CLOCK.listen()
        drawn = [self._draw(replication) for replication in replications]
        for position, cell in enumerate(self.cells):
            yield from self._fit_cases(position, [cases[cell.target] for cases in drawn])

    def _draw(self, replication: int) -> dict[Target, Case]:
        self.announce(-1, replication)
        try:
            draw, seed = self.condition.draw(replication)
        except Exception as error:
            return dict.fromkeys(self.models, Case(replication, error, 0))
        cases = {}
        for target, model in self.models.items():
            try:
                cases[target] = Case(replication, make_sample(model, draw), seed)
            except Exception as error:
                cases[target] = Case(replication, error, seed)
        return cases

    def _fit_cases(self, position: int, cases: Sequence[Case]) -> Iterator[Record]:
        """One method on several samples of one model. Fits that run together share their time equally."""
        cell = self.cells[position]
        for part in [cases] if self.together else [[case] for case in cases]:
            start = time.perf_counter() - CLOCK.seconds
            outcomes = self._attempt_all(position, part)
            seconds = max(time.perf_counter() - CLOCK.seconds - start, 0.0) / len(part)
            for case, outcome in zip(part, outcomes, strict=True):
                yield self._conclude(cell, case, outcome, seconds)

    def _attempt_all(self, position: int, cases: Sequence[Case]) -> list[Fit | BaseException]:
        tasks = [partial(_attempt, self.cells[position].method, case) for case in cases]
        if not self.together:
            self.announce(position, cases[0].replication)
            return [tasks[0]()]
        return batching.run_together(tasks, lambda index: self.announce(position, cases[index].replication))

    def _conclude(self, cell: Cell, case: Case, outcome: Fit | BaseException, seconds: float) -> Record:
        if isinstance(case.sample, Exception):
            return failure(cell, case.replication, f"The sample cannot be used. {_explain(case.sample)}")
        if not isinstance(outcome, BaseException):
            try:
                return self._record(cell, case.replication, outcome, seconds)
            except Exception as error:
                outcome = error
        return failure(cell, case.replication, _explain(outcome), seconds)

    def _record(self, cell: Cell, replication: int, fit: Fit, seconds: float) -> Record:
        """Whatever would not go into a chunk is refused here, where it costs one fit."""
        _check(fit)
        columns = align(fit, cell.target.truth).columns
        rows = self._rows.get(cell)
        if rows is None or (rows.parameters is not fit.parameters and rows.parameters != fit.parameters):
            rows = self._rows[cell] = Rows(fit.parameters, cell.target.truth.values, cell.target.truth.standardized)
        empty = not rows.kept or (fit.status != "ok" and np.isnan(columns["estimate"][rows.free]).all())
        discrepancy = _discrepancy(self.condition.population, fit)
        diagnostics = {str(name): float(value) for name, value in fit.diagnostics.items()}
        return Record(
            cell.key, cell.label, self.condition.levels, replication, fit.status, str(fit.message), seconds,
            fit.sample.n, bool(fit.admissible), float(discrepancy), diagnostics, None if empty else rows, columns,
        )  # fmt: skip


def _discrepancy(population: Population, fit: Fit) -> float:
    try:
        return np.nan if (moments := fit.moments) is None else population.discrepancy(fit.model, moments)
    except np.linalg.LinAlgError:  # a feedback loop without an equilibrium
        return np.nan


def _attempt(method: Method, case: Case) -> Fit | BaseException:
    try:
        return case.sample if isinstance(case.sample, Exception) else method.fit(case.sample, case.seed)
    except (Exception, SystemExit) as error:
        return error


def _check(fit: Fit) -> None:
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


def _explain(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:1000].encode(errors="replace").decode()
