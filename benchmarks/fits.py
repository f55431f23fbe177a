"""Single fits, against the peers. Each function prints its comparison, and returns the fastest peer's figure."""

import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from itertools import count, product
from statistics import median
from typing import Any

import numpy as np
import numpyro_peer
import r_peers
import stan_peer
from arviz_stats.base import array_stats
from cases import Workload

import simstudy
from simstudy.sem.discrepancy import discrepancy_of


def timed(work: Callable[[], Any], repeats: int = 1) -> tuple[float, list[float], list[Any]]:
    """The seconds of the first call, those of later ones that fill two seconds, and the later fits. Tables count."""
    seconds, fits = [], []
    while sum(seconds[1:]) < 2 or len(fits) <= repeats:
        began = time.perf_counter()
        fits.append(fit := work())
        _ = fit.estimates, fit.measures, fit.path
        seconds.append(time.perf_counter() - began)
    return seconds[0], seconds[1:], fits[1:]


def installed(packages: list[str]) -> list[str]:
    for package in packages:
        if not r_peers.is_installed(package):
            print(f"  {package} is not installed")
    return [package for package in packages if r_peers.is_installed(package)]


@cache
def ml(workload: Workload) -> float:
    """lavaan's seconds."""
    first, seconds, fits = timed(lambda: simstudy.fit(workload.model, workload.data, ordered=workload.ordered))
    estimator = fits[0].model.estimator.upper()
    print(f"{estimator}, {workload.name}: simstudy {1000 * median(seconds):.1f} ms (first call {first:.1f} s)")
    if not installed(["lavaan"]):
        return np.nan
    model = fits[0].model
    theirs, values = r_peers.run("lavaan", workload, model)
    ours = fits[0].estimates.iloc[model.map.owners]
    values = values.set_index("name").loc[ours["parameter"]]
    gaps = np.abs(values[["est", "se"]].to_numpy() - ours[["estimate", "se"]].to_numpy()) / ours[["se"]].to_numpy()
    print(f"  lavaan {1000 * theirs:.1f} ms, ratio {theirs / median(seconds):.1f}; answers within {gaps.max():.0e} SE")
    return theirs


@cache
def path(workload: Workload) -> float:
    """The fastest peer's seconds."""
    first, seconds, fits = timed(lambda: workload.fit("lasso", lambdas=workload.lambdas))
    print(f"Lasso path, {workload.name}: simstudy {1000 * median(seconds):.1f} ms (first call {first:.1f} s)")
    sample, model, found = fits[0].sample, fits[0].model, []
    for package in installed(["lslx"] if workload.ordered else ["lessSEM", "lslx", "regsem"]):
        theirs, values = r_peers.run(package, workload, model)
        if values is None:
            print(f"  {package} was stopped after {r_peers.PATIENCE} s")
            continue
        values = values.sort_values("lambda", ascending=False).copy()
        if package == "lessSEM" or workload.ordered:
            theta = values[
                [p.name for p in model.coordinates] if workload.ordered else r_peers.labels(model)
            ].to_numpy()
            penalty = values["lambda"] * np.abs(theta[:, model.penalized]).sum(axis=1)
            discrepancy = discrepancy_of(model)
            misfit = discrepancy.values(theta, discrepancy.data(sample)) - discrepancy.floor(sample)
            values["objective"] = misfit + penalty
        excess = fits[0].path["objective"].to_numpy() - values["objective"].to_numpy() if len(values) else None
        check = "" if excess is None else f"; our objective less theirs is {excess.min():.0e} to {excess.max():.0e}"
        print(f"  {package} {1000 * theirs:.0f} ms, ratio {theirs / median(seconds):.1f}{check}")
        found.append(theirs)
    return min(found, default=np.nan)


@cache
def posterior(workload: Workload, prior: str) -> float:
    """The fastest peer's smallest bulk ESS per second, at the best of the acceptance rates.

    Our fits alternate with the peers' runs, so that a machine whose speed drifts treats both alike.
    """
    samplers = {"CmdStan": stan_peer} if stan_peer.is_installed() else {}
    samplers |= {} if workload.ordered else {"NumPyro": numpyro_peer}
    if not samplers:
        print(f"{prior}, {workload.name}: CmdStan is not installed")
        return np.nan
    seeds, firsts, seconds, fits, theirs = count(), [], [], [], {}
    for name, accept in product(samplers, workload.accept):
        first, more_seconds, more_fits = timed(lambda: workload.fit(prior, priors=workload.priors, seed=next(seeds)), 4)
        firsts, seconds, fits = [*firsts, first], seconds + more_seconds, fits + more_fits
        theirs[name, accept] = samplers[name].sample(workload, prior, accept, seed=1)
    total = {key: sum(fit.measures[key] for fit in fits) for key in ("ess_bulk", "divergences", "draws")}
    rate, ours, found = total["ess_bulk"] / sum(seconds), fits[0].estimates.set_index("parameter"), []
    print(
        f"{prior}, {workload.name}: simstudy {rate:,.0f} ESS/s, {total['divergences'] / total['draws']:.2%} divergent "
        f"(first call {firsts[0]:.1f} s)" + ("" if "CmdStan" in samplers else "\n  CmdStan is not installed")
    )
    for (name, accept), (draws, taken, diverged) in theirs.items():
        values, same = np.array(list(draws.values())), ours.loc[list(draws)]
        found.append(array_stats.ess(values, method="bulk").min() / taken)
        gap = ((values.mean(axis=(1, 2)) - same["estimate"]) / same["se"]).abs().max()
        print(
            f"  {name} at {accept}: {found[-1]:,.0f} ESS/s, {diverged:.2%} divergent, "
            f"ratio {rate / found[-1]:.1f}; means within {gap:.2f} SD"
        )
    return max(found)


def missing(workload: Workload) -> None:
    """The lasso path and the horseshoe with 20% of the items' cells missing, against the same on complete data."""
    is_lost = np.random.default_rng(1).random(workload.data.shape) < 0.2 * workload.data.columns.str.startswith("y")
    both, seeds = (workload, replace(workload, data=workload.data.mask(is_lost))), count()
    for method in ("lasso", "horseshoe"):
        with warnings.catch_warnings(action="ignore", category=simstudy.DataWarning):
            runs = [timed(lambda own=own, method=method: own.fit(method, seed=next(seeds)), 4) for own in both]
        whole, holed = (median(seconds) for _, seconds, _ in runs)
        print(f"20% missing, {workload.name}, {method}: {holed:.3f} s against {whole:.3f} s, ratio {holed / whole:.1f}")
    whole, holed = (sum(fit.measures["ess_bulk"] for fit in fits) / sum(seconds) for _, seconds, fits in runs)
    print(f"  {holed:,.0f} ESS/s against {whole:,.0f}, ratio {whole / holed:.1f}")
