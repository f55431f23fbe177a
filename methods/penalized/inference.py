"""From a selection on a path to a fit: the penalized estimates as they are, or the selected model refitted."""

import numpy as np

from simstudy.methods.base import Fit, Method
from simstudy.methods.penalized.ml import MaximumLikelihood
from simstudy.methods.penalized.path import Path
from simstudy.methods.penalized.tuning import Selection
from simstudy.methods.point import (
    NO_START,
    erase,
    mark_unidentified,
    point_fit,
    structurally_unidentified,
    unidentified_message,
)
from simstudy.methods.record import IGNORE_SELECTION, SELECTED_MODEL
from simstudy.sem.model.sample import Sample
from simstudy.sem.model.submodel import Submodel


def conclude(
    method: Method, path: Path, selection: Selection, refit: MaximumLikelihood | None, others: Sample | None
) -> Fit:
    """The fit that `method` reports. `refit` estimates the selected model again, and a selected set needs it.

    That is done on the `others`, if there are cases that took no part in the selection.
    """
    if selection.point is not None:
        fit = _at_point(method, path, selection.point, refit, others)
    elif selection.coordinates is not None and refit is not None:
        fit = _refitted(refit, path, Submodel(selection.coordinates), None, others)
    else:
        return _failure(method, path, selection.failure)
    fit.method = method
    fit.columns |= selection.columns
    fit.diagnostics |= selection.diagnostics
    return fit


def _at_point(method: Method, path: Path, point: int, refit: MaximumLikelihood | None, others: Sample | None) -> Fit:
    theta, selected = path.points.theta[point], path.submodel(point)
    if refit is None:
        fit = point_fit(method, path.sample, theta, path.logl[point], path.npar[point])
        mark_unidentified(fit, path.involved[point], int(selected.own.sum()))
    else:
        fit = _refitted(refit, path, selected, theta, others)
    if path.idle[point].any():
        fit.note(f"A factor has no loadings left, so these have no estimate: {erase(fit, path.idle[point])}.")
    fit.diagnostics |= {name: float(values[point]) for name, values in path.lambda_columns.items()}
    return fit


def _refitted(
    refit: MaximumLikelihood, path: Path, selected: Submodel, start: np.ndarray | None, others: Sample | None
) -> Fit:
    fit = refit.fit_subset(others or path.sample, selected, start)
    fit.diagnostics["intervals"] = SELECTED_MODEL if others else IGNORE_SELECTION
    return fit


def _failure(method: Method, path: Path, reason: str) -> Fit:
    sample = path.sample
    if reason:
        return Fit.failed(method, sample, "not_converged", reason)
    free = path.nonzero[-1] if path.involved[-1].any() else ~sample.model.penalized
    if not sample.model.fused.size and (involved := structurally_unidentified(sample, free)).any():
        return Fit.failed(method, sample, "unidentified", unidentified_message(sample, involved, free.sum()))
    if not np.isfinite(path.points.objective).any():
        return Fit.failed(method, sample, "not_converged", NO_START)
    where = " on every part of the sample" if path.points.converged.any() else ""
    return Fit.failed(method, sample, "not_converged", f"There is no λ at which the optimizer converged{where}.")
