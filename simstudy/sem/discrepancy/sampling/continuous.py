"""Continuous variables. Missing values are integrated out if they have few patterns, and else drawn."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from simstudy.numerics import Array
from simstudy.numerics.backend import jax, jnp, map_rows
from simstudy.numerics.linalg import invert, product
from simstudy.sem.discrepancy.normal import likelihood
from simstudy.sem.discrepancy.normal.saturated import saturated
from simstudy.sem.discrepancy.normal.woodbury import fast_deviance
from simstudy.sem.discrepancy.sampling import Augmented, Completion, Deviance, Evidence
from simstudy.sem.discrepancy.sampling.gibbs import padded_size, stacked, sweep
from simstudy.sem.model.responses import responses
from simstudy.sem.model.sample import Sample
from simstudy.sem.model.sufficient_statistics import Statistics

_OVERRELAXATION = -0.7  # Adler's (1981): a value moves to the other side of its mean, which undoes the chain's inertia


@dataclass(frozen=True)
class Normal(Deviance):
    complete: bool = True

    def value(self, theta: Array, statistics: Statistics) -> Array:
        return fast_deviance(self.layout, self.complete, theta, statistics)

    def value_and_gradient(self, theta: Array, statistics: Statistics) -> tuple[Array, Array]:
        return likelihood.deviance_and_gradient(self.layout, theta, statistics)

    def curvature(self, theta: Array, statistics: Statistics) -> Array:
        return likelihood.hessian(self.layout, theta, statistics, 0.0)


class Incomplete(NamedTuple):
    """The cases that lack a value. The leading axis is the group, and all columns but the constant are centred."""

    x: Array  # (predictor, case), which is 0 for a case that only pads the array
    slots: Array  # (observed, case): a missing value's own position among the random numbers, from 1, and else 0
    numbers: Array  # (random number,), of which only the length is used
    centres: Array  # (column,)
    others: Array  # (column, column): the complete cases' cross-products
    weight: Array  # (): the group's share of the cases
    n: Array  # (): the cases in all groups


class Imputed(Normal, Augmented):
    def redraw(self, theta: Array, working: Array, cases: Incomplete, completion: Completion, key: Array) -> Completion:
        layout, k = self.layout, self.layout.predictors

        def of_group(entries: Array, own: Incomplete, y: Array, noise: Array) -> Completion:
            pi, sigma, *_ = responses(layout, entries)
            means = product(pi.at[:, 0].add(pi @ own.centres[:k] - own.centres[k:]), own.x)
            each = (own.slots > 0, jnp.take(noise, own.slots, mode="clip"))
            y = means + sweep(invert(sigma)[0], y - means, _overrelaxed, each)
            columns = jnp.concatenate([own.x, y])
            return Completion(y, _statistics(own.others + columns @ columns.T, own))

        noise = jax.random.normal(key, cases.numbers.shape)
        return map_rows(of_group, layout.entries(theta), cases, completion.values, noise)


def _overrelaxed(values: Array, mean: Array, sd: Array, own: tuple[Array, Array]) -> Array:
    is_missing, noise = own
    moved = mean + _OVERRELAXATION * (values - mean) + np.sqrt(1 - _OVERRELAXATION**2) * sd * noise
    return jnp.where(is_missing, moved, values)


def _statistics(products: Array, own: Incomplete) -> Statistics:
    """One group's single block, from the cross-products of its centred columns."""
    xp, k = products.__array_namespace__(), len(own.x)
    root = xp.linalg.cholesky(products / own.n).T
    root = (root + root[:, :1] * own.centres)[None]
    return Statistics(root[..., :k], root[..., k:], xp.ones((1, len(own.slots))), own.weight[None])


def normal_evidence(sample: Sample) -> Evidence:
    """Without a mean structure the means are integrated out under a flat prior, which costs each group one case."""
    layout, statistics = sample.model.layout, sample.statistics
    if _is_quicker_to_draw(sample):
        return _imputed_evidence(sample)
    if not sample.model.meanstructure:
        statistics = statistics._replace(weight=statistics.weight - 1 / sample.n)
    return Evidence(Normal(layout, sample.complete), statistics)


def _is_quicker_to_draw(sample: Sample) -> bool:
    """Integrating costs every gradient a multiple of the patterns, and drawing costs a transition one of the cases.

    Draws move slowly in a direction that few cases inform, so each pair of variables needs a tenth of them.
    """
    _, blocks, height, _ = sample.statistics.y.shape
    if blocks * height <= 4 * len(sample.model.columns) + 4 or sample.counts.max() > 10 * blocks * height:
        return False
    seen = [(~np.isnan(rows)).astype(float) for rows in sample.groups]
    return all((own.T @ own).min() > len(own) / 10 for own in seen) and bool(np.isfinite(saturated(sample).deviance))


def _imputed_evidence(sample: Sample) -> Evidence:
    """The pilot fit gets the saturated model's expected statistics."""
    k, found, groups = sample.model.layout.predictors, saturated(sample), list[Any]()
    for rows, means, pi, sigma in zip(sample.design(), sample.means, found.pi, found.sigma, strict=True):
        centres = np.append(0, means)
        centred, lacks = (rows - centres).T, np.isnan(rows).any(axis=1)
        missing = np.isnan(centred[k:, lacks])
        expected = np.hstack([rows[:, :k], rows[:, :k] @ pi.T]) - centres
        groups.append(
            (
                centred[:k, lacks],
                missing * missing.cumsum().reshape(missing.shape),
                np.nan_to_num(centred[k:, lacks]),
                centres,
                centred[:, ~lacks] @ centred[:, ~lacks].T,
                expected.T @ expected + len(rows) * np.pad(sigma, (k, 0)),
            )
        )
    x, slots, y, centres, others, products = map(list, zip(*groups, strict=True))
    numbers = np.zeros((len(x), padded_size(1 + max(int(own.max(initial=0)) for own in slots))))
    n = np.full(len(x), float(sample.n))
    cases = Incomplete(stacked(x), stacked(slots), numbers, np.array(centres), np.array(others), sample.counts / n, n)
    each = [_statistics(own, Incomplete(*(array[g] for array in cases))) for g, own in enumerate(products)]
    statistics = Statistics(*map(np.array, zip(*each, strict=True)))
    share = float((sample.statistics.weight * sample.statistics.seen.mean(axis=-1)).sum())
    return Evidence(Imputed(sample.model.layout), statistics, cases, Completion(stacked(y), statistics), share)
