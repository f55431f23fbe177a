"""Indices that compare a model's χ² with the baseline's, χ²₀ on df₀."""

import numpy as np

from simstudy.sem.inference.indices import Fitted, fit_index


@fit_index("baseline.chisq")
def baseline_chisq(fit: Fitted) -> float:
    return fit.baseline[0]


@fit_index("baseline.df")
def baseline_df(fit: Fitted) -> float:
    return fit.baseline[1]


@fit_index("cfi", "CFI")
def cfi(fit: Fitted) -> float:
    """Bentler's 1 − max(χ² − df, 0) / max(χ² − df, χ²₀ − df₀, 0)."""
    worst = np.max([fit.chisq - fit.df, fit.baseline[0] - fit.baseline[1], 0])
    return 1.0 if worst == 0 else 1 - np.maximum(fit.chisq - fit.df, 0) / worst


@fit_index("tli", "TLI")
def tli(fit: Fitted) -> float:
    """Tucker and Lewis's 1 − (χ²/df − 1) / (χ²₀/df₀ − 1)."""
    chisq, df = fit.baseline
    return 1 - (fit.chisq / fit.df - 1) / (chisq / df - 1) if fit.is_testable and df else 1.0
