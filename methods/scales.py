"""Conversion between a penalty's λ and the prior under which its estimate is the posterior mode."""

from typing import Any

from simstudy.errors import InputError, suggest

_PRODUCTS = {"ridge": 1, "lasso": 2}  # N · λ · (the prior's variance or scale)


def prior_scale(penalty: str, strength: Any, n: int) -> Any:
    """The prior that matches λ: the normal's variance 1/(Nλ) for 'ridge', or the Laplace's scale 2/(Nλ) for 'lasso'."""
    if penalty not in _PRODUCTS:
        raise InputError(f"No prior matches the penalty '{penalty}'. {suggest(penalty, _PRODUCTS)}")
    return _PRODUCTS[penalty] / (n * strength)


def penalty_strength(penalty: str, scale: Any, n: int) -> Any:
    """The λ that matches a prior's variance ('ridge') or scale ('lasso'). The relation is its own inverse."""
    return prior_scale(penalty, scale, n)
