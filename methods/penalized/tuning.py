"""The contract of a tuning rule, which selects a model from a path. The rules themselves are in `rules`."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import ClassVar, NamedTuple, dataclass_transform

import numpy as np

from simstudy.discovery import import_modules
from simstudy.methods.penalized.path import Path
from simstudy.schema import schema
from simstudy.sem.model.sample import Sample


class Search(NamedTuple):
    """What a rule can look at. Each array of `criteria` has a value for each λ."""

    path: Path
    criteria: Mapping[str, np.ndarray]  # aic, bic and ebic
    on: Callable[[Sample], Path]  # the path of the same penalty and λ on a part of the sample
    seed: int


class Selection(NamedTuple):
    """A rule's answer: a point of the path, a set of coordinates to refit, or neither if it has found nothing."""

    point: int | None = None
    coordinates: np.ndarray | None = None
    usable: np.ndarray | None = None  # the points among which it chose
    scores: Mapping[str, np.ndarray] = frozendict()  # further columns of `fit.path`
    columns: Mapping[str, np.ndarray] = frozendict()  # further columns of `fit.estimates`
    diagnostics: Mapping[str, float] = frozendict()
    failure: str = ""  # why it has found nothing, if the path is not the reason


class TuningRule(ABC):
    """Its annotated attributes become settings of every penalty, which only this rule uses."""

    names: ClassVar[tuple[str, ...]]  # the values of `criterion` that it serves
    selects_sets: ClassVar[bool] = False  # whether it answers with coordinates, which needs exact zeros

    @abstractmethod
    def select(self, criterion: str, search: Search) -> Selection: ...


_RULES: dict[str, type[TuningRule]] = {}


@dataclass_transform(frozen_default=True, kw_only_default=True)
def tuning_rule[R: TuningRule](*names: str) -> Callable[[type[R]], type[R]]:
    """A class decorator that makes the rule available as these values of `criterion`."""

    def decorate(cls: type[R]) -> type[R]:
        cls.names = names
        _RULES.update(dict.fromkeys(names, decorated := schema(cls)))
        return decorated

    return decorate


def tuning_rules() -> dict[str, type[TuningRule]]:
    import_modules("simstudy.methods.penalized.rules")
    return _RULES


def rule_settings() -> type:
    """A schema with the settings of all the rules."""
    fields = {field.name: field for rule in tuning_rules().values() for field in dataclasses.fields(rule)}  # type: ignore[arg-type]
    namespace = {name: field.default for name, field in fields.items()}
    annotations = {name: field.type for name, field in fields.items()}
    return schema(type("RuleSettings", (), namespace | {"__annotations__": annotations, "__module__": __name__}))


def lowest(path: Path, score: np.ndarray, allowance: np.ndarray | None = None) -> Selection:
    """The usable point with the lowest score, or with the largest λ whose score is within that point's `allowance`.

    With several blocks, that is the one with the fewest parameters.
    """
    # Zeros can leave an unpenalized parameter unidentified. Passing over such a point would bias the selection.
    undecided = (path.involved & path.sample.model.penalized_or_fused).any(axis=1)
    if not (usable := path.points.converged & ~undecided & np.isfinite(score)).any():
        return Selection()
    # Of values that differ only by the solver's tolerance, the largest λ wins.
    best = np.argmax(usable & (score <= score[usable].min() + 1e-7))
    if allowance is not None:
        near = usable & (score <= score[best] + allowance[best] + 1e-7)
        best = np.argmax(near) if path.lambdas.ndim == 1 else np.argmin(np.where(near, path.npar, np.inf))
    return Selection(int(best), usable=usable)
