"""Read a folder of results into tidy tables, with each fit counted once and in the study's order."""

import itertools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from simstudy.analysis.results import Results
from simstudy.study.canonical import as_shown, level_label
from simstudy.study.store.chunks import (
    DIAGNOSTICS,
    ESTIMATE_TYPES,
    FIT_INDICES,
    FIT_TYPES,
    NAMES,
    RESERVED,
    STATUSES,
    TRUTHS,
    VALUES,
)
from simstudy.study.store.compatibility import plugin_changes
from simstudy.study.store.folder import Store
from simstudy.study.store.manifest import CombinedPlan
from simstudy.study.store.statistics import statistic_column

_FIT_COLUMNS = [name for name in FIT_TYPES if name != "method"]
_TEXT = ["cell", "status", "message", "other_diagnostics", *NAMES]


def load(folder: str | Path) -> Results:
    """Everything that is stored in a study's folder, finished or not."""
    return Reader(Store.existing(folder)).results()


class Reader:
    """Reads a folder's table of fits at once, and its table of estimates on request.

    Knowing the fits' positions lets each chunk's estimates go straight into the final arrays.
    """

    def __init__(self, store: Store) -> None:
        store.check()
        self.paths = list(store.chunks())
        self.store, self.plan = store, CombinedPlan.of(store.manifests())
        self.factors = tuple(self.plan.manifests[0]["factors"])
        found = self._read_fits()
        if len(self.plan.aliases) > len(self.plan.cells):
            found["cell"] = found["cell"].map(lambda key: self.plan.aliases.get(key, key)).astype("category")
        known = found["cell"].isin(self.plan.cells)
        self.unplanned = int((~known).sum())
        found = self._in_order(found, known)
        self.fits = self._fits_table(found)
        self._found = found[["cell", "replication", "planned", "chunk", "start", "count"]].copy()

    @property
    def missing(self) -> int:
        """The number of planned fits that are not stored."""
        stored = self._found["replication"] <= self._found["planned"]
        return sum(planned for _, _, planned in self.plan.cells.values()) - int(stored.sum())

    @property
    def cells(self) -> pd.Series:
        """The cell key of each row of `fits`."""
        return self._found["cell"]

    def notes(self) -> tuple[str, ...]:
        notes = [
            f"{path.parent.name}/{path.name} is damaged and was left out. Run the study again to replace it."
            for path in sorted(self.store.damaged)
        ]
        if self.unplanned:
            notes.append(f"{self.unplanned:,} stored fits belong to no plan in this folder, and were left out.")
        notes += [
            f"Two levels of '{name}' differ only by rounding error, so its levels are given as text, with every digit."
            for name in self.factors
            if self._has_levels_shown_alike(name)
        ]
        pairs = itertools.combinations([manifest for manifest in self.plan.manifests if manifest["format"] == 1], 2)
        notes += [
            f"The plugin {name} was edited between runs into this folder, so its fits come from different code."
            for name in sorted({change.name for pair in pairs for change in plugin_changes(*pair)})
        ]
        return (*notes, *self.plan.version_notes())

    def results(self, notes: Sequence[str] = ()) -> Results:
        return Results(
            fits=self.fits,
            estimates=self._estimates_table(),
            factors=self.factors,
            design=self.plan.design(),
            missing=self.missing,
            notes=(*notes, *self.notes()),
            folder=self.store.folder,
        )

    def _read_fits(self) -> pd.DataFrame:
        """A row for each stored fit, with its chunk, its first row there, and its number of estimates."""
        tables = []
        for number, path in enumerate(self.paths):
            table = _read(path, self.factors, [*_FIT_COLUMNS, "position", "penalized"])
            start = np.flatnonzero(table["position"].to_numpy() == 0)
            heads = table.take(start)
            count = np.diff(start, append=len(table)) * pc.is_valid(heads["penalized"]).to_numpy()
            places = {"chunk": np.full(len(start), number), "start": start, "count": count}
            tables.append(pa.table({name: heads[name] for name in _FIT_COLUMNS} | places))
        if not tables:
            types = {name: FIT_TYPES[name] for name in _FIT_COLUMNS} | dict.fromkeys(
                ("chunk", "start", "count"), pa.int64()
            )
            tables.append(pa.schema(types).empty_table())
        whole = pa.concat_tables(tables)
        unused = [name for name in DIAGNOSTICS if whole[name].null_count == len(whole) and name not in FIT_INDICES]
        return whole.drop_columns(unused).to_pandas()

    def _in_order(self, found: pd.DataFrame, known: pd.Series) -> pd.DataFrame:
        """The planned fits in the study's order, each once. Of two copies, one that is not an error wins."""
        labels = {label: index for index, label in enumerate(self.plan.methods)}
        plan = np.array([(condition, labels[label], count) for condition, label, count in self.plan.cells.values()])
        condition, method, planned = plan[pd.Index(self.plan.cells).get_indexer(found["cell"])].T
        found = found.assign(condition=condition, method=method, planned=planned, failed=found["status"] == "error")
        keys = ["condition", "replication", "method"]
        order = found.loc[known, [*keys, "failed", "chunk"]].sort_values([*keys, "failed", "chunk"])
        return found.take(order.drop_duplicates(keys).index).reset_index(drop=True)

    def _fits_table(self, found: pd.DataFrame) -> pd.DataFrame:
        columns = {name: self._levels(name).take(found["condition"].to_numpy()) for name in self.factors}
        columns |= {
            "replication": found["replication"],
            "method": pd.Categorical.from_codes(found["method"], list(self.plan.methods)),
            "status": found["status"].astype("category").cat.set_categories(STATUSES),
            "admissible": found["admissible"],
            "message": found["message"].astype("category").cat.remove_unused_categories(),
        }
        columns |= {name: found[name] for name in ("seconds", "n_used", "discrepancy")}
        columns |= {name: found[name] for name in DIAGNOSTICS if name in found and name not in self.factors}
        texts = found["other_diagnostics"].astype("category").cat
        records: list[dict[str, Any]] = [*map(json.loads, texts.categories), {}]  # the code -1 picks the empty one
        for name in dict.fromkeys(name for record in records for name in record):
            values = statistic_column([record.get(name) for record in records])[texts.codes.to_numpy()]
            if name in DIAGNOSTICS and name not in self.factors and not isinstance(values, pd.Categorical):
                values = pd.Series(values).to_numpy(float, na_value=np.nan)  # these fits predate the name's own column
                columns[name] = np.where(np.isnan(values), columns.get(name, np.nan), values)
            else:
                columns[f"diagnostic_{name}" if name in RESERVED or name in self.factors else name] = values
        return pd.DataFrame(columns)

    def _levels(self, name: str) -> Any:
        """A factor's level in each condition."""
        levels = [condition["factors"][name] for condition in self.plan.conditions]
        if self.plan.manifests[0]["factors"][name] != "text" and not self._has_levels_shown_alike(name):
            return np.array(levels)
        texts = list(map(level_label, levels))
        return pd.Categorical(texts, list(dict.fromkeys(texts)))

    def _has_levels_shown_alike(self, name: str) -> bool:
        """Whether tables would show two of a numeric factor's levels alike. Format 1 let such levels in."""
        if self.plan.manifests[0]["factors"][name] == "text":
            return False
        levels = {condition["factors"][name] for condition in self.plan.conditions}
        return len(set(map(as_shown, levels))) < len(levels)

    def _estimates_table(self) -> pd.DataFrame:
        pa.default_memory_pool().release_unused()
        count = self._found["count"].to_numpy()
        first, total = np.cumsum(count) - count, int(count.sum())
        columns: dict[str, Any] = {name: np.empty(total, np.int32) for name in NAMES}
        columns |= {"penalized": np.empty(total, bool)} | {name: np.empty(total) for name in VALUES + TRUTHS}
        words: dict[str, dict[str, int]] = {name: {} for name in NAMES}
        for number, fits in self._found[count > 0].groupby("chunk"):
            table, sizes = _read(self.paths[number], self.factors, list(ESTIMATE_TYPES)), fits["count"].to_numpy()
            within = np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)
            table = table.take(np.repeat(fits["start"].to_numpy(), sizes) + within)
            places = np.repeat(first[fits.index], sizes) + within
            for name, column in columns.items():
                column[places] = _codes(table[name], words[name]) if name in words else table[name].to_numpy()
        for name in NAMES:
            codes, order = pd.factorize(columns[name])
            known = list(words[name])
            columns[name] = pd.Categorical.from_codes(codes, pd.Index([known[code] for code in order], dtype=str))
        if np.isnan(columns["selected_truth"]).all():
            del columns["selected_truth"]
        keys = {name: self.fits[name].array.repeat(count) for name in (*self.factors, "replication", "method")}
        fit = np.repeat(np.arange(len(count), dtype=np.int32), count)
        return pd.DataFrame(keys | {k: v for k, v in columns.items() if k not in keys} | {"fit": fit}, copy=False)


def _read(path: Path, factors: Sequence[str], columns: list[str]) -> pa.Table:
    """Read these columns of a chunk.

    A column that was added after the chunk was written is null, also if one of the chunk's factors has its name.
    """
    metadata = pq.read_metadata(path)
    present = [name for name in columns if name in metadata.schema.names and name not in factors]
    with pq.ParquetFile(path, metadata=metadata, read_dictionary=[name for name in _TEXT if name in present]) as file:
        table = file.read(present, use_threads=False)
    for name in [name for name in columns if name not in present]:
        empty = pa.nulls(len(table), (FIT_TYPES | ESTIMATE_TYPES)[name])
        empty = empty.fill_null("") if name in NAMES else empty
        table = table.append_column(name, empty.dictionary_encode() if name in _TEXT else empty)
    return table


def _codes(column: pa.ChunkedArray, words: dict[str, int]) -> np.ndarray:
    """The position in `words` of each value of a text column, shape (rows,). New values are added to `words`."""
    array = column.combine_chunks()
    known = np.array([words.setdefault(word, len(words)) for word in array.dictionary.to_pylist()])
    return known[array.indices.to_numpy()]
