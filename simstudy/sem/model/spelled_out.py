"""A compiled model as lavaan syntax that states every parameter, so that no option or default can change it."""

from typing import Any

import numpy as np
from lark import Token

from simstudy.sem.model.compiled import Model
from simstudy.sem.syntax.statements import Entry

_SIGNS = frozendict(add="+", subtract="-", multiply="*", divide="/", power="^")


def spelled_out(model: Model) -> str:
    """The syntax, with what `std_lv`, `group_equal` and `penalize` imply written into it."""
    size, groups = len(model.rows) // len(model.groups), len(model.groups)
    labels, constraints = _labels_and_constraints(model)
    values = ["NA" if np.isnan(value) else repr(float(value)) for value in model.fixed_values]
    lines = [f"{name} =~ 0" for name in model.latent if name in model.roles.phantoms]
    for name, factors in model.syntax.exploratory:
        items = [row.entry.rhs for row in model.rows[:size] if row.entry[:2] == (factors[0], "=~")]
        lines.append(" + ".join(f'efa("{name}")*{factor}' for factor in factors) + f" =~ {' + '.join(items)}")
    for first, row in enumerate(model.rows[:size]):
        if row.derived or _is_implied_by_block(model, row.entry):
            continue
        lhs, op, rhs = row.entry
        modifiers = [_vector(values[first::size])]
        if any(labels[first::size]):
            modifiers.append(_vector([labels[r] or f"par.{r + 1}" for r in range(first, size * groups, size)]))
        if "NA" in values[first::size] and None not in (starts := [own.start for own in model.rows[first::size]]):
            modifiers.append(f"start({_vector(list(map(repr, starts)))})")
        lines.append(f"{lhs} {op.removesuffix('1')} {' + '.join(f'{each}*{rhs or 1}' for each in modifiers)}")
    names = {p.label: labels[r] or f"({values[r]})" for r, p in enumerate(model.parameters[: len(labels)]) if p.label}
    lines += [f"{name} := {_arithmetic(expression, names)}" for name, expression in model.syntax.definitions]
    return "\n".join([*lines, *constraints])


def _is_implied_by_block(model: Model, entry: Entry) -> bool:
    """Whether this is a loading, variance or covariance within an efa() block, which lavaan must set up itself."""
    within = {entry.lhs} if entry.op == "=~" else {entry.lhs, entry.rhs} if entry.op == "~~" else {""}
    return any(within <= set(factors) for _, factors in model.syntax.exploratory)


def _labels_and_constraints(model: Model) -> tuple[list[str], list[str]]:
    """A label for each row that needs one, which equal rows share, and the other linear constraints among the rows."""
    offset, basis = model.map.offset[: len(model.rows)], model.map.basis[: len(model.rows)]
    equal: dict[bytes, list[int]] = {}
    for r in np.flatnonzero(basis.any(axis=1)):
        equal.setdefault((np.append(basis[r], offset[r]).round(12) + 0.0).tobytes(), []).append(r)
    labels, constraints, independent = [""] * len(model.rows), [], list[int]()
    is_constrained = len(equal) > len(model.coordinates)
    for rows in equal.values():
        stated = [label for r in rows if (label := model.rows[r].label) and "~" not in label]
        if stated or is_constrained or len(rows) > 1 or model.rows[rows[0]].numbered:
            for r in rows:
                labels[r] = stated[0] if stated else f"par.{rows[0] + 1}"
    for r, *_ in equal.values() if is_constrained else ():
        weights = np.linalg.lstsq(basis[independent].T, basis[r])[0].round(13)
        if not np.allclose(weights @ basis[independent], basis[r], rtol=0, atol=1e-9):
            independent.append(r)
            continue
        terms = [f"({weight!r})*{labels[j]}" for j, weight in zip(independent, weights.tolist(), strict=True) if weight]
        constraints.append(f"{labels[r]} == {float(offset[r] - weights @ offset[independent])!r} + {' + '.join(terms)}")
    return labels, constraints


def _vector(items: list[str]) -> str:
    return items[0] if len(items) == 1 else f"c({', '.join(items)})"


def _arithmetic(node: Any, names: dict[str, str]) -> str:
    if isinstance(node, Token):
        return names.get(node, str(node))
    if node.data == "call":
        return f"{node.children[0]}({', '.join(_arithmetic(child, names) for child in node.children[1:])})"
    operands = [_arithmetic(child, names) for child in node.children]
    return f"(-{operands[0]})" if node.data == "negate" else f"({f' {_SIGNS[node.data]} '.join(operands)})"
