"""Build a study from its file, checking all that can be checked without a fit."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from simstudy.analysis.measures.rules import parse_rule
from simstudy.errors import InputError, prefixed
from simstudy.methods.base import Method, refuse_inactive_settings
from simstudy.methods.registry import make_method, method_class
from simstudy.schema import build, check_keys
from simstudy.sem.syntax.options import Analysis
from simstudy.sem.syntax.statements import parse
from simstudy.study.canonical import canonical, defaults, describe, digest, without_defaults
from simstudy.study.plugins.dependencies import Dependencies, ForeignDependencies
from simstudy.study.spec.conditions import Levels, expand_conditions, expand_grid
from simstudy.study.spec.config import MAX_FITS, Precision, StudyFile, build_executor
from simstudy.study.spec.design import Cell, Condition, Study, in_scenario
from simstudy.study.spec.loader import StudySource
from simstudy.study.spec.multirun import config_at
from simstudy.study.spec.own_statistics import own_statistics
from simstudy.study.spec.scenarios import Blueprint, Scenario
from simstudy.study.store.migrations import FORMAT

type Tracker = Callable[[Any], Dependencies | ForeignDependencies]


def build_study(source: StudySource, only: Sequence[Levels] | None = None) -> Study:
    """The checked study. `only` replaces its conditions."""
    file = build(StudyFile, source.config)
    executor = build_executor(file.executor)
    precision = None if file.precision is None else build(Precision, file.precision, "precision")
    grid = expand_conditions(source.config) if only is None else only
    cells: list[Cell] = []
    track = cache(_dependencies)
    for levels in grid:
        with _naming_the_condition(levels if len(grid) > 1 else None, first=not cells):
            found = _build_cells(Blueprint.of(config_at(source.config, levels), levels, source.folder, track), track)
        if (fits := len(grid) * len(found) * file.replications) > MAX_FITS:
            raise InputError(f"The study plans {fits:,} fits, and the limit is {MAX_FITS:,}.")
        cells += found
    _check_rules(cells)
    for entry in dict.fromkeys(cell.entry for cell in cells) if only is None else ():
        with prefixed(f"methods.{entry}"):
            refuse_inactive_settings(cell.method for cell in cells if cell.entry == entry)
    statistics = {name: track(function).uses({}) for name, function in own_statistics()}
    return Study(source, file.replications, precision, executor, tuple(cells), statistics)


def _dependencies(subject: Any) -> Dependencies | ForeignDependencies:
    fingerprint = subject.fingerprint() if isinstance(subject, type) and issubclass(subject, Method) else None
    return ForeignDependencies(fingerprint) if fingerprint else Dependencies(subject)


@contextmanager
def _naming_the_condition(levels: Levels | None, first: bool) -> Iterator[None]:
    """Prefix an `InputError` with the condition in which it arose, unless `levels` is None."""
    try:
        yield
    except InputError as error:
        if levels is None or (first and str(error).startswith("Unknown ")):  # no fault of this condition
            raise
        raise InputError(f"In the condition {describe(levels)}: {error}") from None


def _build_cells(blueprint: Blueprint, track: Tracker) -> list[Cell]:
    """The cells of one condition: one for each method, or for each point of a method's grid."""
    scenario = blueprint.scenario(1)
    population, plugin = scenario.population, track(type(scenario.population))
    specification = scenario.sampling | {"analysis": _analysis_specification(scenario.shared_analysis, scenario)}
    if plugin.code:
        specification |= {"population_code": plugin.code, "population_uses": plugin.uses(population)}
    trials = list(blueprint.trials()) if scenario.drawn else []
    if trials:
        # The first replication alone would not show every change to what is drawn, or to where it goes.
        summaries = [[trial.sampling, _analysis_specification(trial.shared_analysis, trial)] for trial in trials]
        specification |= {"drawn": blueprint.draws(), "draws tried": digest(summaries)}
    files = plugin.files(population)
    for statistic in own_statistics():
        files |= track(statistic.function).files({})
    stated = blueprint.stated(scenario)
    condition = Condition(blueprint.levels, scenario, blueprint, stated, specification, files, own_statistics())
    cells = [cell for entry in scenario.methods for cell in _method_cells(condition, entry, trials, track)]
    labels = [cell.label for cell in cells]
    if len(set(labels)) < len(labels):
        raise InputError(f"Two methods have the label '{max(labels, key=labels.count)}'.")
    for trial in trials:
        with trial.naming_the_draws():
            in_scenario(cells, trial)
    return cells


def _method_cells(condition: Condition, entry: str, trials: Sequence[Scenario], track: Tracker) -> Iterator[Cell]:
    """The cells of one entry of `methods` in one condition."""
    scenario, where = condition.scenario, f"methods.{entry}"
    settings = scenario.method_settings(entry)
    cls = method_class(use := settings.pop("use"))
    plugin = track(cls)
    check_keys(settings, [*cls.setting_names(settings), "use", "analysis"], where)
    analysis_model, shared = scenario.analysis_model(entry), condition.specification["analysis"]
    options = without_defaults(shared, defaults(Analysis))
    context = digest([FORMAT, condition.levels, condition.specification | {"analysis": options}])
    changed = {k: v for k, v in _analysis_specification(analysis_model.analysis, scenario).items() if v != shared[k]}
    if any(trial.analysis(entry) != trial.shared_analysis for trial in trials):
        changed["draws tried"] = digest([_analysis_specification(trial.analysis(entry), trial) for trial in trials])
    usual = canonical(cls.setting_defaults())
    for label, point in expand_grid(entry, cls, settings).items():
        method = make_method(use, point, where)
        with prefixed(f"methods.{label}"):
            method.check(analysis_model.compile())
            parse_rule(method.rule)
        # A setting that only other points of the grid use says nothing about this one's fits.
        stated = canonical(method.stated_settings()) | {name: usual[name] for name in method.inactive_settings()}
        specification = {"use": use, "settings": stated, "analysis": changed}
        specification |= {"code": plugin.code, "uses": plugin.uses(method)}
        key = digest([context, label, specification | {"settings": without_defaults(stated, usual)}])
        yield Cell(
            condition, label, entry, method, analysis_model, specification, key, condition.files | plugin.files(method)
        )


def _analysis_specification(analysis: Analysis, scenario: Scenario) -> dict[str, Any]:
    """The canonical analysis options, with the model as a list of statements free of spacing and comments."""
    with prefixed("analysis"):
        syntax = parse(analysis.model)
    terms = [" ".join([t.entry.name, describe(canonical(dict(sorted(t.modifiers.items()))))]) for t in syntax.terms]
    definitions = [f"{name} := {_spelled(value)}" for name, value in syntax.definitions]
    constraints = [f"{_spelled(left)} == {_spelled(right)}" for left, right in syntax.constraints]
    blocks = [f"efa({name}) {' '.join(factors)}" for name, factors in syntax.exploratory]
    lines = [line.strip() for line in terms + definitions + constraints + blocks]
    return canonical(analysis) | {"model": lines} | scenario.population.data_digest(syntax.observed)


def _spelled(node: Any) -> str:
    return str(node) if isinstance(node, str) else f"{node.data}({', '.join(map(_spelled, node.children))})"


def _check_rules(cells: Sequence[Cell]) -> None:
    """Refuse a method whose selection rule differs between conditions."""
    rules: dict[str, str] = {}
    for cell in cells:
        if rules.setdefault(cell.label, cell.method.rule) != cell.method.rule:
            raise InputError(f"'{cell.label}' would select by different rules in different conditions. Use a grid.")
