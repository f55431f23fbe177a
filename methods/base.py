"""The contract between a method and everything that runs it or reads its result."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
lazy import pandas as pd

from simstudy.errors import InputError
from simstudy.methods.record import Statistic
from simstudy.schema import build, check_keys, field_defaults, field_names
from simstudy.sem.model.compiled import Model
from simstudy.sem.model.layout import Moments, observed_moments
from simstudy.sem.model.sample import Sample
from simstudy.sem.model.symmetry import Symmetry
from simstudy.sem.syntax.selectors import Parameter
lazy from simstudy.methods.display import summary_html, summary_text
lazy from simstudy.sem.discrepancy import log_likelihood_at
lazy from simstudy.sem.inference.indices import FitIndex, Fitted, fit_indices, fit_measures

Status = Literal["ok", "not_converged", "unidentified", "error"]
# When a parameter is negated, each of these columns comes from the one beside it.
_MIRRORED = {"lower": "upper", "upper": "lower"} | {name: name for name in ("estimate", "standardized", "p_positive")}


class Fingerprint(NamedTuple):
    """What decides the fits of a method whose code is not Python. Stored fits are added to only while it stays so."""

    code: str
    files: Mapping[str, Path]  # those that the code reads, by name
    versions: Mapping[str, str]  # of the software that runs it. A change is noted, and not refused


class Method(ABC):
    """A subclass is a `schema` whose fields are its settings. `registry.register` gives it a name."""

    name: ClassVar[str]
    formula: ClassVar[str] = ""  # one line of plain text, for reports

    @classmethod
    def setting_names(cls, given: Iterable[str] = ()) -> list[str]:
        """The names of its settings. A method that takes any setting counts the `given` names among them."""
        return field_names(cls)

    @classmethod
    def setting_defaults(cls) -> dict[str, Any]:
        return field_defaults(cls)

    @classmethod
    def check_settings(cls, settings: Mapping[str, Any], where: str) -> None:
        check_keys(settings, cls.setting_names(settings if isinstance(settings, Mapping) else ()), where)

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any], where: str) -> Self:
        return build(cls, settings, where)

    @classmethod
    def fingerprint(cls) -> Fingerprint | None:
        """None for a method in Python, whose code a study follows by itself."""
        return None

    def stated_settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in field_names(self)}

    def warm_up(self) -> None:  # noqa: B027
        """Do what a process needs before its first fit, so that a study does not count it in that fit's time."""

    @property
    def rule(self) -> str:
        """The selection rule that summaries use by default: 'nonzero', 'wald' or 'threshold'."""
        return "threshold"

    def check(self, model: Model) -> None:  # noqa: B027
        """Raise InputError if the settings cannot work with this model. Runs before any fit."""

    def formula_under(self, estimator: str) -> str:
        return self.formula.replace("F_ML", f"F_{estimator.upper()}")

    def inactive_settings(self) -> dict[str, str]:
        """The settings that have no effect beside the others, each with what it needs."""
        return {}

    def require_penalized(self, model: Model) -> None:
        if not (model.penalized.any() or model.fused.size):
            raise InputError(f"{self.name} has nothing to shrink. Say what to penalize, such as 'regressions'.")

    @abstractmethod
    def fit(self, sample: Sample, seed: int) -> Fit:
        """Fit `sample.model`. A numerical failure is a status of the result, and not an exception."""


def refuse_inactive_settings(methods: Iterable[Method]) -> None:
    """Refuse a setting that was changed from its default, if none of the methods that share it would use it."""
    needs: dict[str, str] = {}
    used: set[str] = set()
    for method in methods:
        inactive = method.inactive_settings()
        for setting in dataclasses.fields(method):  # type: ignore[arg-type]
            if getattr(method, setting.name) == setting.default:
                continue
            if setting.name in inactive:
                needs[setting.name] = f"{method.name} would ignore '{setting.name}'. It needs {inactive[setting.name]}."
            else:
                used.add(setting.name)
    for name in sorted(needs.keys() - used):
        raise InputError(needs[name])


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
    diagnostics: dict[str, Statistic] = field(default_factory=dict)
    symmetry: Symmetry | None = None  # what `rearrange` has done to the factors, which the path follows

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

    def on_model_rows(self, values: np.ndarray) -> np.ndarray:
        """A column in the order of the model's linear map, with NaN for the rows that the method does not report."""
        if self.parameters is self.model.parameters:
            return values[: len(self.model.map.parameters)]
        by_key = dict(zip((p.key for p in self.parameters), values, strict=True))
        return np.array([by_key.get(p.key, np.nan) for p in self.model.map.parameters])

    def rearrange(self, symmetry: Symmetry) -> None:
        """Change the order and signs of the factors. The fitted moments stay as they are."""
        model, before = self.model, self.columns
        source, signs = symmetry.on_parameters(model, self.parameters)
        moved = {name: np.append(column, np.nan)[source] for name, column in before.items()}
        mirrored = {name: 0.0 - moved.get(other, np.nan) for name, other in _MIRRORED.items()}
        mirrored["p_positive"] += 1
        self.columns = {name: np.where(signs < 0, mirrored.get(name, v), v) for name, v in moved.items()}
        # A `:=` parameter that is more than negated is computed again. Only its method knows its new uncertainty.
        lost = [(position, p) for position, p in enumerate(self.parameters) if source[position] < 0]
        for name in {"estimate", "standardized"} & before.keys() if lost else ():
            values = model.with_definitions(self.on_model_rows(self.columns[name]))
            for position, parameter in lost:
                self.columns[name][position] = values[[p.key for p in model.parameters].index(parameter.key)]
        self.theta = None if self.theta is None else symmetry.on_theta(model, self.theta)
        self.symmetry = symmetry if self.symmetry is None else self.symmetry.then(symmetry)
        for name in ("estimates", "path", "draws", "convergence"):
            vars(self).pop(name, None)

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
        purpose = {name: value for name, value in self.diagnostics.items() if name == "intervals"}
        return pd.DataFrame(before | numbers | self.columns | after | purpose)

    @property
    def moments(self) -> Moments | None:
        """The fitted moments, by which the fit to the sample and to the population is measured."""
        if self.theta is None:
            return None
        return self.sample.memo.get(("moments", self.theta.tobytes())) or observed_moments(
            self.model.layout, self.theta
        )

    @cached_property
    def measures(self) -> Mapping[str, Any]:
        """Fit measures under lavaan's names, at `moments`, together with the diagnostics."""
        found: dict[str, Statistic] = {"ntotal": self.sample.n, "dropped": self.sample.dropped}
        if (moments := self.moments) and (fitted := self.fitted(moments)):
            found |= fit_measures(fitted)
        return found | self.diagnostics

    def fitted(self, moments: Moments) -> Fitted | None:
        """What the fit indices are computed from, given this fit's `moments`.

        A method that states no `logl` and `npar` gets those of its θ, in which a penalized 0 is no parameter.
        """
        if not {"logl", "npar"} <= self.diagnostics.keys() and self.theta is None:
            return None
        stated: Mapping[str, Any] = self.diagnostics
        logl = stated["logl"] if "logl" in stated else log_likelihood_at(self.sample, self.theta)
        npar = stated["npar"] if "npar" in stated else np.sum(~self.model.penalized | (self.theta != 0))
        scaling = float(stated.get("chisq.scaling.factor", 0)) or None
        return Fitted(self.sample, self.theta, moments, float(logl), float(npar), scaling)

    @property
    def indices(self) -> Mapping[str, FitIndex]:
        """How each fit index among the `measures` is titled and formatted."""
        return fit_indices() if "chisq" in self.measures else {}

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
        if self.symmetry is not None:
            values = self.model.with_definitions(self.symmetry.on_rows(values))
        # A `:=` parameter may be called lambda or bic.
        names = [f"{p.key}:=" if p.key in head else p.key for p in self.parameters if p.free]
        return pd.concat([pd.DataFrame(head), pd.DataFrame(values[:, free], columns=names)], axis=1)


@lru_cache(maxsize=16)
def _descriptions(parameters: tuple[Parameter, ...]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The columns on either side of the numbers. Converting their text takes pandas a quarter as long as an ML fit."""
    name, _, group, label, free, penalized = (pd.Series(column).array for column in zip(*parameters, strict=True))
    return {"parameter": name, "group": group, "penalized": penalized}, {"label": label, "free": free}
