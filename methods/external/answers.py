"""From what an R function returns to a Fit."""

import re
from collections.abc import Mapping
from functools import lru_cache
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from simstudy.errors import listing
from simstudy.methods.base import Fit, Method
from simstudy.methods.external.session import Answer
from simstudy.methods.point import point_fit
from simstudy.sem.discrepancy import log_likelihood_at
from simstudy.sem.model.compiled import Model
from simstudy.sem.model.sample import Sample
from simstudy.sem.model.starts import start_values
from simstudy.sem.syntax.selectors import Parameter

_COLUMNS = ("estimate", "se", "lower", "upper", "standardized", "p_positive", "hdi_level", "inclusion")
_NO_CONVERGENCE = re.compile(
    r"(not|n't|failed to|non-?|no) ?(\w+ )?converge|solution has not been found|not be a local (solution|minimum)"
    r"|not all elements of the gradient are",
    re.IGNORECASE,
)
_Z = NormalDist().inv_cdf(0.975)
_ROUNDING = 0.01  # in a parameter's own unit. Some packages round their estimates to three decimals


class _Rows(NamedTuple):
    """Where the rows of an R function's table go."""

    parameters: tuple[Parameter, ...]  # the model's, and then those that it lacks
    taken: np.ndarray  # the rows of the table that are used
    places: np.ndarray  # their positions in `parameters`


def as_fit(method: Method, sample: Sample, answer: Answer) -> Fit:
    """The fit of a data frame of estimates, or of a list with `estimates`, and perhaps `converged` and `statistics`.

    Where the function does not say whether it converged, a warning that it did not is believed.
    """
    parts = (
        answer.value if isinstance(answer.value, dict) and "estimates" in answer.value else {"estimates": answer.value}
    )
    if unknown := parts.keys() - {"estimates", "converged", "statistics"}:
        raise ValueError(
            f"The method's list may have estimates, converged and statistics, and not: {listing(unknown)}."
        )
    if not isinstance(stated := parts.get("statistics") or {}, dict):
        raise ValueError("The method's statistics must be a named list, such as list(lambda = 0.1).")
    statistics = {name: _scalar(name, value) for name, value in stated.items()}
    fit = _with_estimates(method, sample, parts["estimates"], statistics)
    converged = (
        _scalar("converged", parts["converged"])
        if "converged" in parts
        else not any(map(_NO_CONVERGENCE.search, answer.warnings))
    )
    if converged != 1:
        fit.status = "not_converged"
        fit.note("" if answer.warnings else "The R function says that it did not converge.")
    elif np.isnan(fit.columns["estimate"][[p.free for p in fit.parameters]]).all():
        fit.status = "not_converged"
        fit.note("The R function returned only NA.")
    for warning in answer.warnings[:5]:
        fit.note(f"R warned: {warning[:300].rstrip('.')}.")
    return fit


def _scalar(name: str, vector: Any) -> Any:
    if not isinstance(vector, list) or len(vector) != 1:
        raise ValueError(f"'{name}' must be one value.")
    return np.nan if vector[0] is None else vector[0]


def _with_estimates(method: Method, sample: Sample, table: Any, statistics: Mapping[str, Any]) -> Fit:
    if not isinstance(table, dict) or not {"parameter", "estimate"} <= table.keys():
        raise ValueError("The method must return a data frame with the columns parameter and estimate.")
    if unknown := table.keys() - {"parameter", "group", *_COLUMNS}:
        raise ValueError(
            f"The method's columns may be parameter, group, {listing(_COLUMNS)}, and not: {listing(unknown)}."
        )
    model = sample.model
    rows = _place(model, tuple(table["parameter"]), tuple(table.get("group", ())))
    columns = {name: np.full(len(rows.parameters), np.nan) for name in _COLUMNS if name in table}
    for name, column in columns.items():
        if any(isinstance(value, str) for value in table[name]):
            raise ValueError(f"The column '{name}' must hold numbers.")
        column[rows.places] = np.array(table[name], dtype=float)[rows.taken]
    if "se" in columns and not columns.keys() & {"lower", "upper"}:
        columns |= {
            "lower": columns["estimate"] - _Z * columns["se"],
            "upper": columns["estimate"] + _Z * columns["se"],
        }
    theta, extra = _theta(sample, columns["estimate"]), rows.parameters[len(model.parameters) :]
    if theta is None or any("~" in parameter.name for parameter in extra):
        kept = np.sort(rows.places)
        columns, parameters = (
            {name: column[kept] for name, column in columns.items()},
            tuple(rows.parameters[j] for j in kept),
        )
        return Fit(method=method, sample=sample, parameters=parameters, columns=columns, diagnostics=dict(statistics))
    npar = statistics.get("npar", np.sum(~model.penalized | (theta != 0)))
    fit = point_fit(method, sample, theta, log_likelihood_at(sample, theta), npar)
    for name, implied in fit.columns.items():
        given = columns.setdefault(name, np.full(len(rows.parameters), np.nan))[: len(implied)]
        given[:] = np.where(np.isnan(given), implied, given)
    fit.parameters, fit.columns, fit.diagnostics = rows.parameters, columns, {**fit.diagnostics, **statistics}
    return fit


def _theta(sample: Sample, estimates: np.ndarray) -> np.ndarray | None:
    """The point of the model that has these estimates, or None if one of its free parameters is not among them.

    Estimates of another model, such as one with another identification, are refused: the true values are not theirs.
    """
    model, size = sample.model, len(sample.model.rows)
    rows = estimates[:size]
    theta = model.map.with_differences(rows)[model.map.owners]
    unknown = ~np.isfinite(theta)
    implied = np.where(model.rows_of(unknown), np.nan, model.linear_values(np.where(unknown, 0.0, theta)))[:size]
    gaps = np.abs(rows - implied)
    gaps[model.derived] = 0
    if (gaps > 0).any() and (off := gaps > _ROUNDING * start_values(sample).row_units[:size]).any():
        names = listing(parameter.key for parameter, is_off in zip(model.parameters, off, strict=False) if is_off)
        raise ValueError(f"The method fitted another model. The analysis fixes or ties these at other values: {names}.")
    return None if unknown.any() else theta


@lru_cache(maxsize=64)
def _place(model: Model, names: tuple[Any, ...], groups: tuple[Any, ...]) -> _Rows:
    """Match lavaan's names to the model's parameters. The moments of fixed predictors are none, and are left out."""
    if len(model.groups) > 1 and not groups:
        raise ValueError("The model has several groups, so the method must return the column 'group'.")
    known = {(_canonical(p.name), p.group): position for position, p in enumerate(model.parameters)}
    parameters, places = list(model.parameters), dict[int, int]()
    for row, (name, group) in enumerate(zip(names, groups or [0] * len(names), strict=True)):
        key = (_canonical(str(name)), _group(model, group))
        ends = set(re.split("~~|~1$", key[0])) - {""}
        if key not in known and (key[0], "") in known:  # a `:=` parameter belongs to no group
            key = (key[0], "")
        if "==" in key[0] or ("~" in key[0] and ends <= set(model.predictors)) or re.fullmatch(r"(.+)=~\1", key[0]):
            continue
        if key not in known:
            known[key] = len(parameters)
            parameters.append(Parameter(key[0], group=key[1]))
        if places.setdefault(known[key], row) != row:
            raise ValueError(f"The method reports {parameters[known[key]].key} twice.")
    if not any(place < len(model.parameters) for place in places):
        raise ValueError(
            f"None of the method's parameters, such as {listing(names, 3)}, is one of the model's, such as "
            f"{listing((p.name for p in model.parameters), 3)}."
        )
    kept = model.parameters if len(parameters) == len(model.parameters) else tuple(parameters)
    return _Rows(kept, np.array(list(places.values())), np.array(list(places)))


def _canonical(name: str) -> str:
    """A name without spaces and without a definition's right side. A covariance's variables are sorted."""
    return "~~".join(sorted("".join(name.split()).partition(":=")[0].split("~~")))


def _group(model: Model, group: Any) -> str:
    """A group's name, from that name or from its number, which counts from 1 in the order of the data."""
    if len(model.groups) == 1 or group in (0, None, ""):
        return ""
    if isinstance(group, str) and group in model.groups:
        return group
    if group in range(1, len(model.groups) + 1):
        return model.groups[int(group) - 1]
    raise ValueError(f"The method reports the group {group}, and the groups are: {listing(model.groups)}.")
