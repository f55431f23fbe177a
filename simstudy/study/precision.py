"""A target precision: add replications to a condition in blocks, until its Monte Carlo error is small enough."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from simstudy.analysis.measures.registry import find_measure, measure_expression
from simstudy.analysis.reports.tables import View
from simstudy.analysis.results import Results
from simstudy.errors import InputError
from simstudy.study.canonical import describe, digest
from simstudy.study.spec.config import Shard
from simstudy.study.spec.design import Condition, Study
from simstudy.study.store.chunks import FIT_TYPES
from simstudy.study.store.folder import Store
from simstudy.study.store.manifest import CombinedPlan
from simstudy.study.store.migrations import Manifest
from simstudy.study.store.reading import Reader
lazy from simstudy.sem.inference.indices import fit_indices

_Z = 1.959964  # of a 95% interval
# Besides the shares, these move only when a selection or a ranking does, and then by at most about 1.
_EVENT_MEASURES = ("fdr", "mcc", "auc", "model_size")


def check(study: Study) -> None:
    """Refuse a target precision whose measure is unknown, or reads a column that the study cannot have."""
    if not study.precision:
        return
    find_measure(study.precision.measure)
    expression = measure_expression(study.precision.measure)
    # A plugin may record anything, and a posterior's `criteria` add columns.
    if expression and not any(
        c.specification["code"] or c.specification["settings"].get("criteria") for c in study.cells
    ):
        columns = {*FIT_TYPES, *study.statistics, *(name for c in study.conditions for name in c.scenario.drawn)}
        factors = study.cells[0].condition.levels
        columns |= {*factors, *(f"diagnostic_{name}" for name in factors if name in columns)}
        expression.check_columns(columns | {*fit_indices(), "chisq.scaling.factor", "subsamples"})


def initial_replications(study: Study, stored: Sequence[Manifest]) -> dict[Condition, int]:
    """The replications to plan first for each condition. A resumed run goes on from the block that it had reached."""
    if not study.precision:
        return dict.fromkeys(study.conditions, study.replications)
    before = CombinedPlan.of(stored).cells
    return {
        condition: min(
            study.replications, max([study.precision.block, *(before[c.key][2] for c in cells if c.key in before)])
        )
        for condition, cells in study.conditions.items()
    }


def shard_conditions(study: Study, shard: Shard) -> tuple[list[Condition], Shard]:
    """The conditions that a shard computes, and the shard that it takes of their replications.

    With a target precision, shards divide the conditions, since the decision to stop needs all of a condition's fits.
    """
    if not study.precision:
        return list(study.conditions), shard
    ordered = sorted(study.conditions, key=lambda condition: digest(condition.levels))
    return ordered[shard.number - 1 :: shard.total], Shard()


def further_replications(
    study: Study, planned: Mapping[Condition, int], store: Store, notes: list[str]
) -> dict[Condition, int]:
    """The new number of replications for each condition whose Monte Carlo error is still too large.

    Once no condition can have more, `notes` gets a sentence for each that missed the target.
    """
    if not study.precision or not planned:
        return {}
    goal, reader = study.precision, Reader(store)
    rows = View(measures=goal.measure, targets=goal.targets).rows(results := reader.results())
    if rows.empty:
        raise InputError(f"precision: the measure '{goal.measure}' is not defined for these methods and targets.")
    # A method that never converges has no error to reduce. One usable fit gives an unknown error, which is too large.
    rows = rows[rows["method"].isin({cell.label for cell in study.cells}) & (rows["n_used"] > 0)]
    imprecise = _levels(rows[~(_monte_carlo_errors(rows, goal.measure, results) <= goal.mcse)], reader.factors)
    short = []
    for condition in planned:
        fits = reader.fits[reader.cells == reader.plan.aliases[study.conditions[condition][0].key]]
        if _levels(fits.head(1), reader.factors) & imprecise:
            short.append(condition)
    more = {c: min(planned[c] + goal.block, study.replications) for c in short if planned[c] < study.replications}
    if not more:
        notes += [
            f"At {describe(condition.levels)}, the Monte Carlo error of {goal.measure} is still above {goal.mcse:g} "
            f"at the limit of {study.replications:,} replications."
            for condition in short
        ]
    return more


def wilson_error(mcse: np.ndarray, n: np.ndarray, jump: np.ndarray | float = 1.0) -> np.ndarray:
    """The half-width of Wilson's interval over z: √(mcse² + (z·jump / 2n)²) / (1 + z²/n).

    For a rate p, mcse² = p(1 − p)/n and jump = 1. Unlike mcse, this is not 0 while no event has been seen.
    """
    return np.hypot(mcse, _Z * jump / (2 * n)) / (1 + _Z**2 / n)


def _monte_carlo_errors(rows: pd.DataFrame, measure: str, results: Results) -> np.ndarray:
    """Each row's Monte Carlo error, shape (rows,), raised where events not yet seen could make it larger."""
    mcse, n = rows["mcse"].to_numpy(), rows["n_used"].to_numpy()
    if find_measure(measure).is_share or measure in _EVENT_MEASURES:
        return np.maximum(mcse, wilson_error(mcse, n))
    # A lasso that has never selected a parameter gives it no variance. One selection might be the largest error yet.
    factors = list(results.factors)
    estimates = results.estimates[(results.fits["status"] == "ok").to_numpy()[results.estimates["fit"]]]
    errors = estimates[factors].assign(estimate=(estimates["estimate"] - estimates["truth"]).abs())
    largest = errors.groupby(factors, observed=True, as_index=False)["estimate"].max()
    jump = np.fmax(rows[factors].merge(largest, how="left")["estimate"].to_numpy(), 1.0)
    return np.where(mcse == 0, wilson_error(mcse, n, jump), mcse)


def _levels(table: pd.DataFrame, factors: Sequence[str]) -> set[tuple]:
    """The distinct combinations of factor levels in a table."""
    return set(table[list(factors)].itertuples(index=False, name=None))
