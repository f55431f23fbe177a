"""lavaan's own labels `.p1.`, `.p2.`, ..., which count the rows of its parameter table through all groups."""

import re
from itertools import combinations, combinations_with_replacement

from lark import Token

from simstudy.sem.syntax.expressions import names
from simstudy.sem.syntax.roles import Roles
from simstudy.sem.syntax.statements import Entry, Syntax

NUMBERED = re.compile(r"\.p([1-9][0-9]{0,8})\.")


def numbers_used(syntax: Syntax) -> list[Token]:
    """The tokens such as `.p2.` in the model's definitions and constraints."""
    sides = [*(side for _, side in syntax.definitions), *(side for pair in syntax.constraints for side in pair)]
    return [name for side in sides for name in names(side) if NUMBERED.fullmatch(name)]


def lavaan_order(syntax: Syntax, roles: Roles, meanstructure: bool) -> list[Entry]:
    """One group's rows as parTable() lists them: the stated ones, and then variances, covariances and intercepts.

    lavaan has rows for the moments of fixed predictors and for `f =~ 0`, and none for what `penalize` adds.
    """
    stated = [term.entry for term in syntax.terms]
    # The variables' order is found twice, because lavaan turns each covariance to put the earlier variable first.
    rank = {name: index for index, name in enumerate((*roles.latent, *_observed_in_order(stated, roles)))}
    turned = [Entry(e.rhs, e.op, e.lhs) if e.op == "~~" and rank[e.lhs] > rank[e.rhs] else e for e in stated]
    observed = _observed_in_order(turned, roles)
    predictors = [name for name in observed if name in roles.exogenous]
    pairs = [
        *((name, name) for name in (*observed, *roles.latent) if name not in roles.exogenous),
        *combinations([name for name in roles.latent if name not in roles.endogenous], 2),
        *combinations([name for name in (*roles.latent, *observed) if name in roles.final], 2),
        *combinations_with_replacement(predictors, 2),
    ]
    implied = [Entry(a, "~~", b) for a, b in pairs]
    implied += [Entry(name, "~1", "") for name in (*observed, *roles.latent) if meanstructure]
    taken = {entry.position for entry in stated}
    return [*syntax.written, *(entry for entry in implied if entry.position not in taken)]


def _observed_in_order(stated: list[Entry], roles: Roles) -> list[str]:
    """The observed variables in lavaan's order: indicators, outcomes, predictors, and then all the others."""
    sides = [("=~", "rhs"), ("~", "lhs"), ("~", "rhs"), ("~~", "lhs"), ("~~", "rhs"), ("~1", "lhs")]
    mentions = dict.fromkeys(getattr(entry, side) for op, side in sides for entry in stated if entry.op == op)
    return [name for name in mentions if name not in roles.latent]
