"""Standard errors from the sandwich Cov(θ̂) = H⁻¹JH⁻¹/N, with H half the curvature and J the scores' covariance."""

from typing import Literal

import numpy as np

from simstudy.numerics.definiteness import scaled_inverse
from simstudy.sem.discrepancy import discrepancy_of
from simstudy.sem.model.compiled import Model
from simstudy.sem.model.sample import Sample

StandardErrors = Literal["expected", "observed", "robust"]


def sampling_covariance(
    sample: Sample, theta: np.ndarray, free: np.ndarray, kind: StandardErrors, expected: np.ndarray
) -> tuple[np.ndarray, float | None]:
    """Cov(θ̂), which is zero outside the `free` coordinates, and the divisor of the robust χ² if there is one.

    `expected` is the expected Hessian. `robust` takes J from the cases, and the discrepancy says which Hessian it uses.
    """
    discrepancy, block = discrepancy_of(sample.model), np.ix_(free, free)
    observed = kind == "observed" or (kind == "robust" and discrepancy.robust_uses_observed_hessian)
    hessian = (
        discrepancy.hessian(sample, theta, observed=True)
        if observed
        else discrepancy.information(sample, theta, expected)
    )
    inverse, covariance, scaling = scaled_inverse(hessian[block] / 2), np.zeros_like(hessian), None
    if kind == "robust":
        product = inverse @ discrepancy.score_products(sample, theta)[block]
        scaling = discrepancy.scaling_factor(sample, np.trace(product), sample.model.moments - free.sum())
    else:
        product = inverse @ discrepancy.score_covariance(sample, theta, hessian)[block]
    covariance[block] = product @ inverse / sample.n
    return covariance, scaling


def standard_errors(model: Model, theta: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """For each of `model.parameters`, by the delta method. As in lavaan, the `derived` rows have none."""
    jacobian = model.map.basis
    with np.errstate(invalid="ignore", divide="ignore"):
        if model.syntax.definitions:
            steps = 1e-4 * np.sqrt(np.diag(covariance))
            up, down = (model.with_definitions(model.linear_values(theta + side * np.diag(steps))) for side in (1, -1))
            change = (up - down).T
            jacobian = np.vstack([jacobian, np.where(steps > 0, change / (2 * steps), 0.0)[len(jacobian) :]])
        errors = np.sqrt(((jacobian @ covariance) * jacobian).sum(axis=1))
    errors[model.derived] = np.nan
    return errors
