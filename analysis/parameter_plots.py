"""Figures that look inside one condition: selection heat maps and zip plots."""

import textwrap

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from simstudy.analysis.errors import NotAvailable
from simstudy.analysis.figures.colours import method_styles
from simstudy.analysis.figures.heat_maps import heat_map
from simstudy.analysis.figures.labels import (
    axis_labels,
    escaped,
)
from simstudy.analysis.figures.panels import WIDTH, panel_grid
from simstudy.analysis.measures.jackknife import mean
from simstudy.analysis.measures.replications import Replications
from simstudy.analysis.measures.rules import OWN_RULE, parse_rule
from simstudy.analysis.measures.targets import target_name
from simstudy.analysis.plots import Where, rows_where
from simstudy.analysis.reports.rounding import condition_text
from simstudy.analysis.results import Results
from simstudy.errors import InputError, listing, suggest

MAX_COLUMNS = 48


def plot_selection(results: Results, where: Where = None, rule: str | None = None, **options: bool) -> Figure:
    """Plot how often each method selects each penalized parameter. The real effects come first, largest first."""
    by_method = condition_replications(results, where, **options)
    rates = {}
    truths: dict[str, float] = {}
    for replications in by_method:
        own = results.default_rule(replications.method) if rule in (None, OWN_RULE) else str(rule)
        shares = zip(replications.parameters, mean(parse_rule(own).select(replications)).value, strict=True)
        rates[replications.method] = {
            target_name(p): share for p, share in shares if p.penalized and np.isfinite(share)
        }
        truths |= {
            target_name(p): t
            for p, t in zip(replications.parameters, replications.typical_truth, strict=True)
            if p.penalized
        }
    if not (rates := {method: shares for method, shares in rates.items() if shares}):
        raise NotAvailable("No method has penalized parameters to which the rule applies.")
    names = sorted(truths, key=lambda name: -np.nan_to_num(abs(truths[name]), nan=-1))
    table = np.array([[shares.get(name, np.nan) for name in names] for shares in rates.values()])
    # When there are too many, keep the real effects and the zeros that are selected most.
    interest = np.where([abs(truths[name]) > 0 for name in names], 2, np.nan_to_num(table).mean(axis=0))
    kept = np.sort(np.argsort(-interest, kind="stable")[:MAX_COLUMNS])
    labels = [f"{names[j]} ({'?' if np.isnan(truths[names[j]]) else format(truths[names[j]], '.2g')})" for j in kept]
    figure = _heat_map(pd.DataFrame(100 * table[:, kept], list(rates), labels), int((interest[kept] == 2).sum()))
    shown = f"\n{len(kept)} of {len(names)} parameters" if len(kept) < len(names) else ""
    figure.suptitle(_condition_title(results, by_method[0], int(11 * figure.get_figwidth())) + shown, fontsize=10)
    axis_labels(figure, "Parameter (true value)")
    return figure


def plot_zip(results: Results, parameter: str, where: Where = None, **options: bool) -> Figure:
    """Plot each replication's interval, ranked by how far it is from missing the truth (Morris et al., 2019)."""
    by_method = condition_replications(results, where, **options)
    columns = {
        replications: {target_name(p): j for j, p in enumerate(replications.parameters)} for replications in by_method
    }
    if parameter not in (known := {name for names in columns.values() for name in names}):
        raise InputError(f"No parameter '{parameter}' is stored. {suggest(parameter, known)}")
    found = [(replications, names[parameter]) for replications, names in columns.items() if parameter in names]
    found = [
        (replications, j)
        for replications, j in found
        if np.isfinite(replications.zero_if_removed("lower")[:, j] + replications.truth[..., j]).any()
    ]
    if not found:
        raise NotAvailable(f"No method has both intervals and a true value for {parameter}.")
    varies = any(np.isnan(replications.typical_truth[j]) for replications, j in found)
    figure, grid = panel_grid(len(found), 5, 2.6, sharex=True, sharey=True)
    for axes, (replications, j) in zip(grid, found, strict=True):
        _zip(axes, replications, j, varies, method_styles(results.methods)[replications.method]["color"])
        if level := results.nominal_level(replications.method):
            axes.axhline(100 * level, color="black", linewidth=0.7, linestyle=":")
    figure.suptitle(f"{escaped(parameter)}\n{_condition_title(results, by_method[0], 85)}", fontsize=10)
    axis_labels(figure, "Interval minus the true value" if varies else "Interval", "Centile of |error| / half-width")
    return figure


def condition_replications(results: Results, where: Where, **options: bool) -> list[Replications]:
    """Each method's replications in the one condition that `where` names."""
    fits = rows_where(results, results.fits[list(results.factors)].reset_index(drop=True), where)
    if open_factors := [name for name in results.factors if fits[name].nunique(dropna=False) > 1]:
        raise InputError(f"This figure shows one condition. In `where`, give a level of: {listing(open_factors)}.")
    for by_method in results.conditions(**options):
        if by_method[0].fits[0] in fits.index:
            return by_method
    raise InputError(f"The study has no stored fits with {condition_text(where or {})}.")


def _condition_title(results: Results, replications: Replications, width: int) -> str:
    """The condition as text, wrapped between factors where possible."""
    text = escaped(condition_text({name: replications.condition[name] for name in results.varying}))
    return textwrap.fill(text.replace(" = ", "\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}"), width)


def _heat_map(table: pd.DataFrame, real: int) -> Figure:
    rows, columns = table.shape
    height = 1.0 + 0.3 * max(rows, 3) + 0.06 * max(map(len, table.columns))
    figure = Figure(figsize=(min(WIDTH, 4 + 0.4 * columns), height), layout="constrained")
    axes = heat_map(figure, table, "{:.0f}".format if columns <= 24 else None, "Selected, %", "Blues", (0, 100))
    axes.set_facecolor("#cccccc")
    if 0 < real < columns:
        axes.axvline(real, color="black", linewidth=1.5)
    return figure


def _zip(axes: Axes, replications: Replications, j: int, varies: bool, colour: str) -> None:
    """Draw the intervals for parameter j, ranked by |centre − truth| / half-width. A truth that `varies` is 0."""
    truth, shift = (0.0, replications.truth[..., j]) if varies else (replications.typical_truth[j], 0.0)
    lower, upper = (replications.zero_if_removed(limit)[:, j] - shift for limit in ("lower", "upper"))
    lower, upper = lower[usable := np.isfinite(lower + upper)], upper[usable]
    # Measured from the interval's centre, a distance above 1 is exactly a miss, even if the interval is lopsided.
    distance = np.abs(lower + upper - 2 * truth) / np.maximum(upper - lower, 1e-100)
    order, covers = np.argsort(distance), (lower <= truth) & (truth <= upper)
    colours = np.where(covers[order], "#bbbbbb", colour)
    centile = 100 * (np.arange(len(order)) + 0.5) / len(order)
    axes.hlines(centile, lower[order], upper[order], colors=list(colours), linewidth=np.clip(110 / len(order), 0.4, 3))
    point = (lower == upper)[order]
    axes.scatter(lower[order][point], centile[point], c=colours[point], s=4)
    axes.axvline(truth, color="black", linewidth=0.8)
    axes.locator_params(axis="x", nbins=4)
    axes.set_title(f"{escaped(replications.method, 22)}\n{covers.mean():.0%} of {len(covers)} cover", fontsize=9)
