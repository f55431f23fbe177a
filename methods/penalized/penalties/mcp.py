"""Zhang's minimax concave penalty: the slope is λ − t/γ, down to 0 at t = γλ."""

from simstudy.methods.penalized.method import Penalty
from simstudy.methods.registry import register
from simstudy.numerics import Array
from simstudy.numerics.backend import jnp
from simstudy.schema import Positive


@register("mcp")
class Mcp(Penalty):
    formula = "minimize F_ML + Σ P(|θ|), where P′(t) = max(λ − t/γ, 0)"
    gamma: Positive = 3.0

    def value(self, size: Array, strength: Array) -> Array:
        rising = strength * size - size**2 / (2 * self.gamma)
        return jnp.where(size < self.gamma * strength, rising, self.gamma * strength**2 / 2)
