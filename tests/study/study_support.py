"""What the study tests and the fault script share."""

import subprocess
import sys
import time
from pathlib import Path

import pandas as pd

import simstudy
from simstudy.study.runner import open_study

HERE = Path(__file__).parent
PROBES, STUDY = HERE / "probes.py", HERE / "regression.yaml"
# A shell's background job ignores SIGINT, and so would whatever it starts.
_HEAR_CTRL_C = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
SIMSTUDY = [sys.executable, "-c", f"{_HEAR_CTRL_C}; from simstudy.cli.main import main; main()"]


def run(out, *overrides, study=STUDY, jobs=1, shard=None, plugins=(PROBES,)):
    return simstudy.run(study, overrides, out=out, jobs=jobs, shard=shard, plugins=plugins, progress=False)


def check(*overrides, study=STUDY):
    return open_study(study, overrides, plugins=[PROBES])


def start(out, *words, **options):
    """`simstudy run` on the regression study, in a process group of its own."""
    command = [*SIMSTUDY, "run", STUDY, "--plugin", PROBES, "--out", out, *words]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, start_new_session=True, **options
    )


def chunks(folder):
    return sorted(Path(folder).glob("chunks/*.parquet"))


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return found


def assert_same(results, expected):
    """Everything but timings and process numbers is identical, and in the same order."""
    fits = [r.fits.drop(columns=["seconds", "pid"], errors="ignore") for r in (results, expected)]
    pd.testing.assert_frame_equal(*fits, check_exact=True, check_like=True)
    pd.testing.assert_frame_equal(results.estimates, expected.estimates, check_exact=True)
    assert results.missing == 0
