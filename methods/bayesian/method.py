"""What all shrinkage priors share: a pilot fit, NUTS in informed coordinates, and aligned signs."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import pydantic
from numpyro import handlers
lazy import pandas as pd

from simstudy.methods.base import Fit, Method
from simstudy.methods.bayesian.criteria import compute_criteria
from simstudy.methods.bayesian.distributions import FAMILIES, POWERS
from simstudy.methods.bayesian.pilot import Pilot, run_pilot
from simstudy.methods.bayesian.priors import Assignment, Structure, assign, prepare
from simstudy.methods.bayesian.sampler import Run, Sampling, run_nuts
from simstudy.methods.bayesian.summaries import SampledFit, summarize
from simstudy.methods.bayesian.target import Data, Posterior, position_holding
from simstudy.methods.point import NO_START, point_fit, structurally_unidentified, unidentified_message
from simstudy.methods.traced import Traceable
from simstudy.sem import signs
from simstudy.sem.backend import jax
from simstudy.sem.densities import deviances
from simstudy.sem.information import unidentified
from simstudy.sem.layout import Array
from simstudy.sem.model import Model
from simstudy.sem.sample import Sample
from simstudy.sem.starts import start_values
from simstudy.sem.validation import InputError, OneOrMany, Positive, schema

_AS_PAIRS = pydantic.BeforeValidator(lambda value: tuple(value.items()) if hasattr(value, "items") else value)


@schema
class Settings(Sampling):
    """The settings of every prior on a structural equation model. docs/methods.md describes them."""

    priors: Annotated[tuple[tuple[str, str], ...], _AS_PAIRS] = ()
    relative: bool = False
    criteria: Annotated[tuple[Literal["dic", "waic", "loo", "ppp"], ...], OneOrMany] = ()
    sweep: Annotated[tuple[Positive, ...], OneOrMany] = ()


class ShrinkagePrior(Settings, Traceable, Method):
    """Gives each penalized parameter the prior θ_j ~ N(0, s_j²). A new prior defines `scales`."""

    shared = Settings
    swept: ClassVar[str] = ""  # the setting that `sweep` varies

    def scales(self, count: int, n: Array) -> Array:
        """NumPyro sample statements that end in the SD s_j of each of `count` parameters, for a sample of size n."""
        raise NotImplementedError

    def pilot_bounds(self) -> tuple[float, float]:
        """The least and the greatest s_j² worth trying in the pilot fit. This affects speed alone."""
        return 0.0, np.inf

    def shrunk(self, model: Model) -> tuple[int, ...]:
        self.require_penalized(model)
        return tuple(np.flatnonzero(model.penalized).tolist())

    def check(self, model: Model) -> None:
        assign(model, self.priors, self.shrunk(model))
        if self.sweep and not self.swept:
            raise InputError(f"{self.name} has no prior scale to sweep.")

    def fit(self, sample: Sample, seed: int) -> Fit:
        model, shrunk = sample.model, self.shrunk(sample.model)
        if set(self.criteria) - {"dic"}:
            sample.require_cases("WAIC, LOO or the predictive p-value")
        assignment = assign(model, self.priors, shrunk)
        structure, data, pilot = self._prepare(sample, assignment, shrunk)
        if not np.isfinite(pilot.value):
            return Fit.failed(self, sample, "not_converged", NO_START)
        # A weak default prior cannot stand in for data, but a user's prior or a shrinkage prior can.
        vague = ~assignment.stated & ~np.isin(np.arange(len(model.coordinates)), shrunk)
        if (involved := unidentified(sample, pilot.hessian, vague)).any() and structurally_unidentified(
            sample, vague
        ).any():
            return Fit.failed(self, sample, "unidentified", unidentified_message(sample, involved, int(vague.sum())))
        free = np.array([p.free for p in model.parameters])

        def watch(draws: dict[str, np.ndarray]) -> np.ndarray:
            draws["theta"] = _aligned(sample, assignment, draws["theta"], pilot.theta)
            return np.ascontiguousarray(np.moveaxis(model.values(draws["theta"]), -1, 0)[free])

        # A factor whose loadings are all shrunk can have a second mode at zero, which no chain leaves or enters.
        posterior, elsewhere = Posterior(structure), None
        if _can_vanish(model, shrunk):
            elsewhere = np.asarray(position_holding(posterior, data, pilot.theta[list(shrunk)]))
        fit = self._summarize(sample, run_nuts(posterior, data, self, seed, watch, elsewhere), free, structure, data)
        if elsewhere is not None and fit.status == "not_converged":
            fit.note("All of a factor's loadings are shrunk, which can give two modes. Leave one of them unpenalized.")
        if self.criteria:
            fit.diagnostics |= compute_criteria(sample, fit.theta_draws.reshape(-1, len(vague)), self.criteria, seed)
        for scale in self.sweep:
            changes: dict[str, Any] = {"sweep": (), "criteria": (), self.swept: scale}
            other = dataclasses.replace(self, **changes).fit(sample, seed)
            fit.swept.append((scale, other.status, other.columns["estimate"]))
        return fit

    def _prepare(
        self, sample: Sample, assignment: Assignment, shrunk: tuple[int, ...]
    ) -> tuple[Structure, Data, Pilot]:
        structure, values, start = prepare(sample, assignment, shrunk)
        statistics, n = sample.statistics, float(sample.n)
        if not sample.model.meanstructure:
            # Integrating the means out, under a flat prior, costs each group one case.
            statistics = statistics._replace(weight=statistics.weight - 1 / n)
        units = start_values(sample).units[list(shrunk)]
        multiples = units if self.relative else np.ones(len(shrunk))
        least, greatest = self.pilot_bounds()
        bounds = np.outer([least, np.inf if _can_vanish(sample.model, shrunk) else greatest], multiples**2)
        pilot = jax.device_get(run_pilot(structure, values, statistics, n, start, units, bounds))
        return structure, Data(statistics, n, values, pilot.coordinates, self.traced(), multiples), pilot

    def _summarize(self, sample: Sample, run: Run, free: np.ndarray, structure: Structure, data: Data) -> PosteriorFit:
        model, columns = sample.model, {}
        fixed = model.values(run.draws["theta"][0, 0])
        for name, values in summarize(run.values, self).items():
            columns[name] = (
                fixed.copy() if name in ("estimate", "lower", "upper") else fixed * (0 if name == "se" else np.nan)
            )
            columns[name][free] = values
        if "inclusion" in run.draws:
            columns["inclusion"] = model.on_penalized_rows(run.draws["inclusion"].mean(axis=(0, 1)))
        theta = columns["estimate"][model.map.owners]
        # A shrunk parameter counts by the share of its precision that the data supply, as under frequentist ridge.
        variances = columns["se"][model.map.owners[list(structure.shrunk)]] ** 2
        npar = structure.unshrunk + np.minimum(variances * data.coordinates.precision, 1).sum()
        point = point_fit(self, sample, theta, deviances(model.layout, theta[None], sample.statistics)[0], npar)
        point.columns |= columns
        return PosteriorFit(**vars(point), run=run, structure=structure, data=data)


def _can_vanish(model: Model, shrunk: tuple[int, ...]) -> bool:
    return bool(shrunk) and not model.is_anchored(~model.penalized)


def _aligned(sample: Sample, assignment: Assignment, draws: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Turn every draw toward the bulk of them, whose own sign follows the same rule as a frequentist fit's."""
    for _ in range(2 if assignment.flips else 0):
        reference = signs.align(reference, assignment.flips, sample.model.direction)
        draws = signs.align(draws, assignment.flips, reference / start_values(sample).units ** 2)
        reference = draws.mean(axis=(0, 1))
    return draws


@dataclass(repr=False, eq=False, kw_only=True)
class PosteriorFit(SampledFit):
    structure: Structure
    data: Data
    swept: list[tuple[float, str, np.ndarray]] = dataclasses.field(default_factory=list)

    @property
    def theta_draws(self) -> np.ndarray:
        return self.run.draws["theta"]

    @cached_property
    def path(self) -> pd.DataFrame | None:
        if not self.swept:
            return None
        scales, statuses, estimates = zip(*self.swept, strict=True)
        return self.trajectories({"scale": scales, "status": statuses}, np.array(estimates))

    def prior_draws(self, count: int, seed: int = 0) -> dict[str, np.ndarray]:
        """Draws from the priors alone, by parameter. Covariances sampled as correlations are left out."""
        method, model = self.data.prior, self.model
        shrunk, rng, key = method.shrunk(model), np.random.default_rng(seed), jax.random.key(seed)
        found: dict[int, Any] = {}
        if shrunk:
            found |= zip(
                shrunk, (draw_shrunk(method, len(shrunk), self.data.n, count, seed) * self.data.units).T, strict=True
            )
        runs = assign(model, method.priors, shrunk).priors.items()
        for ((prior, _), where), units in zip(runs, self.data.values.units, strict=True):
            key = jax.random.fold_in(key, rng.integers(2**31))
            x = np.asarray(FAMILIES[prior.family].distribution(*prior.arguments).sample(key, (len(where), count)))
            for j, row, unit in zip(where, x, units, strict=True):
                found[j] = (row[row > 0] * unit) ** float(POWERS[prior.on]) if prior.on else row * unit
        return {model.coordinates[j].key: found[j] for j in sorted(found)}


def draw_shrunk(prior: ShrinkagePrior, parameters: int, n: float, count: int, seed: int) -> np.ndarray:
    """`count` draws of the shrunk parameters from the prior alone."""
    keys = jax.random.split(jax.random.key(seed), count)
    scales = jax.jit(jax.vmap(lambda key: handlers.seed(prior.scales, key)(parameters, n)))(keys)
    return np.asarray(scales).reshape(count, -1) * np.random.default_rng(seed).standard_normal((count, parameters))
