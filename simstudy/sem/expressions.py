"""Arithmetic in model syntax: constants, `:=` definitions and `==` constraints. Nothing here calls `eval`."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from lark import Token, Tree

from simstudy.sem.validation import InputError, suggest

Expression = Tree | Token

FUNCTIONS: dict[str, Callable[..., Any]] = {"abs": np.abs, "exp": np.exp, "log": np.log, "sqrt": np.sqrt}
_OPERATORS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "power": np.power,
    "negate": np.negative,
}


def tokens(expression: Expression) -> list[Token]:
    if isinstance(expression, Token):
        return [expression]
    return [token for child in expression.children for token in tokens(child)]


def names(expression: Expression) -> list[Token]:
    return [token for token in tokens(expression) if token.type == "NAME"]


def error_at(expression: Expression, message: str) -> InputError:
    first = tokens(expression)[0]
    return InputError(f"Model syntax, line {first.line}, column {first.column}: {message}")


def operands(expression: Expression, operator: str) -> list[Expression]:
    """The terms of a sum, or the factors of a product, from left to right."""
    found = []
    while isinstance(expression, Tree) and expression.data == operator:
        expression, last = expression.children
        found.append(last)
    return [expression, *reversed(found)]


def evaluate(expression: Expression, values: Mapping[str, Any]) -> Any:
    """The expression's value, elementwise over any arrays in `values`."""
    if isinstance(expression, Token):
        if expression.type == "NUMBER":
            return float(expression)
        if expression not in values:
            raise error_at(expression, f"'{expression}' is not a label of this model. {suggest(expression, values)}")
        return values[expression]
    if expression.data == "call":
        name, *arguments = expression.children
        if name not in FUNCTIONS or len(arguments) != 1:
            raise error_at(
                name, f"{name}() is not supported here. The functions of one value are {', '.join(FUNCTIONS)}."
            )
        function = FUNCTIONS[str(name)]
    elif expression.data in _OPERATORS:
        function, arguments = _OPERATORS[expression.data], expression.children
    else:
        raise error_at(expression, "expected arithmetic.")
    with np.errstate(all="ignore"):
        return function(*(evaluate(argument, values) for argument in arguments))
