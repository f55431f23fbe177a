"""A manifest records what one run planned. A folder's study is the union of its manifests."""

import platform
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simstudy.study.canonical import canonical, defaults, digest
from simstudy.study.store.migrations import FORMAT, Manifest

if TYPE_CHECKING:
    from simstudy.study.spec.design import Cell, Condition, Study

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
            "defaults": {
                "analysis": defaults(type(study.cells[0].target.analysis)),
                "methods": {
                    cls.name: defaults(cls) for cls in dict.fromkeys(type(cell.method) for cell in study.cells)
                },
            },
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


def by_levels(manifest: Manifest) -> dict[str, dict[str, Any]]:
    return {digest(condition["factors"]): condition for condition in manifest["conditions"]}


def cell_keys(manifests: Sequence[Manifest]) -> dict[tuple[str, str], list[str]]:
    """The keys of each cell, by the hash of its levels and its label. The first is the one that new fits get.

    A cell has several only if two releases began it apart, and their files were then copied together.
    """
    found: dict[tuple[str, str], set[tuple[int, str]]] = {}
    for manifest in manifests:
        for name, condition in by_levels(manifest).items():
            for label, cell in condition["cells"].items():
                found.setdefault((name, label), set()).add((manifest["format"], cell["key"]))
    return {cell: list(dict.fromkeys(key for _, key in sorted(keys))) for cell, keys in found.items()}


@dataclass(frozen=True)
class Union:
    """Everything that was planned for a folder. The largest plan sets the order."""

    manifests: list[Manifest]
    conditions: list[dict[str, Any]]
    methods: dict[str, dict[str, Any]]
    cells: dict[str, tuple[int, str, int]]  # key → the condition's position, the label, and planned replications
    aliases: dict[str, str]  # every key → the one that its cell has in `cells`

    @classmethod
    def of(cls, manifests: Sequence[Manifest]) -> Union:
        ordered = sorted(manifests, key=_size, reverse=True)
        conditions: dict[str, tuple[int, dict[str, Any]]] = {}
        methods: dict[str, dict[str, Any]] = {}
        cells: dict[str, tuple[int, str, int]] = {}
        aliases = {key: keys[0] for keys in cell_keys(manifests).values() for key in keys}
        for manifest in ordered:
            methods |= {label: method for label, method in manifest["methods"].items() if label not in methods}
            for name, condition in by_levels(manifest).items():
                position, _ = conditions.setdefault(name, (len(conditions), condition))
                for label, cell in condition["cells"].items():
                    key = aliases[cell["key"]]
                    before = cells[key][2] if key in cells else 0
                    cells[key] = (position, label, max(before, condition["replications"]))
        return cls(ordered, [condition for _, condition in conditions.values()], methods, cells, aliases)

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


def _size(manifest: Manifest) -> tuple[int, int]:
    counts = [(len(c["cells"]), len(c["cells"]) * c["replications"]) for c in manifest["conditions"]]
    return sum(cells for cells, _ in counts), sum(fits for _, fits in counts)


def _method(cell: Cell, stated: Mapping[str, Any]) -> dict[str, Any]:
    """For reports. A setting that follows a factor is shown as the reference to it."""
    settings = cell.meaning["settings"]
    return {
        "entry": cell.entry,
        "use": cell.meaning["use"],
        "settings": settings | {key: stated[key] for key in settings if "${" in str(stated.get(key))},
        "formula": cell.method.formula_under(cell.target.analysis.estimator),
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
