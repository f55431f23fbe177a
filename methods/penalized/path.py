"""A whole path: the solutions on a grid of λ, with their identification and degrees of freedom."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from simstudy.methods.penalized.solver import Points, Problem
from simstudy.numerics.definiteness import scaled_inverse
from simstudy.sem.discrepancy import discrepancy_of
from simstudy.sem.inference.criteria import information_criteria
from simstudy.sem.inference.identification import expected_hessian, unidentified, without_effect
from simstudy.sem.model.sample import Sample
from simstudy.sem.model.submodel import Submodel


@dataclass
class Path:
    """Solutions from the largest λ to the smallest, with signs aligned."""

    sample: Sample
    lambdas: np.ndarray  # (λ,), falling. With several blocks it is (λ, block), and the last block's falls fastest
    points: Points
    problem: Problem

    @cached_property
    def nonzero(self) -> np.ndarray:
        """A mask (λ, coordinate) of the estimates that are non-zero or unpenalized."""
        return (self.points.theta != 0) | ~self.sample.model.penalized

    @property
    def lambda_columns(self) -> dict[str, np.ndarray]:
        """The values (λ,) under the name `lambda` or, with several blocks, `lambda_1`, `lambda_2` and so on."""
        if self.lambdas.ndim == 1:
            return {"lambda": self.lambdas}
        return {f"lambda_{number}": values for number, values in enumerate(self.lambdas.T, start=1)}

    def submodel(self, point: int) -> Submodel:
        """The model that is selected at one point, without its idle coordinates."""
        found = Submodel.at(self.sample.model, self.points.theta[point])
        return found._replace(free=found.free & ~self.idle[point])

    @cached_property
    def sizes(self) -> np.ndarray:
        """The number (λ,) of penalized estimates that are not zero, and of gaps between fused values."""
        model = self.sample.model
        values = np.sort(np.where(model.fused >= 0, self.points.theta[:, model.fused], np.nan))
        return self.nonzero[:, model.penalized].sum(axis=1) + (np.diff(values) > 0).sum(axis=(1, 2))

    @property
    def candidates(self) -> int:
        """The greatest of `sizes` that there could be."""
        model = self.sample.model
        return int(model.penalized.sum() + (model.fused[:, 1:] >= 0).sum())

    @cached_property
    def _identification(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The arrays `involved`, `idle` and `npar`, which share their Hessians H.

        Only directions in which the penalty is locally flat can be unidentified. Under a penalty with positive
        curvature C the count is the effective number, tr[(H + C)⁻¹H] over the distinct non-zero values.
        """
        sample, points, is_anchored = (
            self.sample,
            self.points,
            self.sample.model.is_anchored(~self.sample.model.penalized),
        )
        involved, idle = np.zeros((2, *self.nonzero.shape), dtype=bool)
        count, known = np.full(len(self.lambdas), np.nan), dict[bytes, tuple[np.ndarray, np.ndarray]]()
        is_flat = self.nonzero & (points.slope == 0) & (points.curvature == 0)
        for i in np.flatnonzero(np.isfinite(points.objective)):
            flat, curvature = Submodel(is_flat[i]), self._curvature(i)
            if self.problem.fusion:
                flat = flat.tying(sample.model, points.pairs[i].any(axis=0))
            key = flat.key + (b"" if is_anchored else self.nonzero[i].tobytes())
            if key not in known or curvature is not None:
                hessian = expected_hessian(sample, points.theta[i])
            if key not in known:
                gone = flat.free & without_effect(sample, hessian) & (not is_anchored and self.lambdas[i].any())
                known[key] = flat.spread(unidentified(sample, flat.gathered(hessian), flat.own & ~gone)), gone
            if points.converged[i]:
                involved[i], idle[i] = known[key]
            else:
                idle[i] = known.pop(key)[1]
            count[i] = len(idle[i]) - self.candidates + self.sizes[i] - idle[i].sum()
            if curvature is not None and not involved[i].any() and points.converged[i]:
                selected = Submodel.at(sample.model, points.theta[i])
                basis = selected._replace(free=selected.free & ~idle[i]).basis
                exact = discrepancy_of(sample.model).information(sample, points.theta[i], hessian)
                count[i] -= np.vdot(scaled_inverse(basis.T @ (exact + curvature) @ basis), basis.T @ curvature @ basis)
        return involved, idle, count

    def _curvature(self, point: int) -> np.ndarray | None:
        """C (coordinate, coordinate) at one point, or None if the penalty has no positive curvature there."""
        own, pairs = np.maximum(self.points.curvature[point], 0) * self.nonzero[point], self.points.pairs[point][1:]
        if not (own.any() or (pairs > 0).any()):
            return None
        found = np.diag(own)
        if (pairs > 0).any():
            of_set, a, b = np.nonzero(pairs[0] > 0)
            contrasts = np.subtract(*(np.eye(len(own))[self.sample.model.fused[of_set, ends]] for ends in (a, b)))
            found += contrasts.T @ (pairs[0][of_set, a, b, None] * contrasts)
        return found

    @property
    def involved(self) -> np.ndarray:
        """A mask (λ, coordinate) of the coordinates that are not identified."""
        return self._identification[0]

    @property
    def idle(self) -> np.ndarray:
        """A mask (λ, coordinate) of the coordinates that have no effect on the fit, as their factor has dropped out."""
        return self._identification[1]

    @property
    def npar(self) -> np.ndarray:
        """The effective number of parameters, with the shape (λ,). Idle coordinates do not count."""
        return self._identification[2]

    @cached_property
    def logl(self) -> np.ndarray:
        return discrepancy_of(self.sample.model).log_likelihoods(self.sample, self.points.theta, self.points.misfit)

    @cached_property
    def criteria(self) -> dict[str, np.ndarray]:
        return information_criteria(self.logl, self.npar, self.sample.n)

    @property
    def objective(self) -> np.ndarray:
        """F + Σ P with the shape (λ,).

        Where the saturated model has no minimum, F keeps a constant: log|S| + p under ML.
        """
        floor = np.nan_to_num(discrepancy_of(self.sample.model).floor(self.sample))
        return (self.points.objective - floor) / self.problem.penalty_scale

    @cached_property
    def status(self) -> np.ndarray:
        return np.select([self.involved.any(axis=1), ~self.points.converged], ["unidentified", "not_converged"], "ok")
