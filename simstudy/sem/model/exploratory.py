"""The efa() blocks of a model: how θ changes when their factors are rotated, and which rotation is wanted.

A block is estimated in echelon form, with uncorrelated factors and some loadings held at 0, and then rotated. As in
lavaan, the criterion sees standardized loadings.
"""

from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from scipy import linalg

from simstudy.errors import InputError
from simstudy.numerics import rotation
from simstudy.sem.model.compiled import Model
from simstudy.sem.syntax.selectors import select


class Block(NamedTuple):
    """Factors that rotate together, in one group or in all that share their loadings. Rows are the first group's."""

    factors: np.ndarray  # (factor,): their positions among the variables
    groups: tuple[int, ...]
    loadings: np.ndarray  # (item, factor): rows of the table
    covariances: np.ndarray  # (factor, factor): likewise
    items: np.ndarray  # (item,): their positions among the variables


@lru_cache(maxsize=64)
def rotating_blocks(model: Model) -> tuple[Block, ...]:
    """The blocks with several factors. Raises InputError for one whose rotations would leave the model."""
    place, found = {(row.group, row.entry.position): r for r, row in enumerate(model.rows)}, []
    every, variables = tuple(range(len(model.groups))), (*model.observed, *model.latent)
    for name, factors in (block for block in model.syntax.exploratory if len(block[1]) > 1):
        items = [row.entry.rhs for row in model.rows if (row.group, *row.entry[:2]) == (0, factors[0], "=~")]
        for groups in [every] if "loadings" in model.analysis.group_equal else zip(every):
            loadings = [[place[groups[0], ("A", item, factor)] for factor in factors] for item in items]
            covariances = [[place[groups[0], ("S", *sorted((a, b)))] for b in factors] for a in factors]
            positions = [np.array([variables.index(own) for own in names]) for names in (factors, items)]
            found.append(block := Block(positions[0], groups, np.array(loadings), np.array(covariances), positions[1]))
            if not _can_rotate(model, block):
                raise InputError(
                    f"The efa block '{name}' cannot be rotated. Its factors need the same free paths and covariances, "
                    "variances of 1, and no fixed or tied loadings."
                )
    return tuple(found)


def echelon_form(model: Model, theta: np.ndarray, kept: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """A start in echelon form that has the moments of θ, and a mask (coordinate,) of those that it leaves free.

    With `kept`, each block has only that many factors, and whatever involves the others is held at 0.
    """
    held = np.zeros(len(model.map.parameters), dtype=bool)
    for block in rotating_blocks(model):
        root = np.linalg.cholesky(model.linear_values(theta)[block.covariances])
        loadings = _standardized(model, block, theta) @ root
        turn, _, pivots = linalg.qr(loadings.T, pivoting=True)
        theta = _transformed(model, block, theta, np.linalg.inv(root @ turn))[0]
        m = len(block.factors)
        held[block.loadings[pivots[:m]][~np.tri(m, dtype=bool)]] = held[block.covariances] = True
        gone = block.factors[m if kept is None else kept :]
        held[np.flatnonzero(np.isin(model.positions, gone).any(axis=0) & (model.kinds != "variance"))] = True
    free = ~model.map.basis[held].any(axis=0)
    return np.where(free, theta, 0.0), free


def rotated(model: Model, theta: np.ndarray, kept: int | None = None) -> np.ndarray | None:
    """θ after the model's rotation of each block's first `kept` factors, which are uncorrelated in θ. None if it fails.

    Unless there is a target, the factors come in the order of the items on which they load.
    """
    analysis = model.analysis
    for block in rotating_blocks(model):
        loadings, whole = _standardized(model, block, theta)[:, :kept], np.eye(len(block.factors))
        criterion = _criterion(model, block, kept)
        turn = rotation.best_rotation(loadings, criterion, analysis.rotation != "varimax", analysis.rotation_starts)
        if turn is None:
            return None
        if analysis.rotation != "target":
            weights = (loadings @ np.linalg.inv(turn).T) ** 4
            turn = turn[:, np.argsort(np.arange(len(weights)) @ weights / weights.sum(axis=0))]
        whole[: len(turn), : len(turn)] = turn.T
        theta = _transformed(model, block, theta, whole)[0]
    return model.align(theta)


def rotation_constraints(model: Model, theta: np.ndarray, units: np.ndarray) -> np.ndarray:
    """The derivatives (condition, coordinate) of the conditions that hold at a rotated solution."""
    steps, parts = np.diag(1e-6 * units), []
    for block in rotating_blocks(model):
        both = theta + np.array([steps, -steps])
        correlations, oblique = model.linear_values(both)[..., block.covariances], model.analysis.rotation != "varimax"
        loadings = _standardized(model, block, both)
        up, down = rotation.stationarity(loadings, correlations, _criterion(model, block, None), oblique)
        parts.append((up - down).T / (2e-6 * units))
    return np.vstack(parts)


def _criterion(model: Model, block: Block, kept: int | None) -> rotation.Criterion:
    analysis = model.analysis
    if analysis.rotation != "target":
        criterion = getattr(rotation, analysis.rotation)
        return partial(criterion, epsilon=analysis.geomin_epsilon) if analysis.rotation == "geomin" else criterion
    rows = [r for selector in analysis.rotation_target for r in select(selector, model.parameters)]
    zeros = np.isin(block.loadings, rows)
    if zeros.sum(axis=0).min() < len(block.factors) - 1:
        raise InputError(f"rotation_target must give each of these factors {len(block.factors) - 1} or more zeros.")
    return partial(rotation.target, zeros=zeros[:, :kept])


def _standardized(model: Model, block: Block, theta: np.ndarray) -> np.ndarray:
    """The loadings (..., item, factor), over the SD that the block and the item's residual give it."""
    values, (target, source) = model.row_values(theta), model.positions
    is_own = model.in_s & (target == source) & np.array([row.group == block.groups[0] for row in model.rows])
    residuals = [np.flatnonzero(is_own & (target == item))[0] for item in block.items]
    loadings = values[..., block.loadings]
    variances = ((loadings @ values[..., block.covariances]) * loadings).sum(axis=-1) + values[..., residuals]
    return loadings / np.sqrt(np.abs(variances))[..., None]


def _transformed(model: Model, block: Block, theta: np.ndarray, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The θ under which the block's factors are `matrix` times the old ones, and each group's [A, B] and S there."""
    size, (target, source) = len(model.columns) + len(model.latent) + 1, model.positions
    values, group = model.linear_values(theta)[: len(model.rows)], np.array([row.group for row in model.rows])
    in_ram = ~np.isin(model.kinds, ("threshold", "scale"))
    places = tuple(index[in_ram] for index in (model.in_s.astype(int), group, target, source))
    both, change = np.zeros((2, len(model.groups), size, size)), np.eye(size)
    both[places], change[np.ix_(block.factors, block.factors)] = values[in_ram], matrix
    both[1] += both[1].mT * (1 - np.eye(size))
    both[0, block.groups, ...] = change @ both[0, block.groups, ...] @ np.linalg.inv(change)
    both[1, block.groups, ...] = change @ both[1, block.groups, ...] @ change.T
    values[in_ram] = both[places]
    return model.map.with_differences(values)[model.map.owners], both


def _can_rotate(model: Model, block: Block) -> bool:
    """Whether an arbitrary point stays a point of the model, with nothing lost, under an arbitrary rotation."""
    rng, m = np.random.default_rng(0), len(block.factors)
    theta = rng.uniform(0.5, 1.5, len(model.coordinates)) * ~model.map.basis[block.covariances.ravel()].any(axis=0)
    turn = rng.normal(size=(m, m))
    turn = np.linalg.qr(turn).Q if model.analysis.rotation == "varimax" else turn / np.linalg.norm(turn, axis=0)
    moved, wanted = _transformed(model, block, theta, turn.T)
    _criterion(model, block, None)
    return bool(np.allclose(_transformed(model, block, moved, np.eye(m))[1], wanted))
