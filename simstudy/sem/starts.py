"""Start values, and each parameter's natural unit. Both follow the data's units."""

from typing import NamedTuple

import numpy as np

from simstudy.sem.layout import conditional_moments, total_effects
from simstudy.sem.model import Model
from simstudy.sem.sample import Sample


class Starts(NamedTuple):
    theta: np.ndarray
    units: np.ndarray  # the size of each coordinate that would be 1 if every variable were standardized


def start_values(sample: Sample) -> Starts:
    """Loadings from each factor's first principal component, half of each variance left as residual, and no paths."""
    if "starts" not in sample.memo:
        sample.memo["starts"] = _start_values(sample.model, sample)
    return sample.memo["starts"]


def _start_values(model: Model, sample: Sample) -> Starts:
    count, groups = len(model.rows), len(model.groups)
    target, source = model.positions
    covariance, loadings = _with_factors(model, np.average(sample.covariances, axis=0, weights=sample.counts))
    sd = np.sqrt(np.diag(covariance))
    is_path = ~model.in_s & (source < len(sd))
    is_variance = model.in_s & (target == source)
    indicator = np.append(loadings.any(axis=1), False)
    rows = np.zeros(count)
    rows[is_path] = loadings[target[is_path], source[is_path]]
    rows[is_variance] = (sd**2 * np.where(indicator[:-1], 0.5, 1.0))[target[is_variance]]
    dependent = np.isin(np.arange(len(sd) + 1), target[is_path])
    between = model.in_s & ~is_variance & ~dependent[target] & ~dependent[source]
    rows[between] = 0.5 * covariance[target[between], source[between]]
    stated = np.array([np.nan if row.start is None else row.start for row in model.rows])
    rows = np.where(np.isnan(stated), rows, stated)
    linear = np.concatenate([rows, np.zeros(len(model.map.differenced))])
    theta = linear[model.map.owners]
    for r in np.flatnonzero(~np.isnan(stated)):
        if np.count_nonzero(model.map.basis[r]) == 1:
            theta[model.map.basis[r] == 1] = stated[r]
    units = model.units(np.tile(sd, (groups, 1)))[model.map.owners]
    theta = _make_definite(model, theta, units)
    return Starts(_fit_intercepts(model, sample, theta, sd) if model.meanstructure else theta, units)


def _with_factors(model: Model, observed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Extend the covariance matrix by a stand-in for each factor, in the order of `model.positions`, with loadings."""
    p, m, k = len(model.observed), len(model.latent), len(model.predictors)
    size = len(model.rows) // len(model.groups)
    target, source = (ends[:size] for ends in model.positions)
    place = np.concatenate([np.arange(p + m, p + m + k), np.arange(p)])
    covariance, loadings = np.eye(p + m + k), np.zeros((p + m + k,) * 2)
    covariance[np.ix_(place, place)] = observed
    fixed = model.fixed_values[:size]
    own = np.array([row.kind == "loading" for row in model.rows[:size]]) & (fixed != 0)
    pending = set(range(p, p + m))
    while pending:
        factor = min(pending, key=lambda f: (len(pending & set(target[own & (source == f)])), f))
        pending.remove(factor)
        rows = np.flatnonzero(own & (source == factor))
        items, values = target[rows], fixed[rows]
        (variance,) = fixed[model.in_s[:size] & (target == factor) & (source == factor)]
        if not len(items):
            covariance[factor, factor] = variance if variance > 0 else 1.0
            continue
        sd = np.sqrt(covariance[items, items])
        eigenvalues, vectors = np.linalg.eigh(covariance[np.ix_(items, items)] / np.outer(sd, sd))
        direction = vectors[:, -1]
        known = ~np.isnan(values)
        direction = direction * np.copysign(1, direction[known] @ values[known] if known.any() else direction[0])
        direction = np.copysign(np.maximum(np.abs(direction), 0.3 * np.abs(direction).max()), direction)
        common = (eigenvalues[-1] - 1) * len(items) / (len(items) - 1) if len(items) > 1 else 1.0
        raw = direction * sd * np.sqrt(np.clip(common, 0.1 * len(items), 0.5 * len(items)))
        if variance > 0:
            scale = np.sqrt(variance)
        else:
            scale = np.linalg.norm(raw[known]) / np.linalg.norm(values[known]) if known.any() else 1.0
        weights = direction / sd
        weights *= scale / np.sqrt(weights @ covariance[np.ix_(items, items)] @ weights)
        covariance[factor] = covariance[:, factor] = weights @ covariance[items]
        covariance[factor, factor] = scale**2
        loadings[items, factor] = raw / scale
    return covariance, loadings


def _make_definite(model: Model, theta: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Raise the free variances until Σ is positive definite, which large fixed covariances can prevent."""
    is_variance = np.array([p.kind == "variance" for p in model.coordinates])
    p = len(model.observed)
    for _ in range(20):
        try:
            np.linalg.cholesky(conditional_moments(model.layout, theta)[1][:, :p, :p])
            break
        except np.linalg.LinAlgError:
            theta = np.where(is_variance, 2 * np.maximum(theta, units / 4), theta)
    return theta


def _fit_intercepts(model: Model, sample: Sample, theta: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """Set the intercepts by least squares, since the implied means are linear in them."""
    chosen = np.array([p.kind == "intercept" for p in model.coordinates])
    chosen &= np.array([row.start is None for row in model.rows] + [True] * len(model.map.differenced))[
        model.map.owners
    ]
    if not chosen.any():
        return theta
    layout, p, k = model.layout, len(model.observed), len(model.predictors)
    a, b, _ = layout.matrices(layout.entries(theta))
    effects = total_effects(a, layout.depth)[:, :p] / sd[:p, None]
    x = np.pad(sample.means[:, :k], ((0, 0), (1, 0)), constant_values=1)
    gap = sample.means[:, k:] / sd[:p] - (effects @ (b @ x[..., None]))[..., 0]
    place = layout.places.b[:, 0]
    moved = (place >= 0) & (place < layout.varying)
    slopes = effects[:, :, moved] @ layout.basis[:, place[moved]][:, :, chosen]
    norms = np.linalg.norm(slopes, axis=(0, 1)) + 1e-300
    theta = theta.copy()
    theta[chosen] += np.linalg.lstsq(slopes.reshape(-1, chosen.sum()) / norms, gap.ravel())[0] / norms
    return theta
