"""The errors that users see, and phrases for their messages."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A fault in the input, which the user must correct. The message names the cause."""


class RunError(RuntimeError):
    """A run stopped for a reason outside the study, such as a full disk. What was saved stays valid."""


@contextmanager
def prefixed(where: str) -> Iterator[None]:
    """Put `where` before the message of an InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice or, when none is near, lists them."""
    options = sorted(map(str, choices))
    by_lowercase = {option.lower(): option for option in options}
    if nearest := difflib.get_close_matches(word.lower(), by_lowercase, n=1):
        return f"Did you mean '{by_lowercase[nearest[0]]}'?"
    return f"The choices are: {listing(options, 20)}." if options else "There is nothing to choose from."


def listing(items: Iterable[object], limit: int = 12) -> str:
    """Items joined by commas, cut short when there are many."""
    words = [str(item) for item in items]
    more = f" and {len(words) - limit} more" if len(words) > limit else ""
    return ", ".join(words[:limit]) + more
