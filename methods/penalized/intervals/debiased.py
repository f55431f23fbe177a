"""Debiased intervals: one Newton step of the full model from the penalized estimates, θ̂ − H⁻¹∇F(θ̂), ± z·SE."""

from typing import Any

import numpy as np
from scipy import linalg, special

from simstudy.errors import listing
from simstudy.methods.penalized.ml import MaximumLikelihood
from simstudy.methods.penalized.tuning import Selection
from simstudy.numerics.definiteness import correlation, scaled_inverse
from simstudy.sem.discrepancy import discrepancy_of
from simstudy.sem.inference.identification import expected_hessian, unidentified
from simstudy.sem.inference.standard_errors import standard_errors


def debiased(fit: Any, selection: Selection, unpenalized: MaximumLikelihood) -> dict[str, np.ndarray]:
    """The limits of each parameter. They are infinite for one that the full model does not identify."""
    sample, model, points = fit.sample, fit.model, fit.solved.points
    theta, gradient = points.theta[selection.point], points.gradient[selection.point]
    expected = expected_hessian(sample, theta)
    involved, basis = unidentified(sample, expected, np.ones(len(theta), dtype=bool)), np.eye(len(theta))
    if involved.any():
        basis = basis[:, np.sort((found := linalg.lapack.dpstrf(correlation(expected), 1e-10))[1][: found[2]] - 1)]
        names = listing(p.key for p, is_involved in zip(model.coordinates, involved, strict=True) if is_involved)
        fit.note(f"The full model does not identify these, so their intervals are infinite: {names}.")
    hessian = discrepancy_of(model).information(sample, theta, expected)
    centre = theta - basis @ scaled_inverse(basis.T @ hessian @ basis) @ basis.T @ gradient
    return wald_limits(fit, centre, unpenalized.covariance(sample, theta, basis, expected)[0], involved)


def wald_limits(fit: Any, centre: np.ndarray, covariance: np.ndarray, unbounded: np.ndarray) -> dict[str, np.ndarray]:
    """Each parameter's limits about θ = `centre`. They are infinite if it depends on an `unbounded` coordinate."""
    margin = special.ndtri((1 + fit.method.level) / 2) * standard_errors(fit.model, centre, covariance)
    margin, values = (
        np.where(fit.model.depending_on(unbounded) & ~np.isnan(margin), np.inf, margin),
        fit.model.values(centre),
    )
    return {"lower": values - margin, "upper": values + margin}
