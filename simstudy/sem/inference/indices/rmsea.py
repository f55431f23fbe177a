"""RMSEA = √(G·δ / (N·df)) for G groups and the noncentrality δ of χ², with its 90% interval."""

import numpy as np
from scipy import special

from simstudy.sem.inference.indices import Fitted, fit_index


@fit_index("rmsea", "RMSEA")
def rmsea(fit: Fitted) -> float:
    return _from_noncentrality(fit, np.maximum(fit.chisq - fit.df, 0))


@fit_index("rmsea.scaled", "RMSEA (scaled)")
def rmsea_scaled(fit: Fitted) -> float | None:
    return _from_noncentrality(fit, np.maximum(fit.scaled.model - fit.df, 0)) if fit.scaled else None


@fit_index("rmsea.ci.lower")
def lower_limit(fit: Fitted) -> float:
    return _limit(fit, 0.95)


@fit_index("rmsea.ci.upper")
def upper_limit(fit: Fitted) -> float:
    return _limit(fit, 0.05)


def _limit(fit: Fitted, probability: float) -> float:
    """The RMSEA under which the observed χ² is this quantile."""
    is_zero = special.chdtr(fit.df, fit.chisq) <= probability
    return _from_noncentrality(fit, 0.0 if is_zero else special.chndtrinc(fit.chisq, fit.df, probability))


def _from_noncentrality(fit: Fitted, noncentrality: float) -> float:
    if not fit.is_testable:
        return 0.0 * fit.chisq
    return np.sqrt(noncentrality / (fit.sample.n * fit.df) * len(fit.sample.groups))
