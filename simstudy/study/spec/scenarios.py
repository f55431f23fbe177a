"""From a condition as the study file states it to what one replication is drawn from and analysed with."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from simstudy.errors import InputError, listing, prefixed, suggest
from simstudy.populations.contract import Draw, Population, Truth
from simstudy.populations.registry import build_population, population_class, population_names
from simstudy.schema import build, check_keys, field_names
from simstudy.sem.model.compiled import Model, compile_model
from simstudy.sem.syntax.options import GROUP_COLUMN, Analysis
from simstudy.sem.syntax.ordered import Categories, ordered_variables
from simstudy.sem.syntax.statements import parse
from simstudy.study.canonical import canonical, describe, digest
from simstudy.study.spec.conditions import Levels, check_sample_size
from simstudy.study.spec.config import BLOCKS
from simstudy.study.spec.draws import column_name, drawn_places, with_draws
from simstudy.study.spec.loader import resolve
from simstudy.study.spec.references import references
lazy from simstudy.study.spec.real_data import read_population

_TRIALS, _MAX_TRIALS = 5, 100  # the draws that are checked before any fit. A list gets one for each of its values


@dataclass(frozen=True, eq=False)
class AnalysisModel:
    """An analysis model with its true values in one population. Methods that have the same one share samples."""

    analysis: Analysis
    groups: tuple[str, ...]
    incomplete: frozenset[str]
    categories: Categories
    estimator: str
    truth: Truth
    shape: str  # the estimator and a hash of the matrices' layout, which decide what is compiled
    n_free: int  # free parameters

    def compile(self) -> Model:
        return compile_model(self.analysis, self.groups, self.incomplete, self.categories)


@dataclass(frozen=True, eq=False)
class Scenario:
    """A population, a sample size and each method's analysis. A condition without draws has just one."""

    seed: int
    n: int
    population: Population
    blocks: Mapping[str, Any]  # the population, analysis and methods, with references resolved and draws made
    drawn: Mapping[str, Any]  # the drawn values, by the name of their column
    _models: dict[Analysis, AnalysisModel] = field(default_factory=dict)

    @cached_property
    def sampling(self) -> dict[str, Any]:
        """All that decides the samples."""
        return canonical({"seed": self.seed, "population": self.population.content(), "n": self.n})

    @cached_property
    def sampling_hash(self) -> str:
        return digest(self.sampling)

    def draw(self, replication: int, purpose: str = "") -> tuple[Draw, int]:
        """This replication's sample and the seed that every method gets with it, or another for a `purpose`."""
        entropy = hashlib.sha256(f"{self.sampling_hash}:{replication}{purpose}".encode()).digest()
        rng = np.random.Generator(np.random.PCG64(int.from_bytes(entropy[:16])))
        return self.population.draw(self.n, rng), int.from_bytes(entropy[16:20]) >> 1

    @property
    def methods(self) -> Mapping[str, Any]:
        return self.blocks["methods"]

    def method_settings(self, entry: str) -> dict[str, Any]:
        return {key: value for key, value in self.methods[entry].items() if key != "analysis"}

    @cached_property
    def shared_options(self) -> dict[str, Any]:
        """The study's `analysis` block over the population's defaults."""
        grouping = {"group": GROUP_COLUMN} if len(self.population.groups) > 1 else {}
        return {**grouping, **self.population.analysis, **self.blocks["analysis"]}

    @cached_property
    def shared_analysis(self) -> Analysis:
        return build(Analysis, self.shared_options, "analysis")

    def analysis(self, entry: str) -> Analysis:
        own = self.methods[entry].get("analysis")
        return build(Analysis, self.shared_options | own, f"methods.{entry}.analysis") if own else self.shared_analysis

    def analysis_model(self, entry: str) -> AnalysisModel:
        if (analysis := self.analysis(entry)) not in self._models:
            with prefixed("analysis" if analysis is self.shared_analysis else f"methods.{entry}.analysis"):
                self._models[analysis] = _build_analysis_model(analysis, self.population)
        return self._models[analysis]

    def naming_the_draws(self) -> AbstractContextManager[None]:
        return _naming(self.drawn)


@dataclass(frozen=True, eq=False)
class Blueprint:
    """A condition before its draws are made and its references resolved."""

    seed: int
    config: Mapping[str, Any]  # the population, analysis and methods
    levels: Levels
    folder: Path  # from which a data file's path starts
    plugins: Mapping[str, type]  # the plugin populations by name, since a worker knows none that a script defined

    @classmethod
    def of(cls, config: Mapping[str, Any], levels: Levels, folder: Path, track: Callable[[type], Any]) -> Blueprint:
        blocks = {key: config.get(key, {}) for key in BLOCKS}
        for place, _ in drawn_places(blocks):
            if place[0] != "population" or len(place) == 1:
                raise InputError(
                    f"'{'.'.join(map(str, place))}' cannot be drawn there. Make it a factor under 'conditions', and "
                    "refer to that."
                )
            for key, _ in references(blocks):
                if all(
                    a == str(b) for a, b in zip(key.replace("[", ".").replace("]", "").split("."), place, strict=False)
                ):
                    raise InputError(
                        f"${{{key}}} is drawn, and would be drawn again. Make it a factor under 'conditions'."
                    )
        classes = {name: population_class(name) for name in population_names()}
        plugins = {
            name: own for name, own in classes.items() if issubclass(own, Population) and name in str([blocks, levels])
        }
        for own in plugins.values():
            track(own)  # before it is used, which may fill a cache among its values
        return cls(config["seed"], blocks, levels, folder, plugins)

    def scenario(self, replication: int, turn: int | None = None) -> Scenario:
        """The scenario of a replication. With a `turn`, lists are not drawn from, but give their values in order."""
        drawn: dict[str, Any] = {}
        levels = with_draws(self.levels, ("conditions",), (self.seed, replication), turn, drawn)
        with _naming(drawn):
            blocks = resolve(self.config, levels)
        blocks["population"] = with_draws(blocks["population"], ("population",), (self.seed, replication), turn, drawn)
        with _naming(drawn):
            check_sample_size(levels["n"])
            check_keys(blocks["analysis"], field_names(Analysis), "analysis")
            for entry, block in blocks["methods"].items():
                check_keys(block.get("analysis") or {}, field_names(Analysis), f"methods.{entry}.analysis")
            population = self._population(blocks)
            population.check_size(levels["n"])
        return Scenario(self.seed, levels["n"], population, blocks, drawn)

    def trials(self) -> Iterator[Scenario]:
        """Some scenarios to check, among which each value of a list appears."""
        lists = [len(own["draw"]) for own in self.draws().values() if isinstance(own["draw"], list)]
        return (self.scenario(turn + 1, turn) for turn in range(min(max([_TRIALS, *lists]), _MAX_TRIALS)))

    def draws(self) -> dict[str, Any]:
        """How each drawn value is specified, by the name of its column."""
        places = drawn_places({"conditions": self.levels, "population": self.config["population"]})
        return canonical({column_name(place): own for place, own in places})

    def stated(self, first: Scenario) -> dict[str, Any]:
        """The population and analysis for a report. Where values are drawn, the references to them are kept."""
        if first.drawn:
            return canonical(
                {"population": self.config["population"], "analysis": first.shared_options | self.config["analysis"]}
            )
        return {"population": first.blocks["population"], "analysis": canonical(first.shared_options)}

    def _population(self, blocks: Mapping[str, Any]) -> Population:
        block = blocks["population"]
        if isinstance(block, Mapping) and isinstance(name := block.get("use"), str) and name in self.plugins:
            return build(self.plugins[name], {key: value for key, value in block.items() if key != "use"}, "population")
        if not isinstance(block, Mapping) or "data" not in block:
            return build_population(block)
        shared = {"analysis": blocks["analysis"]}
        own = {f"methods.{entry}.analysis": item.get("analysis") or {} for entry, item in blocks["methods"].items()}
        names: set[str] = set()
        for where, options in (shared | own).items():
            text = build(Analysis, blocks["analysis"] | options, where).model
            with prefixed(where):
                names.update(parse(text).observed)
        return read_population(block, self.folder, names)


def _naming(drawn: Mapping[str, Any]) -> AbstractContextManager[None]:
    return prefixed(f"With {describe(drawn)[:300]}") if drawn else nullcontext()


def _build_analysis_model(analysis: Analysis, population: Population) -> AnalysisModel:
    if analysis.group is not None and (analysis.group != GROUP_COLUMN or len(population.groups) == 1):
        raise InputError("'group' can only be the column 'group', of a population that has several groups.")
    groups = population.groups if analysis.group else ("",)
    ordered = ordered_variables(analysis, population.variables)
    categories = {name: population.categories(name) for name in ordered if name in population.variables}
    if continuous := [name for name, codes in categories.items() if not codes]:
        raise InputError(
            f"These are ordered in the analysis, and continuous in the population: {listing(continuous)}. "
            "Cut them with 'likert', or name only the others in 'ordered'."
        )
    model = compile_model(analysis, groups, population.incomplete, categories)
    if absent := [name for name in model.columns if name not in population.variables]:
        raise InputError(
            f"The model uses variables that the population lacks: {listing(absent)}. "
            f"{suggest(absent[0], population.variables)}"
        )
    truth = population.truth(model)
    return AnalysisModel(
        analysis,
        groups,
        population.incomplete,
        model.categories,
        model.estimator,
        truth,
        f"{model.estimator} {model.layout.digest}",
        len(model.coordinates),
    )
