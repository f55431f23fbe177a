"""Rebuild one sample of a stored study, and fit it again in this process."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from simstudy.errors import InputError, listing, suggest
from simstudy.methods.base import Fit
from simstudy.schema import check_keys
from simstudy.sem.syntax.options import GROUP_COLUMN
from simstudy.study.canonical import canonical, describe, level_label
from simstudy.study.execution.alignment import align
from simstudy.study.plugins.loading import load_plugins
from simstudy.study.resuming import with_stored_keys
from simstudy.study.spec.builder import build_study
from simstudy.study.spec.design import Cell
from simstudy.study.spec.loader import StudySource
from simstudy.study.spec.planning import make_manifest
from simstudy.study.store.compatibility import check_compatible
from simstudy.study.store.folder import Store
from simstudy.study.store.manifest import CombinedPlan
from simstudy.study.store.migrations import RETIRED_VALUES, Manifest


class Replay(NamedTuple):
    """One replication of one cell of a stored study."""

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
        """Rebuild the cell of this method and condition from the folder's manifests.

        `condition` needs only enough factors to single one out. Code is never loaded from the folder.
        """
        load_plugins(plugins)
        store = Store.existing(folder)
        plan = CombinedPlan.of(store.manifests())
        if replication < 1:
            raise InputError("Replications are counted from 1.")
        if method not in plan.methods:
            raise InputError(f"The study has no method '{method}'. {suggest(method, plan.methods)}")
        levels = _match([entry["factors"] for entry in plan.conditions], condition)
        for manifest in sorted(plan.manifests, key=lambda m: -m["format"]):  # a later format knows more of a plugin
            if any(entry["factors"] == levels and method in entry["cells"] for entry in manifest["conditions"]):
                return cls(store, _rebuild(store, manifest, levels, method), replication)
        raise InputError(f"{method} was not planned at {describe(levels)}.")

    def data(self) -> pd.DataFrame:
        """The sample as it was drawn, before any missing-data rule."""
        scenario = self.cell.condition.scenario_of(self.replication)
        draw, _ = scenario.draw(self.replication)
        frame = pd.DataFrame(draw.columns)
        if draw.membership is not None:
            frame[GROUP_COLUMN] = np.array(scenario.population.groups)[draw.membership]
        return frame

    def fit(self) -> Fit:
        """Fit the sample again. A method's exception is not caught, so that it can be debugged."""
        scenario = self.cell.condition.scenario_of(self.replication)
        (draw, seed), analysis_model = scenario.draw(self.replication), scenario.analysis_model(self.cell.entry)
        return align(self.cell.method.fit(draw.as_sample(analysis_model.compile()), seed), analysis_model.truth)

    def stored(self) -> pd.DataFrame | None:
        """The rows that the study saved for this fit, or None if it has not saved it."""
        aliases = CombinedPlan.of(self.store.manifests()).aliases
        for path, keys in self.store.chunks().items():
            for key, replications in keys.items():
                if aliases.get(key) == self.cell.key and self.replication in replications:
                    filters = [("cell", "=", key), ("replication", "=", self.replication)]
                    return pq.read_table(path, filters=filters).to_pandas()
        return None


def _match(conditions: Sequence[dict[str, Any]], wanted: Mapping[str, Any]) -> dict[str, Any]:
    """The levels of the one condition that has all the wanted levels."""
    check_keys(wanted, conditions[0])
    texts = {name: level_label(level) for name, level in canonical(wanted).items()}
    found = [levels for levels in conditions if all(level_label(levels[name]) == text for name, text in texts.items())]
    if len(found) != 1:
        choices = listing((f"({describe(levels)})" for levels in found or conditions), 6)
        problem = f"{len(found)} conditions match" if found else f"No condition has {describe(wanted)}"
        raise InputError(f"{problem}. Pick one with --condition FACTOR=LEVEL: {choices}.")
    return found[0]


def _rebuild(store: Store, manifest: Manifest, levels: dict[str, Any], method: str) -> Cell:
    """Build this one cell, which needs neither the plugins of other methods nor the other points of its grid."""
    condition = next(entry for entry in manifest["conditions"] if entry["factors"] == levels)
    settings = condition["cells"][method]["meaning"]["settings"]
    for value in settings.values():
        if isinstance(value, str) and value in RETIRED_VALUES:
            raise InputError(f"{RETIRED_VALUES[value]}. So this release cannot replay {method}.")
    name = manifest["methods"][method]["entry"]
    entry = {key: settings.get(key, value) for key, value in manifest["config"]["methods"][name].items()}
    # On another machine a population's data file is looked for in the working folder.
    folder = stored if (stored := Path(manifest.get("data_folder", ""))).is_dir() else Path()
    source = StudySource(manifest["name"], manifest["config"] | {"methods": {method: entry}}, folder=folder)
    study = build_study(source, [levels])
    study = with_stored_keys(study, store.manifests())
    rebuilt = make_manifest(study, dict.fromkeys(study.conditions, 1), store.manifests())
    rebuilt["methods"][method]["entry"], rebuilt["config"] = name, manifest["config"]
    check_compatible([[manifest], [rebuilt]], store.folder)  # a plugin may have changed since
    return study.cells[0]
