"""Standard errors from the sandwich Cov(θ̂) = H⁻¹JH⁻¹/N, with H half the curvature and J the scores' covariance."""

from typing import Literal

import numpy as np

from simstudy.numerics.definiteness import scaled_inverse
from simstudy.sem.discrepancy import discrepancy_of
from simstudy.sem.model.compiled import Model
from simstudy.sem.model.sample import Sample

StandardErrors = Literal["expected", "observed", "robust"]


def sampling_covariance(
    sample: Sample, theta: np.ndarray, basis: np.ndarray, kind: StandardErrors, expected: np.ndarray
) -> tuple[np.ndarray, float | None]:
    """Cov(θ̂) where θ moves only along `basis` (coordinate, direction), and the robust χ²'s divisor if it has one.

    `expected` is the expected Hessian. `robust` takes J from the cases, and the discrepancy says which Hessian it uses.
    """
    discrepancy, scaling = discrepancy_of(sample.model), None
    observed = kind == "observed" or (kind == "robust" and discrepancy.robust_uses_observed_hessian)
    hessian = (
        discrepancy.hessian(sample, theta, observed=True)
        if observed
        else discrepancy.information(sample, theta, expected)
    )
    inverse = basis @ scaled_inverse(basis.T @ hessian @ basis / 2) @ basis.T
    if kind == "robust":
        product = inverse @ discrepancy.score_products(sample, theta)
        scaling = discrepancy.scaling_factor(sample, np.trace(product), sample.model.moments - basis.shape[1])
    else:
        product = inverse @ discrepancy.score_covariance(sample, theta, hessian)
    return product @ inverse / sample.n, scaling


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
