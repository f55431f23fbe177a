"""Single fits, against the peers. Each function prints its comparison, and returns the fastest peer's figure."""

import time
from collections.abc import Callable
from functools import cache
from statistics import median
from typing import Any

import numpy as np
import numpyro_peer
import r_peers
import stan_peer
from arviz_stats.base import array_stats
from cases import Workload

import simstudy
from simstudy.sem.densities import deviances
from simstudy.sem.saturated import saturated


def timed(work: Callable[[int], Any], least: int = 1) -> tuple[float, list[float], list[Any]]:
    """The seconds of the first call, those of later ones that fill two seconds, and the later fits. Tables count."""
    seconds, fits = [], []
    while len(seconds) <= least or sum(seconds[1:]) < 2:
        began = time.perf_counter()
        fits.append(fit := work(len(fits)))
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
    first, seconds, fits = timed(lambda _: simstudy.fit(workload.model, workload.data, method="ml"))
    print(f"ML, {workload.name}: simstudy {1000 * median(seconds):.1f} ms (first call {first:.1f} s)")
    if not installed(["lavaan"]):
        return np.nan
    model = fits[0].model
    theirs, values = r_peers.run("lavaan", workload, model)
    values, ours = values.set_index("label").loc[r_peers.labels(model)], fits[0].estimates.iloc[model.map.owners]
    gaps = np.abs(values[["est", "se"]].to_numpy() - ours[["estimate", "se"]].to_numpy()) / ours[["se"]].to_numpy()
    print(f"  lavaan {1000 * theirs:.1f} ms, ratio {theirs / median(seconds):.1f}; answers within {gaps.max():.0e} SE")
    return theirs


@cache
def path(workload: Workload) -> float:
    """The fastest peer's seconds."""
    first, seconds, fits = timed(lambda _: workload.fit("lasso", lambdas=workload.lambdas))
    print(f"Lasso path, {workload.name}: simstudy {1000 * median(seconds):.1f} ms (first call {first:.1f} s)")
    sample, model, found = fits[0].sample, fits[0].model, []
    for package in installed(["lessSEM", "lslx", "regsem"]):
        theirs, values = r_peers.run(package, workload, model)
        if values is None:
            print(f"  {package} was stopped after {r_peers.PATIENCE} s")
            continue
        values = values.sort_values("lambda", ascending=False)
        if package == "lessSEM":
            theta = values[r_peers.labels(model)].to_numpy()
            penalty = values["lambda"] * np.abs(theta[:, model.penalized]).sum(axis=1)
            misfit = deviances(model.layout, theta, sample.statistics) - saturated(sample).deviance
            values["objective"] = misfit + penalty
        excess = fits[0].path["objective"].to_numpy() - values["objective"].to_numpy() if len(values) else None
        check = "" if excess is None else f"; our objective less theirs is {excess.min():.0e} to {excess.max():.0e}"
        print(f"  {package} {1000 * theirs:.0f} ms, ratio {theirs / median(seconds):.1f}{check}")
        found.append(theirs)
    return min(found, default=np.nan)


@cache
def posterior(workload: Workload, prior: str) -> float:
    """The fastest peer's smallest bulk ESS per second, at the better of two acceptance rates."""
    first, seconds, fits = timed(lambda seed: workload.fit(prior, priors=workload.priors, seed=seed), 5)
    rate = sum(fit.measures["ess_bulk"] for fit in fits) / sum(seconds)
    diverged = sum(fit.measures["divergences"] for fit in fits) / sum(fit.measures["draws"] for fit in fits)
    print(f"{prior}, {workload.name}: simstudy {rate:,.0f} ESS/s, {diverged:.2%} divergent (first call {first:.1f} s)")
    ours, samplers, found = fits[0].estimates.set_index("parameter"), {"NumPyro": numpyro_peer}, []
    if stan_peer.is_installed():
        samplers["CmdStan"] = stan_peer
    else:
        print("  CmdStan is not installed")
    for name, sampler in samplers.items():
        for accept in (0.8, 0.99):
            draws, theirs, diverged = sampler.sample(workload, prior, accept, seed=1)
            values, same = np.array(list(draws.values())), ours.loc[list(draws)]
            found.append(array_stats.ess(values, method="bulk").min() / theirs)
            gap = ((values.mean(axis=(1, 2)) - same["estimate"]) / same["se"]).abs().max()
            print(
                f"  {name} at {accept}: {found[-1]:,.0f} ESS/s, {diverged:.2%} divergent, "
                f"ratio {rate / found[-1]:.1f}; means within {gap:.2f} SD"
            )
    return max(found)
