"""Ridge: P(t) = λt². It shrinks, and sets nothing to zero."""

from simstudy.methods.penalized.method import Penalty
from simstudy.methods.registry import register
from simstudy.numerics import Array


@register("ridge")
class Ridge(Penalty):
    formula = "minimize F_ML + λ Σθ²"
    is_sparse = False

    def value(self, size: Array, strength: Array) -> Array:
        return strength * size**2
