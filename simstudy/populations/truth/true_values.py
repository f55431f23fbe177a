"""True values, in the identification of an analysis model."""

from collections.abc import Sequence

import numpy as np

from simstudy.populations.contract import Truth
from simstudy.populations.structure import Structure, rounded
from simstudy.populations.truth.identification import Identification
from simstudy.populations.truth.reduced_form import in_model_variables
from simstudy.sem.model import signs
from simstudy.sem.model.compiled import Model

ROUNDING_ERROR = 1e-11  # in standardized units. Selection is scored against exact zeros.


def true_values(populations: Sequence[Structure], model: Model) -> Truth:
    """The true value of each of the model's parameters. `populations` has one structure for each of its groups."""
    groups, undefined = zip(*(in_model_variables(own, model, g) for g, own in enumerate(populations)), strict=True)
    sd = np.array([group.sd for group in groups])
    unscaled = _without_rounding_error(_row_values(groups, np.array(undefined), model), model.units(sd))
    identification = Identification(model, unscaled)
    if model.meanstructure:
        unscaled = unscaled.copy()
        unscaled[identification.is_intercept] = identification.intercepts(np.array([group.paths for group in groups]))
    scale = identification.scale
    rows = np.where(unscaled == 0, 0.0, unscaled * model.units(scale)[: len(unscaled)])
    size = np.abs(np.nan_to_num(scale, nan=1.0))
    linear = _aligned(_without_rounding_error(model.map.with_differences(rows), model.units(sd * size)), model)
    residual_sd = np.sqrt(np.abs([np.diag(group.residuals) for group in groups]))
    with np.errstate(all="ignore"):
        standardized = model.standardized(linear, model.units(sd * size, residual_sd * size))
    return Truth(
        _by_name(model.with_definitions(linear), model),
        _by_name(standardized, model),
        _omitted_loadings(groups, scale, model),
    )


def _omitted_loadings(groups: Sequence[Structure], scale: np.ndarray, model: Model) -> dict[tuple[str, str], float]:
    """By (factor, group), the sum of squares of the true loadings on indicators that the model gives other factors."""
    paths, found = np.array([own.paths for own in groups]), dict[tuple[str, str], float]()
    target, source = model.positions
    indicators = [
        j for row, j in zip(model.rows, target, strict=True) if row.entry.op == "=~" and j < len(model.observed)
    ]
    arrows = ~model.in_s & (source < paths.shape[1])
    paths[:, target[arrows], source[arrows]] = 0
    squares = (paths[:, sorted(set(indicators))] ** 2).sum(axis=1) / scale**2
    for g, group in enumerate(model.groups):
        found |= {(factor, group): squares[g, j] for j, factor in enumerate(model.latent, len(model.observed))}
    return {factor: float(value) for factor, value in found.items() if value > ROUNDING_ERROR}


def _row_values(groups: Sequence[Structure], undefined: np.ndarray, model: Model) -> np.ndarray:
    """The value of each row of the parameter table on the population's scale, or NaN where it has none."""
    target, source = model.positions
    group = np.array([row.group for row in model.rows])
    paths = np.array([np.column_stack([own.paths, own.intercepts]) for own in groups])
    values = np.where(undefined[group, target], np.nan, paths[group, target, source])
    group, target, source = (index[model.in_s] for index in (group, target, source))
    covariances = np.array([own.residuals for own in groups])[group, target, source]
    values[model.in_s] = np.where(undefined[group, target] | undefined[group, source], np.nan, covariances)
    k = len(model.predictors)
    for r in np.flatnonzero(np.isin(model.kinds, ("threshold", "scale"))):
        own, j, entry = groups[model.rows[r].group], model.positions[0][r], model.rows[r].entry
        if entry.op == "|":
            values[r] = own.thresholds[entry.lhs][int(entry.rhs[1:]) - 1]
        else:  # 1 / SD(y* | x). The predictors come last
            x = slice(len(own.names) - k, None)
            explained = own.covariance[j, x] @ np.linalg.solve(own.covariance[x, x], own.covariance[x, j])
            values[r] = (own.covariance[j, j] - explained) ** -0.5
    return values


def _without_rounding_error(values: np.ndarray, units: np.ndarray) -> np.ndarray:
    return np.where(np.abs(values) < ROUNDING_ERROR * np.nan_to_num(units[: len(values)], posinf=0), 0.0, values)


def _aligned(linear: np.ndarray, model: Model) -> np.ndarray:
    """The values with the factors' signs reversed where a fit would reverse them.

    This works on the rows and not on θ, since true values need not obey the model's constraints.
    """
    for flip in model.flips:
        theta = np.nan_to_num(linear[model.map.owners])
        if (signs.align(theta, [flip]) != theta).any():
            linear = np.where(model.rows_of(flip.signs < 0), -linear, linear)
    return linear


def _by_name(values: np.ndarray, model: Model) -> dict[tuple[str, str], float]:
    return {
        (parameter.name, parameter.group): rounded(value, 12) if np.isfinite(value) else np.nan
        for parameter, value in zip(model.parameters, values, strict=True)
    }
