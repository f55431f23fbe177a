"""Where each parameter sits in the RAM matrices, and the moments that they imply.

With v the observed and latent variables and x the predictors that are conditioned on,

    v = A v + B x + e,    Cov(e) = S.

The observed variables come first in v. With a mean structure, the first x is the constant 1. For an ordered variable,
v holds the latent response, which thresholds cut into categories.
"""

import hashlib
from functools import cached_property
from typing import NamedTuple

import numpy as np

from simstudy.numerics import Array
lazy from simstudy.sem.model.responses import responses


class Matrices(NamedTuple):
    """The RAM matrices, over any leading axes."""

    a: Array  # (..., variable, variable): loadings and paths
    b: Array  # (..., variable, predictor): intercepts, and slopes on the predictors
    s: Array  # (..., variable, variable): variances and covariances of the residuals


class Layout:
    """A model's shape, with no names and no data. Compiled code is keyed on it.

    Entry e sits in row `targets[e]`. Its `sources[e]` counts through the columns of A, then of B, then of S, then the
    scale factor and the thresholds. In group g it has the value `offset[g, e] + basis[g, e] @ θ`.

    `thresholds` has their number for each observed variable, and is empty if none is ordered. Under the `delta`
    parameterization, the residual variances of ordered variables are no entries, and follow from their scale factors.
    """

    def __init__(
        self,
        observed: int,
        latent: int,
        predictors: int,
        targets: np.ndarray,
        sources: np.ndarray,
        offset: np.ndarray,
        basis: np.ndarray,
        thresholds: tuple[int, ...] = (),
        delta: bool = False,
    ) -> None:
        self.thresholds, self.delta = np.array(thresholds, dtype=int), delta
        self.observed, self.latent, self.predictors = observed, latent, predictors
        self.variables = observed + latent
        self.groups, _, self.size = basis.shape
        # Free entries come first and zeros are dropped. In most models θ is then the head of the entries.
        varies = basis.any(axis=(0, 2))
        order = np.concatenate([np.flatnonzero(varies), np.flatnonzero(~varies & offset.any(axis=0))])
        self.targets, self.sources, self.offset = targets[order], sources[order], offset[:, order]
        self.basis = basis[:, varies]
        self.varying = int(varies.sum())
        self.is_direct = (
            self.groups == 1
            and np.array_equal(self.basis[0], np.eye(self.size))
            and not self.offset[:, : self.size].any()
        )
        arrays = (
            np.array([observed, latent, predictors, *basis.shape, *thresholds, delta]),
            self.targets,
            self.sources,
            self.offset,
        )
        self.digest = hashlib.sha256(b"".join(a.tobytes() for a in (*arrays, self.basis))).hexdigest()

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layout) and self.digest == other.digest

    @cached_property
    def places(self) -> Matrices:
        """The index of the entry at each position of A, B and S, or -1 where the matrix is always zero."""
        a, b, s, _ = self._blocks
        return Matrices(a, b, np.maximum(s, s.T))

    @cached_property
    def ordinal_places(self) -> tuple[np.ndarray, np.ndarray]:
        """The same for the scale factors (observed,) and the thresholds (observed, threshold)."""
        rest = self._blocks[-1][: self.observed]
        return rest[:, 0], rest[:, 1:]

    @cached_property
    def _blocks(self) -> list[np.ndarray]:
        ends = np.cumsum([self.variables, self.predictors, self.variables, 1 + self.thresholds.max(initial=0)])
        indices = np.full((self.variables, ends[-1]), -1)
        indices[self.targets, self.sources] = np.arange(len(self.targets))
        return np.split(indices, ends[:-1], axis=1)

    @cached_property
    def beside_derived(self) -> np.ndarray:
        """A mask (variable,) of those that a chain of covariances joins to one whose residual variance is derived."""
        linked, reached = self.places.s >= 0, np.zeros(self.variables, dtype=bool)
        reached[np.flatnonzero(self.thresholds)] = self.delta
        for _ in range(self.variables * self.delta):
            reached |= linked @ reached
        return reached & (linked & ~np.eye(self.variables, dtype=bool)).any(axis=1)

    @cached_property
    def depth(self) -> int | None:
        """The number of arrows in the longest path through A, or None if there is a feedback loop."""
        arrows, reached = self.places.a >= 0, np.ones(self.variables, dtype=bool)
        for depth in range(self.variables + 1):
            reached = arrows[:, reached].any(axis=1)
            if not reached.any():
                return depth
        return None

    def entries(self, theta: Array) -> Array:
        """The entries' values offset + basis·θ, with the shape (..., group, entry), from θ (..., coordinate)."""
        xp = theta.__array_namespace__()
        fixed = self.offset[:, self.varying :]
        if self.is_direct:
            free = theta[..., None, :]
        else:
            flat = theta @ self.basis.reshape(self.groups * self.varying, self.size).T
            free = self.offset[:, : self.varying] + flat.reshape((*theta.shape[:-1], self.groups, self.varying))
        return xp.concat([free, xp.broadcast_to(fixed, (*theta.shape[:-1], *fixed.shape))], axis=-1)

    def matrices(self, entries: Array) -> Matrices:
        """A, B and S from the entries' values (..., entry), with the same leading axes."""
        xp = entries.__array_namespace__()
        padded = xp.concat([entries, xp.zeros((*entries.shape[:-1], 1))], axis=-1)
        a, b, s = (padded[..., place] for place in self.places)
        if self.delta:
            s = s + responses(self, entries).derived[..., None] * np.eye(self.variables)
        return Matrices(a, b, s)


def total_effects(a: Array, depth: int | None = None) -> Array:
    """The total effects (I − A)⁻¹, with the shape (..., variable, variable).

    If no path is longer than `depth`, this is the finite product (I + A)(I + A²)(I + A⁴)..., which needs no inverse.
    """
    xp = a.__array_namespace__()
    identity = xp.eye(a.shape[-1])
    if depth is None:
        return xp.linalg.inv(identity - a)
    total, reach = identity + a, 1
    while reach < depth:
        a = a @ a
        total, reach = total + total @ a, 2 * reach + 1
    return total


class Moments(NamedTuple):
    """y | x ~ N(Πx, Σ) for the observed variables y. The leading axes end in the group."""

    pi: np.ndarray  # (..., observed, predictor)
    sigma: np.ndarray  # (..., observed, observed)

    @classmethod
    def of_observed(cls, layout: Layout, pi: np.ndarray, sigma: np.ndarray) -> Moments:
        """The observed variables' part of a Π and a Σ that cover the latent variables too."""
        return cls(pi[..., : layout.observed, :], sigma[..., : layout.observed, : layout.observed])

    def standardized(self, layout: Layout) -> Moments:
        """The moments with each ordered variable's latent response at the intercept 0, and the variance 1 given x."""
        if not len(layout.thresholds):
            return self
        is_ordered = layout.thresholds[:, None] > 0
        sd = np.sqrt(np.where(is_ordered, np.linalg.diagonal(self.sigma)[..., None], 1.0))
        return Moments(self.pi / sd * (~is_ordered | (np.arange(layout.predictors) > 0)), self.sigma / sd / sd.mT)


def observed_moments(layout: Layout, theta: np.ndarray) -> Moments:
    """The implied Π and Σ of the observed variables in each group, from θ (..., coordinate)."""
    return Moments.of_observed(layout, *conditional_moments(layout, theta))


def conditional_moments(layout: Layout, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Π = (I − A)⁻¹B and Σ = (I − A)⁻¹S(I − A)⁻ᵀ in v | x ~ N(Πx, Σ), from θ (..., coordinate).

    Their shapes are (..., group, variable, predictor) and (..., group, variable, variable).
    """
    a, b, s = layout.matrices(layout.entries(theta))
    effects = total_effects(a, layout.depth)
    return effects @ b, effects @ s @ effects.mT
