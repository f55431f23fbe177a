"""The group lasso (Yuan and Lin, 2006) and, with α > 0, its sparse version (Simon and colleagues, 2013)."""

import numpy as np

from simstudy.methods.penalized.method import Penalty
from simstudy.methods.registry import register
from simstudy.methods.structure import By, shared_sets
from simstudy.numerics import Array
from simstudy.schema import Share
from simstudy.sem.model.compiled import Model


@register("group_lasso")
class GroupLasso(Penalty):
    formula = "minimize F_ML + λ [(1 − α) Σ √size ‖θ‖ over the sets + α Σ|θ|]"
    by: By = "predictor"
    alpha: Share = 0.0
    can_fuse = False

    def value(self, size: Array, strength: Array) -> Array:
        return self.alpha * strength * size

    def sets(self, model: Model, coordinates: np.ndarray) -> list[tuple[np.ndarray, float]]:
        numbers = np.full(len(coordinates), -1)
        numbers[coordinates] = shared_sets(model, coordinates, self.by)
        masks = [numbers == number for number in range(numbers.max() + 1)]
        return [(mask, (1 - self.alpha) * np.sqrt(mask.sum())) for mask in masks]
