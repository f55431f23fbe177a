"""What is fitted: a discrepancy F(θ) between a sample and the moments that the model implies.

The solver, the criteria, the standard errors and the sampler know a discrepancy only through the classes here. Each
module of this package is an estimator: it defines one subclass, and the module's name is the value of `estimator`.
"""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np

from simstudy.discovery import module_names
from simstudy.errors import InputError, suggest
from simstudy.numerics import Array
from simstudy.numerics.backend import compiled
from simstudy.sem.model.compiled import Model
from simstudy.sem.model.layout import Layout, Moments
from simstudy.sem.model.sample import Sample

type Data = Any  # a pytree of arrays, which is all that compiled code gets of a sample


@dataclass(frozen=True)
class Discrepancy(ABC):
    """A discrepancy for one shape of model. Compiled code is keyed on it, so it holds no data.

    Its "value" is (F + a constant) / `scale`, which has no unit. θ has the shape (coordinate,).
    """

    layout: Layout
    robust_uses_observed_hessian: ClassVar[bool] = True

    def check(self, model: Model) -> None:  # noqa: B027
        """Raise InputError if this estimator cannot fit the model. This runs before any fit."""

    @abstractmethod
    def data(self, sample: Sample, training: Sample | None = None) -> Data:
        """What F needs of the sample. Held-out cases come with the `training` cases, on which θ was estimated."""

    @abstractmethod
    def value_and_gradient(self, theta: Array, data: Data) -> tuple[Array, Array]:
        """The value and its gradient, in `jax.numpy`."""

    @abstractmethod
    def curvature(self, theta: Array, data: Data, observed: Array) -> Array:
        """The value's expected Hessian when `observed` is 0, and its observed one when it is 1, in `jax.numpy`."""

    def hessian(self, sample: Sample, theta: np.ndarray, observed: bool = False) -> np.ndarray:
        """`curvature`, compiled, with the shape (coordinate, coordinate)."""
        return np.asarray(_curvature(self, theta, self.data(sample), float(observed)))

    @abstractmethod
    def values(self, thetas: np.ndarray, data: Data) -> np.ndarray:
        """The value at each row of `thetas`, in NumPy, for data whose shape is not worth a compilation."""

    @abstractmethod
    def casewise_scores(self, sample: Sample, theta: np.ndarray) -> Iterator[np.ndarray]:
        """Each case's share of N times half the gradient, in blocks with the shape (case, coordinate)."""

    def score_products(self, sample: Sample, theta: np.ndarray) -> np.ndarray:
        """J, the mean outer product of the casewise scores."""
        sample.require_cases("Robust standard errors")
        return np.sum([scores.T @ scores for scores in self.casewise_scores(sample, theta)], axis=0) / sample.n

    @abstractmethod
    def score_covariance(self, sample: Sample, theta: np.ndarray, hessian: np.ndarray) -> np.ndarray:
        """The J that the model's own assumptions imply. `hessian` is the curvature at θ."""

    def scale(self, sample: Sample) -> float:
        """The F that counts as a value of 1."""
        return 1.0

    @abstractmethod
    def floor(self, sample: Sample) -> float:
        """The value at which F is 0, or NaN if the saturated model has no minimum."""

    @abstractmethod
    def log_likelihoods(self, sample: Sample, thetas: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The scale of the information criteria: log L at each row of `thetas`, whose `values` are known."""

    @abstractmethod
    def chi_square(self, sample: Sample, theta: np.ndarray | None, free: np.ndarray, logl: float) -> float:
        """The test statistic of a fit in which the `free` coordinates were estimated."""

    def scaling_factor(self, sample: Sample, trace: float, df: int) -> float | None:
        """The divisor of the robust χ², if there is one. `trace` is tr(H⁻¹J) for the scores' mean products J."""
        return None

    def baseline_scaling(self, sample: Sample) -> float:
        """The divisor of the baseline model's robust χ², or NaN if there is none."""
        return np.nan

    def inflation(self, sample: Sample) -> np.ndarray:
        """For each group, the ratio of the covariances that are fitted to those with the divisor N."""
        return np.ones(len(sample.groups))

    @abstractmethod
    def saturated_fit(self, sample: Sample) -> tuple[Moments, float]:
        """The moments and log L of the model that restricts nothing."""

    @abstractmethod
    def baseline(self, sample: Sample) -> tuple[float, int]:
        """The χ² and df of the model in which only exogenous predictors covary."""


class Likelihood(Discrepancy):
    """A discrepancy whose value is −2 log L / N up to a constant. Only such a one has a posterior."""

    def score_covariance(self, sample: Sample, theta: np.ndarray, hessian: np.ndarray) -> np.ndarray:
        return hessian / 2

    def chi_square(self, sample: Sample, theta: np.ndarray | None, free: np.ndarray, logl: float) -> float:
        return float(np.maximum(2 * (self.saturated_fit(sample)[1] - logl), 0.0))

    @abstractmethod
    def posterior_data(self, sample: Sample) -> Data:
        """`data`, after integrating out what the model leaves free and does not estimate."""

    @abstractmethod
    def differentiable_value(self, theta: Array, data: Data, complete: bool) -> Array:
        """The value, as quickly as `jax.grad` can have it. θ is admissible, and `complete` data lack no cell."""

    @abstractmethod
    def log_likelihood_at(self, sample: Sample, moments: Moments) -> float:
        """log L at moments that no θ need imply, such as a posterior's mean."""

    @abstractmethod
    def case_log_likelihoods(self, sample: Sample, thetas: np.ndarray) -> np.ndarray:
        """log p(y_i | x_i, θ), with the shape (row of `thetas`, case)."""

    @abstractmethod
    def replicated_misfit(self, sample: Sample, theta: np.ndarray, rng: np.random.Generator) -> float:
        """F at θ for data that are drawn from θ, with the sample's predictors and missing cells."""


@compiled(static=1)
def _curvature(discrepancy: Discrepancy, theta: Array, data: Data, observed: Array) -> Array:
    return discrepancy.curvature(theta, data, observed)


@lru_cache(maxsize=64)
def discrepancy_of(model: Model) -> Discrepancy:
    """The discrepancy that the model's `estimator` names. Raises InputError if it cannot fit the model."""
    name = model.analysis.estimator
    if name == "mlr":
        raise InputError("lavaan's estimator MLR is the estimator ml with se=robust.")
    if name not in module_names(__name__):
        raise InputError(f"Unknown estimator '{name}'. {suggest(name, module_names(__name__))}")
    module = importlib.import_module(f"{__name__}.{name}")
    (cls,) = (cls for cls in vars(module).values() if _is_defined_in(cls, module.__name__))
    (discrepancy := cls(model.layout)).check(model)
    return discrepancy


def likelihood_of(model: Model, who: str) -> Likelihood:
    """The model's discrepancy, which must be a likelihood for the method `who`."""
    if not isinstance(discrepancy := discrepancy_of(model), Likelihood):
        raise InputError(f"{who} needs a likelihood, and the estimator {model.analysis.estimator} has none.")
    return discrepancy


def log_likelihood_at(sample: Sample, theta: Any) -> float:
    """log L at one θ (coordinate,), on the scale of the model's discrepancy. This compiles nothing."""
    discrepancy, thetas = discrepancy_of(sample.model), np.asarray(theta, dtype=float)[None]
    return float(discrepancy.log_likelihoods(sample, thetas, discrepancy.values(thetas, discrepancy.data(sample)))[0])


def _is_defined_in(member: object, module: str) -> bool:
    return isinstance(member, type) and issubclass(member, Discrepancy) and member.__module__ == module
