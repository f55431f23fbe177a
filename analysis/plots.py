"""Figures that follow a measure across a study's conditions. `where` keeps one level of some factors."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from simstudy.analysis.errors import NotAvailable
from simstudy.analysis.figures.colours import GREY, method_styles
from simstudy.analysis.figures.labels import (
    axis_labels,
    escaped,
    legend,
)
from simstudy.analysis.figures.panels import SMALL_FONT, WIDTH, panel_grid, style_axes
from simstudy.analysis.measures.registry import find_measure
from simstudy.analysis.reports.rounding import condition_text, level_text
from simstudy.analysis.reports.tables import SET_WORDS, View
from simstudy.analysis.results import Results
from simstudy.errors import InputError, listing, suggest

Where = Mapping[str, Any] | None
MAX_PANELS = 48


def plot_measure(
    results: Results,
    measure: str,
    target: str | None = None,
    rule: str | None = None,
    *,
    x: str | None = None,
    where: Where = None,
    **options: Any,
) -> Figure:
    """Plot a measure against the factor `x`, with 95% Monte Carlo intervals and panels for the other factors.

    The options are `common`, `admissible`, and `versus` for paired differences from one method.
    """
    view = View(measures=measure, targets=target, rules=rule, **options)
    rows, label = _measured(results, view, where)
    varying = [name for name in results.varying if rows[name].nunique(dropna=False) > 1] or ["n"]
    x = x or max(varying, key=lambda name: (rows[name].nunique(), name == "n"))
    check_factor(results, x)
    figure, parts = facets(rows, [name for name in varying if name != x], sharex=True, sharey=True)
    levels, styles = pd.Index(rows[x].drop_duplicates().sort_values()), method_styles(results.methods)
    shown = [method for method in results.methods if method in set(rows["method"])]
    ideal = 0 if view.versus else ideal_value(results, measure)
    for axes, block in parts:
        for method, line in block.sort_values(x).groupby("method", observed=True):
            places = levels.get_indexer(line[x]) + min(0.04, 0.32 / len(shown)) * (
                shown.index(method) - (len(shown) - 1) / 2
            )
            margin = line["upper"] - line["value"] if view.versus else 1.96 * line["mcse"]
            axes.errorbar(places, line["value"], margin, linewidth=1, markersize=4, **styles[method])
        if ideal is not None:
            axes.axhline(ideal, color=GREY, linewidth=0.8, linestyle=":", zorder=0)
        _level_ticks(axes, [level_text(level) for level in levels], len(parts))
    axis_labels(figure, x, label)
    legend(figure, styles, shown)
    return figure


def plot_nested_loop(
    results: Results,
    measure: str = "rmse",
    target: str | None = None,
    rule: str | None = None,
    *,
    where: Where = None,
    **options: Any,
) -> Figure:
    """Plot each method as one line over all conditions, above the factors' steps (Rücker and Schwarzer, 2014)."""
    rows, label = _measured(results, View(measures=measure, targets=target, rules=rule, **options), where)
    factors, styles = list(results.varying), method_styles(results.methods)
    rows = rows.assign(place=rows.groupby(factors, observed=True, dropna=False).ngroup())
    conditions = rows.drop_duplicates("place").sort_values("place")
    edges, below = np.arange(len(conditions) + 1), 0.5 * len(factors)
    figure = Figure(figsize=(WIDTH, 4 + below), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True, height_ratios=[3.6, below])
    for method, line in rows.groupby("method", observed=True):
        values = line.set_index("place")["value"].reindex(edges[:-1])
        top.stairs(values, edges, baseline=None, color=styles[method]["color"], linewidth=1.2)
        if len(conditions) <= 100:
            top.plot(edges[:-1] + 0.5, values, linestyle="", markersize=3.5, **styles[method])
    for depth, name in enumerate(factors):
        codes, levels = pd.factorize(conditions[name], sort=True, use_na_sentinel=False)
        bottom.stairs(0.4 * codes / max(len(levels) - 1, 1) - depth, edges, baseline=None, color=GREY)
        words = f"{name}: {listing(map(level_text, levels), 8)}"
        bottom.text(0, 0.5 - depth, escaped(words[:130]), fontsize=SMALL_FONT)
    top.set_ylabel(escaped(label, 45))
    top.set_xticks([])
    style_axes(top)
    bottom.set(xlim=(0, edges[-1]), ylim=(0.9 - len(factors), 0.85))
    bottom.set_axis_off()
    legend(figure, styles, list(rows["method"].unique()))
    return figure


def plot_roc(
    results: Results, score: str = "threshold", target: str = "penalized", *, where: Where = None, **options: bool
) -> Figure:
    """Plot true against false positive rates over every cutoff, with a panel for each condition."""
    rows = rows_where(results, results.roc(score, target, **options), where)
    if rows.empty:
        raise NotAvailable("An ROC curve needs both real effects and true zeros among the penalized parameters.")
    figure, parts = facets(rows, list(results.varying), sharex=True, sharey=True)
    styles = method_styles(results.methods)
    for axes, block in parts:
        axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.8, linestyle=":")
        for rank, (method, curve) in enumerate(block.groupby("method", observed=True)):
            spacing = (0.03 * rank, 0.3)
            axes.plot(curve["fpr"], curve["tpr"], linewidth=1.1, markersize=3.5, markevery=spacing, **styles[method])
    axis_labels(figure, "False positive rate", "True positive rate")
    legend(figure, styles, list(rows["method"].unique()))
    return figure


def ideal_value(results: Results, measure: str) -> float | None:
    """The value that a perfect method would have, or None. Coverage has none if the methods' levels differ."""
    if measure != "coverage":
        return find_measure(measure).ideal
    levels = {results.nominal_level(method) for method in results.methods} - {None}
    return levels.pop() if len(levels) == 1 else None


def check_factor(results: Results, name: str) -> None:
    if name not in results.factors:
        raise InputError(f"The study has no factor '{name}'. {suggest(name, results.factors)}")


def rows_where(results: Results, rows: pd.DataFrame, where: Where) -> pd.DataFrame:
    """The rows at the levels that `where` gives. An unknown factor or level is an InputError."""
    for name, level in (where or {}).items():
        check_factor(results, name)
        if not results.fits[name].isin([level]).any():
            raise InputError(f"'{name}' has no level {level!r}. It has: {listing(results.fits[name].unique())}.")
        rows = rows[rows[name].isin([level])]
    return rows


def facets(rows: pd.DataFrame, factors: list[str], **shared: Any) -> tuple[Figure, list[tuple[Axes, pd.DataFrame]]]:
    """A figure with a titled panel for each combination of the factors, and each panel with its rows.

    The last factor runs along the rows of the grid.
    """
    groups = list(rows.groupby(factors, observed=True, dropna=False)) if factors else [((), rows)]
    if len(groups) > MAX_PANELS:
        raise NotAvailable(f"The figure would have {len(groups)} panels. In Python, `where` keeps some of them.")
    last = rows[factors[-1]].nunique(dropna=False) if factors else 1
    height = 3.4 if len(groups) <= 2 else 2.1 + 0.16 * len(factors)
    figure, grid = panel_grid(len(groups), 3 if last % 3 == 0 else 4, height, 0.6, **shared)
    for axes, (levels, _) in zip(grid, groups, strict=True):
        words = [
            escaped(condition_text({name: level}), 30 if len(groups) < 4 else 24)
            for name, level in zip(factors, levels, strict=True)
        ]
        axes.set_title("\n".join(words), fontsize=9)
    return figure, [(axes, block) for axes, (_, block) in zip(grid, groups, strict=True)]


def _measured(results: Results, view: View, where: Where) -> tuple[pd.DataFrame, str]:
    """The summary's rows for one measure and one target, and the label of their axis."""
    rows = rows_where(results, view.rows(results), where)
    rows = rows[rows.groupby("method", observed=True)["n_used"].transform("max") > 0]
    title = find_measure(str(view.measures)).title
    if rows.empty:
        raise NotAvailable(f"{title} is not defined for any method here.")
    if len(targets := rows["target"].unique()) > 1:
        raise InputError(f"A figure shows one target, and '{view.targets}' stands for: {listing(targets)}.")
    details = ", ".join(filter(None, [SET_WORDS.get(targets[0], targets[0]), str(view.rules or "")]))
    return rows, title + (f" ({details})" if details else "") + (f" minus {view.versus}" if view.versus else "")


def _level_ticks(axes: Axes, labels: list[str], panels: int) -> None:
    """Label the x axis with a factor's levels, slanted if they would not fit side by side."""
    room = math.floor(100 / min(panels, 4) / len(labels))
    lean: dict[str, Any] = {"rotation": 40, "ha": "right"} if max(map(len, labels)) >= room else {}
    axes.set_xticks(range(len(labels)), [escaped(label, 24) for label in labels], **lean)
    axes.set_xlim(-0.5, len(labels) - 0.5)
