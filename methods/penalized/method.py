"""What all penalties share. A fit solves the path, lets a tuning rule select from it, and draws the inference."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Annotated, Any, Literal

import numpy as np
import pydantic
lazy import pandas as pd

from simstudy.errors import InputError
from simstudy.methods.base import Fit, Method
from simstudy.methods.penalized import reach
from simstudy.methods.penalized.inference import conclude
from simstudy.methods.penalized.ml import MaximumLikelihood, WaldFit
from simstudy.methods.penalized.path import Path, lambda_grid, solve_path
from simstudy.methods.penalized.penalties import AnyBuiltin
from simstudy.methods.penalized.solver import Problem
from simstudy.methods.penalized.tuning import Search, Selection, TuningRule, rule_settings, tuning_rules
from simstudy.methods.traced import Traceable
from simstudy.numerics import Array
from simstudy.schema import NonNegative, OneOrMany, OpenShare, Share, field_names, schema
from simstudy.sem.discrepancy import discrepancy_of
from simstudy.sem.inference.criteria import extended_bic
from simstudy.sem.inference.standard_errors import StandardErrors
from simstudy.sem.model.compiled import Model
from simstudy.sem.model.sample import Sample
from simstudy.sem.model.starts import start_values

Criterion: Any = Literal[*tuning_rules()]
RuleSettings: Any = rule_settings()


@schema
class Tuning(RuleSettings):
    """The settings of every penalty, with those of the tuning rules. docs/methods.md describes them."""

    relative: bool = True
    lambdas: Annotated[tuple[NonNegative, ...], pydantic.Field(min_length=1, max_length=1000), OneOrMany] | None = None
    n_lambdas: Annotated[int, pydantic.Field(ge=2, le=1000)] = 40
    criterion: Criterion = "bic"
    ebic_gamma: Share = 0.5
    refit: bool = False
    se: StandardErrors | None = None
    level: OpenShare = 0.95


class Penalty(Tuning, Traceable, Method):
    """Minimizes F + Σ P(|θ_j| / u_j). A new penalty defines `value`, from which its derivatives follow."""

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

    @property
    def _refits(self) -> bool:
        return self.refit or tuning_rules()[self.criterion].selects_sets

    def check(self, model: Model) -> None:
        self.require_penalized(model)
        discrepancy_of(model)
        if self._refits and not self.is_sparse:
            raise InputError(f"{self.name} sets nothing to zero, so it has no selected model to refit or to stabilize.")

    def inactive_settings(self) -> dict[str, str]:
        rules = tuning_rules()
        needs = {name: f"criterion={' or '.join(rule.names)}" for rule in rules.values() for name in field_names(rule)}
        needs = {name: need for name, need in needs.items() if name not in field_names(rules[self.criterion])}
        if not self._refits:
            needs |= dict.fromkeys(("se", "level"), "refit=true, without which a penalty has no standard errors")
        return needs if self.lambdas is None else needs | {"n_lambdas": "a grid from the data, without 'lambdas'"}

    def fit(self, sample: Sample, seed: int) -> Fit:
        if obstacle := discrepancy_of(sample.model).obstacle(sample):
            return Fit.failed(self, sample, "not_converged", obstacle)
        search, selection = self._select(self._path(sample), seed)
        wider = reach.extended_grid(search.path, selection) if self.lambdas is None else None
        if wider is not None:
            search, selection = self._select(self._path(sample, wider), seed)
        refit = MaximumLikelihood(se=self.se, level=self.level) if self._refits else None
        fit = conclude(self, search.path, selection, refit)
        if reach.is_trapped(search.path, selection):
            fit.status = "not_converged"
            fit.note("A far better fit keeps more factors, but at its λ the optimizer found no unique minimum.")
        if end := reach.edge(search.path, selection, wider is not None):
            other = {"largest": "larger", "smallest": "smaller"}[end]
            fit.note(f"The chosen λ is the {end} usable one of the grid: a {other} one may be better.")
        if selection.point is not None:
            fit.diagnostics["at_edge"] = float(bool(end))
        return PathFit(**vars(fit), solved=search.path, scores={**search.criteria, **selection.scores})

    def _select(self, path: Path, seed: int) -> tuple[Search, Selection]:
        penalized, cls = path.sample.model.penalized, tuning_rules()[self.criterion]
        chosen = path.nonzero[:, penalized].sum(axis=1)
        criteria = path.criteria | {
            "ebic": extended_bic(path.criteria["bic"], penalized.sum(), chosen, self.ebic_gamma)
        }
        search = Search(path, criteria, partial(self._path, lambdas=path.lambdas), seed)
        rule: TuningRule = cls(**{name: getattr(self, name) for name in field_names(cls)})
        return search, rule.select(self.criterion, search)

    def _problem(self, sample: Sample) -> Problem:
        """A relative penalty is added to the discrepancy's value, which has no unit, and a raw one to F itself."""
        discrepancy, traced = discrepancy_of(sample.model), self.traced()
        return Problem(
            data=discrepancy.data(sample),
            units=start_values(sample).units,
            weights=self.weights(sample),
            penalty_units=self.units(sample),
            penalty_scale=1.0 if self.relative else 1 / discrepancy.scale(sample),
            penalty=AnyBuiltin.choosing(traced) or traced,
        )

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
            if (
                lambdas is None
                and sample.is_singular
                and (solved := path.points.converged.sum()) in range(2, len(grid))
            ):
                # The path has ended early, so the grid is spent on the part that exists.
                path = solve_path(sample, problem, np.geomspace(grid[0], grid[solved - 1], len(grid)))
            sample.memo[key] = path
        return sample.memo[key]


@dataclass(repr=False, eq=False, kw_only=True)
class PathFit(WaldFit):
    solved: Path
    scores: dict[str, Any]

    @cached_property
    def path(self) -> pd.DataFrame:
        solved = self.solved
        undefined = solved.involved | solved.idle | ~np.isfinite(solved.objective)[:, None]
        values = np.where(self.model.depending_on(undefined), np.nan, self.model.values(solved.points.theta))
        head = {"lambda": solved.lambdas, "objective": solved.objective, **self.scores, "npar": solved.npar}
        return self.trajectories(head | {"status": solved.status}, values)
