"""Fit one model to one data set, and draw one sample from a population."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from simstudy.errors import InputError
from simstudy.io.options import Reading
from simstudy.io.samples import prepare
from simstudy.methods.base import Fit, refuse_inactive_settings
from simstudy.methods.registry import make_method, method_class
from simstudy.populations.fitted import population_block
from simstudy.schema import Count, Natural, build, check_keys, field_names, schema
from simstudy.sem.syntax.options import GROUP_COLUMN, Analysis
from simstudy.sem.syntax.typography import as_typed
lazy from simstudy.populations.registry import build_population  # fitting does not wait for SciPy

_MODEL_OPTIONS = [name for name in field_names(Analysis) if name != "model"]
_READING_OPTIONS = field_names(Reading)


@schema
class _Chance:
    seed: Natural
    n: Count = 1


def fit(
    model: str, data: Any, method: str = "ml", penalize: str | Sequence[str] = (), seed: int = 0, **options: Any
) -> Fit:
    """Fit a model in lavaan syntax to a data frame, or to the file at a path.

    `method` names a method or a preset. `options` are lavaan's model options (`std_lv`, `group`, ...), options for
    reading the data (`missing_values`, or `sample_nobs` for a covariance matrix), and the method's own settings.
    """
    return fit_each(model, data, [method], {"penalize": penalize, "seed": seed, **options})[method]


def fit_each(model: str, data: Any, methods: Sequence[str], options: Mapping[str, Any]) -> dict[str, Fit]:
    """Fit several methods to one sample. A setting goes to those that have it, or sits under one method's name."""
    common = ["seed", *_MODEL_OPTIONS, *_READING_OPTIONS, *methods]
    fields = {name: method_class(name).setting_names(key for key in options if key not in common) for name in methods}
    check_keys(options, [*common, *(key for keys in fields.values() for key in keys)])

    def pick(keys: Sequence[str]) -> dict[str, Any]:
        return {key: value for key, value in options.items() if key in keys}

    chosen = {}
    for name, keys in fields.items():
        method_class(name).check_settings(own := options.get(name, {}), name)
        chosen[name] = make_method(name, pick(keys) | dict(own))
    refuse_inactive_settings(chosen.values())
    seed = build(_Chance, {"seed": options.get("seed", 0)}).seed
    analysis = build(Analysis, {"model": model, **pick(_MODEL_OPTIONS)})
    sample = prepare(analysis, data, build(Reading, pick(_READING_OPTIONS)))
    for method in chosen.values():
        method.check(sample.model)
    return {name: method.fit(sample, seed) for name, method in chosen.items()}


def simulate(
    population: str | Mapping[str, Any] | Fit, n: int, seed: int | None = None, **settings: Any
) -> pd.DataFrame:
    """n cases from lavaan syntax with values, a family's name, a study's `population` block, or a fitted model.

    `settings` are the keys of that block, such as `standardized=True`. Without a seed, each call draws afresh.
    """
    if isinstance(population, Fit):
        population = as_population(population)
    elif not isinstance(population, Mapping):
        population = {"model" if "~" in as_typed(str(population)) else "use": population}
    chance = build(_Chance, {"seed": 0 if seed is None else seed, "n": n})
    built = build_population({**population, **settings}, "")
    columns, membership = built.draw(chance.n, np.random.default_rng(None if seed is None else chance.seed))
    frame = pd.DataFrame(columns)
    return frame if membership is None else frame.assign(**{GROUP_COLUMN: np.array(built.groups)[membership]})


def as_population(fitted: Fit) -> dict[str, Any]:
    """A study's `population` block whose true values are the fit's estimates."""
    if fitted.theta is None or fitted.status != "ok":
        raise InputError(f"This fit has no estimates that can serve as a population. Its status is '{fitted.status}'.")
    return population_block(fitted.sample, fitted.theta)
