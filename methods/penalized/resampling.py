"""Paths refitted on parts of the sample: cross-validation, a holdout, and stability selection."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from simstudy.errors import InputError
from simstudy.methods.penalized.path import Path
from simstudy.sem.discrepancy.normal.densities import deviances
from simstudy.sem.model.sample import Sample

Refit = Callable[[Sample], Path]


def held_out_deviance(
    sample: Sample, refit: Refit, folds: int, share: float | None, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each λ, the mean deviance of held-out cases and its standard error over the folds.

    With `share` there is one split, which holds out that share of each group.
    """
    sample.require_cases("Cross-validation")
    if sample.counts.min() < (needed := folds if share is None else 3 / (1 - share)):
        raise InputError(f"This split needs {needed:.0f} cases in each group, and one has {sample.counts.min()}.")
    ranks = [order / len(order) for order in _shuffles(sample, np.random.default_rng(seed))]
    edges = np.linspace(0, 1, folds + 1) if share is None else np.array([0, share])
    losses, sizes = [], []
    for low, high in pairwise(edges):
        held = [(low <= rank) & (rank < high) for rank in ranks]
        training, test = sample.subset([~cases for cases in held]), sample.subset(held)
        points = refit(training).points
        loss = deviances(sample.model.layout, points.theta, test.statistics_about(training.means))
        losses.append(np.where(points.converged, loss, np.nan))
        sizes.append(test.n)
    mean = np.average(losses, axis=0, weights=sizes)
    return mean, np.std(losses, axis=0, ddof=1) / np.sqrt(folds) if share is None else np.full_like(mean, np.nan)


def selection_frequencies(
    sample: Sample, refit: Refit, subsamples: int, budget: int, seed: int
) -> tuple[np.ndarray, int]:
    """Meinshausen and Bühlmann's stability selection, and the number of half-samples that could be used.

    On each random half of the cases, the path is followed for as long as at most `budget` parameters have entered.
    """
    sample.require_cases("Stability selection")
    rng, chosen = np.random.default_rng(seed), []
    for _ in range(subsamples):
        path = refit(sample.subset([order < len(order) // 2 for order in _shuffles(sample, rng)]))
        entered = np.logical_or.accumulate((path.nonzero & (path.weights > 0))[path.points.converged])
        if len(entered):
            chosen.append(entered[entered.sum(axis=1) <= budget].any(axis=0))
    return np.mean(chosen, axis=0) if chosen else np.zeros(len(sample.model.coordinates)), len(chosen)


def _shuffles(sample: Sample, rng: np.random.Generator) -> list[np.ndarray]:
    return [rng.permutation(len(rows)) for rows in sample.groups]
