"""Methods by name: ours, those that plugins add, and the presets in conf/method."""

import importlib
from collections.abc import Callable, Mapping
from functools import cache
from importlib.resources import files
from typing import Any, dataclass_transform

lazy import yaml

from simstudy.discovery import module_names
from simstudy.errors import InputError, suggest
from simstudy.methods.base import Method
from simstudy.schema import schema

_BAYESIAN = (
    "bayes",
    "bayes_ridge",
    "bayes_lasso",
    "balasso",
    "horseshoe",
    "horseshoe_plus",
    "regularized_horseshoe",
    "spike_slab",
)
# Imported on first use, so that a lasso fit does not wait for NumPyro.
_MODULES = {"ml": "penalized.ml"}
_MODULES |= {name: f"penalized.penalties.{name}" for name in module_names("simstudy.methods", "penalized/penalties")}
_MODULES |= dict.fromkeys(_BAYESIAN, "bayesian.shrinkage")
_METHODS: dict[str, type[Method]] = {}


@dataclass_transform(frozen_default=True, kw_only_default=True)
def register[M: Method](name: str) -> Callable[[type[M]], type[M]]:
    """A class decorator that makes the annotated attributes typed settings, and the method available by name."""

    def decorate(cls: type[M]) -> type[M]:
        if not cls.__module__.startswith("simstudy.") and (name in _MODULES or name in presets()):
            raise InputError(f"The method name '{name}' is taken. Choose another.")
        cls.name = name
        _METHODS[name] = decorated = schema(cls)
        return decorated

    return decorate


def method_names() -> list[str]:
    return list(dict.fromkeys([*_MODULES, *_METHODS]))


@cache
def presets() -> Mapping[str, Mapping[str, Any]]:
    """The names that stand for a method with some settings. Each has `use`, which names the method."""
    paths = {path.name.removesuffix(".yaml"): path for path in files("simstudy.conf").joinpath("method").iterdir()}
    return frozendict(
        (name, frozendict(yaml.safe_load(path.read_bytes())))
        for name, path in paths.items()
        if path.name.endswith(".yaml") and name not in _MODULES
    )


def method_class(name: str) -> type[Method]:
    """The class of a method, or of the method behind a preset."""
    name = presets().get(name, {}).get("use", name)
    if name in _MODULES:
        importlib.import_module(f"simstudy.methods.{_MODULES[name]}")
    if name not in _METHODS:
        raise InputError(f"Unknown method '{name}'. {suggest(name, [*method_names(), *presets()])}")
    return _METHODS[name]


def make_method(name: str, settings: Mapping[str, Any], where: str = "") -> Method:
    """The method or preset with this name, built from `settings`, which override those of a preset."""
    preset = {key: value for key, value in presets().get(name, {}).items() if key != "use"}
    return method_class(name).from_settings(preset | dict(settings), where)
