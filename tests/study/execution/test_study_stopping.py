"""When a run ends: at a target precision, or at a scheduler's signal."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from scipy import stats
from study_support import PROBES, SIMSTUDY, STUDY, check, run, wait_for

import simstudy
from simstudy.study.precision import wilson_error

ONE = ("conditions.n=3000", "conditions.slope=0.5")


def half_width(events, n):
    low, high = stats.binomtest(events, n).proportion_ci(method="wilson")
    return (high - low) / 2 / stats.norm.ppf(0.975)


@pytest.mark.parametrize("events", [0, 1, 20, 50])
def test_the_error_of_a_rate_is_that_of_wilsons_interval(events):
    rate = events / 50
    assert wilson_error(np.sqrt(rate * (1 - rate) / 50), 50) == pytest.approx(half_width(events, 50))


@pytest.mark.parametrize("measure", ["fpr", "tpr", "convergence", "exact_recovery", "fdr", "mcc", "auc", "model_size"])
def test_a_rate_of_0_or_1_goes_on_until_its_interval_is_narrow(measure):
    goal = f"precision={{measure:{measure},mcse:0.03,block:10}}"
    results = run("a", *ONE, "methods=ols", "replications=100", goal)
    assert len(results.fits) == next(n for n in range(10, 100, 10) if half_width(0, n) <= 0.03) == 30
    assert not results.notes


def test_an_estimate_that_has_not_yet_varied_goes_on_too():
    """The probe reports 1 for every variance."""
    goal = "precision={measure:bias,mcse:0.03,block:10,targets:'y~~y'}"
    assert len(run("a", *ONE, "methods=ols", "replications=100", goal).fits) == 30


SLOW = """
import subprocess, sys
from pathlib import Path
from probes import LeastSquares, register

@register("slow")
class Slow(LeastSquares):
    last: int

    def fit(self, sample, seed):
        if seed == self.last:  # a long fit, by another program that gets the signal too
            waiting = "import pathlib, time; pathlib.Path('busy').touch(); time.sleep(600)"
            subprocess.run([sys.executable, "-c", waiting], check=True)
        return super().fit(sample, seed)
"""
API = "import simstudy, sys; simstudy.run(sys.argv[1], sys.argv[2:], out='a', plugins=['slow.py'])"
SHARD = """
import signal, sys
from pathlib import Path
from simstudy.study.spec.config import Shard
from simstudy.study.plugins.loading import loaded_plugins
from simstudy.study.runner import ShardTask, open_study

study = open_study(sys.argv[1], sys.argv[2:], plugins=["slow.py"])
signal.signal(signal.SIGTERM, lambda *_: None)  # as submitit does
ShardTask(study.source, loaded_plugins(), Path("a").resolve(), Shard())()
"""


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ([*SIMSTUDY, "run", "--out", "a", "--plugin", "slow.py"], 130),
        ([sys.executable, "-c", API], 143),
        ([sys.executable, "-c", SHARD], 143),
    ],
    ids=["command", "python", "slurm task"],
)
def test_sigterm_to_the_group_saves_every_finished_fit_and_blames_none(command, code):
    Path("probes.py").write_text(PROBES.read_text())
    Path("slow.py").write_text(SLOW)
    last = next(iter(check(*ONE).conditions)).scenario.draw(5)[1]
    words = [STUDY, *ONE, "methods=slow", f"methods.slow.last={last}", "executor.jobs=1"]
    process = subprocess.Popen([*command, *words], stderr=subprocess.PIPE, text=True, start_new_session=True)
    try:
        wait_for(lambda: Path("busy").exists() or process.poll() is not None)
        family = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, signal.SIGTERM)
        errors = process.communicate(timeout=60)[1]
        wait_for(lambda: not any(map(is_alive, family)), 20)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    assert (process.returncode, "Traceback" in errors) == (code, False), errors
    fits = simstudy.load("a").fits
    assert list(zip(fits["replication"], fits["status"], strict=True)) == [(number, "ok") for number in (1, 2, 3, 4)]


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
