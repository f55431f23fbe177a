"""What all figures share: the methods' colours, panels, legends and file formats. Nothing here is global state."""

import io
import math
import textwrap
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from simstudy.errors import InputError, listing, suggest
from simstudy.methods.display import printable

# Paul Tol's "muted" scheme, which people with any common colour blindness can tell apart, and black.
COLOURS = ("#332288", "#CC6677", "#117733", "#88CCEE", "#882255", "#999933", "#44AA99", "#AA4499", "#DDCC77", "#000000")
MARKERS = "osD^vP<X>*h"  # one more than the colours, so that a colour comes back with another marker
FIRST = COLOURS[0]
MAX_SHOWN = 12
GREY = "#777777"
WIDTH = 9.0
SMALL = 8


def method_styles(methods: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Each method's colour and marker, by its place in the study."""
    return {m: {"color": COLOURS[i % len(COLOURS)], "marker": MARKERS[i % len(MARKERS)]} for i, m in enumerate(methods)}


def plain(text: object, width: int | None = None) -> str:
    """Text that Matplotlib will not read as mathematics, wrapped at `width` characters."""
    words = printable(str(text))
    return (textwrap.fill(words, width, break_on_hyphens=False) if width else words).replace("$", r"\$")


def panels(
    count: int, columns: int = 4, height: float = 2.3, extra: float = 1.0, **shared: Any
) -> tuple[Figure, list[Axes]]:
    """A grid of `count` panels. `extra` is the height, in inches, of what surrounds them."""
    rows = math.ceil(count / columns)
    columns = columns if count % columns == 0 else math.ceil(count / rows)
    figure = Figure(figsize=(WIDTH if count > 1 else 7.5, rows * height + extra), layout="constrained")
    grid = list(figure.subplots(rows, columns, squeeze=False, **shared).ravel())
    for position in range(count, len(grid)):
        grid[position].remove()
        grid[position - columns].tick_params(labelbottom=True)
    for axes in grid[:count]:
        tidy(axes)
    return figure, grid[:count]


def tidy(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=SMALL)


def parameter_rows(axes: Axes, names: Sequence[str]) -> None:
    """One row for each name from the top down, and a line at 0."""
    axes.axvline(0, color=GREY, linewidth=0.8)
    axes.set_yticks(range(len(names)), list(map(plain, names)))
    axes.set_ylim(len(names) - 0.5, -0.5)


def heat_map(
    figure: Figure,
    table: pd.DataFrame,
    numbers: Callable[[float], str] | None,
    label: str,
    colours: str,
    limits: tuple[float, float],
) -> Axes:
    axes = figure.subplots()
    mesh = axes.pcolormesh(table, cmap=colours, vmin=limits[0], vmax=limits[1], edgecolors="white", linewidth=0.5)
    axes.set_xticks(np.arange(table.shape[1]) + 0.5, list(map(plain, table.columns)), rotation=90)
    axes.set_yticks(np.arange(len(table)) + 0.5, [plain(name, 30) for name in table.index])
    axes.invert_yaxis()
    tidy(axes)
    for (i, j), value in np.ndenumerate(table.to_numpy()):
        if numbers and np.isfinite(value):
            ink = "white" if abs(value) > 0.6 * limits[1] else "black"
            axes.text(j + 0.5, i + 0.5, numbers(value), ha="center", va="center", fontsize=SMALL, color=ink)
    figure.colorbar(mesh, label=label, pad=0.02, aspect=15).ax.tick_params(labelsize=SMALL)
    return axes


def say_shown(figure: Figure, shown: int, total: int, noun: str) -> None:
    if shown < total:
        figure.suptitle(f"{shown} of {total} {noun}", fontsize=9, color="#555555")


def chosen_group(groups: Sequence[str], group: str | None) -> str:
    """The named group, or the only one."""
    if group is None and len(groups) > 1:
        raise InputError(f"This figure shows one group. Give `group` as one of: {listing(groups)}.")
    if group is not None and group not in groups:
        raise InputError(f"The fit has no group '{group}'. {suggest(group, filter(None, groups))}")
    return groups[0] if group is None else group


def panel_title(axes: Axes, text: object, width: int = 30) -> None:
    axes.set_title(plain(text, width), fontsize=9)


def axis_labels(figure: Figure, x: str = "", y: str = "") -> None:
    if x:
        figure.supxlabel(plain(x), fontsize=10)
    if y:
        figure.supylabel(plain(y, int(11 * figure.get_figheight())), fontsize=10)


def legend(figure: Figure, styles: dict[str, dict[str, Any]], shown: Sequence[str]) -> None:
    """Above the panels, where it can hide no data."""
    labels = [label for label in styles if label in shown]
    handles = [Line2D([], [], markersize=5, **styles[label]) for label in labels]
    fitting = int(figure.get_figwidth() / (0.75 + 0.075 * max(map(len, labels))))
    rows = math.ceil(len(labels) / max(fitting, 1))
    figure.legend(
        handles, list(map(plain, labels)), loc="outside upper center", ncols=math.ceil(len(labels) / rows),
        frameon=False, fontsize=9,
    )  # fmt: skip
    figure.set_figheight(figure.get_figheight() + 0.2 * rows)


def render(figure: Figure) -> tuple[bytes, bytes]:
    """The figure as PNG and as PDF. Publishers refuse Matplotlib's default Type 3 fonts."""
    png, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(png, format="png", dpi=150)
    figure.set_layout_engine("none")  # keep the layout that was just solved
    with matplotlib.rc_context({"pdf.fonttype": 42}):
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return png.getvalue(), pdf.getvalue()
