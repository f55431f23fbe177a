"""The penalties P(t) on t = |θ|, on the scale of F_ML, where `strength` is λ."""

from typing import NamedTuple

from simstudy.numerics import Array
from simstudy.numerics.backend import jnp


def elastic_net(size: Array, strength: Array, alpha: Array) -> Array:
    """λ[αt + (1 − α)t²]. Lasso is α = 1, and ridge α = 0."""
    return strength * (alpha * size + (1 - alpha) * size**2)


def scad(size: Array, strength: Array, gamma: Array) -> Array:
    """Fan and Li's penalty: slope λ up to t = λ, falling linearly to 0 at t = γλ."""
    middle = (2 * gamma * strength * size - size**2 - strength**2) / (2 * (gamma - 1))
    flat = strength**2 * (gamma + 1) / 2
    return jnp.where(size <= strength, strength * size, jnp.where(size < gamma * strength, middle, flat))


def mcp(size: Array, strength: Array, gamma: Array) -> Array:
    """Zhang's minimax concave penalty: slope λ − t/γ, down to 0 at t = γλ."""
    return jnp.where(size < gamma * strength, strength * size - size**2 / (2 * gamma), gamma * strength**2 / 2)


FORMULAS = (elastic_net, scad, mcp)


class Builtin(NamedTuple):
    """One of FORMULAS, chosen at run time, so that they all share one compiled solver."""

    position: Array
    shape: Array

    def value(self, size: Array, strength: Array) -> Array:
        chosen = [self.position == position for position in range(len(FORMULAS))]
        value = jnp.zeros_like(size)
        for is_chosen, formula in zip(chosen, FORMULAS, strict=True):
            value = jnp.where(is_chosen, formula(size, strength, self.shape), value)
        return value


LASSO = Builtin(FORMULAS.index(elastic_net), 1.0)
RIDGE = Builtin(FORMULAS.index(elastic_net), 0.0)
