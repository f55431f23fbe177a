"""A path diagram, laid out in columns from causes to effects. Distances are in inches."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse, FancyArrowPatch, Patch, Rectangle

from simstudy.analysis.errors import NotAvailable
from simstudy.analysis.figures import style
from simstudy.analysis.measures.rules import KINDS
from simstudy.methods.base import Fit

ROW, HEIGHT, GAP = 0.62, 0.42, 1.9
MAX_VARIABLES = 120
_ALONG = np.linspace(0, 1, 81)[:, None]


class Edge(NamedTuple):
    source: str
    target: str
    value: float
    directed: bool
    free: bool
    faint: bool


def plot_diagram(fit: Fit, group: str | None = None, standardized: bool = False, colour: str = style.FIRST) -> Figure:
    """Factors are ellipses, with each variable's own or residual variance under its name.

    A path that is exactly 0 is left out, a fixed one is dashed, and a shrunk one below the threshold is pale.
    """
    edges, variances = _edges(fit, group, standardized)
    names = [*fit.model.predictors, *fit.model.latent, *fit.model.observed]
    if len(names) > MAX_VARIABLES:
        raise NotAvailable(f"A diagram of {len(names)} variables could not be read.")
    width = max(0.8, 0.3 + 0.085 * max(map(len, names)))
    places = _layout(names, [edge for edge in edges if edge.directed], width + GAP)
    curves = [(edge, _bend(edge, edges, places, width)) for edge in edges]
    points = np.vstack([*places.values(), *(_curve(edge, bend, places, width) for edge, bend in curves)])
    low, high = points.min(axis=0) - [width / 2 + 0.3, 0.4], points.max(axis=0) + np.array([width / 2 + 0.3, 0.4])
    figure = Figure(figsize=tuple(high - low))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    axes.set_axis_off()
    shapes = {
        name: _node(axes, name, places[name], width, name in fit.model.latent, variances.get(name)) for name in names
    }
    for edge, bend in curves:
        start, end = _ends(edge, places, width)
        arrow = FancyArrowPatch(
            tuple(start), tuple(end), patchA=shapes[edge.source],
            patchB=shapes[edge.target], connectionstyle=f"arc3,rad={bend}", mutation_scale=10, shrinkA=0, shrinkB=0,
            arrowstyle="-|>" if edge.directed else "<|-|>", linestyle="-" if edge.free else "--",
            color="#d4d4d4" if edge.faint else colour if edge.directed else style.GREY,
            linewidth=0.6 if edge.faint else 1, zorder=0 if edge.faint else 1,
        )  # fmt: skip
        axes.add_patch(arrow)
    _label(axes, [(edge, _curve(edge, bend, places, width)) for edge, bend in curves if not edge.faint], places, width)
    return figure


def _edges(fit: Fit, group: str | None, standardized: bool) -> tuple[list[Edge], dict[str, float]]:
    model, column = fit.model, "standardized" if standardized else "estimate"
    if fit.parameters != model.parameters or not np.isfinite(fit.columns.get(column, np.nan)).any():
        raise NotAvailable("The fit has no estimates of the model's paths.")
    shown = model.groups.index(style.chosen_group(model.groups, group))
    small = np.abs(fit.columns.get("standardized", np.full(len(fit.parameters), np.nan))) <= KINDS["threshold"].default
    edges, variances = [], {}
    for row, parameter, value, is_small in zip(model.rows, fit.parameters, fit.columns[column], small, strict=False):
        target, source = row.entry.ends
        if row.group != shown or not source or np.isnan(value):
            continue
        if row.entry.is_variance:
            variances[target] = value
        elif value != 0:
            faint = bool(parameter.penalized and is_small and fit.method.rule != "nonzero")
            edges.append(Edge(source, target, value, row.entry.op != "~~", parameter.free, faint))
    return edges, variances


def _layout(names: list[str], arrows: list[Edge], spacing: float) -> dict[str, np.ndarray]:
    """A variable's column is the length of the longest path into it. Within one, it sits near its neighbours."""
    parents: dict[str, list[Edge]] = {name: [edge for edge in arrows if edge.target == name] for name in names}
    depth: dict[str, int] = {}

    def visit(name: str) -> int:
        if name not in depth:
            depth[name] = -1  # ends a feedback loop
            depth[name] = 1 + max((visit(edge.source) for edge in parents[name]), default=-1)
        return depth[name]

    columns = [[name for name in names if visit(name) == level] for level in range(max(map(visit, names)) + 1)]
    tallest = max(map(len, columns))
    places: dict[str, np.ndarray] = {}
    spacing += 0.09 * min(tallest, 30)  # arrows that fan out widely need a longer run
    for level, column in enumerate(columns):
        heights = {name: _height_of_parent(parents[name], places) for name in column}
        step = max(ROW, min(ROW * tallest / len(column), 4 * ROW)) if tallest > 3 else 2 * ROW
        for rank, name in enumerate(sorted(column, key=lambda name: -heights[name])):
            places[name] = np.array([level * spacing, step * ((len(column) - 1) / 2 - rank)])
    return places


def _height_of_parent(edges: list[Edge], places: dict[str, np.ndarray]) -> float:
    """That of the first parent that the model names, which keeps each factor's indicators together."""
    return next((float(places[edge.source][1]) for edge in edges if edge.source in places), 0.0)


def _ends(edge: Edge, places: dict[str, np.ndarray], width: float) -> tuple[np.ndarray, np.ndarray]:
    """Lines meet a variable at its side, where they cannot cut the corner of its neighbour, and fan out along it."""
    start, end = places[edge.source], places[edge.target]
    run, rise = end - start
    side, lift = width / 2 - 0.02, 0.14 * np.tanh(rise / 3)
    if run == 0:
        side *= -1 if start[0] == 0 else 1
        return start + np.array([side, 0]), end + np.array([side, 0])
    inset = np.array([np.sign(run) * side, lift])
    return start + inset, end - inset


def _curve(edge: Edge, bend: float, places: dict[str, np.ndarray], width: float) -> np.ndarray:
    """Points along Matplotlib's arc3, a quadratic Bézier curve."""
    start, end = _ends(edge, places, width)
    control = (start + end) / 2 + bend * np.array([end[1] - start[1], start[0] - end[0]])
    return (1 - _ALONG) ** 2 * start + 2 * _ALONG * (1 - _ALONG) * control + _ALONG**2 * end


def _bend(edge: Edge, edges: list[Edge], places: dict[str, np.ndarray], width: float) -> float:
    """The least bend that passes through no other variable. Covariances bow outward, away from the arrows."""
    start, end = places[edge.source], places[edge.target]
    if start[0] == end[0]:
        outward = np.sign(end[1] - start[1]) * (-1 if start[0] == 0 else 1)
        span = abs(end[1] - start[1])
        return float(outward * 2 * (0.2 + 0.25 * min(span, 8)) / span)
    others = np.array([place for name, place in places.items() if name not in edge[:2]]).reshape(-1, 2)
    shares_ends = any(other is not edge and {*other[:2]} == {*edge[:2]} for other in edges)
    straight = edge.directed and not (shares_ends and start[0] > end[0])
    bends = [0.0] * straight + [sign * size for size in (0.15, 0.25, 0.35, 0.5) for sign in (1, -1)]
    box = np.array([width, HEIGHT]) / 2 + 0.05
    return min(bends, key=lambda bend: _within(_curve(edge, bend, places, width), others, box).sum())


def _within(points: np.ndarray, centres: np.ndarray, box: np.ndarray) -> np.ndarray:
    """For each point, the number of boxes about `centres` that hold it."""
    return (np.abs(points[:, None] - centres) < box).all(axis=-1).sum(axis=1)


def _node(axes: Axes, name: str, place: np.ndarray, width: float, latent: bool, variance: float | None) -> Patch:
    x, y = place
    shape = (
        Ellipse((x, y), width + 0.1, HEIGHT + 0.14)
        if latent
        else Rectangle((x - width / 2, y - HEIGHT / 2), width, HEIGHT)
    )
    shape.set(facecolor="white", edgecolor="black", linewidth=0.9, zorder=2)
    axes.text(x, y + (0 if variance is None else 0.07), style.plain(name), ha="center", va="center", fontsize=9)
    if variance is not None:
        axes.text(x, y - 0.11, _number(variance), ha="center", va="center", fontsize=7.5, color="#555555")
    return axes.add_patch(shape)


def _label(axes: Axes, curves: list[tuple[Edge, np.ndarray]], places: dict[str, np.ndarray], width: float) -> None:
    """Each value goes on its own line, at the point that is clearest of variables, other values and other lines."""
    nodes, taken = np.array(list(places.values())), np.zeros((0, 2))
    lines = np.vstack([np.zeros((0, 2)), *(points for _, points in curves)])
    for edge, points in curves:
        box = np.array([0.23, 0.11])
        crossing = _within(points, lines, box) - _within(points, points, box)
        blocked = _within(points, nodes, box + np.array([width / 2 + 0.12, HEIGHT / 2]))
        cost = (
            10_000 * blocked + 1000 * _within(points, taken, 1.8 * box) + 2 * crossing + 4 * np.abs(_ALONG[:, 0] - 0.55)
        )
        x, y = best = points[cost.argmin()]
        taken = np.vstack([taken, best])
        background = {"facecolor": "white", "edgecolor": "none", "pad": 0.8}
        axes.text(x, y, _number(edge.value), ha="center", va="center", fontsize=style.SMALL, bbox=background)


def _number(value: float) -> str:
    form = ".0f" if abs(value) >= 100 else ".1g" if 0 < abs(value) < 0.005 else ".2f"
    return format(value, form).replace("-", "−")
