"""ROC curves: the true and false positive rates at every cutoff of a selection rule."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from simstudy.analysis.measures.jackknife import JackknifeEstimate, ratio
from simstudy.analysis.measures.rules import parse_rule
from simstudy.analysis.measures.summary import LongTable, TargetCheck
from simstudy.analysis.measures.targets import BY_TRUTH, candidates

if TYPE_CHECKING:
    from simstudy.analysis.results import Results

QUANTILES = np.linspace(0, 1, 51)


def roc_curves(results: Results, score: str, target: str, common: bool, admissible: bool) -> pd.DataFrame:
    """A table with an ROC curve for each method and condition.

    Each runs from (0, 0) to (1, 1). Its cutoffs are quantiles of the scores of both the real effects and the zeros.
    """
    kind = parse_rule(score).kind
    table = LongTable(results, (), ("cutoff", "fpr", "tpr", "fpr_mcse", "tpr_mcse", "n_used"))
    check = TargetCheck([target])
    for replications in (
        replications for by_method in results.conditions(common, admissible) for replications in by_method
    ):
        check.targets(replications)
        scores, chosen = kind.score(replications), candidates(target, replications)
        masks = [chosen & BY_TRUTH[name](replications) for name in ("nonzero", "zero")]
        complete = ~(np.isnan(scores) & (masks[0] | masks[1])).any(axis=1)
        real, null = (np.where(mask, scores, np.nan)[complete][:, np.atleast_2d(mask).any(axis=0)] for mask in masks)
        if not (np.isnan(real).all() or np.isnan(null).all()):
            steps = [np.nanquantile(values, QUANTILES, method="lower") for values in (real, null)]
            cutoffs = np.unique(np.concatenate([*steps, [-np.inf]]))[::-1]
            tpr, fpr = _share_above(real, cutoffs), _share_above(null, cutoffs)
            table.add(
                replications, len(cutoffs), cutoff=cutoffs, fpr=fpr.value, tpr=tpr.value,
                fpr_mcse=fpr.mcse, tpr_mcse=tpr.mcse, n_used=len(real),
            )  # fmt: skip
    check.finish()
    return table.frame()


def _share_above(scores: np.ndarray, cutoffs: np.ndarray) -> JackknifeEstimate:
    """The share of `scores` (replication, parameter) that lies above each cutoff. NaN is no score."""
    above = np.column_stack([(scores > cutoff).sum(axis=1) for cutoff in cutoffs])
    return ratio(above, np.broadcast_to((~np.isnan(scores)).sum(axis=1, keepdims=True), above.shape))
