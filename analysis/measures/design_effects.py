"""How much of the variance in a measure, over methods and conditions, each factor and interaction explains."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
lazy from scipy import sparse

from simstudy.analysis.measures.jackknife import JackknifeEstimate
from simstudy.analysis.measures.registry import find_measure
from simstudy.analysis.measures.replications import Replications
from simstudy.analysis.measures.summary import Request, TargetCheck
from simstudy.analysis.measures.targets import FALLBACK_TARGETS
from simstudy.errors import InputError

if TYPE_CHECKING:
    from simstudy.analysis.results import Results

REST = "(rest)"
_BLOCKS = 20  # of replications, which the jackknife leaves out in turn
_ALL_ORDERS = 7  # with more factors than this, only the interactions of two are given by default
_MAX_SWEEPS = 2_000
_COLUMNS = ("measure", "rule", "target", "effect", "order", "share", "mcse", "eta_squared")


class _Cell(NamedTuple):
    """One method's value of a measure in one condition."""

    fit: int  # the position of one of its fits
    values: np.ndarray  # (1 + block,): from all replications, and then from all but each block
    variance: float  # of the measure between its replications


def design_effects(
    results: Results, request: Request, order: int | None, own_targets: bool, common: bool, admissible: bool
) -> pd.DataFrame:
    """The table of `Results.design_effects`. With `own_targets`, each measure describes only its usual set."""
    if order is not None and (isinstance(order, bool) or not isinstance(order, int) or order < 1):
        raise InputError(f"The order of the interactions is a whole number from 1, and not {order!r}.")
    blocks = min(_BLOCKS, results.fits["replication"].nunique())
    cells: dict[tuple[str, str, str], list[_Cell]] = {}
    check = TargetCheck(request.targets)
    for by_method in results.conditions(common, admissible):
        while by_method:  # each caches its matrices, so it is released once used
            replications = by_method.pop(0)
            for result in request.evaluate(replications, check.targets(replications)):
                for target, cell in zip(result.names, _cells(replications, result.estimate, blocks), strict=True):
                    if np.isfinite(cell.values[0]):
                        cells.setdefault((result.measure, result.asked, target), []).append(cell)
    check.finish()
    scored = {(measure, target) for measure, _, target in cells}
    rows = []
    for (measure, rule, target), found in cells.items():
        usual = (own for own in (find_measure(measure).target, *FALLBACK_TARGETS) if (measure, own) in scored)
        if not own_targets or target == next(usual, None):
            rows += [(measure, rule, target, *row) for row in _effects(results, found, order)]
    return pd.DataFrame(rows, columns=_COLUMNS)


def _cells(replications: Replications, estimate: JackknifeEstimate, blocks: int) -> Iterator[_Cell]:
    """Yield a cell for each target. Methods and conditions share samples, so a block is the same numbers in all."""
    fits = replications.fits if len(estimate.used) == len(replications.fits) else replications.fits[replications.used]
    members = np.arange(blocks)[:, None] == replications.lookup.replication[fits] % blocks
    n = estimate.n_used
    with np.errstate(all="ignore"):
        shifts = np.nan_to_num(np.where(estimate.used, estimate.values[1:] - estimate.value, 0.0))
        shifts -= estimate.used * shifts.sum(axis=0) / n
        without = estimate.value + members @ shifts * (n - 1) / (n - members.astype(float) @ estimate.used)
    columns = np.vstack([estimate.value, without]).T
    return (_Cell(replications.fits[0], *cell) for cell in zip(columns, n * estimate.mcse**2, strict=True))


def _effects(results: Results, cells: Sequence[_Cell], order: int | None) -> list[tuple[Any, ...]]:
    """A row (effect, order, share, its error, η²) for each effect, from the largest down, and one for what is left.

    An effect's sum of squares is of type II: what it adds to all the effects that do not contain it. Each cell counts
    once. η² has the variance between the replications of a cell in its denominator too.
    """
    keys = results.fits[["method", *results.factors]].take([cell.fit for cell in cells])
    design = _Design(keys.loc[:, keys.nunique(dropna=False) > 1], np.array([cell.values for cell in cells]))
    total, factors = design.residual_squares([()]), design.factors
    if not factors or total[0] <= 1e-24 * (design.values[:, 0] ** 2).sum():
        return []
    order = order or (len(factors) if len(factors) <= _ALL_ORDERS else 2)
    squares = {}
    for effect in (effect for size in range(1, order + 1) for effect in combinations(factors, size)):
        others = [tuple(name for name in factors if name != left_out) for left_out in effect]
        squares[effect] = np.maximum(design.residual_squares(others) - design.residual_squares([*others, effect]), 0)
    named = [(" × ".join(effect), len(effect), own) for effect, own in squares.items()]
    named.sort(key=lambda row: -row[2][0])
    if abs((rest := total - sum(squares.values()))[0]) > 1e-8 * total[0]:
        named.append((REST, 0, rest))
    whole = total[0] + sum(cell.variance for cell in cells)
    return [(name, size, own[0] / total[0], _error(own[1:] / total[1:]), own[0] / whole) for name, size, own in named]


def _error(left_out: np.ndarray) -> float:
    return float(np.sqrt((len(left_out) - 1) * left_out.var())) if len(left_out) > 1 else np.nan


class _Design:
    """Least squares on the indicators of factors' levels, for each column of `values` (cell, column)."""

    def __init__(self, levels: pd.DataFrame, values: np.ndarray) -> None:
        self.factors, self.values = tuple(levels.columns), values
        self._codes = {name: pd.factorize(levels[name], use_na_sentinel=False)[0] for name in self.factors}
        self._bases: dict[tuple[str, ...], Any] = {}

    def residual_squares(self, terms: Sequence[tuple[str, ...]]) -> np.ndarray:
        """The residual sum of squares when each term's combinations of levels have their own means.

        The means of each term are taken out in turn. In a crossed design one sweep is exact, and others take more.
        """
        residuals = self.values - self.values.mean(axis=0)
        before = total = (residuals**2).sum(axis=0)
        for _ in range(_MAX_SWEEPS):
            for basis in map(self._basis, terms):
                residuals = residuals - basis @ (basis.T @ residuals)
            after = (residuals**2).sum(axis=0)
            if before[0] - after[0] <= 1e-14 * total[0]:
                break
            before = after
        return after

    def _basis(self, term: tuple[str, ...]) -> Any:
        """The orthonormal indicators (cell, combination) of a term's combinations of levels."""
        if term not in self._bases:
            codes = np.zeros(len(self.values), dtype=int)
            for name in term:
                codes = pd.factorize(codes * len(codes) + self._codes[name])[0]
            self._bases[term] = sparse.csr_array((np.bincount(codes)[codes] ** -0.5, (np.arange(len(codes)), codes)))
        return self._bases[term]
