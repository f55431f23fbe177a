"""Coordinates in which a factor's scale moves freely, although one of its parameters is fixed.

A marker pins its factor's scale only as well as its own loading is known, and so does a residual variance. Multiplying
the factor by c divides its other loadings by c, and multiplies the paths into it by c and its variance by c². That
curve is long when N is small, and NUTS crawls along it. So the factor's strongest free loading λ = ε sinh g carries the
scale, c = cosh ĝ / cosh g with ĝ from the pilot, and every other parameter is sampled as it would be at c = 1. The
change is exact for any ε and ĝ.

Under the theta parameterization, an item's latent response is scaled by its residual variance in the same way. Its
strongest loading carries that scale, which is then 1/c, unless it loads on a factor that has a carrier.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from simstudy.methods.bayesian.distributions import POWERS
from simstudy.methods.bayesian.priors import Structure
from simstudy.numerics import Array
from simstudy.numerics.backend import jnp
from simstudy.sem.discrepancy import discrepancy_of
from simstudy.sem.model.compiled import Model
from simstudy.sem.model.sample import Sample
from simstudy.sem.model.starts import start_values

_MIRRORED_DRAWS = 200
_MIRRORED_MASS = 0.025  # more than this would move a limit of the 95% interval to the other side


class Carriers(NamedTuple):
    """The loading that carries each factor's scale c, and how the other values change with c.

    A point is the unconstrained values u of `priors.constrain`, followed by the shrunk coordinates.
    """

    pick: Array  # (scale, u): 1 at the loading
    powers: Array  # (point, scale): a value is multiplied by this power of c
    shifts: Array  # (u, scale): a logarithm gains this multiple of log c


class FactorScales(NamedTuple):
    """The change of variables from values at c = 1 to values on the model's own scale."""

    carriers: Carriers
    loading: Array  # (scale,): λ at the pilot's mode
    width: Array  # (scale,): ε

    @classmethod
    def at(cls, carriers: Carriers, u: Array, variances: Array) -> FactorScales:
        """The change of variables about the pilot's mode u, with ε² = λ²/9 + Var(λ) from the `variances` of u.

        That ε puts a loading on a log scale wherever it is clear of 0.
        """
        loading = carriers.pick @ u
        return cls(carriers, loading, jnp.sqrt(loading**2 / 9 + carriers.pick @ variances + 1e-12))

    def tangent(self, point: Array) -> Array:
        """The derivative of `apply` at the mode, with the shape (point, point)."""
        pick, powers, shifts = self.carriers
        rest = len(point) - len(shifts)
        along = powers * point[:, None] + jnp.pad(shifts, ((0, rest), (0, 0)))
        slope = -self.loading / (self.loading**2 + self.width**2)
        return jnp.eye(len(point)) + (along * slope) @ jnp.pad(pick, ((0, 0), (0, rest)))

    def logs(self, u: Array) -> tuple[Array, Array]:
        """log c and the carrying loading λ, both (scale,). Near the mode, λ is the value that u holds."""
        radius = jnp.sqrt(self.loading**2 + self.width**2)
        growth = jnp.exp((self.carriers.pick @ u - self.loading) / radius)  # of g − ĝ
        up, down = (radius + self.loading) * growth / 2, (radius - self.loading) / growth / 2
        return jnp.log(radius / (up + down)), up - down

    def apply(self, u: Array, shrunk: Array) -> tuple[Array, Array, Array, Array]:
        """u and the shrunk coordinates on the model's own scale, followed by two log-Jacobians.

        The first has a term for each shrunk coordinate, with the shape (shrunk,). The second is the total for u.
        """
        pick, powers, shifts = self.carriers
        log_c, loading = self.logs(u)
        on_u, on_shrunk = jnp.split(powers @ log_c, [len(u)])
        u = u * jnp.exp(on_u) + shifts @ log_c + (loading - pick @ u) @ pick
        return u, shrunk * jnp.exp(on_shrunk), on_shrunk, on_u.sum() - log_c.sum()


def find_carriers(sample: Sample, structure: Structure) -> Carriers:
    """The carriers of the factors that are `_weakly_scaled`, and of the `_scaled_items`.

    Each is the loading with the largest standardized start value, among those whose prior is on the whole real line.
    """
    model, starts = sample.model, start_values(sample)
    in_order = [(j, shared) for shared in structure.shared_priors for j in shared.coordinates]
    with_priors = list(enumerate(in_order, start=structure.deviance.working))
    place = {j: position for position, (j, shared) in with_priors if shared.support == "real"}
    factors: dict[int, list[tuple[int, int]]] = {}
    for factor, candidates in (_weakly_scaled(model) | _scaled_items(model)).items():
        if usable := [j for j in candidates if j in place]:
            factors.setdefault(max(usable, key=lambda j: abs(starts.theta / starts.units)[j]), []).append(factor)
    pick = np.zeros((len(factors), structure.unshrunk))
    exponents = np.zeros((len(model.coordinates), len(factors)))
    for scale, (carrier, alike) in enumerate(factors.items()):
        pick[scale, place[carrier]] = 1
        exponents[:, scale] = np.log2(_multipliers(model, alike, 0.5 if alike[0] in _scaled_items(model) else 2))
    exponents[list(factors)] = 0
    powers, shifts = np.zeros((structure.size, len(factors))), np.zeros_like(pick.T)
    powers[structure.unshrunk :] = exponents[list(structure.shrunk)]
    for position, (j, shared) in with_priors:
        if shared.below and shared.below[shared.coordinates.index(j)] >= 0:
            shifts[position] = exponents[j]  # u holds the logarithm of a threshold's distance from the one below
        elif shared.support == "real":
            powers[position] = exponents[j]
        elif shared.support == "positive":
            shifts[position] = exponents[j] / POWERS.get(shared.on, 1)
    return Carriers(pick, powers, shifts)


def mirrored_factors(sample: Sample, draws: np.ndarray, favoured_side: np.ndarray) -> list[str]:
    """The factors with much posterior mass at c < 0, where the marker points against them, that the draws lack.

    A chain cannot pass c = 0, at which the other loadings are infinite. The priors are the same on both sides unless
    one has a `favoured_side`, so the ratio of the masses is the mean likelihood ratio of a mirrored draw to the draw.
    """
    model, likelihood, found = sample.model, discrepancy_of(sample.model), []
    thinned = draws.reshape(-1, draws.shape[-1])[:: max(1, draws[..., 0].size // _MIRRORED_DRAWS)]
    for factor, loadings in _weakly_scaled(model).items():
        signs = _multipliers(model, [factor], -1)
        strongest = thinned[:, loadings][:, np.argsort(np.abs(thinned[:, loadings]).mean(axis=0))[-1:]]
        is_weak = (strongest.std() > np.abs(np.median(strongest)) / 4) if loadings else False
        has_marker = not any((flip.signs == signs).all() for flip in model.flips)
        if is_weak and has_marker and not favoured_side[signs < 0].any() and abs(np.sign(strongest).mean()) == 1:
            here, there = (likelihood.values(thinned * side, likelihood.data(sample)) for side in (1, signs))
            if np.exp(np.minimum(sample.n / 2 * np.nan_to_num(here - there, nan=-np.inf), 0)).mean() > _MIRRORED_MASS:
                found.append(model.latent[factor[1] - len(model.observed)])
    return list(dict.fromkeys(found))


def _multipliers(model: Model, factors: list[tuple[int, int]], c: float) -> np.ndarray:
    """The multiplier (coordinate,) of θ when these factors, each a pair (group, variable), are multiplied by c."""
    sd = np.ones((len(model.groups), len(model.columns) + len(model.latent)))
    sd[*np.transpose(factors)] = c
    return model.units(sd)[model.map.owners]


@lru_cache(maxsize=64)
def _scaled_items(model: Model) -> dict[tuple[int, int], list[int]]:
    """For each (group, ordered item) whose residual variance is fixed, the coordinates of its loadings."""
    (target, source), found = model.positions, dict[tuple[int, int], list[int]]()
    group = np.array([row.group for row in model.rows])
    is_fixed = (model.kinds == "variance") & ~model.map.basis[: len(group)].any(axis=1) & (not model.layout.delta)
    for r in (r for r in np.flatnonzero(is_fixed) if model.rows[r].entry.lhs in model.categories):
        loadings = np.flatnonzero((group == group[r]) & (target == target[r]) & (model.kinds == "loading"))
        if not any((group[r], factor) in _weakly_scaled(model) for factor in source[loadings]):
            found[int(group[r]), int(target[r])] = np.flatnonzero(model.map.basis[loadings].any(axis=0)).tolist()
    return found


@lru_cache(maxsize=64)
def _weakly_scaled(model: Model) -> dict[tuple[int, int], list[int]]:
    """For each (group, variable) scaled by a marker or by its residual variance, the coordinates of its loadings."""
    target, source = model.positions
    group, is_loading = np.array([(row.group, row.entry.op == "=~") for row in model.rows]).T
    variables = len(model.columns) + len(model.latent)
    is_fixed, found = model.map.offset[: len(model.rows)] != 0, {}
    for g, factor in set(zip(group[is_loading > 0].tolist(), source[is_loading > 0].tolist(), strict=True)):
        touching = (group == g) & ((source == factor) | (target == factor) & (source == target))
        loadings = np.flatnonzero(touching & (is_loading > 0))
        is_explained = ((group == g) & (target == factor) & ~model.in_s & (source < variables)).any()
        if is_fixed[touching].sum() == 1 and (is_fixed[loadings].any() or is_explained):
            found[g, factor] = np.flatnonzero(model.map.basis[loadings].any(axis=0)).tolist()
    return dict(sorted(found.items()))
