"""What runs inside a worker process: set-up, and one batch from its samples to a saved chunk."""

import gc
import math
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import psutil
from joblib.externals.loky import process_executor

from simstudy.study.beacon import Beacon
from simstudy.study.chunks import Record, encode
from simstudy.study.config import RunError
from simstudy.study.fitting import CLOCK, Fitter
from simstudy.study.hardware import Seat
from simstudy.study.plugins import PluginFile, run_plugins
from simstudy.study.schedule import Batch
from simstudy.study.store import Store
lazy from simstudy.sem.backend import jax

_STEP_SECONDS, _MAX_STEP, _MAX_STEP_CASES = 0.2, 32, 100_000  # a step is the samples that are in memory together
_MAX_BATCH_CASES = 2_000_000
_shapes: set[str] = set()


class Setup(NamedTuple):
    seat: Seat
    beacon: str
    plugins: tuple[PluginFile, ...]
    folder: Path
    factors: tuple[tuple[str, str], ...]


class Report(NamedTuple):
    samples: int
    fits: int
    seconds: float  # without compilation
    compile_seconds: float
    megabytes: float


def enter(parent: int, seat: Seat) -> None:
    """The first thing that a worker does. XLA sizes its thread pool by the cores that it finds."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if seat.core is not None:
        os.sched_setaffinity(0, {seat.core})
    # loky would replace a worker that has grown by 300 MB, as one does by compiling. The parent decides instead.
    process_executor._MAX_MEMORY_LEAK_SIZE = math.inf
    threading.Thread(target=_follow, args=(parent,), daemon=True).start()


def prepare(setup: Setup) -> None:
    _open(setup)


@cache
def _open(setup: Setup) -> Beacon:
    if setup.seat.gpu is not None:
        _require_gpu()
    run_plugins(setup.plugins)
    beacon = Beacon(setup.beacon)
    beacon.unlink()
    return beacon


def work(setup: Setup, payload: bytes) -> Report:
    """The batch comes as bytes, because it cannot be unpickled before the plugins are loaded."""
    beacon = _open(setup)
    batch: Batch = pickle.loads(payload)
    _forget_other_shapes(batch.pieces[0].cells[0].target.shape)
    start, compiling = time.perf_counter(), CLOCK.seconds
    records: list[Record] = []
    samples = 0
    for count, finished in _steps(batch, beacon):
        samples += count
        records += finished
        beacon.done = len(records)
        seconds = time.perf_counter() - start - (CLOCK.seconds - compiling)
        if beacon.stopping or seconds > 1.5 * batch.seconds:
            break
    beacon.announce(0, 0, 0)
    Store(setup.folder).save("chunks", encode(records, dict(setup.factors)))
    megabytes = psutil.Process().memory_info().rss / 2**20
    return Report(samples, len(records), max(seconds, 1e-6), CLOCK.seconds - compiling, megabytes)


def _steps(batch: Batch, beacon: Beacon) -> Iterator[tuple[int, list[Record]]]:
    for index, (cells, replications) in enumerate(batch.pieces):
        fitter = Fitter(cells, partial(beacon.announce, index), together=batch.together > 1)
        n = fitter.condition.levels["n"]
        least = max(1, min(batch.together, _MAX_BATCH_CASES // n))
        first, size, most = 0, least, 1 if fitter.together else min(_MAX_STEP, _MAX_STEP_CASES // n)
        while step := replications[first : first + size].tolist():
            start = time.perf_counter()
            yield len(step), list(fitter.run(step))
            first += size
            size = max(least, min(most, 2 * size, int(size * _STEP_SECONDS / (time.perf_counter() - start))))


def _forget_other_shapes(shape: str) -> None:
    """Work comes ordered by shape, so code that was compiled for the last one is not needed again."""
    if _shapes - {shape} and "jax" in sys.modules:
        sys.modules["jax"].clear_caches()
        gc.collect()
    _shapes.clear()
    _shapes.add(shape)


def _follow(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.25)
    os._exit(1)


def _require_gpu() -> None:
    try:
        jax.devices("gpu")
    except (RuntimeError, AssertionError) as error:
        raise RunError(f"JAX cannot use the GPU. Is its CUDA build installed (jax[cuda12])? {error}".strip()) from None
