"""lavaan model syntax, read into statements. Nothing is added here: `syntax.table` adds lavaan's defaults."""

import math
import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from lark import Token, Tree

from simstudy.errors import InputError
from simstudy.sem.syntax.expressions import (
    FUNCTIONS,
    Expression,
    check_depth,
    error_at,
    evaluate,
    names,
    operands,
    vector,
)
from simstudy.sem.syntax.grammar import statements
from simstudy.sem.syntax.limits import MAX_CONSTRAINTS, MAX_PARAMETERS, MAX_TERMS, MAX_VARIABLES, check_size

Modifiers = list[tuple[str, tuple[Any, ...]]]


class Entry(NamedTuple):
    """A parameter's place in the model, as lavaan spells it."""

    lhs: str
    op: str
    rhs: str

    @property
    def name(self) -> str:
        return f"{self.lhs}{self.op}{self.rhs}"

    def name_in(self, group: int) -> str:
        """The name that `equal()` takes: `f=~y2` in the first group, which is 0, and `f=~y2.g2` in the second."""
        return f"{self.name}.g{group + 1}" if group else self.name

    @property
    def ends(self) -> tuple[str, str]:
        """The variable that the arrow points at, and the one that it leaves ('' if the entry has only one)."""
        if self.is_ordinal:
            return self.lhs, ""
        return (self.rhs, self.lhs) if self.op == "=~" else (self.lhs, self.rhs)

    @property
    def position(self) -> tuple[str, ...]:
        """The matrix and the position in it. Two spellings share one: `a~~b` and `b~~a`, or `f=~y` and `y~f`."""
        if self.is_ordinal:
            return self
        return ("S", *sorted(self.ends)) if self.op == "~~" else ("A", *self.ends)

    @property
    def is_ordinal(self) -> bool:
        """Whether this is a threshold or a scale factor, which only an ordered variable has."""
        return self.op in ("|", "~*~")

    @property
    def is_variance(self) -> bool:
        return self.op == "~~" and self.lhs == self.rhs


@dataclass
class Term:
    """What the text says of one entry. A modifier holds one value, or one for each group."""

    entry: Entry
    place: Token
    modifiers: dict[str, tuple[Any, ...]] = field(default_factory=dict)  # value (NaN for NA), start, label

    def modifier(self, kind: str, group: int, groups: int) -> Any:
        """The `value`, `start` or `label` that the text gives this entry in one of `groups` groups, or None."""
        values = self.modifiers.get(kind, (None,))
        if len(values) not in (1, groups):
            raise error_at(self.place, f"c(...) gives {self.entry.name} {len(values)} values for {groups} group(s).")
        return values[group if len(values) > 1 else 0]


@dataclass(frozen=True)
class Syntax:
    """Everything that a model's text states."""

    terms: tuple[Term, ...]
    latent: tuple[str, ...]
    definitions: tuple[tuple[str, Expression], ...]
    constraints: tuple[tuple[Expression, Expression], ...]
    written: tuple[Entry, ...]  # the terms' entries in the text's order, with `f=~0` for a factor without indicators
    exploratory: tuple[tuple[str, tuple[str, ...]], ...] = ()  # each efa() block's name and factors

    @property
    def observed(self) -> tuple[str, ...]:
        entries = [term.entry for term in self.terms]
        mentioned = dict.fromkeys(name for e in entries for name in (e.ends if e.is_ordinal else (e.lhs, e.rhs)))
        return tuple(name for name in mentioned if name and name not in self.latent)


@lru_cache(maxsize=128)
def parse(text: str) -> Syntax:
    equations: list[tuple[list[str], str, list[Expression]]] = []
    definitions: dict[str, Expression] = {}
    constraints, blocks = [], dict[str, dict[str, None]]()
    for statement in statements(text):
        left, operator, right = statement.children
        op = "".join(operator.split())
        if op == "==":
            constraints.append((check_depth(left), check_depth(right)))
        elif op == ":=":
            if _name(left) in definitions:
                raise error_at(left, f"'{left}' is defined twice.")
            definitions[_name(left)] = check_depth(right)
        else:
            equations.append(
                ([_left_side(lhs, op, blocks) for lhs in operands(left, "add")], op, operands(right, "add"))
            )
    check_size(sum(len(left) * len(right) for left, _, right in equations), MAX_TERMS, "terms when multiplied out")
    check_size(len(definitions), MAX_PARAMETERS, "defined parameters")
    check_size(len(constraints), MAX_CONSTRAINTS, "constraints")
    terms, written = _multiply_out(equations)
    if not terms:
        raise InputError("The model has no equations. Write lavaan syntax, such as 'f =~ y1 + y2 + y3'.")
    latent = dict.fromkeys(lhs for left, op, _ in equations if op == "=~" for lhs in left)
    exploratory = tuple((name, tuple(factors)) for name, factors in blocks.items())
    syntax = Syntax(terms, tuple(latent), tuple(definitions.items()), tuple(constraints), written, exploratory)
    _refuse_interactions(text, syntax)
    _check_blocks(syntax)
    return syntax


def _multiply_out(
    equations: list[tuple[list[str], str, list[Expression]]],
) -> tuple[tuple[Term, ...], tuple[Entry, ...]]:
    """A term for each name on the left and each product on the right, and the order in which they are written."""
    terms: dict[tuple[str, ...], Term] = {}
    written: dict[Entry, None] = {}
    variables: set[str] = set()
    for left, op, right in equations:
        products = [_product(check_depth(product), op) for product in right]
        variables.update(left, (last for last, _ in products if last.type == "NAME" and op != "|"))
        check_size(len(variables), MAX_VARIABLES, "variables", at_least=True)
        for lhs in left:
            for last, modifiers in products:
                if last.type == "NAME":
                    written[_add_term(terms, Entry(lhs, op, str(last)), last, modifiers)] = None
                elif op == "~":
                    written[_add_term(terms, Entry(lhs, "~1", ""), last, modifiers)] = None
                else:
                    written[Entry(lhs, op, "0")] = None
    return tuple(terms.values()), tuple(written)


def _refuse_interactions(text: str, syntax: Syntax) -> None:
    """Raise for a paper's `x × z`, which is a product of variables and must not be read as the label x on z."""
    labelled = {label: term for term in syntax.terms for label in term.modifiers.get("label", ())}
    observed = syntax.observed
    for name in re.findall(r"(?<![\w.])([\w.]+)\s*×", re.sub("[#!].*", "", text)):
        if name in labelled and name in observed:
            raise error_at(
                labelled[name].place,
                f"'{name}' is a variable, and simstudy does not support interaction terms (×); "
                "add the product to the data as a column.",
            )


def _left_side(expression: Expression, op: str, blocks: dict[str, dict[str, None]]) -> str:
    """A name on the left of an operator. One that is written `efa("b")*f` joins the block b."""
    modifiers: Any
    *modifiers, last = operands(expression, "multiply")
    if len(modifiers) != 1 or getattr(modifiers[0], "data", "") != "call" or modifiers[0].children[0] != "efa":
        return _name(expression)
    if op != "=~" or len(modifiers[0].children) != 2:
        raise error_at(
            last, 'efa() takes the name of a block, and goes before a factor: efa("b")*f1 + efa("b")*f2 =~ ...'
        )
    blocks.setdefault(_label(modifiers[0].children[1]) or "", {})[_name(last)] = None
    return _name(last)


def _check_blocks(syntax: Syntax) -> None:
    everyone = [factor for _, factors in syntax.exploratory for factor in factors]
    for name, factors in syntax.exploratory:
        items = [{t.entry.rhs for t in syntax.terms if t.entry[:2] == (factor, "=~")} for factor in factors]
        if any(own != items[0] for own in items) or any(everyone.count(factor) > 1 for factor in factors):
            raise InputError(
                f"The factors of the efa block '{name}' must have the same indicators, and no other block."
            )
        if len(items[0]) <= len(factors):
            raise InputError(f"The efa block '{name}' needs more indicators than factors.")


def _name(expression: Expression) -> str:
    if not (isinstance(expression, Token) and expression.type == "NAME"):
        raise error_at(expression, "expected a name. Join terms with +, and write a negative value as + -0.3*x.")
    return str(expression)


def _product(product: Expression, op: str) -> tuple[Token, Modifiers]:
    """The name that a product ends in, or the number of `y ~ 1`, `y ~ 0` or `f =~ 0`, and its modifiers."""
    *factors, last = operands(product, "multiply")
    modifiers = [pair for factor in factors for pair in _modifiers(factor)]
    sign = 1
    if isinstance(last, Tree) and last.data == "negate" and getattr(last.children[0], "data", "") == "started":
        sign, last = -1, last.children[0]
    if isinstance(last, Tree) and last.data == "started":
        start, last = last.children
        modifiers.append(("start", (sign * _constant(start),)))
    number = float(last) if isinstance(last, Token) and last.type == "NUMBER" else None
    if (op, number) == ("~", 0) and not modifiers:
        modifiers = [("value", (0.0,))]
    elif (op, number) not in (("~", 1), ("=~", 0)):
        _name(last)
    assert isinstance(last, Token)
    return last, modifiers


def _add_term(terms: dict[tuple[str, ...], Term], entry: Entry, place: Token, modifiers: Modifiers) -> Entry:
    """Add an entry, or give more modifiers to one that is there. Returns the entry as it was first spelled."""
    if entry.op == "|" and not re.fullmatch(r"t[1-9][0-9]?", entry.rhs):
        raise error_at(place, f"thresholds are called t1, t2 and so on, as in '{entry.lhs} | t1 + t2'.")
    if entry.op == "~*~" and entry.lhs != entry.rhs:
        raise error_at(place, f"a scale factor belongs to one variable, as in '{entry.lhs} ~*~ {entry.lhs}'.")
    if entry.lhs == entry.rhs and entry.op in ("=~", "~"):
        raise error_at(place, f"'{entry.lhs}' cannot point at itself.")
    term = terms.setdefault(entry.position, Term(entry, place))
    if term.entry.op != entry.op:
        raise error_at(place, f"{entry.name} and {term.entry.name} are the same path. Keep one of them.")
    for kind, values in modifiers:
        before = term.modifiers.setdefault(kind, values)
        if before is not values and repr(before) != repr(values):  # NaN is not equal to itself
            raise error_at(place, f"{entry.name} is given two different {kind}s.")
    return term.entry


def _modifiers(factor: Expression) -> Modifiers:
    """The fixed values, start values and labels that one factor before a `*` gives, as (kind, values by group)."""
    function = factor.children[0] if isinstance(factor, Tree) and factor.data == "call" else None
    if isinstance(factor, Tree) and function in ("start", "label", "equal"):
        items = [item for argument in factor.children[1:] for item in vector(argument)]
        if function == "start":
            return [("start", tuple(None if item == "NA" else _constant(item) for item in items))]
        return [("label", tuple(map(_label, items)))]
    if function is not None and function not in ("c", "rep", *FUNCTIONS):
        raise error_at(factor, f"simstudy does not support the modifier {function}().")
    items = vector(factor)
    labelled = [isinstance(item, Token) and item.type != "NUMBER" and item != "NA" for item in items]
    labels = tuple(_label(item) if is_label else None for item, is_label in zip(items, labelled, strict=True))
    if all(labelled):
        return [("label", labels)]
    values = tuple(
        math.nan if is_label or item == "NA" else _constant(item)
        for item, is_label in zip(items, labelled, strict=True)
    )
    return [("value", values), ("label", labels)] if any(labelled) else [("value", values)]


def _label(item: Expression) -> str | None:
    if not isinstance(item, Token) or item.type == "NUMBER":
        raise error_at(item, "expected a label.")
    return "".join(item.strip("\"'").split()) or None


def _constant(expression: Expression) -> float:
    if names(expression):
        raise error_at(expression, "expected a number or a single label before '*'. Join terms with +.")
    value = float(evaluate(expression, {}))
    if not math.isfinite(value):
        raise error_at(expression, "this value is not a finite number.")
    return value
