"""What the families of populations share. Their defaults are in conf/population/."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from itertools import combinations_with_replacement
from typing import Annotated, Any, Literal

import numpy as np
import pydantic

from simstudy.errors import InputError
from simstudy.populations.settings import Settings
from simstudy.schema import Count, Natural, NonNegative, OneOrMany, Real, Reals, schema
from simstudy.sem.syntax.limits import MAX_VARIABLES
from simstudy.sem.syntax.statements import Entry

Size = Annotated[Count, pydantic.Field(le=MAX_VARIABLES)]
Correlation = Annotated[Real, pydantic.Field(ge=-1, le=1)]
Variances = Annotated[tuple[NonNegative, ...], OneOrMany]
ParameterValues = dict[Entry, float]


@schema
class Family(Settings, ABC):
    """A population whose size and sparsity are settings, with the analysis that goes with it."""

    @property
    def latent(self) -> Sequence[str]:
        return ()

    @abstractmethod
    def values(self, group: int) -> ParameterValues:
        """One group's parameter values. A variance that is left out is solved for under `standardized`."""

    @abstractmethod
    def analysis(self) -> dict[str, Any]:
        """The defaults of a study's `analysis` block."""

    def one_or_each(self, key: str, count: int) -> list[float]:
        """`count` values from the setting `key`, which holds one for all or one for each, or NaNs if it is null."""
        values = getattr(self, key)
        values = np.atleast_1d(np.nan if values is None else values).tolist()
        if len(values) not in (1, count):
            raise InputError(f"'{key}' has {len(values)} values. Give one, or {count}.")
        return values * (count // len(values)) if count else []

    def variances(self, key: str, names: Sequence[str]) -> ParameterValues:
        return {
            Entry(name, "~~", name): value for name, value in zip(names, self.one_or_each(key, len(names)), strict=True)
        }

    def sparse(self, key: str, nonzero: int | None, count: int) -> list[float]:
        """`count` weights, of which the first `nonzero` take the setting's values in equal runs. The rest are 0."""
        weights = getattr(self, key)
        nonzero = len(weights) if nonzero is None else nonzero
        if nonzero > count or (nonzero and not weights):
            raise InputError(
                f"'{key}' and 'nonzero' ask for {nonzero} weights from {len(weights)} values, "
                f"and there is room for {count}."
            )
        return [weights[j * len(weights) // nonzero] for j in range(nonzero)] + [0.0] * (count - nonzero)


@schema
class WithPredictors(Family):
    """A family with the predictors x1, x2, ... of mean 0 and variance 1, unless a matrix gives other variances."""

    predictors: Annotated[Natural, pydantic.Field(le=MAX_VARIABLES)]
    weights: Reals
    nonzero: Natural | None
    correlation: Correlation | tuple[tuple[Real, ...], ...]
    correlation_pattern: Literal["equal", "autoregressive"]

    @property
    def xs(self) -> list[str]:
        return numbered("x", self.predictors)

    def regression(self, outcome: str, key: str = "weights") -> ParameterValues:
        weights = self.sparse(key, self.nonzero, self.predictors) if self.predictors else []
        return paths(outcome, "~", self.xs, weights)

    def predictor_covariances(self) -> ParameterValues:
        k, xs = self.predictors, self.xs
        if isinstance(self.correlation, tuple):
            square = len(self.correlation) == k and all(len(row) == k for row in self.correlation)
            if not square or not np.allclose(matrix := np.array(self.correlation), matrix.T, rtol=0, atol=1e-12):
                raise InputError(f"'correlation' must be a number, or a symmetric matrix of {k} rows and columns.")
        else:
            distance = np.abs(np.subtract.outer(np.arange(k), np.arange(k)))
            matrix = self.correlation ** (np.minimum(distance, 1) if self.correlation_pattern == "equal" else distance)
        return {Entry(xs[a], "~~", xs[b]): matrix[a, b] for a, b in combinations_with_replacement(range(k), 2)}


def numbered(prefix: str, count: int) -> list[str]:
    return [f"{prefix}{number}" for number in range(1, count + 1)]


def paths(lhs: str, op: str, names: Iterable[str], values: Iterable[float]) -> ParameterValues:
    return {Entry(lhs, op, name): value for name, value in zip(names, values, strict=True)}


def statement(lhs: str, op: str, terms: Sequence[str]) -> str:
    """One statement of syntax, or nothing when there are no terms."""
    return f"{lhs} {op} {' + '.join(terms)}\n" if terms else ""
