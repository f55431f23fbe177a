"""Start values, and each parameter's natural unit. Both follow the data's units."""

from typing import NamedTuple

import numpy as np

from simstudy.sem.model.compiled import Model
from simstudy.sem.model.layout import conditional_moments, total_effects
from simstudy.sem.model.sample import Sample
lazy from simstudy.sem.model.polychoric.moments import polychoric_moments


class Starts(NamedTuple):
    theta: np.ndarray  # (coordinate,)
    units: np.ndarray  # (coordinate,): the size that would be 1 if every variable were standardized
    row_units: np.ndarray  # (row,): the same for each row of the linear map


def start_values(sample: Sample) -> Starts:
    """The start values and units, computed once for each sample.

    Loadings come from each factor's first principal component, an indicator's residual variance is half of its
    variance, and paths are zero.
    """
    if "starts" not in sample.memo:
        sample.memo["starts"] = _start_values(sample.model, sample)
    return sample.memo["starts"]


def _start_values(model: Model, sample: Sample) -> Starts:
    count, groups = len(model.rows), len(model.groups)
    target, source = model.positions
    means, covariances, thresholds = _moments(sample)
    covariance, loadings = _covariance_with_factors(model, np.average(covariances, axis=0, weights=sample.counts))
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
    rows[model.kinds == "scale"], rows[model.kinds == "threshold"] = 1.0, thresholds
    stated = np.array([np.nan if row.start is None else row.start for row in model.rows])
    rows = np.where(np.isnan(stated), rows, stated)
    linear = np.concatenate([rows, np.zeros(len(model.map.differenced))])
    theta = linear[model.map.owners]
    for r in np.flatnonzero(~np.isnan(stated)):
        if np.count_nonzero(model.map.basis[r]) == 1:
            theta[model.map.basis[r] == 1] = stated[r]
    row_units = model.units(np.tile(sd, (groups, 1)))
    units = row_units[model.map.owners]
    theta = _make_definite(model, theta, units)
    if model.categories:
        # A threshold that is fixed or tied away from its group's own tells where that group's response lies.
        chosen = np.flatnonzero(model.kinds == "threshold")
        shifts = (model.linear_values(theta)[chosen] - thresholds) / model.layout.thresholds[target[chosen]]
        np.add.at(means, (chosen * groups // count, len(model.predictors) + target[chosen]), shifts)
    return Starts(_fit_intercepts(model, means, theta, sd) if model.meanstructure else theta, units, row_units)


def _moments(sample: Sample) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each group's means and covariances of the model's columns, and a value for each of its rows of thresholds.

    A latent response has the mean 0. Given the predictors its variance is 1, or 2 if its residual variance is 1.
    """
    model, k = sample.model, len(sample.model.predictors)
    if not model.categories:
        return sample.means, sample.covariances, np.zeros(0)
    groups, is_ordered = polychoric_moments(sample), model.layout.thresholds > 0
    sd = np.where(is_ordered & (not model.layout.delta), np.sqrt(2), 1.0)[:, None]
    pi, sigma, cuts = (np.nan_to_num([getattr(own, name) for own in groups]) for name in ("pi", "sigma", "thresholds"))
    means, covariances = sample.joint_moments(sd * pi, sd * sigma * sd.T)
    cuts = sd * cuts - means[:, k:, None]
    means[:, k:] *= ~is_ordered
    rows = [(row, j) for row, j in zip(model.rows, model.positions[0], strict=True) if row.kind == "threshold"]
    return means, covariances, np.array([cuts[row.group, j, int(row.entry.rhs[1:]) - 1] for row, j in rows])


def _covariance_with_factors(model: Model, observed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The covariance matrix extended by a weighted sum of indicators for each factor, and the loadings on those sums.

    `observed` is in the order of `model.columns`. Both results are (variable, variable), in that of `model.positions`.
    """
    p, m, k = len(model.observed), len(model.latent), len(model.predictors)
    size = len(model.rows) // len(model.groups)
    target, source = (ends[:size] for ends in model.positions)
    place = np.concatenate([np.arange(p + m, p + m + k), np.arange(p)])
    covariance, loadings = np.eye(p + m + k), np.zeros((p + m + k,) * 2)
    covariance[np.ix_(place, place)] = observed
    fixed = model.fixed_values[:size]
    own = np.array([row.kind == "loading" for row in model.rows[:size]]) & (fixed != 0)
    pending = set(range(p, p + m))
    indicators = {f: set(target[own & (source == f)]) for f in pending}
    unmarked = [f for f in sorted(pending) if np.isnan(fixed[own & (source == f)]).all()]
    while pending:
        factor = min(pending, key=lambda f: (len(pending & indicators[f]), f))
        pending.remove(factor)
        rows = np.flatnonzero(own & (source == factor))
        items, values = target[rows], fixed[rows]
        (variance,) = fixed[model.in_s[:size] & (target == factor) & (source == factor)]
        if not len(items):
            covariance[factor, factor] = variance if variance > 0 else 1.0
            continue
        sd = np.sqrt(covariance[items, items])
        known = ~np.isnan(values)
        # Factors whose loadings on the same items are all free must start apart: no optimizer leaves that saddle.
        alike = [] if known.any() else [f for f in unmarked if indicators[f] == indicators[factor]]
        correlations = covariance[np.ix_(items, items)] / np.outer(sd, sd)
        if 1 < len(alike) < len(items):
            standardized = _rotated_components(correlations, len(alike), items)[:, alike.index(factor)]
        else:
            standardized = _first_component(correlations)
        # The loadings λ obey normal·λ = normal·offset, whether some are fixed or, as in effects coding, their sum is.
        offset = model.map.offset[rows]
        normal = np.nan_to_num(values) if known.any() else model.immovable(rows) @ offset
        is_constrained = abs(normal @ offset) > 1e-9
        side = normal @ (standardized * sd) * (normal @ offset) if is_constrained else standardized[0]
        direction = standardized * np.copysign(1, side)
        raw = direction * sd
        if variance > 0:
            scale = np.sqrt(variance)
        elif known.any():
            scale = np.linalg.norm(raw[known]) / np.linalg.norm(values[known])
        elif is_constrained:
            scale = max(abs(normal @ raw), np.abs(normal) @ np.abs(raw) / 10) / abs(normal @ offset)
        else:
            scale = 1.0
        weights = direction / sd
        weights *= scale / np.sqrt(weights @ covariance[np.ix_(items, items)] @ weights)
        covariance[factor] = covariance[:, factor] = weights @ covariance[items]
        covariance[factor, factor] = scale**2
        loadings[items, factor] = raw / scale
    return covariance, loadings


def _first_component(correlations: np.ndarray) -> np.ndarray:
    """Standardized loadings (item,) on one factor, from the first principal component. None of them is near zero."""
    size = len(correlations)
    eigenvalues, vectors = np.linalg.eigh(correlations)
    direction = np.copysign(np.maximum(np.abs(vectors[:, -1]), 0.3 * np.abs(vectors[:, -1]).max()), vectors[:, -1])
    common = (eigenvalues[-1] - 1) * size / (size - 1) if size > 1 else 1.0
    return direction * np.sqrt(np.clip(common, 0.1 * size, 0.5 * size))


def _rotated_components(correlations: np.ndarray, count: int, items: np.ndarray) -> np.ndarray:
    """Standardized loadings with the shape (item, factor): the first principal components, rotated by varimax.

    The factors come in the order of their items, whichever order each factor's line names those in.
    """
    eigenvalues, vectors = np.linalg.eigh(correlations)
    loadings = rotated = 0.8 * vectors[:, -count:] * np.sqrt(np.maximum(eigenvalues[-count:], 0.1))
    for _ in range(100):
        left, _, right = np.linalg.svd(loadings.T @ (rotated * (rotated**2 - (rotated**2).mean(axis=0))))
        rotated = loadings @ left @ right
    return rotated[:, np.argsort(items @ rotated**2 / (rotated**2).sum(axis=0))]


def _make_definite(model: Model, theta: np.ndarray, units: np.ndarray) -> np.ndarray:
    """θ with its free variances raised until Σ is positive definite, which large fixed covariances can prevent."""
    is_variance = np.array([p.kind == "variance" for p in model.coordinates])
    p = len(model.observed)
    for _ in range(20 if model.layout.delta else 0):  # a derived variance rises as the other terms shrink
        if model.row_values(theta)[model.derived].min() > 0.05:
            break
        theta = np.where([own.kind in ("scale", "threshold") for own in model.coordinates], theta, 0.9 * theta)
    for _ in range(20):
        try:
            np.linalg.cholesky(conditional_moments(model.layout, theta)[1][:, :p, :p])
            break
        except np.linalg.LinAlgError:
            theta = np.where(is_variance, 2 * np.maximum(theta, units / 4), theta)
    return theta


def _fit_intercepts(model: Model, means: np.ndarray, theta: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """θ with its intercepts fitted to the sample means by least squares, since the implied means are linear in them."""
    chosen = np.array([p.kind == "intercept" for p in model.coordinates])
    chosen &= np.array([row.start is None for row in model.rows] + [True] * len(model.map.differenced))[
        model.map.owners
    ]
    if not chosen.any():
        return theta
    layout, p, k = model.layout, len(model.observed), len(model.predictors)
    a, b, _ = layout.matrices(layout.entries(theta))
    effects = total_effects(a, layout.depth)[:, :p] / sd[:p, None]
    x = np.pad(means[:, :k], ((0, 0), (1, 0)), constant_values=1)
    mean_residuals = means[:, k:] / sd[:p] - (effects @ (b @ x[..., None]))[..., 0]
    place = layout.places.b[:, 0]
    moved = (place >= 0) & (place < layout.varying)
    slopes = effects[:, :, moved] @ layout.basis[:, place[moved]][:, :, chosen]
    norms = np.linalg.norm(slopes, axis=(0, 1)) + 1e-300
    theta = theta.copy()
    theta[chosen] += np.linalg.lstsq(slopes.reshape(-1, chosen.sum()) / norms, mean_residuals.ravel())[0] / norms
    return theta
