"""Intervals that allow for the selection. The estimates stay as they are, but for those of `split`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from simstudy.errors import InputError
from simstudy.methods.penalized.intervals.bootstrap import bootstrap
from simstudy.methods.penalized.intervals.debiased import debiased
from simstudy.methods.penalized.intervals.polyhedral import polyhedral
from simstudy.methods.penalized.ml import MaximumLikelihood
from simstudy.methods.penalized.tuning import Selection
from simstudy.methods.record import FULL_MODEL, IGNORE_SELECTION, SELECTED_MODEL
from simstudy.sem.model.sample import Sample


def add_intervals(
    fit: Any, selection: Selection, unpenalized: MaximumLikelihood, estimate: Callable, seed: int
) -> None:
    """Give a PathFit the intervals that its `inference` names. `estimate` repeats the whole fit on a sample."""
    inference = fit.method.inference
    if inference in (None, "split"):
        if fit.diagnostics.get("intervals") == IGNORE_SELECTION:
            fit.note("Refitted without the penalty: standard errors and intervals ignore the selection.")
        return
    fit.covariance, fit.columns = None, {k: v for k, v in fit.columns.items() if k not in ("se", "lower", "upper")}
    fit.diagnostics["intervals"] = SELECTED_MODEL if inference == "polyhedral" else FULL_MODEL
    if fit.status == "ok" and selection.point is not None:
        if inference == "bootstrap":
            fit.columns |= bootstrap(fit, estimate, seed)
        else:
            fit.columns |= {"debiased": debiased, "polyhedral": polyhedral}[inference](fit, selection, unpenalized)


def halves(sample: Sample, share: float, seed: int) -> tuple[Sample, Sample]:
    """A random `share` of each group's cases, on which to select, and the rest. Methods with one seed share them."""
    sample.require_cases("inference=split")
    if (key := ("halves", share, seed)) not in sample.memo:
        rng = np.random.default_rng([seed, 1])
        first = [rng.permutation(count) < round(share * count) for count in sample.counts]
        parts = sample.subset(first), sample.subset([~cases for cases in first])
        try:
            for part in parts:
                part.check()
        except InputError as error:
            raise InputError(f"A part of the split sample cannot be used. {error}") from None
        sample.memo[key] = parts
    return sample.memo[key]
