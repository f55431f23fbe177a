"""What one rule selected in each replication, scored against the truth."""

from functools import cached_property

import numpy as np
lazy from scipy.stats import rankdata  # slow to import, and the printed summary does without

from simstudy.analysis.measures.jackknife import JackknifeEstimate, mean
from simstudy.analysis.measures.replications import Replications
from simstudy.analysis.measures.rules import RULE_KINDS, Rule
from simstudy.analysis.measures.targets import BY_TRUTH, Targets


class Selection:
    """The measures of what one rule selected.

    The two rates describe any target. The others score a selected model as a whole, and so describe only sets.
    """

    def __init__(self, replications: Replications, targets: Targets, rule: Rule) -> None:
        self.replications, self.targets = replications, targets
        self.selected = rule.select(replications)
        self.real, self.null = BY_TRUTH["nonzero"](replications), BY_TRUTH["zero"](replications)

    def true_positive_rate(self) -> JackknifeEstimate:
        return mean(np.where(self.real, self.selected, np.nan), self.targets.candidate_totals)

    def false_positive_rate(self) -> JackknifeEstimate:
        return mean(np.where(self.null, self.selected, np.nan), self.targets.candidate_totals)

    def false_discovery_rate(self) -> JackknifeEstimate:
        """The mean of FP / (TP + FP), which counts as 0 in a replication that selects nothing."""
        tp, fp, _, _ = self._counts
        return mean(np.where(self._mixed, fp / np.maximum(tp + fp, 1), np.nan))

    def matthews(self) -> JackknifeEstimate:
        """The mean of (TP·TN − FP·FN) / √((TP + FP)(TP + FN)(TN + FP)(TN + FN)), with 0 if all or none are selected."""
        tp, fp, fn, tn = self._counts
        scale = np.sqrt(np.maximum((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn), 1))
        return mean(np.where(self._mixed, (tp * tn - fp * fn) / scale, np.nan))

    def exact_recovery(self) -> JackknifeEstimate:
        tp, fp, fn, tn = self._counts
        return mean(np.where(tp + fp + fn + tn > 0, fp + fn == 0, np.nan))

    def model_size(self) -> JackknifeEstimate:
        """The mean number of selected parameters. Parameters that are held equal count once."""
        order = np.argsort(self.replications.first_equal, kind="stable")
        starts = np.flatnonzero(np.diff(self.replications.first_equal[order], prepend=-1))
        sizes = np.full((len(self.selected), self.targets.candidates.shape[-1]), np.nan)
        for position, members in enumerate(np.moveaxis(self.targets.candidates, -1, 0) > 0):
            distinct = np.maximum.reduceat(np.where(members, self.selected, 0.0)[:, order], starts, axis=1)
            sizes[:, position] = np.where(members.any(axis=-1), distinct.sum(axis=1), np.nan)
        return mean(sizes)

    @cached_property
    def _counts(self) -> list[np.ndarray]:
        """TP, FP, FN and TN, each of shape (used fit, set). They are NaN where the rule left a member undecided."""
        sums = self.targets.candidate_sums
        undecided = sums(np.isnan(self.selected) & (self.real | self.null)) > 0
        kinds = [(self.selected == answer) & truth for answer in (1, 0) for truth in (self.real, self.null)]
        return [np.where(undecided, np.nan, sums(kind)) for kind in kinds]

    @cached_property
    def _mixed(self) -> np.ndarray:
        """For each set, whether it holds both real effects and true zeros."""
        return (self.targets.candidate_sums(self.real) > 0) & (self.targets.candidate_sums(self.null) > 0)


def area_under_curve(replications: Replications, targets: Targets) -> JackknifeEstimate:
    """The chance that a real effect has a larger |standardized estimate| than a true zero. Ties count half."""
    score = RULE_KINDS["threshold"].score(replications)
    real, null = BY_TRUTH["nonzero"](replications), BY_TRUTH["zero"](replications)
    areas = np.full((len(score), targets.candidates.shape[-1]), np.nan)
    for position, members in enumerate((np.moveaxis(targets.candidates, -1, 0) > 0) & (real | null)):
        positives, negatives = (members & real).sum(axis=-1), (members & null).sum(axis=-1)
        if np.any(pairs := positives * negatives) and len(score):
            ranks = (rankdata(np.where(members, score, np.inf), axis=1) * (members & real)).sum(axis=1)
            areas[:, position] = (ranks - positives * (positives + 1) / 2) / np.where(pairs, pairs, np.nan)
    return mean(areas)
