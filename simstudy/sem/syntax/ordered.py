"""Which variables are ordered, and the options that follow from that."""

from collections.abc import Iterable, Mapping

from simstudy.errors import InputError, listing, suggest
from simstudy.sem.syntax.options import Analysis
from simstudy.sem.syntax.roles import Roles
from simstudy.sem.syntax.statements import parse

MAX_CATEGORIES = 20

type Categories = Mapping[str, tuple[float, ...]]  # the rising codes of each ordered variable


def ordered_variables(analysis: Analysis, columns: Iterable[str]) -> tuple[str, ...]:
    """The model's variables that `ordered` names or that have a threshold in the text. `true` spares the predictors.

    `columns` are those of the data, which `ordered` may name although the model does not use them.
    """
    syntax = parse(analysis.model)
    named = {term.entry.lhs for term in syntax.terms if term.entry.op == "|"}
    if not named and not analysis.ordered:
        return ()
    roles = Roles(syntax)
    if analysis.ordered is True:
        return tuple(name for name in roles.observed if name not in roles.exogenous)
    named |= set(analysis.ordered or ())
    if factors := named & set(roles.latent):
        raise InputError(f"Only observed variables can be ordered, and these are factors: {listing(sorted(factors))}.")
    if unknown := sorted(named - {*roles.observed, *columns}):
        raise InputError(f"'ordered' names no variable: {listing(unknown)}. {suggest(unknown[0], roles.observed)}")
    if predictors := [name for name in roles.exogenous if name in named]:
        raise InputError(
            f"These predictors cannot be ordered, since nothing in the model explains them: {listing(predictors)}. "
            "Leave them out of 'ordered' to use their codes as numbers, or make a 0/1 column for each category."
        )
    return tuple(name for name in roles.observed if name in named)


def check_categories(categories: Categories) -> None:
    if many := [f"{name} ({len(codes):,})" for name, codes in categories.items() if len(codes) > MAX_CATEGORIES]:
        raise InputError(
            f"An ordered variable can have at most {MAX_CATEGORIES} different values, and these have more: "
            f"{listing(many)}. Leave them out of 'ordered', or merge some of their values."
        )
    if constant := [name for name, codes in categories.items() if len(codes) < 2]:
        raise InputError(f"These columns are constant or empty: {listing(constant)}.")


def resolve_estimator(analysis: Analysis, is_ordinal: bool) -> str:
    """The estimator's name, once the options that need ordered variables, or cannot have them, have been checked."""
    if is_ordinal and analysis.missing == "fiml":
        raise InputError("missing=fiml cannot go with 'ordered'. Leave it out, to use each pair's available cases.")
    needing = {
        "missing=pairwise": analysis.missing == "pairwise",
        "parameterization=theta": analysis.parameterization == "theta",
        "group_equal=thresholds": "thresholds" in analysis.group_equal,
    }
    for option in (option for option, is_set in needing.items() if is_set and not is_ordinal):
        raise InputError(f"{option} is for ordered variables. Name them in 'ordered', or leave it out.")
    name = analysis.estimator or ("dwls" if is_ordinal else "ml")
    return {"wlsmv": "dwls", "ulsmv": "uls"}.get(name, name) if is_ordinal else name
