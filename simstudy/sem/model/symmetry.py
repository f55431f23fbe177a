"""Changes in the order and signs of factors that leave a model as it is, and the one that comes nearest to a target."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import linear_sum_assignment

from simstudy.sem.model.compiled import Model
from simstudy.sem.syntax.selectors import Parameter


class Symmetry(NamedTuple):
    """A signed permutation of the linear map's rows: row r takes the value of row order[r], times signs[r]."""

    order: np.ndarray  # (row,)
    signs: np.ndarray  # (row,)

    @classmethod
    def identity(cls, model: Model) -> Symmetry:
        return cls(np.arange(len(model.map.parameters)), np.ones(len(model.map.parameters)))

    @property
    def is_identity(self) -> bool:
        return bool((self.signs == 1).all() and (np.diff(self.order) == 1).all())

    def then(self, other: Symmetry) -> Symmetry:
        """The symmetry that applies this one first, and then `other`."""
        return Symmetry(self.order[other.order], other.on_rows(self.signs))

    def on_rows(self, values: np.ndarray) -> np.ndarray:
        """The moved rows (..., row), which are the first entries of the last axis. Adding 0 turns −0 into 0."""
        return self.signs * values[..., self.order] + 0.0

    def on_theta(self, model: Model, theta: np.ndarray) -> np.ndarray:
        """The θ (..., coordinate) whose rows are the moved rows of the given one."""
        return self.on_rows(model.linear_values(theta))[..., model.map.owners]

    def on_parameters(self, model: Model, parameters: Sequence[Parameter]) -> tuple[np.ndarray, np.ndarray]:
        """For each of a method's parameters, the position whose value it takes (-1 if there is none) and the sign.

        A `:=` parameter has no position if the change does more than negate it. One that the model lacks stays.
        """
        theta = _arbitrary_point(model)
        before, after = (model.values(at)[len(self.order) :] for at in (theta, self.on_theta(model, theta)))
        keys = [p.key for p in model.parameters]
        defined = np.where(
            np.isclose(np.abs(before), np.abs(after), 1e-9, 0), len(self.order) + np.arange(len(after)), -1
        )
        order, signs = np.append(self.order, defined), np.append(self.signs, np.where(before * after < 0, -1.0, 1.0))
        moves = {
            key: (keys[row] if row >= 0 else None, sign) for key, row, sign in zip(keys, order, signs, strict=True)
        }
        place: dict[str | None, int] = {p.key: position for position, p in enumerate(parameters)}
        found = [moves.get(p.key, (p.key, 1.0)) for p in parameters]
        return np.array([place.get(key, -1) for key, _ in found]), np.array([sign for _, sign in found])


class Exchangeable(NamedTuple):
    """Factors that can take one another's places, in these groups at once."""

    factors: tuple[str, ...]
    groups: tuple[int, ...]
    loadings: np.ndarray  # (factor, indicator): indices of the table's rows

    def exchange(self, model: Model, order: Sequence[int] | np.ndarray) -> Symmetry:
        """The symmetry that gives each factor the values of the one at its position in `order`."""
        names = {name: self.factors[source] for name, source in zip(self.factors, order, strict=True)}
        found = _renaming(model, names, self.groups)
        assert found is not None
        return found


def nearest_symmetry(model: Model, values: np.ndarray, target: np.ndarray, units: np.ndarray) -> Symmetry:
    """The order and signs under which the loadings in `values` are nearest to those in `target`, by least squares.

    Each array has the shape (row,), and NaN counts as 0. Loadings are compared in their `units`.
    """
    values, target = (np.nan_to_num(rows / units) for rows in (values, target))
    symmetry = Symmetry.identity(model)
    turnable = np.zeros(len(values), dtype=bool)
    for flip in model.flips:
        turnable |= model.rows_of(flip.signs < 0)
    for alike in exchangeable_factors(model):
        symmetry = _with_signs(model, symmetry, values, target)  # those of the indicators, if they are factors too
        agreement = target[alike.loadings] @ symmetry.on_rows(values)[alike.loadings].T
        _, order = linear_sum_assignment(np.abs(agreement) if turnable[alike.loadings].any() else agreement, True)
        symmetry = symmetry.then(alike.exchange(model, order))
    return _with_signs(model, symmetry, values, target)


@lru_cache(maxsize=64)
def exchangeable_factors(model: Model) -> tuple[Exchangeable, ...]:
    """The sets of factors in which any two have the same fixed, free and penalized parameters, lower orders first."""
    every = tuple(range(len(model.groups)))
    found = list(_exchangeable_sets(model, every))
    if len(every) > 1 and found:
        # Groups that share no parameter of these factors can each have them in an order of its own.
        own = [alike for group in every for alike in _exchangeable_sets(model, (group,))]
        found = [alike for alike in found if not any(alike.factors == other.factors for other in own)] + own
    return tuple(sorted(found, key=lambda alike: (model.positions[0][alike.loadings] >= len(model.observed)).any()))


def _exchangeable_sets(model: Model, groups: tuple[int, ...]) -> Iterator[Exchangeable]:
    """The sets of factors that can take one another's places in these groups at once."""
    loadings: dict[str, dict[tuple[int, str], int]] = {factor: {} for factor in model.latent}
    for r, row in enumerate(model.rows):
        if row.entry.op == "=~" and row.group in groups:
            loadings[row.entry.lhs][row.group, row.entry.rhs] = r
    leaders = {factor: factor for factor in model.latent}
    for a, b in combinations(model.latent, 2):
        alike = leaders[a] == a and leaders[b] == b and loadings[a] and loadings[a].keys() == loadings[b].keys()
        if alike and _is_symmetry(model, _renaming(model, {a: b, b: a}, groups)):
            leaders[b] = a
    for leader in dict.fromkeys(leaders.values()):
        if len(factors := tuple(factor for factor in leaders if leaders[factor] == leader)) > 1:
            rows = [[loadings[factor][indicator] for indicator in loadings[leader]] for factor in factors]
            yield Exchangeable(factors, groups, np.array(rows))


def _renaming(model: Model, names: dict[str, str], groups: tuple[int, ...]) -> Symmetry | None:
    """The permutation that gives each factor the values of `names[factor]`, or None if a row for that is lacking."""
    place = {(row.group, row.entry.position): r for r, row in enumerate(model.rows)}
    order = []
    for row in model.rows:
        entry = row.entry
        if row.group in groups and not entry.is_ordinal:
            entry = entry._replace(lhs=names.get(entry.lhs, entry.lhs), rhs=names.get(entry.rhs, entry.rhs))
        order.append(place.get((row.group, entry.position), -1))
    pairs = zip(model.map.differenced, model.map.reference, strict=True)
    differences = {pair: extra for extra, pair in enumerate(pairs, start=len(order))}
    order += [differences.get((order[later], order[earlier]), -1) for later, earlier in differences]
    return None if -1 in order else Symmetry(np.array(order), np.ones(len(order)))


def _is_symmetry(model: Model, candidate: Symmetry | None) -> bool:
    """Whether the moved rows obey the model's fixed values and constraints, with the same ones penalized."""
    if candidate is None:
        return False
    theta, penalized = _arbitrary_point(model), np.array([p.penalized for p in model.map.parameters])
    moved = candidate.on_rows(model.linear_values(theta))
    holds = np.allclose(model.linear_values(moved[model.map.owners]), moved, 1e-9, 1e-12)
    return holds and bool((penalized == penalized[candidate.order]).all())


def _with_signs(model: Model, symmetry: Symmetry, values: np.ndarray, target: np.ndarray) -> Symmetry:
    """The symmetry with each free factor sign chosen so that the moved loadings point along those of `target`."""
    for flip in model.flips:
        anchors = model.map.owners[flip.anchors]
        if symmetry.on_rows(values)[anchors] @ target[anchors] < 0:
            symmetry = symmetry._replace(signs=np.where(model.rows_of(flip.signs < 0), -1, 1) * symmetry.signs)
    return symmetry


def _arbitrary_point(model: Model) -> np.ndarray:
    """A fixed pseudo-random θ, at which two parameters are equal only if the model makes them so."""
    return np.random.default_rng(0).uniform(0.5, 1.5, len(model.coordinates))
