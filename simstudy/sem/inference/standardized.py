"""The standardized solution at a point θ, and whether that point is admissible."""

import numpy as np

from simstudy.errors import listing
from simstudy.numerics.definiteness import degenerate
from simstudy.sem.discrepancy import discrepancy_of
from simstudy.sem.model.compiled import Model
from simstudy.sem.model.layout import Moments, total_effects
from simstudy.sem.model.responses import responses
from simstudy.sem.model.sample import Sample


def standardize(sample: Sample, theta: np.ndarray) -> np.ndarray:
    """lavaan's std.all for each of `model.parameters`: variables have variance 1, and covariances are correlations."""
    return solutions(sample, theta)[0]


def solutions(sample: Sample, theta: np.ndarray) -> tuple[np.ndarray, Moments]:
    """The standardized values (..., parameter) and the observed variables' moments, from θ (..., coordinate).

    A loading or path is multiplied by SD(source) / SD(target), and an intercept by 1 / SD. A variance is divided by the
    variable's total variance, and a covariance S_ij by √|S_ii S_jj|.
    """
    model, layout, k = sample.model, sample.model.layout, len(sample.model.predictors)
    a, b, s = layout.matrices(layout.entries(theta))
    effects = total_effects(a, layout.depth)
    pi, sigma = effects @ b, effects @ s @ effects.mT
    given = sample.covariances[:, :k, :k] * discrepancy_of(model).inflation(sample)[:, None, None]
    slopes, linear = pi[..., layout.predictors - k :], model.row_values(theta)
    variances = np.linalg.diagonal(sigma) + np.vecdot(slopes @ given, slopes)
    of_predictors = np.broadcast_to(np.linalg.diagonal(given), (*variances.shape[:-1], k))
    with np.errstate(all="ignore"):
        sd = np.sqrt(np.concatenate([variances, of_predictors], axis=-1))
        units = model.units(sd, np.sqrt(np.abs(np.linalg.diagonal(s))))
        standardized = model.standardized(linear, units)
    return standardized, Moments.of_observed(layout, pi, sigma)


def inadmissibility(model: Model, theta: np.ndarray) -> str:
    """A sentence that says why no population could have the variances and covariances in θ, or '' if one could."""
    s = model.layout.matrices(model.layout.entries(theta)).s
    names, variances = np.array(model.observed + model.latent), np.diagonal(s, axis1=1, axis2=2)
    if (negative := (variances < 0).any(axis=0)).any():
        return f"Not admissible: the variance of {listing(names[negative])} is negative."
    if model.categories:
        steps = np.diff(responses(model.layout, model.layout.entries(theta)).thresholds)
        falls = (steps < 0) & (np.arange(steps.shape[-1]) + 1 < model.layout.thresholds[:, None])
        if falls.any():
            return (
                f"Not admissible: the thresholds of {listing(np.array(model.observed)[falls.any(axis=(0, 2))])} fall."
            )
    for group in s:
        if len(involved := degenerate(group, -1e-9)):
            return f"Not admissible: the covariance matrix of {listing(names[involved])} is not positive definite."
    return ""
