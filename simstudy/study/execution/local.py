"""Run work in processes on this machine. Each has an executor of its own, so that its death harms no other."""

import os
import re
import signal
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, contextmanager
from typing import Any

import cloudpickle
import numpy as np
from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from simstudy.errors import RunError
from simstudy.study.execution.fitting import error_record
from simstudy.study.execution.hardware import Placement
from simstudy.study.execution.schedule import Batch, Schedule, WorkQueue, WorkUnit, count_fits, remaining_units
from simstudy.study.execution.stopping import TERMINATED, raising_on_sigterm
from simstudy.study.execution.worker import BatchReport, WorkerSetup, initialize_worker, prepare, run_batch
from simstudy.study.execution.worker_state import Position, WorkerState
from simstudy.study.plugins.loading import is_r_file, loaded_plugins
from simstudy.study.spec.config import Local
from simstudy.study.store.chunks import encode
from simstudy.study.store.folder import Store

_GRACE_SECONDS = 15.0  # the longest wait for workers to save what they have. Slurm kills a job after 30
_START_SECONDS = 600.0  # imports can be slow on a shared file system
_MAX_IDLE_DEATHS = 6


class Worker:
    """The parent's handle on one worker process, which is restarted at the same placement if it dies or grows."""

    def __init__(self, placement: Placement, store: Store, factors: Mapping[str, str]) -> None:
        self.placement, self.store, self.factors = placement, store, factors
        self.queue: WorkQueue | None = None
        self.batch = Batch([], 0)
        self.future: Future[BatchReport] | None = None
        self.second_try = False
        self.idle_deaths = 0
        self._start()

    def submit(self, batch: Batch, second_try: bool = False) -> None:
        self.batch, self.second_try = batch, second_try
        self._seen, self._since = self.state.position, time.monotonic()
        self.future = self._call(run_batch, cloudpickle.dumps(batch))

    def is_stuck(self, timeout: float) -> bool:
        """Whether the worker has spent over `timeout` seconds on one step. Starting up is allowed longer."""
        if (position := self.state.position) != self._seen:
            self._seen, self._since = position, time.monotonic()
        return time.monotonic() - self._since > (timeout if position.replication else max(timeout, _START_SECONDS))

    def restart(self) -> None:
        self.close()
        self._start()

    def close(self) -> None:
        self.executor.shutdown(kill_workers=True)
        self.state.unlink()

    def _start(self) -> None:
        self.state, self.baseline_megabytes = WorkerState.create(), np.inf
        folder, factors = self.store.folder.resolve(), tuple(self.factors.items())
        # An R method brings its own file.
        plugins = tuple(plugin for plugin in loaded_plugins() if not is_r_file(plugin.path))
        self.setup = WorkerSetup(self.placement, self.state.path, plugins, folder, factors)
        with _interrupts_held():
            self.executor = ProcessPoolExecutor(
                1, initializer=initialize_worker, initargs=(os.getpid(), self.placement), env=self.placement.environment
            )
            self._call(prepare)

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        try:
            return self.executor.submit(function, self.setup, *arguments)
        except BrokenProcessPool as error:  # it died while it had nothing to do
            future: Future[Any] = Future()
            future.set_exception(error)
            return future


class Pool:
    """A context manager that owns the workers. They keep their compiled code from one call of `run` to the next."""

    def __init__(
        self, settings: Local, placements: Sequence[Placement], store: Store, factors: Mapping[str, str]
    ) -> None:
        self.settings, self.placements, self.store, self.factors = settings, placements, store, factors
        self.workers: list[Worker] = []
        self.saved = 0
        self.compile_seconds = 0.0
        self._suspects: list[WorkUnit] = []
        self._exit = ExitStack()

    def __enter__(self) -> Pool:
        # A program that handles SIGTERM itself keeps its handler. Any other exits, but only after the workers.
        self._exit.enter_context(raising_on_sigterm(SystemExit(TERMINATED), replace_handler=False))
        return self

    def __exit__(self, *_: object) -> None:
        with self._exit:
            for worker in self.workers:
                self._exit.callback(worker.close)
                worker.state.stop()
            wait([worker.future for worker in self.workers if worker.future and worker.state.done], _GRACE_SECONDS)

    def run(self, units: Sequence[WorkUnit], progress: Callable[[int], None]) -> None:
        """Compute and save these fits. `progress` is called with the number of them that are finished."""
        samples, before = sum(len(unit.replications) for unit in units), self.saved
        for placement in self.placements[len(self.workers) : samples]:
            self.workers.append(Worker(placement, self.store, self.factors))
        schedule = Schedule(units, len(self.workers), self.settings.save_seconds, self.settings.together)
        for worker in self.workers:
            worker.queue = None
        while self._suspects or not schedule.is_empty or self._running():
            for worker in self.workers:
                if worker.future is None:
                    self._assign(worker, schedule)
            wait(self._running(), 0.2, FIRST_COMPLETED)
            for worker in self.workers:
                self._collect(worker)
            progress(self.saved - before + sum(worker.state.done for worker in self.workers if worker.future))

    def _running(self) -> list[Future[BatchReport]]:
        return [worker.future for worker in self.workers if worker.future]

    def _assign(self, worker: Worker, schedule: Schedule) -> None:
        if self._suspects:
            worker.submit(Batch([self._suspects.pop()], 0), second_try=True)
        elif queue := schedule.choose(worker.queue):
            worker.queue = queue
            worker.submit(schedule.batch(queue))

    def _collect(self, worker: Worker) -> None:
        """Take a worker's finished batch, or recover from its death or timeout."""
        if worker.future is None:
            return
        if not worker.future.done():
            if worker.is_stuck(timeout := self.settings.timeout_seconds):
                self._recover(worker, f"ran for more than {timeout:g} seconds (executor.timeout_seconds)")
            return
        try:
            report = worker.future.result()
        except BrokenProcessPool as error:
            code = re.search(r"exit codes of the workers are \{(.*?)\}", str(error))
            self._recover(worker, f"ended its worker process ({code[1] if code else 'no exit code'})")
        else:
            self._accept(worker, report)

    def _accept(self, worker: Worker, report: BatchReport) -> None:
        """Count a saved batch, queue what it left undone, and restart the worker if its memory has grown too much."""
        self.saved += report.fits
        self.compile_seconds += report.compile_seconds
        worker.future, worker.state.done, worker.idle_deaths = None, 0, 0
        if (queue := worker.queue) and not worker.second_try:
            queue.add(remaining_units(worker.batch.units, report.samples))
            queue.seconds_per_fit = report.seconds / report.fits
            queue.compile_seconds = max(queue.compile_seconds, report.compile_seconds)
        worker.baseline_megabytes = min(worker.baseline_megabytes, report.megabytes)
        if report.megabytes > worker.baseline_megabytes + self.settings.recycle_mb:
            worker.restart()

    def _recover(self, worker: Worker, cause: str) -> None:
        """Restart a worker that died or hung, and hand out its batch again.

        The fit that was running gets one more try, alone, and is stored as an error if that fails too.
        """
        state, units = worker.state, worker.batch.units
        worker.future = None
        worker.restart()
        suspects, rest = _isolate_running_fits(units, state.position)
        worker.idle_deaths = 0 if suspects else worker.idle_deaths + 1
        if worker.idle_deaths >= _MAX_IDLE_DEATHS:
            raise RunError(f"A worker died {_MAX_IDLE_DEATHS} times in a row outside any fit. Is memory short?")
        if not worker.second_try:
            assert worker.queue is not None
            worker.queue.add(rest)
            self._suspects += suspects
        elif suspects:
            message = f"This fit was tried twice, and the second time it {cause}."
            records = [error_record(cells[0], int(replications[0]), message) for cells, replications in suspects]
            self.store.save("chunks", encode(records, self.factors))
            self.saved += count_fits(suspects)
        else:
            self._suspects += units


def _isolate_running_fits(units: list[WorkUnit], position: Position) -> tuple[list[WorkUnit], list[WorkUnit]]:
    """Split a batch into the fits that were running at this position, as one unit each, and all the others."""
    cells, replications = units[position.unit]
    here = replications == position.replication
    if not here.any():
        return [], units
    blamed = cells if position.cell < 0 else cells[position.cell : position.cell + 1]
    rest = [*units[: position.unit], WorkUnit(cells, replications[~here]), *units[position.unit + 1 :]]
    if others := tuple(cell for cell in cells if cell not in blamed):
        rest.append(WorkUnit(others, replications[here]))
    return [WorkUnit((cell,), replications[here]) for cell in blamed], rest


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """Block stop signals, so that a worker started here inherits the mask and cannot be ended before it saves."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGUSR2})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
