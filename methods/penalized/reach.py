"""Whether a path reached far enough for the point that was selected on it, and how its grid of λ goes on if not."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from simstudy.methods.penalized.path import Path
from simstudy.methods.penalized.tuning import Selection

_BEYOND = np.geomspace(1, 100, 9)[1:]  # the multiples by which a grid is extended
_DECISIVE = 10.0  # a difference in BIC


def edge(
    path: Path, selection: Selection, is_extended: bool = False, blocks: ArrayLike = ()
) -> Literal["largest", "smallest", ""]:
    """The end of the usable λ at which the selection lies, if a λ beyond it might have been chosen.

    With several λ, `blocks` has the block of each row of the linear map.
    """
    if selection.point is None or selection.usable is None or len(path.lambdas) == 1:
        return ""
    best, usable = selection.point, np.flatnonzero(selection.usable)
    if path.lambdas.ndim > 1:
        grid, chosen, varies = path.lambdas[usable], path.lambdas[best], np.ptp(path.lambdas, axis=0) > 0
        kept = np.compress(path.sample.model.linear_values(path.points.theta[best]) != 0, blocks)
        if (varies & (chosen == grid.max(axis=0)) & np.isin(np.arange(len(chosen)), kept)).any():
            return "largest"
        return "smallest" if (varies & (chosen == grid.min(axis=0)) & (chosen > 0)).any() else ""
    # When no more than 1% of each penalized parameter is left, a larger λ has nothing to change.
    left = path.npar[best] - (len(path.sample.model.coordinates) - path.candidates)
    if best == usable[0] and left > min(0.01 * path.candidates, 0.99):
        return "largest"
    # The end of an extended grid moves an estimate by about a thousandth of its standard error.
    is_negligible = path.lambdas[best] == 0 or (is_extended and best == len(path.lambdas) - 1)
    return "smallest" if best == usable[-1] and not is_negligible else ""


def extended_grid(path: Path, selection: Selection) -> np.ndarray | None:
    """The path's λ, continued a hundredfold beyond the selection. None if that lies inside, or the path broke off."""
    lambdas, end = path.lambdas, edge(path, selection) if path.lambdas.ndim == 1 else ""
    if end == "largest" and selection.point == 0:
        return np.concatenate([lambdas[0] * _BEYOND[::-1], lambdas])
    if end == "smallest" and selection.point == len(lambdas) - 1 and not path.sample.is_singular:
        return np.concatenate([lambdas, lambdas[-1] / _BEYOND])
    return None


def is_trapped(path: Path, selection: Selection) -> bool:
    """Whether a factor has vanished at the selected point, although a point that could not be used fits far better."""
    if selection.point is None or selection.usable is None:
        return False
    bic, vanished = path.criteria["bic"], path.sample.model.vanished(path.nonzero)
    is_far_better = ~selection.usable & (bic < bic[selection.usable].min() - _DECISIVE)
    return bool((is_far_better & (vanished < vanished[selection.point])).any())
