"""What all shrinkage priors share: a pilot fit, NUTS in informed coordinates, and aligned signs."""

import dataclasses
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import pydantic

from simstudy.errors import InputError, listing
from simstudy.methods.base import Fit, Method
from simstudy.methods.bayesian.criteria import compute_criteria
from simstudy.methods.bayesian.factor_scales import find_carriers, mirrored_factors
from simstudy.methods.bayesian.pilot import Pilot, run_pilot
from simstudy.methods.bayesian.posterior import PosteriorFit, free_values
from simstudy.methods.bayesian.priors import Assignment, Structure, assign, prepare
from simstudy.methods.bayesian.sampler import latent_sites
from simstudy.methods.bayesian.sampler.driver import Sampling, run_nuts
from simstudy.methods.bayesian.target import AugmentedPosterior, Data, Posterior, position_for_shrunk
from simstudy.methods.point import NO_START, structurally_unidentified, unidentified_message
from simstudy.methods.traced import Traceable
from simstudy.numerics import Array
from simstudy.numerics.backend import jax
from simstudy.schema import OneOrMany, Positive, schema
from simstudy.sem.discrepancy import generative_of
from simstudy.sem.discrepancy.sampling import Evidence
from simstudy.sem.inference.identification import expected_hessian, unidentified
from simstudy.sem.model import signs
from simstudy.sem.model.compiled import Model
from simstudy.sem.model.sample import Sample
from simstudy.sem.model.starts import start_values

_AS_PAIRS = pydantic.BeforeValidator(lambda value: tuple(value.items()) if hasattr(value, "items") else value)


@schema
class Settings(Sampling):
    """The settings of every prior on a structural equation model. docs/methods.md describes them."""

    priors: Annotated[tuple[tuple[str, str], ...], _AS_PAIRS] = ()
    relative: bool = True
    criteria: Annotated[tuple[Literal["dic", "waic", "loo", "ppp"], ...], OneOrMany] = ()
    sweep: Annotated[tuple[Positive, ...], OneOrMany] = ()


class ShrinkagePrior(Settings, Traceable, Method):
    """A method that gives each penalized parameter the prior θ_j ~ N(0, s_j²). A new prior defines `scales`."""

    shared = Settings
    swept: ClassVar[str] = ""  # the setting that `sweep` varies

    def scales(self, count: int, n: Array) -> Array:
        """The prior SDs s_j for a sample of size n, from NumPyro sample statements: (count,), or one for all."""
        raise NotImplementedError

    def pilot_bounds(self) -> tuple[float, float]:
        """The least and the greatest s_j² worth trying in the pilot fit. This affects speed alone."""
        return 0.0, np.inf

    def shrunk(self, model: Model) -> tuple[int, ...]:
        """The indices of the coordinates of θ that get the shrinkage prior."""
        self.require_penalized(model)
        return tuple(np.flatnonzero(model.penalized).tolist())

    def check(self, model: Model) -> None:
        generative_of(model, self.name)
        if model.categories and (refused := [name for name in self.criteria if name != "ppp"]):
            raise InputError(
                f"The criteria {listing(refused)} cannot go with 'ordered', since the likelihood of a case has no "
                "closed form. ppp can."
            )
        assign(model, self.priors, shrunk := self.shrunk(model))
        if self.sweep and not self.swept:
            raise InputError(f"{self.name} has no prior scale to sweep.")
        if shrunk:
            _check_sites(self, len(shrunk))

    def fit(self, sample: Sample, seed: int) -> Fit:
        model, shrunk = sample.model, self.shrunk(sample.model)
        if set(self.criteria) - {"dic"}:
            sample.require_cases("WAIC, LOO or the predictive p-value")
        assignment = assign(model, self.priors, shrunk)
        if obstacle := generative_of(model, self.name).obstacle(sample):
            return Fit.failed(self, sample, "not_converged", obstacle)
        evidence = generative_of(model, self.name).evidence(sample)
        structure, data, pilot = self._prepare(sample, evidence, assignment, shrunk)
        if not np.isfinite(pilot.value):
            return Fit.failed(self, sample, "not_converged", NO_START)
        # A weak default prior cannot stand in for data, but a user's prior or a shrinkage prior can.
        vague = ~assignment.stated & ~np.isin(np.arange(len(model.coordinates)), shrunk)
        mode = pilot.theta[: len(vague)]
        hessian = expected_hessian(sample, mode) if model.categories else pilot.hessian
        if (involved := unidentified(sample, hessian, vague)).any() and structurally_unidentified(sample, vague).any():
            return Fit.failed(self, sample, "unidentified", unidentified_message(sample, involved, int(vague.sum())))

        def watch(draws: dict[str, np.ndarray]) -> np.ndarray:
            draws["theta"] = _aligned(sample, assignment, draws["theta"], mode)
            return free_values(model, draws["theta"])

        # A factor whose loadings are all shrunk can have a second mode at zero, which no chain leaves or enters.
        posterior, elsewhere = (AugmentedPosterior if evidence.first else Posterior)(structure), None
        if _can_vanish(model, shrunk):
            elsewhere = np.asarray(position_for_shrunk(posterior, data, pilot.theta[list(shrunk)]))
        run = run_nuts(posterior, data, self, seed, watch, elsewhere)
        fit = PosteriorFit.of(self, sample, run, structure, data, evidence.share)
        if elsewhere is not None and fit.status == "not_converged":
            fit.note("All of a factor's loadings are shrunk, which can give two modes. Leave one of them unpenalized.")
        if doubtful := mirrored_factors(sample, fit.theta_draws, assignment.favoured_side):
            fit.status = "not_converged"
            fit.note(
                f"A marker is too weak to fix its factor's sign, and no chain reaches the other: {listing(doubtful)}. "
                "Choose a stronger marker, or std_lv."
            )
        if self.criteria:
            draws = fit.theta_draws.reshape(-1, len(vague))
            fit.diagnostics |= compute_criteria(sample, draws, fit.moments, self.criteria, seed)
        for scale in self.sweep:
            changes: dict[str, Any] = {"sweep": (), "criteria": (), self.swept: scale}
            other = dataclasses.replace(self, **changes).fit(sample, seed)
            fit.swept.append((scale, other.status, other.columns["estimate"]))
        return fit

    def _prepare(
        self, sample: Sample, evidence: Evidence, assignment: Assignment, shrunk: tuple[int, ...]
    ) -> tuple[Structure, Data, Pilot]:
        """Run the pilot fit. Returns the priors' structure, the sampler's data and the pilot's result."""
        structure, values, start = prepare(sample, evidence.deviance, assignment, shrunk)
        statistics, n = evidence.statistics, float(sample.n)
        units = start_values(sample).units[list(shrunk)]
        multiples = units if self.relative else np.ones(len(shrunk))
        least, greatest = self.pilot_bounds()
        bounds = np.outer([least, np.inf if _can_vanish(sample.model, shrunk) else greatest], multiples**2)
        carriers = find_carriers(sample, structure)
        pilot = jax.device_get(run_pilot(structure, values, carriers, statistics, n, start, units, bounds))
        data = Data(statistics, n, values, pilot.coordinates, self.traced(), multiples, evidence.cases, evidence.first)
        return structure, data, pilot


def _check_sites(prior: ShrinkagePrior, count: int) -> None:
    """Trace a plugin's statements, which computes nothing, so that one that NUTS cannot sample stops before any fit."""
    if not type(prior).__module__.startswith("simstudy."):
        latent_sites.count_values(lambda: prior.scales(count, 100.0))


def _can_vanish(model: Model, shrunk: tuple[int, ...]) -> bool:
    """Whether the prior can shrink a whole factor out of the model."""
    return bool(shrunk) and not model.is_anchored(~model.penalized)


def _aligned(sample: Sample, assignment: Assignment, draws: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """The draws (chain, draw, coordinate) with each factor's sign turned toward the bulk of them.

    The sign of the bulk follows the same rule as a frequentist fit's.
    """
    for _ in range(2 if assignment.flips else 0):
        reference = signs.align(reference, assignment.flips)
        draws = signs.align(draws, assignment.flips, reference / start_values(sample).units ** 2)
        reference = draws.mean(axis=(0, 1))
    return draws
