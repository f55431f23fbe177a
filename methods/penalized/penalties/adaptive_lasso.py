"""Zou's adaptive lasso: P(t) = λt / |θ̃|^power, for a first estimate θ̃."""

import numpy as np

from simstudy.methods.penalized.ml import maximize
from simstudy.methods.penalized.penalties.lasso import Lasso
from simstudy.methods.penalized.penalties.ridge import Ridge
from simstudy.methods.registry import register
from simstudy.schema import Positive
from simstudy.sem.inference.identification import expected_hessian, unidentified
from simstudy.sem.model.sample import Sample
from simstudy.sem.model.submodel import Submodel


@register("adaptive_lasso")
class AdaptiveLasso(Lasso):
    formula = "minimize F_ML + λ Σ|θ| / |θ̃|^power, with θ̃ from ML, or from ridge where ML is not identified"
    power: Positive = 1.0
    can_fuse = False

    def multiples(self, sample: Sample) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.where(sample.model.penalized, self._first_sizes(sample) ** -self.power, 0.0)

    def _first_sizes(self, sample: Sample) -> np.ndarray:
        """|θ̃| / u."""
        everything = np.ones(len(sample.model.coordinates), dtype=bool)
        if not sample.is_singular and len(everything) <= sample.model.moments:
            point = maximize(sample, Submodel(everything))
            if point.converged and not unidentified(sample, expected_hessian(sample, point.theta), everything).any():
                return np.abs(point.theta) / self.units(sample)
        # Ridge has no minimum where correlations can take the place of every loading.
        for penalty in (Ridge, Lasso):
            first = penalty(relative=self.relative).fit(sample, seed=0)
            if first.status == "ok" and first.theta is not None:
                return np.abs(first.theta) / self.units(sample)
        return everything.astype(float)  # equal weights let the path report the failure
