"""A few numbers that a worker shares with its parent, which can read them even after the worker has died."""

import mmap
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_UNIT, _CELL, _REPLICATION, _DONE, _STOP = range(5)


class Position(NamedTuple):
    """A worker's place in its batch: the indices of a unit and of one of its cells, and the replication.

    `cell` is -1 while a sample is drawn, and `replication` is 0 between batches.
    """

    unit: int
    cell: int
    replication: int


class WorkerState:
    """A worker's position, its count of finished fits and its parent's request to stop, in a memory-mapped file."""

    def __init__(self, path: str) -> None:
        self.path = path
        with Path(path).open("r+b") as file:
            self._slots = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")

    @classmethod
    def create(cls) -> WorkerState:
        with tempfile.NamedTemporaryFile(prefix="simstudy-worker-", delete=False) as file:
            file.write(bytes(8 * 5))
        return cls(file.name)

    def unlink(self) -> None:
        """Remove the file. The memory stays shared, and nothing is left behind if both processes are killed."""
        with suppress(OSError):
            Path(self.path).unlink()

    def announce(self, unit: int, cell: int, replication: int) -> None:
        slots = self._slots
        slots[_UNIT], slots[_CELL], slots[_REPLICATION] = unit, cell, replication

    @property
    def position(self) -> Position:
        return Position(*self._slots[:_DONE])

    @property
    def done(self) -> int:
        """The number of this batch's fits that are finished, but not yet saved."""
        return self._slots[_DONE]

    @done.setter
    def done(self, fits: int) -> None:
        self._slots[_DONE] = fits

    @property
    def stopping(self) -> bool:
        return bool(self._slots[_STOP])

    def stop(self) -> None:
        self._slots[_STOP] = 1
