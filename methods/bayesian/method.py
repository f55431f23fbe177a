"""What all shrinkage priors share: a pilot fit, NUTS in informed coordinates, and aligned signs."""

import dataclasses
from typing import Annotated, Any, ClassVar, Literal

import numpy as np

from simstudy.errors import InputError, listing
from simstudy.methods.base import Fit, Method
from simstudy.methods.bayesian.alignment import align_draws
from simstudy.methods.bayesian.composite import compose
from simstudy.methods.bayesian.criteria import compute_criteria
from simstudy.methods.bayesian.factor_scales import find_carriers, mirrored_factors
from simstudy.methods.bayesian.pilot import Pilot, run_pilot
from simstudy.methods.bayesian.posterior import PosteriorFit, free_values
from simstudy.methods.bayesian.priors import Assignment, Structure, assign, prepare
from simstudy.methods.bayesian.sampler import latent_sites
from simstudy.methods.bayesian.sampler.driver import Sampling, run_nuts
from simstudy.methods.bayesian.target import AugmentedPosterior, Data, Posterior, position_for_shrunk
from simstudy.methods.point import NO_START, structurally_unidentified, unidentified_message
from simstudy.methods.structure import AS_PAIRS, By, Structured, by_coordinate
from simstudy.methods.traced import Traceable
from simstudy.numerics import Array
from simstudy.numerics.backend import jax
from simstudy.schema import OneOrMany, Positive, field_names, schema
from simstudy.sem.discrepancy import generative_of
from simstudy.sem.discrepancy.sampling import Evidence
from simstudy.sem.inference.identification import expected_hessian, unidentified
from simstudy.sem.model.compiled import Model
from simstudy.sem.model.exploratory import rotating_blocks
from simstudy.sem.model.sample import Sample
from simstudy.sem.model.starts import start_values


@schema
class Settings(Sampling, Structured):
    """The settings of every prior on a structural equation model. docs/methods.md describes them."""

    priors: Annotated[tuple[tuple[str, str], ...], AS_PAIRS] = ()
    relative: bool = True
    by: By | None = None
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

    @property
    def block_priors(self) -> list[ShrinkagePrior]:
        """The prior of each block, or this one alone."""
        return self.block_methods(ShrinkagePrior, [name for name in field_names(Settings) if name != "by"])

    def check_count(self, count: int) -> None:
        """Raise InputError if the prior cannot have this many local scales."""

    def check(self, model: Model) -> None:
        if model.fused.size:
            raise InputError(f"pairwise() cannot go with a prior, such as {self.name}. diff() can.")
        generative_of(model, self.name)
        if model.categories and (refused := [name for name in self.criteria if name != "ppp"]):
            raise InputError(
                f"The criteria {listing(refused)} cannot go with 'ordered', since the likelihood of a case has no "
                "closed form. ppp can."
            )
        assign(model, self.priors, shrunk := self.shrunk(model))
        if self.sweep and not self.swept:
            raise InputError(f"{self.name} has no prior scale to sweep.")
        if rotating_blocks(model) and not set(np.flatnonzero(model.exploratory_loadings)) <= set(shrunk):
            raise InputError(
                "Under a prior, shrinkage takes the place of an efa() block's rotation. Choose a shrinkage prior, and "
                "add all the block's loadings to 'penalize'."
            )
        if not all(own.shrunk(model) for own in self.block_priors) and (self.blocks or self.weights or self.by):
            raise InputError("bayes shrinks nothing, so it cannot go with 'blocks', 'weights' or 'by'.")
        if self.sweep and any(settings for _, settings in self.blocks):
            raise InputError("'sweep' cannot go with blocks that have settings of their own.")
        if shrunk:
            by_coordinate(model, self.row_weights(model))
            counts = getattr(compose(self, self.block_priors, model), "counts", [len(shrunk)])
            for prior, count in zip(self.block_priors, counts, strict=True):
                prior.check_count(count)
                _check_sites(prior, count)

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
            described = [by_coordinate(model, rows) for rows in (self.row_blocks(model), self.row_weights(model))]
            align_draws(sample, assignment, draws, mode, np.unique(described, axis=1, return_inverse=True)[1])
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
        model, priors = sample.model, self.block_priors
        multiples = units**self.relative / by_coordinate(model, self.row_weights(model))[list(shrunk)]
        blocks = by_coordinate(model, self.row_blocks(model))[list(shrunk)]
        bounds = np.array([prior.pilot_bounds() for prior in priors])[blocks].T * multiples**2
        bounds[1] = np.inf if _can_vanish(model, shrunk) else bounds[1]
        carriers = find_carriers(sample, structure)
        pilot = jax.device_get(run_pilot(structure, values, carriers, statistics, n, start, units, bounds))
        data = Data(
            statistics,
            n,
            values,
            pilot.coordinates,
            compose(self, priors, model),
            multiples,
            evidence.cases,
            evidence.first,
        )
        return structure, data, pilot


def _check_sites(prior: ShrinkagePrior, count: int) -> None:
    """Trace a plugin's statements, which computes nothing, so that one that NUTS cannot sample stops before any fit."""
    if not type(prior).__module__.startswith("simstudy."):
        latent_sites.count_values(lambda: prior.scales(count, 100.0))


def _can_vanish(model: Model, shrunk: tuple[int, ...]) -> bool:
    """Whether the prior can shrink a whole factor out of the model."""
    return bool(shrunk) and not model.is_anchored(~model.penalized)
