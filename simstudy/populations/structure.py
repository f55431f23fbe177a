"""One group's population in RAM form: v = A v + m + e, with Cov(e) = S."""

import dataclasses
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

type Thresholds = Mapping[str, np.ndarray]  # of each variable that is cut into categories, in its own unit


@dataclasses.dataclass(frozen=True, eq=False)
class Structure:
    names: tuple[str, ...]  # the observed variables come first
    observed: int
    paths: np.ndarray  # A
    residuals: np.ndarray  # S
    intercepts: np.ndarray  # m
    stated: np.ndarray  # the paths that were given a value, even 0
    thresholds: Thresholds = frozendict()

    @cached_property
    def effects(self) -> np.ndarray:
        """(I − A)⁻¹, the total effects of the residuals on the variables. Shape (variable, variable)."""
        return np.linalg.inv(np.eye(len(self.names)) - self.paths)

    @cached_property
    def covariance(self) -> np.ndarray:
        """(I − A)⁻¹ S (I − A)⁻ᵀ, the covariances of the observed variables and the factors."""
        return self.effects @ self.residuals @ self.effects.T

    @cached_property
    def means(self) -> np.ndarray:
        return self.effects @ self.intercepts

    @cached_property
    def sd(self) -> np.ndarray:
        return np.sqrt(np.maximum(np.diag(self.covariance), 0))

    @property
    def exogenous(self) -> np.ndarray:
        """A mask of the variables that explain others, and that nothing explains."""
        return np.logical_and(self.stated.any(axis=0), ~self.stated.any(axis=1))

    @property
    def predictors(self) -> tuple[str, ...]:
        return tuple(self.names[v] for v in np.flatnonzero(self.exogenous[: self.observed]))

    def transformed(self, matrix: np.ndarray, shift: np.ndarray | None = None) -> Structure:
        """The same population, for the variables `matrix @ v + shift`."""
        paths = matrix @ self.paths @ np.linalg.inv(matrix)
        intercepts = matrix @ self.intercepts + (0 if shift is None else shift - paths @ shift)
        residuals = matrix @ self.residuals @ matrix.T
        return dataclasses.replace(self, paths=paths, residuals=residuals, intercepts=intercepts)

    def content(self) -> dict[str, Any]:
        """The values that are not zero, by parameter name, whatever order or spelling they were written in."""
        matrices = {"~": self.paths, "~~": np.triu(self.residuals)}
        found = {
            f"{self.names[row]}{op}{self.names[column]}": rounded(matrix[row, column], 10)
            for op, matrix in matrices.items()
            for row, column in np.argwhere(matrix)
        }
        return found | {f"{self.names[v]}~1": rounded(self.intercepts[v], 10) for v in np.flatnonzero(self.intercepts)}


def rounded(value: float, digits: int) -> float:
    """The value to `digits` significant digits, which removes the traces of rounding error."""
    return float(f"{value:.{digits}g}") + 0.0


def mixture(means: Sequence[Any], covariances: Sequence[Any], shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean μ = Σ w_g μ_g and covariance Σ w_g (Σ_g + (μ_g − μ)(μ_g − μ)ᵀ) of groups pooled in the shares w."""
    mean = shares @ np.array(means)
    spread = [within + np.outer(own - mean, own - mean) for own, within in zip(means, covariances, strict=True)]
    return mean, np.average(spread, axis=0, weights=shares)
