"""The parameter table: what the syntax says, completed with the defaults of lavaan's `sem()`."""

import math
from dataclasses import dataclass
from itertools import combinations

from simstudy.sem.expressions import error_at
from simstudy.sem.options import Analysis
from simstudy.sem.selectors import Parameter, select
from simstudy.sem.syntax import Entry, Syntax, Term
from simstudy.sem.validation import InputError

MAX_VARIABLES = 1_000
MAX_PARAMETERS = 6_000


@dataclass
class Row:
    entry: Entry
    kind: str
    group: int
    value: float | None = None  # None when free
    start: float | None = None
    label: str = ""
    equal_across_groups: bool = False

    def describe(self, groups: tuple[str, ...]) -> Parameter:
        return Parameter(self.entry.name, self.kind, groups[self.group], self.label, free=self.value is None)


class Roles:
    """The variables, sorted by the part that each plays."""

    def __init__(self, syntax: Syntax) -> None:
        entries = [term.entry for term in syntax.terms]
        self.latent = syntax.latent
        self.observed = syntax.observed
        check_size(len(self.latent) + len(self.observed), MAX_VARIABLES, "variables")
        self.indicators = {e.rhs for e in entries if e.op == "=~"}
        self.outcomes = {e.lhs for e in entries if e.op == "~"}
        self.regressors = {e.rhs for e in entries if e.op == "~"}
        self.endogenous = self.indicators | self.outcomes
        # As in lavaan, a predictor whose variance, covariance or mean the text mentions is modelled like any other.
        mentioned = {name for e in entries if e.op in ("~~", "~1") for name in e.ends}
        self.exogenous = tuple(v for v in self.observed if v in self.regressors - self.endogenous - mentioned)

    def kind(self, entry: Entry) -> str:
        if entry.op != "~~":
            return {"=~": "loading", "~": "regression", "~1": "intercept"}[entry.op]
        if entry.is_variance:
            return "variance"
        residual = all(v in self.endogenous and v not in self.latent for v in entry.ends)
        return "residual_covariance" if residual else "covariance"


def check_size(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(f"The model has {count:,} {what}, and the limit is {limit:,}.")


def build_table(syntax: Syntax, roles: Roles, analysis: Analysis, groups: tuple[str, ...]) -> list[Row]:
    """The rows of the first group, then those of the second in the same order, and so on."""
    stated = {term.entry.cell: term for term in syntax.terms}
    kinds = {term.entry: roles.kind(term.entry) for term in syntax.terms}
    taken = set(stated)
    for entry, kind in _implied_entries(syntax, roles, analysis):
        if entry.cell not in taken:
            taken.add(entry.cell)
            kinds[entry] = kind or roles.kind(entry)
    check_size(len(kinds) * len(groups), MAX_PARAMETERS, "parameters")
    defaults = _default_values(syntax, roles, analysis, list(kinds))
    rows = [
        Row(entry, kind, group, defaults.get(entry)) for group in range(len(groups)) for entry, kind in kinds.items()
    ]
    for row in rows:
        if row.group > 0 and row.entry.cell not in stated and _freed_in_later_groups(row, roles, analysis):
            row.value = None
        if term := stated.get(row.entry.cell):
            _apply(term, row, len(groups))
    _tie_groups(rows, roles, analysis, groups)
    return rows


def _implied_entries(syntax: Syntax, roles: Roles, analysis: Analysis) -> list[tuple[Entry, str]]:
    modelled = [v for v in roles.observed if not (analysis.fixed_x and v in roles.exogenous)] + list(roles.latent)
    final = roles.outcomes - roles.indicators - roles.regressors
    covarying = [
        [v for v in roles.latent if v not in roles.endogenous],
        [v for v in (*roles.latent, *roles.observed) if v in final],
        [] if analysis.fixed_x else list(roles.exogenous),
    ]
    entries = [(Entry(v, "~~", v), "") for v in modelled]
    entries += [(Entry(a, "~~", b), "") for block in covarying for a, b in combinations(block, 2)]
    if analysis.meanstructure:
        entries += [(Entry(v, "~1", ""), "") for v in modelled]
    loadings = [t.entry for t in syntax.terms if t.entry.op == "=~" and t.entry.rhs not in roles.latent]
    if "cross_loadings" in analysis.penalize:
        factors, items = dict.fromkeys(e.lhs for e in loadings), dict.fromkeys(e.rhs for e in loadings)
        entries += [(Entry(factor, "=~", item), "cross_loading") for factor in factors for item in items]
    if "residual_covariances" in analysis.penalize:
        linked = {frozenset(t.entry.ends) for t in syntax.terms if t.entry.op == "~"}
        exact = _single_indicators(syntax, roles)
        dependent = [v for v in roles.observed if v in roles.endogenous and v not in exact]
        entries += [(Entry(a, "~~", b), "") for a, b in combinations(dependent, 2) if frozenset((a, b)) not in linked]
    return entries


def _indicators_by_factor(syntax: Syntax) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for term in syntax.terms:
        if term.entry.op == "=~":
            found.setdefault(term.entry.lhs, []).append(term.entry.rhs)
    return found


def _single_indicators(syntax: Syntax, roles: Roles) -> set[str]:
    """Observed variables that are the only indicator of their only factor, and so are measured without error."""
    lists = list(_indicators_by_factor(syntax).values())
    alone = {items[0] for items in lists if len(items) == 1 and items[0] not in roles.latent}
    return {item for item in alone if sum(item in items for items in lists) == 1}


def _default_values(syntax: Syntax, roles: Roles, analysis: Analysis, entries: list[Entry]) -> dict[Entry, float]:
    """The entries that are fixed unless the text says otherwise."""
    stated = {term.entry for term in syntax.terms}
    implied = {Entry(v, "~~", v): 0.0 for v in _single_indicators(syntax, roles)}
    implied |= {e: 0.0 for e in entries if e.op == "~1" and e.lhs in roles.latent}
    values = {entry: value for entry, value in implied.items() if entry not in stated}
    if analysis.std_lv:
        return values | {Entry(f, "~~", f): 1.0 for f in roles.latent}
    return values | {Entry(f, "=~", items[0]): 1.0 for f, items in _indicators_by_factor(syntax).items()}


def _freed_in_later_groups(row: Row, roles: Roles, analysis: Analysis) -> bool:
    """Equal intercepts identify a factor's mean in the later groups, and equal loadings its variance."""
    equal = analysis.group_equal
    if row.entry.lhs not in roles.latent:
        return False
    if row.kind == "intercept":
        return "intercepts" in equal and "means" not in equal
    return row.kind == "variance" and "loadings" in equal and "lv.variances" not in equal


def _apply(term: Term, row: Row, groups: int) -> None:
    value, row.start = term.modifier("value", row.group, groups), term.modifier("start", row.group, groups)
    row.label = term.modifier("label", row.group, groups) or ""
    if value is not None:
        row.value = None if math.isnan(value) else value
    elif row.value is not None and row.start is not None:
        row.value = row.start  # lavaan keeps a marker fixed, at its start value
    if row.kind == "variance" and row.value is not None and row.value < 0:
        raise error_at(term.place, f"the variance {row.entry.name} is fixed below zero.")


def _group_class(row: Row, roles: Roles) -> str:
    """The word in `group_equal` that covers this row."""
    latent = [v in roles.latent for v in row.entry.ends if v]
    if row.entry.op in ("=~", "~"):
        return "loadings" if row.entry.op == "=~" else "regressions"
    if any(v in roles.exogenous for v in row.entry.ends):
        return ""  # as in lavaan, the predictors' own moments differ between groups, with fixed_x or without
    if row.kind == "intercept":
        return "means" if all(latent) else "intercepts"
    if any(latent) and not all(latent):
        return ""
    if row.kind == "variance":
        return "lv.variances" if all(latent) else "residuals"
    return "lv.covariances" if all(latent) else "residual.covariances"


def _tie_groups(rows: list[Row], roles: Roles, analysis: Analysis, groups: tuple[str, ...]) -> None:
    if (analysis.group_equal or analysis.group_partial) and len(groups) == 1:
        raise InputError("group_equal and group_partial need several groups. Name the grouping column with 'group'.")
    described = [row.describe(groups) for row in rows]
    released = {rows[index].entry for selector in analysis.group_partial for index in select(selector, described)}
    for row in rows:
        exempt = row.entry in released or row.label  # as in lavaan, labels alone say what a labelled row equals
        row.equal_across_groups = _group_class(row, roles) in analysis.group_equal and not exempt
