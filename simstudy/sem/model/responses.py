"""The moments of the latent responses that a model with ordered variables implies.

Only the m variables that arrows leave need total effects. With R their rows of the identity,

    (I − A)⁻¹ = I + GR,    G = ARᵀ(I − RARᵀ)⁻¹,

so Σ costs a multiple of m for each of its entries. Under the delta parameterization, the residual variance of an
ordered variable is whatever gives it the variance 1/δ² given the predictors, where δ is its scale factor.
"""

from typing import NamedTuple

import numpy as np

from simstudy.numerics import Array
from simstudy.numerics.linalg import product, take
from simstudy.sem.model.layout import Layout


class Responses(NamedTuple):
    """y* | x ~ N(Πx, Σ), over any leading axes. A continuous variable is its own response."""

    pi: Array  # (..., observed, predictor)
    sigma: Array  # (..., observed, observed)
    thresholds: Array  # (..., observed, threshold), padded with zeros
    derived: Array  # (..., variable): the residual variances that the scale factors imply, and 0 for the others


def responses(layout: Layout, entries: Array) -> Responses:
    """The implied moments, from the entries' values (..., entry)."""
    xp, p, n, (a, b, s) = entries.__array_namespace__(), layout.observed, layout.variables, layout.places
    causes = np.flatnonzero((a >= 0).any(axis=0))
    pi, sigma, effects = take(entries, b[:p]), take(entries, s[:p, :p]), take(entries, a[:p, causes])
    if (a[np.ix_(causes, causes)] >= 0).any():
        direct, among = effects, take(entries, a[np.ix_(causes, causes)])
        if layout.depth is None:
            effects = direct @ xp.linalg.inv(np.eye(len(causes)) - among)
        for _ in range((layout.depth or 1) - 1):
            effects = direct + product(effects, among)
    if len(causes):
        pi = pi + product(effects, take(entries, b[causes]))
        sigma = sigma + product(product(effects, take(entries, s[np.ix_(causes, causes)])), effects.mT)
    if (s[causes, :p] >= 0).any():
        shared = product(effects, take(entries, s[causes, :p]))
        sigma = sigma + shared + shared.mT
    scales, thresholds = (take(entries, place) for place in layout.ordinal_places)
    derived, is_ordered = xp.zeros_like(scales), layout.thresholds > 0
    if layout.delta:
        lacking = 1 / xp.where(is_ordered, scales, 1.0) ** 2 - (sigma * np.eye(p)).sum(axis=-1)
        derived = xp.where(is_ordered, lacking, 0.0)
        if is_ordered[causes[causes < p]].any():
            total = np.eye(p) + effects @ np.eye(n)[causes, :p]
            shares = xp.where(np.outer(is_ordered, is_ordered), total**2, np.eye(p))
            derived = xp.linalg.solve(shares, derived[..., None])[..., 0]
            sigma = sigma + (total * derived[..., None, :]) @ total.mT
        else:
            sigma = sigma + derived[..., None] * np.eye(p)
    return Responses(pi, sigma, thresholds, xp.concat([derived, xp.zeros((*derived.shape[:-1], n - p))], axis=-1))
