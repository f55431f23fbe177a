"""A manifest records what one run planned. A folder's study is the union of its manifests."""

import itertools
import json
import platform
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simstudy.sem.validation import InputError
from simstudy.study.chunks import FORMAT
from simstudy.study.meaning import canonical, describe, differences, digest, level_label

if TYPE_CHECKING:
    from simstudy.study.design import Cell, Condition, Study

Manifest = dict[str, Any]  # as in the JSON file, which docs/results-format.md describes
_PACKAGES = ("simstudy", "jax", "jaxlib", "numpyro", "numpy", "scipy", "pandas", "pyarrow")


def make_manifest(study: Study, planned: Mapping[Condition, int], stored: Sequence[Manifest]) -> Manifest:
    config = {key: value for key, value in study.source.config.items() if key != "executor"}
    conditions = [
        {
            "factors": condition.levels,
            "replications": planned[condition],
            **condition.blocks,
            "meaning": condition.meaning,
            "cells": {cell.label: {"key": cell.key, "meaning": cell.meaning} for cell in cells},
        }
        for condition, cells in study.conditions.items()
    ]
    return canonical(
        {
            "format": FORMAT,
            "name": study.source.name,
            "versions": _versions(),
            "commit": _commit(study.source.path.parent if study.source.path else Path.cwd()),
            "config": config,
            "factors": factor_kinds(study, stored),
            "methods": {cell.label: _method(cell, config["methods"][cell.entry]) for cell in study.cells},
            "conditions": conditions,
        }
    )


def factor_kinds(study: Study, stored: Sequence[Manifest] = ()) -> dict[str, str]:
    """How each factor's column is typed. One that the folder already holds as text stays text."""
    kinds = {}
    for name in study.cells[0].condition.levels:
        numeric = all(type(condition.levels[name]) in (int, float) for condition in study.conditions)
        numeric &= all(manifest["factors"].get(name) != "text" for manifest in stored)
        kinds[name] = "integer" if name == "n" else "number" if numeric else "text"
    return kinds


def check_compatible(manifests: Sequence[Manifest], folder: Path) -> None:
    """Refuse plans that give one condition or method two meanings. Later ones are described as the change."""
    distinct = {digest([m["config"], m["factors"], list(_keys(m))]): m for m in manifests}
    for old, new in itertools.combinations(distinct.values(), 2):
        if changes := list(itertools.islice(dict.fromkeys(_changes(old, new)), 6)):
            raise InputError(
                f"'{folder}' holds a different study, and the two cannot be mixed:\n"
                + "".join(f"  - {change}\n" for change in changes)
                + "Undo the change, give a changed method a new label, or use another folder (--out)."
            )
    shown: dict[tuple[str, str], Any] = {}
    for name, level in (pair for m in distinct.values() for c in m["conditions"] for pair in c["factors"].items()):
        if (other := shown.setdefault((name, level_label(level)), level)) != level:
            raise InputError(
                f"Two levels of '{name}' would both be shown as {level_label(level)} in '{folder}': "
                f"{json.dumps(other)} and {json.dumps(level)}. Give one of them another label."
            )


@dataclass(frozen=True)
class Union:
    """Everything that was planned for a folder. The largest plan sets the order."""

    manifests: list[Manifest]
    conditions: list[dict[str, Any]]
    methods: dict[str, dict[str, Any]]
    cells: dict[str, tuple[int, str, int]]  # key → the condition's position, the label, and planned replications

    @classmethod
    def of(cls, manifests: Sequence[Manifest]) -> Union:
        ordered = sorted(manifests, key=_size, reverse=True)
        conditions: dict[str, tuple[int, dict[str, Any]]] = {}
        methods: dict[str, dict[str, Any]] = {}
        cells: dict[str, tuple[int, str, int]] = {}
        for manifest in ordered:
            methods |= {label: method for label, method in manifest["methods"].items() if label not in methods}
            for name, condition in _by_levels(manifest).items():
                position, _ = conditions.setdefault(name, (len(conditions), condition))
                for label, cell in condition["cells"].items():
                    before = cells[cell["key"]][2] if cell["key"] in cells else 0
                    cells[cell["key"]] = (position, label, max(before, condition["replications"]))
        return cls(ordered, [condition for _, condition in conditions.values()], methods, cells)

    def design(self) -> dict[str, Any]:
        main = self.manifests[0]
        return {
            "name": main["name"],
            "seed": main["config"]["seed"],
            "replications": max(planned for _, _, planned in self.cells.values()),
            "config": main["config"],
            "versions": main["versions"],
            "commit": main["commit"],
            "conditions": [{key: c[key] for key in ("factors", "population", "analysis")} for c in self.conditions],
            "methods": self.methods,
        }

    def version_notes(self) -> Iterator[str]:
        for package in self.manifests[0]["versions"]:
            if len(found := {str(manifest["versions"].get(package)) for manifest in self.manifests}) > 1:
                yield f"Runs into this folder used different versions of {package}: {', '.join(sorted(found))}."


def _changes(old: Manifest, new: Manifest) -> Iterator[str]:
    yield from differences(old["factors"], new["factors"], "conditions")
    before, after = _by_levels(old), _by_levels(new)
    seen = set()
    for name in [name for name in before if name in after]:
        for change in differences(_shared(before[name], after[name]), _shared(after[name], before[name])):
            if change not in seen:
                seen.add(change)
                yield f"{change} (at {describe(after[name]['factors'])})"
    # Where neither plan covers the other's conditions, only the text can show that they are one design.
    if not seen and not (before.keys() <= after.keys() or after.keys() <= before.keys()):
        labels = old["config"]["methods"].keys() & new["config"]["methods"].keys()
        yield from differences(_template(old["config"], labels), _template(new["config"], labels))


def _shared(condition: dict[str, Any], other: dict[str, Any]) -> dict[str, Any]:
    """What a condition means, with the methods that the other plan has there too."""
    methods = {label: cell["meaning"] for label, cell in condition["cells"].items() if label in other["cells"]}
    return condition["meaning"] | {"methods": methods}


def _template(config: Mapping[str, Any], labels: set[str]) -> dict[str, Any]:
    methods = {label: config["methods"][label] for label in sorted(labels)}
    return {key: config.get(key, {}) for key in ("seed", "population", "analysis")} | {"methods": methods}


def _by_levels(manifest: Manifest) -> dict[str, dict[str, Any]]:
    return {digest(condition["factors"]): condition for condition in manifest["conditions"]}


def _keys(manifest: Manifest) -> Iterator[str]:
    return (cell["key"] for condition in manifest["conditions"] for cell in condition["cells"].values())


def _size(manifest: Manifest) -> tuple[int, int]:
    counts = [(len(c["cells"]), len(c["cells"]) * c["replications"]) for c in manifest["conditions"]]
    return sum(cells for cells, _ in counts), sum(fits for _, fits in counts)


def _method(cell: Cell, stated: Mapping[str, Any]) -> dict[str, Any]:
    """For reports. A setting that follows a factor is shown as the reference to it."""
    settings = cell.meaning["settings"]
    return {
        "use": cell.meaning["use"],
        "settings": settings | {key: stated[key] for key in settings if "${" in str(stated.get(key))},
        "formula": cell.method.formula,
        "rule": cell.method.rule,
        "analysis": stated.get("analysis"),
    }


@cache
def _versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: metadata.version(name) for name in _PACKAGES}


def _commit(folder: Path) -> str | None:
    """The commit of the repository that holds the study file, if there is one."""
    try:
        found = subprocess.run(["git", "rev-parse", "HEAD"], cwd=folder, capture_output=True, text=True, check=True)
    except OSError, subprocess.CalledProcessError:
        return None
    return found.stdout.strip()
