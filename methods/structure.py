"""The settings that give penalties and priors a structure: blocks, weights, and sets that share a variable."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
import pydantic

from simstudy.errors import InputError, listing, prefixed
from simstudy.methods.base import Method
from simstudy.methods.registry import make_method
from simstudy.schema import Positive, build, schema
from simstudy.sem.model.compiled import Model
from simstudy.sem.syntax.selectors import select

By = Literal["predictor", "outcome"]
AS_PAIRS = pydantic.BeforeValidator(lambda value: tuple(value.items()) if hasattr(value, "items") else value)


def _as_blocks(value: Any) -> Any:
    """Selectors, or a mapping of them to a method's name or settings, as pairs of a selector and hashable settings."""

    def frozen(own: Any) -> Any:
        if not isinstance(own, str | Mapping | None):
            raise ValueError("a block takes a method's name, or a mapping of settings")
        settings = {"use": own} if isinstance(own, str) else own or {}
        return frozendict({key: tuple(item) if isinstance(item, list) else item for key, item in settings.items()})

    if isinstance(value, Mapping):
        return tuple((selector, frozen(own)) for selector, own in value.items())
    items = [value] if isinstance(value, str) else value
    return (
        tuple((own, frozendict()) if isinstance(own, str) else own for own in items)
        if isinstance(items, list | tuple)
        else value
    )


@schema
class Structured:
    blocks: Annotated[tuple[tuple[str, Any], ...], pydantic.BeforeValidator(_as_blocks)] = ()
    weights: Annotated[tuple[tuple[str, Positive], ...], AS_PAIRS] = ()

    def formula_under(self, estimator: str) -> str:
        """The method's own formula does not hold for a block of another kind."""
        if any("use" in settings for _, settings in self.blocks):
            return "in blocks, with " + ", ".join(f"{own.get('use', 'itself')} on {name}" for name, own in self.blocks)
        return Method.formula_under(self, estimator)  # type: ignore[arg-type]

    def block_methods(self, kind: type, shared: list[str]) -> list[Any]:
        """The method of each block, or this one alone. A block cannot have its own values of the `shared` settings."""
        found: list[Any] = []
        for selector, settings in self.blocks:
            with prefixed(f"In the block '{selector}'"):
                if common := [name for name in settings if name in shared]:
                    raise InputError(f"{listing(common)} must be set for the whole method.")
                own = {key: value for key, value in settings.items() if key != "use"}
                if "use" not in settings:
                    found.append(build(type(self), vars(self) | {"blocks": ()} | own))
                    continue
                found.append(method := make_method(settings["use"], own))
                if not isinstance(method, kind) or not type(method).__module__.startswith("simstudy."):
                    raise InputError(f"'{settings['use']}' is no built-in {kind.__name__}.")
        return found or [self]

    def row_blocks(self, model: Model) -> np.ndarray:
        """Each penalized row's block, or -1 for another row, with the shape (row of the linear map,)."""
        parameters = model.map.parameters
        is_penalized = np.array([p.penalized for p in parameters])
        covered = np.array([_penalized_rows(model, selector) for selector, _ in self.blocks] or [is_penalized])
        for wrong, words in ((covered.sum(axis=0) > 1, "in two blocks"), (covered.sum(axis=0) == 0, "in no block")):
            if names := [parameters[r].key for r in np.flatnonzero(wrong & is_penalized)]:
                raise InputError(f"These penalized parameters are {words}: {listing(names)}.")
        return np.where(is_penalized, covered.argmax(axis=0), -1)

    def row_weights(self, model: Model) -> np.ndarray:
        """The weight (row of the linear map,) of each row. A later selector overrides an earlier one."""
        found = np.ones(len(model.map.parameters))
        for selector, weight in self.weights:
            found[_penalized_rows(model, selector)] = weight
        return found


def by_coordinate(model: Model, rows: np.ndarray) -> np.ndarray:
    """The values (coordinate,) of the rows that each penalized coordinate stands for, which must agree."""
    values = rows[model.map.owners]
    alone = np.flatnonzero([p.penalized for p in model.map.parameters[: len(rows) - pair_count(model)]])
    if (differs := rows[alone] != values[np.abs(model.map.basis[alone]).argmax(axis=1)]).any():
        names = listing(model.map.parameters[r].key for r in alone[differs])
        raise InputError(f"Parameters that are held equal must have the same block and weight: {names}.")
    return values


def by_set(model: Model, rows: np.ndarray) -> np.ndarray:
    """The value (set,) that the rows of each `pairwise` set's pairs share."""
    ends = np.cumsum([len(own) * (len(own) - 1) // 2 for own in model.map.fused], dtype=int)
    parts = np.split(rows[len(rows) - pair_count(model) :], ends)[:-1]
    if any(np.ptp(part) for part in parts):
        raise InputError("All the pairs of one pairwise() set must have the same block and weight.")
    return np.array([part[0] for part in parts])


def pair_count(model: Model) -> int:
    return sum(len(own) * (len(own) - 1) // 2 for own in model.map.fused)


def shared_sets(model: Model, coordinates: np.ndarray, by: By) -> np.ndarray:
    """For each of these coordinates, the number of its set: those whose arrows leave, or point at, one variable."""
    rows = model.map.owners[coordinates]
    rows = np.append(np.arange(len(model.rows)), model.map.differenced)[rows]
    target, source = (ends[rows] for ends in model.positions)
    if (wrong := model.in_s[rows] | (source == len(model.columns) + len(model.latent)) & (by == "predictor")).any():
        names = listing(model.rows[r].entry.name for r in rows[wrong])
        raise InputError(f"by={by} needs parameters that have one {by}, and these have none: {names}.")
    return np.unique(source if by == "predictor" else target, return_inverse=True)[1]


def _penalized_rows(model: Model, selector: str) -> np.ndarray:
    parameters = model.map.parameters
    found = np.isin(np.arange(len(parameters)), select(selector, parameters)) & [p.penalized for p in parameters]
    if not found.any():
        raise InputError(f"'{selector}' covers nothing that is penalized. Add it to 'penalize'.")
    return found
