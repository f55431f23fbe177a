"""Times blocks, rotation, intervals, fusion and the bootstrap on one core: python benchmarks/structure.py [ROW ...]

The peers run beside simstudy as they do in speed.py.
"""

import os
import sys
import time
from dataclasses import replace
from functools import partial
from statistics import median

os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", JAX_ENABLE_COMPILATION_CACHE="false")
os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

import numpy as np  # noqa: E402
import r_peers  # noqa: E402
from cases import cfa, terms, workloads  # noqa: E402
from fits import installed, timed  # noqa: E402

import simstudy  # noqa: E402


def compare(title, work, package, task, workload):
    """Print both times. Returns our fit and the peer's answers, if it has any."""
    first, seconds, (fit, *_) = timed(work)
    print(
        f"{title}, {workload.name}: simstudy {1000 * median(seconds):.1f} ms, {fit.status} (first call {first:.1f} s)"
    )
    if not installed([package]):
        return fit, None
    theirs, values = r_peers.run(task, workload, fit.model, patience=60)
    print(f"  {package} {1000 * theirs:.0f} ms, ratio {theirs / median(seconds):.1f}", flush=True)
    return fit, values


def blocks():
    """The effects on two factors or the cross-loadings on the first factor and the rest, with 20 × 20 λ."""
    for name, selectors in {"growth": ["i~x*", "s~x*"], "cfa": ["f1=~*", "f[23]=~*"]}.items():
        own = replace(workloads()[name], lambdas=workloads()[name].lambdas[::2])
        work = partial(own.fit, "lasso", lambdas=own.lambdas, blocks=selectors)
        fit, values = compare("Two blocks", work, "lslx", "blocks", own)
        if values is not None:
            excess = fit.path["objective"].to_numpy() - values["objective"].to_numpy()
            print(f"  our objective less theirs is {excess.min():.0e} to {excess.max():.0e}")


def rotation():
    for own in (workloads()["cfa"], workloads()["cfa_24"], cfa("two_factors", 2, 5, 300)):
        factors = terms('efa("b")*f', range(1, own.factors + 1))
        model = f"{factors} =~ {terms('y', range(1, own.y.shape[1] + 1))}"
        work = partial(simstudy.fit, model, own.data, rotation_starts=30)
        fit, values = compare("Geomin", work, "lavaan", "rotation", replace(own, model=model))
        if values is not None:
            ours = fit.estimates.query("parameter.str.contains('=~')")[["estimate", "se"]].to_numpy()
            gap = np.abs(np.sort(np.abs(ours), axis=0) - np.sort(np.abs(values[["est", "se"]]), axis=0)).max()
            print(f"  the sorted loadings and their SEs are within {gap:.0e}")


def intervals():
    """The path, the choice of λ and the intervals."""
    for own in map(workloads().get, ("growth", "mimic_15", "growth_5")):
        for name in ("debiased", "polyhedral"):
            compare(name, partial(own.fit, "lasso", lambdas=own.lambdas, inference=name), "lslx", name, own)


def fusion():
    """Ten groups of 200 cases and ten items, two of which have higher intercepts in half the groups."""
    lines = [f"f =~ {terms('.7*y', range(1, 11))}", *(f"y{j} ~~ .5*y{j}" for j in range(1, 11)), "f ~~ 1*f"]
    lines += [f"y{j} ~ c({', '.join(['0', '.5'] * 5)})*1" for j in (2, 7)]
    data = simstudy.simulate({"model": "\n".join(lines), "groups": 10}, 2000, seed=1)
    options = {"group": "group", "group_equal": ["loadings", "intercepts"]}
    for kinds in (["intercepts"], ["intercepts", "loadings"]):
        options["penalize"] = [f"pairwise({kind})" for kind in kinds]
        first, seconds, fits = timed(lambda: simstudy.fit(f"f =~ {terms('y', range(1, 11))}", data, "lasso", **options))
        print(f"Fusion of {' and '.join(kinds)}: {median(seconds):.2f} s, {fits[0].status} (first call {first:.1f} s)")


def bootstrap():
    rng = np.random.default_rng(1)
    for own in map(workloads().get, ("mimic_15", "cfa")):
        own.fit("lasso", inference="bootstrap", resamples=20)
        began = time.perf_counter()
        own.fit("lasso", inference="bootstrap", resamples=1000)
        together, began = time.perf_counter() - began, time.perf_counter()
        for _ in range(1000):
            _ = replace(own, data=own.data.sample(frac=1, replace=True, random_state=rng)).fit("lasso").estimates
        apart = time.perf_counter() - began
        print(f"1,000 resamples, {own.name}: {together:.1f} s against {apart:.1f} s, ratio {apart / together:.1f}")


if __name__ == "__main__":
    ROWS = {row.__name__: row for row in (blocks, rotation, intervals, fusion, bootstrap)}
    for row in sys.argv[1:] or ROWS:
        ROWS[row]()
