"""Methods by name: ours, and those that plugins add."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any, dataclass_transform

from simstudy.methods.base import Method
from simstudy.sem.validation import InputError, build, schema, suggest

_FREQUENTIST = ("ml", "ridge", "lasso", "elastic_net", "adaptive_lasso", "scad", "mcp")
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
_MODULES = dict.fromkeys(_FREQUENTIST, "penalized.penalties") | {"ml": "penalized.ml"}
_MODULES |= dict.fromkeys(_BAYESIAN, "bayesian.shrinkage")
_METHODS: dict[str, type[Method]] = {}


@dataclass_transform(frozen_default=True, kw_only_default=True)
def register[M: Method](name: str) -> Callable[[type[M]], type[M]]:
    """A class decorator that makes the annotated attributes typed settings, and the method available by name."""

    def decorate(cls: type[M]) -> type[M]:
        if name in _MODULES and not cls.__module__.startswith("simstudy."):
            raise InputError(f"The method name '{name}' is taken. Choose another.")
        cls.name = name
        _METHODS[name] = decorated = schema(cls)
        return decorated

    return decorate


def method_names() -> list[str]:
    return list(dict.fromkeys([*_MODULES, *_METHODS]))


def method_class(name: str) -> type[Method]:
    if name in _MODULES:
        importlib.import_module(f"simstudy.methods.{_MODULES[name]}")
    if name not in _METHODS:
        raise InputError(f"Unknown method '{name}'. {suggest(name, method_names())}")
    return _METHODS[name]


def make_method(name: str, settings: Mapping[str, Any], where: str = "") -> Method:
    return build(method_class(name), settings, where)
