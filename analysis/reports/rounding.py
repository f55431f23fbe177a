"""Numbers and conditions as text."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

ABSENT = "-"


def decimals(value: float, mcse: float) -> int:
    """The number of decimals to show: up to the Monte Carlo error's first digit, since later digits are noise.

    A value with no error gets three significant digits.
    """
    if math.isfinite(mcse) and mcse > 0:
        return -int(f"{mcse:.0e}".partition("e")[2])
    return 2 - int(f"{value:.2e}".partition("e")[2]) if math.isfinite(value) else 0


def rounded(number: float, places: int) -> float:
    return round(number, places) + 0.0  # the sum turns −0 into 0


def with_error(value: float, mcse: float) -> str:
    """A value and its error as text, such as `-.12 (.03)`. As in APA tables, there is no zero before the point."""
    if not math.isfinite(value):
        return ABSENT if math.isnan(value) else str(value)
    places = decimals(value, mcse)
    error = "0" if mcse == 0 else _digits(mcse, places) if math.isfinite(mcse) else "?"
    return f"{_digits(value, places)} ({error})"


def level_text(level: Any) -> str:
    return f"{level:.12g}" if isinstance(level, float) else str(level)


def condition_text(condition: Mapping[str, Any], separator: str = ", ") -> str:
    return separator.join(f"{name} = {level_text(level)}" for name, level in condition.items())


def count_text(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def series(items: Iterable[object], limit: int = 6) -> str:
    """Items as in "a, b and c", cut short when there are many."""
    words = [str(item) for item in items]
    words = [*words[: limit - 1], f"{len(words) - limit + 1} others"] if len(words) > limit else words
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def _digits(number: float, places: int) -> str:
    return re.sub(r"^(-?)0\.", r"\1.", f"{rounded(number, places):.{max(places, 0)}f}")
