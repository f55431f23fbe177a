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


def conclude(method: Method, path: Path, selection: Selection, refit: MaximumLikelihood | None) -> Fit:
    """The fit that `method` reports. `refit` estimates the selected model again, and a selected set needs it."""
    if selection.point is not None:
        fit = _at_point(method, path, selection.point, refit)
    elif selection.coordinates is not None and refit is not None:
        fit = _refitted(refit, path, selection.coordinates, None)
    else:
        return _failure(method, path, selection.failure)
    fit.method = method
    fit.columns |= selection.columns
    fit.diagnostics |= selection.diagnostics
    return fit


def _at_point(method: Method, path: Path, point: int, refit: MaximumLikelihood | None) -> Fit:
    theta, selected = path.points.theta[point], path.nonzero[point] & ~path.idle[point]
    if refit is None:
        fit = point_fit(method, path.sample, theta, path.logl[point], path.npar[point])
        mark_unidentified(fit, path.involved[point], int(selected.sum()))
    else:
        fit = _refitted(refit, path, selected, theta)
    if path.idle[point].any():
        fit.note(f"A factor has no loadings left, so these have no estimate: {erase(fit, path.idle[point])}.")
    fit.diagnostics["lambda"] = float(path.lambdas[point])
    return fit


def _refitted(refit: MaximumLikelihood, path: Path, selected: np.ndarray, start: np.ndarray | None) -> Fit:
    fit = refit.fit_subset(path.sample, selected, start)
    fit.note("Refitted without the penalty: standard errors and intervals ignore the selection.")
    return fit


def _failure(method: Method, path: Path, reason: str) -> Fit:
    sample = path.sample
    if reason:
        return Fit.failed(method, sample, "not_converged", reason)
    free = path.nonzero[-1] if path.involved[-1].any() else ~sample.model.penalized
    if (involved := structurally_unidentified(sample, free)).any():
        return Fit.failed(method, sample, "unidentified", unidentified_message(sample, involved, free.sum()))
    if not np.isfinite(path.points.objective).any():
        return Fit.failed(method, sample, "not_converged", NO_START)
    where = " on every part of the sample" if path.points.converged.any() else ""
    return Fit.failed(method, sample, "not_converged", f"There is no λ at which the optimizer converged{where}.")
