"""Turn a scheduler's request to stop into an exception, so that the workers can be told to save."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

TERMINATED = 128 + signal.SIGTERM  # the exit code that a shell reports for a process that SIGTERM ended


@contextmanager
def raising_on_sigterm(error: BaseException, replace_handler: bool = True) -> Iterator[None]:
    """Raise `error` at the first SIGTERM, and ignore those that follow. Only the main thread can hear a signal."""
    before = signal.getsignal(signal.SIGTERM)
    if threading.current_thread() is not threading.main_thread() or not (replace_handler or before == signal.SIG_DFL):
        yield
        return

    def stop(*_: object) -> NoReturn:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise error

    signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL if before is None else before)
