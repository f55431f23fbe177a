"""Where the variables, arrows and values of a path diagram go. Points are (x, y), and distances are in inches."""

from typing import NamedTuple

import numpy as np

ROW_HEIGHT, NODE_HEIGHT, COLUMN_SPACING = 0.62, 0.42, 1.9
_ALONG = np.linspace(0, 1, 81)[:, None]


class Edge(NamedTuple):
    """A path (`directed`) or a covariance. It is `faint` if it was shrunk to near 0."""

    source: str
    target: str
    value: float
    directed: bool
    free: bool
    faint: bool


def node_positions(names: list[str], arrows: list[Edge], spacing: float) -> dict[str, np.ndarray]:
    """The centre of each variable, in columns that are at least `spacing` apart.

    A variable's column is the length of the longest path into it. Within a column, it sits near its parent.
    """
    parents: dict[str, list[Edge]] = {name: [edge for edge in arrows if edge.target == name] for name in names}
    depth: dict[str, int] = {}

    def visit(name: str) -> int:
        if name not in depth:
            depth[name] = -1  # ends a feedback loop
            depth[name] = 1 + max((visit(edge.source) for edge in parents[name]), default=-1)
        return depth[name]

    columns = [[name for name in names if visit(name) == level] for level in range(max(map(visit, names)) + 1)]
    tallest = max(map(len, columns))
    positions: dict[str, np.ndarray] = {}
    spacing += 0.09 * min(tallest, 30)  # arrows that fan out widely need a longer run
    for level, column in enumerate(columns):
        heights = {name: _height_of_parent(parents[name], positions) for name in column}
        step = (
            max(ROW_HEIGHT, min(ROW_HEIGHT * tallest / len(column), 4 * ROW_HEIGHT)) if tallest > 3 else 2 * ROW_HEIGHT
        )
        for rank, name in enumerate(sorted(column, key=lambda name: -heights[name])):
            positions[name] = np.array([level * spacing, step * ((len(column) - 1) / 2 - rank)])
    return positions


def _height_of_parent(edges: list[Edge], positions: dict[str, np.ndarray]) -> float:
    """The y of the first parent that the model names, or 0. Sorting by it keeps a factor's indicators together."""
    return next((float(positions[edge.source][1]) for edge in edges if edge.source in positions), 0.0)


def edge_ends(edge: Edge, positions: dict[str, np.ndarray], width: float) -> tuple[np.ndarray, np.ndarray]:
    """The start and end of an edge's line.

    Lines meet a variable at its side, where they cannot cut the corner of its neighbour, and fan out along that side.
    """
    start, end = positions[edge.source], positions[edge.target]
    run, rise = end - start
    side, lift = width / 2 - 0.02, 0.14 * np.tanh(rise / 3)
    if run == 0:
        side *= -1 if start[0] == 0 else 1
        return start + np.array([side, 0]), end + np.array([side, 0])
    inset = np.array([np.sign(run) * side, lift])
    return start + inset, end - inset


def edge_points(edge: Edge, bend: float, positions: dict[str, np.ndarray], width: float) -> np.ndarray:
    """Points along an edge, of shape (point, 2). They follow Matplotlib's arc3, a quadratic Bézier curve."""
    start, end = edge_ends(edge, positions, width)
    control = (start + end) / 2 + bend * np.array([end[1] - start[1], start[0] - end[0]])
    return (1 - _ALONG) ** 2 * start + 2 * _ALONG * (1 - _ALONG) * control + _ALONG**2 * end


def edge_bend(edge: Edge, edges: list[Edge], positions: dict[str, np.ndarray], width: float) -> float:
    """The least bend (arc3's `rad`) at which an edge passes through no other variable.

    Covariances bow outward, away from the arrows.
    """
    start, end = positions[edge.source], positions[edge.target]
    if start[0] == end[0]:
        outward = np.sign(end[1] - start[1]) * (-1 if start[0] == 0 else 1)
        span = abs(end[1] - start[1])
        return float(outward * 2 * (0.2 + 0.25 * min(span, 8)) / span)
    others = np.array([place for name, place in positions.items() if name not in edge[:2]]).reshape(-1, 2)
    shares_ends = any(other is not edge and {*other[:2]} == {*edge[:2]} for other in edges)
    straight = edge.directed and not (shares_ends and start[0] > end[0])
    bends = [0.0] * straight + [sign * size for size in (0.15, 0.25, 0.35, 0.5) for sign in (1, -1)]
    box = np.array([width, NODE_HEIGHT]) / 2 + 0.05
    return min(bends, key=lambda bend: _boxes_holding(edge_points(edge, bend, positions, width), others, box).sum())


def _boxes_holding(points: np.ndarray, centres: np.ndarray, box: np.ndarray) -> np.ndarray:
    """For each point, the number of boxes that hold it. `box` is their half-width and half-height."""
    return (np.abs(points[:, None] - centres) < box).all(axis=-1).sum(axis=1)


def label_positions(curves: list[np.ndarray], positions: dict[str, np.ndarray], width: float) -> np.ndarray:
    """For each curve, its point that is clearest of variables, other labels and other lines. Shape (curve, 2)."""
    nodes, taken = np.array(list(positions.values())), np.zeros((0, 2))
    lines = np.vstack([np.zeros((0, 2)), *curves])
    for points in curves:
        box = np.array([0.23, 0.11])
        crossing = _boxes_holding(points, lines, box) - _boxes_holding(points, points, box)
        blocked = _boxes_holding(points, nodes, box + np.array([width / 2 + 0.12, NODE_HEIGHT / 2]))
        cost = (
            10_000 * blocked
            + 1000 * _boxes_holding(points, taken, 1.8 * box)
            + 2 * crossing
            + 4 * np.abs(_ALONG[:, 0] - 0.55)
        )
        taken = np.vstack([taken, points[cost.argmin()]])
    return taken
