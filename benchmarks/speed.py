"""Times simstudy and its peers side by side on one core, and checks that their answers agree.

    python benchmarks/speed.py [ml] [path] [posterior] [--workloads cfa mimic] [--priors horseshoe]

simstudy is timed through `simstudy.fit`, tables and diagnostics included. Its first call, which compiles, is reported
apart. The peers are timed inside their own processes, without start-up, compilation or diagnostics.
"""

import argparse
import os
import time
from collections.abc import Callable
from typing import Any

os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", JAX_ENABLE_COMPILATION_CACHE="false")

import numpy as np
import numpyro_peer
import r_peers
import stan_peer
from arviz_stats.base import array_stats
from cases import PRIORS, Workload, workloads

import simstudy
from simstudy.sem.densities import deviances
from simstudy.sem.saturated import saturated

SAMPLERS = {"stan": stan_peer, "numpyro": numpyro_peer}


def timed(work: Callable[[int], Any], repeats: int) -> tuple[float, list[float], list[Any]]:
    """The seconds of the first call, those of each later one, and the later results."""
    seconds, results = [], []
    for seed in range(repeats + 1):
        began = time.perf_counter()
        results.append(work(seed))
        seconds.append(time.perf_counter() - began)
    return seconds[0], seconds[1:], results[1:]


def with_tables(fit: Any) -> Any:
    _ = fit.estimates, fit.measures, fit.path
    return fit


def installed(packages: list[str]) -> list[str]:
    for package in packages:
        if not r_peers.is_installed(package):
            print(f"  {package} is not installed")
    return [package for package in packages if r_peers.is_installed(package)]


def ml(workload: Workload, _: argparse.Namespace) -> None:
    first, seconds, fits = timed(lambda _: with_tables(simstudy.fit(workload.model, workload.data, method="ml")), 7)
    print(f"ML, {workload.name}: simstudy {1000 * min(seconds):.1f} ms (first call {first:.1f} s)")
    model = fits[0].model
    for package in installed(["lavaan"]):
        theirs, values = r_peers.run(package, workload, model)
        values, ours = values.set_index("label").loc[r_peers.labels(model)], fits[0].estimates.iloc[model.map.owners]
        gap = (
            np.abs(values[["est", "se"]].to_numpy() - ours[["estimate", "se"]].to_numpy()) / ours[["se"]].to_numpy()
        ).max()
        print(f"  {package} {1000 * theirs:.1f} ms, ratio {theirs / min(seconds):.1f}; answers within {gap:.0e} SE")


def path(workload: Workload, _: argparse.Namespace) -> None:
    first, seconds, fits = timed(lambda _: with_tables(workload.fit("lasso", lambdas=workload.lambdas)), 3)
    print(f"Lasso path, {workload.name}: simstudy {1000 * min(seconds):.1f} ms (first call {first:.1f} s)")
    sample, model = fits[0].sample, fits[0].model
    for package in installed(["lessSEM", "lslx", "regsem"]):
        theirs, values = r_peers.run(package, workload, model)
        if values is None:
            print(f"  {package} was stopped after {r_peers.PATIENCE} s")
            continue
        values = values.sort_values("lambda", ascending=False)
        if package == "lessSEM":
            theta = values[r_peers.labels(model)].to_numpy()
            penalty = values["lambda"] * np.abs(theta[:, model.penalized]).sum(axis=1)
            values["objective"] = (
                deviances(model.layout, theta, sample.statistics) - saturated(sample).deviance + penalty
            )
        excess = fits[0].path["objective"].to_numpy() - values["objective"].to_numpy() if len(values) else None
        check = "" if excess is None else f"; our objective less theirs is {excess.min():.0e} to {excess.max():.0e}"
        print(f"  {package} {1000 * theirs:.0f} ms, ratio {theirs / min(seconds):.1f}{check}")


def posterior(workload: Workload, options: argparse.Namespace) -> None:
    for prior in options.priors:

        def fit(seed: int, prior: str = prior) -> Any:
            return with_tables(workload.fit(prior, priors=workload.priors, seed=seed))

        first, seconds, fits = timed(fit, 5)
        rate = sum(f.measures["ess_bulk"] for f in fits) / sum(seconds)
        diverged = sum(f.measures["divergences"] for f in fits) / sum(f.measures["draws"] for f in fits)
        print(
            f"{prior}, {workload.name}: simstudy {rate:,.0f} ESS/s, {diverged:.2%} divergent (first call {first:.1f} s)"
        )
        ours = fits[0].estimates.set_index("parameter")
        for name in options.samplers:
            if name == "stan" and not stan_peer.is_installed():
                print("  CmdStan is not installed")
                continue
            for accept in (0.8, 0.99):
                draws, theirs, diverged = SAMPLERS[name].sample(workload, prior, accept, seed=1)
                values = np.array(list(draws.values()))
                their_rate = array_stats.ess(values, method="bulk").min() / theirs
                gap = ((values.mean(axis=(1, 2)) - ours["estimate"][list(draws)]) / ours["se"][list(draws)]).abs().max()
                print(
                    f"  {name} at {accept}: {their_rate:,.0f} ESS/s, {diverged:.2%} divergent, "
                    f"ratio {rate / their_rate:.1f}; means within {gap:.2f} SD"
                )


if __name__ == "__main__":
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    rows, known = {"ml": ml, "path": path, "posterior": posterior}, workloads()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", default=list(rows), metavar="|".join(rows))
    parser.add_argument("--workloads", nargs="+", choices=known, default=list(known))
    parser.add_argument("--priors", nargs="+", choices=PRIORS, default=PRIORS)
    parser.add_argument("--samplers", nargs="*", choices=SAMPLERS, default=list(SAMPLERS))
    options = parser.parse_args()
    for row in options.rows:
        for name in options.workloads:
            rows[row](known[name], options)
