"""The standardized root mean square residual."""

import numpy as np

from simstudy.sem.inference.indices import Fitted, fit_index


@fit_index("srmr", "SRMR")
def srmr(fit: Fitted) -> float:
    """Bentler's SRMR: residuals over the sample SDs, means included under a mean structure, groups weighted by size."""
    sample, (pi, sigma) = fit.sample, fit.moments
    if sample.model.categories:
        return _of_responses(fit)
    if "saturated joint moments" not in sample.memo:
        sample.memo["saturated joint moments"] = sample.joint_moments(*fit.discrepancy.saturated_fit(sample)[0])
    (means, covariance), inflation = sample.memo["saturated joint moments"], fit.discrepancy.inflation(sample)[:, None]
    fitted_means, fitted = sample.joint_moments(pi, sigma / inflation[..., None])
    variances = covariance.diagonal(0, 1, 2)
    squares, size = (covariance - fitted) ** 2 / (variances[:, :, None] * variances[:, None, :]), variances.shape[1]
    total, count = (squares.sum(axis=(1, 2)) + squares.trace(0, 1, 2)) / 2, size * (size + 1) / 2  # the lower triangle
    if sample.model.meanstructure:
        total, count = total + ((means - fitted_means) ** 2 / (variances * inflation)).sum(axis=1), count + size
    return float(np.sqrt(total / count) @ sample.counts / sample.n)


def _of_responses(fit: Fitted) -> float:
    """With ordered variables, lavaan's SRMR covers the covariances of the predictors, and those given them."""
    covariance = fit.discrepancy.saturated_fit(fit.sample)[0].sigma
    fitted, sd = fit.moments.standardized(fit.sample.model.layout).sigma, np.sqrt(np.linalg.diagonal(covariance))
    residuals = ((covariance - fitted) / (sd[:, :, None] * sd[:, None]))[:, *np.tril_indices(sd.shape[1])]
    k = len(fit.sample.model.predictors)
    return float(
        np.sqrt((residuals**2).sum(axis=1) / (residuals.shape[1] + k * (k + 1) / 2)) @ fit.sample.counts / fit.sample.n
    )
