"""Arithmetic and conditions on the columns of the table of fits, as in `share(pvalue < 0.05)`. Nothing calls `eval`.

A number or a truth value is a float array of shape (fit,), or one float, with NaN where it is missing.
"""

import operator
from collections.abc import Collection
from functools import cache, lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
lazy from lark import Lark, Token, UnexpectedInput

from simstudy.errors import InputError, suggest

_GRAMMAR = r"""
?start: either
?either: both | either ("or" | "|") both -> either
?both: negation | both ("and" | "&") negation -> both
?negation: comparison | ("not" | "!") negation -> opposite
?comparison: sum (COMPARISON sum)*
?sum: product | sum "+" product -> add | sum "-" product -> subtract
?product: signed | product "*" signed -> multiply | product "/" signed -> divide
?signed: atom | "-" signed -> negative
?atom: NUMBER | TRUTH | NAME | QUOTED_NAME | TEXT | "(" either ")" | "abs" "(" sum ")" -> absolute
COMPARISON: "<=" | ">=" | "==" | "!=" | "<" | ">"
NUMBER: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?/
TRUTH.2: /(true|false)(?![\w.])/i
NAME: /[^\W\d][\w.]*/
QUOTED_NAME: /`[^`]+`/
TEXT: /"[^"]*"|'[^']*'/
%ignore /\s+/
"""
_COMPARISONS = frozendict(
    {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq, "!=": operator.ne}
)
_MAX_CHARACTERS = 300
_OF_FAILED_FITS = frozenset({"status", "message"})


class _Value(NamedTuple):
    kind: str  # number, truth or text
    values: Any


class ColumnExpression:
    """An expression of the columns of `results.fits`."""

    def __init__(self, text: str) -> None:
        if len(text) > _MAX_CHARACTERS:
            raise InputError(f"The expression '{text[:40]}…' has over {_MAX_CHARACTERS} characters.")
        try:
            self.text, self._tree = text, _parser().parse(text)
        except UnexpectedInput as error:
            place = "its end" if getattr(error, "token", None) == "" else f"character {error.column}"
            raise InputError(
                f"Cannot read '{text}' at {place}. It may hold columns, numbers, quoted text, + - * /, abs(), "
                "the comparisons < <= == != >= >, and the words and, or and not."
            ) from None
        tokens = [self._tree] if isinstance(self._tree, Token) else self._tree.scan_values(lambda _: True)
        self.columns = tuple(dict.fromkeys(token.strip("`") for token in tokens if token.type.endswith("NAME")))

    @property
    def concerns_failures(self) -> bool:
        """Whether it asks how fits ended, which only the failed ones can answer too."""
        return bool(_OF_FAILED_FITS.intersection(self.columns))

    def check_columns(self, known: Collection[str]) -> None:
        for name in self.columns:
            if name not in known:
                raise InputError(f"In '{self.text}', '{name}' is no column of the fits. {suggest(name, known)}")
            if f"diagnostic_{name}" in known:
                raise InputError(
                    f"In '{self.text}', '{name}' is both a statistic and a factor or column of this study. "
                    f"Write diagnostic_{name} for the statistic."
                )

    def evaluate(self, fits: pd.DataFrame, is_condition: bool) -> np.ndarray:
        """Its value for each fit. A condition is 1 or 0, and NaN where a missing value leaves it open."""
        self.check_columns(fits.columns)
        with np.errstate(all="ignore"):
            found = self._as("truth" if is_condition else "number", self._value(self._tree, fits))
        return np.broadcast_to(found, len(fits))

    def _value(self, node: Any, fits: pd.DataFrame) -> _Value:
        if isinstance(node, Token):
            return _atom(node, fits)
        if node.data == "comparison":
            sides = [self._value(child, fits) for child in node.children[::2]]
            answers = map(self._compare, sides, node.children[1::2], sides[1:], strict=False)
            return _Value("truth", reduce(_both, answers))
        kind = "truth" if node.data in ("either", "both", "opposite") else "number"
        operands = [self._as(kind, self._value(child, fits)) for child in node.children]
        match node.data:
            case "both":
                return _Value(kind, _both(*operands))
            case "either":
                return _Value(kind, 1 - _both(1 - operands[0], 1 - operands[1]))
            case "opposite":
                return _Value(kind, 1 - operands[0])
        return _Value(kind, getattr(np, node.data)(*operands))

    def _compare(self, left: _Value, sign: str, right: _Value) -> np.ndarray:
        if "text" in (left.kind, right.kind):
            if left.kind != right.kind or sign not in ("==", "!="):
                raise InputError(f"In '{self.text}', text can only be compared with text, by == or !=.")
            for column, word in ((left.values, right.values), (right.values, left.values)):
                is_status = getattr(column, "name", "") == "status" and isinstance(word, str)
                if is_status and word not in (statuses := ("ok", "not_converged", "unidentified", "error")):
                    raise InputError(f"In '{self.text}', '{word}' is no status. {suggest(word, statuses)}")
        unknown = pd.isna(left.values) | pd.isna(right.values)
        return np.where(unknown, np.nan, _COMPARISONS[sign](left.values, right.values))

    def _as(self, kind: str, value: _Value) -> Any:
        """The values, if they are of this kind. A truth value counts as the number 1 or 0."""
        if value.kind == "text" or (kind, value.kind) == ("truth", "number"):
            needed = "a condition, such as pvalue < 0.05" if kind == "truth" else "a number"
            raise InputError(f"In '{self.text}', {value.kind.replace('number', 'a number')} stands for {needed}.")
        return value.values


@lru_cache(maxsize=256)
def parse_expression(text: str) -> ColumnExpression:
    return ColumnExpression(text)


def _atom(token: Token, fits: pd.DataFrame) -> _Value:
    match token.type:
        case "NUMBER":
            return _Value("number", np.float64(token))
        case "TRUTH":
            return _Value("truth", np.float64(token.lower() == "true"))
        case "TEXT":
            return _Value("text", token[1:-1])
    column = fits[token.strip("`")]
    if not pd.api.types.is_numeric_dtype(column):
        return _Value("text", column.astype(object))
    return _Value("truth" if pd.api.types.is_bool_dtype(column) else "number", column.to_numpy(float, na_value=np.nan))


def _both(left: Any, right: Any) -> np.ndarray:
    """Kleene's conjunction, which is false if either side is, even where the other is missing."""
    return np.where((left == 0) | (right == 0), 0.0, left * right)


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr")
