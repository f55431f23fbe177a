"""Targets: the parameters, or sets of them, that a measure describes."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

import numpy as np

from simstudy.analysis.measures.replications import Cell
from simstudy.sem.syntax.selectors import Parameter, matches

BY_TRUTH: dict[str, Callable[[Cell], np.ndarray]] = {
    "zero": lambda cell: cell.truth == 0,
    "nonzero": lambda cell: np.abs(cell.truth) > 0,
}
SETS: dict[str, Callable[[Cell], np.ndarray]] = {
    "penalized": lambda cell: cell.penalized,
    "zero": lambda cell: cell.penalized & BY_TRUTH["zero"](cell),
    "nonzero": lambda cell: cell.penalized & BY_TRUTH["nonzero"](cell),
    "unpenalized": lambda cell: ~cell.penalized,
    "all": lambda cell: np.ones(len(cell.parameters), dtype=bool),
}
NAMED_SETS = ("penalized", "zero", "nonzero", "sizes", "unpenalized")
DEFAULT_TARGETS = (*NAMED_SETS, "each(all)")
WHOLE_MODEL = "model"  # the target of the measures that describe a fit, and no parameter
_EACH = re.compile(r"each\((.+)\)")
_SIZE = re.compile(r"nonzero\((\d+\.?\d*(?:e[+-]?\d+)?|\.\d+)\)")


class Targets:
    """The targets that one cell has. `names` lists the sets, and then the single parameters.

    `candidates` is the part of `sets` that measures of selection count.
    """

    def __init__(self, cell: Cell, wanted: Sequence[str]) -> None:
        sets: dict[str, np.ndarray] = {}
        singles: dict[str, int] = {}
        self.found: set[str] = set()
        self._counted = np.zeros(len(cell.parameters), dtype=bool)
        for text in wanted:
            counted = candidates(each[1] if (each := _EACH.fullmatch(text)) else text, cell)
            for name, members in _expand(text, cell):
                self.found.add(text)
                if isinstance(members, int):
                    singles[name] = members
                    self._counted[members] |= counted[members]
                else:
                    sets[name] = members
        self.parameters = cell.parameters
        self.names = np.array([*sets, *singles], dtype=object)
        self.sets, self.candidates = (
            np.array(masks, dtype=float).reshape(len(sets), len(cell.parameters)).T
            for masks in (list(sets.values()), [candidates(name, cell) for name in sets])
        )
        self.singles = np.array(list(singles.values()), dtype=int)

    def totals(self, terms: np.ndarray) -> np.ndarray:
        """Sums over each target's parameters, which are on the last axis."""
        return np.concatenate([terms @ self.sets, terms[..., self.singles]], axis=-1)

    def candidate_totals(self, terms: np.ndarray) -> np.ndarray:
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


def members(text: str, cell: Cell) -> np.ndarray:
    """Which of the cell's parameters a named set or a selector covers. ` & ` takes an intersection."""
    if (named := _named(text, cell.parameters)).any():
        return named
    if " & " in text:
        parts = [part.strip() for part in text.split(" & ")]
        if (by_truth := next((part for part in parts if part in BY_TRUTH), None)) is None:
            return np.logical_and.reduce([members(part, cell) for part in parts])
        parts.remove(by_truth)
        return candidates(" & ".join(parts), cell) & BY_TRUTH[by_truth](cell)
    if text in SETS:
        return SETS[text](cell)
    if size := _SIZE.fullmatch(text):
        return SETS["nonzero"](cell) & (_sizes(cell) == float(f"{float(size[1]):.3g}"))
    return _selected(text, cell.parameters)


def candidates(text: str, cell: Cell) -> np.ndarray:
    """The members that can be selected: the penalized ones, or all that a selector covers if none of them is."""
    chosen = members(text, cell)
    return chosen & cell.penalized if text in SETS or (chosen & cell.penalized).any() else chosen


def _expand(text: str, cell: Cell) -> Iterator[tuple[str, np.ndarray | int]]:
    if each := _EACH.fullmatch(text):
        yield from ((target_name(cell.parameters[j]), int(j)) for j in np.flatnonzero(members(each[1], cell)))
    elif text == "sizes":
        nonzero, sizes = SETS["nonzero"](cell), _sizes(cell)
        yield from ((f"nonzero({size:g})", nonzero & (sizes == size)) for size in np.unique(sizes[nonzero]))
    elif (named := _named(text, cell.parameters)).any():
        yield text, int(named.argmax())
    elif (chosen := members(text, cell)).any():
        yield text, chosen


def _sizes(cell: Cell) -> np.ndarray:
    return np.array([float(f"{size:.3g}") for size in np.abs(cell.truth)])


@lru_cache(maxsize=1024)
def _named(text: str, parameters: tuple[Parameter, ...]) -> np.ndarray:
    return np.array([target_name(parameter) == text for parameter in parameters], dtype=bool)


@lru_cache(maxsize=1024)
def _selected(selector: str, parameters: tuple[Parameter, ...]) -> np.ndarray:
    return np.array([matches(selector, parameter) for parameter in parameters], dtype=bool)
