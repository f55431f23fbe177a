"""The result of a prior on a structural equation model: summaries of its draws, and of what each draw implies."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpyro import handlers
lazy import pandas as pd

from simstudy.methods.bayesian.distributions import FAMILIES, POWERS
from simstudy.methods.bayesian.priors import Structure, assign
from simstudy.methods.bayesian.sampler.driver import Run
from simstudy.methods.bayesian.summaries import SampledFit, point_estimates, summarize
from simstudy.methods.bayesian.target import Data
from simstudy.methods.point import point_fit
from simstudy.numerics.backend import jax
from simstudy.sem.discrepancy import Likelihood, discrepancy_of
from simstudy.sem.inference.standardized import inadmissibility, solutions
from simstudy.sem.model.compiled import Model
from simstudy.sem.model.layout import Moments
from simstudy.sem.model.sample import Sample
from simstudy.sem.model.symmetry import Symmetry

_NUMBERS_AT_ONCE = 50_000  # in one matrix over a slice of the draws, which then stays in the processor's cache


@dataclass(repr=False, eq=False, kw_only=True)
class PosteriorFit(SampledFit):
    """A sampled fit of a structural equation model. `swept` has (scale, status, estimates) for each of `sweep`."""

    method: Any
    structure: Structure
    data: Data
    mean_moments: Moments
    swept: list[tuple[float, str, np.ndarray]] = dataclasses.field(default_factory=list)

    @classmethod
    def of(cls, method: Any, sample: Sample, run: Run, structure: Structure, data: Data, share: float) -> PosteriorFit:
        """The fit that summarizes a run, with npar = the unshrunk parameters + Σ min(h_j Var(θ_j), 1) over the rest.

        The pilot's h_j are those of a completed sample, of whose information the real one has this `share`.
        """
        owners = sample.model.map.owners
        columns, moments = _summaries(method, sample, run)
        # A shrunk parameter counts by the share of its precision that the data supply, as under frequentist ridge.
        variances = columns["se"][owners[list(structure.shrunk)]] ** 2
        npar = len(owners) - len(variances) + np.minimum(variances * share * data.coordinates.precision, 1).sum()
        theta = columns["estimate"][owners]
        discrepancy = discrepancy_of(sample.model)
        logl = discrepancy.log_likelihood_at(sample, moments) if isinstance(discrepancy, Likelihood) else np.nan
        point = point_fit(method, sample, theta, logl, npar)
        point.columns |= columns
        point.message = inadmissibility(sample.model, theta)  # remarks on the sample's moments concern no posterior
        return cls(**vars(point), run=run, structure=structure, data=data, mean_moments=moments)

    @property
    def moments(self) -> Moments:
        """The mean of the draws' moments. Those of the mean θ can fit far worse than any draw does."""
        return self.mean_moments

    def rearrange(self, symmetry: Symmetry) -> None:
        super().rearrange(symmetry)
        theta = symmetry.on_theta(self.model, self.theta_draws)
        self.run = self.run._replace(draws=self.run.draws | {"theta": theta}, values=free_values(self.model, theta))
        if (symmetry.on_parameters(self.model, self.parameters)[0] < 0).any():
            columns = _summaries(self.method, self.sample, self.run)[0]
            self.columns |= {name: column for name, column in columns.items() if name != "inclusion"}

    @property
    def theta_draws(self) -> np.ndarray:
        """The draws of θ, with the shape (chain, draw, coordinate)."""
        return self.run.draws["theta"]

    @cached_property
    def path(self) -> pd.DataFrame | None:
        if not self.swept:
            return None
        scales, statuses, estimates = zip(*self.swept, strict=True)
        return self.trajectories({"scale": scales, "status": statuses}, np.array(estimates))

    def prior_draws(self, count: int, seed: int = 0) -> dict[str, np.ndarray]:
        """Draws from the priors alone, by parameter. Covariances sampled as correlations are left out."""
        method, model = self.method, self.model
        shrunk, rng, key = method.shrunk(model), np.random.default_rng(seed), jax.random.key(seed)
        found: dict[int, Any] = {}
        if shrunk:
            found |= zip(
                shrunk,
                (draw_shrunk(self.data.prior, len(shrunk), self.data.n, count, seed) * self.data.units).T,
                strict=True,
            )
        shared_priors = assign(model, method.priors, shrunk).priors.items()
        for ((prior, _), where), units in zip(shared_priors, self.data.values.units, strict=True):
            key = jax.random.fold_in(key, rng.integers(2**31))
            x = np.asarray(FAMILIES[prior.family].distribution(*prior.arguments).sample(key, (len(where), count)))
            for j, row, unit in zip(where, x, units, strict=True):
                found[j] = (row[row > 0] * unit) ** float(POWERS[prior.on]) if prior.on else row * unit
        return {model.coordinates[j].key: found[j] for j in sorted(found)}


def draw_shrunk(prior: Any, parameters: int, n: float, count: int, seed: int) -> np.ndarray:
    """Draws θ_j = s_j z_j of the shrunk parameters from the prior alone, with the shape (count, parameters)."""
    keys = jax.random.split(jax.random.key(seed), count)
    scales = jax.jit(jax.vmap(lambda key: handlers.seed(prior.scales, key)(parameters, n)))(keys)
    return np.asarray(scales).reshape(count, -1) * np.random.default_rng(seed).standard_normal((count, parameters))


def free_values(model: Model, theta: np.ndarray) -> np.ndarray:
    """The free parameters with the shape (parameter, chain, draw), from θ with the shape (chain, draw, coordinate)."""
    values = model.with_definitions(model.linear_values(theta))
    return np.ascontiguousarray(np.moveaxis(values, -1, 0)[[p.free for p in model.parameters]])


def _summaries(method: Any, sample: Sample, run: Run) -> tuple[dict[str, np.ndarray], Moments]:
    """The columns of the fit, and the mean of the draws' moments."""
    model, columns = sample.model, {}
    draws = run.draws["theta"].reshape(-1, len(model.coordinates))
    fixed, free = model.values(draws[0]), np.array([p.free for p in model.parameters])
    for name, values in summarize(run.values, method).items():
        columns[name] = fixed * {"estimate": 1, "lower": 1, "upper": 1, "se": 0}.get(name, np.nan)
        columns[name][free] = values
    if "inclusion" in run.draws:
        columns["inclusion"] = model.on_penalized_rows(run.draws["inclusion"].mean(axis=(0, 1)))
    layout, standardized, sums, derived = model.layout, [], [], []
    step = max(1, _NUMBERS_AT_ONCE // (layout.groups * layout.variables * (layout.variables + layout.predictors)))
    for first in range(0, len(draws), step):
        values, moments = solutions(sample, draws[first : first + step])
        standardized.append(values)
        derived += [model.row_values(draws[first : first + step])[:, model.derived]] if model.categories else []
        sums.append([matrices.sum(axis=0) for matrices in moments])
    for name, values in summarize(np.concatenate(derived).T, method).items() if derived else ():
        columns[name][model.derived] = values
    columns["standardized"] = point_estimates(np.concatenate(standardized).T, method)
    return columns, Moments(*(np.sum(parts, axis=0) / len(draws) for parts in zip(*sums, strict=True)))
