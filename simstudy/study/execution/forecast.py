"""Forecast a study's computing time from a short trial whose fits are thrown away."""

import tempfile
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from simstudy.study.execution.hardware import find_placements
from simstudy.study.execution.local import Pool
from simstudy.study.execution.schedule import WorkUnit, count_fits
from simstudy.study.spec.design import Cell, Study
from simstudy.study.spec.planning import factor_kinds, make_manifest
from simstudy.study.store.folder import Store
from simstudy.study.store.reading import Reader

REPLICATIONS = 3
_LONG_SECONDS = 2.0  # a fit that takes longer is timed only once


class Trial(NamedTuple):
    seconds: dict[Cell, float]  # for one fit of each cell of the study
    fits: pd.DataFrame
    compile_seconds: float


def trial_cells(study: Study) -> list[Cell]:
    """The cells to time: each method in its smallest and its largest condition, by free parameters and then by n."""
    chosen: dict[Cell, None] = {}
    for cells in _by_label(study.cells).values():
        ordered = sorted(cells, key=lambda cell: (cell.analysis_model.n_free, cell.condition.scenario.n))
        chosen |= dict.fromkeys((ordered[0], ordered[-1]))
    return list(chosen)


def run_trial(study: Study, tried: Sequence[Cell], progress: Callable[[int], None]) -> Trial:
    """Time the `tried` cells in a temporary folder, and estimate the seconds per fit of every cell of the study.

    `progress` is called with the number of fits done, out of REPLICATIONS for each tried cell.
    """
    with tempfile.TemporaryDirectory() as folder:
        store = Store(folder)
        store.register(make_manifest(study, dict.fromkeys(study.conditions, REPLICATIONS), []))
        with Pool(study.executor, find_placements(study.executor), store, factor_kinds(study)) as pool:
            pool.run([WorkUnit((cell,), np.array([1])) for cell in tried], progress)
            first = _median_seconds(Reader(store))
            more = [
                WorkUnit((c,), np.arange(2, REPLICATIONS + 1)) for c in tried if first.get(c.key, 0) < _LONG_SECONDS
            ]
            pool.run(more, lambda done: progress(REPLICATIONS * len(tried) - count_fits(more) + done))
        reader = Reader(store)
    measured = _median_seconds(reader)
    seconds: dict[Cell, float] = {}
    for cells in _by_label(study.cells).values():
        seconds |= _interpolate(cells, measured)
    return Trial(seconds, reader.fits, pool.compile_seconds)


def _median_seconds(reader: Reader) -> dict[str, float]:
    """The median seconds per fit, by cell key. The median ignores a first fit that paid for imports."""
    return reader.fits["seconds"].groupby(reader.cells, observed=True).median().dropna().to_dict()


def _interpolate(cells: Sequence[Cell], measured: dict[str, float]) -> dict[Cell, float]:
    """The seconds per fit of each of one method's cells, from those that were measured.

    log(seconds) is interpolated linearly in log(free parameters). Where their number does not vary, the mean is used.
    """
    points = sorted(
        (cell.analysis_model.n_free, max(measured[cell.key], 1e-6)) for cell in cells if cell.key in measured
    )
    if not points:
        return dict.fromkeys(cells, np.nan)
    if points[0][0] == points[-1][0]:
        return dict.fromkeys(cells, float(np.mean([seconds for _, seconds in points])))
    sizes, seconds = np.log(points).T
    return {cell: float(np.exp(np.interp(np.log(cell.analysis_model.n_free), sizes, seconds))) for cell in cells}


def _by_label(cells: Sequence[Cell]) -> dict[str, list[Cell]]:
    found: dict[str, list[Cell]] = {}
    for cell in cells:
        found.setdefault(cell.label, []).append(cell)
    return found
