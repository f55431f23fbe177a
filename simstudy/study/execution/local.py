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
from simstudy.study.execution.fitting import failure
from simstudy.study.execution.hardware import Seat
from simstudy.study.execution.schedule import Batch, Lane, Piece, Schedule, after, count_fits
from simstudy.study.execution.stopping import TERMINATED, raising_on_sigterm
from simstudy.study.execution.worker import Report, Setup, enter, prepare, work
from simstudy.study.execution.worker_state import Beacon, Position
from simstudy.study.plugins.loading import loaded_plugins
from simstudy.study.spec.config import Local
from simstudy.study.store.chunks import encode
from simstudy.study.store.folder import Store

_GRACE_SECONDS = 15.0  # the longest wait for workers to save what they have. Slurm kills a job after 30
_START_SECONDS = 600.0  # imports can be slow on a shared file system
_MAX_IDLE_DEATHS = 6


class Worker:
    """A seat, and the process that is in it now."""

    def __init__(self, seat: Seat, store: Store, factors: Mapping[str, str]) -> None:
        self.seat, self.store, self.factors = seat, store, factors
        self.lane: Lane | None = None
        self.batch = Batch([], 0)
        self.future: Future[Report] | None = None
        self.second_try = False
        self.idle_deaths = 0
        self._start()

    def submit(self, batch: Batch, second_try: bool = False) -> None:
        self.batch, self.second_try = batch, second_try
        self._seen, self._since = self.beacon.position, time.monotonic()
        self.future = self._call(work, cloudpickle.dumps(batch))

    def is_stuck(self, timeout: float) -> bool:
        if (position := self.beacon.position) != self._seen:
            self._seen, self._since = position, time.monotonic()
        return time.monotonic() - self._since > (timeout if position.replication else max(timeout, _START_SECONDS))

    def restart(self) -> None:
        self.close()
        self._start()

    def close(self) -> None:
        self.executor.shutdown(kill_workers=True)
        self.beacon.unlink()

    def _start(self) -> None:
        self.beacon, self.baseline = Beacon.create(), np.inf
        folder, factors = self.store.folder.resolve(), tuple(self.factors.items())
        self.setup = Setup(self.seat, self.beacon.path, loaded_plugins(), folder, factors)
        with _interrupts_held():
            self.executor = ProcessPoolExecutor(
                1, initializer=enter, initargs=(os.getpid(), self.seat), env=self.seat.environment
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
    """Use it as a context. `run` can be called again and again, and compiled code is kept in between."""

    def __init__(self, settings: Local, seats: Sequence[Seat], store: Store, factors: Mapping[str, str]) -> None:
        self.settings, self.seats, self.store, self.factors = settings, seats, store, factors
        self.workers: list[Worker] = []
        self.saved = 0
        self.compile_seconds = 0.0
        self._suspects: list[Piece] = []
        self._exit = ExitStack()

    def __enter__(self) -> Pool:
        # A program that handles SIGTERM itself keeps its handler. Any other exits, but only after the workers.
        self._exit.enter_context(raising_on_sigterm(SystemExit(TERMINATED), replace_handler=False))
        return self

    def __exit__(self, *_: object) -> None:
        with self._exit:
            for worker in self.workers:
                self._exit.callback(worker.close)
                worker.beacon.stop()
            wait([worker.future for worker in self.workers if worker.future and worker.beacon.done], _GRACE_SECONDS)

    def run(self, pieces: Sequence[Piece], progress: Callable[[int], None]) -> None:
        """`progress` hears how many of these fits are finished."""
        samples, before = sum(len(piece.replications) for piece in pieces), self.saved
        for seat in self.seats[len(self.workers) : samples]:
            self.workers.append(Worker(seat, self.store, self.factors))
        schedule = Schedule(pieces, len(self.workers), self.settings.save_seconds, self.settings.together)
        for worker in self.workers:
            worker.lane = None
        while self._suspects or not schedule.is_empty or self._running():
            for worker in self.workers:
                if worker.future is None:
                    self._assign(worker, schedule)
            wait(self._running(), 0.2, FIRST_COMPLETED)
            for worker in self.workers:
                self._collect(worker)
            progress(self.saved - before + sum(worker.beacon.done for worker in self.workers if worker.future))

    def _running(self) -> list[Future[Report]]:
        return [worker.future for worker in self.workers if worker.future]

    def _assign(self, worker: Worker, schedule: Schedule) -> None:
        if self._suspects:
            worker.submit(Batch([self._suspects.pop()], 0), second_try=True)
        elif lane := schedule.choose(worker.lane):
            worker.lane = lane
            worker.submit(schedule.batch(lane))

    def _collect(self, worker: Worker) -> None:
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

    def _accept(self, worker: Worker, report: Report) -> None:
        self.saved += report.fits
        self.compile_seconds += report.compile_seconds
        worker.future, worker.beacon.done, worker.idle_deaths = None, 0, 0
        if (lane := worker.lane) and not worker.second_try:
            lane.add(after(worker.batch.pieces, report.samples))
            lane.seconds_per_fit = report.seconds / report.fits
            lane.compile_seconds = max(lane.compile_seconds, report.compile_seconds)
        worker.baseline = min(worker.baseline, report.megabytes)
        if report.megabytes > worker.baseline + self.settings.recycle_mb:
            worker.restart()

    def _recover(self, worker: Worker, cause: str) -> None:
        """The fit that was running gets one more try, alone. The rest of its batch is handed out again."""
        beacon, pieces = worker.beacon, worker.batch.pieces
        worker.future = None
        worker.restart()
        suspects, rest = _set_apart(pieces, beacon.position)
        worker.idle_deaths = 0 if suspects else worker.idle_deaths + 1
        if worker.idle_deaths >= _MAX_IDLE_DEATHS:
            raise RunError(f"A worker died {_MAX_IDLE_DEATHS} times in a row outside any fit. Is memory short?")
        if not worker.second_try:
            assert worker.lane is not None
            worker.lane.add(rest)
            self._suspects += suspects
        elif suspects:
            message = f"This fit was tried twice, and the second time it {cause}."
            records = [failure(cells[0], int(replications[0]), message) for cells, replications in suspects]
            self.store.save("chunks", encode(records, self.factors))
            self.saved += count_fits(suspects)
        else:
            self._suspects += pieces


def _set_apart(pieces: list[Piece], position: Position) -> tuple[list[Piece], list[Piece]]:
    """The single fits that were under way at this position, and all the others."""
    cells, replications = pieces[position.piece]
    here = replications == position.replication
    if not here.any():
        return [], pieces
    blamed = cells if position.cell < 0 else cells[position.cell : position.cell + 1]
    rest = [*pieces[: position.piece], Piece(cells, replications[~here]), *pieces[position.piece + 1 :]]
    if others := tuple(cell for cell in cells if cell not in blamed):
        rest.append(Piece(others, replications[here]))
    return [Piece((cell,), replications[here]) for cell in blamed], rest


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """A process that starts in here inherits the mask, so no signal to the whole group can end it unsaved."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGUSR2})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
