"""From a penalty's settings to the problem that the solver gets, and its solutions on a grid of several λ."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from simstudy.methods.penalized.coupling import Groups, fusion_of
from simstudy.methods.penalized.penalties import AnyBuiltin
from simstudy.methods.penalized.search import solve_path
from simstudy.methods.penalized.solver import Points, Problem
from simstudy.methods.structure import by_coordinate, by_set
from simstudy.sem.discrepancy import discrepancy_of
from simstudy.sem.model.sample import Sample
from simstudy.sem.model.starts import start_values


class Blocks:
    """One sample's objective under `method`, whose blocks have the `penalties`. Without blocks it is the only one.

    A relative penalty is added to the discrepancy's value, which has no unit, and a raw one to F itself.
    """

    def __init__(self, method: Any, penalties: Sequence[Any], sample: Sample) -> None:
        model, discrepancy, self.sample = sample.model, discrepancy_of(sample.model), sample
        rows, row_weights, units = method.row_blocks(model), method.row_weights(model), method.units(sample)
        self.of_coordinate = np.where(model.penalized, by_coordinate(model, rows), -1)
        self.of_set, weights = by_set(model, rows).astype(int), by_coordinate(model, row_weights) * model.penalized
        members, set_weights, of_group = [], [], []
        for number, penalty in enumerate(penalties):
            own = self.of_coordinate == number
            weights[own] *= penalty.multiples(sample)[own]
            for mask, weight in penalty.sets(model, own):
                members.append(mask * weights / units)
                set_weights.append(weight)
                of_group.append(number)
        self.of_group = np.array(of_group)

        def chooser(positions: np.ndarray) -> Any:
            traced = tuple(penalty.traced() for penalty in penalties)
            return AnyBuiltin(positions, traced) if len(traced) > 1 else AnyBuiltin.choosing(traced[0]) or traced[0]

        scale = 1.0 if method.relative else 1 / discrepancy.scale(sample)
        data, penalty = discrepancy.data(sample), chooser(self.of_coordinate)
        self.problem = Problem(data, start_values(sample).units, weights, units, scale, penalty, units * np.nan)
        if model.fused.size:
            fusion = fusion_of(
                model, by_set(model, row_weights)[:, None, None], units, chooser(self.of_set[:, None, None])
            )
            self.problem = self.problem._replace(fusion=fusion)
        if members:
            groups = Groups(np.array(members), np.array(set_weights), np.full(len(members), np.nan))
            self.problem = self.problem._replace(groups=groups)

    def holding(self, lambdas: Sequence[float]) -> Problem:
        """The problem with each block at its value of `lambdas`. The one with NaN follows the path."""
        values, (*_, fusion, groups) = np.array(lambdas), self.problem
        return self.problem._replace(
            fixed=values[self.of_coordinate],
            fusion=fusion and fusion._replace(fixed=values[self.of_set, None, None]),
            groups=groups and groups._replace(fixed=values[self.of_group]),
        )

    def surface(self, axes: Sequence[np.ndarray]) -> Points:
        """The solutions for every combination of the blocks' λ. Each path starts from the top of the one before."""
        rows, start = [], None
        for held in product(*axes[:-1]):
            rows.append(points := solve_path(self.sample, self.holding([*held, np.nan]), axes[-1], start))
            start = points.theta[0] if points.converged[0] else None
        return Points(*map(np.concatenate, zip(*rows, strict=True)))
