"""Users' own statistics, which a worker computes from each fit and its true values."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from simstudy.errors import InputError
from simstudy.study.store.chunks import DIAGNOSTICS, RESERVED

type StatisticFunction = Callable[[Any, Mapping[str, float]], Any]


class OwnStatistic(NamedTuple):
    name: str
    function: StatisticFunction


_STATISTICS: dict[str, OwnStatistic] = {}


def register_statistic[F: StatisticFunction](name: str) -> Callable[[F], F]:
    """A decorator that makes a column of `results.fits` from a function of a fit and its true values, by parameter.

    The function returns a number, a bool, text, or None where the statistic does not apply.
    """
    if not isinstance(name, str) or not name.isidentifier():
        raise InputError('A statistic needs a name of letters, digits and underscores: @register_statistic("length").')
    if name in (*RESERVED, *DIAGNOSTICS, "n") or name.startswith(("drawn_", "diagnostic_")):
        raise InputError(f"The statistic '{name}' has the name of a column of the results. Choose another.")

    def decorate(function: F) -> F:
        _STATISTICS[name] = OwnStatistic(name, function)
        return function

    return decorate


def own_statistics() -> tuple[OwnStatistic, ...]:
    return tuple(_STATISTICS.values())
