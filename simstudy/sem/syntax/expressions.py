"""Arithmetic in model syntax: constants, `:=` definitions and `==` constraints. Nothing here calls `eval`."""

from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from typing import Any

import numpy as np
from lark import Token, Tree
lazy from scipy import special

from simstudy.errors import InputError, suggest
from simstudy.sem.syntax.limits import MAX_DEPTH, MAX_PARAMETERS

Expression = Tree | Token

# R's functions of one value, and then those of several.
_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    name: getattr(np, name)
    for name in ("abs", "sqrt", "exp", "log", "log2", "log10", "sin", "cos", "tan", "atan", "tanh", "atanh")
} | {
    "pnorm": lambda x: special.ndtr(x),
    "qnorm": lambda p: special.ndtri(p),
    "plogis": lambda x: special.expit(x),
    "qlogis": lambda p: special.logit(p),
}
_AGGREGATES: dict[str, Callable[..., Any]] = {
    "sum": lambda *items: sum(items),
    "prod": lambda *items: reduce(np.multiply, items),
    "mean": lambda *items: sum(items) / len(items),
    "min": lambda *items: reduce(np.minimum, items),
    "max": lambda *items: reduce(np.maximum, items),
}
FUNCTIONS = _ELEMENTWISE | _AGGREGATES
_OPERATORS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "power": np.power,
    "negate": np.negative,
}


def _walk(expression: Expression) -> Iterator[tuple[Expression, int]]:
    """Every node from left to right, with its depth. It keeps a stack, as a long sum is too deep for recursion."""
    stack = [(expression, 0)]
    while stack:
        node, depth = stack.pop()
        yield node, depth
        if isinstance(node, Tree):
            stack += [(child, depth + 1) for child in reversed(node.children)]


def names(expression: Expression) -> list[Token]:
    """The tokens of the labels that the expression uses, from left to right."""
    return [node for node, _ in _walk(expression) if isinstance(node, Token) and node.type == "NAME"]


def check_depth(expression: Expression) -> Expression:
    if any(depth > MAX_DEPTH for _, depth in _walk(expression)):
        raise error_at(
            expression,
            f"this expression chains too many operations, and the limit is {MAX_DEPTH}. "
            "Write a long sum as sum(a, b, ...).",
        )
    return expression


def error_at(expression: Expression, message: str) -> InputError:
    """An InputError that gives the line and column at which the expression begins."""
    first = next(node for node, _ in _walk(expression) if isinstance(node, Token))
    return InputError(f"Model syntax, line {first.line}, column {first.column}: {message}")


def operands(expression: Expression, operator: str) -> list[Expression]:
    """The terms of a sum, or the factors of a product, from left to right."""
    found = []
    while isinstance(expression, Tree) and expression.data == operator:
        expression, last = expression.children
        found.append(last)
    return [expression, *reversed(found)]


def vector(expression: Expression) -> list[Any]:
    """The items of R's `c(a, b)` or `rep(a, 2)`. Anything else is a vector of one item."""
    parts: list[Any] = expression.children if isinstance(expression, Tree) and expression.data == "call" else [""]
    function, *arguments = parts
    if function == "c":
        items = []
        for argument in arguments:
            items += vector(argument)
            _check_length(expression, len(items))
        return items
    if function != "rep":
        return [expression]
    if (
        len(arguments) != 2
        or not isinstance(arguments[1], Token)
        or not arguments[1].isdecimal()
        or float(arguments[1]) == 0
    ):
        raise error_at(expression, "rep() takes a value and how often to repeat it, as in rep(1, 2).")
    items = vector(arguments[0])
    _check_length(expression, len(items) * float(arguments[1]))
    return items * int(float(arguments[1]))


def _check_length(expression: Expression, length: float) -> None:
    if length > MAX_PARAMETERS:
        raise error_at(expression, f"this vector has too many values, and the limit is {MAX_PARAMETERS:,}.")


def evaluate(expression: Expression, values: Mapping[str, Any]) -> Any:
    """The expression's value, elementwise over any arrays in `values`."""
    pending: list[Any] = [expression]  # nodes, and below each node's arguments its function and their number
    results: list[Any] = []
    with np.errstate(all="ignore"):
        while pending:
            match pending.pop():
                case Token() as token:
                    results.append(_value(token, values))
                case Tree() as tree:
                    function, arguments = _operation(tree)
                    pending += [(function, len(arguments)), *reversed(arguments)]
                case function, count:
                    results[-count:] = [function(*results[-count:])]
    return results[0]


def _value(token: Token, values: Mapping[str, Any]) -> Any:
    if token.type == "NUMBER":
        return float(token)
    if token not in values:
        raise error_at(token, f"'{token}' is not a label of this model. {suggest(token, values)}")
    return values[token]


def _operation(tree: Tree) -> tuple[Callable[..., Any], list[Any]]:
    """The function at the root of the tree, and the expressions of its arguments."""
    if tree.data in _OPERATORS:
        return _OPERATORS[tree.data], tree.children
    if tree.data != "call":
        raise error_at(tree, "expected arithmetic.")
    name, *arguments = tree.children
    if name not in FUNCTIONS:
        raise error_at(name, f"{name}() is not supported here. The functions are {', '.join(FUNCTIONS)}.")
    if name == "mean" and len(arguments) > 1:
        raise error_at(name, "R's mean(a, b) is a alone. Write mean(c(a, b)).")
    if name in _AGGREGATES:
        return _AGGREGATES[str(name)], [item for argument in arguments for item in vector(argument)]
    if len(arguments) > 1:
        raise error_at(name, f"{name}() takes one value here.")
    return _ELEMENTWISE[str(name)], arguments
