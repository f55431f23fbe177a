"""Fit measures, under lavaan's names and by its definitions."""

import numpy as np
from scipy import special

from simstudy.sem.discrepancy.normal.saturated import fit_saturated, joint_moments, saturated
from simstudy.sem.model.layout import Moments
from simstudy.sem.model.sample import Sample
from simstudy.sem.model.sufficient_statistics import summarize


def information_criteria(logl: np.ndarray | float, npar: np.ndarray | float, n: int) -> dict:
    return {"aic": -2 * logl + 2 * npar, "bic": -2 * logl + np.log(n) * npar}


def fit_measures(
    sample: Sample, moments: Moments, logl: float, npar: float, scaling: float | None = None
) -> dict[str, float]:
    """`npar` may be an effective number. What needs the saturated model is NaN where that has no maximum."""
    n, df = sample.n, sample.model.moments - npar
    unrestricted = float(sample.log_likelihood(saturated(sample).deviance))
    chisq = float(np.maximum(2 * (unrestricted - logl), 0.0))
    baseline_deviance, baseline_df = _baseline(sample)
    baseline = 2 * (unrestricted - float(sample.log_likelihood(baseline_deviance)))
    excess, worst = np.maximum(chisq - df, 0), np.max([chisq - df, baseline - baseline_df, 0])
    testable = df > 1e-6

    def rmsea(noncentrality: float) -> float:
        return np.sqrt(noncentrality / (n * df) * len(sample.groups)) if testable else 0.0 * chisq

    def noncentrality(probability: float) -> float:
        return 0.0 if special.chdtr(df, chisq) <= probability else special.chndtrinc(chisq, df, probability)

    measures = {
        "npar": npar,
        "logl": logl,
        "unrestricted.logl": unrestricted,
        **information_criteria(logl, npar, n),
        "chisq": chisq,
        "df": df,
        "pvalue": special.chdtrc(df, chisq) if testable else np.nan,
        "baseline.chisq": baseline,
        "baseline.df": baseline_df,
        "cfi": 1.0 if worst == 0 else 1 - excess / worst,
        "tli": 1 - (chisq / df - 1) / (baseline / baseline_df - 1) if testable and baseline_df else 1.0,
        "rmsea": rmsea(excess),
        "rmsea.ci.lower": rmsea(noncentrality(0.95)),
        "rmsea.ci.upper": rmsea(noncentrality(0.05)),
        "srmr": _srmr(sample, moments),
    }
    if scaling is not None and testable:
        measures |= {"chisq.scaled": chisq / scaling, "pvalue.scaled": special.chdtrc(df, chisq / scaling)}
    return {name: float(value) for name, value in measures.items()}


def _baseline(sample: Sample) -> tuple[float, int]:
    """The deviance and df of the model in which only exogenous predictors covary."""
    model = sample.model
    k, constant = len(model.predictors), int(model.meanstructure)
    covarying = np.isin(model.observed, model.roles.exogenous)
    available = sample.counts[:, None] - np.array([np.isnan(rows[:, k:]).sum(axis=0) for rows in sample.groups])
    variances = np.diagonal(sample.covariances, axis1=1, axis2=2)[:, k:]
    deviance = (available * (np.log(variances) + 1))[:, ~covarying].sum() / sample.n
    if block := int(covarying.sum()):
        columns = np.concatenate([np.ones(constant), np.zeros(k), covarying]).astype(bool)
        rows = [group[:, columns] for group in sample.design()]
        deviance += fit_saturated(summarize(rows, block, list(sample.counts))).deviance
    free = len(model.observed) * (1 + constant) + block * (block - 1) // 2
    return deviance, model.moments - len(model.groups) * free


def _srmr(sample: Sample, moments: Moments) -> float:
    """Bentler's SRMR: residuals over the sample SDs, means included under a mean structure, groups weighted by size."""
    found = saturated(sample)
    fitted_means, fitted = joint_moments(sample, *moments)
    means, covariance = joint_moments(sample, found.pi, found.sigma)
    sd = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))
    residuals = ((covariance - fitted) / (sd[:, :, None] * sd[:, None, :]))[:, *np.tril_indices(sd.shape[1])]
    if sample.model.meanstructure:
        residuals = np.concatenate([residuals, (means - fitted_means) / sd], axis=1)
    return float(np.sqrt((residuals**2).mean(axis=1)) @ sample.counts / sample.n)
