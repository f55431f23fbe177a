"""A likelihood as the sampler sees it: a deviance, and perhaps unobserved values that are drawn between transitions."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

from simstudy.numerics import Array
from simstudy.sem.model.layout import Layout


class Completion(NamedTuple):
    """One chain's draw of the unobserved values, and the statistics of the sample that they complete."""

    values: Array
    statistics: Any


@dataclass(frozen=True)
class Deviance(ABC):
    """D = −2 log L / N up to a constant, in `jax.numpy`. Compiled code is keyed on it, so it holds no data.

    Its θ is the model's, followed by `working` parameters with a flat prior, which only help the chain to move.
    """

    layout: Layout

    @property
    def working(self) -> int:
        return 0

    @abstractmethod
    def value(self, theta: Array, statistics: Any) -> Array:
        """D, as quickly as `jax.grad` can have it. All variances are positive."""

    @abstractmethod
    def value_and_gradient(self, theta: Array, statistics: Any) -> tuple[Array, Array]:
        """D and its gradient, for the pilot fit."""

    @abstractmethod
    def curvature(self, theta: Array, statistics: Any) -> Array:
        """A positive semidefinite matrix that is near D's Hessian, for the pilot fit."""


class Augmented(Deviance):
    """The deviance of a sample whose unobserved values have been filled in."""

    @abstractmethod
    def redraw(self, theta: Array, working: Array, cases: Any, completion: Completion, key: Array) -> Completion:
        """A step that keeps the values' distribution given θ. The result goes with these new `working` parameters."""

    def excess(self, theta: Array) -> Any:
        """0 if θ is admissible, and else positive. D goes on smoothly beyond that edge, and the chain never does."""
        return 0.0


class Evidence(NamedTuple):
    deviance: Deviance
    statistics: Any  # for an augmented deviance, those of a typical completed sample
    cases: Any = None  # what `redraw` needs of the sample
    first: Completion | None = None
    share: float = 1.0  # about how much of a completed sample's information the real one has
