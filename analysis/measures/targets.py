"""Targets: the parameters, or sets of them, that a measure describes."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

import numpy as np

from simstudy.analysis.measures.replications import Replications
from simstudy.sem.syntax.selectors import Parameter, matches

BY_TRUTH: dict[str, Callable[[Replications], np.ndarray]] = {
    "zero": lambda replications: replications.truth == 0,
    "nonzero": lambda replications: np.abs(replications.truth) > 0,
}
SETS: dict[str, Callable[[Replications], np.ndarray]] = {
    "penalized": lambda replications: replications.penalized,
    "zero": lambda replications: replications.penalized & BY_TRUTH["zero"](replications),
    "nonzero": lambda replications: replications.penalized & BY_TRUTH["nonzero"](replications),
    "unpenalized": lambda replications: ~replications.penalized,
    "all": lambda replications: np.ones(len(replications.parameters), dtype=bool),
}
NAMED_SETS = ("penalized", "zero", "nonzero", "sizes", "unpenalized")
DEFAULT_TARGETS = (*NAMED_SETS, "each(all)")
WHOLE_MODEL = "model"  # the target of the measures that describe a fit, and no parameter
_EACH = re.compile(r"each\((.+)\)")
_SIZE = re.compile(r"nonzero\((\d+\.?\d*(?:e[+-]?\d+)?|\.\d+)\)")


class Targets:
    """The targets that one method has in one condition. `names` lists the sets, and then the single parameters.

    `sets` is a 0/1 matrix of shape (parameter, set), and `candidates` the part of it that measures of selection count.
    `singles` holds the positions of the single parameters.
    """

    def __init__(self, replications: Replications, wanted: Sequence[str]) -> None:
        sets: dict[str, np.ndarray] = {}
        singles: dict[str, int] = {}
        self.found: set[str] = set()
        self._counted = np.zeros(len(replications.parameters), dtype=bool)
        for text in wanted:
            counted = candidates(each[1] if (each := _EACH.fullmatch(text)) else text, replications)
            for name, members in _expand(text, replications):
                self.found.add(text)
                if isinstance(members, int):
                    singles[name] = members
                    self._counted[members] |= counted[members]
                else:
                    sets[name] = members
        self.parameters = replications.parameters
        self.names = np.array([*sets, *singles], dtype=object)
        self.sets, self.candidates = (
            np.array(masks, dtype=float).reshape(len(sets), len(replications.parameters)).T
            for masks in (list(sets.values()), [candidates(name, replications) for name in sets])
        )
        self.singles = np.array(list(singles.values()), dtype=int)

    def totals(self, terms: np.ndarray) -> np.ndarray:
        """The sums of `terms` over each target's parameters: (..., parameter) → (..., target)."""
        return np.concatenate([terms @ self.sets, terms[..., self.singles]], axis=-1)

    def candidate_totals(self, terms: np.ndarray) -> np.ndarray:
        """The same sums as `totals`, over only the parameters that measures of selection count."""
        return np.concatenate([terms @ self.candidates, (terms * self._counted)[..., self.singles]], axis=-1)

    def members(self, position: int) -> set[str]:
        count = self.sets.shape[1]
        chosen = np.flatnonzero(self.sets[:, position]) if position < count else [self.singles[position - count]]
        return {target_name(self.parameters[j]) for j in chosen}


def target_name(parameter: Parameter) -> str:
    """A parameter's name, with its group. One defined by := keeps that sign if a set has the same name."""
    return f"{parameter.key}:=" if parameter.key in (*SETS, "sizes", WHOLE_MODEL) else parameter.key


def stands_for_several(text: str) -> bool:
    return text == "sizes" or bool(_EACH.fullmatch(text))


def members(text: str, replications: Replications) -> np.ndarray:
    """A mask of the parameters that a name, a named set or a selector covers. ` & ` takes an intersection."""
    if (named := _named(text, replications.parameters)).any():
        return named
    if " & " in text:
        parts = [part.strip() for part in text.split(" & ")]
        if (by_truth := next((part for part in parts if part in BY_TRUTH), None)) is None:
            return np.logical_and.reduce([members(part, replications) for part in parts])
        parts.remove(by_truth)
        return candidates(" & ".join(parts), replications) & BY_TRUTH[by_truth](replications)
    if text in SETS:
        return SETS[text](replications)
    if size := _SIZE.fullmatch(text):
        return SETS["nonzero"](replications) & (_sizes(replications) == float(f"{float(size[1]):.3g}"))
    return _selected(text, replications.parameters)


def candidates(text: str, replications: Replications) -> np.ndarray:
    """A mask of the members that can be selected: the penalized ones, or all of a selector's if none is penalized."""
    chosen = members(text, replications)
    return chosen & replications.penalized if text in SETS or (chosen & replications.penalized).any() else chosen


def _expand(text: str, replications: Replications) -> Iterator[tuple[str, np.ndarray | int]]:
    """The name of each target that `text` stands for, with a set's mask or a single parameter's position."""
    if each := _EACH.fullmatch(text):
        yield from (
            (target_name(replications.parameters[j]), int(j)) for j in np.flatnonzero(members(each[1], replications))
        )
    elif text == "sizes":
        nonzero, sizes = SETS["nonzero"](replications), _sizes(replications)
        yield from ((f"nonzero({size:g})", nonzero & (sizes == size)) for size in np.unique(sizes[nonzero]))
    elif (named := _named(text, replications.parameters)).any():
        yield text, int(named.argmax())
    elif (chosen := members(text, replications)).any():
        yield text, chosen


def _sizes(replications: Replications) -> np.ndarray:
    """Each parameter's |true value|, to three significant digits."""
    return np.array([float(f"{size:.3g}") for size in np.abs(replications.truth)])


@lru_cache(maxsize=1024)
def _named(text: str, parameters: tuple[Parameter, ...]) -> np.ndarray:
    return np.array([target_name(parameter) == text for parameter in parameters], dtype=bool)


@lru_cache(maxsize=1024)
def _selected(selector: str, parameters: tuple[Parameter, ...]) -> np.ndarray:
    return np.array([matches(selector, parameter) for parameter in parameters], dtype=bool)
