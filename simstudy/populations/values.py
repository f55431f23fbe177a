"""From lavaan syntax with values to one `Structure` for each group."""

import dataclasses
import math
import re
from collections.abc import Mapping, Sequence

import numpy as np

from simstudy.errors import InputError, listing
from simstudy.numerics.definiteness import degenerate
from simstudy.populations.structure import Structure, Thresholds
from simstudy.sem.syntax.expressions import error_at
from simstudy.sem.syntax.limits import MAX_COVARIANCES, MAX_TERMS, MAX_VARIABLES, check_size
from simstudy.sem.syntax.statements import Entry, Term, parse

Values = Mapping[Entry, float]  # NaN for a value that is asked for and not given


def count_groups(text: str) -> int:
    """The number of groups that the syntax implies: the length of its longest c(...)."""
    return max((len(values) for term in parse(text).terms for values in term.modifiers.values()), default=1)


def read_values(text: str, groups: int) -> list[Values]:
    """Each group's values. As in lavaan's simulateData, start() gives a value, and a label shares one."""
    syntax = parse(text)
    if syntax.constraints:
        raise error_at(syntax.constraints[0][0], "a population has values, and no == constraints.")
    size = len(syntax.observed) + len(syntax.latent)
    check_size(groups * len(syntax.terms), MAX_TERMS, "terms over all groups")
    check_size(groups * size**2, MAX_COVARIANCES, "cells in its groups' covariance matrices")
    places = [(group, term) for group in range(groups) for term in syntax.terms]
    by_label = {term.entry.name_in(group): _own_value(term, group, groups) for group, term in places}  # for equal()
    for group, term in places:
        label, value = term.modifier("label", group, groups), _own_value(term, group, groups)
        if label and not math.isnan(value) and by_label.setdefault(label, value) != value:
            raise error_at(term.place, f"the label '{label}' is given two different values.")
    found: list[dict[Entry, float]] = [{} for _ in range(groups)]
    for group, term in places:
        label = term.modifier("label", group, groups)
        found[group][term.entry] = by_label.get(label, _own_value(term, group, groups))
    return list(found)


def _own_value(term: Term, group: int, groups: int) -> float:
    given = (term.modifier(kind, group, groups) for kind in ("value", "start"))
    return next((value for value in given if value is not None and not math.isnan(value)), math.nan)


def assemble(values: Values, latent: Sequence[str], standardized: bool, where: str = "") -> Structure:
    """One group's Structure from its values. Covariances and intercepts that are not mentioned are 0.

    `where` names the group in messages.
    """
    thresholds = _thresholds(values, latent, where)
    values = {entry: value for entry, value in values.items() if not entry.is_ordinal}
    mentioned = set(thresholds) | {name for entry in values for name in entry.ends if name}
    observed = sorted(mentioned - set(latent), key=natural_order)
    names = (*observed, *sorted(latent, key=natural_order))
    check_size(len(names), MAX_VARIABLES, "variables")
    if not observed:
        raise InputError("The population has no observed variables.")
    values = {Entry(name, "~~", name): math.nan for name in names} | dict(values)
    if lacking := [e.name for e, value in values.items() if math.isnan(value) and not (standardized and e.is_variance)]:
        solve = "" if standardized else " Or set standardized: true, which solves for the variances."
        raise InputError(
            f"The population{where} lacks values for: {listing(lacking, 40)}. "
            f"Write each before a *, as in 'f =~ .7*y1' or 'y1 ~~ .51*y1'.{solve}"
        )
    structure = _fill(values, names, len(observed))
    if np.abs(np.linalg.eigvals(structure.paths) - 1).min() < 1e-7:
        raise InputError(f"The population's feedback loop{where} has no equilibrium: I − A is singular.")
    structure = _solve_variances(structure, where)
    _check_definite(structure, where)
    return dataclasses.replace(structure, thresholds=thresholds)


def _thresholds(values: Values, latent: Sequence[str], where: str) -> Thresholds:
    found: dict[str, dict[int, float]] = {}
    for entry in (entry for entry in values if entry.is_ordinal):
        if entry.op == "~*~" or entry.lhs in latent:
            raise InputError(
                f"A population cannot have {entry.name}. Give observed variables variances and thresholds."
            )
        found.setdefault(entry.lhs, {})[int(entry.rhs[1:])] = values[entry]
    thresholds = {name: np.array([own.get(k + 1, np.nan) for k in range(len(own))]) for name, own in found.items()}
    if faulty := [name for name, own in thresholds.items() if not (np.diff(own, prepend=-np.inf) > 0).all()]:
        raise InputError(
            f"The thresholds of {listing(faulty)}{where} need rising values from t1 on, as in 'y | -1*t1 + 0.5*t2'."
        )
    return thresholds


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts y2 before y10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", name))], name


def _fill(values: Values, names: tuple[str, ...], observed: int) -> Structure:
    size = len(names)
    index = {name: position for position, name in enumerate((*names, ""))}
    paths, residuals, stated = np.zeros((size, size + 1)), np.zeros((size, size)), np.zeros((size, size + 1), bool)
    for entry, value in values.items():
        target, source = (index[name] for name in entry.ends)
        if entry.op == "~~":
            residuals[target, source] = residuals[source, target] = value
        else:
            paths[target, source], stated[target, source] = value, True
    return Structure(names, observed, paths[:, :size], residuals, paths[:, size], stated[:, :size])


def _solve_variances(structure: Structure, where: str) -> Structure:
    """The structure with each unknown residual variance set so that its variable has variance 1.

    The variances diag((I − A)⁻¹ S (I − A)⁻ᵀ) are linear in the unknown entries of S.
    """
    unknown = np.flatnonzero(np.isnan(np.diag(structure.residuals)))
    residuals, effects = np.nan_to_num(structure.residuals), structure.effects[unknown]
    explained = ((effects @ residuals) * effects).sum(axis=1)
    solved = np.linalg.lstsq(effects[:, unknown] ** 2, 1 - explained)[0].round(13)
    if (solved < 0).any():
        excess = [f"{structure.names[v]} ({1 - own:.3g})" for v, own in zip(unknown, solved, strict=True) if own < 0]
        raise InputError(
            f"The population{where} cannot be standardized, and would not be positive definite. "
            f"The paths explain a variance above 1 in: {listing(excess)}."
        )
    residuals[unknown, unknown] = solved
    return dataclasses.replace(structure, residuals=residuals)


def _check_definite(structure: Structure, where: str) -> None:
    names, p = np.array(structure.names), structure.observed
    with np.errstate(all="ignore"):
        if not np.isfinite(structure.covariance).all():
            raise InputError(f"The population's values{where} are too large to compute with.")
    if len(involved := degenerate(structure.residuals, -1e-10)):
        raise InputError(
            f"The population{where} is not positive definite. "
            f"No variables can have the variances and covariances given for: {listing(names[involved])}."
        )
    if len(involved := degenerate(structure.covariance[:p, :p], 1e-10)):
        raise InputError(
            f"The population's covariance matrix{where} is not positive definite. "
            f"These are constant, or exact combinations of one another: {listing(names[involved])}."
        )
