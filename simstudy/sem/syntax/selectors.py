"""Selectors, which pick parameters for penalties, priors and summaries."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

from simstudy.errors import InputError, suggest
from simstudy.sem.syntax.typography import as_typed

CLASSES = {
    "loadings": ("loading", "cross_loading"),
    "cross_loadings": ("cross_loading",),
    "regressions": ("regression",),
    "variances": ("variance",),
    "covariances": ("covariance", "residual_covariance"),
    "residual_covariances": ("residual_covariance",),
    "intercepts": ("intercept",),
    "thresholds": ("threshold",),
    "scales": ("scale",),
    "differences": ("difference",),
    "defined": ("defined",),
}
KINDS = {"=~": "loading", "~": "regression", "~1": "intercept", "|": "threshold", "~*~": "scale"}  # by operator
_NAME = re.compile(r"(.+?)(=~|~~|~\*~|~1$|~|\|)(.*)")


class Parameter(NamedTuple):
    """One row of a table of estimates. Its kind is one of those in CLASSES."""

    name: str
    kind: str = "other"
    group: str = ""
    label: str = ""
    free: bool = True
    penalized: bool = False

    @property
    def key(self) -> str:
        """A name that is unique across groups, for the columns of a path and the labels of draws."""
        return f"{self.name}@{self.group}" if self.group else self.name


@lru_cache(maxsize=1024)
def compact(selector: str) -> str:
    """The selector with plain signs and no spaces. A group's name, after `@`, is the data's and stays as it is."""
    pattern, at, group = selector.partition("@")
    return "".join(as_typed(pattern).split()) + at + group.strip()


def difference_of(selector: str) -> str | None:
    """The selector inside `diff(...)`, or None for any other selector."""
    found = re.fullmatch(r"diff\((.*)\)\s*(@.*)?", compact(selector))
    return found[1] + (found[2] or "") if found else None


def pairwise_of(selector: str) -> list[str] | None:
    """The selectors inside `pairwise(...)`, or None for any other selector."""
    found = re.fullmatch(r"\s*pairwise\s*\((.*)\)\s*", selector, re.DOTALL)
    return [compact(inner) for inner in found[1].split(",")] if found else None


def matches(selector: str, parameter: Parameter) -> bool:
    """Whether a name, glob, label or class covers the parameter. `@group` narrows it to one group."""
    if inners := pairwise_of(selector) or [*filter(None, [difference_of(selector)])]:
        names = difference_of(parameter.name) if parameter.kind == "difference" else None
        members = (
            [parameter._replace(name=name, kind=kind_by_operator(name)) for name in names.split(",")] if names else []
        )
        return bool(members) and all(any(matches(inner, member) for inner in inners) for member in members)
    pattern, _, group = compact(selector).partition("@")
    if group and group != parameter.group:
        return False
    if pattern in CLASSES:
        return parameter.kind in CLASSES[pattern]
    wanted, actual = _NAME.fullmatch(pattern), _NAME.fullmatch(parameter.name)
    if not wanted:
        words = [parameter.label] if actual else [parameter.label, parameter.name]
        return any(word and fnmatchcase(word, pattern) for word in words)
    if not actual or parameter.kind == "difference" or wanted[2] != actual[2]:
        return False
    orders = [(1, 3), (3, 1)] if actual[2] == "~~" else [(1, 3)]
    return any(fnmatchcase(actual[a], wanted[1]) and fnmatchcase(actual[b], wanted[3]) for a, b in orders)


def select(selector: str, parameters: Sequence[Parameter]) -> list[int]:
    """The positions of the parameters that the selector covers. Covering none is an error."""
    if chosen := [index for index, parameter in enumerate(parameters) if matches(selector, parameter)]:
        return chosen
    words = {*CLASSES, *(p.name for p in parameters), *(p.label for p in parameters if p.label)} - {selector}
    raise InputError(f"The selector '{selector}' matches no parameter of the model. {suggest(selector, words)}")


def kind_by_operator(name: str) -> str:
    found = _NAME.fullmatch(name)
    assert found is not None
    if found[2] == "~~":
        return "variance" if found[1] == found[3] else "covariance"
    return KINDS[found[2]]
