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
from simstudy.study.spec.loader import Source, resolve
from simstudy.study.store.migrations import FORMAT

type Tracker = Callable[[type], Dependencies]


@dataclass(frozen=True, eq=False)
class Condition:
    levels: Levels
    population: Population
    blocks: dict[str, Any]  # the population and analysis, as the study file gives them here
    meaning: dict[str, Any]
    stream: str  # a hash of the seed, the population's content and n, and of nothing else
    files: dict[str, str]

    def draw(self, replication: int) -> tuple[Draw, int]:
        """A sample, and the seed that every method gets with it."""
        entropy = hashlib.sha256(f"{self.stream}:{replication}".encode()).digest()
        rng = np.random.Generator(np.random.PCG64(int.from_bytes(entropy[:16])))
        return self.population.draw(self.levels["n"], rng), int.from_bytes(entropy[16:20]) >> 1


@dataclass(frozen=True, eq=False)
class Target:
    """An analysis model in one population. Methods that have the same one share their samples."""

    analysis: Analysis
    groups: tuple[str, ...]
    incomplete: frozenset[str]
    truth: Truth
    shape: str
    size: int  # free parameters

    def model(self) -> Model:
        return compile_model(self.analysis, self.groups, self.incomplete)


@dataclass(frozen=True, eq=False)
class Cell:
    """One method in one condition."""

    condition: Condition
    label: str
    entry: str  # its key under `methods`, which the points of a grid share
    method: Method
    target: Target
    meaning: dict[str, Any]
    key: str  # stored in each of its rows. A folder that already holds the cell replaces it with its own
    files: dict[str, str]  # the hash of each module and data file that its plugins read, by path


@dataclass(frozen=True, eq=False)
class Study:
    source: Source
    replications: int
    precision: Precision | None
    executor: Local
    cells: tuple[Cell, ...]

    @cached_property
    def conditions(self) -> dict[Condition, list[Cell]]:
        found: dict[Condition, list[Cell]] = {}
        for cell in self.cells:
            found.setdefault(cell.condition, []).append(cell)
        return found


def build_study(source: Source, only: Sequence[Levels] | None = None) -> Study:
    """Check everything that can be checked without a fit. `only` replaces the study's conditions."""
    file = build(StudyFile, source.config)
    executor = build_executor(file.executor)
    precision = None if file.precision is None else build(Precision, file.precision, "precision")
    grid = expand_conditions(source.config) if only is None else only
    cells: list[Cell] = []
    track = cache(Dependencies)
    for levels in grid:
        with _naming(levels if len(grid) > 1 else None, first=not cells):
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
def _naming(levels: Levels | None, first: bool) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if levels is None or (first and str(error).startswith("Unknown ")):  # no fault of this condition
            raise
        raise InputError(f"In the condition {describe(levels)}: {error}") from None


def _build_cells(seed: int, levels: Levels, blocks: Mapping[str, Any], track: Tracker) -> list[Cell]:
    if (name := blocks["population"].get("use")) in population_names():
        track(population_class(name))
    population = build_population(blocks["population"])
    check_sample_size(levels["n"], population)
    check_keys(blocks["analysis"], field_names(Analysis), "analysis")
    grouping = {"group": GROUP_COLUMN} if len(population.groups) > 1 else {}
    shared = {**grouping, **population.analysis, **blocks["analysis"]}
    sampling = canonical({"seed": seed, "population": population.content(), "n": levels["n"]})
    meaning = sampling | {"analysis": _analysis_meaning(build(Analysis, shared, "analysis"))}
    if (plugin := track(type(population))).code:
        meaning |= {"population_code": plugin.code, "population_uses": plugin.uses(population)}
    stated = {"population": blocks["population"], "analysis": canonical(shared)}
    condition = Condition(levels, population, stated, meaning, digest(sampling), plugin.files(population))
    targets: dict[Analysis, Target] = {}
    cells: list[Cell] = []
    for entry, block in blocks["methods"].items():
        cells += _method_cells(condition, entry, block, shared, targets, track)
    labels = [cell.label for cell in cells]
    if len(set(labels)) < len(labels):
        raise InputError(f"Two methods have the label '{max(labels, key=labels.count)}'.")
    return cells


def _method_cells(
    condition: Condition,
    entry: str,
    block: dict[str, Any],
    shared: dict[str, Any],
    targets: dict[Analysis, Target],
    track: Tracker,
) -> Iterator[Cell]:
    where, settings = f"methods.{entry}", dict(block)
    use, own = settings.pop("use"), settings.pop("analysis", None) or {}
    cls = method_class(use)
    plugin = track(cls)
    check_keys(settings, [*field_names(cls), "use", "analysis"], where)
    check_keys(own, field_names(Analysis), f"{where}.analysis")
    analysis = build(Analysis, shared | own, f"{where}.analysis")
    if analysis not in targets:
        with _prefixed(f"{where}.analysis" if own else "analysis"):
            targets[analysis] = _build_target(analysis, condition.population)
    target, options = targets[analysis], without_defaults(condition.meaning["analysis"], Analysis)
    context = digest([FORMAT, condition.levels, condition.meaning | {"analysis": options}])
    changed = {k: v for k, v in _analysis_meaning(analysis).items() if v != condition.meaning["analysis"][k]}
    usual = defaults(cls)
    for label, point in expand_grid(entry, cls, settings).items():
        method = make_method(use, point, where)
        with _prefixed(f"methods.{label}"):
            method.check(target.model())
        # A setting that only other points of the grid use says nothing about this one's fits.
        inactive = {name: usual[name] for name in method.inactive_settings()}
        meaning = {"use": use, "settings": canonical(method) | inactive, "analysis": changed}
        meaning |= {"code": plugin.code, "uses": plugin.uses(method)}
        key = digest([context, label, meaning | {"settings": without_defaults(meaning["settings"], cls)}])
        yield Cell(condition, label, entry, method, target, meaning, key, condition.files | plugin.files(method))


@contextmanager
def _prefixed(where: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def _build_target(analysis: Analysis, population: Population) -> Target:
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
    return Target(
        analysis,
        groups,
        population.incomplete,
        truth,
        f"{analysis.estimator} {model.layout.digest}",
        len(model.coordinates),
    )


def _analysis_meaning(analysis: Analysis) -> dict[str, Any]:
    """The options, and the model without its spacing and comments."""
    with _prefixed("analysis"):
        syntax = parse(analysis.model)
    terms = [" ".join([t.entry.name, describe(canonical(dict(sorted(t.modifiers.items()))))]) for t in syntax.terms]
    definitions = [f"{name} := {_spelled(value)}" for name, value in syntax.definitions]
    constraints = [f"{_spelled(left)} == {_spelled(right)}" for left, right in syntax.constraints]
    return canonical(analysis) | {"model": [line.strip() for line in terms + definitions + constraints]}


def _spelled(node: Any) -> str:
    return str(node) if isinstance(node, str) else f"{node.data}({', '.join(map(_spelled, node.children))})"


def _check_rules(cells: Sequence[Cell]) -> None:
    rules: dict[str, str] = {}
    for cell in cells:
        if rules.setdefault(cell.label, cell.method.rule) != cell.method.rule:
            raise InputError(f"'{cell.label}' would select by different rules in different conditions. Use a grid.")
