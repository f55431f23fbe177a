"""The inner problem of a proximal Newton step: a quadratic plus a weighted sum of absolute values."""

from typing import NamedTuple

from simstudy.numerics import Array
from simstudy.numerics.backend import jax, jnp


class _Search(NamedTuple):
    step: Array  # (coordinate,): d
    active: Array  # (coordinate,): whether x + d may be non-zero
    sign: Array  # (coordinate,): the sign at which x + d is held
    rounds: Array
    done: Array


def proximal_step(hessian: Array, gradient: Array, weight: Array, point: Array, free: Array) -> Array:
    """The d that minimizes gᵀd + ½ dᵀHd + Σ w|x + d| over the free coordinates. NaN if H is not positive definite.

    H has the shape (coordinate, coordinate). The other arguments, of which `point` is x, and d have (coordinate,).

    This is a monotone active-set method. Each round solves for the non-zero coordinates with their signs held, and
    moves no further than where the objective is known to fall, so it cannot cycle when H is nearly singular.
    """
    kinked = weight > 0

    def objective(step: Array) -> Array:
        return step @ (gradient + hessian @ step / 2) + weight @ (jnp.abs(point + step) - jnp.abs(point))

    def entering(step: Array, active: Array, sign: Array) -> tuple[Array, Array]:
        """A mask of the zero coordinates whose slope exceeds their weight, and the signs with theirs set downhill."""
        slope = gradient + hessian @ step
        violated = free & ~active & (jnp.abs(slope) > weight + 1e-10)
        return violated, jnp.where(violated, -jnp.sign(slope), sign)

    def one_round(search: _Search) -> _Search:
        step, active, sign = search.step, search.active, search.sign
        slope = jnp.where(active, gradient + hessian @ step + weight * sign, 0.0)
        root = jax.lax.linalg.cholesky(
            jnp.where(active[:, None] & active, hessian, jnp.eye(len(point))), symmetrize_input=False
        )
        move = -jax.scipy.linalg.cho_solve((root, True), slope)
        here = point + step
        crosses = active & kinked & (sign * (here + move) < 0)
        reach = jnp.where(crosses, -here / move, 1.0)
        first = crosses & (reach <= reach.min())
        # Stopping at the first zero always descends. Zeroing all that cross often descends further.
        cautious, bold = jnp.where(first, -point, step + reach.min() * move), jnp.where(crosses, -point, step + move)
        is_bold = (reach.min() > 0) & (objective(bold) < objective(cautious))
        step, active = jnp.where(is_bold, bold, cautious), active & ~jnp.where(is_bold, crosses, first)
        violated, sign = entering(step, active, sign)
        violated &= ~crosses.any()
        done = ~(crosses.any() | violated.any()) | jnp.isnan(step).any()
        return _Search(step, active | violated, sign, search.rounds + 1, done)

    zero, active = jnp.zeros_like(point), free & ((point != 0) | ~kinked)
    violated, sign = entering(zero, active, jnp.sign(point))
    start = _Search(zero, active | violated, sign, jnp.array(0), jnp.array(False))
    return jax.lax.while_loop(lambda s: ~s.done & (s.rounds < 20 + len(point)), one_round, start).step
