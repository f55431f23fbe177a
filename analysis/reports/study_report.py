"""A study's report: its design, failures, tables and figures in one HTML file."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml

from simstudy.analysis.measures.ranking import is_ranked, rankings
from simstudy.analysis.measures.registry import find_measure, own_measures
from simstudy.analysis.measures.rules import parse_rule
from simstudy.analysis.measures.summary import Choice, chosen_names
from simstudy.analysis.measures.targets import SETS, target_name
from simstudy.analysis.parameter_plots import condition_replications, plot_selection, plot_zip
from simstudy.analysis.plots import plot_measure, plot_nested_loop, plot_roc
from simstudy.analysis.reports.caveats import caveats, failures
from simstudy.analysis.reports.findings import HOW_TO_READ, Finding, failure_text, ranking_rows, ranking_text
from simstudy.analysis.reports.methods_paragraph import methods_paragraph
from simstudy.analysis.reports.output import Output
from simstudy.analysis.reports.page import Page, page_files
from simstudy.analysis.reports.rounding import condition_text, count_text, level_text, with_error
from simstudy.analysis.reports.tables import SET_WORDS, View, build_table
from simstudy.analysis.results import Results

TABLES = {
    "Main results": None,
    "Estimation": (
        "relative_bias",
        "median_bias",
        "mae",
        "standardized(rmse)",
        "empirical_se",
        "model_se",
        "se_ratio",
        "width",
    ),
    "Selection": ("fdr", "mcc", "exact_recovery", "model_size", "auc"),
    "Generalization": ("discrepancy", "prediction_error", "congruence"),
    "Convergence and time": ("convergence", "admissibility", "seconds"),
}
MODEL_FIT = {"pvalue": "share({} < 0.05)", "rmsea": "mean({})", "cfi": "mean({})", "srmr": "mean({})"}
PLOTTED = ("directed_bias", "rmse", "coverage", "tpr", "fpr", "mcc", "discrepancy")
RANKED = ("rmse", "directed_bias", "coverage", "tpr", "fpr", "mcc", "prediction_error", "congruence")
MAX_EFFECTS = 6  # for each measure
OPEN_ROWS = 80  # a longer table starts folded
HEAT_MAPS = 4
MAX_CAUSES = 50  # for each status
_FIGURES = (
    *PLOTTED,
    "measure-[0-9]*",
    "rmse-differences",
    "nested-loop",
    "roc",
    f"selection-[1-{HEAT_MAPS}]",
    *(f"zip-[1-{HEAT_MAPS}]-{kind}" for kind in ("nonzero", "zero", "unpenalized")),
)


def write_report(
    results: Results,
    folder: str | Path,
    *,
    measures: Choice = None,
    rules: Choice = None,
    versus: str | None = None,
    common: bool = False,
    admissible: bool = False,
) -> Path:
    """Write report.html and figures/. Tables show every rule, and findings and figures the first.

    `measures` get tables and figures besides the usual ones. By default they are the user's own.
    """
    output = Output(folder, page_files(_FIGURES), study=results.folder)
    view = View(rules=rules, common=common, admissible=admissible)
    views = {title: dataclasses.replace(view, measures=measures) for title, measures in TABLES.items()}
    if fit_measures := [form.format(own) for name, form in MODEL_FIT.items() if (own := _statistic(results, name))]:
        views["Model fit"] = dataclasses.replace(view, measures=fit_measures)
    if further := chosen_names(measures, _own(results)):
        views["Further measures"] = dataclasses.replace(view, measures=further)
    if versus := versus or (results.methods[0] if len(results.methods) > 1 else None):
        views[f"Paired differences from {versus}"] = dataclasses.replace(view, versus=versus)
        if further:
            views[f"Further measures, minus {versus}"] = dataclasses.replace(view, measures=further, versus=versus)
    rows = {title: shown.rows(results) for title, shown in views.items()}  # refuses bad options before any writing
    rule, fits = next(iter(chosen_names(rules, ())), None), {"common": common, "admissible": admissible}
    summaries = pd.concat(rows[title] for title, shown in views.items() if shown.versus is None)
    shown_on = dict(summaries.loc[summaries["n_used"] > 0, ["measure", "target"]].drop_duplicates().to_numpy())
    targets = {name: shown_on[name] for name in (*RANKED, *further) if name in shown_on}
    page = Page(f"Simulation study: {results.name}", output)
    evidence = _findings(page, results, {name: targets[name] for name in targets if is_ranked(name)}, rule, fits)
    page.add("heading", "A methods paragraph to edit")
    page.add("text", methods_paragraph(results, list(targets), rule))
    _design(page, results)
    _failures(page, results, admissible)
    page.add("section", "Tables")
    for title, shown in views.items():
        if len(rows[title]):
            table = build_table(results, shown, rows[title], with_caveats=False)
            short = sum(map(len, table.sections.values())) <= OPEN_ROWS
            page.add("table", table, title=title, open=short)
    for grid in evidence:
        page.add("grid", **grid, stacked=True)
    _design_effects(page, results, list(targets), rule, fits)
    _across_conditions(page, results, further, rule, versus, fits)
    _within_conditions(page, results, rule, fits)
    _record(page, results)
    return page.write()


def _own(results: Results) -> list[str]:
    """The user's own measures, and the mean of each of the user's statistics that is a number or a flag."""
    columns = (_statistic(results, name) for name in results.design.get("statistics", ()))
    return [*own_measures(), *(f"mean({column})" for column in columns if column)]


def _statistic(results: Results, name: str) -> str | None:
    """The column of the table of fits that has this statistic, if it is there and is not text."""
    column = f"diagnostic_{name}" if name in results.factors else name
    return column if column in results.fits and pd.api.types.is_numeric_dtype(results.fits[column]) else None


def _findings(
    page: Page, results: Results, targets: dict[str, str], rule: str | None, fits: dict
) -> list[dict[str, Any]]:
    """Add the opening section, and return the tables to which its sentences link."""
    findings, grids = [], []
    for number, (name, ranked) in enumerate(rankings(results, targets, rule, **fits).items(), 1):
        if ranked:
            words = SET_WORDS.get(targets[name], targets[name])
            title = find_measure(name).title + (f" ({words})" if words else "")
            findings.append(Finding(title, ranking_text(results, ranked), f"best-{number}"))
            header = ["Condition", "Leader", "Also among the best, minus the leader", "Clearly worse, minus the leader"]
            grids.append(
                {
                    "content": ranking_rows(results, ranked),
                    "header": header,
                    "id": f"best-{number}",
                    "title": f"The best methods by {title}",
                }
            )
    page.add("section", "Findings")
    page.add("findings", [*findings, Finding("Failures", failure_text(results), "failures")])
    page.add("absent", HOW_TO_READ if findings else "No two methods have a measure on which they can be compared.")
    return grids


def _design_effects(page: Page, results: Results, measures: list[str], rule: str | None, fits: dict) -> None:
    if measures and len(effects := results.design_effects(measures, None, rule, order=2, **fits)):
        rows = [
            [find_measure(row.measure).title, row.effect, with_error(row.share, row.mcse), f"{row.eta_squared:.3f}"]
            for row in effects.groupby("measure", sort=False).head(MAX_EFFECTS).itertuples()
        ]
        header = ["Measure", "Factor or interaction", "Share between cells", "η² between replications"]
        page.add("grid", rows, header=header, title="What explains most of the variance in each measure")


def _design(page: Page, results: Results) -> None:
    design, fits = results.design, results.fits
    conditions = len(design.get("conditions", ())) or len(fits[list(results.factors)].drop_duplicates())
    seed = f" The seed is {design['seed']}." if "seed" in design else ""
    page.add("section", "Design")
    page.add(
        "text",
        f"The study has {count_text(conditions, 'condition')} and {count_text(len(results.methods), 'method')}, "
        f"with up to {count_text(fits['replication'].nunique(), 'replication')} stored for each, and "
        f"{count_text(len(fits), 'fit')} in all. Within a condition, all methods got the same samples.{seed}",
    )
    levels = [
        [name, ", ".join(map(level_text, fits[name].drop_duplicates().sort_values()))] for name in results.factors
    ]
    page.add("grid", levels, header=["Factor", "Levels"])
    for key, title in (("population", "Population"), ("analysis", "Analysis model")):
        users: dict[str, list[str]] = {}
        for condition in design.get("conditions", ()):
            users.setdefault(_as_text(condition[key]), []).append(condition["factors"])
        for position, (text, factors) in enumerate(users.items()):
            where = f", where {_shared_levels(factors, results)}" if len(users) > 1 else ""
            page.add("code", text, title=title + where, open=position == 0)
    page.add("heading", "Methods")
    described = [_method_row(results, label) for label in results.methods]
    page.add("grid", described, header=["Label", "Method", "Formula", "Selected if", "Settings"], stacked=True)
    for label, method in design.get("methods", {}).items():
        if method.get("analysis"):
            page.add("code", _as_text(method["analysis"]), title=f"{label}'s changes to the analysis", open=True)
    if "F_ULS" in str(described):
        page.add("text", "F_ULS is the sum of the squared differences between the sample's and the implied moments.")
    page.add("text", "F_ML = log|Σ| + tr(SΣ⁻¹) − log|S| − p, plus the mean term. θ are the penalized parameters.")


def _shared_levels(conditions: list[Any], results: Results) -> str:
    """Text that names the levels that these conditions share or, if they share none, each condition."""
    same = {
        name: level for name, level in conditions[0].items() if all(other.get(name) == level for other in conditions)
    }
    shared = condition_text({name: level for name, level in same.items() if name in results.varying})
    return shared or "; or ".join(map(condition_text, conditions))


def _method_row(results: Results, label: str) -> list[str]:
    method = results.design.get("methods", {}).get(label, {})
    settings = method.get("settings", {})
    stated = condition_text({name: value for name, value in settings.items() if value not in (None, {}, [], ())})
    rule = parse_rule(results.default_rule(label)).words
    return [label, method.get("use", label), method.get("formula", ""), rule, stated]


def _failures(page: Page, results: Results, admissible: bool) -> None:
    page.add("section", "Failures and messages")
    page.add("warnings", caveats(results, admissible, MAX_CAUSES))
    if len(failed := failures(results)):
        page.add("text", "A failed fit is left out of the measures, and its sample is not redrawn.")
        rows = [list(map(level_text, row)) for row in failed.to_numpy()]
        page.add("grid", rows, header=list(failed.columns), id="failures")
    else:
        page.add("text", "Every stored fit converged.", id="failures")


def _across_conditions(
    page: Page, results: Results, further: tuple[str, ...], rule: str | None, versus: str | None, fits: dict
) -> None:
    page.add("section", "Measures by condition")
    files = {name: f"measure-{number}" for number, name in enumerate(further, 1)}
    for name in dict.fromkeys([*PLOTTED, *further]):
        measure = find_measure(name)
        caption = f"{measure.title}: {measure.words}. Bars are 95% Monte Carlo intervals."
        page.figure(
            name if name in PLOTTED else files[name],
            caption,
            plot_measure,
            results,
            name,
            None,
            rule if measure.scope == "selection" else None,
            **fits,
        )
    if versus:
        caption = f"RMSE minus that of {versus} on the same samples, with 95% intervals. Below 0 is better."
        page.figure("rmse-differences", caption, plot_measure, results, "rmse", versus=versus, **fits)
    caption = "Nested-loop plot. Each step is a condition; the grey lines rise through each factor's levels."
    page.figure("nested-loop", caption, plot_nested_loop, results, **fits)
    caption = "ROC curves, as the cutoff on |standardized estimate| moves. Nearer the top left is better."
    page.figure("roc", caption, plot_roc, results, **fits)


def _within_conditions(page: Page, results: Results, rule: str | None, fits: dict) -> None:
    """Add heat maps and zip plots for a few conditions, evenly spread from the first to the last."""
    conditions = results.fits[list(results.factors)].drop_duplicates().sort_values(list(results.factors))
    places = np.unique(np.linspace(0, len(conditions) - 1, HEAT_MAPS).round().astype(int))
    shown = conditions.iloc[places].to_dict("records")
    page.add("section", "Selection and coverage of single parameters")
    page.add("text", "These show a few of the conditions. In Python, plot_selection and plot_zip draw any of them.")
    for number, where in enumerate(shown, start=1):
        caption = "Percentage of fits that select each parameter. Real effects are left of the black line."
        page.figure(f"selection-{number}", caption, plot_selection, results, where, rule, **fits)
    for number, where in {1: shown[0], len(shown): shown[-1]}.items():
        for kind, name in _examples(results, where).items():
            caption = "Zip plot. Coloured intervals miss the true value, and should all lie above the dotted line."
            page.figure(f"zip-{number}-{kind}", caption, plot_zip, results, name, where, **fits)


def _examples(results: Results, where: Mapping[str, Any]) -> dict[str, str]:
    """The parameters that get a zip plot, by their set: the smallest real effect and a true zero.

    If nothing is penalized, it is the first parameter that has a true value.
    """
    replications = max(condition_replications(results, where), key=lambda replications: replications.penalized.sum())
    found, truth = {}, np.atleast_2d(replications.truth)[0]  # where it varies, that of the first fit
    for kind in ("nonzero", "zero") if replications.penalized.any() else ("unpenalized",):
        if len(members := np.flatnonzero(np.atleast_2d(SETS[kind](replications))[0] & np.isfinite(truth))):
            smallest = np.abs(truth[members]).argmin() if kind == "nonzero" else 0
            found[kind] = target_name(replications.parameters[members[smallest]])
    return found


def _record(page: Page, results: Results) -> None:
    kept = {"config": "The study file", "versions": "Software versions"}
    if present := [key for key in kept if key in results.design]:
        page.add("section", "Record")
        for key in present:
            page.add("code", _as_text(results.design[key]), title=kept[key], open=False)


def _as_text(block: Mapping[str, Any]) -> str:
    """YAML, with a model's syntax set out line by line."""
    rest = {key: value for key, value in block.items() if key != "model" and value is not None}
    settings = yaml.safe_dump(rest, sort_keys=False, allow_unicode=True) if rest else ""
    return f"{str(block.get('model') or '').strip()}\n\n{settings}".strip()
