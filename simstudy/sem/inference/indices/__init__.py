"""Fit indices, under lavaan's names and by its definitions. Each module of this package registers its own."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from simstudy.discovery import import_modules
from simstudy.sem.discrepancy import Discrepancy, ScaledTest, discrepancy_of
from simstudy.sem.inference.criteria import information_criteria
from simstudy.sem.model.layout import Moments
from simstudy.sem.model.sample import Sample
from simstudy.sem.model.submodel import Submodel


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
        return self.discrepancy.chi_square(self.sample, self.theta, self.basis, self.logl)

    @property
    def basis(self) -> np.ndarray:
        """The directions (coordinate, direction) that were estimated, without penalized zeros and fused differences."""
        model = self.sample.model
        if self.theta is None or self.npar == len(model.penalized):
            return np.eye(len(model.penalized))
        return Submodel.at(model, self.theta).basis

    @cached_property
    def test(self) -> ScaledTest | None:
        """How χ² is made robust. A fit whose parameters count in part, as under ridge or a prior, has no such test."""
        if not self.is_testable:
            return None
        if self.scaling is not None:
            return ScaledTest(self.scaling)
        if self.theta is None or self.npar % 1:
            return None
        return self.discrepancy.scaled_test(self.sample, self.theta, self.basis, int(self.npar))

    @property
    def baseline(self) -> tuple[float, int]:
        """The χ² and df of the model in which only exogenous predictors covary."""
        if "baseline" not in self.sample.memo:
            self.sample.memo["baseline"] = self.discrepancy.baseline(self.sample)
        return self.sample.memo["baseline"]

    @cached_property
    def scaled(self) -> ChiSquares | None:
        """The robust versions of the model's and the baseline's χ², if the fit has them."""
        if self.test is None:
            return None
        if "scaled baseline" not in self.sample.memo:
            self.sample.memo["scaled baseline"] = self.discrepancy.baseline_scaled_test(self.sample).of(
                self.baseline[0]
            )
        return ChiSquares(self.test.of(self.chisq), self.sample.memo["scaled baseline"])


class ChiSquares(NamedTuple):
    model: float
    baseline: float


class FitIndex(NamedTuple):
    compute: Callable[[Fitted], float | None]  # None where the index does not apply
    title: str  # an index without one is neither printed with a fit nor stored by a study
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
    return {name: float(value) for name, value in measures.items()} | _computed(fit_indices(), fitted)


def stored_measures(fitted: Fitted) -> dict[str, float]:
    """The part of `fit_measures` that a study stores for every fit."""
    criteria = information_criteria(fitted.logl, fitted.npar, fitted.sample.n)
    titled = {name: index for name, index in fit_indices().items() if index.title}
    return {"aic": float(criteria["aic"])} | _computed(titled, fitted)


def _computed(indices: dict[str, FitIndex], fitted: Fitted) -> dict[str, float]:
    return {name: float(value) for name, index in indices.items() if (value := index.compute(fitted)) is not None}
