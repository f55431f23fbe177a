"""The unpenalized fit, with standard errors. Under the default estimator it is maximum likelihood."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, special

from simstudy.methods.base import Fit, Method
from simstudy.methods.penalized.coupling import fusion_of
from simstudy.methods.penalized.penalties import AnyBuiltin
from simstudy.methods.penalized.solver import Points, Problem, solve
from simstudy.methods.point import NO_START, mark_unidentified, point_fit, scattered_start, structurally_unidentified
from simstudy.methods.registry import register
from simstudy.schema import OpenShare
from simstudy.sem.discrepancy import discrepancy_of
from simstudy.sem.inference.identification import expected_hessian, unidentified
from simstudy.sem.inference.standard_errors import StandardErrors, sampling_covariance, standard_errors
from simstudy.sem.model.compiled import Model
from simstudy.sem.model.exploratory import echelon_form, rotated, rotating_blocks, rotation_constraints
from simstudy.sem.model.sample import Sample
from simstudy.sem.model.starts import start_values
from simstudy.sem.model.submodel import Submodel
from simstudy.sem.model.symmetry import Symmetry

_HOLDING = 1e3


@dataclass(repr=False, eq=False, kw_only=True)
class WaldFit(Fit):
    """A fit whose standard errors, if it has any, come from Cov(θ̂)."""

    method: Any
    covariance: np.ndarray | None = None  # (coordinate, coordinate)

    def add_intervals(self) -> None:
        """Add the columns `se`, `lower` and `upper`: the delta method's standard error, and estimate ± z·se."""
        if self.theta is not None and self.covariance is not None:
            estimate = self.columns["estimate"]
            se = np.where(np.isnan(estimate), np.nan, standard_errors(self.model, self.theta, self.covariance))
            margin = special.ndtri((1 + self.method.level) / 2) * se
            self.columns |= {"se": se, "lower": estimate - margin, "upper": estimate + margin}

    def rearrange(self, symmetry: Symmetry) -> None:
        super().rearrange(symmetry)
        if self.covariance is not None:
            jacobian = symmetry.on_rows(self.model.map.basis.T).T[self.model.map.owners]
            self.covariance = jacobian @ self.covariance @ jacobian.T
            self.add_intervals()


@register("ml")
class MaximumLikelihood(Method):
    """The fit with no penalty. `se` defaults to the expected information, or the observed one under missing data."""

    formula = "minimize F_ML"
    se: StandardErrors | None = None
    level: OpenShare = 0.95

    @property
    def rule(self) -> str:
        return "wald"

    def check(self, model: Model) -> None:
        discrepancy_of(model)
        rotating_blocks(model)

    def fit(self, sample: Sample, seed: int) -> Fit:
        model = sample.model
        if not rotating_blocks(model) or discrepancy_of(model).obstacle(sample):
            return self.fit_subset(sample, Submodel(np.ones(len(model.coordinates), dtype=bool)))
        start, free = echelon_form(model, start_values(sample).theta)
        return self.fit_subset(sample, Submodel(free), start, rotate=True)

    def fit_subset(
        self, sample: Sample, chosen: Submodel, start: np.ndarray | None = None, rotate: bool = False
    ) -> Fit:
        """The fit of a submodel. With `rotate` that is the echelon form of the efa() blocks, which are then rotated."""
        model, count = sample.model, int(chosen.own.sum())
        if self.se == "robust":
            sample.require_cases("Robust standard errors")
        if obstacle := discrepancy_of(model).obstacle(sample):
            return Fit.failed(self, sample, "not_converged", obstacle)
        if sample.is_singular and (chosen.free.all() or rotate):
            reason = (
                f"{model.estimator.upper()} needs more cases than variables, and has {sample.counts.min()} cases for "
                f"{len(model.columns)} variables. A penalty or a shrinkage prior can still be fitted."
            )
            return Fit.failed(self, sample, "unidentified", reason)
        point = maximize(sample, chosen, start)
        if not np.isfinite(point.objective):
            return Fit.failed(self, sample, "not_converged", NO_START)
        theta = model.align(point.theta)
        hessian, basis = expected_hessian(sample, theta), chosen.basis
        involved = chosen.spread(unidentified(sample, chosen.gathered(hessian), chosen.own))
        if rotate and point.converged and not involved.any():
            if (theta := rotated(model, theta)) is None:
                return Fit.failed(self, sample, "not_converged", "The rotation found no minimum.")
            units = start_values(sample).units
            basis = units[:, None] * linalg.null_space(rotation_constraints(model, theta, units) * units)
            hessian = expected_hessian(sample, theta)
        (logl,) = discrepancy_of(model).log_likelihoods(sample, theta[None], point.misfit[None])
        fit = point_fit(self, sample, theta, logl, count)
        # A run that drifts off to infinity ends at a singular Hessian too, but that is no fault of the model.
        if involved.any() and (point.converged or structurally_unidentified(sample, chosen.own).any()):
            mark_unidentified(fit, involved | (rotate & model.exploratory_loadings), count)
            return fit
        if not point.converged:
            fit.status, fit.message = "not_converged", f"The optimizer found no minimum. {fit.message}".strip()
            return fit
        covariance, scaling = self.covariance(sample, theta, basis, hessian)
        fit = WaldFit(**vars(fit), covariance=covariance)
        fit.add_intervals()
        if scaling is not None:
            fit.diagnostics["chisq.scaling.factor"] = scaling
        return fit

    def covariance(
        self, sample: Sample, theta: np.ndarray, basis: np.ndarray, hessian: np.ndarray
    ) -> tuple[np.ndarray, float | None]:
        """`sampling_covariance`, of the kind that `se` or the data ask for."""
        kind = self.se or ("expected" if sample.complete or sample.model.categories else "observed")
        return sampling_covariance(sample, theta, basis, kind, hessian)


def maximize(sample: Sample, chosen: Submodel, start: np.ndarray | None = None, restarts: int = 3) -> Points:
    """The submodel's unpenalized optimum. A run that fails is repeated from scattered starts."""
    model, starts, key = sample.model, start_values(sample), ("maximum", chosen.key)
    if start is None and key in sample.memo:
        return sample.memo[key]
    discrepancy, weights = discrepancy_of(model), np.where(chosen.free, 0.0, np.inf)
    penalty, fusion = AnyBuiltin.named("lasso"), None
    if chosen.leaders is not None:  # a lasso that is strong enough holds the ties
        leaders = chosen.leaders[model.fused]
        fusion = fusion_of(model, _HOLDING * (leaders[:, :, None] == leaders[:, None]), starts.units, penalty)
    problem = Problem(
        discrepancy.data(sample), starts.units, weights, starts.units, 1.0, penalty, weights * np.nan, fusion
    )

    def run(theta: np.ndarray) -> Points:
        if chosen.leaders is not None:
            theta = (np.bincount(chosen.leaders, theta) / np.maximum(np.bincount(chosen.leaders), 1))[chosen.leaders]
        return Points(*(array[0] for array in solve(discrepancy, problem, theta, np.ones(1))))

    point = run(starts.theta if start is None else start)
    for attempt in range(0 if point.converged else restarts):
        if (again := run(scattered_start(sample, attempt))).converged:
            # A local minimum above the failed run's value is not the ML estimate.
            point = again if again.objective < point.objective + 1e-6 else point
        if point.converged:
            break
    if start is None:
        sample.memo[key] = point
    return point
