"""The elastic net: P(t) = λ[αt + (1 − α)t²]. It is the lasso at α = 1, and ridge at α = 0."""

from simstudy.methods.penalized.method import Penalty
from simstudy.methods.registry import register
from simstudy.numerics import Array
from simstudy.schema import Share


@register("elastic_net")
class ElasticNet(Penalty):
    formula = "minimize F_ML + λ [α Σ|θ| + (1 − α) Σθ²]"
    alpha: Share = 0.5

    @property
    def is_sparse(self) -> bool:
        return self.alpha > 0

    def value(self, size: Array, strength: Array) -> Array:
        return strength * (self.alpha * size + (1 - self.alpha) * size**2)
