"""Measures by name: ours, those that take an argument, and those that users register."""

import dataclasses
import numbers
import re
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd

from simstudy.analysis.measures.columns import ColumnExpression, parse_expression
from simstudy.analysis.measures.definitions import DEFINITIONS, STANDARDIZABLE, Measure
from simstudy.analysis.measures.jackknife import JackknifeEstimate, mean, variance_terms
from simstudy.analysis.measures.replications import Replications
from simstudy.analysis.measures.targets import DEFAULT_TARGETS, USUAL_TARGETS, WHOLE_MODEL, Targets
from simstudy.errors import InputError, listing, suggest

_CALL = re.compile(r"(mean|sd|share|standardized)\s*\((.*)\)", re.DOTALL)
_WORDS = frozendict(mean="mean over the {} fits", sd="SD over the {} fits", share="share of the {} fits")
_OWN: dict[str, Measure] = {}


def register_measure[F: Callable[[pd.DataFrame], Any]](
    name: str,
    *,
    target: Literal["penalized", "zero", "nonzero", "unpenalized"] = "penalized",
    better: Literal["lower", "higher"] | None = None,
) -> Callable[[F], F]:
    """A decorator that makes a measure of a function from one fit's rows of `estimates`, for one target, to a number.

    The measure is the mean of that number over the fits. Tables show it for `target` unless they are told otherwise,
    and a report's findings rank the methods by it if `better` is given.
    """
    if not isinstance(name, str) or not name.isidentifier():
        raise InputError('A measure needs a name of letters, digits and underscores: @register_measure("sign_error").')
    if name in DEFINITIONS:
        raise InputError(f"The measure name '{name}' is taken. Choose another.")
    if target not in USUAL_TARGETS or better not in ("lower", "higher", None):
        raise InputError(
            f"For the measure '{name}', target is penalized, zero, nonzero or unpenalized, and better lower or higher."
        )

    def decorate(function: F) -> F:
        words = (function.__doc__ or "your own measure").strip().splitlines()[0].rstrip(".")
        _OWN[name] = Measure(name, words, partial(_own_measure, name, function), target=target, better=better)
        return function

    return decorate


def own_measures() -> tuple[str, ...]:
    return tuple(_OWN)


def measure_names() -> tuple[str, ...]:
    """The names of all the measures that take no argument."""
    return (*DEFINITIONS, *_OWN)


def find_measure(name: str) -> Measure:
    if found := DEFINITIONS.get(name) or _OWN.get(name):
        return found
    if not (call := _CALL.fullmatch(name)):
        raise InputError(
            f"Unknown measure '{name}'. {suggest(name, measure_names())} There are also mean(COLUMN), sd(COLUMN), "
            "share(CONDITION) and standardized(MEASURE). A measure of your own needs its plugin."
        )
    if (expression := measure_expression(name)) is None:
        return _standardized(call[2].strip())
    words = _WORDS[call[1]].format("stored" if expression.concerns_failures else "used")
    compute = partial(_column_measure, call[1], expression)
    return Measure(
        name, words, compute, "fit", WHOLE_MODEL, is_share=call[1] == "share", all_fits=expression.concerns_failures
    )


def measure_expression(name: str) -> ColumnExpression | None:
    """The argument of mean(), sd() or share(), or None for any other measure."""
    call = _CALL.fullmatch(name)
    return parse_expression(call[2].strip()) if call and call[1] in _WORDS else None


def _standardized(name: str) -> Measure:
    if name not in STANDARDIZABLE:
        raise InputError(f"standardized() takes one of {listing(STANDARDIZABLE)}, and not '{name}'.")
    measure = DEFINITIONS[name]
    return dataclasses.replace(
        measure,
        title=f"{measure.title} (std.)",
        words=f"{measure.words}, on the standardized scale",
        compute=lambda replications, targets: measure.compute(replications.standardized(), targets),
    )


def _column_measure(kind: str, expression: ColumnExpression, replications: Replications) -> JackknifeEstimate:
    lookup, key = replications.lookup, (expression.text, kind == "share")
    if key not in lookup.memo:
        lookup.memo[key] = expression.evaluate(lookup.results.fits, is_condition=kind == "share")
    fits = replications.fits if expression.concerns_failures else replications.fits[replications.used]
    values = lookup.memo[key][fits, None]
    return mean(variance_terms(values)).root() if kind == "sd" else mean(values)


def _own_measure(name: str, function: Callable, replications: Replications, targets: Targets) -> JackknifeEstimate:
    """The mean of a user's function over the fits. Single parameters, which cost a call each, must be asked for."""
    lookup, fits = replications.lookup, replications.fits[replications.used].tolist()
    rows = replications.estimate_rows[replications.used]
    count = targets.sets.shape[-1] if targets.wanted == DEFAULT_TARGETS else len(targets.names)
    values = np.full((len(fits), count), np.nan)
    for position, target in enumerate(targets.names[:count]):
        known = lookup.memo.setdefault((name, target), {})  # by fit, for the many pairs in which a method is compared
        chosen = targets.mask(position) & (rows >= 0) & np.array([fit not in known for fit in fits], bool)[:, None]
        table, sizes = lookup.results.estimates.take(rows[chosen]), chosen.sum(axis=1)
        for fit, size, end in zip(fits, sizes.tolist(), sizes.cumsum().tolist(), strict=True):
            if size:
                known[fit] = _number(name, function, table.iloc[end - size : end], target)
        values[:, position] = [known.get(fit, np.nan) for fit in fits]
    return mean(values)


def _number(name: str, function: Callable, rows: pd.DataFrame, target: str) -> float:
    try:
        value = function(rows)
    except Exception as error:
        where = f"{rows['method'].iloc[0]}, replication {rows['replication'].iloc[0]} and the target {target}"
        raise InputError(f"The measure '{name}' failed for {where}: {type(error).__name__}: {error}") from error
    if value is None or value is pd.NA:
        return np.nan
    if not isinstance(value, numbers.Real | np.bool_):
        raise InputError(f"The measure '{name}' must return one number, and not a {type(value).__name__}.")
    return float(value)
