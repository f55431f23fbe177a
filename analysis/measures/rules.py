"""Selection rules, which say from stored estimates whether a fit found a parameter to be non-zero."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from simstudy.analysis.measures.replications import Cell
from simstudy.errors import InputError, listing, suggest
from simstudy.methods.record import HDI_LEVELS

OWN_RULE = "default"


@dataclass(frozen=True)
class Kind:
    """A parameter is selected if its `score` is above the `cutoff` for the rule's number. NaN is undecided."""

    score: Callable[[Cell], np.ndarray]
    words: str
    default: float | None = None
    cutoff: Callable[[float], float] = float
    is_probability: bool = False


def _magnitude(cell: Cell) -> np.ndarray:
    return np.abs(cell["estimate"])


def _z(cell: Cell) -> np.ndarray:
    se = cell.or_zero("se")
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where((se == 0) & (cell["estimate"] == 0), 0.0, _magnitude(cell) / se)


def _equal_tailed_level(cell: Cell) -> np.ndarray:
    """The highest level at which the equal-tailed interval excludes 0."""
    return np.abs(2 * cell["p_positive"] - 1)


def _distance_from_zero(cell: Cell) -> np.ndarray:
    return np.maximum(cell.or_zero("lower"), -cell.or_zero("upper"))


KINDS = {
    "nonzero": Kind(_magnitude, "the estimate is not 0"),
    "threshold": Kind(lambda cell: np.abs(cell["standardized"]), "|standardized estimate| > {:g}", 0.1),
    "raw_threshold": Kind(_magnitude, "|estimate| > {:g}", 0.1),
    "wald": Kind(_z, "Wald p < {:g}", 0.05, lambda alpha: -NormalDist().inv_cdf(alpha / 2), True),
    "limits": Kind(_distance_from_zero, "the method's own interval excludes 0"),
    "interval": Kind(
        _equal_tailed_level, "the {:g} equal-tailed interval excludes 0", 0.95, lambda level: level + 1e-9, True
    ),
    "hdi": Kind(
        lambda cell: cell["hdi_level"], "the {:g} highest-density interval excludes 0", 0.95, lambda x: x - 1e-6, True
    ),
    "inclusion": Kind(lambda cell: cell["inclusion"], "inclusion probability > {:g}", 0.5, is_probability=True),
}


@dataclass(frozen=True)
class Rule:
    name: str
    kind: Kind
    number: float | None

    @property
    def words(self) -> str:
        return self.kind.words.format(self.number)

    def select(self, cell: Cell) -> np.ndarray:
        """1 or 0 for each used fit and parameter, and NaN where the rule cannot tell."""
        score = self.kind.score(cell)
        cutoff = 0.0 if self.number is None else self.kind.cutoff(self.number)
        return np.where(np.isnan(score), np.nan, score > cutoff)


def parse_rule(text: str) -> Rule:
    """A rule from text such as `wald` or `threshold(0.15)`."""
    found = re.fullmatch(r"\s*(\w+)\s*(?:\((.*)\))?\s*", text)
    if not found or found[1] not in KINDS:
        raise InputError(f"Unknown rule '{text}'. {suggest(text.partition('(')[0], [*KINDS, OWN_RULE])}")
    name, kind = found[1], KINDS[found[1]]
    return Rule(text.strip(), kind, kind.default if found[2] is None else _number(name, found[2]))


def _number(name: str, text: str) -> float:
    kind = KINDS[name]
    if kind.default is None:
        raise InputError(f"The rule '{name}' takes no number.")
    try:
        number = float(text)
    except ValueError:
        raise InputError(f"The rule '{name}' takes a number, as in {name}({kind.default}), not '{text}'.") from None
    if kind.is_probability and not 0 < number < 1:
        raise InputError(f"The rule '{name}' takes a number between 0 and 1, not {text}.")
    if not 0 <= number < np.inf:
        raise InputError(f"The rule '{name}' takes a finite number that is not negative, not {text}.")
    if name == "hdi" and number not in HDI_LEVELS:
        raise InputError(f"Highest-density intervals are stored at the levels {listing(HDI_LEVELS)}, not at {text}.")
    return number
