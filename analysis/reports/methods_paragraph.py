"""A study's design as a paragraph for a paper: its aims, data, estimands, methods and measures (ADEMP)."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from simstudy.analysis.measures.registry import find_measure
from simstudy.analysis.measures.rules import parse_rule
from simstudy.analysis.reports.rounding import condition_text, count_text, level_text, series
from simstudy.analysis.results import Results

_DISTORTIONS = frozendict(
    skewness="skewed variables",
    kurtosis="excess kurtosis",
    likert="items cut into ordered categories",
    missing="missing values",
    rmsea="model error",
)


def methods_paragraph(results: Results, measures: Sequence[str], rule: str | None = None) -> str:
    """The paragraph, in the order of Morris, White and Crowther (2019). It states only what the study recorded."""
    parts = (_aims(results), _data(results), _estimands(results), _methods(results, rule), _measures(results, measures))
    return " ".join(sentence for part in parts for sentence in part)


def _aims(results: Results) -> Iterator[str]:
    methods = count_text(len(results.methods), "method")
    description = " ".join(results.design.get("config", {}).get("description", "").split()).rstrip(".")
    yield f"Aims: The study evaluated {methods}" + (f" ({description})." if description else ".")


def _data(results: Results) -> Iterator[str]:
    fits, factors = results.fits, list(results.factors)
    populations = [condition["population"] for condition in results.design.get("conditions", ())]
    sources = dict.fromkeys(map(_source, populations)) or ["the populations"]
    yield f"Data: Samples were drawn from {series(sources)}."
    if distorted := [words for key, words in _DISTORTIONS.items() if any(own.get(key) for own in populations)]:
        yield f"Some or all conditions had {series(distorted)}."
    levels = {name: fits[name].drop_duplicates().sort_values() for name in factors}
    counts = fits.groupby(factors, observed=True, dropna=False)["replication"].nunique()
    listed = series((f"{name} ({', '.join(map(level_text, own))})" for name, own in levels.items()), limit=len(levels))
    replications = f"{counts.min():,} to " * bool(counts.min() < counts.max()) + count_text(counts.max(), "replication")
    yield f"There were {count_text(len(counts), 'condition')}, from the levels of {listed}, with {replications} each."
    if drawn := [name.removeprefix("drawn_") for name in results.design.get("drawn", ())]:
        yield f"The values of {series(drawn)} were drawn anew in each replication."


def _source(population: Mapping[str, Any]) -> str:
    if "data" in population:
        return (
            f"the cases of {population['data']}, {'with' if population.get('replace', True) else 'without'} replacement"
        )
    return f"the {population['use']} population" if population.get("use") else "a stated structural equation model"


def _estimands(results: Results) -> Iterator[str]:
    conditions = results.design.get("conditions", ())
    is_real = ["data" in condition["population"] for condition in conditions]
    truth = "The true values were the population's, in the identification of the analysis model"
    if any(is_real):
        truth = (
            "The true values were the estimates from all cases"
            if all(is_real)
            else f"{truth}, or for real data the estimates from all cases"
        )
    stated = [condition["analysis"].get("penalize") or () for condition in conditions]
    penalized = dict.fromkeys(str(name) for own in stated for name in ([own] if isinstance(own, str) else own))
    yield "Estimands: We estimated the free parameters of the analysis model" + (
        f", of which these were penalized: {series(penalized)}." if penalized else "."
    )
    yield f"{truth}."


def _methods(results: Results, rule: str | None) -> Iterator[str]:
    described, rules = [], dict[str, list[str]]()
    for label in results.methods:
        method = results.design.get("methods", {}).get(label, {})
        stated = results.design.get("config", {}).get("methods", {}).get(method.get("entry"), {})
        settings = {name: value for name, value in method.get("settings", {}).items() if name in stated}
        details = [
            method.get("formula", ""),
            condition_text(settings),
            "its own analysis model" * bool(method.get("analysis")),
        ]
        described.append(f"{label} ({'; '.join(filter(None, details))})" if any(details) else label)
        own = results.default_rule(label) if rule in (None, "default") else rule
        rules.setdefault(parse_rule(str(own)).words, []).append(label)
    yield f"Methods: Each sample was analysed by {series(described, limit=len(described))}."
    selected = "; ".join(f"{words} ({series(labels, limit=len(labels))})" for words, labels in rules.items())
    yield f"A parameter counted as selected if {selected}."


def _measures(results: Results, measures: Sequence[str]) -> Iterator[str]:
    described = [f"{own.title} ({own.words})" for own in map(find_measure, measures)]
    if described:
        yield f"Performance measures: We report {series(described, limit=len(described))}."
    yield "Monte Carlo standard errors come from the jackknife over replications."
    yield "Methods were compared by their paired differences on the same samples."
    if failed := int((results.fits["status"] != "ok").sum()):
        yield f"The {failed:,} of {len(results.fits):,} fits that failed were left out, and not redrawn."
    if (version := results.design.get("versions", {}).get("simstudy")) and "seed" in results.design:
        seed = "" if "seed" in results.factors else f" and the seed {results.design['seed']}"
        yield f"The study was run with simstudy {version}{seed}."
