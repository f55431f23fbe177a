"""Selection rules, which say from stored estimates whether a fit found a parameter to be non-zero."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from simstudy.analysis.measures.replications import Replications
from simstudy.errors import InputError, listing, suggest
from simstudy.methods.record import HDI_LEVELS

OWN_RULE = "default"


@dataclass(frozen=True)
class RuleKind:
    """A rule without its number. It selects a parameter whose `score` is above `cutoff(number)`.

    Scores have the shape (used fit, parameter), and NaN leaves a parameter undecided.
    """

    score: Callable[[Replications], np.ndarray]
    words: str
    default: float | None = None
    cutoff: Callable[[float], float] = float
    is_probability: bool = False


def _magnitude(replications: Replications) -> np.ndarray:
    return np.abs(replications["estimate"])


def _z(replications: Replications) -> np.ndarray:
    """The Wald statistic |estimate| / SE, and 0 for a parameter that was removed."""
    se = replications.zero_if_removed("se")
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where((se == 0) & (replications["estimate"] == 0), 0.0, _magnitude(replications) / se)


def _equal_tailed_level(replications: Replications) -> np.ndarray:
    """|2·P(θ > 0) − 1|, the highest level at which the equal-tailed interval excludes 0."""
    return np.abs(2 * replications["p_positive"] - 1)


def _distance_from_zero(replications: Replications) -> np.ndarray:
    """max(lower, −upper), which is positive if the interval excludes 0."""
    return np.maximum(replications.zero_if_removed("lower"), -replications.zero_if_removed("upper"))


RULE_KINDS = {
    "nonzero": RuleKind(_magnitude, "the estimate is not 0"),
    "threshold": RuleKind(
        lambda replications: np.abs(replications["standardized"]), "|standardized estimate| > {:g}", 0.1
    ),
    "raw_threshold": RuleKind(_magnitude, "|estimate| > {:g}", 0.1),
    "wald": RuleKind(_z, "Wald p < {:g}", 0.05, lambda alpha: -NormalDist().inv_cdf(alpha / 2), True),
    "limits": RuleKind(_distance_from_zero, "the method's own interval excludes 0"),
    "interval": RuleKind(
        _equal_tailed_level, "the {:g} equal-tailed interval excludes 0", 0.95, lambda level: level + 1e-9, True
    ),
    "hdi": RuleKind(
        lambda replications: replications["hdi_level"],
        "the {:g} highest-density interval excludes 0",
        0.95,
        lambda x: x - 1e-6,
        True,
    ),
    "inclusion": RuleKind(
        lambda replications: replications["inclusion"], "inclusion probability > {:g}", 0.5, is_probability=True
    ),
}


@dataclass(frozen=True)
class Rule:
    name: str
    kind: RuleKind
    number: float | None

    @property
    def words(self) -> str:
        return self.kind.words.format(self.number)

    def select(self, replications: Replications) -> np.ndarray:
        """1 where a parameter is selected, 0 where not, NaN where undecided. Shape (used fit, parameter)."""
        score = self.kind.score(replications)
        cutoff = 0.0 if self.number is None else self.kind.cutoff(self.number)
        return np.where(np.isnan(score), np.nan, score > cutoff)


def parse_rule(text: str) -> Rule:
    """A rule from text such as `wald` or `threshold(0.15)`."""
    found = re.fullmatch(r"\s*(\w+)\s*(?:\((.*)\))?\s*", text)
    if not found or found[1] not in RULE_KINDS:
        raise InputError(f"Unknown rule '{text}'. {suggest(text.partition('(')[0], [*RULE_KINDS, OWN_RULE])}")
    name, kind = found[1], RULE_KINDS[found[1]]
    return Rule(text.strip(), kind, kind.default if found[2] is None else _number(name, found[2]))


def _number(name: str, text: str) -> float:
    kind = RULE_KINDS[name]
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
