"""A checked study: every condition's population, and every method's model and true values in it."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from simstudy.errors import InputError, listing, suggest
from simstudy.methods.base import Method, refuse_inactive_settings
from simstudy.methods.registry import make_method, method_class
from simstudy.populations.contract import Draw, Population, Truth, check_sample_size
from simstudy.populations.registry import build_population, population_class, population_names
from simstudy.schema import build, check_keys, field_names
from simstudy.sem.model.compiled import Model, compile_model
from simstudy.sem.syntax.options import GROUP_COLUMN, Analysis
from simstudy.sem.syntax.statements import parse
from simstudy.study.canonical import canonical, defaults, describe, digest, without_defaults
from simstudy.study.plugins.dependencies import Dependencies
from simstudy.study.spec.conditions import Levels, expand_conditions, expand_grid
from simstudy.study.spec.config import MAX_FITS, Local, Precision, StudyFile, build_executor
from simstudy.study.spec.loader import StudySource, resolve
from simstudy.study.store.migrations import FORMAT

type Tracker = Callable[[type], Dependencies]


@dataclass(frozen=True, eq=False)
class Condition:
    """One combination of factor levels, and the population from which its samples are drawn."""

    levels: Levels
    population: Population
    blocks: dict[str, Any]  # the population and analysis, as the study file gives them here
    specification: dict[str, Any]  # all that decides its samples and analysis, stored under the key "meaning"
    sampling_hash: str  # a hash of the seed, the population's content and n, and of nothing else
    files: dict[str, str]  # the hash of each module and data file that a plugin population reads, by path

    def draw(self, replication: int) -> tuple[Draw, int]:
        """This replication's sample, and the seed that every method gets with it."""
        entropy = hashlib.sha256(f"{self.sampling_hash}:{replication}".encode()).digest()
        rng = np.random.Generator(np.random.PCG64(int.from_bytes(entropy[:16])))
        return self.population.draw(self.levels["n"], rng), int.from_bytes(entropy[16:20]) >> 1


@dataclass(frozen=True, eq=False)
class AnalysisModel:
    """An analysis model with its true values in one population. Methods that have the same one share samples."""

    analysis: Analysis
    groups: tuple[str, ...]
    incomplete: frozenset[str]
    truth: Truth
    shape: str  # the estimator and a hash of the matrices' layout, which decide what is compiled
    n_free: int  # free parameters

    def compile(self) -> Model:
        return compile_model(self.analysis, self.groups, self.incomplete)


@dataclass(frozen=True, eq=False)
class Cell:
    """One method in one condition."""

    condition: Condition
    label: str
    entry: str  # its key under `methods`, which the points of a grid share
    method: Method
    analysis_model: AnalysisModel
    specification: dict[str, Any]  # all that the method adds to the condition's, stored under the key "meaning"
    key: str  # stored in each of its rows. A folder that already holds the cell replaces it with its own
    files: dict[str, str]  # the hash of each module and data file that its plugins read, by path


@dataclass(frozen=True, eq=False)
class Study:
    """A checked design: its cells, and how often and where they are computed."""

    source: StudySource
    replications: int
    precision: Precision | None
    executor: Local
    cells: tuple[Cell, ...]

    @cached_property
    def conditions(self) -> dict[Condition, list[Cell]]:
        """The cells of each condition, in the study's order."""
        found: dict[Condition, list[Cell]] = {}
        for cell in self.cells:
            found.setdefault(cell.condition, []).append(cell)
        return found


def build_study(source: StudySource, only: Sequence[Levels] | None = None) -> Study:
    """Build a study's cells, checking all that can be checked without a fit. `only` replaces its conditions."""
    file = build(StudyFile, source.config)
    executor = build_executor(file.executor)
    precision = None if file.precision is None else build(Precision, file.precision, "precision")
    grid = expand_conditions(source.config) if only is None else only
    cells: list[Cell] = []
    track = cache(Dependencies)
    for levels in grid:
        with _naming_the_condition(levels if len(grid) > 1 else None, first=not cells):
            found = _build_cells(file.seed, levels, resolve(source.config, levels), track)
        if (fits := len(grid) * len(found) * file.replications) > MAX_FITS:
            raise InputError(f"The study plans {fits:,} fits, and the limit is {MAX_FITS:,}.")
        cells += found
    _check_rules(cells)
    for entry in dict.fromkeys(cell.entry for cell in cells) if only is None else ():
        with _prefixed(f"methods.{entry}"):
            refuse_inactive_settings(cell.method for cell in cells if cell.entry == entry)
    return Study(source, file.replications, precision, executor, tuple(cells))


@contextmanager
def _naming_the_condition(levels: Levels | None, first: bool) -> Iterator[None]:
    """Prefix an `InputError` with the condition in which it arose, unless `levels` is None."""
    try:
        yield
    except InputError as error:
        if levels is None or (first and str(error).startswith("Unknown ")):  # no fault of this condition
            raise
        raise InputError(f"In the condition {describe(levels)}: {error}") from None


def _build_cells(seed: int, levels: Levels, blocks: Mapping[str, Any], track: Tracker) -> list[Cell]:
    """The cells of one condition: one for each method, or for each point of a method's grid."""
    if (name := blocks["population"].get("use")) in population_names():
        track(population_class(name))
    population = build_population(blocks["population"])
    check_sample_size(levels["n"], population)
    check_keys(blocks["analysis"], field_names(Analysis), "analysis")
    grouping = {"group": GROUP_COLUMN} if len(population.groups) > 1 else {}
    shared = {**grouping, **population.analysis, **blocks["analysis"]}
    sampling = canonical({"seed": seed, "population": population.content(), "n": levels["n"]})
    specification = sampling | {"analysis": _analysis_specification(build(Analysis, shared, "analysis"))}
    if (plugin := track(type(population))).code:
        specification |= {"population_code": plugin.code, "population_uses": plugin.uses(population)}
    stated = {"population": blocks["population"], "analysis": canonical(shared)}
    condition = Condition(levels, population, stated, specification, digest(sampling), plugin.files(population))
    analysis_models: dict[Analysis, AnalysisModel] = {}
    cells: list[Cell] = []
    for entry, block in blocks["methods"].items():
        cells += _method_cells(condition, entry, block, shared, analysis_models, track)
    labels = [cell.label for cell in cells]
    if len(set(labels)) < len(labels):
        raise InputError(f"Two methods have the label '{max(labels, key=labels.count)}'.")
    return cells


def _method_cells(
    condition: Condition,
    entry: str,
    block: dict[str, Any],
    shared: dict[str, Any],
    analysis_models: dict[Analysis, AnalysisModel],
    track: Tracker,
) -> Iterator[Cell]:
    """The cells of one entry of `methods` in one condition. A new analysis model is added to `analysis_models`."""
    where, settings = f"methods.{entry}", dict(block)
    use, own = settings.pop("use"), settings.pop("analysis", None) or {}
    cls = method_class(use)
    plugin = track(cls)
    check_keys(settings, [*field_names(cls), "use", "analysis"], where)
    check_keys(own, field_names(Analysis), f"{where}.analysis")
    analysis = build(Analysis, shared | own, f"{where}.analysis")
    if analysis not in analysis_models:
        with _prefixed(f"{where}.analysis" if own else "analysis"):
            analysis_models[analysis] = _build_analysis_model(analysis, condition.population)
    analysis_model, options = analysis_models[analysis], without_defaults(condition.specification["analysis"], Analysis)
    context = digest([FORMAT, condition.levels, condition.specification | {"analysis": options}])
    changed = {
        k: v for k, v in _analysis_specification(analysis).items() if v != condition.specification["analysis"][k]
    }
    usual = defaults(cls)
    for label, point in expand_grid(entry, cls, settings).items():
        method = make_method(use, point, where)
        with _prefixed(f"methods.{label}"):
            method.check(analysis_model.compile())
        # A setting that only other points of the grid use says nothing about this one's fits.
        inactive = {name: usual[name] for name in method.inactive_settings()}
        specification = {"use": use, "settings": canonical(method) | inactive, "analysis": changed}
        specification |= {"code": plugin.code, "uses": plugin.uses(method)}
        key = digest([context, label, specification | {"settings": without_defaults(specification["settings"], cls)}])
        yield Cell(
            condition, label, entry, method, analysis_model, specification, key, condition.files | plugin.files(method)
        )


@contextmanager
def _prefixed(where: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def _build_analysis_model(analysis: Analysis, population: Population) -> AnalysisModel:
    if analysis.group is not None and (analysis.group != GROUP_COLUMN or len(population.groups) == 1):
        raise InputError("'group' can only be the column 'group', of a population that has several groups.")
    groups = population.groups if analysis.group else ("",)
    model = compile_model(analysis, groups, population.incomplete)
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
        truth,
        f"{analysis.estimator} {model.layout.digest}",
        len(model.coordinates),
    )


def _analysis_specification(analysis: Analysis) -> dict[str, Any]:
    """The canonical analysis options, with the model as a list of statements free of spacing and comments."""
    with _prefixed("analysis"):
        syntax = parse(analysis.model)
    terms = [" ".join([t.entry.name, describe(canonical(dict(sorted(t.modifiers.items()))))]) for t in syntax.terms]
    definitions = [f"{name} := {_spelled(value)}" for name, value in syntax.definitions]
    constraints = [f"{_spelled(left)} == {_spelled(right)}" for left, right in syntax.constraints]
    return canonical(analysis) | {"model": [line.strip() for line in terms + definitions + constraints]}


def _spelled(node: Any) -> str:
    return str(node) if isinstance(node, str) else f"{node.data}({', '.join(map(_spelled, node.children))})"


def _check_rules(cells: Sequence[Cell]) -> None:
    """Refuse a method whose selection rule differs between conditions."""
    rules: dict[str, str] = {}
    for cell in cells:
        if rules.setdefault(cell.label, cell.method.rule) != cell.method.rule:
            raise InputError(f"'{cell.label}' would select by different rules in different conditions. Use a grid.")
