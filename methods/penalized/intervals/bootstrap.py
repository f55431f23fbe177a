"""Percentile intervals from resampled cases. Each resample has its own path, and chooses λ again."""

from collections.abc import Callable
from typing import Any

import numpy as np

from simstudy.sem.model.starts import start_values
from simstudy.sem.model.symmetry import exchangeable_factors, nearest_symmetry


def bootstrap(fit: Any, estimate: Callable, seed: int) -> dict[str, np.ndarray]:
    """Each parameter's SD and limits over the resamples that could be fitted. Each group is resampled on its own."""
    sample, model, rng, wanted = fit.sample, fit.model, np.random.default_rng([seed, 2]), fit.method.resamples
    sample.require_cases("The bootstrap")
    found, target = [], model.linear_values(fit.theta)
    for _ in range(wanted):
        resample = sample.subset([rng.integers(count, size=count) for count in sample.counts])
        with np.errstate(all="ignore"):
            is_usable = (
                np.linalg.diagonal(resample.covariances) > 1e-20 * np.linalg.diagonal(sample.covariances)
            ).all()
        if is_usable and (theta := estimate(resample, seed)) is not None:
            if model.flips or exchangeable_factors(model):
                units = start_values(sample).row_units
                theta = nearest_symmetry(model, model.linear_values(theta), target, units).on_theta(model, theta)
            found.append(theta)
    fit.diagnostics["resamples"] = len(found)
    if len(found) < wanted:
        fit.note(f"{wanted - len(found):,} of {wanted:,} resamples could not be fitted.")
    if 2 * len(found) < wanted:
        fit.status = "not_converged"
        return {}
    values, tail = model.values(np.array(found)), (1 - fit.method.level) / 2
    lower, upper = np.quantile(values, [tail, 1 - tail], axis=0)
    return {"se": values.std(axis=0, ddof=1), "lower": lower, "upper": upper}
