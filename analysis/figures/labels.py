"""The text of a figure: titles, axis labels, row names and the legend."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from simstudy.analysis.figures.colours import GREY
from simstudy.methods.display import printable


def escaped(text: object, width: int | None = None) -> str:
    """Text that Matplotlib will not read as mathematics, wrapped at `width` characters."""
    words = printable(str(text))
    return (textwrap.fill(words, width, break_on_hyphens=False) if width else words).replace("$", r"\$")


def parameter_rows(axes: Axes, names: Sequence[str]) -> None:
    """Label the y axis with one row for each name, from the top down, and draw a vertical line at 0."""
    axes.axvline(0, color=GREY, linewidth=0.8)
    axes.set_yticks(range(len(names)), list(map(escaped, names)))
    axes.set_ylim(len(names) - 0.5, -0.5)


def title_if_truncated(figure: Figure, shown: int, total: int, noun: str) -> None:
    """Title the figure with, say, "12 of 40 variables" if it shows only some of them."""
    if shown < total:
        figure.suptitle(f"{shown} of {total} {noun}", fontsize=9, color="#555555")


def panel_title(axes: Axes, text: object, width: int = 30) -> None:
    axes.set_title(escaped(text, width), fontsize=9)


def axis_labels(figure: Figure, x: str = "", y: str = "") -> None:
    if x:
        figure.supxlabel(escaped(x), fontsize=10)
    if y:
        figure.supylabel(escaped(y, int(11 * figure.get_figheight())), fontsize=10)


def legend(figure: Figure, styles: dict[str, dict[str, Any]], shown: Sequence[str]) -> None:
    """Add a legend of the methods in `shown` above the panels, where it can hide no data."""
    labels = [label for label in styles if label in shown]
    handles = [Line2D([], [], markersize=5, **styles[label]) for label in labels]
    fitting = int(figure.get_figwidth() / (0.75 + 0.075 * max(map(len, labels))))
    rows = math.ceil(len(labels) / max(fitting, 1))
    figure.legend(
        handles, list(map(escaped, labels)), loc="outside upper center", ncols=math.ceil(len(labels) / rows),
        frameon=False, fontsize=9,
    )  # fmt: skip
    figure.set_figheight(figure.get_figheight() + 0.2 * rows)
