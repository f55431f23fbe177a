"""What all penalties share: solve the path, choose λ, and report that point."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
import pydantic
lazy import pandas as pd

from simstudy.errors import InputError
from simstudy.methods.base import Fit, Method
from simstudy.methods.penalized.choice import Choice, choose, extended_grid, log_subsets, stability_size
from simstudy.methods.penalized.ml import MaximumLikelihood, WaldFit
from simstudy.methods.penalized.path import Path, lambda_grid, solve_path
from simstudy.methods.penalized.resampling import held_out_deviance, selection_frequencies
from simstudy.methods.penalized.solver import Problem
from simstudy.methods.point import (
    NO_START,
    erase,
    mark_unidentified,
    point_fit,
    structurally_unidentified,
    unidentified_message,
)
from simstudy.methods.traced import Traceable
from simstudy.numerics import Array
from simstudy.schema import Count, NonNegative, OneOrMany, OpenShare, Share, schema
from simstudy.sem.discrepancy.normal.saturated import saturated
from simstudy.sem.inference.indices import information_criteria
from simstudy.sem.inference.information import StandardErrors
from simstudy.sem.model.compiled import Model
from simstudy.sem.model.sample import Sample
from simstudy.sem.model.starts import start_values


@schema
class Tuning:
    """The settings of every penalty. docs/methods.md describes them."""

    relative: bool = True
    lambdas: Annotated[tuple[NonNegative, ...], pydantic.Field(min_length=1, max_length=1000), OneOrMany] | None = None
    n_lambdas: Annotated[int, pydantic.Field(ge=2, le=1000)] = 40
    criterion: Literal["bic", "aic", "ebic", "cv", "cv_1se", "holdout", "stability"] = "bic"
    ebic_gamma: Share = 0.5
    folds: Annotated[int, pydantic.Field(ge=2)] = 10
    holdout: OpenShare = 0.25
    subsamples: Count = 100
    stability_threshold: Annotated[float, pydantic.Field(gt=0.5, le=1)] = 0.75
    stability_size: Count | None = None
    refit: bool = False
    se: StandardErrors | None = None
    level: OpenShare = 0.95


class Penalty(Tuning, Traceable, Method):
    """Minimizes F_ML + Σ P(|θ_j| / u_j). A new penalty defines `value`, from which its derivatives follow."""

    shared = Tuning

    def value(self, size: Array, strength: Array) -> Array:
        """P at size = |θ|/u ≥ 0 and strength = λ, elementwise, in `jax.numpy`."""
        raise NotImplementedError

    def units(self, sample: Sample) -> np.ndarray:
        """u, in which each coordinate is measured: its own unit, or 1 on the raw scale."""
        return start_values(sample).units ** self.relative

    def weights(self, sample: Sample) -> np.ndarray:
        """Each coordinate's multiple of λ."""
        return sample.model.penalized.astype(float)

    @property
    def rule(self) -> str:
        return "nonzero" if self.is_sparse else "threshold"

    @property
    def is_sparse(self) -> bool:
        """Whether estimates can be exactly zero. A penalty that is smooth at zero must say False."""
        return True

    def check(self, model: Model) -> None:
        self.require_penalized(model)
        if (self.refit or self.criterion == "stability") and not self.is_sparse:
            raise InputError(f"{self.name} sets nothing to zero, so it has no selected model to refit or to stabilize.")

    def inactive_settings(self) -> dict[str, str]:
        needs = {
            "refit=true, without which a penalty has no standard errors": (
                self.refit or self.criterion == "stability",
                ("se", "level"),
            ),
            "criterion=cv or cv_1se": (self.criterion in ("cv", "cv_1se"), ("folds",)),
            "criterion=holdout": (self.criterion == "holdout", ("holdout",)),
            "criterion=stability": (
                self.criterion == "stability",
                ("subsamples", "stability_threshold", "stability_size"),
            ),
            "a grid from the data, without 'lambdas'": (self.lambdas is None, ("n_lambdas",)),
        }
        return {name: need for need, (is_met, names) in needs.items() if not is_met for name in names}

    def fit(self, sample: Sample, seed: int) -> Fit:
        path = self._path(sample)
        scores = self._scores(path, seed)
        if self.criterion == "stability":
            fit = self._stable_fit(path, seed)
        else:
            choice = choose(path, scores, self.criterion)
            if self.lambdas is None and choice and len(wider := extended_grid(path, choice)) > len(path.lambdas):
                path = self._path(sample, wider)
                scores = self._scores(path, seed)
                choice = choose(path, scores, self.criterion, is_extended=True)
            fit = self._chosen_fit(path, choice) if choice else self._failure(path)
        fit.method = self
        return PathFit(**vars(fit), solved=path, scores=scores)

    def _problem(self, sample: Sample) -> Problem:
        units = start_values(sample).units
        return Problem(sample.statistics, units, self.weights(sample), self.units(sample), self.traced())

    def _path(self, sample: Sample, lambdas: np.ndarray | None = None) -> Path:
        """Methods that differ only in how they choose λ share one path."""
        if lambdas is None and self.lambdas is not None:
            lambdas = np.unique(self.lambdas)[::-1]
        defaults: dict[str, Any] = {field.name: field.default for field in dataclasses.fields(Tuning)}
        defaults["relative"] = self.relative
        key = (dataclasses.replace(self, **defaults), self.n_lambdas if lambdas is None else lambdas.tobytes())
        if key not in sample.memo:
            problem = self._problem(sample)
            grid = lambda_grid(sample, problem, self.n_lambdas) if lambdas is None else lambdas
            path = solve_path(sample, problem, grid)
            if lambdas is None and sample.is_singular and (reach := path.points.converged.sum()) in range(2, len(grid)):
                # The path has ended early, so the grid is spent on the part that exists.
                path = solve_path(sample, problem, np.geomspace(grid[0], grid[reach - 1], len(grid)))
            sample.memo[key] = path
        return sample.memo[key]

    def _scores(self, path: Path, seed: int) -> dict[str, np.ndarray]:
        sample, penalized = path.sample, path.sample.model.penalized
        scores = information_criteria(sample.log_likelihood(path.points.deviance), path.npar, sample.n)
        subsets = log_subsets(penalized.sum(), path.nonzero[:, penalized].sum(axis=1))
        scores["ebic"] = scores["bic"] + 2 * self.ebic_gamma * subsets
        if self.criterion in ("cv", "cv_1se", "holdout"):
            share = self.holdout if self.criterion == "holdout" else None
            scores["cv"], scores["cv_se"] = held_out_deviance(
                sample, lambda part: self._path(part, path.lambdas), self.folds, share, seed
            )
        return scores

    def _chosen_fit(self, path: Path, choice: Choice) -> Fit:
        sample, best = path.sample, choice.point
        theta, selected = path.points.theta[best], path.nonzero[best] & ~path.idle[best]
        if self.refit:
            fit = self._refit(sample, selected, theta)
        else:
            fit = point_fit(self, sample, theta, path.points.deviance[best], path.npar[best])
            mark_unidentified(fit, path.involved[best], int(selected.sum()))
        if path.idle[best].any():
            fit.note(f"A factor has no loadings left, so these have no estimate: {erase(fit, path.idle[best])}.")
        if choice.is_trapped:
            fit.status = "not_converged"
            fit.note("A far better fit keeps more factors, but at its λ the optimizer found no unique minimum.")
        if choice.edge:
            other = {"largest": "larger", "smallest": "smaller"}[choice.edge]
            fit.note(f"The chosen λ is the {choice.edge} usable one of the grid: a {other} one may be better.")
        fit.diagnostics |= {"lambda": float(path.lambdas[best]), "at_edge": float(bool(choice.edge))}
        return fit

    def _stable_fit(self, path: Path, seed: int) -> Fit:
        sample, penalized = path.sample, path.sample.model.penalized
        size = self.stability_size or stability_size(path, self.stability_threshold)
        frequency, used = selection_frequencies(
            sample, lambda part: self._path(part, path.lambdas), self.subsamples, size, seed
        )
        if 2 * used < self.subsamples:
            reason = f"Only {used} of {self.subsamples} half-samples could be fitted."
            return Fit.failed(self, sample, "not_converged", reason)
        fit = self._refit(sample, ~penalized | (frequency >= self.stability_threshold), None)
        fit.columns["inclusion"] = sample.model.on_penalized_rows(frequency[penalized])
        fit.diagnostics["subsamples"] = used
        return fit

    def _refit(self, sample: Sample, selected: np.ndarray, start: np.ndarray | None) -> Fit:
        fit = MaximumLikelihood(se=self.se, level=self.level).fit_subset(sample, selected, start)
        fit.note("Refitted without the penalty: standard errors and intervals ignore the selection.")
        return fit

    def _failure(self, path: Path) -> Fit:
        free = path.nonzero[-1] if path.involved[-1].any() else ~path.sample.model.penalized
        if (involved := structurally_unidentified(path.sample, free)).any():
            return Fit.failed(
                self, path.sample, "unidentified", unidentified_message(path.sample, involved, free.sum())
            )
        if not np.isfinite(path.points.objective).any():
            return Fit.failed(self, path.sample, "not_converged", NO_START)
        where = " on every part of the sample" if path.points.converged.any() else ""
        return Fit.failed(self, path.sample, "not_converged", f"There is no λ at which the optimizer converged{where}.")


@dataclass(repr=False, eq=False, kw_only=True)
class PathFit(WaldFit):
    solved: Path
    scores: dict[str, Any]

    @cached_property
    def path(self) -> pd.DataFrame:
        """`objective` is F_ML + λP. Where S is singular, its constant −log|S| − p is left out."""
        solved = self.solved
        objective = solved.points.objective - np.nan_to_num(saturated(self.sample).deviance)
        undefined = solved.involved | solved.idle | ~np.isfinite(objective)[:, None]
        values = np.where(self.model.depending_on(undefined), np.nan, self.model.values(solved.points.theta))
        head = {"lambda": solved.lambdas, "objective": objective, **self.scores, "npar": solved.npar}
        return self.trajectories(head | {"status": solved.status}, values)
