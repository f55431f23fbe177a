"""Factor scores, predictions and residual correlations of one fit."""

import numpy as np
import pandas as pd

from simstudy.analysis.errors import NotAvailable
from simstudy.methods.base import Fit
from simstudy.numerics.definiteness import correlation
from simstudy.sem.model.layout import conditional_moments
lazy from simstudy.sem.discrepancy import discrepancy_of

MAX_DRAWS = 200
CHUNK = 500  # cases at a time, since each is computed under every draw


def factor_scores(fit: Fit) -> pd.DataFrame:
    """Each case's regression factor scores, E[factor | observed values] as in lavaan, and their conditional SDs.

    A Bayesian fit averages over its draws. `case` counts the cases that were used, from 1 within each group.
    """
    if not fit.model.latent:
        raise NotAvailable("The model has no factors.")
    table = _case_table(fit, fit.model.latent, len(fit.model.observed), predicted=False)
    return table.rename(columns={"variable": "factor", "mean": "score"})[["group", "case", "factor", "score", "sd"]]


def predictions(fit: Fit) -> pd.DataFrame:
    """Each observed outcome's expected value, given the variables that point at it, with factors at their scores.

    `sd` is the uncertainty of that value, and `sd_new` adds the residual variance, as for a new measurement.
    """
    model = fit.model
    table = _case_table(fit, model.observed, 0, predicted=True).rename(columns={"mean": "predicted"})
    observed = np.concatenate([rows[:, len(model.predictors) :].ravel() for rows in fit.sample.groups])
    table = table.assign(observed=observed, residual=observed - table["predicted"])
    table = table[table["variable"].isin(model.roles.endogenous)].reset_index(drop=True)
    if table.empty:
        raise NotAvailable("No arrow of the model points at an observed variable.")
    return table


def residual_correlations(fit: Fit) -> dict[str, pd.DataFrame]:
    """Each group's sample correlations minus the fitted ones. With missing values, the sample's are ML estimates."""
    sample, moments = fit.sample, _required(fit.moments)
    discrepancy = discrepancy_of(fit.model)
    _, observed = sample.joint_moments(*discrepancy.saturated_fit(sample)[0])
    _, fitted = sample.joint_moments(moments.pi, moments.sigma / discrepancy.inflation(sample)[:, None, None])
    names, residuals = list(fit.model.columns), correlation(observed) - correlation(fitted)
    return {
        group: pd.DataFrame(residual, names, names) for group, residual in zip(fit.model.groups, residuals, strict=True)
    }


def _required[T](estimate: T | None) -> T:
    if estimate is None:
        raise NotAvailable("The fit has no estimate of the model's parameters.")
    return estimate


def _case_table(fit: Fit, names: tuple[str, ...], start: int, predicted: bool) -> pd.DataFrame:
    """A table of the conditional mean and SD of `names`, which start at position `start`, for each case.

    The variables are the RAM model's v or, if `predicted`, its systematic part Av + Bx.
    """
    sample, model, thetas = fit.sample, fit.model, _required(fit.theta)[None]
    if model.categories:
        raise NotAvailable("Scores and predictions are for continuous variables, and this model has ordered ones.")
    if not sample.has_cases:
        raise NotAvailable("Scores and predictions need the cases, and a covariance matrix does not hold them.")
    if (draws := getattr(fit, "theta_draws", None)) is not None:
        flat = np.reshape(draws, (-1, len(model.coordinates)))
        thetas = flat[:: -(-len(flat) // MAX_DRAWS)]
    matrices = (*model.layout.matrices(model.layout.entries(thetas)), *conditional_moments(model.layout, thetas))
    wanted, tables = slice(start, start + len(names)), []
    for g, (group, rows) in enumerate(zip(model.groups, sample.design(), strict=True)):
        a, b, s, pi, sigma = (matrix[:, g] for matrix in matrices)
        if not predicted:
            a, b = np.broadcast_to(np.eye(a.shape[-1]), a.shape), np.zeros_like(b)
        mean, variance = _conditional(rows, pi, sigma, a[:, wanted], b[:, wanted])
        if predicted and not model.meanstructure:
            mean += sample.means[g, len(model.predictors) :]
        residual = np.diagonal(s, axis1=1, axis2=2).mean(axis=0)[wanted]
        keys = {"case": np.repeat(np.arange(len(rows)) + 1, len(names)), "variable": np.tile(names, len(rows))}
        numbers = {
            "mean": mean.ravel(),
            "sd": _standard_deviation(variance).ravel(),
            "sd_new": _standard_deviation(variance + residual).ravel(),
        }
        tables.append(pd.DataFrame({"group": group, **keys, **numbers}))
    return pd.concat(tables, ignore_index=True)


def _conditional(
    rows: np.ndarray, pi: np.ndarray, sigma: np.ndarray, a: np.ndarray, b: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance of av + bx given each row [x, y], both of shape (case, rows of a).

    Under one draw, v | x ~ N(Πx, Σ). With o the observed entries of y and K = a Σ[:, o] Σ[o, o]⁻¹, the mean is (aΠ +
    b)x + K(y[o] − Π[o]x), and the variance diag(aΣaᵀ − K Σ[o, :] aᵀ). The matrices have the draws on their first axis,
    and the moments returned are those of the mixture over draws.
    """
    k = pi.shape[-1]
    mean, variance = np.empty((2, len(rows), a.shape[1]))
    patterns, pattern_of = np.unique(~np.isnan(rows[:, k:]), axis=0, return_inverse=True)
    for number, pattern in enumerate(patterns):
        seen, cases = np.flatnonzero(pattern), np.flatnonzero(pattern_of == number)
        shared = a @ sigma[:, :, seen]
        gain = np.linalg.solve(sigma[:, seen][:, :, seen], shared.mT).mT
        within = (((a @ sigma) * a).sum(axis=-1) - (gain * shared).sum(axis=-1)).mean(axis=0)
        weights = np.concatenate([a @ pi + b - gain @ pi[:, seen], gain], axis=-1)
        for part in np.array_split(cases, -(-len(cases) // CHUNK)):
            means = rows[np.ix_(part, np.concatenate([np.arange(k), k + seen]))] @ weights.mT
            mean[part], variance[part] = means.mean(axis=0), within + means.var(axis=0)
    return mean, variance


def _standard_deviation(variance: np.ndarray) -> np.ndarray:
    """√variance. It is NaN where an inadmissible fit implies a negative variance, and 0 where rounding does."""
    return np.sqrt(np.where(variance < -1e-9, np.nan, np.maximum(variance, 0)))
