"""The contract between a method and everything that runs it or reads its result."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, ClassVar, Literal

import numpy as np
lazy import pandas as pd

from simstudy.sem.model import Model
from simstudy.sem.sample import Sample
from simstudy.sem.selectors import Parameter
from simstudy.sem.validation import InputError
lazy from simstudy.methods.display import summary_html, summary_text
lazy from simstudy.sem.indices import fit_measures

Status = Literal["ok", "not_converged", "unidentified", "error"]
HDI_LEVELS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


class Method(ABC):
    """A subclass is a `schema` whose fields are its settings. `registry.register` gives it a name."""

    name: ClassVar[str]
    formula: ClassVar[str] = ""  # one line of plain text, for reports

    @property
    def rule(self) -> str:
        """The selection rule that summaries use by default: 'nonzero', 'wald' or 'threshold'."""
        return "threshold"

    def check(self, model: Model) -> None:  # noqa: B027
        """Raise InputError if the settings cannot work with this model. Runs before any fit."""

    def require_penalized(self, model: Model) -> None:
        if not model.penalized.any():
            raise InputError(f"{self.name} has nothing to shrink. Say what to penalize, such as 'regressions'.")

    @abstractmethod
    def fit(self, sample: Sample, seed: int) -> Fit:
        """Fit `sample.model`. A numerical failure is a status of the result, and not an exception."""


@dataclass(repr=False, eq=False, kw_only=True)
class Fit:
    """One method's result on one sample.

    Each array in `columns` has a value for each of `parameters`. All are optional but `estimate`:

    - `estimate`, `se`, `lower`, `upper`: the interval is at the method's `level`, 95% by default.
    - `standardized`: the estimate with every variable scaled to variance 1.
    - `p_positive`: the posterior P(θ > 0), which says whether an equal-tailed interval of any level excludes 0.
    - `hdi_level`: the highest of HDI_LEVELS whose highest-density interval excludes 0, or 0 if none does.
    - `inclusion`: a posterior inclusion probability, or a selection frequency under stability selection.
    """

    method: Method
    sample: Sample
    parameters: tuple[Parameter, ...]
    columns: dict[str, np.ndarray]
    status: Status = "ok"
    message: str = ""
    admissible: bool = True
    theta: np.ndarray | None = None  # the estimate as a point of `model`, where the method has one
    diagnostics: dict[str, float] = field(default_factory=dict)

    @staticmethod
    def failed(method: Method, sample: Sample, status: Status, message: str) -> Fit:
        """A result with no estimates."""
        parameters = sample.model.parameters
        columns = {"estimate": np.full(len(parameters), np.nan)}
        return Fit(
            method=method,
            sample=sample,
            parameters=parameters,
            columns=columns,
            status=status,
            message=message,
            admissible=False,
        )

    def note(self, sentence: str) -> None:
        self.message = f"{self.message} {sentence}".strip()

    def __repr__(self) -> str:
        return summary_text(self)

    def _repr_html_(self) -> str:
        return summary_html(self)

    @property
    def model(self) -> Model:
        return self.sample.model

    @cached_property
    def estimates(self) -> pd.DataFrame:
        before, after = _descriptions(self.parameters)
        numbers = dict.fromkeys(("estimate", "se", "lower", "upper"), np.full(len(self.parameters), np.nan))
        return pd.DataFrame(before | numbers | self.columns | after)

    @cached_property
    def measures(self) -> Mapping[str, float]:
        """Fit measures under lavaan's names, at `theta`, together with the diagnostics."""
        found: dict[str, float] = {"ntotal": self.sample.n, "dropped": self.sample.dropped}
        if self.theta is not None and "logl" in self.diagnostics:
            logl, npar = self.diagnostics["logl"], self.diagnostics["npar"]
            found |= fit_measures(self.sample, self.theta, logl, npar, self.diagnostics.get("chisq.scaling.factor"))
        return found | self.diagnostics

    @property
    def path(self) -> pd.DataFrame | None:
        """A row for each λ, or for each prior scale of a sweep, with a column for each parameter."""
        return None

    @property
    def draws(self) -> Any:
        """Posterior draws as an xarray.DataArray with dimensions chain, draw and parameter."""
        return None

    def trajectories(self, head: Mapping[str, Any], values: np.ndarray) -> pd.DataFrame:
        """The columns of `head`, and then one for each free parameter."""
        free = [p.free for p in self.parameters]
        # A `:=` parameter may be called lambda or bic.
        names = [f"{p.key}:=" if p.key in head else p.key for p in self.parameters if p.free]
        return pd.concat([pd.DataFrame(head), pd.DataFrame(values[:, free], columns=names)], axis=1)


@lru_cache(maxsize=16)
def _descriptions(parameters: tuple[Parameter, ...]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The columns on either side of the numbers. Converting their text takes pandas a quarter as long as an ML fit."""
    name, _, group, label, free, penalized = (pd.Series(column).array for column in zip(*parameters, strict=True))
    return {"parameter": name, "group": group, "penalized": penalized}, {"label": label, "free": free}
