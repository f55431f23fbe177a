"""The contract between a population and the study that draws from it."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from simstudy.errors import InputError
from simstudy.populations.accuracy import PopulationMoments
from simstudy.sem.model.compiled import Model
from simstudy.sem.model.sample import Sample

MAX_VALUES = 200_000_000


class Draw(NamedTuple):
    """One sample: its columns by variable, each of shape (case,), and the cases' groups."""

    columns: dict[str, np.ndarray]  # NaN marks a missing value
    membership: np.ndarray | None = None  # each case's position in `Population.groups`

    def as_sample(self, model: Model) -> Sample:
        """The data as a read-only sample for this model."""
        sample = Sample.from_columns(model, self.columns, self.membership if len(model.groups) > 1 else None)
        for rows in sample.groups:
            rows.flags.writeable = False  # the next method gets the same array
        return sample


class Truth(NamedTuple):
    """True values, raw and standardized, by (parameter, group). An absent key or NaN means that none is defined."""

    values: Mapping[tuple[str, str], float]
    standardized: Mapping[tuple[str, str], float]
    omitted: Mapping[tuple[str, str], float] = frozendict()  # by (factor, group), Σλ² of loadings that the model lacks


class Population(ABC):
    """The source of a study's samples and true values. A subclass needs `variables` and `draw`.

    `simstudy.register_population` turns the subclass's annotated attributes into settings.
    """

    name: ClassVar[str]

    @property
    @abstractmethod
    def variables(self) -> tuple[str, ...]:
        """The columns of a sample."""

    @abstractmethod
    def draw(self, n: int, rng: np.random.Generator) -> Draw:
        """A sample of n cases in all. `rng` must be its only source of chance."""

    @property
    def groups(self) -> tuple[str, ...]:
        return ("",)

    @property
    def incomplete(self) -> frozenset[str]:
        """The variables that can have missing values."""
        return frozenset()

    @property
    def analysis(self) -> Mapping[str, Any]:
        """The defaults of a study's `analysis` block."""
        return {}

    def categories(self, name: str) -> tuple[float, ...]:
        """The rising values that a variable can have, if an analysis may treat it as ordered."""
        return ()

    def true_values(self) -> Mapping[str, float]:
        """True values by parameter name, as the methods report them. They hold in every group."""
        return {}

    def truth(self, model: Model) -> Truth:
        values = self.true_values()
        return Truth({(name, group): float(values[name]) for name in values for group in model.groups}, {})

    def moments_of(self, model: Model) -> PopulationMoments | None:
        """The means and covariances of the model's columns, before any value is made missing, if they are known."""
        return None

    def as_sample(self, model: Model, n: int) -> Sample:
        """A sample that stands for the population: one with its moments if they suffice, and else about n cases."""
        n = min(n, 200_000)
        if model.categories or (moments := self.moments_of(model)) is None:
            return self.draw(n, np.random.default_rng(0)).as_sample(model)
        return Sample.from_moments(
            model, moments.means, moments.covariances, group_sizes(moments.shares, 10**6).tolist()
        )

    def data_digest(self, names: Iterable[str]) -> dict[str, str]:
        """What decides these variables' values besides `content`. It guards stored results, and seeds nothing."""
        return {}

    def content(self) -> dict[str, Any]:
        """A description of the population as JSON. It seeds the samples, and guards stored results against a change."""
        return {"use": self.name, **(dataclasses.asdict(self) if dataclasses.is_dataclass(self) else {})}

    def check_size(self, n: int) -> None:
        """Refuse a sample size that cannot be drawn."""
        if (size := n * len(self.variables)) > MAX_VALUES:
            raise InputError(
                f"A sample of {n:,} has {size:,} cells, and the limit is {MAX_VALUES:,}. Use fewer cases or variables."
            )


def group_sizes(shares: np.ndarray, n: int) -> np.ndarray:
    """The whole numbers of cases, n in all, that come nearest to these shares."""
    return np.diff(np.floor(np.cumsum([0, *shares]) * n + 0.5 + 1e-9).astype(int))


def with_checks(draw: Callable[..., Draw]) -> Callable[..., Draw]:
    """A plugin's `draw`, wrapped to refuse a sample that differs from what its class declares.

    Models are compiled from the declaration, before any sample is drawn.
    """

    def checked_draw(self: Population, n: int, rng: np.random.Generator) -> Draw:
        self.check_size(n)
        drawn, who = draw(self, n, rng), f"The population '{self.name}'"
        if not isinstance(drawn, Draw) or (drawn.membership is None) != (len(self.groups) == 1):
            raise InputError(f"{who} must return simstudy.Draw(columns), with a membership if it has several groups.")
        for name in self.variables:
            if np.shape(drawn.columns.get(name, ())) != (n,):
                raise InputError(f"{who} must draw {n} values of '{name}'.")
            if name not in self.incomplete and np.isnan(drawn.columns[name]).any():
                raise InputError(
                    f"{who} drew missing cells of '{name}', which is not among its `incomplete` variables."
                )
        return drawn

    return checked_draw
