"""lavaan model syntax, read into statements. Nothing is added here: see `table` for lavaan's defaults."""

import math
import re
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any, NamedTuple

from lark import Lark, Token, Tree, UnexpectedInput

from simstudy.sem.expressions import FUNCTIONS, Expression, error_at, evaluate, names, operands, tokens
from simstudy.sem.validation import InputError

MAX_CHARACTERS = 1_000_000

# A line break ends a statement only where the next line holds an operator of its own.
_GRAMMAR = r"""
start: _END* (statement (_END+ statement)* _END*)?
statement: sum OPERATOR sum
?sum: product | sum "+" product -> add | sum "-" product -> subtract
?product: signed | product "*" signed -> multiply | product "/" signed -> divide
?signed: power | "-" signed -> negate | "+" signed | power "?" NAME -> started
?power: atom | atom "^" signed
?atom: NUMBER | NAME | STRING | "(" sum ")" | FUNCTION "(" sum ("," sum)* ")" -> call
OPERATOR: /=[ \t]*~|~[ \t]*~|~|:=|==/
NUMBER.3: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?/
FUNCTION.2: /([^\W\d]|\.)[\w.]*(?=[ \t]*\()/
NAME: /([^\W\d]|\.)[\w.]*/
STRING: /"[^"\n]*"|'[^'\n]*'/
_END.2: /;|\n(?=[^\S\n]*[^\s+*~=:;][^\n;]*?(~|:=|==))/
%ignore /[^\S\n]+|\n/
"""

_UNSUPPORTED = {
    r"<~": "formative factors (<~)",
    r"~\*~": "scaling factors (~*~)",
    r"\|": "thresholds (|)",
    r"[<>]": "inequality constraints (< and >)",
    r"\blevel\s*:(?!=)": "multilevel blocks (level:)",
    r"\b(group|block|class)\s*:(?!=)": "separate models for groups (group:); use c(...) in one model",
    r"(?<=\w)\s*:(?!=)": "interaction terms (:); add the product to the data as a column",
    r"\b(efa|rv|lower|upper|prior)(?=\s*\()": "the modifiers efa(), rv(), lower(), upper() and prior()",
}


class Entry(NamedTuple):
    """A parameter's place in the model, as lavaan spells it."""

    lhs: str
    op: str
    rhs: str

    @property
    def name(self) -> str:
        return f"{self.lhs}{self.op}{self.rhs}"

    @property
    def ends(self) -> tuple[str, str]:
        """The variable that the arrow points at, and the one that it leaves ('' for an intercept)."""
        return (self.rhs, self.lhs) if self.op == "=~" else (self.lhs, self.rhs)

    @property
    def cell(self) -> tuple[str, ...]:
        """Equal for two spellings of one matrix entry, such as `a~~b` and `b~~a`, or `f=~y` and `y~f`."""
        return ("S", *sorted(self.ends)) if self.op == "~~" else ("A", *self.ends)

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
        values = self.modifiers.get(kind, (None,))
        if len(values) not in (1, groups):
            raise error_at(self.place, f"c(...) gives {self.entry.name} {len(values)} values for {groups} group(s).")
        return values[group if len(values) > 1 else 0]


@dataclass(frozen=True)
class Syntax:
    terms: tuple[Term, ...]
    latent: tuple[str, ...]
    definitions: tuple[tuple[str, Expression], ...]
    constraints: tuple[tuple[Expression, Expression], ...]

    @property
    def observed(self) -> tuple[str, ...]:
        mentioned = dict.fromkeys(name for term in self.terms for name in (term.entry.lhs, term.entry.rhs))
        return tuple(name for name in mentioned if name and name not in self.latent)


@lru_cache(maxsize=128)
def parse(text: str) -> Syntax:
    terms: dict[tuple[str, ...], Term] = {}
    latent: dict[str, None] = {}
    definitions: dict[str, Expression] = {}
    constraints = []
    for statement in _statements(text):
        left, operator, right = statement.children
        op = "".join(operator.split())
        if op == "==":
            constraints.append((left, right))
        elif op == ":=":
            if _name(left) in definitions:
                raise error_at(left, f"'{left}' is defined twice.")
            definitions[_name(left)] = right
        else:
            for lhs in map(_name, operands(left, "add")):
                if op == "=~":
                    latent[lhs] = None
                for product in operands(right, "add"):
                    _add_term(terms, lhs, op, product)
    if not terms:
        raise InputError("The model has no equations. Write lavaan syntax, such as 'f =~ y1 + y2 + y3'.")
    return Syntax(tuple(terms.values()), tuple(latent), tuple(definitions.items()), tuple(constraints))


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr")


def _statements(text: str) -> list[Any]:
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"The model has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}.")
    lines = text.removeprefix("\ufeff").splitlines()
    code = [re.split("[#!]", line)[0] for line in lines]
    for number, line in enumerate(code, start=1):
        for pattern, feature in _UNSUPPORTED.items():
            if found := re.search(pattern, line):
                raise InputError(
                    f"Model syntax, line {number}, column {found.start() + 1}: simstudy does not support {feature}."
                )
    try:
        return _parser().parse("\n".join(code)).children
    except UnexpectedInput as error:
        token = getattr(error, "token", None)
        if token is not None and token.type == "$END":
            problem = "the statement is not complete"
        else:
            problem = f"did not expect '{token or getattr(error, 'char', '')}' here"
        pointer = f"\n  {lines[error.line - 1]}\n  {' ' * (error.column - 1)}^"
        raise InputError(f"Model syntax, line {error.line}, column {error.column}: {problem}.{pointer}") from None


def _name(expression: Expression) -> str:
    if not (isinstance(expression, Token) and expression.type == "NAME"):
        raise error_at(expression, "expected a name. Join terms with +, and write a negative value as + -0.3*x.")
    return str(expression)


def _add_term(terms: dict[tuple[str, ...], Term], lhs: str, op: str, product: Expression) -> None:
    *factors, last = operands(product, "multiply")
    modifiers = [pair for factor in factors for pair in _modifiers(factor)]
    sign = 1
    if isinstance(last, Tree) and last.data == "negate" and getattr(last.children[0], "data", "") == "started":
        sign, last = -1, last.children[0]
    if isinstance(last, Tree) and last.data == "started":
        start, last = last.children
        modifiers.append(("start", (sign * _constant(start),)))
    if op == "=~" and last == "0":
        return  # a phantom factor, which has no indicators
    entry = Entry(lhs, "~1", "") if op == "~" and last == "1" else Entry(lhs, op, _name(last))
    if entry.lhs == entry.rhs and op != "~~":
        raise error_at(last, f"'{lhs}' cannot point at itself.")
    term = terms.setdefault(entry.cell, Term(entry, tokens(last)[0]))
    if term.entry.op != entry.op:
        raise error_at(last, f"{entry.name} and {term.entry.name} are the same path. Keep one of them.")
    for kind, values in modifiers:
        if repr(term.modifiers.setdefault(kind, values)) != repr(values):
            raise error_at(last, f"{entry.name} is given two different {kind}s.")


def _modifiers(factor: Expression) -> list[tuple[str, tuple[Any, ...]]]:
    function = factor.children[0] if isinstance(factor, Tree) and factor.data == "call" else None
    if isinstance(factor, Tree) and function in ("start", "label", "equal"):
        items = [item for argument in factor.children[1:] for item in _vector(argument)]
        if function == "start":
            return [("start", tuple(None if item == "NA" else _constant(item) for item in items))]
        return [("label", tuple(map(_label, items)))]
    if function is not None and function != "c" and function not in FUNCTIONS:
        raise error_at(factor, f"simstudy does not support the modifier {function}().")
    items = _vector(factor)
    labelled = [isinstance(item, Token) and item.type != "NUMBER" and item != "NA" for item in items]
    labels = tuple(_label(item) if is_label else None for item, is_label in zip(items, labelled, strict=True))
    if all(labelled):
        return [("label", labels)]
    values = tuple(
        math.nan if is_label or item == "NA" else _constant(item)
        for item, is_label in zip(items, labelled, strict=True)
    )
    return [("value", values), ("label", labels)] if any(labelled) else [("value", values)]


def _vector(expression: Expression) -> list[Any]:
    is_vector = isinstance(expression, Tree) and expression.data == "call" and expression.children[0] == "c"
    return list(expression.children[1:]) if isinstance(expression, Tree) and is_vector else [expression]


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
