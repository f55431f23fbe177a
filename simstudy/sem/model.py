"""A compiled analysis model: its named parameters, and the layout that the numerical code works on."""

import copy
import dataclasses
from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np

from simstudy.sem import signs
from simstudy.sem.constraints import build_map, named_values
from simstudy.sem.expressions import names
from simstudy.sem.layout import Layout
from simstudy.sem.options import Analysis
from simstudy.sem.selectors import Parameter
from simstudy.sem.syntax import parse
from simstudy.sem.table import Roles, build_table
from simstudy.sem.validation import InputError


class Model:
    """`parameters` are the rows of a table of estimates. θ holds the distinct free ones."""

    def __init__(self, analysis: Analysis, groups: tuple[str, ...]) -> None:
        self.analysis, self.groups = analysis, groups
        self.syntax = parse(analysis.model)
        self.roles = roles = Roles(self.syntax)
        self.meanstructure = bool(analysis.meanstructure)
        self.predictors = roles.exogenous if analysis.fixed_x else ()
        self.observed = tuple(v for v in roles.observed if v not in self.predictors)
        self.latent = roles.latent
        self.rows = build_table(self.syntax, roles, analysis, groups)
        self.map = build_map(self.rows, self.syntax, analysis.penalize, groups)
        self.coordinates = tuple(self.map.parameters[r] for r in self.map.owners)
        self.penalized = np.array([p.penalized for p in self.coordinates], dtype=bool)
        self.direction: np.ndarray | None = None
        if not self.observed:
            raise InputError("The model has no observed variables to explain.")
        if not self.coordinates:
            raise InputError("The model has no free parameters: every value in it is fixed.")
        self.values(np.ones(len(self.coordinates)))  # refuses a definition that uses an unknown label
        varies = self.depending_on(np.ones(len(self.coordinates)))[len(self.map.parameters) :]
        defined = zip(self.syntax.definitions, varies.tolist(), strict=True)
        self.parameters = self.map.parameters + tuple(
            Parameter(name, "defined", free=free) for (name, _), free in defined
        )

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The data's columns, in the order in which a Sample holds them."""
        return self.predictors + self.observed

    @cached_property
    def positions(self) -> tuple[np.ndarray, np.ndarray]:
        """Both ends of each table row, counting through the observed and latent variables, predictors and constant."""
        index = {name: i for i, name in enumerate((*self.observed, *self.latent, *self.predictors, ""))}
        target, source = np.array([[index[name] for name in row.entry.ends] for row in self.rows]).T
        return target, source

    @cached_property
    def in_s(self) -> np.ndarray:
        """Whether each table row is a variance or a covariance."""
        return np.array([row.entry.op == "~~" for row in self.rows])

    @cached_property
    def fixed_values(self) -> np.ndarray:
        """Each table row's value, or NaN where it is free."""
        count = len(self.rows)
        return np.where(self.map.basis[:count].any(axis=1), np.nan, self.map.offset[:count])

    @cached_property
    def layout(self) -> Layout:
        n, constant = len(self.observed) + len(self.latent), int(self.meanstructure)
        k, shape = len(self.predictors) + constant, (len(self.groups), -1)
        target, source = self.positions
        column = np.select(
            [self.in_s, source < n, source == n + len(self.predictors)], [n + k + source, source, n], source + constant
        )
        size = len(self.rows) // len(self.groups)
        offset, basis = self.map.offset[: len(self.rows)], self.map.basis[: len(self.rows)]
        return Layout(
            len(self.observed), len(self.latent), k, target[:size], column[:size],
            offset.reshape(shape), basis.reshape((*shape, len(self.coordinates))),
        )  # fmt: skip

    @cached_property
    def flips(self) -> list[signs.Flip]:
        return self.flips_keeping(())

    def flips_keeping(self, pinned: Sequence[int]) -> list[signs.Flip]:
        return signs.find_flips(self.rows, self.map.offset, self.map.basis, self.latent, pinned, self.penalized)

    @cached_property
    def moments(self) -> int:
        """The number of sample moments that the model explains, over all groups."""
        p = len(self.observed)
        return len(self.groups) * (p * (p + 1) // 2 + p * self.layout.predictors)

    def is_anchored(self, kept: np.ndarray) -> bool:
        """Whether each factor has an arrow that is fixed, or in a `kept` coordinate. Otherwise it can shrink away."""
        stays = (self.map.offset != 0) | self.map.basis[:, kept].any(axis=1)
        sources = self.positions[1][stays[: len(self.rows)] & ~self.in_s]
        return set(range(len(self.observed), len(self.observed) + len(self.latent))) <= set(sources)

    def pointing(self, direction: np.ndarray) -> Model:
        """The same model, with each factor's sign chosen to agree with `direction`. No data can tell that sign."""
        model = copy.copy(self)
        model.direction = direction
        return model

    def align(self, theta: np.ndarray) -> np.ndarray:
        return signs.align(theta, self.flips, self.direction)

    def linear_values(self, theta: np.ndarray) -> np.ndarray:
        """The table's rows and the group differences, from θ on the last axis."""
        return self.map.offset + theta @ self.map.basis.T

    def values(self, theta: np.ndarray) -> np.ndarray:
        """A value for each of `parameters`, from θ on the last axis."""
        return self.with_definitions(self.linear_values(theta))

    def with_definitions(self, linear: np.ndarray) -> np.ndarray:
        if not self.syntax.definitions:
            return linear
        named = named_values(self.map.parameters, self.syntax, linear)
        return np.concatenate([linear, *(named[name][..., None] for name, _ in self.syntax.definitions)], axis=-1)

    def depending_on(self, coordinates: np.ndarray) -> np.ndarray:
        """Which of `parameters` depend on the coordinates that are marked on the last axis."""
        linear = coordinates @ np.abs(self.map.basis.T) > 0
        marked = {p.label: linear[..., r] for r, p in enumerate(self.map.parameters) if p.label}
        for name, expression in self.syntax.definitions:
            marked[name] = sum((marked[used] for used in names(expression)), np.zeros(linear.shape[:-1])) > 0
        return np.concatenate([linear, *(marked[name][..., None] for name, _ in self.syntax.definitions)], axis=-1)

    def on_penalized_rows(self, values: np.ndarray) -> np.ndarray:
        """Spread one value for each penalized coordinate over `parameters`, with NaN elsewhere."""
        rows = np.flatnonzero([p.penalized for p in self.parameters])
        spread = np.full(len(self.parameters), np.nan)
        spread[rows] = values[np.abs(self.map.basis[rows][:, self.penalized]).argmax(axis=1)]
        return spread

    def units(self, sd: np.ndarray, residual_sd: np.ndarray | None = None) -> np.ndarray:
        """The unit of each row and difference, given each group's SDs in the order of `positions`.

        A covariance is measured in `residual_sd`, where that is given.
        """
        target, source = self.positions
        group = np.arange(len(self.rows)) * len(self.groups) // len(self.rows)
        sd = np.column_stack([sd, np.ones(len(sd))])
        with np.errstate(all="ignore"):
            units = np.where(self.in_s, sd[group, target] * sd[group, source], sd[group, target] / sd[group, source])
        if residual_sd is not None:
            pair = self.in_s & (target != source)
            units[pair] = residual_sd[group[pair], target[pair]] * residual_sd[group[pair], source[pair]]
        return np.concatenate([units, units[self.map.differenced]])


def compile_model(
    analysis: Analysis, groups: tuple[str, ...] = ("",), incomplete: frozenset[str] = frozenset()
) -> Model:
    """Settle the options that depend on the data, and compile. `incomplete` names the variables with missing cells."""
    return _compile(_settled(analysis, len(groups), incomplete), groups)


@lru_cache(maxsize=256)
def _settled(analysis: Analysis, groups: int, incomplete: frozenset[str]) -> Analysis:
    syntax = parse(analysis.model)
    roles = Roles(syntax)
    gaps = set() if analysis.missing == "listwise" else incomplete & set(roles.observed)
    fixed_x = not gaps & set(roles.exogenous) if analysis.fixed_x is None else analysis.fixed_x
    needs_means = bool(gaps - set(roles.exogenous if fixed_x else ())) or any(t.entry.op == "~1" for t in syntax.terms)
    needs_means |= bool({"intercepts", "means"} & set(analysis.group_equal))
    if needs_means and analysis.meanstructure is False:
        raise InputError("Intercepts and missing data need a mean structure. Leave out meanstructure=false.")
    meanstructure = needs_means or groups > 1 if analysis.meanstructure is None else analysis.meanstructure
    return dataclasses.replace(analysis, fixed_x=fixed_x, meanstructure=meanstructure)


_compile = lru_cache(maxsize=64)(Model)
