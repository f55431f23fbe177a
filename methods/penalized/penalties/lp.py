"""The Lp penalty: P(t) = λ t^power. It is the lasso at power 1."""

from typing import Annotated

import pydantic

from simstudy.methods.penalized.subsets import PowerPenalty
from simstudy.methods.registry import register


@register("lp")
class Lp(PowerPenalty):
    formula = "minimize F_ML + λ Σ|θ|^power"
    power: Annotated[float, pydantic.Field(gt=0, le=1)] = 0.5

    @property
    def exponent(self) -> float:
        return self.power
