"""The grammar of lavaan's model syntax: from text to a tree for each statement."""

import re
from functools import cache
from typing import Any

from lark import Lark, UnexpectedInput

from simstudy.errors import InputError
from simstudy.sem.syntax.limits import MAX_BRACKETS, MAX_CHARACTERS, MAX_OPERATORS, check_size
from simstudy.sem.syntax.typography import as_typed

# A line break ends a statement only where the next line holds an operator of its own.
_GRAMMAR = r"""
start: _END* (statement (_END+ statement)* _END*)?
statement: sum OPERATOR sum
?sum: product | sum "+" product -> add | sum "-" product -> subtract
?product: signed | product "*" signed -> multiply | product "/" signed -> divide
?signed: power | "-" signed -> negate | "+" signed | power "?" NAME -> started
?power: atom | atom ("^" | "**") signed
?atom: NUMBER "L"? | NAME | "`" NAME "`" | STRING | "(" sum ")" | FUNCTION "(" sum ("," sum)* ")" -> call
OPERATOR: /=[^\S\n]*~|~\*~|~[^\S\n]*~|~|\||:[^\S\n]*=|=[^\S\n]*=/
NUMBER.3: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?/
FUNCTION.2: /([^\W\d]|\.)[\w.]*(?=[^\S\n]*\()/
NAME: /([^\W\d]|\.)[\w.]*/
STRING: /"[^"\n]*"|'[^'\n]*'/
_END.2: /;|\n(?=[^\S\n]*[^\s+*~=:;|][^\n;]*?([~|]|[:=][^\S\n]*=))/
%ignore /[^\S\n]+|\n/
"""

_UNSUPPORTED = {
    r"<~": "formative factors (<~)",
    r"[<>≤≥]": "inequality constraints (< and >)",
    r"\blevel\s*:(?!\s*=)": "multilevel blocks (level:)",
    r"\b(group|block|class)\s*:(?!\s*=)": "separate models for groups (group:); use c(...) in one model",
    r"(?<=\w)\s*:(?!\s*=)": "interaction terms (:); add the product to the data as a column",
    r"\b(rv|lower|upper|prior)(?=\s*\()": "the modifiers rv(), lower(), upper() and prior()",
}
_SHOWN = 60  # characters on each side of a mistake


def statements(text: str) -> list[Any]:
    """A tree for each statement, whose children are its left side, its operator and its right side."""
    check_size(len(text), MAX_CHARACTERS, "characters")
    lines = as_typed(text).splitlines()
    code = "\n".join(re.split("[#!]", line)[0] for line in lines)
    check_size(sum(map(code.count, "+-*/^~,;=|")), MAX_OPERATORS, "operators")
    _check_brackets(code)
    for pattern, feature in _UNSUPPORTED.items():
        if found := re.search(pattern, code):
            raise _error(code, found.start(), f"simstudy does not support {feature}.")
    try:
        return _parser().parse(code).children
    except UnexpectedInput as error:
        token = getattr(error, "token", None)
        if token is not None and token.type == "$END":
            problem = "the statement is not complete"
        else:
            problem = f"did not expect '{(token or getattr(error, 'char', ''))[:_SHOWN]}' here"
        start = max(error.column - 1 - _SHOWN, 0)
        pointer = f"\n  {lines[error.line - 1][start : error.column + _SHOWN]}\n  {' ' * (error.column - 1 - start)}^"
        raise InputError(f"Model syntax, line {error.line}, column {error.column}: {problem}.{pointer}") from None


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr")


def _check_brackets(code: str) -> None:
    depth = 0
    for bracket in re.finditer("[()]", code):
        depth += 1 if bracket[0] == "(" else -1
        if depth > MAX_BRACKETS:
            raise _error(code, bracket.start(), f"brackets are nested too deeply, and the limit is {MAX_BRACKETS}.")


def _error(code: str, position: int, message: str) -> InputError:
    line, column = code.count("\n", 0, position) + 1, position - code.rfind("\n", 0, position)
    return InputError(f"Model syntax, line {line}, column {column}: {message}")
