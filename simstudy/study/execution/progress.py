"""A run's messages and progress bar. They go to standard error, and are never read as Rich markup."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn

from simstudy.methods.display import printable

_LOG_SECONDS = 30.0


class ProgressReporter:
    def __init__(self, verbose: bool) -> None:
        self.console = Console(stderr=True, quiet=not verbose, markup=False, highlight=False, emoji=False)

    def say(self, text: str) -> None:
        self.console.print(printable(text), soft_wrap=True)

    @contextmanager
    def bar(self, name: str, total: int) -> Iterator[Callable[[int], None]]:
        """Show a progress bar, and yield the function that sets its number of finished fits.

        A log file gets a line now and then instead of a bar.
        """
        if self.console.quiet or not (self.console.is_terminal or self.console.is_jupyter):
            yield self._logger(total)
            return
        columns = (
            *(TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), "fits"),
            *(TimeElapsedColumn(), "elapsed", TimeRemainingColumn(), "left"),
        )
        with Progress(*columns, console=self.console, refresh_per_second=2, speed_estimate_period=600) as progress:
            task = progress.add_task(printable(name), total=total)
            yield lambda done: progress.update(task, completed=done)

    def _logger(self, total: int) -> Callable[[int], None]:
        last = time.monotonic()

        def log(done: int) -> None:
            nonlocal last
            if time.monotonic() - last > _LOG_SECONDS:
                last = time.monotonic()
                self.say(f"{done:,} of {total:,} fits")

        return log


def duration(seconds: float) -> str:
    """A time in words, such as "2.5 hours"."""
    for unit, size in (("hours", 3600), ("minutes", 60)):
        if seconds >= 1.5 * size:
            return f"{seconds / size:,.1f} {unit}"
    return f"{seconds:.0f} seconds" if seconds >= 1.5 else "a second"
