"""Which parameters the data identify, from the expected Hessian of the discrepancy."""

import numpy as np

from simstudy.sem.discrepancy import discrepancy_of
from simstudy.sem.model.sample import Sample
from simstudy.sem.model.starts import start_values

# Eigenvalues of a Hessian with a unit diagonal. Rounding leaves a true zero near 1e-15, and a predictor such as a
# calendar year, nearly collinear with the intercept, gives about 1e-7.
_SINGULAR = 1e-11


def expected_hessian(sample: Sample, theta: np.ndarray) -> np.ndarray:
    """The expected Hessian H of the model's discrepancy at θ, with the shape (coordinate, coordinate)."""
    return discrepancy_of(sample.model).hessian(sample, theta)


def without_effect(sample: Sample, hessian: np.ndarray) -> np.ndarray:
    """A mask (coordinate,) of those that do not move the fit at all: H_jj u_j² ≈ 0, with u_j the natural unit.

    The covariances of a factor with no loadings left are an example.
    """
    return np.diag(hessian) * start_values(sample).units ** 2 < 1e-20


def unidentified(sample: Sample, hessian: np.ndarray, free: np.ndarray) -> np.ndarray:
    """A mask (coordinate,) of the `free` coordinates that can change together without changing the fit.

    They have no effect, or take part in the null space of the free coordinates' Hessian, scaled to a unit diagonal.
    """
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
