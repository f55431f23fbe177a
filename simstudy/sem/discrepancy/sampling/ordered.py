"""The latent responses of ordered variables, drawn as positions within their categories.

A response is y* = τ₁ + Σ_k w_k b_k(v). Each w_k is the width of a category, and b_k the part of it that lies
between τ₁ and the case's position v. The sampler holds v, and not y*, so thresholds move with all other parameters and
carry the responses along. The two outer categories have a working parameter in place of a width, so that a variable's
scale can move too (parameter expansion; Liu and Wu, 1999). Since y* is linear in w, a transition needs only the
cross-products of the b_k:

    D = log|Σ| + tr(Σ⁻¹Q) − 2 Σ (n_k / N) log w_k,    Q = the mean of (y* − Πx)(y* − Πx)ᵀ.

A continuous variable is its own position, with one category of width 1. A missing value is drawn without limits.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from simstudy.numerics import Array
from simstudy.numerics.backend import compiled, jax, jnp, map_rows
from simstudy.numerics.linalg import invert, product, take
from simstudy.sem.discrepancy.sampling import Augmented, Completion, Evidence
from simstudy.sem.discrepancy.sampling.gibbs import stacked, sweep
from simstudy.sem.model.polychoric.margins import FAR, density, interval_probability
from simstudy.sem.model.polychoric.moments import cases_of, polychoric_moments
from simstudy.sem.model.responses import responses
from simstudy.sem.model.sample import Sample

_JITTER = 0.5  # of a value's quantile, after it has been mirrored
_PILOT_SWEEPS = 30


class Limits(NamedTuple):
    """What is known of the cases. The leading axis is the group."""

    x: Array  # (predictor, case), which is 0 for a case that only pads the array
    lower: Array  # (observed, case): of the position. Both limits are its value if that is known
    upper: Array
    n: Array  # (): the cases in all groups


class Products(NamedTuple):
    """Cross-products over N. The leading axis is the group."""

    xx: Array  # (predictor, predictor)
    bx: Array  # (category, observed, predictor)
    bb: Array  # (category of j, category of i, i, j)
    shares: Array  # (category, observed): n_k / N
    anchors: Array  # (working,): N(working parameter, 1) draws, which hold one whose category is empty
    n: Array


class Cut(NamedTuple):
    """One group's y* | x ~ N(Πx + τ₁, Σ), and how it is cut."""

    pi: Array  # (observed, predictor)
    sigma: Array  # (observed, observed)
    widths: Array  # (category, observed)


class LatentResponses(Augmented):
    @cached_property
    def _ordered(self) -> np.ndarray:
        return np.flatnonzero(self.layout.thresholds)

    @property
    def working(self) -> int:
        return 2 * len(self._ordered) * self.layout.groups

    def value(self, theta: Array, statistics: Products) -> Array:
        def of_group(entries: Array, working: Array, own: Products) -> Array:
            (pi, sigma, w), derived = self._cut(entries, working)
            with_x = (w[..., None] * own.bx).sum(axis=0)
            squares = ((own.bb * w[:, None, None]).sum(axis=0) * w[..., None]).sum(axis=0)
            inverse, log_determinant = invert(sigma)
            squares += product(product(pi, own.xx) - 2 * with_x, pi.T)
            deviance = own.xx[0, 0] * log_determinant + (inverse * squares).sum() - 2 * (own.shares * jnp.log(w)).sum()
            # The last term is 0 wherever θ is admissible. Beyond that it turns a trajectory back.
            return deviance + ((working - own.anchors) ** 2).sum() / own.n + 4 * (jnp.minimum(derived, 0) ** 2).sum()

        arguments = (*self._split(theta), statistics)
        return (jax.vmap(of_group)(*arguments) if self.layout.groups > 1 else map_rows(of_group, *arguments)).sum()

    def value_and_gradient(self, theta: Array, statistics: Products) -> tuple[Array, Array]:
        return jax.value_and_grad(self.value)(theta, statistics)

    def curvature(self, theta: Array, statistics: Products) -> Array:
        """The Hessian, with the signs of its negative eigenvalues turned."""
        hessian = jax.hessian(self.value)(theta, statistics)
        scale = jnp.sqrt(jnp.abs(jnp.diag(hessian)) + 1e-12)
        values, vectors = jnp.linalg.eigh(hessian / jnp.outer(scale, scale))
        return (vectors * jnp.abs(values)) @ vectors.T * jnp.outer(scale, scale)

    def excess(self, theta: Array) -> Any:
        """How far the derived variances are below 0, plus 1 if they cannot hold their covariances."""
        layout, places = self.layout, self.layout.places.s
        if not layout.delta:
            return 0.0
        entries = self._split(theta)[0]
        derived = responses(layout, entries).derived
        excess = jnp.maximum(-derived, 0).sum()
        if len(linked := np.flatnonzero(layout.beside_derived)):
            block = take(entries, places[np.ix_(linked, linked)]) + derived[:, linked, None] * np.eye(len(linked))
            excess += ~jnp.isfinite(invert(jnp.moveaxis(block, 0, -1))[1]).all()
        return excess

    def redraw(self, theta: Array, working: Array, cases: Limits, completion: Completion, key: Array) -> Completion:
        entries, before = self._split(theta)

        def of_group(entries: Array, before: Array, after: Array, own: Limits, positions: Array, key: Array) -> Any:
            cut, widths = self._cut(entries, before)[0], self._cut(entries, after)[0].widths
            first, second = jax.random.split(key)
            positions = self.moved(cut, widths, own, positions, first)
            return Completion(positions, self.products(own, positions, after + jax.random.normal(second, after.shape)))

        keys, after = jax.random.split(key, self.layout.groups), working.reshape(before.shape)
        return map_rows(of_group, entries, before, after, cases, completion.values, keys)

    def moved(self, cut: Cut, widths: Array, own: Limits, positions: Array, key: Array) -> Array:
        """One group's positions after a sweep, measured in the new `widths`."""
        means = product(cut.pi, own.x)

        def residuals(at: Array) -> Array:
            return sum(w[:, None] * part for w, part in zip(cut.widths, self._parts(at), strict=True)) - means

        noise = jax.random.uniform(key, positions.shape, jnp.float32, -_JITTER, _JITTER)
        each = (residuals(own.lower), residuals(own.upper), noise)
        found = means + sweep(invert(cut.sigma)[0], residuals(positions), _truncated, each)
        start, moved = jnp.zeros(()), jnp.zeros(())
        for k, (w, (low, high)) in enumerate(zip(widths[..., None], self._ranges, strict=True)):
            moved, start = moved + ((found - start) / w).clip(low, high), start + w * (k > 0)
        return moved.clip(own.lower, own.upper)

    def products(self, own: Limits, positions: Array, anchors: Array) -> Products:
        parts, (k, _) = self._parts(positions), own.x.shape
        size = (len(parts), len(positions))
        columns = jnp.concatenate([own.x, *parts])
        every = columns @ columns.T / own.n
        category = jnp.ceil(positions).clip(0, self.layout.thresholds[:, None])
        shares = jnp.stack([(category == place) @ own.x[0] for place in range(len(parts))]) / own.n
        bb = every[k:, k:].reshape(*size, *size).transpose(2, 0, 1, 3)
        return Products(every[:k, :k], every[k:, :k].reshape(*size, k), bb, shares, anchors, own.n)

    def _parts(self, positions: Array) -> list[Array]:
        """b_k(v) for each category k. Category 0 lies below 0, and category k between k − 1 and k."""
        return [(positions - max(k - 1, 0)).clip(low, high) for k, (low, high) in enumerate(self._ranges)]

    @cached_property
    def _ranges(self) -> list[tuple[Any, np.ndarray]]:
        """The least and the greatest b_k, with the shape (observed, 1)."""
        last = self.layout.thresholds[:, None]
        highs = [np.select([k == last, (k > 0) & (k < last)], [np.inf, 1.0]) for k in range(last.max() + 1)]
        return [(0.0 if k else -np.inf, high) for k, high in enumerate(highs)]

    def _split(self, theta: Array) -> tuple[Array, Array]:
        """Each group's entries and working parameters."""
        model, working = jnp.split(theta, [self.layout.size])
        return self.layout.entries(model), working.reshape(self.layout.groups, -1)

    def _cut(self, entries: Array, working: Array) -> tuple[Cut, Array]:
        """One group's moments and widths, and its derived variances."""
        (pi, sigma, thresholds, derived), last = responses(self.layout, entries), self.layout.thresholds
        categories, count = np.arange(last.max() + 1)[:, None], len(self._ordered)
        outer = np.full((len(categories), len(last)), -1)
        outer[0, self._ordered], outer[last[self._ordered], self._ordered] = np.arange(2 * count).reshape(2, count)
        inner = jnp.pad(jnp.diff(thresholds.T, axis=0), ((1, 1), (0, 0)))
        widths = jnp.where((categories > 0) & (categories < last), inner, jnp.exp(take(working, outer)))
        return Cut(pi - thresholds[:, :1] * (np.arange(pi.shape[1]) == 0), sigma, widths), derived


def _truncated(values: Array, mean: Array, sd: Array, own: tuple[Array, Array, Array]) -> Array:
    """A step within a truncated normal: the value's quantile is mirrored, jittered, and folded back into (0, 1).

    That keeps the quantile uniform. Against a fresh draw, it undoes some of the chain's inertia.
    """
    lower, upper, noise = own
    scale = jnp.where(lower + upper > 2 * mean, -sd, sd)  # probabilities are precise in the lower tail
    # Single precision takes under half the time, and has each probability to a millionth of itself out to 12 SD.
    distances = (((mean - at) / (scale * np.sqrt(2))).clip(-20, 20) for at in (lower, upper, values))
    first, last, here = (jax.lax.erfc(distance.astype(jnp.float32)) / 2 for distance in distances)
    quantile = 1 - jnp.abs(1 - jnp.abs((last - here) / (last - first) + noise))
    moved = mean + scale * jax.scipy.special.ndtri(first + quantile * (last - first))
    return jnp.where(jnp.isfinite(moved), moved.clip(lower, upper), values)


def ordered_evidence(sample: Sample) -> Evidence:
    """The pilot fit gets the mean statistics of responses that are drawn from the sample's polychoric moments."""
    deviance, groups = LatentResponses(sample.model.layout), polychoric_moments(sample)
    last, limits, cuts, shares = deviance.layout.thresholds[:, None], [], [], []
    for g, moments in enumerate(groups):
        x, y, seen, *_ = cases_of(sample, g)
        lower = np.where(last > 0, np.where(y > 0, y - 1, -1e100), y)
        upper = np.where(last > 0, np.where(y < last, y, 1e100), y)
        start = np.where(last > 0, y - 0.5, np.where(seen, y, moments.pi @ np.vstack([np.ones(len(x)), x.T])))
        limits.append(
            (np.vstack([np.ones(len(x)), x.T]), np.where(seen, lower, -1e100), np.where(seen, upper, 1e100), start)
        )
        values, vectors = np.linalg.eigh(moments.correlations)
        sigma = (vectors * np.maximum(values, 0.05)) @ vectors.T * np.outer(moments.sd, moments.sd)
        inner = np.pad(np.diff(moments.thresholds), ((0, 0), (1, 1)))
        widths = np.where((np.arange(inner.shape[1]) > 0) & (np.arange(inner.shape[1]) < last), inner, 1.0)
        cuts.append(
            Cut(moments.pi - moments.thresholds[:, :1] * (np.arange(moments.pi.shape[1]) == 0), sigma, widths.T)
        )
        a, b = moments.margins.terms[..., : len(x)].swapaxes(0, 1).clip(-FAR, FAR)
        kept = np.where(last > 0, (density(a) - density(b)) / interval_probability(a, b), 1.0)
        shares.append(np.mean(seen * kept**2))
    x, lower, upper, start = (stacked(list(parts)) for parts in zip(*limits, strict=True))
    cases = Limits(x, lower, upper, np.full(len(x), float(sample.n)))
    first = jax.device_get(_typical(deviance, Cut(*map(np.array, zip(*cuts, strict=True))), cases, start))
    return Evidence(deviance, first.statistics, cases, first, float(np.average(shares, weights=sample.counts)))


@compiled(static=1)
def _typical(deviance: LatentResponses, cuts: Cut, cases: Limits, positions: Array) -> Completion:
    """The last positions of `_PILOT_SWEEPS` sweeps, and the mean statistics of the later half."""

    def of_group(cut: Cut, own: Limits, positions: Array) -> Completion:
        anchors = jnp.zeros(deviance.working // deviance.layout.groups)

        def step(index: Array, state: Completion) -> Completion:
            moved = deviance.moved(cut, cut.widths, own, state.values, jax.random.key(index, impl="philox4x32"))
            weight = 1 / jnp.maximum(index + 1 - _PILOT_SWEEPS // 2, 1)
            found = deviance.products(own, moved, anchors)
            return Completion(moved, jax.tree.map(lambda a, b: a + weight * (b - a), state.statistics, found))

        shapes = jax.eval_shape(deviance.products, own, positions, anchors)
        return jax.lax.fori_loop(0, _PILOT_SWEEPS, step, Completion(positions, jax.tree.map(jnp.zeros_like, shapes)))

    return map_rows(of_group, cuts, cases, positions)
