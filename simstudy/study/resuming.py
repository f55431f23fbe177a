"""Find a study's folder, and give the study the levels and cell keys that the folder already uses."""

import dataclasses
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from simstudy.errors import InputError
from simstudy.study.canonical import canonical, digest
from simstudy.study.spec.builder import build_study
from simstudy.study.spec.design import Study
from simstudy.study.spec.levels import respelled
from simstudy.study.spec.planning import make_manifest
from simstudy.study.store.compatibility import changes
from simstudy.study.store.folder import Store
from simstudy.study.store.manifest import cell_keys
from simstudy.study.store.migrations import Manifest
from simstudy.study.stored_models import check_stored_models

_RUNS = Path("runs")


def open_folder(study: Study, out: str | Path | None) -> tuple[Study, Store]:
    """The study with its folder's spelling of levels and its cell keys, and that folder. Nothing is written."""
    store = Store(default_folder(study) if out is None else out)
    study = with_stored_keys(_with_stored_levels(study, store.manifests()), store.manifests())
    check_stored_models(study, store)
    return study, store


def default_folder(study: Study) -> Path:
    """The folder of a study without `out`: runs/NAME for a study file.

    A study given as a mapping gets the folder of a stored study that it extends, or else a new one.
    """
    name = study.source.name
    if study.source.path:
        return _RUNS / name
    design = {key: value for key, value in study.source.config.items() if key not in ("replications", "executor")}
    fresh = _RUNS / f"{name}-{digest(canonical(design))[:8]}"
    folders = [] if fresh.exists() else [_RUNS / name, *sorted(_RUNS.glob(f"{name}-{'[0-9a-f]' * 8}"))]
    return next((folder for folder in folders if _extends(study, Store(folder))), fresh)


def with_stored_keys(study: Study, stored: Sequence[Manifest]) -> Study:
    """The study with each cell's key replaced by its key in the folder, whichever release chose that key."""
    keys = cell_keys(stored)
    cells = tuple(
        dataclasses.replace(cell, key=keys.get((digest(cell.condition.levels), cell.label), [cell.key])[0])
        for cell in study.cells
    )
    return dataclasses.replace(study, cells=cells)


def _with_stored_levels(study: Study, stored: Sequence[Manifest]) -> Study:
    config = respelled(study.source.config, [manifest["config"] for manifest in stored])
    return study if config == study.source.config else build_study(dataclasses.replace(study.source, config=config))


def _extends(study: Study, store: Store) -> bool:
    """Whether the study has all the cells of some run into this folder, and differs from none by an edit of its own."""
    with suppress(InputError):  # a newer release wrote the folder
        if stored := store.manifests():
            study = _with_stored_levels(study, stored)
            plan = make_manifest(study, dict.fromkeys(study.conditions, study.replications), stored)
            cells = cell_keys([plan]).keys()
            return any(cell_keys([old]).keys() <= cells for old in stored) and not any(
                change.cause == "study" for old in stored for change in changes(old, plan)
            )
    return False
