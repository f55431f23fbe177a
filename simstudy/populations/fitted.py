"""A fitted model as a population."""

from typing import Any

import numpy as np

from simstudy.sem.model.sample import Sample
from simstudy.sem.syntax.statements import Entry


def population_block(sample: Sample, theta: np.ndarray) -> dict[str, Any]:
    """A `population` block whose syntax holds the estimates θ. The moments of fixed predictors are the sample's."""
    model = sample.model
    by_group = model.row_values(theta)[: len(model.rows)].reshape(len(model.groups), -1)
    values = {row.entry: column for row, column in zip(model.rows, by_group.T, strict=False) if row.kind != "scale"}
    for a, name in enumerate(model.predictors):
        values |= {Entry(name, "~~", model.predictors[b]): sample.covariances[:, a, b] for b in range(a + 1)}
        if model.meanstructure:
            values[Entry(name, "~1", "")] = sample.means[:, a]
    statements: dict[str, list[str]] = {}
    for entry, column in values.items():
        numbers = [repr(float(value)) for value in column]
        value = numbers[0] if len(set(numbers)) == 1 else f"c({', '.join(numbers)})"
        statements.setdefault(f"{entry.lhs} {entry.op.removesuffix('1')}", []).append(f"{value}*{entry.rhs or 1}")
    statements |= {f"{name} =~": ["0"] for name in model.latent if f"{name} =~" not in statements}
    block: dict[str, Any] = {"model": "".join(f"{left} {' + '.join(terms)}\n" for left, terms in statements.items())}
    if len(model.groups) > 1:
        block |= {"groups": list(model.groups), "group_shares": sample.counts.tolist()}
    return block
