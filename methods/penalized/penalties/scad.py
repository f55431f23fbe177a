"""Fan and Li's smoothly clipped absolute deviation: the slope is λ up to t = λ, and falls to 0 at t = γλ."""

from typing import Annotated

import pydantic

from simstudy.methods.penalized.method import Penalty
from simstudy.methods.registry import register
from simstudy.numerics import Array
from simstudy.numerics.backend import jnp


@register("scad")
class Scad(Penalty):
    formula = "minimize F_ML + Σ P(|θ|), where P′(t) is λ up to t = λ and falls linearly to 0 at t = γλ"
    gamma: Annotated[float, pydantic.Field(gt=2)] = 3.7

    def value(self, size: Array, strength: Array) -> Array:
        middle = (2 * self.gamma * strength * size - size**2 - strength**2) / (2 * (self.gamma - 1))
        flat = strength**2 * (self.gamma + 1) / 2
        return jnp.where(size <= strength, strength * size, jnp.where(size < self.gamma * strength, middle, flat))
