"""Penalties that couple coordinates, each restated near θ as the lasso problem that `quadratic` solves."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from simstudy.numerics import Array
from simstudy.numerics.backend import jax, jnp
from simstudy.sem.model.compiled import Model


class Local(NamedTuple):
    """The objective near x: gradient·d + ½ dᵀ(hessian)d + Σ kink·|x + d|, over the `free` coordinates."""

    x: Array
    gradient: Array
    hessian: Any  # None where only the optimality conditions are wanted
    kink: Array
    free: Array


class Fusion(NamedTuple):
    """Σ P(|θ_a − θ_b| / u; λ w) over the pairs of each set.

    Once a set is sorted, a pair's difference is the sum of the gaps between its members. So in terms of those gaps the
    penalty is a lasso, for as long as the order holds, and at most that lasso beyond. A gap of 0 is an exact tie.
    """

    members: Array  # (set, member): coordinates, padded with their number
    weights: Array  # (set, member, member): w above the diagonal, and else 0
    units: Array  # (set, 1, 1): u
    fixed: Array  # (set, 1, 1): a λ of the set's own, or NaN
    penalty: Any

    def differences(self, theta: Array) -> Array:
        values = self._gathered(theta)
        return values[:, :, None] - values[:, None]

    def with_smooth_part(self, local: Local, slopes: Array, curvatures: Array) -> Local:
        """The objective with these signed slopes and curvatures (set, member, member) in the differences."""
        gradient = local.gradient.at[self.members].add(slopes.sum(axis=2) - slopes.sum(axis=1), mode="drop")
        both = curvatures + curvatures.mT
        laplacian = both.sum(axis=2, keepdims=True) * np.eye(both.shape[-1]) - both
        hessian = local.hessian.at[self.members[:, :, None], self.members[:, None]].add(laplacian, mode="drop")
        return local._replace(gradient=gradient, hessian=hessian)

    def in_gaps(self, local: Local, kinks: Array) -> tuple[Local, Callable[[Array], Array]]:
        """The objective in each set's lowest value and its gaps, and the way back to θ. The pairs have these `kinks`.

        Tied members are put in the order in which the gradient pulls them apart.
        """
        size, values = self.members.shape[1], self._gathered(local.x, jnp.inf)
        order = jnp.lexsort((-self._gathered(local.gradient), values), axis=-1)
        slots, ranks = jnp.take_along_axis(self.members, order, axis=1), jnp.argsort(order)[..., None]
        beyond = (ranks >= np.arange(size)).astype(float)  # (set, member, gap)
        spanning = jnp.einsum("sak,sab,sbk->sk", beyond, kinks + kinks.mT, 1 - beyond)

        def pulled(array: Array) -> Array:
            """A gap's row is the sum of the rows of the members beyond it."""
            sums = jnp.einsum("sak,sa...->sk...", beyond, self._gathered(array))
            return array.at[slots].set(sums, mode="drop")

        def back(point: Array) -> Array:
            gaps = jnp.take(point, slots, fill_value=0.0)
            first_of_tie = jax.lax.cummax(jnp.where(gaps != 0, np.arange(size), 0), axis=1)
            return point.at[slots].set(jnp.take_along_axis(gaps.cumsum(axis=1), first_of_tie, axis=1), mode="drop")

        x = local.x.at[slots].set(jnp.diff(jnp.take(local.x, slots, fill_value=0.0), prepend=0.0), mode="drop")
        hessian = None if local.hessian is None else pulled(pulled(local.hessian).T)
        return Local(
            x, pulled(local.gradient), hessian, local.kink.at[slots].set(spanning, mode="drop"), local.free
        ), back

    def _gathered(self, array: Array, padding: float = 0.0) -> Array:
        return jnp.take(array, self.members, axis=0, fill_value=padding)


class Groups(NamedTuple):
    """Σ λ w ‖θ_G / u‖ over sets G of coordinates.

    With the direction e = θ_G/‖θ_G‖ at u = 1, the norm is Σ |e_j||θ_j| + dᵀ(I − eeᵀ)d / 2‖θ_G‖ to second order.
    A set at 0 takes the direction in which the gradient pulls it.
    """

    members: Array  # (set, coordinate): 1/u for a member, and else 0
    weights: Array  # (set,): w
    fixed: Array  # (set,): a λ of the set's own, or NaN

    def shape(self, theta: Array, gradient: Array, kink: Array, strengths: Array) -> tuple[Array, Array]:
        """The penalty, and the kink that it adds to each coordinate. `kink` is that of the other penalties."""
        norms, directions = self._directions(theta, gradient, kink)
        return strengths @ norms, strengths @ jnp.abs(directions)

    def restated(self, local: Local, strengths: Array) -> Local:
        """The objective with the norms added. A set that is best at 0 while all else stays is moved there."""
        theta, gradient, hessian, kink, free = local
        norms, directions = self._directions(theta, gradient, kink)
        together = (self.members.T @ self.members) > 0
        is_off = jnp.linalg.norm(self._pull(gradient - (hessian * together) @ theta, kink), axis=1) <= strengths
        off = is_off @ self.members > 0
        # A set that enters is held close to its direction, for this one step.
        along = ((directions @ hessian) * directions).sum(axis=1) / jnp.maximum(
            (directions**2).sum(axis=1) ** 2, 1e-300
        )
        stiffness = jnp.where(is_off, 0.0, jnp.where(norms > 0, strengths / norms, 100 * jnp.abs(along)))
        curved = hessian + jnp.diag(stiffness @ self.members**2) - directions.T @ (stiffness[:, None] * directions)
        x = jnp.where(off, 0.0, theta)
        return Local(x, gradient + hessian @ (x - theta), curved, kink + strengths @ jnp.abs(directions), free & ~off)

    def _directions(self, theta: Array, gradient: Array, kink: Array) -> tuple[Array, Array]:
        """Each set's norm, and the norm's gradient (set, coordinate)."""
        norms = jnp.linalg.norm(self.members * theta, axis=1)
        toward = jnp.where(norms[:, None] > 0, self.members * theta, self._pull(gradient, kink))
        return norms, self.members * toward / jnp.maximum(jnp.linalg.norm(toward, axis=1, keepdims=True), 1e-300)

    def _pull(self, gradient: Array, kink: Array) -> Array:
        """What the kinks leave of the negative gradient in θ/u, with the shape (set, coordinate)."""
        left = -jnp.sign(gradient) * jnp.maximum(jnp.abs(gradient) - kink, 0.0)
        return jnp.where(self.members > 0, left / self.members, 0.0)


def fusion_of(model: Model, weights: np.ndarray, units: np.ndarray, penalty: object) -> Fusion:
    """The fusion of the model's `pairwise` sets. `weights` broadcast to (set, member, member), and `units` are θ's."""
    is_member, size = model.fused >= 0, model.fused.shape[1]
    weights = weights * is_member[:, None] * ~np.tri(size, dtype=bool)
    common = np.exp(np.log(units[model.fused]).mean(axis=1, where=is_member))[:, None, None]
    members = np.where(is_member, model.fused, len(model.coordinates))
    return Fusion(members, weights.astype(float), common, np.full_like(common, np.nan), penalty)
