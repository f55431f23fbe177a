"""A target precision: add replications to a condition in blocks, until its Monte Carlo error is small enough."""

from collections.abc import Mapping, Sequence

import pandas as pd

from simstudy.analysis.measures import find_measure
from simstudy.analysis.tables import View
from simstudy.sem.validation import InputError
from simstudy.study.config import Shard
from simstudy.study.design import Condition, Study
from simstudy.study.manifest import Manifest, Union
from simstudy.study.meaning import describe, digest
from simstudy.study.reading import Reader
from simstudy.study.store import Store


def check(study: Study) -> None:
    if study.precision:
        find_measure(study.precision.measure)


def first_round(study: Study, stored: Sequence[Manifest]) -> dict[Condition, int]:
    """Each condition's replications. A resumed run goes on from the block that it had reached."""
    if not study.precision:
        return dict.fromkeys(study.conditions, study.replications)
    before = Union.of(stored).cells
    return {
        condition: min(
            study.replications, max([study.precision.block, *(before[c.key][2] for c in cells if c.key in before)])
        )
        for condition, cells in study.conditions.items()
    }


def share(study: Study, shard: Shard) -> tuple[list[Condition], Shard]:
    """A shard's conditions, and its part of their replications. Only a whole condition can tell when to stop."""
    if not study.precision:
        return list(study.conditions), shard
    ordered = sorted(study.conditions, key=lambda condition: digest(condition.levels))
    return ordered[shard.number - 1 :: shard.total], Shard()


def next_round(study: Study, planned: Mapping[Condition, int], store: Store, notes: list[str]) -> dict[Condition, int]:
    """New counts for the conditions that need more. When none can have more, `notes` gets those that fell short."""
    if not study.precision or not planned:
        return {}
    goal, reader = study.precision, Reader(store)
    rows = View(measures=goal.measure, targets=goal.targets).rows(reader.results())
    if rows.empty:
        raise InputError(f"precision: the measure '{goal.measure}' is not defined for these methods and targets.")
    # A method that never converges has no error to reduce. One usable fit gives an unknown error, which is too large.
    rows = rows[rows["method"].isin({cell.label for cell in study.cells}) & (rows["n_used"] > 0)]
    loose = _levels(rows[~(rows["mcse"] <= goal.mcse)], reader.factors)
    short = []
    for condition in planned:
        fits = reader.fits[reader.cells == study.conditions[condition][0].key]
        if _levels(fits.head(1), reader.factors) & loose:
            short.append(condition)
    more = {c: min(planned[c] + goal.block, study.replications) for c in short if planned[c] < study.replications}
    if not more:
        notes += [
            f"At {describe(condition.levels)}, the Monte Carlo error of {goal.measure} is still above {goal.mcse:g} "
            f"at the limit of {study.replications:,} replications."
            for condition in short
        ]
    return more


def _levels(table: pd.DataFrame, factors: Sequence[str]) -> set[tuple]:
    return set(table[list(factors)].itertuples(index=False, name=None))
