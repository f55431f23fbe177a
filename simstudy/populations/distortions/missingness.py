"""Missing values: completely at random, at random given another variable, or by dropout."""

import dataclasses
from typing import Annotated, Literal

import numpy as np
import pydantic
from scipy import special
lazy from scipy.optimize import brentq  # fitting a data file does not wait for it

from simstudy.errors import InputError
from simstudy.schema import Names, Real, schema


@schema
class Missing:
    """The `missing` settings. `rate` is the share of each variable that is missing or, under dropout, of the last wave.

    The log odds of a missing value rise by `strength` for each SD of `cause` (mar), or of the previous wave (dropout).
    """

    rate: Annotated[Real, pydantic.Field(ge=0, lt=1)]
    mechanism: Literal["mcar", "mar", "dropout"] = "mcar"
    variables: Names = ()
    cause: str | None = None
    strength: Annotated[Real, pydantic.Field(ge=-20, le=20)] | None = None

    def __post_init__(self) -> None:
        if len(set(self.variables)) < len(self.variables):
            raise ValueError("a variable is named twice")
        if self.cause is not None and self.mechanism != "mar":
            raise ValueError("a cause goes with mechanism: mar")
        if self.strength is not None and self.mechanism == "mcar":
            raise ValueError("a strength goes with mechanism: mar or dropout")

    def with_defaults(self, outcomes: tuple[str, ...], predictors: tuple[str, ...]) -> Missing:
        """A copy with every default filled in. Predictors stay complete unless they are named."""
        cause = self.cause
        if self.mechanism == "mar" and cause is None:
            cause = next((name for name in (*predictors, *outcomes) if name not in self.variables), None)
        variables = self.variables or tuple(name for name in outcomes if name != cause)
        if self.mechanism == "mar" and (cause is None or cause in variables):
            raise InputError("Missing at random needs a cause that is itself complete: leave it out of the variables.")
        if len(variables) < (2 if self.mechanism == "dropout" else 1):
            raise InputError(f"There are too few variables for the missing-data mechanism '{self.mechanism}'.")
        if self.mechanism != "dropout":
            variables = tuple(sorted(variables))
        strength = 1.0 if self.strength is None and self.mechanism != "mcar" else self.strength
        return dataclasses.replace(self, variables=variables, cause=cause, strength=strength)

    @property
    def incomplete(self) -> tuple[str, ...]:
        return self.variables[1:] if self.mechanism == "dropout" else self.variables

    def apply(self, columns: dict[str, np.ndarray], rng: np.random.Generator) -> None:
        """Set values of the columns to NaN, in place."""
        uniform = rng.random((len(self.incomplete), len(columns[self.variables[0]])))
        if self.mechanism != "dropout":
            chance = self.rate if self.cause is None else self._chances(columns[self.cause], self.rate)
            for name, draws in zip(self.variables, uniform, strict=True):
                columns[name][draws < chance] = np.nan
            return
        hazard = 1 - (1 - self.rate) ** (1 / len(uniform))
        for previous, name, draws in zip(self.variables, self.incomplete, uniform, strict=False):
            present = ~np.isnan(columns[previous])
            if present.any():
                present[present] = draws[present] >= self._chances(columns[previous][present], hazard)
            columns[name][~present] = np.nan

    def _chances(self, cause: np.ndarray, rate: float) -> np.ndarray:
        """Each case's chance of a missing value, expit(a + strength·z), where z is the standardized cause.

        The intercept a is solved for so that the chances average `rate`, whatever the distribution of the cause.
        """
        score = (self.strength or 0) * (cause - cause.mean()) / (cause.std() or 1)
        centre, reach = special.logit(rate), np.abs(score).max() + 1
        intercept = brentq(lambda a: special.expit(a + score).mean() - rate, centre - reach, centre + reach)
        return special.expit(intercept + score)
