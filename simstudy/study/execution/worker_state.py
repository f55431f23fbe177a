"""A few numbers that a worker shares with its parent, which can read them even after the worker has died."""

import mmap
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_PIECE, _CELL, _REPLICATION, _DONE, _STOP = range(5)


class Position(NamedTuple):
    """A place in a batch. `cell` is -1 while a sample is drawn, and `replication` is 0 between samples."""

    piece: int
    cell: int
    replication: int


class Beacon:
    def __init__(self, path: str) -> None:
        self.path = path
        with Path(path).open("r+b") as file:
            self._slots = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")

    @classmethod
    def create(cls) -> Beacon:
        with tempfile.NamedTemporaryFile(prefix="simstudy-worker-", delete=False) as file:
            file.write(bytes(8 * 5))
        return cls(file.name)

    def unlink(self) -> None:
        """The memory stays shared, and nothing is left behind if both sides are killed."""
        with suppress(OSError):
            Path(self.path).unlink()

    def announce(self, piece: int, cell: int, replication: int) -> None:
        slots = self._slots
        slots[_PIECE], slots[_CELL], slots[_REPLICATION] = piece, cell, replication

    @property
    def position(self) -> Position:
        return Position(*self._slots[:_DONE])

    @property
    def done(self) -> int:
        """The fits of this batch that are finished, but not yet saved."""
        return self._slots[_DONE]

    @done.setter
    def done(self, fits: int) -> None:
        self._slots[_DONE] = fits

    @property
    def stopping(self) -> bool:
        return bool(self._slots[_STOP])

    def stop(self) -> None:
        self._slots[_STOP] = 1
