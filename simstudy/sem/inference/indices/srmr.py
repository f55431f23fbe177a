"""The standardized root mean square residual."""

import numpy as np

from simstudy.sem.inference.indices import Fitted, fit_index


@fit_index("srmr", "SRMR")
def srmr(fit: Fitted) -> float:
    """Bentler's SRMR: residuals over the sample SDs, means included under a mean structure, groups weighted by size."""
    sample, (pi, sigma) = fit.sample, fit.moments
    inflation = fit.discrepancy.inflation(sample)[:, None]
    fitted_means, fitted = sample.joint_moments(pi, sigma / inflation[..., None])
    means, covariance = sample.joint_moments(*fit.discrepancy.saturated_fit(sample)[0])
    sd = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))
    residuals = ((covariance - fitted) / (sd[:, :, None] * sd[:, None, :]))[:, *np.tril_indices(sd.shape[1])]
    if sample.model.meanstructure:
        residuals = np.concatenate([residuals, (means - fitted_means) / (sd * np.sqrt(inflation))], axis=1)
    return float(np.sqrt((residuals**2).mean(axis=1)) @ sample.counts / sample.n)
