"""Write down a checked study as the manifest that a run stores in its folder."""

import platform
import subprocess
from collections.abc import Mapping, Sequence
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from simstudy.study.canonical import canonical, defaults
from simstudy.study.spec.design import Cell, Condition, Study
from simstudy.study.store.migrations import FORMAT, Manifest

_PACKAGES = ("simstudy", "jax", "jaxlib", "numpyro", "numpy", "scipy", "pandas", "pyarrow")


def make_manifest(study: Study, planned: Mapping[Condition, int], stored: Sequence[Manifest]) -> Manifest:
    """The manifest of a run with the `planned` replications, into a folder that has the `stored` manifests."""
    config = {key: value for key, value in study.source.config.items() if key != "executor"}
    conditions = [
        {
            "factors": condition.levels,
            "replications": planned[condition],
            **condition.blocks,
            "meaning": condition.specification,
            "cells": {cell.label: {"key": cell.key, "meaning": cell.specification} for cell in cells},
        }
        for condition, cells in study.conditions.items()
    ]
    classes = dict.fromkeys(type(cell.method) for cell in study.cells)
    fingerprints = filter(None, (cls.fingerprint() for cls in classes))
    uses_data = any("data" in condition.specification["analysis"] for condition in study.conditions)
    return canonical(
        {
            "format": FORMAT,
            "name": study.source.name,
            "versions": _versions() | {name: version for own in fingerprints for name, version in own.versions.items()},
            "commit": _commit(study.source.path.parent if study.source.path else Path.cwd()),
            "config": config,
            "factors": factor_kinds(study, stored),
            "methods": {cell.label: _method(cell, config["methods"][cell.entry]) for cell in study.cells},
            "defaults": {
                "analysis": defaults(type(study.cells[0].analysis_model.analysis)),
                "methods": {cls.name: cls.setting_defaults() for cls in classes},
            },
            "conditions": conditions,
        }
        | ({"statistics": study.statistics} if study.statistics else {})
        | ({"data_folder": str(study.cells[0].condition.blueprint.folder)} if uses_data else {})
    )


def factor_kinds(study: Study, stored: Sequence[Manifest] = ()) -> dict[str, str]:
    """Each factor's column type: integer, number or text. One that the folder already holds as text stays text."""
    kinds = {}
    for name in study.cells[0].condition.levels:
        numeric = all(type(condition.levels[name]) in (int, float) for condition in study.conditions)
        numeric &= all(manifest["factors"].get(name) != "text" for manifest in stored)
        kinds[name] = "text" if not numeric else "integer" if name == "n" else "number"
    return kinds


def _method(cell: Cell, stated: Mapping[str, Any]) -> dict[str, Any]:
    """A method's description for reports. A setting that follows a factor is shown as the reference to that factor."""
    settings = cell.specification["settings"]
    return {
        "entry": cell.entry,
        "use": cell.specification["use"],
        "settings": settings | {key: stated[key] for key in settings if "${" in str(stated.get(key))},
        "formula": cell.method.formula_under(cell.analysis_model.estimator),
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
