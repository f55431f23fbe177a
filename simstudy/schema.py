"""Typed settings, whose bad values raise an InputError that names the key."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, dataclass_transform

import pydantic

from simstudy.errors import InputError, suggest


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


def _as_sequence(value: Any) -> Any:
    return (value,) if isinstance(value, str | int | float) else value


_NUMBER = pydantic.BeforeValidator(_not_boolean)
OneOrMany = pydantic.BeforeValidator(_as_sequence)
Real = Annotated[float, _NUMBER]
Positive = Annotated[float, pydantic.Field(gt=0), _NUMBER]
NonNegative = Annotated[float, pydantic.Field(ge=0), _NUMBER]
Share = Annotated[float, pydantic.Field(ge=0, le=1), _NUMBER]
OpenShare = Annotated[float, pydantic.Field(gt=0, lt=1), _NUMBER]
Count = Annotated[int, pydantic.Field(ge=1), _NUMBER]
Natural = Annotated[int, pydantic.Field(ge=0), _NUMBER]
Names = Annotated[tuple[str, ...], OneOrMany]
Reals = Annotated[tuple[Real, ...], OneOrMany]


@dataclass_transform(frozen_default=True, kw_only_default=True)
def schema[T](cls: type[T]) -> type[T]:
    """Make a class a frozen dataclass whose fields are checked against their annotations."""
    config = pydantic.ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)
    decorate: Callable[..., Any] = pydantic.dataclasses.dataclass
    return decorate(cls, frozen=True, kw_only=True, config=config)


def field_names(cls: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(cls)]


def field_defaults(cls: Any) -> dict[str, Any]:
    """The default of each of a schema's settings that has one."""
    found = {
        field.name: field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        for field in dataclasses.fields(cls)
    }
    return {name: value for name, value in found.items() if value is not dataclasses.MISSING}


def check_keys(values: Any, known: Iterable[str], where: str = "") -> None:
    """Refuse a mapping that has a key outside `known`. `where` is its dotted place in the study file."""
    if not isinstance(values, Mapping):
        raise InputError(f"'{where}' must be a mapping of keys to values, not {values!r}.")
    known = list(known)
    for key in values:
        if key not in known:
            raise InputError(f"Unknown key '{_dotted(where, key)}'. {suggest(str(key), known)}")


def build[T](cls: type[T], values: Mapping[str, Any], where: str = "") -> T:
    """An instance of a schema, or an InputError that names the first bad key."""
    check_keys(values, field_names(cls), where)
    try:
        return cls(**values)
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        key = _dotted(where, *problem["loc"][:1])
        reason = problem["msg"].removeprefix("Value error, ").rstrip(".")
        if problem["type"] == "missing":
            raise InputError(f"The key '{key}' is required.") from None
        if not problem["loc"]:
            raise InputError(f"{where}: {reason}." if where else f"{reason}.") from None
        raise InputError(f"Bad value {problem['input']!r} for '{key}': {reason[0].lower()}{reason[1:]}.") from None


def _dotted(*parts: object) -> str:
    return ".".join(str(part) for part in parts if part != "")
