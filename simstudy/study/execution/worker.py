"""The code that runs in a worker process: its set-up, and one batch from its samples to a saved chunk."""

import gc
import math
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import psutil
from joblib.externals.loky import process_executor

from simstudy.errors import RunError
from simstudy.study.execution.fitting import CLOCK, Fitter
from simstudy.study.execution.hardware import Placement
from simstudy.study.execution.schedule import Batch
from simstudy.study.execution.worker_state import WorkerState
from simstudy.study.plugins.data_files import file_digest
from simstudy.study.plugins.loading import PluginFile, run_plugins
from simstudy.study.store.chunks import FitRecord, encode
from simstudy.study.store.folder import Store
lazy from simstudy.numerics.backend import jax

_STEP_SECONDS, _MAX_STEP, _MAX_STEP_CASES = 0.2, 32, 100_000  # a step is the samples that are in memory together
_MAX_BATCH_CASES = 2_000_000
_shapes: set[str] = set()


class WorkerSetup(NamedTuple):
    placement: Placement
    state_path: str
    plugins: tuple[PluginFile, ...]
    folder: Path
    factors: tuple[tuple[str, str], ...]


class BatchReport(NamedTuple):
    """The numbers that a worker returns to its parent about a saved batch."""

    samples: int
    fits: int
    seconds: float  # without compilation
    compile_seconds: float
    megabytes: float


@dataclass
class _Unsaved:
    """The finished fits of the batch that is under way."""

    setup: WorkerSetup
    state: WorkerState
    files: dict[str, str]
    records: list[FitRecord] = field(default_factory=list)

    def save(self, records: list[FitRecord]) -> None:
        """Save the records as one chunk, or raise if a file that a plugin uses has changed.

        A worker reads a plugin's modules and data from disk, so these fits may have seen the edit.
        """
        for path, expected in self.files.items():
            if file_digest(Path(path)) != expected:
                raise RunError(f"{path}, which a plugin uses, was changed during the run.")
        if records:
            Store(self.setup.folder).save("chunks", encode(records, dict(self.setup.factors)))


_unsaved: list[_Unsaved] = []  # at most one
_saving = threading.Lock()


def initialize_worker(parent: int, placement: Placement) -> None:
    """Set up a new worker's signals and core. This comes first, as XLA sizes its threads by the cores it finds."""
    for request in (signal.SIGINT, signal.SIGTERM):  # the parent hears them too, and passes them on
        signal.signal(request, signal.SIG_IGN)
    if placement.core is not None:
        os.sched_setaffinity(0, {placement.core})
    # loky would replace a worker that has grown by 300 MB, as one does by compiling. The parent decides instead.
    process_executor._MAX_MEMORY_LEAK_SIZE = math.inf
    threading.Thread(target=_watch_parent, args=(parent,), daemon=True).start()


def prepare(setup: WorkerSetup) -> None:
    """Load the plugins and check the device ahead of the first batch."""
    _open(setup)


@cache
def _open(setup: WorkerSetup) -> WorkerState:
    if setup.placement.gpu is not None:
        _require_gpu()
    run_plugins(setup.plugins)
    state = WorkerState(setup.state_path)
    state.unlink()
    return state


def run_batch(setup: WorkerSetup, payload: bytes) -> BatchReport:
    """Compute a pickled `Batch` until it is done or its time is up, and save the fits as one chunk.

    The batch comes as bytes, because it cannot be unpickled before the plugins are loaded.
    """
    state = _open(setup)
    batch: Batch = pickle.loads(payload)
    _forget_other_shapes(batch.units[0].cells[0].analysis_model.shape)
    start, compiling = time.perf_counter(), CLOCK.seconds
    files = {path: expected for cells, _ in batch.units for cell in cells for path, expected in cell.files.items()}
    _unsaved[:] = [unsaved := _Unsaved(setup, state, files)]
    records, samples = unsaved.records, 0
    for count, finished in _steps(batch, state):
        samples += count
        for record in finished:
            records.append(record)
            state.done = len(records)
        seconds = time.perf_counter() - start - (CLOCK.seconds - compiling)
        if seconds > 1.5 * batch.seconds:
            break
    state.announce(0, 0, 0)
    with _saving:
        _unsaved.clear()
        unsaved.save(records)
    megabytes = psutil.Process().memory_info().rss / 2**20
    return BatchReport(samples, len(records), max(seconds, 1e-6), CLOCK.seconds - compiling, megabytes)


def _steps(batch: Batch, state: WorkerState) -> Iterator[tuple[int, Iterator[FitRecord]]]:
    """Yield a batch in steps, each as its number of samples and an iterator that computes their records.

    Steps grow to about _STEP_SECONDS, within the limits on the observations that are held in memory.
    """
    for index, (cells, replications) in enumerate(batch.units):
        fitter = Fitter(cells, partial(state.announce, index), together=batch.together > 1)
        n = fitter.condition.scenario.n
        least = max(1, min(batch.together, _MAX_BATCH_CASES // n))
        first, size, most = 0, least, 1 if fitter.together else min(_MAX_STEP, _MAX_STEP_CASES // n)
        while step := replications[first : first + size].tolist():
            start = time.perf_counter()
            yield len(step), fitter.run(step)
            first += size
            size = max(least, min(most, 2 * size, int(size * _STEP_SECONDS / (time.perf_counter() - start))))


def _forget_other_shapes(shape: str) -> None:
    """Free JAX's compiled code when the model's shape changes. Work is ordered by shape, so it will not recur."""
    if _shapes - {shape} and "jax" in sys.modules:
        sys.modules["jax"].clear_caches()
        gc.collect()
    _shapes.clear()
    _shapes.add(shape)


def _watch_parent(parent: int) -> None:
    """Save and exit once the parent says stop or is gone, without waiting for the fit that is running."""
    while os.getppid() == parent and not any(unsaved.state.stopping for unsaved in _unsaved):
        time.sleep(0.1)
    with _saving:
        try:
            for unsaved in _unsaved:
                # What stops the run may also have caused an error, so such a fit is left to the next run.
                unsaved.save([record for record in unsaved.records[:] if record.status != "error"])
        finally:
            _exit_with_children()


def _exit_with_children() -> None:
    """Kill the programs that methods have started, and exit. They ignore SIGTERM as the worker does."""
    try:
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                child.kill()
    finally:
        os._exit(1)


def _require_gpu() -> None:
    try:
        jax.devices("gpu")
    except (RuntimeError, AssertionError) as error:
        raise RunError(f"JAX cannot use the GPU. Is its CUDA build installed (jax[cuda12])? {error}".strip()) from None
