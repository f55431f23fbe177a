"""The χ² test of exact fit, plain and robust."""

import numpy as np
from scipy import special

from simstudy.sem.inference.indices import Fitted, fit_index


@fit_index("chisq", "Chi-square")
def chisq(fit: Fitted) -> float:
    return fit.chisq


@fit_index("df", "Degrees of freedom", ".5g")
def df(fit: Fitted) -> float:
    return fit.df


@fit_index("pvalue", "P-value")
def pvalue(fit: Fitted) -> float:
    return special.chdtrc(fit.df, fit.chisq) if fit.is_testable and not fit.discrepancy.is_ordinal else np.nan


@fit_index("chisq.scaled", "Scaled chi-square")
def chisq_scaled(fit: Fitted) -> float | None:
    return fit.scaled.model if fit.scaled else None


@fit_index("df.scaled")
def df_scaled(fit: Fitted) -> float | None:
    return fit.df if fit.test else None


@fit_index("chisq.scaling.factor")
def scaling_factor(fit: Fitted) -> float | None:
    return fit.test.factor if fit.test else None


@fit_index("chisq.shift.parameter")
def shift(fit: Fitted) -> float | None:
    return fit.test.shift if fit.test and fit.test.shift else None


@fit_index("pvalue.scaled", "P-value (scaled)")
def pvalue_scaled(fit: Fitted) -> float | None:
    return None if (scaled := chisq_scaled(fit)) is None else special.chdtrc(fit.df, np.maximum(scaled, 0))
