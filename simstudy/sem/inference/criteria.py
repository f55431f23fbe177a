"""Information criteria. Smaller is better, and each works elementwise over the points of a path."""

import numpy as np
from scipy import special


def information_criteria(logl: np.ndarray | float, npar: np.ndarray | float, n: int) -> dict:
    """AIC = −2 log L + 2·npar, and BIC = −2 log L + log N · npar."""
    return {"aic": -2 * logl + 2 * npar, "bic": -2 * logl + np.log(n) * npar}


def extended_bic(bic: np.ndarray | float, total: int, chosen: np.ndarray | int, gamma: float) -> np.ndarray:
    """Chen and Chen's BIC + 2γ log C(K, k), for k `chosen` of K candidates in `total`."""
    return bic + 2 * gamma * (-np.log(total + 1) - special.betaln(chosen + 1, total - chosen + 1))
