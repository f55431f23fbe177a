"""How large a model may be. Each limit is checked before the work that it bounds."""

from simstudy.errors import InputError

MAX_CHARACTERS = 1_000_000
MAX_OPERATORS = 200_000
MAX_BRACKETS = 100  # open at one time
MAX_DEPTH = 800  # operations that each wait for the next, as in a sum. Python's own limit on recursion is 1,000.
MAX_TERMS = 100_000  # after `y1 + y2 ~ x1 + x2` is multiplied out, over all of a population's groups
MAX_GROUPS = 100
MAX_VARIABLES = 1_000
MAX_PARAMETERS = 6_000
MAX_CONSTRAINTS = 1_000
MAX_COVARIANCES = 20_000_000  # a population's groups times the square of its variables


def check_size(count: int, limit: int, what: str, at_least: bool = False) -> None:
    if count > limit:
        raise InputError(f"The model has {'at least ' * at_least}{count:,} {what}, and the limit is {limit:,}.")


def check_group_count(count: int) -> None:
    if count > MAX_GROUPS:
        raise InputError(f"There are {count:,} groups, and the limit is {MAX_GROUPS}.")
