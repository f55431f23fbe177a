"""A table drawn as a heat map."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from simstudy.analysis.figures.labels import escaped
from simstudy.analysis.figures.panels import SMALL_FONT, style_axes


def heat_map(
    figure: Figure,
    table: pd.DataFrame,
    numbers: Callable[[float], str] | None,
    label: str,
    colours: str,
    limits: tuple[float, float],
) -> Axes:
    """Draw the table with the colour map `colours` and a colour bar. If given, `numbers` formats each value."""
    axes = figure.subplots()
    mesh = axes.pcolormesh(table, cmap=colours, vmin=limits[0], vmax=limits[1], edgecolors="white", linewidth=0.5)
    axes.set_xticks(np.arange(table.shape[1]) + 0.5, list(map(escaped, table.columns)), rotation=90)
    axes.set_yticks(np.arange(len(table)) + 0.5, [escaped(name, 30) for name in table.index])
    axes.invert_yaxis()
    style_axes(axes)
    for (i, j), value in np.ndenumerate(table.to_numpy()):
        if numbers and np.isfinite(value):
            ink = "white" if abs(value) > 0.6 * limits[1] else "black"
            axes.text(j + 0.5, i + 0.5, numbers(value), ha="center", va="center", fontsize=SMALL_FONT, color=ink)
    figure.colorbar(mesh, label=label, pad=0.02, aspect=15).ax.tick_params(labelsize=SMALL_FONT)
    return axes
