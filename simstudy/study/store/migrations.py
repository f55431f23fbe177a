"""Bring a manifest of an earlier format up to date, in memory. Stored files are never rewritten.

A new setting, option or column needs no step here, as long as its default does what was done before it existed. A
changed default needs one, because a manifest from before the setting existed would be read with the new default.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

Manifest = dict[str, Any]  # as in the JSON file, which docs/results-format.md describes


class FormerDefault(NamedTuple):
    value: Any
    reason: str


FORMER_DEFAULTS = frozendict(
    relative=FormerDefault(
        False, "Penalties and priors now act on the standardized scale by default, but stored fits are on the raw scale"
    )
)

# A migration puts one of these in place of a setting's value when no value can reproduce what the stored fits did.
_FIRST_SIZE_RULE = "the default of format 1"
_FIRST_INNER_SCALE = "the raw scale of format 1"
RETIRED_VALUES = frozendict(
    {
        _FIRST_SIZE_RULE: "The rule for the default `stability_size` has changed since these fits were stored, because "
        "the old one could select nothing",
        _FIRST_INNER_SCALE: "This plugin calls a built-in penalty or prior, whose default was `relative: false` when "
        "these fits were stored",
    }
)


def cell_specifications(manifest: Manifest) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each cell's method label and specification, which a manifest stores under the key "meaning"."""
    for condition in manifest["conditions"]:
        yield from ((label, cell["meaning"]) for label, cell in condition["cells"].items())


def _from_format_1(manifest: Manifest) -> None:
    """Add what format 1 lacked: the scale of penalties, the defaults, and what a plugin's code uses."""
    entries = manifest["config"]["methods"]
    manifest["defaults"] = {"analysis": {}, "methods": {}}
    for label, method in manifest["methods"].items():
        grids = (entry for entry in entries if label.startswith(f"{entry}["))
        method["entry"] = label if label in entries else max(grids, key=len)
    for condition in manifest["conditions"]:
        if "population_code" in condition["meaning"]:
            condition["meaning"]["population_uses"] = None
    for label, specification in cell_specifications(manifest):
        method, settings = manifest["methods"][label], specification["settings"]
        specification["uses"] = None if specification["code"] else {}
        # Reading loads no plugin, so a subclass is known by the settings that it inherits.
        is_penalty = {"n_lambdas", "criterion", "stability_size", "refit", "se"} <= settings.keys()
        is_prior = {"priors", "relative", "sweep", "chains"} <= settings.keys()
        changes = _penalty_of_format_1(settings) if is_penalty else {}
        if specification["use"] == "bayes_lasso" and settings["scale"] is not None:
            changes |= {"shape": 1, "rate": 0.05}  # they were ignored
        if "relative" not in settings | changes and _calls_raw_method(specification["code"]):
            changes["relative"] = _FIRST_INNER_SCALE
        settings |= changes
        method["settings"] |= changes
        if (is_penalty or is_prior) and settings["relative"] is False:
            entries[method["entry"]].setdefault("relative", False)


def _calls_raw_method(code: str) -> bool:
    """Whether a plugin's code fits one of the built-in methods that had the raw scale by default."""
    classes = r"Ridge|Lasso|ElasticNet|AdaptiveLasso|Scad|Mcp|Bayes(Ridge|Lasso)?|BaLasso|Horseshoe(Plus)?"
    names = r"(bayes_)?(ridge|lasso)|elastic_net|adaptive_lasso|scad|mcp|bayes|balasso|horseshoe(_plus)?"
    calls = rf"\b({classes})\(.*\)\.fit\(sample,|\b(simstudy\.fit|make_method)\(.*'({names})'"
    return "relative=" not in code and bool(re.search(calls, code))


def _penalty_of_format_1(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings that say, in today's terms, what a penalty did."""
    changes: dict[str, Any] = {} if "relative" in settings else {"relative": False}
    criterion = settings["criterion"]
    if criterion == "stability" and settings["stability_size"] is None:
        changes["stability_size"] = _FIRST_SIZE_RULE
    # A setting that was ignored is refused today, so it gets its default.
    changes |= {} if settings["refit"] or criterion == "stability" else {"se": None, "level": 0.95}
    changes |= {} if criterion in ("cv", "cv_1se") else {"folds": 10}
    changes |= {} if criterion == "holdout" else {"holdout": 0.25}
    changes |= (
        {} if criterion == "stability" else {"subsamples": 100, "stability_threshold": 0.75, "stability_size": None}
    )
    return changes | ({} if settings["lambdas"] is None else {"n_lambdas": 40})


# Step i turns format i into format i + 1. A released step never changes.
_STEPS: tuple[Callable[[Manifest], None], ...] = (_from_format_1,)
FORMAT = len(_STEPS) + 1


def migrate(manifest: Manifest) -> Manifest:
    """Bring a manifest's keys and settings up to date, in place. Its `format` stays the one it was written in."""
    for step in _STEPS[manifest["format"] - 1 :]:
        step(manifest)
    return manifest
