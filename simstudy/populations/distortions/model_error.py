"""Model error of a given RMSEA, by the method of Cudeck and Browne (1992).

With Σ = LLᵀ, the population's covariance becomes L (I + κZ) Lᵀ. Z is random but orthogonal to every change that a
parameter can make, so the true values still minimize F_ML. There it is Σ κz − log(1 + κz), over Z's eigenvalues z.
"""

from collections.abc import Mapping

import numpy as np
from scipy import optimize

from simstudy.errors import InputError
from simstudy.populations.structure import Structure
from simstudy.sem.syntax.statements import Entry

MAX_PARAMETERS = 3_000


def with_model_error(structure: Structure, freed: Mapping[Entry, bool], rmsea: float, seed: int) -> np.ndarray:
    """The covariance matrix (p, p) of the observed variables at which the model has F_ML = df·RMSEA².

    The parameters are the values that are not zero, and the covariances of the variables without parents. `freed`
    adds to them or takes away.
    """
    p = structure.observed
    conditioned = _conditioned(structure)
    order, k = np.argsort(~conditioned[:p], kind="stable"), int(conditioned.sum())
    root = np.linalg.cholesky(structure.covariance[np.ix_(order, order)])
    u, v = (np.linalg.solve(root, vectors[order]) for vectors in _changes(structure, freed, conditioned))
    u, v = (vectors / np.maximum(np.linalg.norm(vectors, axis=0), 1e-300) for vectors in (u, v))
    noise = np.random.default_rng(seed).standard_normal((p, p))
    noise = noise + noise.T
    noise[:k, :k] = 0  # free covariances of the predictors reach all of this block, and nothing else does
    gram = (u.T @ u) * (v.T @ v) + (u.T @ v) * (v.T @ u)
    weights, _, rank, _ = np.linalg.lstsq(gram, ((noise @ u) * v).sum(axis=0), rcond=1e-11)
    df = (p * (p + 1) - k * (k + 1)) // 2 - rank
    if df <= 0:
        raise InputError("This population's model has no degrees of freedom, so it cannot have an RMSEA above 0.")
    noise -= (u * weights) @ v.T + (v * weights) @ u.T
    z = np.linalg.eigvalsh(noise)

    def excess(size: float) -> float:
        return (size * z - np.log1p(size * z)).sum() - df * rmsea**2

    largest = (1 - 1e-6) / np.abs(z).max()
    if excess(largest) < 0:
        raise InputError(f"An RMSEA of {rmsea:g} cannot be reached with this population. Choose a smaller one.")
    root = root[np.argsort(order)]
    return root @ (np.eye(p) + optimize.brentq(excess, 0, largest, xtol=1e-15) * noise) @ root.T


def _conditioned(structure: Structure) -> np.ndarray:
    """A mask of the predictors. It is all false if any of them covaries with another variable or residual."""
    chosen = np.isin(structure.names, structure.predictors)
    return chosen & ~structure.residuals[np.ix_(chosen, ~chosen)].any()


def _changes(
    structure: Structure, freed: Mapping[Entry, bool], conditioned: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Matrices u and v of shape (p, parameter), such that a parameter's columns change Σ in the direction uvᵀ + vuᵀ."""
    exogenous = structure.exogenous & ~conditioned
    paths, covariances = structure.paths != 0, (structure.residuals != 0) | np.outer(exogenous, exogenous)
    for entry, free in freed.items():
        if entry.op != "~1":
            a, b = map(structure.names.index, entry.ends)
            if entry.op == "~~":
                covariances[a, b] = covariances[b, a] = free
            else:
                paths[a, b] = free
    target, source = np.nonzero(paths)
    one, other = np.nonzero(np.triu(covariances) & ~np.outer(conditioned, conditioned))
    if (count := len(target) + len(one)) > MAX_PARAMETERS:
        raise InputError(f"The population has {count:,} parameters, and the limit with an RMSEA is {MAX_PARAMETERS:,}.")
    effects = structure.effects
    return effects[:, np.append(target, one)], np.hstack([structure.covariance[:, source], effects[:, other]])
