"""The colours and markers by which every figure tells the methods apart."""

from collections.abc import Iterable
from typing import Any

# Paul Tol's "muted" scheme, which people with any common colour blindness can tell apart, and black.
COLOURS = ("#332288", "#CC6677", "#117733", "#88CCEE", "#882255", "#999933", "#44AA99", "#AA4499", "#DDCC77", "#000000")
MARKERS = "osD^vP<X>*h"  # one more than the colours, so that a colour comes back with another marker
DEFAULT_COLOUR = COLOURS[0]
GREY = "#777777"


def method_styles(methods: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Each method's colour and marker, by its place in the study."""
    return {m: {"color": COLOURS[i % len(COLOURS)], "marker": MARKERS[i % len(MARKERS)]} for i, m in enumerate(methods)}
