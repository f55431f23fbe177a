"""Identification, standard errors and the scaled χ², all from the Hessian of the mean deviance D = −2 log L / N."""

from typing import Literal

import numpy as np

from simstudy.sem.discrepancy.normal.likelihood import case_gradients, evaluate
from simstudy.sem.discrepancy.normal.saturated import as_layout, saturated
from simstudy.sem.model.compiled import Model
from simstudy.sem.model.layout import Layout
from simstudy.sem.model.sample import Sample
from simstudy.sem.model.starts import start_values

StandardErrors = Literal["expected", "observed", "robust"]

# Eigenvalues of a Hessian with a unit diagonal. Rounding leaves a true zero near 1e-15, and a predictor such as a
# calendar year, nearly collinear with the intercept, gives about 1e-7.
_SINGULAR = 1e-11


def expected_hessian(sample: Sample, theta: np.ndarray) -> np.ndarray:
    return np.asarray(evaluate(sample.model.layout, theta, sample.statistics, 0.0)[2])


def without_effect(sample: Sample, hessian: np.ndarray) -> np.ndarray:
    """The coordinates that do not move the fit at all, such as the covariances of a factor with no loadings left."""
    return np.diag(hessian) * start_values(sample).units ** 2 < 1e-20


def unidentified(sample: Sample, hessian: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Among the `free` coordinates, those that can change together without changing the fit."""
    involved = free & without_effect(sample, hessian)
    rest = free & ~involved
    scale = np.sqrt(np.diag(hessian)[rest])
    scaled = hessian[np.ix_(rest, rest)] / np.outer(scale, scale)
    try:
        np.linalg.cholesky(scaled - _SINGULAR * np.eye(len(scale)))
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(scaled)
        involved[rest] = np.linalg.norm(vectors[:, values < _SINGULAR], axis=1) > 1e-4
    return involved


def sampling_covariance(
    sample: Sample, theta: np.ndarray, free: np.ndarray, kind: StandardErrors, expected: np.ndarray
) -> tuple[np.ndarray, float | None]:
    """Cov(θ̂), zero outside `free`. Robust means the Huber–White sandwich, which brings the χ² scaling factor.

    That factor is Yuan and Bentler's, [tr(H⁻¹J) of the saturated model − tr(H⁻¹J)] / df, as in lavaan's MLR.
    """
    layout, block = sample.model.layout, np.ix_(free, free)
    hessian = expected if kind == "expected" else np.asarray(evaluate(layout, theta, sample.statistics, 1.0)[2])
    inverse, scaling = _inverse(hessian[block] / 2), None
    if kind == "robust":
        product = inverse @ _score_products(sample, layout, theta)[block]
        inverse, df = product @ inverse, sample.model.moments - free.sum()
        if df > 0 and np.isfinite(saturated(sample).deviance):
            scaling = float((_saturated_trace(sample) - np.trace(product)) / df)
    covariance = np.zeros_like(hessian)
    covariance[block] = inverse / sample.n
    return covariance, scaling


def standard_errors(model: Model, theta: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """For each of `model.parameters`, by the delta method."""
    jacobian = model.map.basis
    with np.errstate(invalid="ignore", divide="ignore"):
        if model.syntax.definitions:
            steps = 1e-4 * np.sqrt(np.diag(covariance))
            change = (model.values(theta + np.diag(steps)) - model.values(theta - np.diag(steps))).T
            jacobian = np.vstack([jacobian, np.where(steps > 0, change / (2 * steps), 0.0)[len(jacobian) :]])
        return np.sqrt(((jacobian @ covariance) * jacobian).sum(axis=1))


def _inverse(matrix: np.ndarray) -> np.ndarray:
    scale = np.sqrt(np.abs(np.outer(np.diag(matrix), np.diag(matrix))))
    return np.linalg.inv(matrix / scale) / scale


def _score_products(sample: Sample, layout: Layout, theta: np.ndarray) -> np.ndarray:
    """J, the mean outer product of the cases' scores."""
    sample.require_cases("Robust standard errors")
    total = np.zeros((layout.size, layout.size))
    for group, rows in enumerate(sample.design()):
        for start in range(0, len(rows), 20_000):
            scores = case_gradients(layout, theta, group, rows[start : start + 20_000]) / 2
            total += scores.T @ scores
    return total / sample.n


def _saturated_trace(sample: Sample) -> float:
    layout, theta = as_layout(saturated(sample))
    hessian = np.asarray(evaluate(layout, theta, sample.statistics, 1.0)[2])
    return float((_inverse(hessian / 2) * _score_products(sample, layout, theta)).sum())
