"""A chunk: some finished fits as one flat Parquet file. docs/results-format.md describes the columns."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from simstudy.methods.record import Statistic
from simstudy.sem.syntax.selectors import Parameter
from simstudy.study.canonical import level_label
from simstudy.study.store.migrations import FORMAT

STATUSES = ("ok", "not_converged", "unidentified", "error")
FIT_INDICES = ("chisq", "df", "pvalue", "rmsea", "cfi", "tli", "srmr", "aic")  # every table of fits has these
_ALSO_FACTORS = (*FIT_INDICES, "congruence", "prediction_error")  # a factor may have such a name, and then gets it
DIAGNOSTICS = (
    *("logl", "npar", "bic", "lambda", "at_edge"),
    *("rhat", "ess_bulk", "ess_tail", "divergences", "draws", "gradients"),
    *_ALSO_FACTORS,
)
NAMES = ("parameter", "group", "kind", "label")
VALUES = ("estimate", "se", "lower", "upper", "standardized", "p_positive", "hdi_level", "inclusion")
TRUTHS = ("truth", "true_standardized", "selected_truth")

FIT_TYPES = {
    "replication": pa.int32(),
    "method": pa.string(),
    "cell": pa.string(),
    "status": pa.string(),
    "admissible": pa.bool_(),
    "message": pa.string(),
    "seconds": pa.float64(),
    "n_used": pa.int32(),
    "discrepancy": pa.float64(),
    **dict.fromkeys(DIAGNOSTICS, pa.float64()),
    "other_diagnostics": pa.string(),
}
ESTIMATE_TYPES = {
    **dict.fromkeys(NAMES, pa.string()),
    "penalized": pa.bool_(),
    **dict.fromkeys(VALUES + TRUTHS, pa.float64()),
}
_SUMMARIES = ("rule", "target", "measure", "value", "mcse", "versus", "cutoff", "tpr", "fpr", "tpr_mcse", "fpr_mcse")
RESERVED = frozenset([*FIT_TYPES, *ESTIMATE_TYPES, *_SUMMARIES, "position", "fit", "fits"]).difference(_ALSO_FACTORS)
"""The names that no factor can have."""
_FACTOR_TYPES = {"integer": pa.int64(), "number": pa.float64(), "text": pa.string()}


class ParameterRows:
    """The free parameters that fits report, which `free` indexes in `parameters`. Many fits share one instance."""

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        self.parameters = parameters
        self.free = np.flatnonzero([p.free for p in parameters])
        self.kept = [p for p in parameters if p.free]
        keys = [(p.name, p.group) for p in self.kept]
        if len(set(keys)) < len(keys):
            raise ValueError("The fit reports a parameter twice.")

    def truths(self, values: Mapping, standardized: Mapping) -> dict[str, np.ndarray]:
        """The columns of true values, from those by (parameter, group)."""
        keys = [(p.name, p.group) for p in self.parameters]
        columns = (np.array([own.get(key, np.nan) for key in keys], dtype=float) for own in (values, standardized))
        return dict(zip(TRUTHS, columns, strict=False))


class FitRecord(NamedTuple):
    """A finished fit. Each of `columns` has shape (len(rows.parameters),), and a failed fit has no `rows`."""

    cell: str
    method: str
    levels: Mapping[str, Any]
    replication: int
    status: str
    message: str
    seconds: float = np.nan
    n_used: int = 0
    admissible: bool = False
    discrepancy: float = np.nan
    diagnostics: Mapping[str, Statistic] = frozendict()
    rows: ParameterRows | None = None
    columns: Mapping[str, np.ndarray] = frozendict()


def chunk_schema(factors: Mapping[str, str]) -> pa.Schema:
    types = {name: _FACTOR_TYPES[kind] for name, kind in factors.items()}
    return pa.schema(types | FIT_TYPES | {"position": pa.int32()} | ESTIMATE_TYPES | types)


def encode(records: Sequence[FitRecord], factors: Mapping[str, str]) -> bytes:
    """The bytes of a Parquet file of these fits. The file's footer lists them, so that resuming reads no column."""
    runs: dict[tuple[str, ParameterRows | None], list[FitRecord]] = {}
    keys: dict[str, list[int]] = {}
    for record in records:
        runs.setdefault((record.cell, record.rows), []).append(record)
        keys.setdefault(record.cell, []).append(record.replication)
    schema = chunk_schema(factors)
    return _file(pa.Table.from_batches([_batch(run, schema) for run in runs.values()], schema), keys)


def with_keys(data: bytes, keys: Mapping[str, str]) -> bytes:
    """The chunk's bytes with its cell keys replaced as `keys` maps them, for use in another folder."""
    fits: dict[str, list[int]] = {}
    for cell, replications in (stored := stored_keys(data)).items():
        fits.setdefault(keys.get(cell, cell), []).extend(replications.tolist())
    if fits.keys() == stored.keys():
        return data
    table = pq.read_table(pa.BufferReader(data))
    cells = pa.array([keys.get(cell, cell) for cell in stored]).take(pc.index_in(table["cell"], pa.array(list(stored))))
    return _file(table.set_column(table.column_names.index("cell"), "cell", cells), fits)


def _file(table: pa.Table, fits: Mapping[str, list[int]]) -> bytes:
    table = table.replace_schema_metadata({"simstudy": json.dumps({"format": FORMAT, "fits": fits})})
    sink = pa.BufferOutputStream()
    repeating = [name for name in table.column_names if name not in VALUES]
    pq.write_table(table, sink, compression="snappy", use_dictionary=repeating, write_statistics=False)
    return sink.getvalue().to_pybytes()


def stored_keys(data: bytes) -> dict[str, np.ndarray]:
    """The replications that a chunk holds, by cell key, from its footer."""
    footer = json.loads(pq.read_metadata(pa.BufferReader(data)).metadata[b"simstudy"])
    return {cell: np.array(replications, dtype=np.int32) for cell, replications in footer["fits"].items()}


def _batch(run: Sequence[FitRecord], schema: pa.Schema) -> pa.RecordBatch:
    """The table rows of fits that have the same cell and parameters: one for each fit and free parameter."""
    rows = run[0].rows
    height = len(rows.kept) if rows else 1
    fit, position = (pa.array(index.ravel()) for index in np.indices((len(run), height), dtype=np.int32))
    columns = {
        name: pa.array(values, schema.field(name).type).take(fit) for name, values in _fit_columns(run, schema).items()
    }
    if rows:
        name, kind, group, label, _, penalized = zip(*rows.kept, strict=True)
        fixed = {
            "parameter": name,
            "group": group,
            "kind": kind,
            "label": label,
            "penalized": np.array(penalized, bool),
        }
        for key, values in fixed.items():
            columns[key] = pa.array(values, ESTIMATE_TYPES[key], from_pandas=True).take(position)
        blank = np.full(len(rows.parameters), np.nan)
        for key in {key for record in run for key in record.columns}:
            stacked = np.array([record.columns.get(key, blank) for record in run], dtype=float)
            columns[key] = pa.array(stacked[:, rows.free].ravel(), from_pandas=True)
    columns["position"] = position
    return pa.record_batch(
        [columns[f.name] if f.name in columns else pa.nulls(len(fit), f.type) for f in schema], schema
    )


def _fit_columns(run: Sequence[FitRecord], schema: pa.Schema) -> dict[str, Any]:
    """The columns that describe a whole fit, with one value for each fit."""
    fields = dict(zip(FitRecord._fields, zip(*run, strict=True), strict=True))
    found: dict[str, Any] = {name: values for name, values in fields.items() if name in FIT_TYPES}
    for name, level in run[0].levels.items():
        found[name] = [level_label(level) if schema.field(name).type == pa.string() else level] * len(run)
    reported = {name for diagnostics in fields["diagnostics"] for name in diagnostics}
    with_columns = reported.intersection(DIAGNOSTICS).difference(run[0].levels)
    for name in with_columns:
        found[name] = [diagnostics.get(name) for diagnostics in fields["diagnostics"]]
    if others := sorted(reported - with_columns):
        found["other_diagnostics"] = [json.dumps({k: d[k] for k in others if k in d}) for d in fields["diagnostics"]]
    return found
