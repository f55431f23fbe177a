"""Kill runs at random moments, deny them disk space, damage a chunk and run two at once. No fit may be lost.

python benchmarks/faults.py --kills 50
"""

import argparse
import random
import resource
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil

import simstudy

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "study"))
from study_support import assert_same, chunks, run, start, wait_for

KEYS = ["n", "slope", "replication", "method"]


class Trial:
    """After each fault, every fit that was ever seen in the folder must still be there, once."""

    def __init__(self, folder, kills):
        self.folder, self.seen = folder, set()
        # The pause keeps the study unfinished until the last fault.
        self.size = f"replications={30 + 15 * kills}"
        self.words = (self.size, "methods.ols.pause=0.02", "executor.save_seconds=0.1", "--jobs", "2")

    def start(self, **options):
        return start(self.folder, *self.words, **options)

    def audit(self):
        fits = simstudy.load(self.folder).fits
        keys = set(fits[KEYS].itertuples(index=False, name=None))
        assert len(keys) == len(fits), "a fit is counted twice"
        assert keys >= self.seen, "a saved fit was lost"
        self.seen = keys

    def rows(self):
        return int((pd.read_parquet(self.folder / "chunks")["position"] == 0).sum())

    def wait_for_a_chunk(self, process):
        before = len(chunks(self.folder))
        wait_for(lambda: len(chunks(self.folder)) > before or process.poll() is not None)
        assert process.poll() is None, process.communicate()[1]


def workers(process):
    found = []
    for child in psutil.Process(process.pid).children():
        with suppress(psutil.Error):
            found += [child] if "popen_loky" in " ".join(child.cmdline()) else []
    return found


def kill_parent(process):
    family = workers(process)
    process.kill()
    process.communicate(timeout=60)  # the pipes close only once every worker has gone
    return len(family)


def kill_at_random(trial, kills, rng):
    """Every other kill hits a worker. A fifth of them come during start-up, and the rest among fits and saves."""
    process = None
    for number in range(kills):
        process = process or trial.start()
        if rng.random() < 0.2 and trial.seen:
            time.sleep(rng.uniform(0, 1.5))
        else:
            trial.wait_for_a_chunk(process)
            time.sleep(rng.uniform(0, 0.15))
        if number % 2 == 0 and number < kills - 1:
            with suppress(psutil.NoSuchProcess):
                rng.choice(wait_for(lambda running=process: workers(running))).kill()
            trial.wait_for_a_chunk(process)
        else:
            kill_parent(process)
            process = None
            trial.audit()
    assert trial.rows() == len(trial.seen), "a saved fit was computed again"
    print(f"{kills} kills: {len(trial.seen):,} fits saved, none lost and none repeated")


def deny_space(trial):
    """A limit on file size makes a write fail part of the way through, as a full disk does."""
    process = trial.start(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)))
    errors = process.communicate(timeout=120)[1]
    assert process.returncode == 1 and "Cannot save results" in errors and "Traceback" not in errors, errors
    trial.audit()
    print(f"no space: {errors.splitlines()[-1]}")


def truncate_and_run_twice(trial, rng):
    path = rng.choice(chunks(trial.folder))
    path.write_bytes(path.read_bytes()[: rng.randrange(path.stat().st_size)])
    assert path.name in simstudy.load(trial.folder).notes[0]
    processes = [trial.start(), trial.start()]
    errors = "".join(process.communicate(timeout=1200)[1] for process in processes)
    assert [process.returncode for process in processes] == [0, 0], errors
    assert f"{path.name} was damaged" in errors
    trial.audit()
    print(f"a truncated chunk, then two runs at once: {trial.rows():,} fits stored, {len(trial.seen):,} counted")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    rng = random.Random(options.seed)
    with tempfile.TemporaryDirectory() as root:
        trial = Trial(Path(root, "faults"), options.kills)
        kill_at_random(trial, options.kills, rng)
        deny_space(trial)
        truncate_and_run_twice(trial, rng)
        assert_same(simstudy.load(trial.folder), run(Path(root, "calm"), trial.size))
    print("samples and estimates are bit-identical to those of an undisturbed run")


if __name__ == "__main__":
    main()
