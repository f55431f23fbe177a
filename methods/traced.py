"""Hand a method to compiled code, so that a new value of a setting needs no new compilation."""

import dataclasses
from functools import cache
from typing import Any, ClassVar

from simstudy.numerics.backend import jax


class Traceable:
    """A method whose own `float` settings are traced. Any other setting of its own is part of the compiled code.

    Settings that the class named by `shared` already has (the solver's or the sampler's) are not passed to that code.
    """

    shared: ClassVar[type]

    def traced(self) -> Any:
        """The method as a JAX pytree."""
        cls: Any = type(self)
        _register(cls)
        return self


@cache
def _register(cls: Any) -> None:
    """Register a method's class as a JAX pytree, whose leaves are its traced settings."""
    left_behind = {field.name for field in dataclasses.fields(cls.shared)}
    own = [field.name for field in dataclasses.fields(cls) if field.name not in left_behind]

    def flatten(method: Any) -> tuple[tuple[dict[str, Any]], tuple[tuple[str, Any], ...]]:
        values = {name: getattr(method, name) for name in own}
        static = {name: value for name, value in values.items() if isinstance(value, int | str | tuple | None)}
        return ({name: value for name, value in values.items() if name not in static},), tuple(static.items())

    def unflatten(static: tuple[tuple[str, Any], ...], children: Any) -> Any:
        method = object.__new__(cls)
        method.__dict__.update(static, **children[0])
        return method

    jax.tree_util.register_pytree_node(cls, flatten, unflatten)
