"""λ by the discrepancy's value on cases that were held out. Each group is split on its own."""

from itertools import pairwise
from typing import Annotated

import numpy as np
import pydantic

from simstudy.errors import InputError
from simstudy.methods.penalized.tuning import Search, Selection, TuningRule, lowest, tuning_rule
from simstudy.schema import OpenShare
from simstudy.sem.discrepancy import discrepancy_of


@tuning_rule("cv", "cv_1se")
class CrossValidation(TuningRule):
    """`cv_1se` takes the largest λ within one standard error, over the folds, of the best."""

    folds: Annotated[int, pydantic.Field(ge=2)] = 10

    def select(self, criterion: str, search: Search) -> Selection:
        mean, losses = _held_out(search, np.linspace(0, 1, self.folds + 1), self.folds)
        error = np.std(losses, axis=0, ddof=1) / np.sqrt(self.folds)
        selection = lowest(search.path, mean, error if criterion == "cv_1se" else None)
        return selection._replace(scores={"cv": mean, "cv_se": error})


@tuning_rule("holdout")
class Holdout(TuningRule):
    holdout: OpenShare = 0.25

    def select(self, criterion: str, search: Search) -> Selection:
        mean, _ = _held_out(search, np.array([0, self.holdout]), 3 / (1 - self.holdout))
        return lowest(search.path, mean)._replace(scores={"cv": mean, "cv_se": np.full_like(mean, np.nan)})


def _held_out(search: Search, edges: np.ndarray, needed: float) -> tuple[np.ndarray, np.ndarray]:
    """The mean loss at each λ, and the losses with the shape (fold, λ).

    The cases are put in a random order on [0, 1), and a fold holds out those between two neighbouring `edges`.
    """
    sample, rng = search.path.sample, np.random.default_rng(search.seed)
    sample.require_cases("Cross-validation")
    if sample.counts.min() < needed:
        raise InputError(f"This split needs {needed:.0f} cases in each group, and one has {sample.counts.min()}.")
    discrepancy, ranks = discrepancy_of(sample.model), [rng.permutation(count) / count for count in sample.counts]
    losses, sizes = [], []
    for low, high in pairwise(edges):
        held = [(low <= rank) & (rank < high) for rank in ranks]
        training, test = sample.subset([~cases for cases in held]), sample.subset(held)
        points = search.on(training).points
        loss = discrepancy.values(points.theta, discrepancy.data(test, training))
        losses.append(np.where(points.converged, loss, np.nan))
        sizes.append(test.n)
    return np.average(losses, axis=0, weights=sizes), np.array(losses)
