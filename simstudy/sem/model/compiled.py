"""A compiled analysis model: its named parameters, and the layout that the numerical code works on."""

import dataclasses
from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import product

import numpy as np

from simstudy.errors import InputError
from simstudy.schema import field_defaults
from simstudy.sem.model import signs
from simstudy.sem.model.layout import Layout
from simstudy.sem.model.linear_map import build_map, named_values
from simstudy.sem.syntax.expressions import names
from simstudy.sem.syntax.options import Analysis
from simstudy.sem.syntax.ordered import Categories, check_categories, resolve_estimator
from simstudy.sem.syntax.selectors import Parameter
from simstudy.sem.syntax.statements import parse
from simstudy.sem.syntax.table import Roles, build_table
lazy from simstudy.sem.model.responses import responses


class Model:
    """An analysis model, compiled for a set of groups.

    `parameters` are the rows of a table of estimates: those of the parameter table, then the differences between
    groups, then the `:=` definitions. θ holds the distinct free ones, which are its `coordinates`.
    """

    def __init__(
        self, analysis: Analysis, groups: tuple[str, ...], has_missing_values: bool, categories: Categories
    ) -> None:
        self.analysis, self.groups, self.has_missing_values = analysis, groups, has_missing_values
        self.categories, self.estimator = categories, str(analysis.estimator)
        self.syntax = parse(analysis.model)
        self.roles = roles = Roles(self.syntax)
        self.meanstructure = bool(analysis.meanstructure)
        self.predictors = roles.exogenous if analysis.fixed_x else ()
        self.observed = tuple(v for v in roles.observed if v not in self.predictors)
        self.latent = roles.latent
        self.rows = build_table(self.syntax, roles, analysis, groups, categories)
        self.derived = np.flatnonzero([row.derived for row in self.rows])
        self.map = build_map(self.rows, self.syntax, analysis.penalize, groups)
        self.coordinates = tuple(self.map.parameters[r] for r in self.map.owners)
        self.penalized = np.array([p.penalized for p in self.coordinates], dtype=bool)
        _check_rotation(analysis, bool(self.syntax.exploratory))
        if not self.observed:
            raise InputError("The model has no observed variables to explain.")
        if not self.coordinates:
            raise InputError("The model has no free parameters: every value in it is fixed.")
        self.with_definitions(
            self.linear_values(np.ones(len(self.coordinates)))
        )  # refuses a definition that uses an unknown label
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
        """The variable that each table row points at, and the one that it leaves, both with the shape (row,).

        The indices count through the observed variables, the latent ones, the predictors and the constant.
        """
        index = {name: i for i, name in enumerate((*self.observed, *self.latent, *self.predictors, ""))}
        target, source = np.array([[index[name] for name in row.entry.ends] for row in self.rows]).T
        return target, source

    @cached_property
    def in_s(self) -> np.ndarray:
        """Whether each table row is a variance or a covariance."""
        return np.array([row.entry.op == "~~" for row in self.rows])

    @cached_property
    def kinds(self) -> np.ndarray:
        """Each table row's kind of parameter."""
        return np.array([row.kind for row in self.rows])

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
        for r in np.flatnonzero(np.isin(self.kinds, ("threshold", "scale"))):
            column[r] = 2 * n + k + (int(self.rows[r].entry.rhs[1:]) if self.kinds[r] == "threshold" else 0)
        thresholds = [len(self.categories.get(name, (0,))) - 1 for name in self.observed if self.categories]
        size = len(self.rows) // len(self.groups)
        offset, basis = self.map.offset[: len(self.rows)], self.map.basis[: len(self.rows)]
        return Layout(
            len(self.observed), len(self.latent), k, target[:size], column[:size],
            offset.reshape(shape), basis.reshape((*shape, len(self.coordinates))),
            tuple(thresholds), bool(self.categories) and self.analysis.parameterization == "delta",
        )  # fmt: skip

    @cached_property
    def flips(self) -> list[signs.Flip]:
        """The changes of factors' signs that leave the model as it is."""
        return self.flips_keeping(())

    def flips_keeping(self, pinned: Sequence[int]) -> list[signs.Flip]:
        """The changes of factors' signs that leave the model, and the `pinned` coordinates, as they are."""
        return signs.find_flips(
            self.rows, self.map.offset, self.map.basis, self.latent, pinned, self.penalized, self.map.fused
        )

    @cached_property
    def moments(self) -> int:
        """The number of sample moments that the model explains, over all groups."""
        p = len(self.observed)
        thresholds = sum(len(codes) - 3 for codes in self.categories.values())  # in place of a mean and a variance
        return len(self.groups) * (p * (p + 1) // 2 + p * self.layout.predictors + thresholds)

    @cached_property
    def factor_coordinates(self) -> np.ndarray:
        """A mask of the coordinates that keep a factor in the model, with the shape (factor in a group, coordinate).

        They are its loadings or, if it has none, its paths. A factor with a fixed arrow needs none, and has no row.
        """
        found, group = [], np.array([row.group for row in self.rows])
        is_loading = np.array([row.entry.op == "=~" for row in self.rows])
        for g, factor in product(range(len(self.groups)), range(len(self.latent))):
            arrows = (group == g) & ~self.in_s & (self.positions[1] == len(self.observed) + factor)
            if not self.map.offset[np.flatnonzero(arrows)].any():
                rows = np.flatnonzero(arrows & is_loading if (arrows & is_loading).any() else arrows)
                found.append(self.map.basis[rows].any(axis=0))
        return np.array(found, dtype=bool).reshape(-1, len(self.coordinates))

    def vanished(self, kept: np.ndarray) -> np.ndarray:
        """The number of factors that drop out, with the shape (...), if only `kept` (..., coordinate) is non-zero."""
        return np.sum(~(kept @ self.factor_coordinates.T), axis=-1)

    def is_anchored(self, kept: np.ndarray) -> bool:
        """Whether every factor stays in the model when the coordinates that are not `kept` shrink to zero."""
        return not self.vanished(kept)

    def rows_of(self, coordinates: np.ndarray) -> np.ndarray:
        """A mask (row,) of the linear map's rows that depend on the coordinates in a mask (coordinate,)."""
        return np.asarray(self.map.basis[:, coordinates].any(axis=1))

    def immovable(self, rows: np.ndarray) -> np.ndarray:
        """The projector I − BB⁺ (row, row) on the combinations of these rows that no θ changes. B is their basis."""
        basis = self.map.basis[rows]
        basis = basis[:, basis.any(axis=0)]
        return (np.eye(len(basis)) - basis @ np.linalg.pinv(basis)).round(14)

    def align(self, theta: np.ndarray, flips: Sequence[signs.Flip] = ()) -> np.ndarray:
        """θ with each factor whose sign is free turned so that its first non-zero loading is positive.

        For an exploratory factor, whose first loading may be a minor one, that is the sum of its loadings.
        """
        return signs.align(theta, flips or self.flips, self.exploratory_loadings if self.syntax.exploratory else None)

    @cached_property
    def exploratory_loadings(self) -> np.ndarray:
        """A mask (coordinate,) of the loadings in efa() blocks."""
        rows = [row.entry.op == "=~" and row.entry.lhs in self.roles.exploratory for row in self.rows]
        return np.asarray(self.map.basis[: len(rows)][rows].any(axis=0))

    @cached_property
    def penalized_or_fused(self) -> np.ndarray:
        """A mask (coordinate,) of those on which a penalty acts, alone or in a `pairwise` difference."""
        return self.penalized | np.isin(np.arange(len(self.penalized)), self.fused)

    @cached_property
    def fused(self) -> np.ndarray:
        """The coordinates (set, member) of each `pairwise` set, padded with -1."""
        found = np.full((len(self.map.fused), max(map(len, self.map.fused), default=0)), -1)
        for coordinates, rows in zip(found, self.map.fused, strict=True):
            coordinates[: len(rows)] = self.map.basis[list(rows)].argmax(axis=1)
        return found

    def linear_values(self, theta: np.ndarray) -> np.ndarray:
        """The table's rows and the group differences, offset + basis·θ: from (..., coordinate) to (..., row)."""
        return self.map.offset + theta @ self.map.basis.T

    def row_values(self, theta: np.ndarray) -> np.ndarray:
        """`linear_values`, with the `derived` residual variances or scale factors of the ordered variables."""
        values = self.linear_values(theta)
        if self.categories:
            implied = responses(self.layout, self.layout.entries(theta))
            with np.errstate(all="ignore"):
                found = implied.derived if self.layout.delta else np.linalg.diagonal(implied.sigma) ** -0.5
            groups = self.derived * len(self.groups) // len(self.rows)
            values[..., self.derived] = found[..., groups, self.positions[0][self.derived]]
        return values

    def values(self, theta: np.ndarray) -> np.ndarray:
        """The value of each of `parameters`, with the shape (..., parameter), from θ (..., coordinate)."""
        return self.with_definitions(self.row_values(theta))

    def with_definitions(self, linear: np.ndarray) -> np.ndarray:
        """The linear map's values (..., row) with the `:=` definitions appended, as (..., parameter)."""
        if not self.syntax.definitions:
            return linear
        named = named_values(self.map.parameters, self.syntax, linear)
        return np.concatenate([linear, *(named[name][..., None] for name, _ in self.syntax.definitions)], axis=-1)

    def standardized(self, linear: np.ndarray, units: np.ndarray) -> np.ndarray:
        """`parameters` from the linear map's values over their `units`. As in lavaan, a scale factor is then 1."""
        values = np.where(linear == 0, 0.0, linear / units)
        values[..., np.flatnonzero(self.kinds == "scale")] = 1
        return self.with_definitions(values)

    def depending_on(self, coordinates: np.ndarray) -> np.ndarray:
        """A mask (..., parameter) of the parameters that depend on the coordinates in a mask (..., coordinate)."""
        linear = coordinates @ np.abs(self.map.basis.T) > 0
        linear[..., self.derived] = np.any(coordinates, axis=-1, keepdims=True)
        marked = {p.label: linear[..., r] for r, p in enumerate(self.map.parameters) if p.label}
        for name, expression in self.syntax.definitions:
            marked[name] = sum((marked[used] for used in names(expression)), np.zeros(linear.shape[:-1])) > 0
        return np.concatenate([linear, *(marked[name][..., None] for name, _ in self.syntax.definitions)], axis=-1)

    def on_penalized_rows(self, values: np.ndarray) -> np.ndarray:
        """An array (parameter,) from one value for each penalized coordinate, with NaN at unpenalized parameters."""
        rows = np.flatnonzero([p.penalized for p in self.parameters])
        spread = np.full(len(self.parameters), np.nan)
        spread[rows] = values[np.abs(self.map.basis[rows][:, self.penalized]).argmax(axis=1)]
        return spread

    def units(self, sd: np.ndarray, residual_sd: np.ndarray | None = None) -> np.ndarray:
        """The unit of each row and difference, as (..., row), from SDs with the shape (..., group, variable).

        It is SD(target) / SD(source) for a loading or path, the SD for an intercept or a threshold, its inverse for a
        scale factor, and the product of both SDs for a variance or covariance. A covariance is measured in
        `residual_sd`, where that is given. The variables are in the order of `positions`.
        """
        target, source = self.positions
        group = np.arange(len(self.rows)) * len(self.groups) // len(self.rows)
        sd = np.concatenate([sd, np.ones((*sd.shape[:-1], 1))], axis=-1)
        with np.errstate(all="ignore"):
            units = sd[..., group, target] * np.where(self.in_s, sd[..., group, source], 1 / sd[..., group, source])
            if self.categories:
                units = np.where(self.kinds == "scale", 1 / units, units)
        if residual_sd is not None:
            pair = self.in_s & (target != source)
            first, second = (residual_sd[..., group[pair], ends[pair]] for ends in (target, source))
            units[..., pair] = first * second
        return np.concatenate([units, units[..., self.map.differenced]], axis=-1)


def _check_rotation(analysis: Analysis, has_blocks: bool) -> None:
    """Refuse an option of the rotation that would be ignored."""
    needs = {"rotation": "", "rotation_starts": "", "rotation_target": "target", "geomin_epsilon": "geomin"}
    for name, rotation in needs.items():
        is_used = has_blocks and rotation in ("", analysis.rotation)
        if not is_used and getattr(analysis, name) != field_defaults(Analysis)[name]:
            raise InputError(
                f"'{name}' needs an efa() block in the model{f', and rotation={rotation}' * bool(rotation)}."
            )
    if analysis.rotation == "target" and not analysis.rotation_target:
        raise InputError("rotation=target needs rotation_target: selectors of the loadings whose target is 0.")


def compile_model(
    analysis: Analysis,
    groups: tuple[str, ...] = ("",),
    incomplete: frozenset[str] = frozenset(),
    categories: Categories = frozendict(),
) -> Model:
    """The compiled model, with the options that depend on the data resolved.

    `incomplete` names the variables that have missing values, and `categories` has each of its `ordered_variables`.
    """
    check_categories(categories)
    resolved, has_missing_values = _resolve_options(analysis, len(groups), incomplete, bool(categories))
    return _compile(resolved, groups, has_missing_values, frozendict(categories))


@lru_cache(maxsize=256)
def _resolve_options(
    analysis: Analysis, groups: int, incomplete: frozenset[str], is_ordinal: bool
) -> tuple[Analysis, bool]:
    """The analysis with every option decided, and whether a modelled variable has missing values."""
    syntax = parse(analysis.model)
    roles = Roles(syntax)
    with_missing = set() if analysis.missing == "listwise" else incomplete & set(roles.observed)
    fixed_x = not with_missing & set(roles.exogenous) if analysis.fixed_x is None else analysis.fixed_x
    has_missing_values = bool(with_missing - set(roles.exogenous if fixed_x else ()))
    needs_means = has_missing_values or is_ordinal or any(t.entry.op == "~1" for t in syntax.terms)
    needs_means |= bool({"intercepts", "means"} & set(analysis.group_equal))
    if needs_means and analysis.meanstructure is False:
        raise InputError(
            "Intercepts, thresholds and missing data need a mean structure. Leave out meanstructure=false."
        )
    meanstructure = needs_means or groups > 1 if analysis.meanstructure is None else analysis.meanstructure
    estimator = resolve_estimator(analysis, is_ordinal)
    return dataclasses.replace(
        analysis, fixed_x=fixed_x, meanstructure=meanstructure, estimator=estimator
    ), has_missing_values


_compile = lru_cache(maxsize=64)(Model)
