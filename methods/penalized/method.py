"""What all penalties share. A fit solves the path, lets a tuning rule select from it, and draws the inference."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import pydantic
lazy import pandas as pd

from simstudy.errors import InputError
from simstudy.methods.base import Fit, Method
from simstudy.methods.penalized import reach
from simstudy.methods.penalized.blocks import Blocks
from simstudy.methods.penalized.combinations import check_combinations
from simstudy.methods.penalized.grid import lambda_grid
from simstudy.methods.penalized.inference import conclude
from simstudy.methods.penalized.intervals import add_intervals, halves
from simstudy.methods.penalized.ml import MaximumLikelihood, WaldFit, maximize
from simstudy.methods.penalized.path import Path
from simstudy.methods.penalized.search import solve_path
from simstudy.methods.penalized.solver import Points, Problem
from simstudy.methods.penalized.tuning import Search, Selection, TuningRule, rule_settings, tuning_rules
from simstudy.methods.structure import Structured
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
class Tuning(RuleSettings, Structured):
    """The settings of every penalty, with those of the tuning rules. docs/methods.md describes them."""

    relative: bool = True
    lambdas: Annotated[tuple[NonNegative, ...], pydantic.Field(min_length=1, max_length=1000), OneOrMany] | None = None
    n_lambdas: Annotated[int, pydantic.Field(ge=2, le=1000)] = 40
    criterion: Criterion = "bic"
    ebic_gamma: Share = 0.5
    refit: bool = False
    se: StandardErrors | None = None
    level: OpenShare = 0.95
    inference: Literal["split", "debiased", "polyhedral", "bootstrap"] | None = None
    split_share: OpenShare = 0.5
    resamples: Annotated[int, pydantic.Field(ge=20, le=100_000)] = 1000


_TUNING = frozenset(field_names(Tuning))


class Penalty(Tuning, Traceable, Method):
    """Minimizes F + Σ P(|θ_j| / u_j). A new penalty defines `value`, from which its derivatives follow."""

    shared = Tuning
    can_fuse: ClassVar[bool] = True  # whether it can act on `pairwise` differences
    can_be_a_block: ClassVar[bool] = True

    def value(self, size: Array, strength: Array) -> Array:
        """P at size = |θ|/u ≥ 0 and strength = λ, elementwise, in `jax.numpy`."""
        raise NotImplementedError

    def units(self, sample: Sample) -> np.ndarray:
        """u, in which each coordinate is measured: its own unit, or 1 on the raw scale."""
        return start_values(sample).units ** self.relative

    def multiples(self, sample: Sample) -> np.ndarray:
        """Each coordinate's multiple of λ, besides its `weights`."""
        return np.ones(len(sample.model.coordinates))

    def sets(self, model: Model, coordinates: np.ndarray) -> list[tuple[np.ndarray, float]]:
        """The sets whose Euclidean norm is penalized as well: a mask within `coordinates`, and its multiple of λ."""
        return []

    def grid(self, sample: Sample, problem: Problem, count: int) -> np.ndarray:
        return lambda_grid(sample, problem, count)

    def solutions(self, sample: Sample, problem: Problem, lambdas: np.ndarray) -> Points:
        return solve_path(sample, problem, lambdas)

    @property
    def rule(self) -> str:
        return "nonzero" if all(penalty.is_sparse for penalty in self.penalties) else "threshold"

    @property
    def is_sparse(self) -> bool:
        """Whether estimates can be exactly zero. A penalty that is smooth at zero must say False."""
        return True

    @property
    def penalties(self) -> list[Penalty]:
        """The penalty of each block, or this one alone."""
        found = self.block_methods(Penalty, [name for name in field_names(Tuning) if "lambdas" not in name])
        return [own if own is self else dataclasses.replace(own, relative=self.relative) for own in found]

    @property
    def _refits(self) -> bool:
        return self.refit or self.inference == "split" or tuning_rules()[self.criterion].selects_sets

    def check(self, model: Model) -> None:
        self.require_penalized(model)
        discrepancy_of(model)
        check_combinations(self, model)
        if self._refits and self.rule != "nonzero":
            raise InputError(f"{self.name} sets nothing to zero, so it has no selected model to refit or to stabilize.")

    def inactive_settings(self) -> dict[str, str]:
        rules = tuning_rules()
        needs = {name: f"criterion={' or '.join(rule.names)}" for rule in rules.values() for name in field_names(rule)}
        needs = {name: need for name, need in needs.items() if name not in field_names(rules[self.criterion])}
        if not (self._refits or self.inference):
            need = "refit=true or an 'inference', without which a penalty has no standard errors"
            needs |= dict.fromkeys(("se", "level"), need)
        if self.inference == "bootstrap":
            needs["se"] = "another inference than the bootstrap"
        for name, inference in (("resamples", "bootstrap"), ("split_share", "split")):
            needs |= {name: f"inference={inference}"} if self.inference != inference else {}
        return needs if self.lambdas is None else needs | {"n_lambdas": "a grid from the data, without 'lambdas'"}

    def fit(self, sample: Sample, seed: int) -> Fit:
        chooser, estimator = halves(sample, self.split_share, seed) if self.inference == "split" else (sample, None)
        if obstacle := discrepancy_of(sample.model).obstacle(chooser):
            return Fit.failed(self, sample, "not_converged", obstacle)
        search, selection = self._select(self._path(chooser), seed)
        wider = reach.extended_grid(search.path, selection) if self.lambdas is None else None
        if wider is not None:
            search, selection = self._select(self._path(chooser, wider), seed)
        unpenalized = MaximumLikelihood(se=self.se, level=self.level)
        fit = conclude(self, search.path, selection, unpenalized if self._refits else None, estimator)
        if reach.is_trapped(search.path, selection):
            fit.status = "not_converged"
            fit.note("A far better fit keeps more factors, but at its λ the optimizer found no unique minimum.")
        if end := reach.edge(
            search.path, selection, wider is not None, self.row_blocks(sample.model) if self.blocks else ()
        ):
            other = {"largest": "larger", "smallest": "smaller"}[end]
            fit.note(f"The chosen λ is the {end} usable one of the grid: a {other} one may be better.")
        if selection.point is not None:
            fit.diagnostics["at_edge"] = float(bool(end))
        fit = PathFit(**vars(fit), solved=search.path, scores={**search.criteria, **selection.scores})
        add_intervals(fit, selection, unpenalized, partial(self._estimate, search.path.lambdas), seed)
        return fit

    def _estimate(self, lambdas: np.ndarray, sample: Sample, seed: int) -> np.ndarray | None:
        """θ on another sample, with λ chosen again from the same grid. None if that fails."""
        search, selection = self._select(self._path(sample, lambdas), seed)
        if selection.point is None or search.path.status[selection.point] != "ok":
            return None
        theta = search.path.points.theta[selection.point]
        if not self.refit:
            return theta
        return (
            point.theta if (point := maximize(sample, search.path.submodel(selection.point), theta)).converged else None
        )

    def _select(self, path: Path, seed: int) -> tuple[Search, Selection]:
        cls, ebic = (
            tuning_rules()[self.criterion],
            extended_bic(path.criteria["bic"], path.candidates, path.sizes, self.ebic_gamma),
        )
        search = Search(path, path.criteria | {"ebic": ebic}, partial(self._path, lambdas=path.lambdas), seed)
        rule: TuningRule = cls(**{name: getattr(self, name) for name in field_names(cls)})
        return search, rule.select(self.criterion, search)

    def _path(self, sample: Sample, lambdas: np.ndarray | None = None) -> Path:
        """Methods that differ only in how they choose λ share one path."""
        shaping = ("relative", "blocks", "weights", "lambdas", "n_lambdas")
        own = {name: value for name, value in vars(self).items() if name in shaping or name not in _TUNING}
        key = (type(self), frozendict(own), None if lambdas is None else lambdas.tobytes())
        if key not in sample.memo:
            blocks = Blocks(self, penalties := self.penalties, sample)
            if len(penalties) == 1:
                sample.memo[key] = penalties[0]._single_path(sample, blocks.problem, lambdas)
            else:
                alone = np.where(np.eye(len(penalties)), np.nan, 1.0)
                axes = (
                    [own._stated_grid(sample, blocks.holding(held)) for own, held in zip(penalties, alone, strict=True)]
                    if lambdas is None
                    else [np.unique(values)[::-1] for values in lambdas.T]
                )
                sample.memo[key] = Path(sample, np.array(list(product(*axes))), blocks.surface(axes), blocks.problem)
        return sample.memo[key]

    def _stated_grid(self, sample: Sample, problem: Problem) -> np.ndarray:
        return self.grid(sample, problem, self.n_lambdas) if self.lambdas is None else np.unique(self.lambdas)[::-1]

    def _single_path(self, sample: Sample, problem: Problem, lambdas: np.ndarray | None) -> Path:
        grid = self._stated_grid(sample, problem) if lambdas is None else lambdas
        points = self.solutions(sample, problem, grid)
        if lambdas is None and self.lambdas is None and sample.is_singular and 1 < points.converged.sum() < len(grid):
            # The path has ended early, so the grid is spent on the part that exists.
            grid = np.geomspace(grid[0], grid[points.converged.sum() - 1], len(grid))
            points = self.solutions(sample, problem, grid)
        return Path(sample, grid, points, problem)


@dataclass(repr=False, eq=False, kw_only=True)
class PathFit(WaldFit):
    solved: Path
    scores: dict[str, Any]

    @cached_property
    def path(self) -> pd.DataFrame:
        solved = self.solved
        undefined = solved.involved | solved.idle | ~np.isfinite(solved.objective)[:, None]
        values = np.where(self.model.depending_on(undefined), np.nan, self.model.values(solved.points.theta))
        head = {**solved.lambda_columns, "objective": solved.objective, **self.scores, "npar": solved.npar}
        return self.trajectories(head | {"status": solved.status}, values)
