"""The long table of measures, computed one method and condition at a time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from simstudy.analysis.measures.jackknife import JackknifeEstimate
from simstudy.analysis.measures.registry import find_measure, measure_names
from simstudy.analysis.measures.replications import Replications
from simstudy.analysis.measures.rules import OWN_RULE, parse_rule
from simstudy.analysis.measures.selection import Selection
from simstudy.analysis.measures.targets import (
    DEFAULT_TARGETS,
    SETS,
    WHOLE_MODEL,
    Targets,
    stands_for_several,
    target_name,
)
from simstudy.errors import InputError, suggest
from simstudy.sem.syntax.selectors import CLASSES

if TYPE_CHECKING:
    from simstudy.analysis.results import Results

Choice = str | Iterable[str] | None


class MeasureResult(NamedTuple):
    """One measure's values for the targets `names`, for one method in one condition.

    `asked` is the rule as it was requested, which may be 'default', and `rule` the one that was applied.
    """

    measure: str
    asked: str
    rule: str
    names: np.ndarray
    estimate: JackknifeEstimate


@dataclass(frozen=True)
class Request:
    """The measures, targets and selection rules that a summary is asked for."""

    measures: tuple[str, ...]
    targets: tuple[str, ...]
    rules: tuple[str, ...]

    @classmethod
    def parse(cls, measures: Choice, targets: Choice, rules: Choice) -> Request:
        request = cls(
            chosen_names(measures, measure_names()),
            chosen_names(targets, DEFAULT_TARGETS),
            chosen_names(rules, (OWN_RULE,)),
        )
        for measure in request.measures:
            find_measure(measure)
        for rule in set(request.rules) - {OWN_RULE}:
            parse_rule(rule)
        return request

    def evaluate(self, replications: Replications, targets: Targets) -> Iterator[MeasureResult]:
        own = replications.lookup.results.default_rule(replications.method)
        rules = {asked: own if asked == OWN_RULE else asked for asked in self.rules}
        selections: dict[str, Selection] = {}
        for name in self.measures:
            measure = find_measure(name)
            if measure.scope == "fit":
                yield MeasureResult(name, "", "", np.array([WHOLE_MODEL], dtype=object), measure.compute(replications))
            elif measure.scope == "parameters":
                yield _on_targets(name, "", "", targets, measure.compute(replications, targets))
            else:
                for asked, rule in rules.items():
                    if rule not in selections:
                        selections[rule] = Selection(replications, targets, parse_rule(rule))
                    yield _on_targets(name, asked, rule, targets, measure.compute(selections[rule]))


class LongTable:
    """Collects blocks of rows, each for one method in one condition, and adds their factors and method as columns."""

    def __init__(self, results: Results, text: Sequence[str], numbers: Sequence[str]) -> None:
        self.results, self.text = results, text
        self.fits: list[np.ndarray] = [np.zeros(0, dtype=int)]
        self.columns: dict[str, list[np.ndarray]] = {name: [np.zeros(0, dtype=object)] for name in text}
        self.columns |= {name: [np.zeros(0, dtype=int if name == "n_used" else float)] for name in numbers}

    def add(self, replications: Replications, size: int, **values: Any) -> None:
        self.fits.append(np.full(size, replications.fits[0]))
        for name, blocks in self.columns.items():
            block = np.empty(size, dtype=blocks[0].dtype)
            block[:] = values[name]
            blocks.append(block)

    def frame(self) -> pd.DataFrame:
        keys = self.results.fits[[*self.results.factors, "method"]].take(np.concatenate(self.fits))
        columns = {name: np.concatenate(blocks) for name, blocks in self.columns.items()}
        return keys.reset_index(drop=True).assign(**columns).astype(dict.fromkeys(self.text, str))


class TargetCheck:
    """Refuses a target that no method has in any condition, as it is most likely misspelt. Named sets may be empty."""

    def __init__(self, wanted: Sequence[str]) -> None:
        self.wanted = wanted
        self.unseen = set(wanted) - {*SETS, *DEFAULT_TARGETS, WHOLE_MODEL}
        self.words: set[str] = set()

    def targets(self, replications: Replications) -> Targets:
        targets = Targets(replications, self.wanted)
        self.unseen -= targets.found
        if self.unseen:
            self.words |= {word for p in replications.parameters for word in (target_name(p), p.label) if word}
        return targets

    def finish(self) -> None:
        if self.unseen and self.words:
            text = min(self.unseen)
            choices = {*self.words, *SETS, *CLASSES, "sizes"} - {text}
            raise InputError(f"The target '{text}' matches no stored parameter. {suggest(text, choices)}")


def chosen_names(choice: Choice, default: Sequence[str]) -> tuple[str, ...]:
    """The distinct names in a user's choice of one or several, or `default` if there are none."""
    words = [choice] if isinstance(choice, str) else [] if choice is None else list(choice)
    return tuple(dict.fromkeys(word.strip() for word in words or default))


def summarize(results: Results, request: Request, common: bool, admissible: bool) -> pd.DataFrame:
    table = LongTable(results, ("rule", "target", "measure"), ("value", "mcse", "n_used"))
    check = TargetCheck(request.targets)
    for by_method in results.conditions(common, admissible):
        while by_method:  # each caches its matrices, so it is released once used
            replications = by_method.pop(0)
            done = set()
            for result in request.evaluate(replications, check.targets(replications)):
                if (result.measure, result.rule) not in done:
                    _add(table, replications, result, request)
                done.add((result.measure, result.rule))
    check.finish()
    return table.frame()


def _add(table: LongTable, replications: Replications, result: MeasureResult, request: Request) -> None:
    """Add a measure's rows to the table, for the targets to which it applies.

    If there is no fit to use, every target gets a row with n_used 0.
    """
    measure, estimate = find_measure(result.measure), result.estimate
    keys = {"rule": result.rule, "measure": result.measure}
    if not replications.used.any() and not measure.all_fits:
        known = replications.parameters or measure.scope == "fit"
        names = result.names if known else [text for text in request.targets if not stands_for_several(text)]
        table.add(replications, len(names), **keys, target=names, value=np.nan, mcse=np.nan, n_used=0)
    elif (keep := (n := estimate.n_used) > 0).any():
        mcse = estimate.mcse[keep] * (np.sqrt(1 - 1 / n[keep]) if measure.is_share else 1)
        value = estimate.value[keep]
        table.add(replications, len(value), **keys, target=result.names[keep], value=value, mcse=mcse, n_used=n[keep])


def _on_targets(measure: str, asked: str, rule: str, targets: Targets, estimate: JackknifeEstimate) -> MeasureResult:
    """The estimate with its targets' names. A measure of sets alone has fewer columns, and the sets come first."""
    return MeasureResult(measure, asked, rule, targets.names[: len(estimate.value)], estimate)
