"""Priors on the parameters that are not shrunk, and the map from unconstrained values u to θ.

By default, in each parameter's own unit (the size that would be 1 if every variable were standardized):
a loading or path is normal(0, 10), an intercept normal(0, 10) times one plus the largest |mean|/SD in the data,
an SD half_cauchy(2.5), and correlations are uniform. `_default_prior` has those that concern ordered variables.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from simstudy.errors import InputError
from simstudy.methods.bayesian.correlations import fill_covariances, find_blocks
from simstudy.methods.bayesian.distributions import FAMILIES, POWERS, Prior, parse_prior
from simstudy.numerics import Array
from simstudy.numerics.backend import jax, jnp
from simstudy.numerics.linalg import take
from simstudy.sem.discrepancy.sampling import Deviance
from simstudy.sem.model.compiled import Model
from simstudy.sem.model.layout import Layout
from simstudy.sem.model.sample import Sample
from simstudy.sem.model.signs import Flip
from simstudy.sem.model.starts import start_values
from simstudy.sem.syntax.selectors import select

_LOCATION, _SD, _UNIFORM = Prior("normal", (0.0, 10.0)), Prior("half_cauchy", (2.5,), "sd"), Prior("lkj", (1.0,))


class SharedPrior(NamedTuple):
    """A prior's family and scale, with the coordinates of θ that share it."""

    family: str
    on: str
    coordinates: tuple[int, ...]
    below: tuple[int, ...] = ()  # for thresholds, the position among them of the one that each must exceed, or -1

    @property
    def support(self) -> str:
        support = FAMILIES[self.family].support
        return "positive" if self.on and support == "real" else support


class Structure(NamedTuple):
    """The part of the priors that compiled code depends on.

    u holds the deviance's working parameters, the coordinates of each of `shared_priors`, and the correlations.
    """

    deviance: Deviance
    shared_priors: tuple[SharedPrior, ...]
    correlations: tuple[int, ...]
    shrunk: tuple[int, ...]
    lifted: tuple[int, ...]  # the variances that make room for their covariances

    @property
    def layout(self) -> Layout:
        return self.deviance.layout

    @property
    def size(self) -> int:
        return self.layout.size + self.deviance.working

    @property
    def unshrunk(self) -> int:
        return self.size - len(self.shrunk)


class Values(NamedTuple):
    """The numbers in the priors, which compiled code takes as arguments."""

    arguments: tuple[Array, ...]  # for each shared prior, its distribution's arguments (argument,)
    units: tuple[Array, ...]  # for each shared prior, the unit of what it is on, for each of its coordinates
    shapes: Array  # (correlation,): the LKJ shapes


class Assignment(NamedTuple):
    """A prior for each coordinate of one model."""

    priors: dict[tuple[Prior, bool], list[int]]  # (prior, whether it is a default) -> coordinates
    correlations: dict[int, float]  # coordinate -> LKJ shape
    stated: np.ndarray  # (coordinate,): whether the user gave the prior
    favoured_side: np.ndarray  # (coordinate,): each prior's `favoured_side`
    flips: list[Flip]  # the sign changes that leave the prior as it is
    lifted: tuple[int, ...]  # the variances that make room for their covariances


@lru_cache(maxsize=64)
def assign(model: Model, priors: tuple[tuple[str, str], ...], shrunk: tuple[int, ...]) -> Assignment:
    """The prior of each coordinate that is not `shrunk`: the user's, or a default. A later selector overrides."""
    chosen: dict[int, Prior] = {}
    for selector, text in priors:
        prior = parse_prior(text)
        basis = model.map.basis[[r for r in select(selector, model.parameters) if r < len(model.map.basis)]]
        alone = basis[((basis != 0).sum(axis=1) == 1) & (basis.sum(axis=1) == 1)]
        if not (coordinates := sorted(set(alone.argmax(axis=1).tolist()) - set(shrunk))):
            raise InputError(f"The prior on '{selector}' reaches no parameter that is free and not penalized.")
        chosen |= dict.fromkeys(coordinates, prior)
    shared_priors: dict[tuple[Prior, bool], list[int]] = {}
    correlations: dict[int, float] = {}
    for j, parameter in enumerate(model.coordinates):
        if j in shrunk:
            if parameter.kind in ("variance", "scale"):
                raise InputError(
                    f"A shrinkage prior cannot go on the {parameter.kind} {parameter.name}. Use 'priors' for it."
                )
            continue
        is_correlation = parameter.kind.endswith("covariance") and np.count_nonzero(model.map.basis[:, j]) == 1
        is_correlation = is_correlation and not model.layout.beside_derived[model.positions[0][model.map.owners[j]]]
        prior = chosen.get(j, _UNIFORM if is_correlation else _default_prior(model, j))
        _check_prior(prior, parameter.name, parameter.kind == "variance", is_correlation)
        if prior.family == "lkj":
            correlations[j] = prior.arguments[0]
        else:
            shared_priors.setdefault((prior, j not in chosen), []).append(j)
    for block in find_blocks(model.layout, tuple(correlations)):
        if len({correlations[j] for j in block.sampled[block.sampled >= 0]}) > 1:
            raise InputError("Correlations that form one matrix must all have the same lkj prior.")
    size = range(len(model.coordinates))
    favoured_side = np.array([chosen[j].favoured_side if j in chosen else 0.0 for j in size])
    flips = model.flips_keeping(np.flatnonzero(favoured_side).tolist())
    return Assignment(
        shared_priors,
        correlations,
        np.array([j in chosen for j in size]),
        favoured_side,
        flips,
        _lifted_variances(model, shared_priors, correlations),
    )


def _default_prior(model: Model, j: int) -> Prior:
    """The prior of a coordinate that is no correlation.

    Under the delta parameterization, loadings are standardized and so bounded. Under theta, a wide prior would put
    nearly all of its mass on standardized loadings near ±1.
    """
    kind = model.coordinates[j].kind
    if kind in ("threshold", "scale"):
        return Prior("normal", (0.0, 3.0)) if kind == "threshold" else Prior("lognormal", (0.0, 1.0))
    if model.categories and not model.layout.delta and kind in ("variance", "loading", "cross_loading"):
        return Prior("half_normal", (1.5,), "sd") if kind == "variance" else Prior("normal", (0.0, 1.5))
    return _SD if kind == "variance" else _LOCATION


def _rising(model: Model, where: list[int]) -> tuple[int, ...]:
    """`SharedPrior.below` for these coordinates. Thresholds that are fixed, shrunk or constrained are left out."""
    basis, below = model.map.basis, [-1] * len(where)
    is_plain = (np.count_nonzero(basis, axis=1) == 1) & (basis.sum(axis=1) == 1) & (model.map.offset == 0)
    place = {
        (row.group, row.entry.lhs, int(row.entry.rhs[1:])): where.index(j)
        for r, row in enumerate(model.rows)
        if row.kind == "threshold" and is_plain[r] and (j := int(basis[r].argmax())) in where
    }
    for (group, item, number), position in place.items():
        if 0 <= (lower := place.get((group, item, number - 1), -1)) < position:
            below[position] = lower
    return tuple(below) if max(below) >= 0 else ()


def _lifted_variances(
    model: Model, shared_priors: dict[tuple[Prior, bool], list[int]], correlations: dict[int, float]
) -> tuple[int, ...]:
    """The coordinates of the variances that rise to keep S positive definite.

    They are those without a tie or an upper bound, in each block with a covariance that is not sampled as a
    correlation.
    """
    layout, alone = model.layout, np.count_nonzero(model.map.basis, axis=0) == 1
    variances = [
        j for (prior, _), where in shared_priors.items() if prior.on and prior.family != "uniform" for j in where
    ]
    blocks = find_blocks(layout, tuple(j for j in variances if alone[j]))
    found: list[int] = []
    for block in blocks:
        below = block.entries[np.tril_indices(len(block.entries), -1)]
        used = layout.basis[block.group, below[(below >= 0) & (below < layout.varying)]].any(axis=0)
        if set(np.flatnonzero(used)) - set(correlations):
            found += [j for j in np.diag(block.sampled).tolist() if j >= 0]
    return tuple(found)


def _check_prior(prior: Prior, name: str, is_variance: bool, is_correlation: bool) -> None:
    """Raise an InputError if this kind of parameter cannot have the prior."""
    if prior.family == "lkj" and not is_correlation:
        raise InputError(f"lkj is a prior for covariances that are free and not tied, and {name} is not one.")
    if is_variance and not prior.on:
        raise InputError(f"Say what the prior for {name} is on, by ending it with [sd], [variance] or [precision].")
    if prior.on and not is_variance:
        raise InputError(f"[{prior.on}] is for variances, and {name} is not one.")
    if is_variance and prior.family == "uniform" and prior.arguments[0] < 0:
        raise InputError(f"The uniform prior for {name} must not reach below zero.")


def prepare(
    sample: Sample, deviance: Deviance, assignment: Assignment, shrunk: tuple[int, ...]
) -> tuple[Structure, Values, np.ndarray]:
    """The priors for one sample, and start values for u followed by the shrunk coordinates."""
    model, (theta, units, _) = sample.model, start_values(sample)
    for flip in model.flips:
        if (np.sign(assignment.favoured_side) * theta / units) @ (flip.signs - 1) > 0:
            theta = theta * flip.signs
    distances = np.abs(sample.means / np.sqrt(np.diagonal(sample.covariances, axis1=1, axis2=2)))
    spread, kinds = 1 + distances.max(), np.array([p.kind for p in model.coordinates])
    widths = units * np.array([spread if p.name.rstrip(")").endswith("~1") else 1 for p in model.coordinates])
    widths[kinds == "threshold"] = 1 + distances[:, : len(model.predictors)].max(initial=0)
    shared_priors, arguments, scales, starts = [], [], [], [np.zeros(deviance.working)]
    for (prior, is_default), where in assignment.priors.items():
        shared, root = SharedPrior(prior.family, prior.on, tuple(where)), 1 / POWERS.get(prior.on, 1)
        scale = widths[where] ** root if is_default else np.ones(len(where))
        start = theta[where] if shared.support == "real" else np.maximum(theta[where], units[where] / 10) ** root
        if shared.support == "interval":
            lower, upper = prior.arguments
            start = special.logit(
                np.clip(((start if prior.on else theta[where]) - lower) / (upper - lower), 0.05, 0.95)
            )
        if shared.support == "real" and "threshold" in kinds[where] and (below := _rising(model, where)):
            shared, steps = shared._replace(below=below), np.maximum(start - start[list(below)], 0.02) / scale
            start = np.where(np.array(below) >= 0, np.log(steps) * scale, start)
        shared_priors.append(shared)
        arguments.append(np.array(prior.arguments))
        scales.append(scale)
        starts.append(np.log(start / scale) if shared.support == "positive" else start / scale)
    structure = Structure(
        deviance,
        tuple(shared_priors),
        tuple(assignment.correlations),
        shrunk,
        assignment.lifted,
    )
    values = Values(tuple(arguments), tuple(scales), np.array(list(assignment.correlations.values())))
    return structure, values, np.concatenate([*starts, np.zeros(len(values.shapes)), theta[list(shrunk)]])


def constrain(structure: Structure, values: Values, u: Array, shrunk: Array) -> tuple[Array, Array]:
    """θ and the working parameters, from u and the shrunk coordinates, and the log prior of u with its Jacobian."""
    parts, sampled, first = [], [], structure.deviance.working
    for shared, arguments, units in zip(structure.shared_priors, values.arguments, values.units, strict=True):
        x, jacobian = _onto_support(shared.support, u[first : first + len(shared.coordinates)], arguments)
        if shared.below:
            x, jacobian = _accumulated(x, np.array(shared.below))
        sampled.append((x, jacobian))
        parts.append((x * units) ** POWERS.get(shared.on, 1))
        first += len(shared.coordinates)
    order = np.full(structure.layout.size, -1)
    known = [j for shared in structure.shared_priors for j in shared.coordinates] + list(structure.shrunk)
    order[known] = np.arange(len(known))
    theta = take(jnp.concatenate([*parts, shrunk]), order)
    theta, growth, density = fill_covariances(
        structure.layout, structure.correlations, structure.lifted, theta, u[first:], values.shapes
    )
    for shared, arguments, (x, jacobian) in zip(structure.shared_priors, values.arguments, sampled, strict=True):
        if set(shared.coordinates) & set(structure.lifted):
            # The prior is on x = (variance / unit)^(1/power), which grows with the variance.
            grown = take(growth, np.array(shared.coordinates))
            x, jacobian = x * jnp.exp(grown / POWERS[shared.on]), jacobian + (1 / POWERS[shared.on] - 1) * grown
        density += (FAMILIES[shared.family].distribution(*arguments, validate_args=False).log_prob(x) + jacobian).sum()
    density += _derived_variances(structure.layout, theta)
    return jnp.concatenate([theta, u[:count]]) if (count := structure.deviance.working) else theta, density


def _accumulated(u: Array, below: np.ndarray) -> tuple[Array, Array]:
    """x_j = x_below + exp(u_j), or u_j where nothing is below it, and the log-Jacobian's terms."""
    chains = [np.arange(len(below))]
    while (lower := np.where(chains[-1] >= 0, below[chains[-1]], -1)).max() >= 0:
        chains.append(lower)
    logs = jnp.where(below >= 0, u, 0.0)
    return take(jnp.where(below >= 0, jnp.exp(logs), u), np.array(chains)).sum(axis=0), logs


def _onto_support(support: str, u: Array, arguments: Array) -> tuple[Array, Any]:
    """x = u, exp(u) or lower + (upper − lower)·logistic(u), by the support, and log|dx/du| up to a constant."""
    if support == "real":
        return u, 0.0
    if support == "positive":
        return jnp.exp(u), u
    lower, upper = arguments
    return lower + (upper - lower) * jax.nn.sigmoid(u), jax.nn.log_sigmoid(u) + jax.nn.log_sigmoid(-u)


def _derived_variances(layout: Layout, theta: Array) -> Any:
    """A log density: 0 if every variance that a constraint or a group difference sets is positive, and else −∞."""
    entries = np.diag(layout.places.s)
    entries = entries[(entries >= 0) & (entries < layout.varying)]
    basis = layout.basis[:, entries]
    varies = basis.any(axis=2)
    derived = varies & (((basis != 0).sum(axis=2) > 1) | (basis.sum(axis=2) != 1) | (layout.offset[:, entries] != 0))
    if not derived.any():
        return 0.0
    return jnp.where((layout.offset[:, entries][derived] + basis[derived] @ theta > 0).all(), 0.0, -jnp.inf)
