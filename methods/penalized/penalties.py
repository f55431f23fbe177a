"""The built-in penalties, as methods. Their formulas are in `formulas`."""

from typing import Annotated

import numpy as np
import pydantic

from simstudy.methods.penalized.formulas import FORMULAS, LASSO, RIDGE, Builtin, elastic_net, mcp, scad
from simstudy.methods.penalized.method import Penalty
from simstudy.methods.penalized.ml import maximize
from simstudy.methods.registry import register
from simstudy.schema import Positive, Share
from simstudy.sem.inference.information import expected_hessian, unidentified
from simstudy.sem.model.sample import Sample


@register("ridge")
class Ridge(Penalty):
    formula = "minimize F_ML + λ Σθ²"
    is_sparse = False

    def traced(self) -> Builtin:
        return RIDGE


@register("lasso")
class Lasso(Penalty):
    formula = "minimize F_ML + λ Σ|θ|"

    def traced(self) -> Builtin:
        return LASSO


@register("elastic_net")
class ElasticNet(Penalty):
    formula = "minimize F_ML + λ [α Σ|θ| + (1 − α) Σθ²]"
    alpha: Share = 0.5

    @property
    def is_sparse(self) -> bool:
        return self.alpha > 0

    def traced(self) -> Builtin:
        return Builtin(FORMULAS.index(elastic_net), self.alpha)


@register("adaptive_lasso")
class AdaptiveLasso(Lasso):
    formula = "minimize F_ML + λ Σ|θ| / |θ̃|^power, with θ̃ from ML, or from ridge where ML is not identified"
    power: Positive = 1.0

    def weights(self, sample: Sample) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.where(sample.model.penalized, self._first_sizes(sample) ** -self.power, 0.0)

    def _first_sizes(self, sample: Sample) -> np.ndarray:
        """|θ̃| / u."""
        everything = np.ones(len(sample.model.coordinates), dtype=bool)
        if not sample.is_singular and len(everything) <= sample.model.moments:
            point = maximize(sample, everything)
            if point.converged and not unidentified(sample, expected_hessian(sample, point.theta), everything).any():
                return np.abs(point.theta) / self.units(sample)
        ridge = Ridge(relative=self.relative).fit(sample, seed=0)
        # Where ridge fails too, equal weights let the path report why.
        return everything.astype(float) if ridge.theta is None else np.abs(ridge.theta) / self.units(sample)


@register("scad")
class Scad(Penalty):
    formula = "minimize F_ML + Σ P(|θ|), where P′(t) is λ up to t = λ and falls linearly to 0 at t = γλ"
    gamma: Annotated[float, pydantic.Field(gt=2)] = 3.7

    def traced(self) -> Builtin:
        return Builtin(FORMULAS.index(scad), self.gamma)


@register("mcp")
class Mcp(Penalty):
    formula = "minimize F_ML + Σ P(|θ|), where P′(t) = max(λ − t/γ, 0)"
    gamma: Positive = 3.0

    def traced(self) -> Builtin:
        return Builtin(FORMULAS.index(mcp), self.gamma)
