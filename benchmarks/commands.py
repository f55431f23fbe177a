"""Whole `simstudy` commands, from process start to exit. Each starts with no compiled code unless it says otherwise."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import fits
import psutil
import yaml
from cases import Workload

import simstudy

REPLICATIONS, LONG = 200, 800


class Process(NamedTuple):
    seconds: float
    megabytes: float  # the peak of its largest child


def command(folder: str, *words: str, cores: set[int] | None = None) -> Process:
    """Run in `folder`, which also holds the cache of compiled code."""
    environment = os.environ | {"TMPDIR": folder, "JAX_ENABLE_COMPILATION_CACHE": "true", "PYTHONDONTWRITEBYTECODE": ""}
    began, peak = time.perf_counter(), 0
    process = psutil.Popen(
        [Path(sys.executable).with_name("simstudy"), *words], cwd=folder, env=environment,
        stdout=subprocess.DEVNULL, stderr=subprocess.PIPE,
    )  # fmt: skip
    if cores:
        process.cpu_affinity(list(cores))
    while cores and process.poll() is None:
        with suppress(psutil.Error):
            peak = max([peak, *(child.memory_info().rss for child in process.children())])
        time.sleep(0.2)
    errors = process.communicate()[1]
    assert process.returncode == 0, errors.decode()
    return Process(time.perf_counter() - began, peak / 2**20)


def run_study(workload: Workload, replications: int, cores: set[int]) -> tuple[Process, simstudy.Results]:
    """ML, the lasso path and the horseshoe, on samples from the model that the lasso selects for the workload."""
    design = {
        "seed": 1,
        "replications": replications,
        "conditions": {"n": [len(workload.data)]},
        "population": simstudy.as_population(workload.fit("lasso", refit=True)),
        "analysis": {"model": workload.model, "penalize": [workload.penalize]},
        "methods": {
            "ml": {"analysis": {"penalize": []}} if workload.family == "cfa" else {},
            "lasso": {"lambdas": workload.lambdas, "relative": False},
            "horseshoe": {"priors": workload.priors, "relative": False},
        },
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "study.yaml").write_text(yaml.safe_dump(design))
        process = command(folder, "run", "study.yaml", "--out", "out", cores=cores)
        results = simstudy.load(Path(folder, "out"))
        _ = results.fits, results.estimates
    return process, results


def study(workload: Workload) -> None:
    """The peers' time is that of their single fits in this run, scaled to as many fits and as much ESS."""
    each, rate = fits.ml(workload) + fits.path(workload), fits.posterior(workload, "horseshoe")
    process, results = run_study(workload, REPLICATIONS, os.sched_getaffinity(0))
    theirs = REPLICATIONS * each + results.fits["ess_bulk"].sum() / rate
    print(
        f"Study, {workload.name}: simstudy {process.seconds:.0f} s, {(results.fits['status'] == 'ok').mean():.1%} ok, "
        f"worker {process.megabytes:.0f} MB\n  fastest peers {theirs:.0f} s, ratio {theirs / process.seconds:.1f}"
    )


def workers(workload: Workload, cores: set[int]) -> None:
    if len(cores) < 2:
        print("Two workers need two cores")
        return
    seconds = []
    for count in (1, 2):
        process, results = run_study(workload, LONG, set(sorted(cores)[-count:]))
        seconds.append(process.seconds)
        outside = 1 - results.fits["seconds"].sum() / count / process.seconds
        print(
            f"{LONG} replications of {workload.name}, {count} worker(s): {process.seconds:.0f} s, {outside:.1%} of it "
            f"outside fitting, compilation included; worker {process.megabytes:.0f} MB"
        )
    print(f"  two workers against one: {seconds[0] / seconds[1]:.2f}")


def first_fits(workload: Workload) -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.lav").write_text(workload.model)
        workload.data.to_csv(Path(folder, "data.csv"), index=False)
        words = ("fit", "model.lav", "data.csv", "--method", "horseshoe", "--penalize", workload.penalize)
        first, second = (command(folder, *words).seconds for _ in range(2))
    print(f"simstudy fit with the horseshoe, {workload.name}: first {first:.1f} s, second {second:.1f} s")


def help_text() -> None:
    with tempfile.TemporaryDirectory() as folder:
        print(f"simstudy --help: {min(command(folder, '--help').seconds for _ in range(5)):.2f} s")
