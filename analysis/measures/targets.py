"""Targets: the parameters, or sets of them, that a measure describes."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, reduce

import numpy as np

from simstudy.analysis.measures.jackknife import JackknifeEstimate, mean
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
USUAL_TARGETS = ("penalized", "zero", "nonzero", "unpenalized")  # each measure of parameters has one of these
FALLBACK_TARGETS = ("penalized", "unpenalized")  # for a measure whose usual set the study lacks
WHOLE_MODEL = "model"  # the target of the measures that describe a fit, and no parameter
_MAX_DRAWN_SIZES = 12  # more come from a continuous distribution, and each would be a set of a few estimates
_EACH = re.compile(r"each\((.+)\)")
_SIZE = re.compile(r"nonzero\((\d+\.?\d*(?:e[+-]?\d+)?|\.\d+)\)")


class Targets:
    """The targets that one method has in one condition. `names` lists the sets, and then the single parameters.

    `sets` is a 0/1 matrix of shape (parameter, set), and `candidates` the part of it that measures of selection count.
    Where the truth varies, a parameter is in a set in some fits only, and both have a leading axis for the used fits.
    `singles` holds the positions of the single parameters.
    """

    def __init__(self, replications: Replications, wanted: Sequence[str]) -> None:
        sets: dict[str, np.ndarray] = {}
        singles: dict[str, int] = {}
        self.wanted, self.parameters, self.found = tuple(wanted), replications.parameters, set[str]()
        shape = replications.penalized.shape
        self._alone, self._counted = np.zeros(shape, dtype=bool), np.zeros(shape, dtype=bool)
        for text in wanted:
            inner = each[1] if (each := _EACH.fullmatch(text)) else text
            for name, chosen in _expand(text, replications):
                self.found.add(text)
                (singles if isinstance(chosen, int) else sets)[name] = chosen  # type: ignore[assignment]
            if each or text in singles:
                self._alone |= members(inner, replications)
                self._counted |= candidates(inner, replications)
        self.names = np.array([*sets, *singles], dtype=object)
        self.sets, self.candidates = np.zeros((2, *shape, len(sets)))
        for position, (name, mask) in enumerate(sets.items()):
            self.sets[..., position], self.candidates[..., position] = mask, candidates(name, replications)
        self.singles = np.array(list(singles.values()), dtype=int)

    def totals(self, terms: np.ndarray) -> np.ndarray:
        """The sums of `terms` over each target's parameters: (used fit, parameter) → (used fit, target)."""
        singles = terms[..., self.singles] * self._alone[..., self.singles]
        return np.concatenate([_sums(terms, self.sets), singles], axis=-1)

    def candidate_totals(self, terms: np.ndarray) -> np.ndarray:
        """The same sums as `totals`, over only the parameters that measures of selection count."""
        return np.concatenate([self.candidate_sums(terms), (terms * self._counted)[..., self.singles]], axis=-1)

    def candidate_sums(self, terms: np.ndarray) -> np.ndarray:
        """The part of `candidate_totals` that is for the sets."""
        return _sums(terms, self.candidates)

    def mean_of(self, statistic: Callable[[np.ndarray], np.ndarray], values: np.ndarray) -> JackknifeEstimate:
        """Each target's mean of a statistic, such as a variance, that is taken over the fits for each parameter.

        `statistic` turns `values` (used fit, parameter) into terms of that shape whose column means are the statistic.
        """
        if self.sets.ndim == 2:
            return mean(statistic(values), self.totals)
        # A parameter's statistic is taken over just the fits in which it belongs to the target.
        within = [statistic(np.where(mask, values, np.nan)) for mask in np.moveaxis(self.sets, -1, 0)]
        parts = [mean(terms, lambda rows: rows.sum(axis=1, keepdims=True)) for terms in within]
        parts.append(mean(statistic(np.where(self._alone, values, np.nan)[:, self.singles])))
        return JackknifeEstimate(*map(np.hstack, zip(*parts, strict=True)))

    def mask(self, position: int) -> np.ndarray:
        """The parameters of the target at this position in `names`."""
        if position < (count := self.sets.shape[-1]):
            return self.sets[..., position] > 0
        return self._alone & (np.arange(len(self.parameters)) == self.singles[position - count])

    def members(self, position: int) -> set[str]:
        return {target_name(self.parameters[j]) for j in _positions(self.mask(position))}


def _sums(terms: np.ndarray, sets: np.ndarray) -> np.ndarray:
    return terms @ sets if sets.ndim == 2 else np.vecmat(terms, sets)


def _positions(mask: np.ndarray) -> np.ndarray:
    """The positions of the parameters that a mask covers in any fit."""
    return np.flatnonzero(np.atleast_2d(mask).any(axis=0))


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
            return reduce(np.logical_and, [members(part, replications) for part in parts])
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
            (target_name(replications.parameters[j]), int(j)) for j in _positions(members(each[1], replications))
        )
    elif text == "sizes":
        nonzero, sizes = SETS["nonzero"](replications), _sizes(replications)
        distinct = np.unique(sizes[nonzero])
        if not replications.truth_varies or len(distinct) <= _MAX_DRAWN_SIZES:
            yield from ((f"nonzero({size:g})", nonzero & (sizes == size)) for size in distinct)
    elif (named := _named(text, replications.parameters)).any():
        yield text, int(named.argmax())
    elif (chosen := members(text, replications)).any():
        yield text, chosen


def _sizes(replications: Replications) -> np.ndarray:
    """Each parameter's |true value|, to three significant digits."""
    distinct, places = np.unique(np.abs(replications.truth), return_inverse=True)
    return np.array([float(f"{size:.3g}") for size in distinct])[places]


@lru_cache(maxsize=1024)
def _named(text: str, parameters: tuple[Parameter, ...]) -> np.ndarray:
    return np.array([target_name(parameter) == text for parameter in parameters], dtype=bool)


@lru_cache(maxsize=1024)
def _selected(selector: str, parameters: tuple[Parameter, ...]) -> np.ndarray:
    return np.array([matches(selector, parameter) for parameter in parameters], dtype=bool)
