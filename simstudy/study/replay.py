"""Rebuild one sample of a stored study, and fit it again in this process."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from simstudy.data.population import GROUP_COLUMN
from simstudy.methods.base import Fit
from simstudy.sem.validation import InputError, check_keys, listing, suggest
from simstudy.study.design import Cell, build_study
from simstudy.study.fitting import make_sample
from simstudy.study.loader import Source
from simstudy.study.manifest import Union, make_manifest
from simstudy.study.meaning import canonical, describe, level_label
from simstudy.study.plugins import load_plugins
from simstudy.study.store import Store


class Replay(NamedTuple):
    store: Store
    cell: Cell
    replication: int

    @classmethod
    def find(
        cls,
        folder: str | Path,
        condition: Mapping[str, Any],
        replication: int,
        method: str,
        plugins: Sequence[Path] = (),
    ) -> Replay:
        """`condition` needs only the factors that single one out. Code is never loaded from the folder."""
        load_plugins(plugins)
        store = Store.existing(folder)
        plan = Union.of(store.manifests())
        if replication < 1:
            raise InputError("Replications are counted from 1.")
        if method not in plan.methods:
            raise InputError(f"The study has no method '{method}'. {suggest(method, plan.methods)}")
        levels = _match([entry["factors"] for entry in plan.conditions], condition)
        for manifest in plan.manifests:
            if any(entry["factors"] == levels and method in entry["cells"] for entry in manifest["conditions"]):
                return cls(store, _rebuild(store, manifest, levels, method), replication)
        raise InputError(f"{method} was not planned at {describe(levels)}.")

    def data(self) -> pd.DataFrame:
        """The sample as it was drawn, before any missing-data rule."""
        draw, _ = self.cell.condition.draw(self.replication)
        frame = pd.DataFrame(draw.columns)
        if draw.membership is not None:
            frame[GROUP_COLUMN] = np.array(self.cell.condition.population.groups)[draw.membership]
        return frame

    def fit(self) -> Fit:
        """An exception is not caught here, so that it can be debugged."""
        draw, seed = self.cell.condition.draw(self.replication)
        return self.cell.method.fit(make_sample(self.cell.target.model(), draw), seed)

    def stored(self) -> pd.DataFrame | None:
        """The rows that the study saved for this fit."""
        for path, keys in self.store.chunks().items():
            if self.replication in keys.get(self.cell.key, ()):
                filters = [("cell", "=", self.cell.key), ("replication", "=", self.replication)]
                return pq.read_table(path, filters=filters).to_pandas()
        return None


def _match(conditions: Sequence[dict[str, Any]], wanted: Mapping[str, Any]) -> dict[str, Any]:
    check_keys(wanted, conditions[0])
    texts = {name: level_label(level) for name, level in canonical(wanted).items()}
    found = [levels for levels in conditions if all(level_label(levels[name]) == text for name, text in texts.items())]
    if len(found) != 1:
        choices = listing((f"({describe(levels)})" for levels in found or conditions), 6)
        problem = f"{len(found)} conditions match" if found else f"No condition has {describe(wanted)}"
        raise InputError(f"{problem}. Pick one with --condition FACTOR=LEVEL: {choices}.")
    return found[0]


def _rebuild(store: Store, manifest: dict[str, Any], levels: dict[str, Any], method: str) -> Cell:
    """Only this method is built, so the plugins of the others are not needed."""
    entries = manifest["config"]["methods"]
    entry = method if method in entries else max((key for key in entries if method.startswith(f"{key}[")), key=len)
    study = build_study(Source(manifest["name"], manifest["config"] | {"methods": {entry: entries[entry]}}), [levels])
    rebuilt = make_manifest(study, dict.fromkeys(study.conditions, 1), store.manifests())
    store.check(rebuilt)  # a plugin may have changed since
    return next(cell for cell in study.cells if cell.label == method)
