"""Indices that compare a model's χ² with the baseline's, χ²₀ on df₀."""

import numpy as np

from simstudy.sem.inference.indices import Fitted, fit_index


@fit_index("baseline.chisq")
def baseline_chisq(fit: Fitted) -> float:
    return fit.baseline[0]


@fit_index("baseline.chisq.scaled")
def baseline_chisq_scaled(fit: Fitted) -> float | None:
    return fit.scaled.baseline if fit.scaled else None


@fit_index("baseline.df")
def baseline_df(fit: Fitted) -> float:
    return fit.baseline[1]


@fit_index("cfi", "CFI")
def cfi(fit: Fitted) -> float:
    return _bentler(fit.chisq, fit.baseline[0], fit)


@fit_index("tli", "TLI")
def tli(fit: Fitted) -> float:
    return _tucker_lewis(fit.chisq, fit.baseline[0], fit)


@fit_index("cfi.scaled", "CFI (scaled)")
def cfi_scaled(fit: Fitted) -> float | None:
    return _bentler(*fit.scaled, fit) if fit.scaled else None


@fit_index("tli.scaled", "TLI (scaled)")
def tli_scaled(fit: Fitted) -> float | None:
    return _tucker_lewis(*fit.scaled, fit) if fit.scaled else None


def _bentler(chisq: float, baseline: float, fit: Fitted) -> float:
    """1 − max(χ² − df, 0) / max(χ² − df, χ²₀ − df₀, 0)."""
    worst = np.maximum(np.maximum(chisq - fit.df, baseline - fit.baseline[1]), 0)
    return 1.0 if worst == 0 else 1 - np.maximum(chisq - fit.df, 0) / worst


def _tucker_lewis(chisq: float, baseline: float, fit: Fitted) -> float:
    """1 − (χ²/df − 1) / (χ²₀/df₀ − 1)."""
    df = fit.baseline[1]
    return 1 - (chisq / fit.df - 1) / (baseline / df - 1) if fit.is_testable and df else 1.0
