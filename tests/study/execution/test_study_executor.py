import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from study_support import PROBES, STUDY, assert_same, check, chunks, run, start, wait_for

import simstudy
from simstudy import InputError
from simstudy.study.execution import hardware
from simstudy.study.execution.fitting import CompileClock
from simstudy.study.execution.schedule import Schedule, count_fits, missing_work, remaining_units
from simstudy.study.spec.config import Local, Shard

ONE = ("conditions.n=30", "conditions.slope=0.5")


def seed_of(replication):
    return next(iter(check(*ONE).conditions)).scenario.draw(replication)[1]


def faulty(fault, replication, more=""):
    return f"methods.{fault}={{use:faulty,fault:{fault},seeds:[{seed_of(replication)}]{more}}}"


def test_two_workers_give_the_same_fits_each_on_its_own_core(reference):
    assert_same(run("a", jobs=2), reference)
    fits = run("b", "methods=watchful", "methods.watchful.pause=0.01", "methods.ols.pause=0.01", jobs=2).fits
    assert fits["pid"].nunique() == min(2, hardware.granted_cores())
    assert os.getpid() not in fits["pid"].to_numpy()
    assert fits["threads"].max() == 1
    if hasattr(os, "sched_getaffinity"):
        assert fits["cores"].max() == 1
        assert len({placement.core for placement in hardware.find_placements(Local(jobs=2))}) == fits["pid"].nunique()


def test_a_misbehaving_method_costs_one_row():
    expected = {"raise": "ZeroDivisionError", "exit": "SystemExit", "short": "shape", "mutate": "read-only"}
    results = run("a", *ONE, *(faulty(fault, 3) for fault in [*expected, "unidentified"]))
    fits, failed = results.fits, results.fits.query("status != 'ok'").set_index("method")
    assert len(fits) == 7 * 10
    assert list(failed["replication"]) == [3] * 5
    assert list(failed["status"]) == ["error"] * 4 + ["unidentified"]
    for fault, words in expected.items():
        assert words in failed.loc[fault, "message"]
    assert set(results.estimates["fit"]) == set(np.flatnonzero(fits["status"] == "ok"))


def test_statistics_keep_their_types_and_may_differ_between_fits(cli):
    fits = run("a", *ONE, "methods=ols,reporting", f"methods.reporting.seeds=[{seed_of(3)}]").fits
    own, other = (fits[fits["method"] == label] for label in ("reporting", "ols"))
    types = dict.fromkeys(["steps", "ratio", "scalar", "at_edge", "flag_or_number"], "float64")
    types |= {"even": "boolean", "numpy_even": "boolean", "parity": "category", "extra": "category"}
    assert set(fits["status"]) == {"ok"}
    assert fits.dtypes[list(types)].astype(str).to_dict() == types
    assert other[list(types)].isna().all(axis=None)
    assert (own[["steps", "ratio", "scalar", "undecodable"]] == [3, 0.5, 2, "a?"]).all(axis=None)
    even = list(own["given_seed"] % 2 == 0)
    assert set(even) == {True, False}
    assert list(own["even"]) == list(own["numpy_even"]) == list(own["at_edge"]) == list(own["parity"] == "even") == even
    assert list(own["flag_or_number"]) == [2, 2, 1] + [2] * 7
    assert list(own["extra"]) == ["1.5", "1.5", "high"] + ["1.5"] * 7
    assert [cli(command, "a")[0] for command in ("status", "summarize")] == [0, 0]


def test_a_statistic_that_cannot_be_stored_costs_one_row():
    names = dict.fromkeys(["list", "array", "none", "complex", "huge"], "extra") | {"text": "bic"}
    methods = [
        f"methods.{odd}={{use:reporting,odd:{odd},statistic:{name},seeds:[{seed_of(3)}]}}"
        for odd, name in names.items()
    ]
    fits = run("a", *ONE, *methods).fits
    failed = fits.query("status != 'ok'")
    assert len(fits) == 8 * 10
    assert list(failed["method"]) == list(names)
    for fit in failed.itertuples():
        assert (fit.status, fit.replication) == ("error", 3)
        assert f"The statistic '{names[fit.method]}'" in fit.message


@pytest.mark.long
def test_a_fit_that_kills_or_hangs_its_worker_twice_is_an_error_row(tmp_path):
    once = f"methods.once={{use:faulty,fault:kill,seeds:[{seed_of(5)}],marker:'{tmp_path / 'marker'}'}}"
    fits = run("a", *ONE, faulty("kill", 3), faulty("hang", 8), once, "executor.timeout_seconds=1.5", jobs=2).fits
    failed = fits.query("status != 'ok'")
    assert (tmp_path / "marker").exists()
    assert len(fits) == 5 * 10
    assert list(zip(failed["method"], failed["replication"], strict=True)) == [("kill", 3), ("hang", 8)]
    assert "SIGKILL" in failed["message"].iloc[0]
    assert "more than 1.5 seconds" in failed["message"].iloc[1]


def test_errors_are_computed_again_on_request(tmp_path):
    once = ("methods=raise", faulty("raise", 3, f",marker:'{tmp_path / 'marker'}'"))
    for results in (run("a", *ONE, *once), run("a", *ONE, *once)):
        assert list(results.fits["status"]).count("error") == 1
    retried = run("a", *ONE, *once, "executor.retry_errors=true").fits
    assert list(retried["status"]) == ["ok"] * 10
    assert list(retried["pid"] != retried["pid"][0]) == [replication == 3 for replication in range(1, 11)]


def test_a_worker_that_leaks_is_replaced():
    leaky = ("methods=watchful", "methods.watchful={leak_mb:10,pause:0.02}", "replications=30")
    fits = run("a", *ONE, *leaky, "executor.recycle_mb=100", "executor.save_seconds=0.01").fits
    assert 1 < fits["pid"].nunique() < 5
    assert np.ptp(fits["megabytes"]) < 250  # against 300 MB leaked in all


def test_ctrl_c_stops_the_workers_and_says_how_to_resume():
    slow = ("methods.ols.pause=0.05", "replications=10000", "executor.save_seconds=0.2")
    process = start("a", *slow)
    wait_for(lambda: chunks("a"))
    family = psutil.Process(process.pid).children(recursive=True)
    os.killpg(process.pid, signal.SIGINT)
    _, errors = process.communicate(timeout=60)
    assert process.returncode == 130
    assert "run the same command again" in errors
    assert "Traceback" not in errors
    assert not psutil.wait_procs(family, timeout=20)[1] or all(p.status() == "zombie" for p in family if p.is_running())
    stopped = simstudy.load("a")
    assert set(stopped.fits["status"]) == {"ok"}
    assert stopped.missing == 80_000 - len(stopped.fits)


def test_target_precision_stops_each_condition_at_its_own_block():
    """The error of the mean slope is about √(0.75 / n / replications)."""
    goal = ("precision={measure:bias,mcse:0.02,block:20,targets:'y~x1'}", "methods=ols", "conditions.slope=0.5")
    results = run("a", *goal, "conditions.n=5,30,3000", "replications=120")
    slopes = {n: rows["estimate"] for n, rows in results.estimates.query("parameter == 'y~x1'").groupby("n")}
    expected = next(count for count in range(20, 121, 20) if slopes[30][:count].sem() <= 0.02)
    assert 20 < expected < 120
    assert {n: len(values) for n, values in slopes.items()} == {5: 120, 30: expected, 3000: 20}
    assert [note[:9] for note in results.notes] == ["At n=5, s"]
    assert results.missing == 0
    for shard in ("2/2", "1/2"):
        sharded = run("b", *goal, "conditions.n=5,30,3000", "replications=120", shard=shard)
    assert_same(sharded, results)


def test_real_methods_agree_across_workers_and_with_replay(cli):
    real = ("methods=ml,lasso", "methods.lasso.criterion=bic,cv", "replications=4", "conditions.slope=0.5")
    one, two = run("a", *real), run("b", *real, shard="2/2", jobs=2)
    both = one.estimates.merge(two.estimates, on=["n", "replication", "method", "parameter"])
    assert set(one.fits["status"]) == {"ok"}
    assert len(both) == len(one.estimates) / 2
    np.testing.assert_allclose(both["estimate_x"], both["estimate_y"], atol=1e-8, rtol=0)
    assert (one.fits["discrepancy"] > 0).all()
    code, text = cli(
        "replay", "a", "--condition", "n=60", "--replication", 3, "--method", "lasso[criterion=cv]", "--out", "r"
    )
    assert code == 0
    assert float(text.split("by at most ")[1].split()[0].rstrip(".")) < 1e-8
    assert len(Path("r/sample.csv").read_text().splitlines()) == 61


def test_a_method_defined_in_a_script_runs_in_workers_and_the_parent_computes_nothing():
    Path("script.py").write_text(
        PROBES.read_text()
        + f"import simstudy\nresults = simstudy.run({str(STUDY)!r}, ['methods=ols,ml', 'replications=1'], jobs=1)\n"
        + "from jax._src import xla_bridge\n"
        + "print(*results.fits['status'].unique(), xla_bridge.backends_are_initialized())\n"
    )
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert done.stdout == "ok False\n", done.stderr
    assert chunks("runs/regression")


def test_nested_compilation_is_counted_once():
    clock = CompileClock()
    for span in [(0, 1), (3, 4), (5, 6), (2, 7)]:
        clock._add("/jax/core/compile/jaxpr_trace_duration", *span)
    clock._add("/jax/other", 10, 20)
    assert clock.seconds == 6


@pytest.mark.parametrize("total", [1, 3, 8, 50])
def test_shards_cover_the_study_once_and_evenly(total):
    study = check("replications=24")
    planned = dict.fromkeys(study.conditions, 24)
    shards = [missing_work(study, planned, {}, Shard(number, total)) for number in range(1, total + 1)]
    fits = [(cell.key, r) for units in shards for cells, replications in units for cell in cells for r in replications]
    assert len(fits) == len(set(fits)) == 8 * 24
    assert total == 50 or {count_fits(units) for units in shards} == {8 * 24 // total}


def test_a_worker_joins_a_queue_only_when_that_repays_the_compilation():
    study = check("methods.lasso={}", "methods.ml={}")
    schedule = Schedule(missing_work(study, dict.fromkeys(study.conditions, 10), {}, Shard()), 3, 60)
    first, second = schedule.choose(None), schedule.choose(None)
    assert [[cell.label for cell in queue.units[0].cells] for queue in (first, second)] == [
        ["ols", "half"],
        ["lasso", "ml"],
    ]
    first.add(remaining_units(schedule.batch(first).units, 12))
    assert first.fits == 80 - 2 * 12
    first.seconds_per_fit, first.compile_seconds = 0.01, 6
    assert schedule.choose(None) is None
    first.seconds_per_fit = 1
    assert schedule.choose(None) is first


def test_the_schedulers_grant_limits_the_workers(monkeypatch):
    monkeypatch.setenv("NSLOTS", "1")
    assert len(hardware.find_placements(Local(jobs=8))) == 1


def test_each_gpu_gets_one_worker(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with pytest.raises(InputError, match="no NVIDIA GPU"):
        run("a", "executor.device=gpu")
    assert not Path("a").exists()
    Path("nvidia-smi").write_text("#!/bin/sh\necho GPU-a\necho GPU-b\n")
    Path("nvidia-smi").chmod(0o755)
    placements = hardware.find_placements(Local(device="gpu"))
    assert [placement.environment["CUDA_VISIBLE_DEVICES"] for placement in placements] == ["GPU-a", "GPU-b"]
    with pytest.raises(RuntimeError, match="JAX cannot use the GPU"):  # these GPUs do not exist
        run("a", "executor.device=gpu")
    assert not chunks("a")
