"""RMSEA = √(G·δ / (N·df)) for G groups and the noncentrality δ of χ², with its 90% interval.

As in lavaan, N − G takes the place of N with ordered variables.
"""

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
    return _limit(fit, fit.chisq, 0.95)


@fit_index("rmsea.ci.upper")
def upper_limit(fit: Fitted) -> float:
    return _limit(fit, fit.chisq, 0.05)


@fit_index("rmsea.ci.lower.scaled")
def lower_limit_scaled(fit: Fitted) -> float | None:
    return _limit(fit, max(fit.scaled.model, 0), 0.95) if fit.scaled else None


@fit_index("rmsea.ci.upper.scaled")
def upper_limit_scaled(fit: Fitted) -> float | None:
    return _limit(fit, max(fit.scaled.model, 0), 0.05) if fit.scaled else None


def _limit(fit: Fitted, chisq: float, probability: float) -> float:
    """The RMSEA under which the observed χ² is this quantile."""
    is_zero = special.chdtr(fit.df, chisq) <= probability
    return _from_noncentrality(fit, 0.0 if is_zero else special.chndtrinc(chisq, fit.df, probability))


def _from_noncentrality(fit: Fitted, noncentrality: float) -> float:
    if not fit.is_testable:
        return 0.0 * fit.chisq
    groups = len(fit.sample.groups)
    return np.sqrt(groups * noncentrality / ((fit.sample.n - groups * fit.discrepancy.is_ordinal) * fit.df))
