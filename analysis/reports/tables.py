"""The readable table: a section for each condition, a row for each method, and a column for each measure."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from simstudy.analysis.measures.registry import find_measure
from simstudy.analysis.measures.rules import OWN_RULE, parse_rule
from simstudy.analysis.measures.summary import Choice, chosen_names
from simstudy.analysis.measures.targets import FALLBACK_TARGETS, USUAL_TARGETS, WHOLE_MODEL
from simstudy.analysis.reports.caveats import caveats
from simstudy.analysis.reports.rounding import ABSENT, condition_text, with_error
from simstudy.analysis.results import Results
from simstudy.errors import InputError, listing
from simstudy.methods.record import IGNORE_SELECTION

HEADLINE = ("directed_bias", "rmse", "coverage", "tpr", "fpr")
OF_INTERVALS = ("coverage", "selected_coverage", "width", "infinite", "model_se", "se_ratio")
SET_WORDS = {"nonzero": "non-zeros", "zero": "zeros", WHOLE_MODEL: ""}


@dataclass(frozen=True)
class Table:
    """A table of unescaped text, which each format escapes. The first `keys` columns say what a row is."""

    title: str
    header: list[tuple[str, str]]  # a column's name, and the smaller words below it
    keys: int
    sections: dict[str, list[list[str]]]
    legend: list[str]
    notes: list[str]

    def columns(self, positions: Sequence[int]) -> Table:
        sections = {name: [[row[j] for j in positions] for row in rows] for name, rows in self.sections.items()}
        return replace(self, header=[self.header[j] for j in positions], sections=sections)


@dataclass(frozen=True, kw_only=True)
class View:
    """The options that choose what a table or figure shows. Without `targets`, each measure has its own default set."""

    measures: Choice = None
    targets: Choice = None
    rules: Choice = None
    versus: str | None = None
    common: bool = False
    admissible: bool = False

    def long_table(self, results: Results, measures: Choice, targets: Choice) -> pd.DataFrame:
        """The summary of these measures and targets or, with `versus`, their paired differences."""
        fits: dict[str, Any] = {"common": self.common, "admissible": self.admissible}
        if self.versus is None:
            return results.summary(measures, targets, self.rules, **fits)
        return results.differences(self.versus, measures, targets, self.rules, **fits)

    def rows(self, results: Results) -> pd.DataFrame:
        """The rows of the long table that are shown."""
        if self.targets:
            return self.long_table(results, chosen_names(self.measures, ("bias", *HEADLINE[1:])), self.targets)
        measures = chosen_names(self.measures, HEADLINE)
        long_table = self.long_table(results, measures, USUAL_TARGETS)
        best = {name: _best_target(long_table, name) for name in measures}
        return long_table[long_table["target"] == long_table["measure"].map(best).astype(str)]


def build_table(results: Results, view: View, rows: pd.DataFrame | None = None, with_caveats: bool = True) -> Table:
    rows = view.rows(results) if rows is None else rows
    if rows.empty:
        raise InputError("None of these measures is defined for these targets, rules and methods.")
    present = set(rows["measure"])
    measures = [name for name in dict.fromkeys([*chosen_names(view.measures, ("bias", *HEADLINE))]) if name in present]
    target_of = rows.groupby("measure")["target"].unique()
    keys = ["method"]
    keys += ["target"] if target_of.map(len).max() > 1 else []
    keys += ["rule"] if len(chosen_names(view.rules, (OWN_RULE,))) > 1 else []
    header = [(key.capitalize(), "") for key in keys] + [("Fits", "used")]
    for name in measures:
        target = "" if "target" in keys else target_of[name][0]
        header.append((find_measure(name).title, SET_WORDS.get(target, target)))
    sections = {}
    for levels, block in rows.groupby(list(results.varying), observed=True, dropna=False, sort=False):
        lines: dict[tuple[str, ...], dict[str, Any]] = {}
        for entry in block.to_dict("records"):
            lines.setdefault(tuple(entry[key] for key in keys), {})[entry["measure"]] = entry
        name = condition_text(dict(zip(results.varying, levels, strict=True)))
        sections[name] = [[*key, *_entries(line, measures)] for key, line in lines.items()]
    title = results.name if view.versus is None else f"{results.name}: each method minus {view.versus}"
    notes = [*_rule_notes(results, rows), *_reading_notes(view, sections), *_method_notes(results, view, rows)]
    notes += _interval_notes(results, rows)
    if absent := [name for name in chosen_names(view.measures, ()) if name not in present]:
        notes.append(f"Not defined for these targets, rules and methods: {listing(absent)}.")
    notes += caveats(results, view.admissible) if with_caveats else []
    return Table(title, header, len(keys) + 1, sections, _legend(measures), notes)


def _best_target(long_table: pd.DataFrame, measure: str) -> str:
    """The set that a measure is shown for: its default or, if the study has no such set, the nearest that it has."""
    own = find_measure(measure).target
    scored = set(long_table.loc[(long_table["measure"] == measure) & (long_table["n_used"] > 0), "target"])
    return next((target for target in (own, *FALLBACK_TARGETS) if target in scored), own)


def _entries(line: dict[str, Any], measures: list[str]) -> list[str]:
    """A row's texts: the number of fits used, and then each value, with [n] if it rests on another number of fits."""
    counts = {name: entry["n_used"] for name, entry in line.items() if not find_measure(name).all_fits}
    used = max(counts.values() or [entry["n_used"] for entry in line.values()])
    texts = [str(used)]
    for name in measures:
        entry = line.get(name, {"value": float("nan"), "mcse": float("nan"), "n_used": used})
        excludes_zero = entry.get("lower", 0) > 0 or entry.get("upper", 0) < 0
        count = "" if entry["n_used"] == used else f" [{entry['n_used']}]"
        texts.append(with_error(entry["value"], entry["mcse"]) + "*" * excludes_zero + count)
    return texts


def _legend(measures: list[str]) -> list[str]:
    if set(measures) <= set(HEADLINE) and {"directed_bias", "tpr", "fpr"} <= set(measures):
        words = "Bias < 0: shrunk toward 0. TPR, FPR: share of true non-zeros, zeros selected."
    else:
        words = " ".join(f"{find_measure(name).title}: {find_measure(name).words}." for name in measures)
    return [f"In brackets: Monte Carlo standard error. A lone {ABSENT} means not defined there.", words]


def _rule_notes(results: Results, rows: pd.DataFrame) -> list[str]:
    methods: dict[str, dict[str, None]] = {}
    for method, rule in rows.loc[rows["rule"] != "", ["method", "rule"]].drop_duplicates().itertuples(index=False):
        for label in results.methods if rule == OWN_RULE else [method]:
            words = parse_rule(results.default_rule(label) if rule == OWN_RULE else rule).words
            methods.setdefault(words, {})[label] = None
    said = "; ".join(f"{words} ({listing(labels)})" for words, labels in methods.items())
    return [f"Selected means: {said}."] if methods else []


def _method_notes(results: Results, view: View, rows: pd.DataFrame) -> list[str]:
    """Notes on the methods that have their own analysis model, and on those that the table leaves out.

    No method may vanish unmentioned, as an oracle that penalizes nothing would.
    """
    stored, shown = set(results.fits["method"].unique()), set(rows["method"].unique())
    described = results.design.get("methods", {})
    groups = {
        "Not shown, since these measures, targets and rules do not apply": stored - shown - {view.versus},
        "With their own analysis model, whose sets may hold other parameters": {
            label for label in shown if described.get(label, {}).get("analysis")
        },
    }
    return [
        f"{words}: {listing(m for m in results.methods if m in found)}." for words, found in groups.items() if found
    ]


def _interval_notes(results: Results, rows: pd.DataFrame) -> list[str]:
    """What each penalized method's intervals are for, if the table scores any."""
    shown = set(rows.loc[rows["measure"].isin(OF_INTERVALS) & (rows["n_used"] > 0), "method"])
    kinds = results.fits.reindex(columns=["method", "intervals"]).dropna().drop_duplicates()
    return [
        f"Intervals {kind if kind == IGNORE_SELECTION else f'are for the {kind}'}: {listing(labels)}."
        for kind, own in kinds.groupby("intervals", observed=True)
        if (labels := [label for label in own["method"] if label in shown])
    ]


def _reading_notes(view: View, sections: dict[str, list[list[str]]]) -> list[str]:
    counted = any(row_text.endswith("]") for rows in sections.values() for row in rows for row_text in row[1:])
    notes = {
        "Differences use the samples on which both methods converged. * The 95% interval excludes 0.": view.versus,
        "Only the samples on which every method's fit can be used are counted.": view.common,
        "[n] is the number of fits behind that one value.": counted,
    }
    return [note for note, applies in notes.items() if applies]
