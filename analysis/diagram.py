"""A fit's path diagram, in columns from causes to effects. `figures.diagram_layout` computes its geometry."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse, FancyArrowPatch, Patch, Rectangle

from simstudy.analysis.errors import NotAvailable
from simstudy.analysis.figures.colours import DEFAULT_COLOUR, GREY
from simstudy.analysis.figures.diagram_layout import (
    COLUMN_SPACING,
    NODE_HEIGHT,
    Edge,
    edge_bend,
    edge_ends,
    edge_points,
    label_positions,
    node_positions,
)
from simstudy.analysis.figures.labels import escaped
from simstudy.analysis.figures.panels import SMALL_FONT, chosen_group
from simstudy.analysis.measures.rules import RULE_KINDS
from simstudy.methods.base import Fit

MAX_VARIABLES = 120


def plot_diagram(
    fit: Fit, group: str | None = None, standardized: bool = False, colour: str = DEFAULT_COLOUR
) -> Figure:
    """Plot the path diagram, with factors as ellipses and each variable's own or residual variance under its name.

    A path that is exactly 0 is left out, a fixed one is dashed, and a shrunk one below the threshold is pale. An
    ordered variable has its thresholds under its box.
    """
    edges, variances, thresholds = _edges(fit, group, standardized)
    names = [*fit.model.predictors, *fit.model.latent, *fit.model.observed]
    if len(names) > MAX_VARIABLES:
        raise NotAvailable(f"A diagram of {len(names)} variables could not be read.")
    width = max(0.8, 0.3 + 0.085 * max(map(len, names)))
    positions = node_positions(names, [edge for edge in edges if edge.directed], width + COLUMN_SPACING)
    curves = [(edge, edge_bend(edge, edges, positions, width)) for edge in edges]
    points = np.vstack([*positions.values(), *(edge_points(edge, bend, positions, width) for edge, bend in curves)])
    margin = np.array([width / 2 + (0.6 if thresholds else 0.3), 0.4])
    low, high = points.min(axis=0) - margin, points.max(axis=0) + margin
    figure = Figure(figsize=tuple(high - low))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    axes.set_axis_off()
    shapes = {
        name: _draw_node(axes, name, positions[name], width, name in fit.model.latent, variances.get(name))
        for name in names
    }
    for name, values in thresholds.items():
        x, y = positions[name] - [0, NODE_HEIGHT / 2 + 0.03]
        text = (
            " | ".join(map(_number, values)) if len(values) < 7 else f"{_number(values[0])} | … | {_number(values[-1])}"
        )
        axes.text(x, y, text, ha="center", va="top", fontsize=6, color="#555555")
    for edge, bend in curves:
        start, end = edge_ends(edge, positions, width)
        arrow = FancyArrowPatch(
            tuple(start), tuple(end), patchA=shapes[edge.source],
            patchB=shapes[edge.target], connectionstyle=f"arc3,rad={bend}", mutation_scale=10, shrinkA=0, shrinkB=0,
            arrowstyle="-|>" if edge.directed else "<|-|>", linestyle="-" if edge.free else "--",
            color="#d4d4d4" if edge.faint else colour if edge.directed else GREY,
            linewidth=0.6 if edge.faint else 1, zorder=0 if edge.faint else 1,
        )  # fmt: skip
        axes.add_patch(arrow)
    labelled = [(edge, bend) for edge, bend in curves if not edge.faint]
    lines = [edge_points(edge, bend, positions, width) for edge, bend in labelled]
    background = {"facecolor": "white", "edgecolor": "none", "pad": 0.8}
    for (edge, _), (x, y) in zip(labelled, label_positions(lines, positions, width), strict=True):
        axes.text(x, y, _number(edge.value), ha="center", va="center", fontsize=SMALL_FONT, bbox=background)
    return figure


def _edges(fit: Fit, group: str | None, standardized: bool) -> tuple[list[Edge], dict[str, float], dict[str, list]]:
    """One group's paths and covariances that are not 0, and its variances and thresholds by variable."""
    model, column = fit.model, "standardized" if standardized else "estimate"
    if fit.parameters != model.parameters or not np.isfinite(fit.columns.get(column, np.nan)).any():
        raise NotAvailable("The fit has no estimates of the model's paths.")
    shown = model.groups.index(chosen_group(model.groups, group))
    sizes = np.abs(fit.columns.get("standardized", np.full(len(fit.parameters), np.nan)))
    small = sizes <= RULE_KINDS["threshold"].default
    edges, variances, cuts = [], {}, dict[str, dict[int, float]]()
    for row, parameter, value, is_small in zip(model.rows, fit.parameters, fit.columns[column], small, strict=False):
        target, source = row.entry.ends
        if row.group == shown and row.kind == "threshold":
            cuts.setdefault(target, {})[int(row.entry.rhs[1:])] = value
        if row.group != shown or not source or np.isnan(value):
            continue
        if row.entry.is_variance:
            variances[target] = value
        elif value != 0:
            faint = bool(parameter.penalized and is_small and fit.method.rule != "nonzero")
            edges.append(Edge(source, target, value, row.entry.op != "~~", parameter.free, faint))
    return edges, variances, {name: [own[k] for k in sorted(own)] for name, own in cuts.items()}


def _draw_node(axes: Axes, name: str, place: np.ndarray, width: float, latent: bool, variance: float | None) -> Patch:
    x, y = place
    shape = (
        Ellipse((x, y), width + 0.1, NODE_HEIGHT + 0.14)
        if latent
        else Rectangle((x - width / 2, y - NODE_HEIGHT / 2), width, NODE_HEIGHT)
    )
    shape.set(facecolor="white", edgecolor="black", linewidth=0.9, zorder=2)
    axes.text(x, y + (0 if variance is None else 0.07), escaped(name), ha="center", va="center", fontsize=9)
    if variance is not None:
        axes.text(x, y - 0.11, _number(variance), ha="center", va="center", fontsize=7.5, color="#555555")
    return axes.add_patch(shape)


def _number(value: float) -> str:
    form = ".0f" if abs(value) >= 100 else ".1g" if 0 < abs(value) < 0.005 else ".2f"
    return format(value, form).replace("-", "−")
