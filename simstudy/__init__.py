"""Simulation studies of penalties and shrinkage priors in structural equation models."""

import importlib
from typing import Any

# Loaded on first use, so that `simstudy --help` and reading results never import JAX.
_PUBLIC = {
    "fit": "api",
    "simulate": "api",
    "run": "study.runner",
    "load": "study.reading",
    "holzinger_swineford": "data.examples",
    "InputError": "sem.validation",
    "Fit": "methods.base",
    "Method": "methods.base",
    "register": "methods.registry",
    "Penalty": "methods.penalized.method",
    "ShrinkagePrior": "methods.bayesian.method",
    "NumPyroMethod": "methods.bayesian.custom",
    "prior_scale": "methods.scales",
    "penalty_strength": "methods.scales",
    "Population": "data.population",
    "Draw": "data.population",
    "DataWarning": "data.reading",
    "as_population": "api",
    "register_population": "data.registry",
}
__all__ = list(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'simstudy' has no attribute '{name}'")
    return getattr(importlib.import_module(f"simstudy.{_PUBLIC[name]}"), name)


def __dir__() -> list[str]:
    return __all__
