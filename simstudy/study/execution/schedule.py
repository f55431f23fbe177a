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

_MAX_PIECES, _MAX_ROWS = 100, 500_000  # in one batch, which a worker holds in memory
_PATIENCE = 20.0  # seconds to wait for a lane's first timing before joining it anyway


class Piece(NamedTuple):
    """Methods of one condition that all lack these replications, and so can share the samples."""

    cells: tuple[Cell, ...]
    replications: np.ndarray


def count_fits(pieces: Iterable[Piece]) -> int:
    return sum(len(piece.cells) * len(piece.replications) for piece in pieces)


def missing_work(
    study: Study, planned: Mapping[Condition, int], finished: Mapping[str, np.ndarray], shard: Shard
) -> list[Piece]:
    """Each shard gets every Nth replication of every cell, so that their costs are alike whatever the methods cost."""
    pieces = []
    for condition, count in planned.items():
        wanted = np.arange(1, count + 1, dtype=np.int32)
        wanted = wanted[(wanted + int(digest(condition.levels), 16) % shard.total) % shard.total == shard.number - 1]
        groups: dict[tuple[object, bytes], list[Cell]] = {}
        for cell in study.conditions[condition]:
            lacking = wanted[~np.isin(wanted, finished.get(cell.key, wanted[:0]))]
            groups.setdefault((_code(cell), lacking.tobytes()), []).append(cell)
        pieces += [Piece(tuple(cells), np.frombuffer(gaps, np.int32)) for (_, gaps), cells in groups.items() if gaps]
    return pieces


def _code(cell: Cell) -> tuple[str, str]:
    """Equal for cells that run the same compiled code. ML and the built-in penalties share one solver."""
    cls = type(cell.method)
    return cell.target.shape, "" if cls.__module__.startswith("simstudy.methods.penalized") else cls.name


@dataclass(eq=False)
class Lane:
    """The work that needs one piece of compiled code."""

    pieces: deque[Piece] = field(default_factory=deque)
    fits: int = 0  # not yet handed out
    workers: int = 0
    opened: float = math.inf
    seconds_per_fit: float | None = None
    compile_seconds: float = 0.0

    def add(self, pieces: Sequence[Piece]) -> None:
        """To the front."""
        self.pieces.extendleft(piece for piece in reversed(pieces) if len(piece.replications))
        self.fits += count_fits(pieces)

    def take(self, fits: int, together: int) -> list[Piece]:
        taken: list[Piece] = []
        fits = min(fits, max(1, _MAX_ROWS // self.pieces[0].cells[0].target.size))
        while self.pieces and fits > 0 and len(taken) < _MAX_PIECES:
            cells, replications = self.pieces.popleft()
            self.fits -= len(cells) * len(replications)
            samples = together * math.ceil(fits / len(cells) / together)
            taken.append(Piece(cells, replications[:samples]))
            self.add([Piece(cells, replications[samples:])])
            fits -= count_fits(taken[-1:])
        return taken

    def gain_from_joining(self) -> float:
        """The seconds by which one more worker's share would exceed the compilation that it has to repeat."""
        if self.seconds_per_fit is None:
            return float(self.fits > 200 * self.workers or time.monotonic() - self.opened > _PATIENCE)
        return self.fits * self.seconds_per_fit / self.workers - self.compile_seconds


class Batch(NamedTuple):
    """A worker saves after `seconds` even if it is not through, and the rest is handed out again."""

    pieces: list[Piece]
    seconds: float
    together: int = 1  # replications that are fitted at once


class Schedule:
    def __init__(self, pieces: Sequence[Piece], workers: int, save_seconds: float, together: int = 1) -> None:
        self.workers, self.save_seconds, self.start = workers, save_seconds, time.monotonic()
        self.together = together
        grouped: dict[tuple[str, str], list[Piece]] = {}
        for piece in pieces:
            grouped.setdefault(_code(piece.cells[0]), []).append(piece)
        # Large models first, one shape at a time, and the quick frequentist fits last, where they fill the gaps.
        order = sorted(grouped, key=lambda code: (-grouped[code][0].cells[0].target.size, code[0], not code[1]))
        self.lanes = [Lane() for _ in order]
        for lane, code in zip(self.lanes, order, strict=True):
            lane.add(grouped[code])

    @property
    def is_empty(self) -> bool:
        return not any(lane.fits for lane in self.lanes)

    def choose(self, current: Lane | None) -> Lane | None:
        """Stay in a lane while it lasts, then open a new one, and only then help in another."""
        if current and current.fits:
            return current
        waiting = [lane for lane in self.lanes if lane.fits]
        lane = next((lane for lane in waiting if not lane.workers), None)
        lane = lane or max((w for w in waiting if w.gain_from_joining() > 0), key=Lane.gain_from_joining, default=None)
        if lane is None:
            return None
        if current:
            current.workers -= 1
        lane.workers += 1
        lane.opened = min(lane.opened, time.monotonic())
        return lane

    def batch(self, lane: Lane) -> Batch:
        """Batches start short and grow with the run, so that a long study has few files."""
        seconds = min(self.save_seconds, max(2.0, (time.monotonic() - self.start) / 4))
        fits = lane.fits / self.workers
        if lane.seconds_per_fit is not None:
            fits = min(max(fits, 1 / lane.seconds_per_fit), seconds / lane.seconds_per_fit)
        return Batch(lane.take(math.ceil(fits), self.together), seconds, self.together)


def after(pieces: Sequence[Piece], samples: int) -> list[Piece]:
    """What is left of a batch once its first samples are done."""
    left = []
    for cells, replications in pieces:
        left.append(Piece(cells, replications[samples:]))
        samples = max(0, samples - len(replications))
    return left
