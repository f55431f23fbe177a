"""The tidy table of measures, computed one method and condition at a time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from simstudy.analysis.measures.definitions import DEFINITIONS, MEASURES, find_measure
from simstudy.analysis.measures.jackknife import Estimate
from simstudy.analysis.measures.replications import Cell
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


class Finding(NamedTuple):
    """One measure on each of a cell's targets. `asked` is the rule as requested, which may be 'default'."""

    measure: str
    asked: str
    rule: str
    names: np.ndarray
    estimate: Estimate


@dataclass(frozen=True)
class Request:
    measures: tuple[str, ...]
    targets: tuple[str, ...]
    rules: tuple[str, ...]

    @classmethod
    def parse(cls, measures: Choice, targets: Choice, rules: Choice) -> Request:
        request = cls(chosen(measures, MEASURES), chosen(targets, DEFAULT_TARGETS), chosen(rules, (OWN_RULE,)))
        for measure in request.measures:
            find_measure(measure)
        for rule in set(request.rules) - {OWN_RULE}:
            parse_rule(rule)
        return request

    def findings(self, cell: Cell, targets: Targets) -> Iterator[Finding]:
        own = cell.index.results.default_rule(cell.method)
        rules = {asked: own if asked == OWN_RULE else asked for asked in self.rules}
        selections: dict[str, Selection] = {}
        for name in self.measures:
            measure = DEFINITIONS[name]
            if measure.scope == "fit":
                yield Finding(name, "", "", np.array([WHOLE_MODEL], dtype=object), measure.compute(cell))
            elif measure.scope == "parameters":
                yield _on_targets(name, "", "", targets, measure.compute(cell, targets))
            else:
                for asked, rule in rules.items():
                    if rule not in selections:
                        selections[rule] = Selection(cell, targets, parse_rule(rule))
                    yield _on_targets(name, asked, rule, targets, measure.compute(selections[rule]))


class Tidy:
    """Collects blocks of rows, each for one cell, and gives them the cell's factors and method."""

    def __init__(self, results: Results, text: Sequence[str], numbers: Sequence[str]) -> None:
        self.results, self.text = results, text
        self.fits: list[np.ndarray] = [np.zeros(0, dtype=int)]
        self.columns: dict[str, list[np.ndarray]] = {name: [np.zeros(0, dtype=object)] for name in text}
        self.columns |= {name: [np.zeros(0, dtype=int if name == "n_used" else float)] for name in numbers}

    def add(self, cell: Cell, size: int, **values: Any) -> None:
        self.fits.append(np.full(size, cell.fits[0]))
        for name, blocks in self.columns.items():
            block = np.empty(size, dtype=blocks[0].dtype)
            block[:] = values[name]
            blocks.append(block)

    def frame(self) -> pd.DataFrame:
        keys = self.results.fits[[*self.results.factors, "method"]].take(np.concatenate(self.fits))
        columns = {name: np.concatenate(blocks) for name, blocks in self.columns.items()}
        return keys.reset_index(drop=True).assign(**columns).astype(dict.fromkeys(self.text, str))


class TargetCheck:
    """Refuses a target that no cell has, which is most likely misspelt. The named sets may be empty."""

    def __init__(self, wanted: Sequence[str]) -> None:
        self.wanted = wanted
        self.unseen = set(wanted) - {*SETS, *DEFAULT_TARGETS, WHOLE_MODEL}
        self.words: set[str] = set()

    def targets(self, cell: Cell) -> Targets:
        targets = Targets(cell, self.wanted)
        self.unseen -= targets.found
        if self.unseen:
            self.words |= {word for p in cell.parameters for word in (target_name(p), p.label) if word}
        return targets

    def finish(self) -> None:
        if self.unseen and self.words:
            text = min(self.unseen)
            choices = {*self.words, *SETS, *CLASSES, "sizes"} - {text}
            raise InputError(f"The target '{text}' matches no stored parameter. {suggest(text, choices)}")


def chosen(choice: Choice, default: Sequence[str]) -> tuple[str, ...]:
    words = [choice] if isinstance(choice, str) else [] if choice is None else list(choice)
    return tuple(dict.fromkeys(word.strip() for word in words or default))


def summarize(results: Results, request: Request, common: bool, admissible: bool) -> pd.DataFrame:
    table = Tidy(results, ("rule", "target", "measure"), ("value", "mcse", "n_used"))
    check = TargetCheck(request.targets)
    for cells in results.conditions(common, admissible):
        while cells:  # a cell keeps its matrices, so let go of it
            cell = cells.pop(0)
            done = set()
            for finding in request.findings(cell, check.targets(cell)):
                if (finding.measure, finding.rule) not in done:
                    _add(table, cell, finding, request)
                done.add((finding.measure, finding.rule))
    check.finish()
    return table.frame()


def _add(table: Tidy, cell: Cell, finding: Finding, request: Request) -> None:
    """A measure that does not apply gives no row. With no fit to use, every row is there and has n_used 0."""
    measure, estimate = DEFINITIONS[finding.measure], finding.estimate
    keys = {"rule": finding.rule, "measure": finding.measure}
    if not cell.used.any() and not measure.all_fits:
        known = cell.parameters or measure.scope == "fit"
        names = finding.names if known else [text for text in request.targets if not stands_for_several(text)]
        table.add(cell, len(names), **keys, target=names, value=np.nan, mcse=np.nan, n_used=0)
    elif (keep := (n := estimate.n_used) > 0).any():
        mcse = estimate.mcse[keep] * (np.sqrt(1 - 1 / n[keep]) if measure.is_share else 1)
        value = estimate.value[keep]
        table.add(cell, len(value), **keys, target=finding.names[keep], value=value, mcse=mcse, n_used=n[keep])


def _on_targets(measure: str, asked: str, rule: str, targets: Targets, estimate: Estimate) -> Finding:
    """A measure that describes only sets has fewer columns, and the sets come first."""
    return Finding(measure, asked, rule, targets.names[: len(estimate.value)], estimate)
