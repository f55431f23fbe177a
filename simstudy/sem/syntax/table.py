"""The parameter table: what the syntax says, completed with the defaults of lavaan's `sem()`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, permutations

from simstudy.errors import InputError
from simstudy.sem.syntax.expressions import error_at, names
from simstudy.sem.syntax.limits import MAX_PARAMETERS, check_size
from simstudy.sem.syntax.numbering import NUMBERED, lavaan_order, numbers_used
from simstudy.sem.syntax.options import Analysis
from simstudy.sem.syntax.ordered import Categories
from simstudy.sem.syntax.roles import Roles
from simstudy.sem.syntax.selectors import Parameter, compact, pairwise_of, select
from simstudy.sem.syntax.statements import Entry, Syntax, Term


@dataclass
class Row:
    """One parameter in one group."""

    entry: Entry
    kind: str
    group: int
    value: float | None = None  # None when free
    start: float | None = None
    label: str = ""
    equal_across_groups: bool = False
    averaged: float | None = None  # its mean over the groups, where that takes the place of a value in the first
    derived: bool = False  # whether the other parameters imply its value. `value` is then a placeholder of 0
    numbered: str = ""  # lavaan's own label, such as .p2., if a definition or a constraint uses it

    def describe(self, groups: tuple[str, ...]) -> Parameter:
        label = self.label or self.numbered
        return Parameter(self.entry.name, self.kind, groups[self.group], label, free=self.value is None)


def build_table(
    syntax: Syntax, roles: Roles, analysis: Analysis, groups: tuple[str, ...], categories: Categories
) -> list[Row]:
    """The rows of the first group, then those of the second in the same order, and so on."""
    stated = {term.entry.position: term for term in syntax.terms}
    kinds = {term.entry: roles.kind(term.entry) for term in syntax.terms}
    taken = set(stated)
    check_size(len(kinds) * len(groups), MAX_PARAMETERS, "parameters", at_least=True)
    _check_ordinal_terms(syntax, categories)
    for entry, kind in _implied_entries(syntax, roles, analysis, categories):
        if entry.position not in taken:
            taken.add(entry.position)
            kinds[entry] = kind or roles.kind(entry)
            check_size(len(kinds) * len(groups), MAX_PARAMETERS, "parameters", at_least=True)
    defaults = _default_values(syntax, roles, analysis, list(kinds), categories)
    rows = [
        Row(entry, kind, group, defaults.get(entry)) for group in range(len(groups)) for entry, kind in kinds.items()
    ]
    is_fused = len(groups) > 1 and any(map(pairwise_of, analysis.penalize))  # no group is then the reference
    for row in rows:
        term, is_ordered = stated.get(row.entry.position), row.entry.lhs in categories
        if is_ordered and row.kind == ("variance" if analysis.parameterization == "delta" else "scale"):
            _mark_derived(row, term)
        elif term:
            _apply_modifiers(term, row, len(groups))
        elif (row.group > 0 or is_fused) and _freed_in_later_groups(row, roles, analysis, is_ordered):
            row.averaged, row.value = row.value if is_fused else None, None
    _tie_groups(rows, roles, analysis, groups)
    _mark_numbered(rows, syntax, roles, analysis, len(groups))
    return rows


def _check_ordinal_terms(syntax: Syntax, categories: Categories) -> None:
    for term in (term for term in syntax.terms if term.entry.is_ordinal):
        if term.entry.lhs not in categories:
            raise error_at(term.place, f"{term.entry.name} needs an ordered variable. Name it in 'ordered'.")
        if term.entry.op == "|" and int(term.entry.rhs[1:]) >= (count := len(categories[term.entry.lhs])):
            raise error_at(term.place, f"there is no {term.entry.name}, since {term.entry.lhs} has {count} categories.")
    for token in numbers_used(syntax) if categories or syntax.exploratory else ():
        raise error_at(token, f"{token} cannot go with 'ordered' or efa(). Use a label of your own.")


def _mark_derived(row: Row, term: Term | None) -> None:
    """An ordered variable's residual variance and its scale factor imply each other, so only one is a parameter."""
    if term and term.modifiers:
        other = "theta" if row.kind == "variance" else "delta"
        raise error_at(
            term.place,
            f"{row.entry.name} follows from the other parameters. To state it, set parameterization={other}.",
        )
    row.value, row.derived = 0.0, True


def _implied_entries(
    syntax: Syntax, roles: Roles, analysis: Analysis, categories: Categories
) -> Iterator[tuple[Entry, str]]:
    """What lavaan's defaults and `penalize` add, each with its kind if the entry alone does not tell it."""
    modelled = [v for v in roles.observed if not (analysis.fixed_x and v in roles.exogenous)] + list(roles.latent)
    covarying = [
        [v for v in roles.latent if v not in roles.endogenous],
        [v for v in (*roles.latent, *roles.observed) if v in roles.final],
        [] if analysis.fixed_x else list(roles.exogenous),
        *(list(factors) for _, factors in syntax.exploratory),
    ]
    yield from ((Entry(v, "|", f"t{k}"), "") for v, codes in categories.items() for k in range(1, len(codes)))
    yield from ((Entry(v, "~~", v), "") for v in modelled)
    yield from ((Entry(a, "~~", b), "") for block in covarying for a, b in combinations(block, 2))
    yield from ((Entry(v, "~*~", v), "") for v in categories)
    if analysis.meanstructure:
        yield from ((Entry(v, "~1", ""), "") for v in modelled)
    loadings = [t.entry for t in syntax.terms if t.entry.op == "=~" and t.entry.rhs not in roles.latent]
    penalize = [compact(selector) for selector in analysis.penalize]
    if "cross_loadings" in penalize:
        factors, items = dict.fromkeys(e.lhs for e in loadings), dict.fromkeys(e.rhs for e in loadings)
        yield from ((Entry(factor, "=~", item), "cross_loading") for factor in factors for item in items)
    if "residual_covariances" in penalize:
        linked = {frozenset(t.entry.ends) for t in syntax.terms if t.entry.op == "~"}
        exact = _single_indicators(syntax, roles) - set(categories)
        dependent = [v for v in roles.observed if v in roles.endogenous and v not in exact]
        yield from ((Entry(a, "~~", b), "") for a, b in combinations(dependent, 2) if frozenset((a, b)) not in linked)


def _indicators_by_factor(syntax: Syntax) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for term in syntax.terms:
        if term.entry.op == "=~":
            found.setdefault(term.entry.lhs, []).append(term.entry.rhs)
    return found


def _single_indicators(syntax: Syntax, roles: Roles) -> set[str]:
    """Variables that are the only indicator of their only factor, and so are measured without error."""
    lists = list(_indicators_by_factor(syntax).values())
    alone = {items[0] for items in lists if len(items) == 1} - roles.phantoms
    return {item for item in alone if sum(item in items for items in lists) == 1}


def _default_values(
    syntax: Syntax, roles: Roles, analysis: Analysis, entries: list[Entry], categories: Categories
) -> dict[Entry, float]:
    """The entries that are fixed unless the text says otherwise."""
    stated = {term.entry for term in syntax.terms}
    implied = {Entry(v, "~~", v): 0.0 for v in _single_indicators(syntax, roles)}
    implied |= {e: 0.0 for e in entries if e.op == "~1" and (e.lhs in roles.latent or e.lhs in categories)}
    implied |= {Entry(v, op, v): 1.0 for v in categories for op in ("~~", "~*~")}
    if analysis.rotation == "varimax":
        implied |= {Entry(a, "~~", b): 0.0 for _, factors in syntax.exploratory for a, b in permutations(factors, 2)}
    values = {entry: value for entry, value in implied.items() if entry not in stated}
    unmarked = roles.latent if analysis.std_lv else roles.exploratory
    markers = {Entry(f, "=~", items[0]): 1.0 for f, items in _indicators_by_factor(syntax).items() if f not in unmarked}
    return {Entry(f, "~~", f): 1.0 for f in unmarked} | values | markers


def _freed_in_later_groups(row: Row, roles: Roles, analysis: Analysis, is_ordered: bool) -> bool:
    """Whether this is a factor's mean or variance, or an ordered variable's scale, that is free after the first group.

    Equal intercepts or thresholds identify the mean there, equal loadings the variance, and equal thresholds the scale.
    """
    equal = analysis.group_equal
    if is_ordered:
        return row.kind in ("variance", "scale") and "thresholds" in equal
    if row.entry.lhs not in roles.latent:
        return False
    if row.kind == "intercept":
        return ("intercepts" in equal or "thresholds" in equal) and "means" not in equal
    if row.kind == "variance":
        is_unmarked = analysis.std_lv or row.entry.lhs in roles.exploratory
        return is_unmarked and "loadings" in equal and "lv.variances" not in equal
    return row.kind == "covariance" and row.value == 0 and "loadings" in equal and "lv.covariances" not in equal


def _apply_modifiers(term: Term, row: Row, groups: int) -> None:
    """Give the row the value, start and label that the text states for its group."""
    value, row.start = term.modifier("value", row.group, groups), term.modifier("start", row.group, groups)
    row.label = term.modifier("label", row.group, groups) or ""
    if NUMBERED.fullmatch(row.label):
        raise error_at(
            term.place,
            f"{row.label} is lavaan's number for a parameter, and cannot be a label. Tie parameters with == instead.",
        )
    if value is not None:
        row.value = None if math.isnan(value) else value
    elif row.value is not None and row.start is not None:
        row.value = row.start  # lavaan keeps a marker fixed, at its start value
    if row.kind == "variance" and row.value is not None and row.value < 0:
        raise error_at(term.place, f"the variance {row.entry.name} is fixed below zero.")


def _group_class(row: Row, roles: Roles) -> str:
    """The word in `group_equal` that covers this row."""
    latent = [v in roles.latent for v in row.entry.ends if v]
    if row.entry.op not in ("~~", "~1"):
        return {"=~": "loadings", "~": "regressions", "|": "thresholds", "~*~": ""}[row.entry.op]
    if any(v in roles.exogenous for v in row.entry.ends):
        return ""  # as in lavaan, the predictors' own moments differ between groups, with fixed_x or without
    if row.kind == "intercept":
        return "means" if all(latent) else "intercepts"
    if row.kind == "variance":
        return "lv.variances" if all(latent) else "residuals"
    return "lv.covariances" if any(latent) else "residual.covariances"


def _tie_groups(rows: list[Row], roles: Roles, analysis: Analysis, groups: tuple[str, ...]) -> None:
    """Set `equal_across_groups` on each row, from `group_equal` and `group_partial`."""
    if (analysis.group_equal or analysis.group_partial) and len(groups) == 1:
        raise InputError("group_equal and group_partial need several groups. Name the grouping column with 'group'.")
    described = [row.describe(groups) for row in rows]
    released = {rows[index].entry for selector in analysis.group_partial for index in select(selector, described)}
    # As in lavaan, labels alone say what a row equals if it has one, or if the first group's has.
    released |= {row.entry for row in rows if row.label and row.group == 0}
    for row in rows:
        exempt = row.entry in released or row.label
        row.equal_across_groups = _group_class(row, roles) in analysis.group_equal and not exempt


def _mark_numbered(rows: list[Row], syntax: Syntax, roles: Roles, analysis: Analysis, groups: int) -> None:
    """Set `numbered` on the rows that the text calls by lavaan's numbers, such as `.p2.`."""
    if not (used := numbers_used(syntax)):
        return
    order = lavaan_order(syntax, roles, bool(analysis.meanstructure))
    by_place = {(row.group, row.entry.position): row for row in rows}
    in_definitions = {name for _, expression in syntax.definitions for name in names(expression)}
    for token in used:
        group, position = divmod(int(token.strip(".p")) - 1, len(order))
        if group >= groups:
            raise error_at(token, f"there is no {token}: lavaan numbers this model up to .p{groups * len(order)}.")
        entry = order[position]
        if (row := by_place.get((group, entry.position))) is None:
            raise error_at(token, f"{token} is {entry.name}, which is not a parameter that the model can estimate.")
        if row.label and token in in_definitions:
            raise error_at(token, f"{token} is {entry.name}, which has the label '{row.label}'. Use that after :=.")
        row.numbered = str(token)
