"""Decide which worker fits what next, so that little is compiled twice and all finish together."""

import math
import time
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from simstudy.study.canonical import digest
from simstudy.study.spec.config import Shard
from simstudy.study.spec.design import Cell, Condition, Study

_MAX_UNITS, _MAX_ROWS = 100, 500_000  # in one batch, which a worker holds in memory
_JOIN_AFTER_SECONDS = 20.0  # seconds to wait for a queue's first timing before joining it anyway


class WorkUnit(NamedTuple):
    """Cells of one condition that all lack these replications, so that their methods can share the samples."""

    cells: tuple[Cell, ...]
    replications: np.ndarray


def count_fits(units: Iterable[WorkUnit]) -> int:
    return sum(len(unit.cells) * len(unit.replications) for unit in units)


def missing_work(
    study: Study, planned: Mapping[Condition, int], finished: Mapping[str, np.ndarray], shard: Shard
) -> list[WorkUnit]:
    """The planned fits of this shard that are not finished.

    Each shard gets every Nth replication of every cell, so that shards cost alike whatever the methods cost.
    """
    units = []
    for condition, count in planned.items():
        wanted = np.arange(1, count + 1, dtype=np.int32)
        wanted = wanted[(wanted + int(digest(condition.levels), 16) % shard.total) % shard.total == shard.number - 1]
        groups: dict[tuple[object, bytes], list[Cell]] = {}
        for cell in study.conditions[condition]:
            lacking = wanted[~np.isin(wanted, finished.get(cell.key, wanted[:0]))]
            groups.setdefault((_compilation_key(cell), lacking.tobytes()), []).append(cell)
        for (_, replications), cells in groups.items():
            if replications:
                units.append(WorkUnit(tuple(cells), np.frombuffer(replications, np.int32)))
    return units


def _compilation_key(cell: Cell) -> tuple[str, str]:
    """A key that is equal for cells that run the same compiled code. ML and the built-in penalties share a solver."""
    cls = type(cell.method)
    return cell.analysis_model.shape, "" if cls.__module__.startswith("simstudy.methods.penalized") else cls.name


@dataclass(eq=False)
class WorkQueue:
    """The waiting units that run the same compiled code, and the times measured for that code."""

    units: deque[WorkUnit] = field(default_factory=deque)
    fits: int = 0  # not yet handed out
    workers: int = 0
    opened: float = math.inf
    seconds_per_fit: float | None = None
    compile_seconds: float = 0.0

    def add(self, units: Sequence[WorkUnit]) -> None:
        """Put these units at the front of the queue, in their order."""
        self.units.extendleft(unit for unit in reversed(units) if len(unit.replications))
        self.fits += count_fits(units)

    def take(self, fits: int, together: int) -> list[WorkUnit]:
        """Remove about `fits` fits from the front and return them. A unit is split at a multiple of `together`."""
        taken: list[WorkUnit] = []
        fits = min(fits, max(1, _MAX_ROWS // self.units[0].cells[0].analysis_model.n_free))
        while self.units and fits > 0 and len(taken) < _MAX_UNITS:
            cells, replications = self.units.popleft()
            self.fits -= len(cells) * len(replications)
            samples = together * math.ceil(fits / len(cells) / together)
            taken.append(WorkUnit(cells, replications[:samples]))
            self.add([WorkUnit(cells, replications[samples:])])
            fits -= count_fits(taken[-1:])
        return taken

    def gain_from_joining(self) -> float:
        """The seconds gained by one more worker: waiting fits × seconds per fit / workers − seconds to compile.

        Before the first timing, this is 1 if the queue is long or has been open for long, and otherwise 0.
        """
        if self.seconds_per_fit is None:
            return float(self.fits > 200 * self.workers or time.monotonic() - self.opened > _JOIN_AFTER_SECONDS)
        return self.fits * self.seconds_per_fit / self.workers - self.compile_seconds


class Batch(NamedTuple):
    """The units that a worker gets at once. It saves after about `seconds`, and any rest is handed out again."""

    units: list[WorkUnit]
    seconds: float
    together: int = 1  # replications that are fitted at once


class Schedule:
    """A queue for each compilation that the work needs, and the rule by which workers choose among them."""

    def __init__(self, units: Sequence[WorkUnit], workers: int, save_seconds: float, together: int = 1) -> None:
        self.workers, self.save_seconds, self.start = workers, save_seconds, time.monotonic()
        self.together = together
        grouped: dict[tuple[str, str], list[WorkUnit]] = {}
        for unit in units:
            grouped.setdefault(_compilation_key(unit.cells[0]), []).append(unit)
        # Large models first, one shape at a time, and the quick frequentist fits last, for workers that fall idle.
        order = sorted(grouped, key=lambda key: (-grouped[key][0].cells[0].analysis_model.n_free, key[0], not key[1]))
        self.queues = [WorkQueue() for _ in order]
        for queue, key in zip(self.queues, order, strict=True):
            queue.add(grouped[key])

    @property
    def is_empty(self) -> bool:
        return not any(queue.fits for queue in self.queues)

    def choose(self, current: WorkQueue | None) -> WorkQueue | None:
        """A free worker's next queue: its current one, else one without workers, else the one most worth joining.

        None means that the worker should wait.
        """
        if current and current.fits:
            return current
        waiting = [queue for queue in self.queues if queue.fits]
        queue = next((queue for queue in waiting if not queue.workers), None)
        queue = queue or max(
            (w for w in waiting if w.gain_from_joining() > 0), key=WorkQueue.gain_from_joining, default=None
        )
        if queue is None:
            return None
        if current:
            current.workers -= 1
        queue.workers += 1
        queue.opened = min(queue.opened, time.monotonic())
        return queue

    def batch(self, queue: WorkQueue) -> Batch:
        """Take the queue's next batch. Batches start short and grow with the run, so a long study has few files."""
        seconds = min(self.save_seconds, max(2.0, (time.monotonic() - self.start) / 4))
        fits = queue.fits / self.workers
        if queue.seconds_per_fit is not None:
            fits = min(max(fits, 1 / queue.seconds_per_fit), seconds / queue.seconds_per_fit)
        return Batch(queue.take(math.ceil(fits), self.together), seconds, self.together)


def remaining_units(units: Sequence[WorkUnit], samples: int) -> list[WorkUnit]:
    """The units that are left of a batch once its first `samples` samples are done."""
    left = []
    for cells, replications in units:
        left.append(WorkUnit(cells, replications[samples:]))
        samples = max(0, samples - len(replications))
    return left
