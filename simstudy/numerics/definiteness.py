"""Correlations, and the variables that keep a covariance matrix from being positive definite."""

import numpy as np


def correlation(covariance: np.ndarray) -> np.ndarray:
    """Over any leading axes. A variable without variance keeps its zeros."""
    variances = np.diagonal(covariance, axis1=-2, axis2=-1)
    sd = np.sqrt(np.where(variances > 0, variances, 1))
    return covariance / (sd[..., :, None] * sd[..., None, :])


def degenerate(covariance: np.ndarray, floor: float) -> np.ndarray:
    """The variables that take part in a direction whose variance, on the correlation scale, is below `floor`."""
    values, vectors = np.linalg.eigh(correlation(covariance))
    return np.flatnonzero((np.abs(vectors[:, values < floor]) > 1e-4).any(axis=1))


def scaled_inverse(matrix: np.ndarray) -> np.ndarray:
    """The inverse, taken with a unit diagonal so that the rows' units cost no precision."""
    scale = np.sqrt(np.abs(np.outer(np.diag(matrix), np.diag(matrix))))
    return np.linalg.inv(matrix / scale) / scale
