"""What is fitted: a discrepancy F(θ) between a sample and the moments that the model implies.

The solver, the criteria, the standard errors and the sampler know a discrepancy only through the classes here. Each
module of this package is an estimator: its name is the value of `estimator`, and it defines a subclass for continuous
data, one for ordered variables, or both.
"""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

import numpy as np

from simstudy.discovery import module_names
from simstudy.errors import InputError, suggest
from simstudy.numerics import Array
from simstudy.numerics.backend import compiled
from simstudy.sem.discrepancy.sampling import Evidence
from simstudy.sem.model.compiled import Model
from simstudy.sem.model.layout import Layout, Moments
from simstudy.sem.model.sample import Sample

type Data = Any  # a pytree of arrays, which is all that compiled code gets of a sample


class ScaledTest(NamedTuple):
    """The robust statistic χ²/factor + shift."""

    factor: float
    shift: float = 0.0

    @classmethod
    def of_mixture(cls, total: float, squares: float, df: int) -> ScaledTest:
        """The one with the mean and variance of χ²(df), for a mixture of χ²(1) whose weights have these sums."""
        factor = np.sqrt(squares / df) if df > 0 and squares > 0 else np.nan
        return cls(factor, df - total / factor)

    def of(self, chisq: float) -> float:
        return chisq / self.factor + self.shift


@dataclass(frozen=True)
class Discrepancy(ABC):
    """A discrepancy for one shape of model. Compiled code is keyed on it, so it holds no data.

    Its "value" is (F + a constant) / `scale`, which has no unit. θ has the shape (coordinate,).
    """

    layout: Layout
    robust_uses_observed_hessian: ClassVar[bool] = True
    is_ordinal: ClassVar[bool] = False  # it then has no log L to report, and only its scaled χ² is a test

    def check(self, model: Model) -> None:  # noqa: B027
        """Raise InputError if this estimator cannot fit the model. This runs before any fit."""

    def obstacle(self, sample: Sample) -> str:
        """Why nothing can be fitted to this sample, or ''."""
        return ""

    def remarks(self, sample: Sample) -> list[str]:
        """Sentences about the sample, for the message of each fit."""
        return []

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

    def information(self, sample: Sample, theta: np.ndarray, expected: np.ndarray) -> np.ndarray:
        """The exact expected Hessian. `expected` is that of `hessian`, which need only come near it."""
        return expected

    def reuses_curvature(self, data: Data) -> bool:
        """Whether `curvature` costs so many gradients that the solver should update an earlier one instead."""
        return False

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
    def chi_square(self, sample: Sample, theta: np.ndarray | None, basis: np.ndarray, logl: float) -> float:
        """The test statistic of a fit in which the directions `basis` (coordinate, direction) were estimated."""

    def scaling_factor(self, sample: Sample, trace: float, df: int) -> float | None:
        """The divisor of the robust χ², if there is one. `trace` is tr(H⁻¹J) for the scores' mean products J."""
        return None

    def scaled_test(self, sample: Sample, theta: np.ndarray, basis: np.ndarray, npar: int) -> ScaledTest | None:
        """The robust χ² of a fit whose `basis` spans `npar` directions, if every such fit has one."""
        return None

    def baseline_scaled_test(self, sample: Sample) -> ScaledTest:
        """The baseline model's robust χ², whose factor is NaN if there is none."""
        return ScaledTest(np.nan)

    def inflation(self, sample: Sample) -> np.ndarray:
        """For each group, the ratio of the covariances that are fitted to those with the divisor N."""
        return np.ones(len(sample.groups))

    @abstractmethod
    def saturated_fit(self, sample: Sample) -> tuple[Moments, float]:
        """The moments and log L of the model that restricts nothing."""

    @abstractmethod
    def baseline(self, sample: Sample) -> tuple[float, int]:
        """The χ² and df of the model in which only exogenous predictors covary."""


class Generative(Discrepancy):
    """A discrepancy whose model says how the data arise. Only such a one has a posterior."""

    @abstractmethod
    def evidence(self, sample: Sample) -> Evidence:
        """The likelihood in the form that the sampler needs."""

    @abstractmethod
    def replicated_misfit(self, sample: Sample, theta: np.ndarray, rng: np.random.Generator) -> float:
        """F at θ for data that are drawn from θ, with the sample's predictors and missing cells."""


class Likelihood(Generative):
    """A discrepancy whose value is −2 log L / N up to a constant."""

    def score_covariance(self, sample: Sample, theta: np.ndarray, hessian: np.ndarray) -> np.ndarray:
        return hessian / 2

    def chi_square(self, sample: Sample, theta: np.ndarray | None, basis: np.ndarray, logl: float) -> float:
        return float(np.maximum(2 * (self.saturated_fit(sample)[1] - logl), 0.0))

    @abstractmethod
    def log_likelihood_at(self, sample: Sample, moments: Moments) -> float:
        """log L at moments that no θ need imply, such as a posterior's mean."""

    @abstractmethod
    def case_log_likelihoods(self, sample: Sample, thetas: np.ndarray) -> np.ndarray:
        """log p(y_i | x_i, θ), with the shape (row of `thetas`, case)."""


@compiled(static=1)
def _curvature(discrepancy: Discrepancy, theta: Array, data: Data, observed: Array) -> Array:
    return discrepancy.curvature(theta, data, observed)


@lru_cache(maxsize=64)
def discrepancy_of(model: Model) -> Discrepancy:
    """The discrepancy that the model's `estimator` names. Raises InputError if it cannot fit the model."""
    name = model.estimator
    if name == "mlr":
        raise InputError("lavaan's estimator MLR is the estimator ml with se=robust.")
    if name in ("wlsmv", "ulsmv"):
        raise InputError(f"The estimator {name} is for ordered variables. Name them in 'ordered'.")
    if name not in module_names(__name__):
        raise InputError(f"Unknown estimator '{name}'. {suggest(name, module_names(__name__))}")
    module = importlib.import_module(f"{__name__}.{name}")
    classes = {cls.is_ordinal: cls for cls in vars(module).values() if _is_defined_in(cls, module.__name__)}
    if model.categories and True not in classes:
        raise InputError(f"The estimator {name} cannot go with 'ordered'. Use dwls, which is the default, or uls.")
    if not model.categories and False not in classes:
        raise InputError(f"The estimator {name} is for ordered variables. Name them in 'ordered'.")
    (discrepancy := classes[bool(model.categories)](model.layout)).check(model)
    return discrepancy


def generative_of(model: Model, who: str) -> Generative:
    """The model's discrepancy, which must have a likelihood for the method `who`."""
    if not isinstance(discrepancy := discrepancy_of(model), Generative):
        raise InputError(f"{who} needs a likelihood, and the estimator {model.estimator} has none.")
    return discrepancy


def log_likelihood_at(sample: Sample, theta: Any) -> float:
    """log L at one θ (coordinate,), on the scale of the model's discrepancy. This compiles nothing."""
    discrepancy, thetas = discrepancy_of(sample.model), np.asarray(theta, dtype=float)[None]
    return float(discrepancy.log_likelihoods(sample, thetas, discrepancy.values(thetas, discrepancy.data(sample)))[0])


def _is_defined_in(member: object, module: str) -> bool:
    return isinstance(member, type) and issubclass(member, Discrepancy) and member.__module__ == module
