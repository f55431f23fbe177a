"""Refuse to add to fits from an earlier release, if that release made another model of the same syntax."""

import numpy as np
import pyarrow.parquet as pq

from simstudy.errors import InputError
from simstudy.sem.model.compiled import Model
from simstudy.sem.model.symmetry import exchangeable_factors
from simstudy.study.spec.design import Cell, Study
from simstudy.study.spec.planning import make_manifest
from simstudy.study.store.folder import Store
from simstudy.study.store.manifest import cell_keys
from simstudy.study.store.migrations import FORMAT


def check_stored_models(study: Study, store: Store) -> None:
    """Refuse the folder if an earlier format's fits do not belong to the analysis models as they are now built.

    One stored fit of each model is checked. It must be a point of today's model, with its factors in the true order.
    """
    earlier = [manifest for manifest in store.manifests() if manifest["format"] < FORMAT]
    keys = {key for own in cell_keys(earlier).values() for key in own}
    waiting = {cell.key: cell for cell in study.cells if cell.key in keys}
    if not waiting:
        return
    store.check([make_manifest(study, dict.fromkeys(study.conditions, 1), store.manifests())])  # an edit is named first
    checked = set()
    for path, stored in store.chunks().items():
        for cell in [waiting[key] for key in stored if key in waiting]:
            if (name := (cell.analysis_model.analysis, cell.analysis_model.groups, cell.method.name)) not in checked:
                filters = [("cell", "=", cell.key), ("status", "=", "ok")]
                rows = pq.read_table(path, columns=["replication", "parameter", "group", "estimate"], filters=filters)
                if len(rows):
                    checked.add(name)
                    _check(cell, rows.to_pylist(), store)


def _check(cell: Cell, rows: list[dict], store: Store) -> None:
    model, first = cell.analysis_model.compile(), rows[0]["replication"]
    estimates = {(row["parameter"], row["group"]): row["estimate"] for row in rows if row["replication"] == first}
    if exchangeable_factors(model):
        reason = "its factors were not put in the true order"
    elif not cell.specification["code"] and not _is_a_point_of(model, estimates):
        reason = "its model then had other free or equal parameters than lavaan gives it"
    else:
        return
    raise InputError(
        f"'{store.folder}' holds fits of {cell.label} from an earlier release, and {reason}. "
        "They still open, but new fits cannot join them. Use another folder (--out)."
    )


def _is_a_point_of(model: Model, estimates: dict[tuple[str, str], float | None]) -> bool:
    """Whether the estimates are those of the model's free parameters, and equal where the model ties them."""
    if estimates.keys() != {(p.name, p.group) for p in model.parameters if p.free}:
        return False
    values = np.array([estimates.get((p.name, p.group)) for p in model.map.parameters], dtype=float)
    tied = (np.count_nonzero(model.map.basis, axis=1) == 1) & (model.map.offset == 0) & ~np.isnan(values)
    implied = model.linear_values(np.nan_to_num(values[model.map.owners]))
    return bool(np.allclose(implied[tied], values[tied], 1e-6, 0))
