"""The lasso: P(t) = λt."""

from simstudy.methods.penalized.method import Penalty
from simstudy.methods.registry import register
from simstudy.numerics import Array


@register("lasso")
class Lasso(Penalty):
    formula = "minimize F_ML + λ Σ|θ|"

    def value(self, size: Array, strength: Array) -> Array:
        return strength * size
