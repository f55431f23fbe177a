"""`simstudy plan`: a study's conditions, true values and cost, before anything is run."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import Annotated

import typer

from simstudy.cli.common import Jobs, Multirun, Out, Overrides, Plugins, StudyName, print_table, say
from simstudy.errors import listing
lazy from simstudy.methods.display import number
lazy from simstudy.sem.syntax.selectors import Parameter
lazy from simstudy.study import precision
lazy from simstudy.study.canonical import level_label
lazy from simstudy.study.execution.forecast import REPLICATIONS, run_trial, trial_cells
lazy from simstudy.study.execution.progress import ProgressReporter, duration
lazy from simstudy.study.execution.schedule import missing_work
lazy from simstudy.study.resuming import open_folder
lazy from simstudy.study.runner import open_study
lazy from simstudy.study.spec.config import Shard
lazy from simstudy.study.spec.design import Cell, Study
lazy from simstudy.study.spec.planning import make_manifest
lazy from simstudy.study.spec.yamlfile import as_yaml

_MAX_CONDITIONS, _MAX_COLUMNS, _MAX_PARAMETERS = 40, 6, 60


def plan(
    study: StudyName,
    overrides: Overrides = None,
    out: Out = None,
    jobs: Jobs = None,
    plugin: Plugins = None,
    multirun: Multirun = False,
    resolved: Annotated[bool, typer.Option("--resolved", help="Only print the composed study, as a file.")] = False,
    trial: Annotated[bool, typer.Option(help="Time a few fits of each method.")] = True,
    full: Annotated[bool, typer.Option("--all", help="Show every condition and true value.")] = False,
) -> None:
    """Check a study, and show its true values and cost. Nothing is saved."""
    checked = open_study(study, overrides or (), jobs, plugin or (), multirun)
    precision.check(checked)
    if resolved:
        print(as_yaml(checked.source.config), end="")
        return
    checked, store = open_folder(checked, out)
    planned = dict.fromkeys(checked.conditions, checked.replications)
    store.check([make_manifest(checked, planned, store.manifests())])
    units = missing_work(checked, planned, store.finished(), Shard())
    left = Counter({cell: len(unit.replications) for unit in units for cell in unit.cells})
    _print_conditions(checked, full)
    _print_truth(checked, full)
    total, most = len(checked.cells) * checked.replications, "at most " if checked.precision else ""
    say(
        f"\n{len(planned):,} conditions × {len({cell.label for cell in checked.cells}):,} methods × "
        f"{most}{checked.replications:,} replications = {most}{total:,} fits, "
        f"of which {store.folder} holds {total - left.total():,}."
    )
    if trial and left:
        _print_cost(checked, left)


def _print_conditions(study: Study, full: bool) -> None:
    rows: list[list[object]] = [["#", *study.cells[0].condition.levels, "free parameters"]]
    for place, (condition, cells) in enumerate(study.conditions.items(), 1):
        sizes = ", ".join(dict.fromkeys(str(cell.analysis_model.n_free) for cell in cells))
        rows.append([place, *map(level_label, condition.levels.values()), sizes])
    say("Conditions")
    _print_some(rows, None if full else _MAX_CONDITIONS, "conditions")


def _print_truth(study: Study, full: bool) -> None:
    """Print a table of true values for each analysis model, with a column for each distinct set of them."""
    tables: dict[tuple[str, ...], dict[tuple[tuple[Parameter, str], ...], list[int]]] = {}
    for place, cells in enumerate(study.conditions.values(), 1):
        for analysis_model in dict.fromkeys(cell.analysis_model for cell in cells):
            labels = tuple(cell.label for cell in cells if cell.analysis_model is analysis_model)
            free = [p for p in analysis_model.compile().parameters if p.free]
            values = [number(analysis_model.truth.values.get((p.name, p.group), math.nan)) or "none" for p in free]
            tables.setdefault(labels, {}).setdefault(tuple(zip(free, values, strict=True)), []).append(place)
    for labels, columns in tables.items():
        kept = [dict(column) for column in columns][: None if full else _MAX_COLUMNS]
        values_of = {p: tuple(column.get(p, "") for column in kept) for column in kept for p in column}
        numbers = ["all"] if len(columns) == 1 else [f"#{listing(same, 4)}" for same in columns.values()]
        first = ", in the first replication" if any(condition.scenario.drawn for condition in study.conditions) else ""
        say(f"\nTrue values for {listing(labels)}{first} (* is penalized)")
        rows = [["Condition", *numbers[: len(kept)]], *_truth_rows(values_of, full)]
        _print_some(rows, None if full else _MAX_PARAMETERS, "parameters")
        if len(kept) < len(columns):
            say(f"  and {len(columns) - len(kept):,} more sets of values (--all shows them)")


def _truth_rows(values_of: dict[Parameter, tuple[str, ...]], full: bool) -> Iterator[list[str]]:
    """Yield the rows of a table of true values. Unless `full`, three or more alike in a row share one."""
    for (_, _, penalized, values), alike in groupby(values_of, lambda p: (p.kind, p.group, p.penalized, values_of[p])):
        names = [p.key for p in alike]
        for name in names if full or len(names) < 3 else [f"{names[0]} to {names[-1]} ({len(names)})"]:
            yield [name + " *" * penalized, *values]


def _print_some(rows: list, limit: int | None, noun: str) -> None:
    print_table(rows if limit is None else rows[: limit + 1])
    if limit is not None and len(rows) > limit + 1:
        say(f"  and {len(rows) - limit - 1:,} more {noun} (--all shows them)")


def _print_cost(study: Study, left: Counter[Cell]) -> None:
    tried = trial_cells(study)
    with ProgressReporter(True).bar("trial", REPLICATIONS * len(tried)) as advance:
        trial = run_trial(study, tried, advance)
    rows, total = [["Method", "trial fits ok", "seconds a fit", "fits to do", "core-hours"]], 0.0
    for label, fits in trial.fits.groupby("method", observed=True):
        cells = [cell for cell in study.cells if cell.label == label]
        seconds, count = sum(left[cell] * trial.seconds[cell] for cell in cells), sum(left[cell] for cell in cells)
        ok, total = f"{(fits['status'] == 'ok').sum()} of {len(fits)}", total + seconds
        rows.append([label, ok, number(seconds / count) if count else "", f"{count:,}", number(seconds / 3600)])
    say("\nCost, from a trial in each method's smallest and largest condition")
    print_table(rows)
    for label, message in (
        trial.fits[trial.fits["status"] != "ok"].groupby("method", observed=True)["message"].first().items()
    ):
        say(f"  {label} failed in the trial: {message}")
    if math.isfinite(total):  # NaN when every trial fit of a method killed its worker
        say(
            f"\nAbout {total / 3600:.2g} core-hours ({duration(total)} on one core), without compilation. "
            f"That took {duration(trial.compile_seconds)} here, and a worker repeats it for each model shape."
        )
