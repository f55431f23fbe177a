"""Differences between methods on the same samples. What the samples share cancels, so the error is smaller."""

from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
lazy from scipy.special import stdtrit

from simstudy.analysis.measures.registry import find_measure
from simstudy.analysis.measures.replications import Replications
from simstudy.analysis.measures.summary import LongTable, Request, TargetCheck
from simstudy.analysis.measures.targets import Targets
from simstudy.errors import InputError, suggest

if TYPE_CHECKING:
    from simstudy.analysis.results import Results


def differences(
    results: Results, request: Request, versus: str | None, level: float, common: bool, admissible: bool
) -> pd.DataFrame:
    if versus is not None and versus not in results.methods:
        raise InputError(f"The study has no method '{versus}'. {suggest(versus, results.methods)}")
    if len(results.methods) < 2:
        raise InputError("A paired difference needs two methods, and the study has one.")
    if not 0 < level < 1:
        raise InputError(f"The level of an interval lies between 0 and 1, not at {level}.")
    table = LongTable(results, ("versus", "rule", "target", "measure"), ("value", "mcse", "n_used"))
    check = TargetCheck(request.targets)
    for by_method in results.conditions(common, admissible):
        targets = {replications: check.targets(replications) for replications in by_method}
        for first, second in combinations(by_method, 2):
            replications, other = (first, second) if second.method == versus else (second, first)
            if versus in (None, other.method):
                _add_pair(table, request, replications, other, targets[replications], targets[other])
    check.finish()
    frame = table.frame()
    margin = stdtrit(frame["n_used"].to_numpy() - 1, (1 + level) / 2) * frame["mcse"]
    return frame.assign(lower=frame["value"] - margin, upper=frame["value"] + margin)


def _add_pair(
    table: LongTable, request: Request, replications: Replications, other: Replications, mine: Targets, theirs: Targets
) -> None:
    """Add the rows of one method minus another, for the targets that hold the same parameters under both."""
    paired, other_paired = replications.paired_with(other), other.paired_with(replications)
    if replications.lookup.is_drawn:  # the sets then have a row for each fit that is used
        mine, theirs = Targets(paired, request.targets), Targets(other_paired, request.targets)
    position = {name: j for j, name in enumerate(theirs.names)}
    shared = [(i, position[name]) for i, name in enumerate(mine.names) if name in position]
    shared = [(i, j) for i, j in shared if mine.members(i) == theirs.members(j)]
    for a, b in zip(request.evaluate(paired, mine), request.evaluate(other_paired, theirs), strict=True):
        columns = [(0, 0)] if find_measure(a.measure).scope == "fit" else [c for c in shared if c[0] < len(a.names)]
        left, right = [i for i, _ in columns], [j for _, j in columns]
        difference = a.estimate.take(left).minus(b.estimate.take(right))
        keep = np.isfinite(difference.value) | (not paired.used.any())
        table.add(
            replications, int(keep.sum()), versus=other.method, rule=a.asked, target=a.names[left][keep],
            measure=a.measure, value=difference.value[keep], mcse=difference.mcse[keep], n_used=difference.n_used[keep],
        )  # fmt: skip
