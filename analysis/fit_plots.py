"""Figures of estimates: methods side by side, and one method along its path."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from simstudy.analysis.errors import NotAvailable
from simstudy.analysis.figures.colours import DEFAULT_COLOUR, MARKERS, method_styles
from simstudy.analysis.figures.labels import (
    axis_labels,
    escaped,
    legend,
    parameter_rows,
)
from simstudy.analysis.figures.panels import MAX_SHOWN, SMALL_FONT, WIDTH, panel_grid, style_axes
from simstudy.methods.base import Fit
from simstudy.sem.syntax.selectors import select

Selectors = str | Sequence[str] | None
_INTEREST = ("loading", "cross_loading", "regression", "defined")
_CRITERIA = {"bic": "BIC", "aic": "AIC", "ebic": "EBIC", "cv": "Held-out deviance", "waic": "WAIC", "looic": "LOOIC"}


def parameters_to_draw(fit: Fit, selectors: Selectors, limit: int, *others: Fit) -> tuple[list[int], int]:
    """The positions of the free parameters to draw, and how many candidates there were.

    By default they are the penalized ones, or else the paths, and the largest when there are more than `limit`.
    """
    parameters = fit.parameters
    free = [j for j, p in enumerate(parameters) if p.free and np.isfinite(fit.columns["estimate"][j])]
    if selectors:
        wanted = {j for s in ([selectors] if isinstance(selectors, str) else selectors) for j in select(s, parameters)}
        found = [j for j in free if j in wanted]
        limit = len(found)
    else:
        found = [j for j in free if parameters[j].penalized] or [j for j in free if parameters[j].kind in _INTEREST]
        found = found or free
    if not found:
        raise NotAvailable("There are no estimates of free parameters.")
    alike = [fit, *(other for other in others if other.parameters == parameters)]
    size = np.fmax.reduce([np.abs(f.columns.get("standardized", f.columns["estimate"])) for f in alike])
    return sorted(sorted(found, key=lambda j: -np.nan_to_num(size[j]))[:limit]), len(found)


def plot_estimates(fits: Mapping[str, Fit], parameters: Selectors = None) -> Figure:
    """Plot each method's estimates of the same parameters, with its intervals where it has any."""
    usable = {label: fit for label, fit in fits.items() if fit.status == "ok"}
    if not usable:
        raise NotAvailable("No fit converged.")
    first = max(usable.values(), key=lambda fit: sum(p.penalized for p in fit.parameters))
    positions, total = parameters_to_draw(first, parameters, 40 if len(usable) < 5 else 12, *usable.values())
    keys, styles = [first.parameters[j].key for j in positions], method_styles(fits)
    figure, (axes,) = panel_grid(1, height=len(keys) * (0.16 + 0.075 * len(usable)))
    for rank, (label, fit) in enumerate(usable.items()):
        rows = fit.estimates.set_axis([p.key for p in fit.parameters]).reindex(keys)
        places = np.arange(len(keys)) + 0.8 * ((rank + 0.5) / len(usable) - 0.5)
        axes.hlines(places, rows["lower"], rows["upper"], color=styles[label]["color"], linewidth=1)
        axes.plot(rows["estimate"], places, linestyle="", markersize=4, **styles[label])
    for row in range(0, len(keys), 2):
        axes.axhspan(row - 0.5, row + 0.5, color="#f3f3f3", zorder=0)
    parameter_rows(axes, keys)
    axis_labels(figure, "Estimate" + (f" ({len(keys)} of {total} parameters)" if len(keys) < total else ""))
    legend(figure, styles, list(usable))
    return figure


def plot_path(
    fit: Fit, parameters: Selectors = None, relative_to: Fit | None = None, colour: str = DEFAULT_COLOUR
) -> Figure:
    """Plot the estimates along λ or the prior's scale, beside the criterion.

    With `relative_to`, each estimate is divided by that fit's.
    """
    path = fit.path
    if path is None or len(path) < 2:
        raise NotAvailable("The fit has no path of several values.")
    if "lambda_1" in path:
        raise NotAvailable("With several blocks the path is a surface, which `fit.path` holds.")
    x = "lambda" if "lambda" in path else "scale"
    path = path.set_index(x).sort_index()
    path = path.where(path["status"] == "ok") if "status" in path else path
    keys = [fit.parameters[j].key for j in parameters_to_draw(fit, parameters, len(fit.parameters))[0]]
    lines = path[[f"{key}:=" if f"{key}:=" in path else key for key in keys]].set_axis(keys, axis=1)
    if relative_to is not None:
        reference = pd.Series(relative_to.columns["estimate"], [p.key for p in relative_to.parameters])
        lines = lines / reference.reindex(keys)
    criterion = _criterion(fit, path)
    figure = Figure(figsize=(WIDTH, 4), layout="constrained")
    grid = figure.subplots(1, 2, width_ratios=[3, 2]) if criterion else [figure.subplots()]
    setting = getattr(fit.method, "swept", x)
    chosen: Any = fit.diagnostics.get(x, getattr(fit.method, setting, None))
    for axes in grid:
        _tuning_axis(axes, path.index.to_numpy(), "λ" if x == "lambda" else f"The prior's {setting}", chosen)
    _trajectories(grid[0], lines, colour)
    grid[0].set_ylabel("Estimate" if relative_to is None else f"Estimate / that of {relative_to.method.name}")
    if criterion:
        error = path["cv_se"] if criterion == "cv" and "cv_se" in path else None
        grid[1].errorbar(path.index, path[criterion], error, color=colour, marker="o", markersize=2.5, linewidth=1)
        grid[1].set_ylabel(_CRITERIA[criterion])
        grid[1].ticklabel_format(axis="y", useOffset=False)
    return figure


def _criterion(fit: Fit, path: pd.DataFrame) -> str | None:
    """The name of the criterion that chose the estimate, or None if the path holds no criterion."""
    names = [getattr(fit.method, "criterion", ""), "cv", *_CRITERIA]
    return next((name for name in names if name in _CRITERIA and name in path and path[name].notna().any()), None)


def _tuning_axis(axes: Axes, values: np.ndarray, label: str, chosen: float | None) -> None:
    """Set up the x axis, logarithmic if the values span a wide range, and mark the chosen value."""
    smallest = values[values > 0].min()
    if values.max() / smallest > 30 and values.min() > 0:
        axes.set_xscale("log")
        axes.xaxis.set_minor_formatter(NullFormatter())
    elif values.max() / smallest > 100:
        axes.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(smallest)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.set_xlabel(label)
    style_axes(axes)
    if chosen is not None:
        axes.axvline(chosen, color="black", linewidth=0.8, linestyle="--")


def _trajectories(axes: Axes, lines: pd.DataFrame, colour: str) -> None:
    """Draw a line for each parameter. The legend names the largest, in the order in which they lie.

    Markers and dashes tell neighbouring lines apart.
    """
    sizes = lines.abs().max().dropna()
    named = lines[sizes.nlargest(MAX_SHOWN).index].mean().sort_values(ascending=False).index
    axes.axhline(0, color="black", linewidth=0.5)
    for key in sizes.index.difference(named):
        axes.plot(lines[key], color="#bbbbbb", linewidth=0.7)
    handles = []
    for rank, key in enumerate(named):
        look = MARKERS[rank % len(MARKERS)] + ("-", "--", ":")[rank % 3]
        handles += axes.plot(lines[key], look, color=colour, linewidth=1, markersize=4, markevery=(0.02 * rank, 0.3))
    labels = [escaped(key, 24) for key in named]
    axes.legend(handles, labels, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize=SMALL_FONT)
