"""A function that an R file registers with `simstudy_method`, as a Method."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from simstudy.errors import InputError, listing
from simstudy.methods.base import Fingerprint, Fit, Method
from simstudy.methods.external.answers import as_fit
from simstudy.methods.external.session import SESSION, RError, Session
from simstudy.methods.registry import register
from simstudy.schema import schema
from simstudy.sem.model.compiled import Model
from simstudy.sem.model.sample import Sample
from simstudy.sem.model.spelled_out import spelled_out

_SUPPLIED = ("data", "model", "penalized", "options")  # the arguments that are no settings


@schema
class RMethod(Method):
    """`described` is what `describe` in bridge.R says of the function, and `plugin` the file that defines it."""

    described: ClassVar[Mapping[str, Any]]
    plugin: ClassVar[Mapping[str, str]]
    arguments: str = "{}"  # the settings as JSON, since R's names need not be Python's

    @classmethod
    def setting_names(cls, given: Iterable[str] = ()) -> list[str]:
        declared = cls.described["arguments"]
        names = dict.fromkeys([*declared, *(given if "..." in declared else ())])
        return [name for name in names if name not in (*_SUPPLIED, "...")]

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any], where: str) -> Self:
        cls.check_settings(settings, where)
        return cls(arguments=json.dumps(dict(settings), sort_keys=True, default=np.ndarray.tolist))

    @classmethod
    def setting_defaults(cls) -> dict[str, Any]:
        """None of them is known here, since R computes a default when the function runs."""
        return {}

    @classmethod
    def fingerprint(cls) -> Fingerprint:
        own, folder = cls.described, Path(cls.plugin["path"]).parent
        versions = {f"R's {name}": version for name, version in zip(own["packages"], own["versions"], strict=True)}
        return Fingerprint(
            own["code"][0], {name: folder / name for name in own["files"]}, {"R": own["r"][0]} | versions
        )

    def stated_settings(self) -> dict[str, Any]:
        return json.loads(self.arguments)

    @property
    def rule(self) -> str:
        return self.described["rule"][0]

    def check(self, model: Model) -> None:
        if model.syntax.exploratory and (model.analysis.group_equal or model.analysis.rotation == "target"):
            raise InputError(f"{self.name} is in R, and cannot get an efa() block with group_equal or a target.")
        if absent := self.described["absent"]:
            raise InputError(f"{self.name} needs R packages that are not installed: {listing(absent)}.")
        defaults = dict(zip(self.described["arguments"], self.described["defaults"], strict=True))
        if lacking := [
            name for name in self.setting_names() if not defaults[name] and name not in self.stated_settings()
        ]:
            raise InputError(f"{self.name} has no default for these settings: {listing(lacking)}.")

    def warm_up(self) -> None:
        SESSION.ask("prepare", plugin=self.plugin, packages=self.described["packages"])

    def fit(self, sample: Sample, seed: int) -> Fit:
        sample.require_cases(f"The R method {self.name}")
        model = sample.model
        data = {"names": model.columns, "values": np.vstack(sample.groups).ravel(order="F")}
        if len(model.groups) > 1:
            data |= {"grouping": model.analysis.group, "groups": model.groups, "counts": sample.counts}
        supplied = {"data": data} | _model_arguments(model)
        arguments = {name: supplied[name] for name in _SUPPLIED if name in self.described["arguments"]}
        arguments |= self.stated_settings()
        answer = SESSION.ask("fit", plugin=self.plugin, name=self.name, seed=seed % 2**31, arguments=arguments)
        return as_fit(self, sample, answer)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker gets the file's text with the method, and starts R only when it has such a method to fit."""
        return _rebuild, (self.plugin["path"], self.plugin["text"], json.dumps(self.described), self.arguments)


def register_r_methods(path: str, text: str) -> None:
    """Run an R file's text, and register the methods that it defines."""
    session = Session()
    try:
        found = session.ask("describe", plugin=_plugin(path, text)).value
    except RError as error:
        raise InputError(f"The plugin {path} failed: {error}") from None
    finally:
        session.close()
    if not found:
        raise InputError(f"The plugin {path} registers nothing. Call simstudy_method(name, function) in it.")
    for described in found:
        if "data" not in described["arguments"]:
            raise InputError(f"In {path}, the function of {described['name'][0]} must be function(data, model, ...).")
        register(described["name"][0])(_method_class(path, text, json.dumps(described)))


def _plugin(path: str, text: str) -> dict[str, str]:
    return {"path": path, "text": text, "key": hashlib.sha256(f"{path}\n{text}".encode()).hexdigest()}


def _method_class(path: str, text: str, description: str) -> type[RMethod]:
    described = json.loads(description)
    members = {"plugin": _plugin(path, text), "described": described, "name": described["name"][0]}
    members |= {"formula": described["formula"][0] or f"an R function in {Path(path).name}"}
    return type(members["name"], (RMethod,), members | {"__module__": "_simstudy_plugin_r"})


@cache
def _rebuild(path: str, text: str, description: str, arguments: str) -> RMethod:
    return schema(_method_class(path, text, description))(arguments=arguments)


@lru_cache(maxsize=64)
def _model_arguments(model: Model) -> dict[str, Any]:
    """The model for R. `options` has the arguments of `lavaan::sem` that the syntax cannot express."""
    analysis = model.analysis
    options: dict[str, Any] = {"meanstructure": model.meanstructure, "fixed.x": bool(analysis.fixed_x)}
    options |= {"missing": "ml" if model.has_missing_values else "listwise", "estimator": model.estimator.upper()}
    if model.categories:
        options |= {"ordered": list(model.categories), "parameterization": analysis.parameterization}
        options["missing"] = "pairwise" if model.has_missing_values else "listwise"
        options["conditional.x"] = bool(model.predictors)
        options["estimator"] = {"dwls": "WLSMV", "uls": "ULSMV"}.get(model.estimator, options["estimator"])
    if model.syntax.exploratory:
        settings = {"rstarts": analysis.rotation_starts, "geomin.epsilon": analysis.geomin_epsilon}
        options |= {"rotation": analysis.rotation, "rotation.args": settings}
    options |= {"group": analysis.group} if len(model.groups) > 1 else {}
    return {
        "model": spelled_out(model),
        "penalized": [p.key for p in model.parameters if p.penalized],
        "options": options,
    }
