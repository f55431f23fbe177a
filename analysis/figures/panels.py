"""The size of a figure, its grid of panels, and how much of a fit they show."""

import math
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from simstudy.errors import InputError, listing, suggest

WIDTH = 9.0  # inches
SMALL_FONT = 8  # points
MAX_SHOWN = 12  # variables or parameters in one figure, unless the user names more


def panel_grid(
    count: int, columns: int = 4, height: float = 2.3, extra: float = 1.0, **shared: Any
) -> tuple[Figure, list[Axes]]:
    """A figure and its `count` panels. `height` is a panel's and `extra` that of what surrounds them, in inches."""
    rows = math.ceil(count / columns)
    columns = columns if count % columns == 0 else math.ceil(count / rows)
    figure = Figure(figsize=(WIDTH if count > 1 else 7.5, rows * height + extra), layout="constrained")
    grid = list(figure.subplots(rows, columns, squeeze=False, **shared).ravel())
    for position in range(count, len(grid)):
        grid[position].remove()
        grid[position - columns].tick_params(labelbottom=True)
    for axes in grid[:count]:
        style_axes(axes)
    return figure, grid[:count]


def style_axes(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=SMALL_FONT)


def chosen_group(groups: Sequence[str], group: str | None) -> str:
    """The group that a figure shows: the one that the user named, or else the fit's only one."""
    if group is None and len(groups) > 1:
        raise InputError(f"This figure shows one group. Give `group` as one of: {listing(groups)}.")
    if group is not None and group not in groups:
        raise InputError(f"The fit has no group '{group}'. {suggest(group, filter(None, groups))}")
    return groups[0] if group is None else group
