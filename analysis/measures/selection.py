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
        first_equal, sizes = self.replications.first_equal, []
        for members in self.targets.candidates.T.astype(bool):
            chosen = np.flatnonzero(members)[np.argsort(first_equal[members], kind="stable")]
            starts = np.flatnonzero(np.diff(first_equal[chosen], prepend=-1))
            distinct = np.maximum.reduceat(self.selected[:, chosen], starts, axis=1)
            sizes.append(distinct.sum(axis=1) if len(chosen) else np.full(len(distinct), np.nan))
        return mean(np.array(sizes).reshape(len(sizes), len(self.selected)).T)

    @cached_property
    def _counts(self) -> list[np.ndarray]:
        """TP, FP, FN and TN, each of shape (used fit, set). They are NaN where the rule left a member undecided."""
        sets = self.targets.candidates
        undecided = (np.isnan(self.selected) & (self.real | self.null)) @ sets > 0
        kinds = [(self.selected == answer) & truth for answer in (1, 0) for truth in (self.real, self.null)]
        return [np.where(undecided, np.nan, kind @ sets) for kind in kinds]

    @cached_property
    def _mixed(self) -> np.ndarray:
        """For each set, whether it holds both real effects and true zeros."""
        return (self.real @ self.targets.candidates > 0) & (self.null @ self.targets.candidates > 0)


def area_under_curve(replications: Replications, targets: Targets) -> JackknifeEstimate:
    """The chance that a real effect has a larger |standardized estimate| than a true zero. Ties count half."""
    score = RULE_KINDS["threshold"].score(replications)
    real, null = BY_TRUTH["nonzero"](replications), BY_TRUTH["zero"](replications)
    areas = np.full((len(score), targets.candidates.shape[1]), np.nan)
    for position, members in enumerate(targets.candidates.T.astype(bool) & (real | null)):
        positives, negatives = (members & real).sum(), (members & null).sum()
        if positives and negatives and len(score):
            ranks = rankdata(score[:, members], axis=1)[:, real[members]].sum(axis=1)
            areas[:, position] = (ranks - positives * (positives + 1) / 2) / (positives * negatives)
    return mean(areas)
