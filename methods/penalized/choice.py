"""The choice of one point on a path, and whether the grid of λ reached far enough for it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import special

from simstudy.methods.penalized.ml import maximize
from simstudy.methods.penalized.path import Path
from simstudy.sem.inference.indices import information_criteria

_BEYOND = np.geomspace(1, 100, 9)[1:]  # the multiples by which a grid is extended
_DECISIVE = 10.0  # a difference in BIC


class Choice(NamedTuple):
    point: int  # its position on the path
    edge: str  # 'largest' or 'smallest' if a λ beyond the usable ones might have been chosen, and otherwise ''
    is_trapped: bool  # a factor has vanished, although a point that could not be used fits far better


def choose(path: Path, scores: Mapping[str, np.ndarray], criterion: str, is_extended: bool = False) -> Choice | None:
    """The usable point with the lowest score, or None if no point is usable."""
    model, score = path.sample.model, scores[criterion if criterion in scores else "cv"]
    # Zeros can leave an unpenalized parameter unidentified. Passing over such a point would bias the selection.
    undecided = (path.involved & model.penalized).any(axis=1)
    is_usable = path.points.converged & ~undecided & np.isfinite(score)
    if not len(usable := np.flatnonzero(is_usable)):
        return None
    # Of values that differ only by the solver's tolerance, the largest λ wins.
    best = usable[np.argmax(score[usable] <= score[usable].min() + 1e-7)]
    if criterion == "cv_1se":
        best = usable[np.argmax(score[usable] <= score[best] + scores["cv_se"][best] + 1e-7)]
    lost = model.vanished(path.nonzero[best])
    rivals = np.flatnonzero(~is_usable & (scores["bic"] < scores["bic"][usable].min() - _DECISIVE))
    is_trapped = any(model.vanished(path.nonzero[i]) < lost for i in rivals)
    return Choice(int(best), _edge(path, usable, int(best), is_extended), is_trapped)


def _edge(path: Path, usable: np.ndarray, best: int, is_extended: bool) -> str:
    if len(path.lambdas) == 1:
        return ""
    # When no more than 1% of each penalized parameter is left, a larger λ has nothing to change.
    left = path.npar[best] - (path.weights == 0).sum()
    if best == usable[0] and left > min(0.01 * (path.weights > 0).sum(), 0.99):
        return "largest"
    # The end of an extended grid moves an estimate by about a thousandth of its standard error.
    is_negligible = path.lambdas[best] == 0 or (is_extended and best == len(path.lambdas) - 1)
    return "smallest" if best == usable[-1] and not is_negligible else ""


def extended_grid(path: Path, choice: Choice) -> np.ndarray:
    """The path's λ, continued a hundredfold at the end where the choice lies, unless the path broke off before it."""
    lambdas = path.lambdas
    if choice.edge == "largest" and choice.point == 0:
        return np.concatenate([lambdas[0] * _BEYOND[::-1], lambdas])
    if choice.edge == "smallest" and choice.point == len(lambdas) - 1 and not path.sample.is_singular:
        return np.concatenate([lambdas, lambdas[-1] / _BEYOND])
    return lambdas


def stability_size(path: Path, threshold: float) -> int:
    """How many of the K penalized parameters may enter on each half-sample, under stability selection.

    q = √((2·threshold − 1)K) bounds the expected number of false selections by 1. But more than q real effects would
    crowd one another out, so q is at least the size of the path's best model by the extended BIC, refitted by ML.
    """
    sample, penalized = path.sample, path.sample.model.penalized
    total, best = penalized.sum(), (np.inf, 0)
    _, distinct = np.unique(path.nonzero, axis=0, return_index=True)
    for i in distinct[path.points.converged[distinct]]:
        free = path.nonzero[i] & ~path.idle[i]
        size = int((free & penalized).sum())
        if 2 * size < sample.n and (point := maximize(sample, free, path.points.theta[i])).converged:
            bic = information_criteria(sample.log_likelihood(point.deviance), free.sum(), sample.n)["bic"]
            best = min(best, (bic + log_subsets(total, size), size))
    return max(1, int(np.sqrt((2 * threshold - 1) * total)), best[1])


def log_subsets(total: int, chosen: np.ndarray | int) -> np.ndarray:
    """log C(K, k). Chen and Chen's extended BIC adds 2γ times this, for k of K candidates chosen."""
    return -np.log(total + 1) - special.betaln(chosen + 1, total - chosen + 1)
