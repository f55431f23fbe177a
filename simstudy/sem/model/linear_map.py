"""From table rows to free parameters. Every row is `offset + basis @ θ`.

That one linear map holds fixed values, shared labels, `group_equal`, linear `==` constraints and group differences.
A penalized quantity is one coordinate of θ, so a penalty or a prior never has to know about any of them. Only
`pairwise` penalizes the differences between coordinates.
"""

from dataclasses import dataclass
from itertools import chain, combinations
from math import comb

import numpy as np

from simstudy.errors import InputError
from simstudy.sem.syntax.expressions import Expression, error_at, evaluate
from simstudy.sem.syntax.limits import MAX_PARAMETERS, check_size
from simstudy.sem.syntax.selectors import Parameter, compact, difference_of, pairwise_of, select
from simstudy.sem.syntax.statements import Syntax
from simstudy.sem.syntax.table import Row


@dataclass(frozen=True)
class LinearMap:
    """The map offset + basis·θ to the table's rows, followed by a row for each penalized difference between groups."""

    parameters: tuple[Parameter, ...]
    offset: np.ndarray  # (row,)
    basis: np.ndarray  # (row, coordinate)
    owners: np.ndarray  # (coordinate,): the first row that equals it
    differenced: np.ndarray  # (difference,): the table row from which its `reference` is subtracted
    reference: np.ndarray  # (difference,)
    fused: tuple[tuple[int, ...], ...]  # the table rows of each `pairwise` set. Their pairs are the last differences

    def with_differences(self, rows: np.ndarray) -> np.ndarray:
        """The table rows' values (row,), followed by those of the differences."""
        return np.concatenate([rows, rows[self.differenced] - rows[self.reference]])


def build_map(rows: list[Row], syntax: Syntax, penalize: tuple[str, ...], groups: tuple[str, ...]) -> LinearMap:
    """The linear map that holds a table's fixed values, ties and constraints, with the penalized rows marked."""
    size = len(rows) // len(groups)
    described = [row.describe(groups) for row in rows]
    differenced = _differenced_rows(penalize, described, size)
    comparable = [p._replace(free=p.free and row.averaged is None) for p, row in zip(described, rows, strict=True)]
    fused = _fused_rows(penalize, comparable, size)
    penalize = tuple(selector for selector in penalize if not pairwise_of(selector))
    leaders = _tie_rows(rows, size, {*differenced, *chain(*fused)})
    values = _shared_values(rows, leaders)
    differenced = [r for r in differenced if values[r] is None and values[r % size] is None]
    parameters = [p._replace(free=value is None) for p, value in zip(described, values, strict=True)]
    parameters += [Parameter(f"diff({described[r].name})", "difference", described[r].group) for r in differenced]

    owners = [r for r, leader in enumerate(leaders) if leader == r and values[r] is None]
    column = {owner: index for index, owner in enumerate(owners)}
    offset = np.array([value or 0.0 for value in values] + [0.0] * len(differenced))
    basis = np.zeros((len(parameters), len(owners)))
    for r, leader in enumerate(leaders):
        if leader in column:
            basis[r, column[leader]] = 1
    for extra, r in enumerate(differenced, start=len(rows)):
        if leaders[r] != r or leaders.count(r) > 1:
            raise InputError(f"diff({described[r].name}) cannot be penalized, because a label ties that parameter.")
        basis[r] += basis[r % size]
        basis[extra, column[r]] = 1
        owners[column[r]] = extra

    chosen = {r for selector in penalize for r in _penalized_rows(selector, parameters)}
    if shifted := chosen & set(differenced):
        raise InputError(f"Penalize either {parameters[min(shifted)].name} or its difference between groups, not both.")
    penalized = np.count_nonzero(basis[sorted(chosen)], axis=0) > 0
    numbered = {row.numbered: r for r, row in enumerate(rows) if row.numbered}
    for left, right in syntax.constraints:
        offset, basis, kept = _eliminate(left, right, syntax, parameters, numbered, offset, basis, penalized)
        owners, penalized = list(np.array(owners)[kept]), penalized[kept]
    for r in (r for r in range(size) if rows[r].averaged is not None and not offset[r : len(rows) : size].any()):
        slopes = basis[r : len(rows) : size].mean(axis=0)
        offset, basis, kept = _solve_for(np.flatnonzero(slopes)[-1], -(rows[r].averaged or 0), slopes, offset, basis)
        owners, penalized = list(np.array(owners)[kept]), penalized[kept]
    alone = (np.count_nonzero(basis, axis=1) == 1) & (offset == 0)
    flags = zip(parameters, np.count_nonzero(basis, axis=1) > 0, alone & basis[:, penalized].any(axis=1), strict=True)
    final = tuple(p._replace(free=bool(free), penalized=bool(shrunk)) for p, free, shrunk in flags)
    members = list(chain(*fused))
    for r in (r for r in members if not alone[r] or final[r].penalized or members.count(r) > 1 or r not in owners):
        raise InputError(f"pairwise() cannot cover {final[r].key}, which is tied, constrained or penalized already.")
    pairs = [(b, a) for own in fused for a, b in combinations(own, 2)]
    final += tuple(_pair(final[b], final[a]) for b, a in pairs)
    later, earlier = np.array([*((r, r % size) for r in differenced), *pairs], dtype=int).reshape(-1, 2).T
    basis = np.vstack([basis, (basis[later] - basis[earlier])[len(differenced) :]])
    offset = np.append(offset, np.zeros(len(pairs)))
    return LinearMap(final, offset, basis, np.array(owners, dtype=int), later, earlier, fused)


def _fused_rows(penalize: tuple[str, ...], described: list[Parameter], size: int) -> tuple[tuple[int, ...], ...]:
    """The sets of rows that `pairwise(...)` compares.

    With groups and one selector, each parameter that it covers is compared across the groups. Otherwise all the free
    parameters that the selectors cover are one set, such as an item's intercepts at several waves.
    """
    found: list[list[int]] = []
    for inners in filter(None, map(pairwise_of, penalize)):
        chosen = sorted({r for inner in inners for r in select(inner, described) if described[r].free})
        sets = [chosen]
        if size < len(described) and len(inners) == 1:
            sets = [[r for r in chosen if r % size == first] for first in range(size)]
        if not (sets := [own for own in sets if len(own) > 1]):
            raise InputError(f"pairwise({', '.join(inners)}) covers no two free parameters that it could compare.")
        found += sets
    check_size(len(described) + sum(comb(len(own), 2) for own in found), MAX_PARAMETERS, "parameters")
    return tuple(map(tuple, found))


def _pair(later: Parameter, earlier: Parameter) -> Parameter:
    """The row `diff(y~1)` of the groups `b-a`, or `diff(y2~1,y1~1)` for two parameters."""
    name = later.name if later.name == earlier.name else f"{later.name},{earlier.name}"
    group = later.group if later.group == earlier.group else f"{later.group}-{earlier.group}"
    return Parameter(f"diff({name})", "difference", group, penalized=True)


def named_values(parameters: tuple[Parameter, ...] | list[Parameter], syntax: Syntax, rows: np.ndarray) -> dict:
    """The value (...) of every label and `:=` definition, by name, from the rows' values (..., row)."""
    values = {p.label: rows[..., index] for index, p in reversed(list(enumerate(parameters))) if p.label}
    for name, expression in syntax.definitions:
        if name in values:
            raise error_at(expression, f"'{name}' is a label already, so := cannot define it.")
        values[name] = evaluate(expression, values) + np.zeros(rows.shape[:-1])
    return values


def _differenced_rows(penalize: tuple[str, ...], described: list[Parameter], size: int) -> list[int]:
    """The later groups' rows that a `diff(...)` selector covers. Each group has `size` rows."""
    selectors = [inner for selector in penalize if (inner := difference_of(selector)) is not None]
    if selectors and size == len(described):
        raise InputError("diff(...) compares groups. Name the grouping column with 'group'.")
    return sorted({size + index for selector in selectors for index in select(selector, described[size:])})


def _tie_rows(rows: list[Row], size: int, released: set[int]) -> list[int]:
    """For each row, the first row that it must equal. `group_equal` does not tie the `released` rows."""
    leaders = list(range(len(rows)))

    def leader(index: int) -> int:
        while leaders[index] != index:
            index = leaders[index]
        return index

    # equal("f=~y2") labels a row with another row's name.
    first = {row.entry.name_in(row.group): index for index, row in enumerate(rows)}
    for index, row in enumerate(rows):
        if "~" in row.label and row.label not in first:
            raise InputError(f'equal("{row.label}") names no parameter of the model.')
        partners = [first.setdefault(row.label, index)] if row.label else []
        if row.equal_across_groups and index not in released and None in (row.value, rows[index % size].value):
            partners.append(index % size)
        for partner in partners:
            low, high = sorted((leader(partner), leader(index)))
            leaders[high] = low
    return [leader(index) for index in range(len(rows))]


def _shared_values(rows: list[Row], leaders: list[int]) -> list[float | None]:
    """Each row's fixed value, or None if it is free. A row that is tied to a fixed one is fixed too."""
    fixed: dict[int, float] = {}
    for row, leader in zip(rows, leaders, strict=True):
        if row.value is not None and fixed.setdefault(leader, row.value) != row.value:
            tie = f"The label '{row.label}'" if row.label else f"For {row.entry.name}, a label or group_equal"
            raise InputError(f"{tie} ties parameters that are fixed at different values.")
    return [fixed.get(leader) for leader in leaders]


def _penalized_rows(selector: str, parameters: list[Parameter]) -> list[int]:
    """The free rows that a selector covers. A pattern with a wildcard leaves out the variances."""
    chosen = select(selector, parameters)
    if {"*", "?"} & set(compact(selector)):
        chosen = [r for r in chosen if parameters[r].kind not in ("variance", "scale")]
    if free := [r for r in chosen if parameters[r].free]:
        return free
    raise InputError(
        f"The selector '{selector}' matches nothing that can be penalized: a fixed parameter cannot be, "
        "and a variance only by its full name."
    )


def _eliminate(
    left: Expression,
    right: Expression,
    syntax: Syntax,
    parameters: list[Parameter],
    numbered: dict[str, int],
    offset: np.ndarray,
    basis: np.ndarray,
    penalized: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The offset and basis with `left == right` solved for one coordinate, and a mask of the remaining ones."""
    count = basis.shape[1]
    probes = np.random.default_rng(0).normal(size=(3, count))
    points = offset + np.vstack([np.zeros(len(offset)), basis.T, probes @ basis.T])  # at 0, unit vectors and probes
    values = named_values(parameters, syntax, points) | {name: points[:, r] for name, r in numbered.items()}
    residuals = evaluate(left, values) - evaluate(right, values) + np.zeros(len(points))
    constant, slopes = residuals[0], residuals[1 : count + 1] - residuals[0]
    if not np.allclose(residuals[count + 1 :], constant + probes @ slopes, rtol=1e-9, atol=1e-9):
        raise error_at(left, "simstudy does not support nonlinear constraints.")
    involved = np.abs(slopes) > 1e-12
    if not involved.any():
        if abs(constant) > 1e-9:
            raise error_at(left, "this constraint contradicts the rest of the model.")
        return offset, basis, np.ones(count, dtype=bool)
    if (involved & ~penalized).any():
        pivot = np.flatnonzero(involved & ~penalized)[-1]
    elif constant == 0 and involved.sum() == 2 and slopes.sum() == 0:
        pivot = np.flatnonzero(involved)[-1]  # a == b, the same as one shared label
    else:
        raise error_at(left, "this constraint holds only penalized parameters. Leave one of them unpenalized.")
    return _solve_for(pivot, constant, slopes * involved, offset, basis)


def _solve_for(
    pivot: int, constant: float, slopes: np.ndarray, offset: np.ndarray, basis: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The same for the constraint constant + slopes·θ = 0, and the coordinate `pivot`."""
    shift, kept = basis[:, pivot] / slopes[pivot], np.arange(len(slopes)) != pivot
    return offset - shift * constant, (basis - np.outer(shift, slopes))[:, kept], kept
