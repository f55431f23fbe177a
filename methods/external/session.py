"""One R process for each Python process, which answers requests. `bridge.R` is the other side."""

import json
import os
import secrets
import shutil
import signal
import struct
import subprocess
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from importlib.resources import files
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from simstudy.errors import InputError

_NULL, _LOGICAL, _DOUBLE, _CHARACTER, _LIST, _NAMED_LIST = range(1, 7)
_LAST_LINES = 12  # of R's output, which are searched for the cause of a crash


class RError(RuntimeError):
    """R raised an error, or its process ended."""


class Answer(NamedTuple):
    value: Any  # an R vector is always a list
    warnings: list[str]


class Session:
    """An R process that starts with the first request, and again after a crash. It ends when this process does."""

    def __init__(self) -> None:
        self._process: Any = None
        self._mark = secrets.token_hex(8).encode()  # sets an answer apart from whatever a method prints

    def ask(self, task: str, **request: Any) -> Answer:
        payload = _encoded({"task": task, **request})
        if self._process is None or self._process.poll() is not None:
            self._start()
        try:
            answer = json.loads(self._exchange(payload).decode(errors="replace"), strict=False)
        except BaseException:  # after Ctrl-C, the next request would get this one's answer
            self.close()
            raise
        if "error" in answer:
            raise RError(" ".join(" ".join([*answer["error"], *map("Warning: {}".format, answer["warnings"])]).split()))
        return Answer(answer["value"], [" ".join(warning.split()) for warning in answer["warnings"]])

    def close(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=0.5)  # at the end of its input R removes its temporary folder, and ends
            process.kill()
            process.wait()

    def _start(self) -> None:
        self.close()
        if not (program := shutil.which("Rscript")):
            raise InputError("A plugin in R needs R, and Rscript is not on the PATH. Install R, or load its module.")
        self._process = subprocess.Popen(
            [program, str(files("simstudy.methods.external") / "bridge.R"), self._mark.decode()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=os.environ | {"LANGUAGE": "en"},  # warnings are counted, and read, by their words
        )

    def _exchange(self, payload: bytes) -> bytes:
        with suppress(BrokenPipeError):
            self._process.stdin.write(payload)
            self._process.stdin.flush()
        printed: deque[str] = deque(maxlen=_LAST_LINES)
        for line in self._process.stdout:
            if line.startswith(self._mark):
                return line.removeprefix(self._mark)
            if line.strip():
                printed.append(line[:200].decode(errors="replace").strip())
        code = self._process.wait()
        how = f"the signal {signal.Signals(-code).name}" if code < 0 else f"the exit code {code}"
        causes = [line for line in printed if line.startswith(("Error", "***"))] or list(printed)[-1:]
        raise RError(f"R ended with {how}. {' '.join(causes)}".strip())


SESSION = Session()


def _encoded(value: Any) -> bytes:
    """A value as its type, its length and its items. A list of like scalars is a vector, and a number a double."""
    if value is None:
        return struct.pack("2i", _NULL, 0)
    if isinstance(value, Mapping):
        return b"".join([struct.pack("2i", _NAMED_LIST, len(value)), *map(_encoded, [list(value), *value.values()])])
    items = value if isinstance(value, list | tuple | np.ndarray) else [value]
    kinds = {float} if isinstance(items, np.ndarray) else set(map(type, items))
    if kinds <= {str}:
        whole = "".join(items).encode()
        sizes = [*accumulate(map(len, items)), len(whole)] if items else []
        return struct.pack(f"{len(sizes) + 2}i", _CHARACTER, len(items), *sizes) + whole
    if kinds == {bool}:
        return struct.pack(f"{len(items) + 2}i", _LOGICAL, len(items), *items)
    if kinds <= {int, float}:
        return struct.pack("2i", _DOUBLE, len(items)) + np.asarray(items, dtype=float).tobytes()
    return b"".join([struct.pack("2i", _LIST, len(items)), *map(_encoded, items)])
