"""Figures of one fit's cases and residuals. Each shows one group, and by default the first few variables."""

from collections.abc import Callable, Sequence
from statistics import NormalDist

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from simstudy.analysis.cases import factor_scores, predictions, residual_correlations
from simstudy.analysis.errors import NotAvailable
from simstudy.analysis.figures.colours import DEFAULT_COLOUR, GREY
from simstudy.analysis.figures.heat_maps import heat_map
from simstudy.analysis.figures.labels import (
    axis_labels,
    panel_title,
    title_if_truncated,
)
from simstudy.analysis.figures.panels import MAX_SHOWN, chosen_group, panel_grid
from simstudy.errors import InputError, suggest
from simstudy.methods.base import Fit

Names = Sequence[str] | None
Z_90 = NormalDist().inv_cdf(0.95)
MAX_UNSORTED = 60  # a longer series is sorted by prediction, since a line through it could not be read


def plot_factor_scores(
    fit: Fit, factors: Names = None, group: str | None = None, colour: str = DEFAULT_COLOUR
) -> Figure:
    """Plot each case's factor score, with a 90% interval."""

    def draw(axes: Axes, rows: pd.DataFrame) -> None:
        place, rows = _in_drawing_order(rows, "score")
        _band(axes, place, rows["score"], rows["sd"], colour, 0.3)
        axes.plot(
            place, rows["score"], color=colour, linewidth=1.2, marker="o" if len(rows) <= MAX_UNSORTED else "", ms=3
        )

    table = factor_scores(fit).rename(columns={"factor": "variable"})
    return _panel_per_variable(fit, table, factors, group, draw, lambda n: _order_label(n, "score"), "Factor score", 3)


def plot_predictions(
    fit: Fit, variables: Names = None, group: str | None = None, colour: str = DEFAULT_COLOUR
) -> Figure:
    """Plot the data about their expected values, with a 90% band for those and a paler one for a new measurement."""

    def draw(axes: Axes, rows: pd.DataFrame) -> None:
        place, rows = _in_drawing_order(rows, "predicted")
        _band(axes, place, rows["predicted"], rows["sd_new"], colour, 0.12)
        _band(axes, place, rows["predicted"], rows["sd"], colour, 0.3)
        _points(axes, place, rows["observed"], "#333333")
        axes.plot(place, rows["predicted"], color=colour, linewidth=1.2)

    return _panel_per_variable(
        fit, predictions(fit), variables, group, draw, lambda n: _order_label(n, "prediction"), "Value", 3
    )


def plot_observed(fit: Fit, variables: Names = None, group: str | None = None, colour: str = DEFAULT_COLOUR) -> Figure:
    """Plot observed against predicted values, with the line on which they are equal."""

    def draw(axes: Axes, rows: pd.DataFrame) -> None:
        _points(axes, rows["predicted"], rows["observed"], colour)
        axes.locator_params(axis="x", nbins=5)
        axes.axline((rows["predicted"].mean(),) * 2, slope=1, color=GREY, linewidth=0.8)

    return _panel_per_variable(fit, predictions(fit), variables, group, draw, lambda _: "Predicted", "Observed")


def plot_qq(fit: Fit, variables: Names = None, group: str | None = None, colour: str = DEFAULT_COLOUR) -> Figure:
    """Plot the residuals' quantiles against the normal's, with a line through the quartiles."""

    def draw(axes: Axes, rows: pd.DataFrame) -> None:
        residuals, normal = np.sort(rows["residual"].dropna()), NormalDist().inv_cdf
        _points(axes, [normal((i + 0.5) / len(residuals)) for i in range(len(residuals))], residuals, colour)
        low, high = np.quantile(residuals, [0.25, 0.75])
        axes.axline((normal(0.25), low), (normal(0.75), high), color=GREY, linewidth=0.8)

    return _panel_per_variable(fit, predictions(fit), variables, group, draw, lambda _: "Normal quantile", "Residual")


def plot_autocorrelation(
    fit: Fit, variables: Names = None, group: str | None = None, colour: str = DEFAULT_COLOUR
) -> Figure:
    """Plot the residuals' autocorrelation in the order of the data, with the limits ±1.96/√n."""

    def draw(axes: Axes, rows: pd.DataFrame) -> None:
        values = autocorrelations(rows["residual"].to_numpy())
        axes.bar(np.arange(len(values)) + 1, values, width=0.4, color=colour)
        axes.axhline(0, color="black", linewidth=0.6)
        for sign in (-1, 1):
            axes.axhline(sign * 1.96 / np.sqrt(rows["residual"].count()), color=GREY, linewidth=0.8, ls="--")
        axes.locator_params(axis="x", integer=True)

    return _panel_per_variable(fit, predictions(fit), variables, group, draw, lambda _: "Lag", "Autocorrelation")


def plot_residual_correlations(fit: Fit, group: str | None = None) -> Figure:
    """Plot sample minus fitted correlations, but not those among predictors that the model conditions on."""
    table = residual_correlations(fit)[chosen_group(fit.model.groups, group)]
    below = table.where(np.tri(len(table), k=-1, dtype=bool)).iloc[max(len(fit.model.predictors), 1) :, :-1]
    if below.empty:
        raise NotAvailable("Residual correlations need two variables.")
    rows, columns = below.shape
    side = min(0.45, 7.5 / columns)
    figure = Figure(figsize=(max(5, 2.2 + side * columns), max(2.6, 1.2 + side * rows)), layout="constrained")
    limit = max(0.2, np.nanmax(np.abs(below.to_numpy())))
    numbers = (lambda value: f"{round(value, 2) + 0.0:.2f}".replace("0.", ".")) if columns <= 20 else None
    heat_map(figure, below, numbers, "Sample − fitted", "RdBu_r", (-limit, limit))
    return figure


def autocorrelations(series: np.ndarray) -> np.ndarray:
    """r(k) = Σ e(t) e(t + k) / Σ e(t)² of the centred series e, for the lags k = 1 to 10 log₁₀ n.

    A missing value adds nothing to the sums.
    """
    centred = np.nan_to_num(series - np.nanmean(series))
    lags = range(1, min(int(10 * np.log10(len(series))), len(series) - 1) + 1)
    return np.array([centred[lag:] @ centred[:-lag] for lag in lags]) / max(centred @ centred, np.finfo(float).tiny)


def _panel_per_variable(
    fit: Fit,
    table: pd.DataFrame,
    names: Names,
    group: str | None,
    draw: Callable[[Axes, pd.DataFrame], None],
    x: Callable[[int], str],
    y: str,
    columns: int = 4,
) -> Figure:
    """A figure in which `draw` fills one panel for each variable. `x` gives the axis label for a number of cases."""
    parts = dict(list(table[table["group"] == chosen_group(fit.model.groups, group)].groupby("variable", sort=False)))
    shown = [names] if isinstance(names, str) else list(names or list(parts)[:MAX_SHOWN])
    if unknown := [name for name in shown if name not in parts]:
        raise InputError(f"This figure has no variable '{unknown[0]}'. {suggest(unknown[0], parts)}")
    figure, grid = panel_grid(len(shown), columns, 2.1 if len(shown) > 2 else 2.8, 0.5)
    for axes, name in zip(grid, shown, strict=True):
        draw(axes, parts[name])
        panel_title(axes, name)
    axis_labels(figure, x(len(parts[shown[0]])), y)
    title_if_truncated(figure, len(shown), len(names or parts), "variables")
    return figure


def _in_drawing_order(rows: pd.DataFrame, by: str) -> tuple[np.ndarray, pd.DataFrame]:
    """The x positions 1 to n, and the rows in the order of the data or, if there are many, sorted by `by`."""
    return np.arange(len(rows)) + 1, rows if len(rows) <= MAX_UNSORTED else rows.sort_values(by)


def _order_label(cases: int, by: str) -> str:
    return "Case" if cases <= MAX_UNSORTED else f"Cases, sorted by {by}"


def _band(axes: Axes, x: np.ndarray, centre: pd.Series, sd: pd.Series, colour: str, alpha: float) -> None:
    axes.fill_between(x, centre - Z_90 * sd, centre + Z_90 * sd, color=colour, alpha=alpha, linewidth=0)
    axes.locator_params(axis="x", integer=True, nbins=6)


def _points(axes: Axes, x: Sequence[float] | np.ndarray, y: np.ndarray, colour: str) -> None:
    few = len(y) <= MAX_UNSORTED
    axes.scatter(x, y, s=12 if few else 4, color=colour, alpha=1 if few else 0.5, linewidth=0, rasterized=len(y) > 2000)
