"""Figures of a Bayesian fit's draws. `parameters` are selectors; by default, the shrunk ones or else the paths."""

from itertools import product

import numpy as np
from matplotlib.figure import Figure

from simstudy.analysis.errors import NotAvailable
from simstudy.analysis.figures.colours import DEFAULT_COLOUR
from simstudy.analysis.figures.labels import (
    axis_labels,
    escaped,
    panel_title,
    parameter_rows,
    title_if_truncated,
)
from simstudy.analysis.figures.panels import MAX_SHOWN, panel_grid
from simstudy.analysis.fit_plots import Selectors, parameters_to_draw
from simstudy.methods.base import Fit

PRIOR_DRAWS = 20_000
CHAIN_COLOURS = ("#004488", "#DDAA33", "#BB5566", "#555555")  # not those of the methods


def plot_violins(fit: Fit, parameters: Selectors = None, colour: str = DEFAULT_COLOUR) -> Figure:
    """Plot each parameter's posterior, with its median and its central 95%."""
    draws, total = _draws(fit, parameters, 30)
    figure, (axes,) = panel_grid(1, height=0.32 * max(len(draws), 5), extra=0.7)
    for row, values in enumerate(draws.values()):
        if values.std() > 0:
            violin = axes.violinplot(values.ravel(), [row], orientation="horizontal", widths=0.85, showextrema=False)
            violin["bodies"][0].set(facecolor=colour, alpha=0.5)  # type: ignore[index]
        lower, median, upper = np.quantile(values, [0.025, 0.5, 0.975])
        axes.plot([lower, median, upper], [row] * 3, color="black", linewidth=1, marker="o", markevery=[1], ms=3)
    parameter_rows(axes, list(draws))
    axis_labels(figure, "Posterior")
    title_if_truncated(figure, len(draws), total, "parameters")
    return figure


def plot_traces(fit: Fit, parameters: Selectors = None) -> Figure:
    """Plot each chain's draws, titled with R-hat and the bulk and tail ESS.

    By default the parameter with the worst R-hat of all is among those shown.
    """
    draws, total = _draws(fit, parameters, MAX_SHOWN - 1)
    table = getattr(fit, "convergence", None)
    diagnostics = {} if table is None else table.dropna(subset="rhat").set_index("parameter").to_dict("index")
    if diagnostics and not parameters:
        worst = max(diagnostics, key=lambda key: diagnostics[key]["rhat"])
        if worst not in draws and worst in fit.draws["parameter"]:
            draws[worst], total = fit.draws.sel(parameter=worst).to_numpy(), total + 1
    figure, grid = panel_grid(len(draws), 3, 1.9, 0.5, sharex=True)
    for axes, (key, values) in zip(grid, draws.items(), strict=True):
        for chain, series in enumerate(values):
            axes.plot(series, color=CHAIN_COLOURS[chain % len(CHAIN_COLOURS)], linewidth=0.4, alpha=0.7)
        found = "\nR-hat {rhat:.3f}, ESS {ess_bulk:.0f} bulk, {ess_tail:.0f} tail"
        axes.set_title(escaped(key, 36) + (found.format(**diagnostics[key]) if key in diagnostics else ""), size=9)
    axis_labels(figure, "Draw")
    title_if_truncated(figure, len(draws), total, "parameters")
    return figure


def plot_pairs(fit: Fit, parameters: Selectors = None, colour: str = DEFAULT_COLOUR) -> Figure:
    """Plot histograms, and the draws of each pair. A thin ridge or a second cloud suggests weak identification."""
    draws, total = _draws(fit, parameters, 5)
    keys, values = list(draws), [chains.ravel() for chains in draws.values()]
    figure, grid = panel_grid(len(keys) ** 2, len(keys), max(1.5, 5 / len(keys)), 0.4, sharex="col")
    every = max(1, len(values[0]) // 1500)
    for axes, (i, j) in zip(grid, product(range(len(keys)), repeat=2), strict=True):
        if j > i:
            axes.set_axis_off()
        elif j == i:
            axes.hist(values[i], bins=40, color=colour, alpha=0.7)
            axes.set_yticks([])
        else:
            axes.scatter(values[j][::every], values[i][::every], s=3, color=colour, alpha=0.3, lw=0, rasterized=True)
        axes.locator_params(axis="x", nbins=4)
        axes.set_xlabel(escaped(keys[j], 20) if i == len(keys) - 1 else "", fontsize=9)
        axes.set_ylabel(escaped(keys[i], 18) if j == 0 else "", fontsize=9)
    title_if_truncated(figure, len(keys), total, "parameters")
    return figure


def plot_priors(fit: Fit, parameters: Selectors = None, colour: str = DEFAULT_COLOUR) -> Figure:
    """Plot each prior's density as a line over the posterior. Densities count all draws, also those out of view."""
    draws, total = _draws(fit, parameters, 8)
    prior = fit.prior_draws(PRIOR_DRAWS) if hasattr(fit, "prior_draws") else {}
    if not (keys := [key for key in draws if key in prior]):
        raise NotAvailable("The method gives no draws from its prior.")
    figure, grid = panel_grid(len(keys), 4, 2.1 if len(keys) > 2 else 2.8, 0.5)
    for axes, key in zip(grid, keys, strict=True):
        low, high = np.quantile(draws[key], [0.002, 0.998])
        # Show the prior's middle too, as far as the posterior stays visible beside it.
        reach = np.clip(np.nanquantile(prior[key], [0.1, 0.9]), low - 2 * (high - low), high + 2 * (high - low))
        low, high = min(low, reach[0], 0), max(high, reach[1], 0)
        edges = np.linspace(low - 0.05 * (high - low), high + 0.05 * (high - low), 46)
        axes.stairs(_density(draws[key], edges), edges, fill=True, color=colour, alpha=0.5)
        axes.plot((edges[1:] + edges[:-1]) / 2, _density(prior[key], edges), color="black", linewidth=1)
        panel_title(axes, key)
    axis_labels(figure, "Value", "Density")
    title_if_truncated(figure, len(keys), total, "parameters")
    return figure


def _draws(fit: Fit, selectors: Selectors, limit: int) -> tuple[dict[str, np.ndarray], int]:
    """Each chosen parameter's draws, of shape (chain, draw), and how many parameters could have been chosen."""
    if fit.draws is None:
        raise NotAvailable("The fit has no posterior draws.")
    positions, total = parameters_to_draw(fit, selectors, limit)
    keys = [fit.parameters[j].key for j in positions]
    return {key: fit.draws.sel(parameter=key).to_numpy() for key in keys}, total


def _density(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return np.histogram(values, edges)[0] / np.size(values) / np.diff(edges)
