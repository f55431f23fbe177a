"""The built-in penalties. Each module holds one, written as a plugin's is, and has that method's name."""

from functools import cache
from typing import Any, NamedTuple

from simstudy.discovery import module_names
from simstudy.methods.registry import method_class
from simstudy.numerics import Array
from simstudy.numerics.backend import jnp


class AnyBuiltin(NamedTuple):
    """Every built-in penalty, of which one is chosen at run time, so that they and ML share one compiled solver."""

    position: Array
    members: tuple[Any, ...]

    @classmethod
    def named(cls, name: str) -> AnyBuiltin:
        """A built-in penalty at its defaults."""
        return cls(module_names(__name__).index(name), _with_defaults())

    @classmethod
    def choosing(cls, penalty: Any) -> AnyBuiltin | None:
        """None for a plugin's penalty, which is compiled on its own."""
        members = _with_defaults()
        for position, member in enumerate(members):
            if type(member) is type(penalty):
                return cls(position, (*members[:position], penalty, *members[position + 1 :]))
        return None

    def value(self, size: Array, strength: Array) -> Array:
        value = jnp.zeros_like(size)
        for position, member in enumerate(self.members):
            value = jnp.where(self.position == position, member.value(size, strength), value)
        return value


@cache
def _with_defaults() -> tuple[Any, ...]:
    classes: list[Any] = [method_class(name) for name in module_names(__name__)]
    return tuple(cls().traced() for cls in classes)
