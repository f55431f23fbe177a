"""From a `population` block to a Population: lavaan syntax, one of our families, or a plugin's class."""

from collections.abc import Callable, Mapping
from functools import cache
from importlib.resources import files
from typing import Any

import yaml

from simstudy.errors import InputError, suggest
from simstudy.populations.contract import Population, with_checks
from simstudy.populations.distortions.likert import Likert
from simstudy.populations.distortions.missingness import Missing
from simstudy.populations.families.base import Family
from simstudy.populations.families.factor_models import Cfa, Efa, Invariance
from simstudy.populations.families.path_models import Growth, Mediation, Mimic, Regression
from simstudy.populations.settings import Settings
from simstudy.populations.structural import StructuralPopulation
from simstudy.populations.values import count_groups, read_values
from simstudy.schema import build, check_keys, field_names, schema
from simstudy.sem.syntax.options import GROUP_COLUMN
from simstudy.sem.syntax.statements import parse

_FAMILIES: dict[str, type[Family]] = {
    family.__name__.lower(): family for family in (Cfa, Efa, Mimic, Growth, Mediation, Regression, Invariance)
}
_PLUGINS: dict[str, type[Population]] = {}


@schema
class _Written(Settings):
    model: str


def register_population[P: Population](name: str) -> Callable[[type[P]], type[P]]:
    """A class decorator that makes the annotated attributes typed settings, and the class available to `use`."""

    def decorate(cls: type[P]) -> type[P]:
        if name in _FAMILIES:
            raise InputError(f"The population name '{name}' is taken. Choose another.")
        if not issubclass(cls, Population) or cls.__abstractmethods__:
            raise InputError(f"The population '{name}' must subclass simstudy.Population, with variables and draw.")
        cls.name = name
        cls.draw = with_checks(cls.draw)  # type: ignore[method-assign]
        _PLUGINS[name] = decorated = schema(cls)
        return decorated

    return decorate


def population_names() -> list[str]:
    return [*_FAMILIES, *_PLUGINS]


def population_class(name: str) -> type[Family] | type[Population]:
    return _FAMILIES.get(name) or _PLUGINS[name]


@cache
def family_defaults(name: str) -> Mapping[str, Any]:
    return frozendict(yaml.safe_load(files("simstudy.conf").joinpath("population", f"{name}.yaml").read_text()))


def build_population(config: Mapping[str, Any], where: str = "population") -> Population:
    if not isinstance(config, Mapping) or (config.get("use") is None and config.get("model") is None):
        check_keys(config, ["use", *field_names(_Written)], where)
        raise InputError(
            "A population needs 'model', lavaan syntax with values, or 'use', a family's name, or in a study 'data'."
        )
    name, given = config.get("use"), {key: value for key, value in config.items() if key != "use"}
    if name is None:
        written = build(_Written, _with_blocks(given, where), where)
        values = read_values(written.model, len(written.group_names(count_groups(written.model))))
        return StructuralPopulation(values, parse(written.model).latent, written, {})
    if name not in population_names():
        raise InputError(f"Unknown population '{name}'. {suggest(str(name), population_names())}")
    if name in _PLUGINS:
        return build(_PLUGINS[name], given, where)
    family = build(_FAMILIES[name], _with_blocks(_with_defaults(name, given), where), where)
    values = [family.values(group) for group in range(len(family.group_names()))]
    analysis = ({"group": GROUP_COLUMN} if len(values) > 1 else {}) | family.analysis()
    return StructuralPopulation(values, family.latent, family, analysis)


def _with_defaults(name: str, given: dict[str, Any]) -> dict[str, Any]:
    """A family's settings, with the defaults of those that are not given.

    A default gives way to the setting that replaces it: variances to `standardized`, and `waves` to `times`.
    """
    defaults = dict(family_defaults(name))
    if given.get("standardized") is True:
        defaults |= {key: None for key in defaults if key.endswith("_variance")}
    if given.get("times"):
        defaults |= {key: None for key in defaults if key == "waves"}
    return defaults | given


def _with_blocks(settings: dict[str, Any], where: str) -> dict[str, Any]:
    """The settings with `likert` and `missing` built first, so that an error can name a key inside them."""
    blocks = {key: cls for key, cls in (("likert", Likert), ("missing", Missing)) if settings.get(key) is not None}
    return settings | {key: build(cls, settings[key], f"{where}.{key}".lstrip(".")) for key, cls in blocks.items()}
