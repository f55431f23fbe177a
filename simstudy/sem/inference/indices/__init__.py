"""Fit indices, under lavaan's names and by its definitions. Each module of this package registers its own."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from simstudy.discovery import import_modules
from simstudy.sem.discrepancy import Discrepancy, discrepancy_of
from simstudy.sem.inference.criteria import information_criteria
from simstudy.sem.model.layout import Moments
from simstudy.sem.model.sample import Sample


@dataclass(frozen=True)
class Fitted:
    """What a fit index is computed from. `npar` may be an effective number of parameters.

    What needs the saturated model is NaN where that has no maximum, as with more variables than cases.
    """

    sample: Sample
    theta: np.ndarray | None
    moments: Moments
    logl: float
    npar: float
    scaling: float | None  # the divisor of the robust χ²

    @property
    def discrepancy(self) -> Discrepancy:
        return discrepancy_of(self.sample.model)

    @property
    def df(self) -> float:
        return self.sample.model.moments - self.npar

    @property
    def is_testable(self) -> bool:
        return self.df > 1e-6

    @cached_property
    def chisq(self) -> float:
        free = ~self.sample.model.penalized | (self.theta != 0)
        return self.discrepancy.chi_square(self.sample, self.theta, free, self.logl)

    @cached_property
    def baseline(self) -> tuple[float, int]:
        """The χ² and df of the model in which only exogenous predictors covary."""
        return self.discrepancy.baseline(self.sample)


class FitIndex(NamedTuple):
    compute: Callable[[Fitted], float | None]  # None where the index does not apply
    title: str  # in a printed fit, which leaves out an index without one
    format: str


_INDICES: dict[str, FitIndex] = {}


def fit_index[F: Callable[[Fitted], float | None]](name: str, title: str = "", format: str = ".3f") -> Callable[[F], F]:
    """A decorator that makes a function of a Fitted one of every fit's `measures`."""

    def decorate(compute: F) -> F:
        _INDICES[name] = FitIndex(compute, title, format)
        return compute

    return decorate


def fit_indices() -> dict[str, FitIndex]:
    import_modules(__name__)
    return _INDICES


def fit_measures(fitted: Fitted) -> dict[str, float]:
    """The likelihood, the information criteria, and each index that applies."""
    unrestricted = fitted.discrepancy.saturated_fit(fitted.sample)[1]
    measures = {"npar": fitted.npar, "logl": fitted.logl, "unrestricted.logl": unrestricted}
    measures |= information_criteria(fitted.logl, fitted.npar, fitted.sample.n)
    indices = {name: index.compute(fitted) for name, index in fit_indices().items()}
    return {name: float(value) for name, value in (measures | indices).items() if value is not None}
