"""What frequentist and Bayesian methods both say about a point estimate, or about why there is none."""

import numpy as np

from simstudy.errors import listing
from simstudy.methods.base import Fit, Method
from simstudy.sem.discrepancy import discrepancy_of
from simstudy.sem.inference.criteria import information_criteria
from simstudy.sem.inference.identification import expected_hessian, unidentified
from simstudy.sem.inference.standardized import inadmissibility, solutions
from simstudy.sem.model.sample import Sample
from simstudy.sem.model.starts import start_values

NO_START = "No start values give a positive definite covariance matrix. Check the fixed variances, or give start()."


def point_fit(method: Method, sample: Sample, theta: np.ndarray, logl: float, npar: float) -> Fit:
    """The Fit at one point θ (coordinate,), without standard errors."""
    discrepancy, flaw = discrepancy_of(sample.model), inadmissibility(sample.model, theta)
    logl = np.nan if discrepancy.is_ordinal else float(logl)
    standardized, sample.memo["moments", theta.tobytes()] = solutions(sample, theta)
    return Fit(
        method=method,
        sample=sample,
        parameters=sample.model.parameters,
        columns={"estimate": sample.model.values(theta), "standardized": standardized},
        message=" ".join([flaw, *discrepancy.remarks(sample)]).strip(),
        admissible=not flaw,
        theta=theta,
        diagnostics={"logl": logl, "npar": float(npar), "bic": information_criteria(logl, npar, sample.n)["bic"]},
    )


def erase(fit: Fit, coordinates: np.ndarray) -> str:
    """Set to NaN the estimates that depend on the coordinates in a mask (coordinate,). Returns their names as text."""
    undefined = fit.model.depending_on(coordinates)
    fit.columns = {name: np.where(undefined, np.nan, column) for name, column in fit.columns.items()}
    return listing(p.key for p, gone in zip(fit.parameters, undefined, strict=True) if gone)


def mark_unidentified(fit: Fit, involved: np.ndarray, count: int) -> None:
    """Mark the fit as unidentified if the mask `involved` (coordinate,) has any, and erase what depends on those.

    The other estimates and the likelihood still stand. All standardized values go, as they may rest on the lost ones.
    """
    if involved.any():
        erase(fit, involved)
        del fit.columns["standardized"]
        fit.status, fit.message, fit.admissible = (
            "unidentified",
            unidentified_message(fit.sample, involved, count),
            False,
        )


def unidentified_message(sample: Sample, involved: np.ndarray, count: int) -> str:
    """The message that names the `involved` coordinates, for a model with `count` free parameters."""
    model = sample.model
    names = listing(p.key for p, is_involved in zip(model.coordinates, involved, strict=True) if is_involved)
    excess = f" It has {count} free parameters for {model.moments} moments." if count > model.moments else ""
    return f"The model is not identified: these parameters can change together with no change in fit: {names}.{excess}"


def scattered_start(sample: Sample, seed: int) -> np.ndarray:
    """The start values (coordinate,) with random changes, by U ~ Uniform(−1, 1) for each.

    A variance is multiplied by 1.5^U, and a loading or path moves by 0.4 U of its unit.
    """
    starts, rng = start_values(sample), np.random.default_rng(seed)
    kinds = np.array([p.kind for p in sample.model.coordinates])
    noise = rng.uniform(-1, 1, len(kinds))
    paths = np.isin(kinds, ("loading", "cross_loading", "regression"))
    return starts.theta * np.where(kinds == "variance", 1.5**noise, 1) + paths * 0.4 * starts.units * noise


def structurally_unidentified(sample: Sample, free: np.ndarray) -> np.ndarray:
    """A mask (coordinate,) of the `free` coordinates that are not identified where all of θ is arbitrary."""
    return unidentified(sample, expected_hessian(sample, scattered_start(sample, 0)), free)
