"""Describe the Python objects that a plugin uses as JSON values, which can be stored and compared."""

import ast
import dataclasses
import dis
import functools
import inspect
import os
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, Protocol

import numpy as np

from simstudy.study.canonical import digest
from simstudy.study.plugins.data_files import DataFiles
from simstudy.study.plugins.source import (
    bytecode_digest,
)

_MAX_DEPTH = 20


class CodeTracer(Protocol):
    """What records the source code behind a function, class or module. `Dependencies` documents the methods."""

    def is_users(self, name: str | None) -> bool: ...

    def tree(self, module: types.ModuleType) -> ast.Module | None: ...

    def follow(self, module: types.ModuleType, names: Iterable[str], reached: Iterable[ast.AST] = ()) -> None: ...


class ValueDescriber:
    """Describes each object in full once, and by its name after that. The classes in `known` get only their names."""

    def __init__(self, tracer: CodeTracer, data: DataFiles, known: Iterable[type]) -> None:
        self._tracer, self._data = tracer, data
        self._described: dict[int, Any] = {id(cls): cls for cls in known}  # kept, so that ids stay unique

    def describe(self, value: Any, depth: int = 0) -> Any:
        """A JSON description of a value that is the same on every machine. The tracer records the code behind it."""
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, os.PathLike) or (isinstance(value, str) and os.path.isabs(value)):  # noqa: PTH117
            self._data.add_name(os.fspath(value))
            return "a path"  # it may be built from the plugin's own place, and the code says how
        if isinstance(value, str):
            self._data.add_name(value)
        if isinstance(value, float):
            return f"{value:.10g}"  # a computed value can differ in its last digits between processors
        if isinstance(value, str | int | None):
            return value
        if isinstance(value, bytes | complex | range):
            return repr(value)
        if depth > _MAX_DEPTH:
            return type(value).__name__
        if isinstance(value, Mapping):
            return [[self.describe(part, depth + 1) for part in pair] for pair in value.items()]
        if isinstance(value, set | frozenset):
            return sorted((self.describe(item, depth + 1) for item in sorted(value, key=repr)), key=str)
        if isinstance(value, list | tuple):
            return [self.describe(item, depth + 1) for item in value]
        if hasattr(type(value), "__array__"):
            with suppress(TypeError):  # it is one of JAX's keys
                array = np.asarray(value)
                if array.dtype.kind == "f":
                    return [list(array.shape), _array_digest(array)]
                return self.describe(array.tolist(), depth + 1)
        return self._describe_object(value, depth)

    def _describe_object(self, value: Any, depth: int) -> Any:
        """The name of a function, class, module or instance, with its parts if it is the user's own."""
        kind = value if isinstance(value, type) or inspect.isroutine(value) else type(value)
        name = value.__name__ if isinstance(value, types.ModuleType | np.ufunc) else getattr(kind, "__name__", "")
        if id(value) in self._described:
            return name
        self._described[id(value)] = value
        parts: Any = None
        if isinstance(value, types.ModuleType):
            if self._tracer.is_users(name):
                self._tracer.follow(value, [key for key in vars(value) if not key.startswith("__")])
        elif isinstance(value, functools.partial):
            parts = [value.func, value.args, value.keywords]
        elif isinstance(value, property | functools.cached_property):
            parts = [value.fget if isinstance(value, property) else value.func]
        elif inspect.isfunction(value) and self._tracer.is_users(value.__globals__.get("__name__")):
            parts = self._function_parts(value)
        elif inspect.ismethod(value):
            parts = [value.__func__, value.__self__]
        elif isinstance(value, type):
            parts = self.class_parts(value) if self._tracer.is_users(value.__module__) else None
        elif callable(value) and hasattr(value, "__wrapped__"):  # as by jax.jit, staticmethod or functools.cache
            return self.describe(value.__wrapped__, depth + 1)
        elif isinstance(value, classmethod):
            parts = [value.__func__]
        elif inspect.isfunction(value):  # one of ours may hold the user's, as the check on a population's draw does
            self.describe([item for item in _closure(value) if inspect.isfunction(item)], depth + 1)
        elif isinstance(value, types.SimpleNamespace) or self._tracer.is_users(type(value).__module__):
            parts = [type(value), _attributes(value)]
        else:
            return name if kind is value or isinstance(value, np.ufunc) else "an object"
        described = self.describe(parts, depth + 1) if parts else None
        return [name, described] if described else name

    def _function_parts(self, function: types.FunctionType) -> list[Any]:
        """A function's defaults and closure, with its bytecode and globals if its module has no source."""
        code, module = function.__code__, sys.modules.get(function.__globals__["__name__"])
        parts = [part for part in (function.__defaults__, function.__kwdefaults__, _closure(function)) if part]
        if module is None or not (tree := self._tracer.tree(module)):
            names = sorted(set(_loaded_globals(code)) & function.__globals__.keys())
            return [bytecode_digest(code), *parts, {name: function.__globals__[name] for name in names}]
        outermost = code.co_qualname.split(".")[0]
        if outermost.isidentifier():
            self._tracer.follow(module, [outermost])
        else:  # a lambda has no name, so it is found by its line
            lambdas = [node for node in ast.walk(tree) if isinstance(node, ast.Lambda)]
            here = [node for node in lambdas if node.lineno == code.co_firstlineno]
            self._tracer.follow(module, [], here)
            parts.append([ast.unparse(node) for node in here])
        return parts

    def class_parts(self, cls: type) -> list[Any]:
        """The members that the class has now, which statements after its definition may have changed."""
        if module := sys.modules.get(cls.__module__):
            self._tracer.follow(module, [cls.__qualname__.split(".")[0]])
        for base in cls.__bases__:
            self.describe(base)
        members = {name: item for name, item in vars(cls).items() if not name.startswith("__") or name == "__call__"}
        return [{name: members[name] for name in sorted(members) if name != "_abc_impl"}]


def _attributes(value: Any) -> dict[str, Any]:
    """An object's attributes, also those in slots."""
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    return {field.name: getattr(value, field.name, None) for field in fields} | getattr(value, "__dict__", {})


def _array_digest(array: np.ndarray) -> str:
    """A hash of the leading 24 bits of each number, on which processors agree."""
    mantissas, exponents = np.frexp(array.astype(float))
    return digest(np.ldexp(mantissas.astype(np.float32).astype(float) + 0.0, exponents).tobytes().hex())


def _closure(function: types.FunctionType) -> list[Any]:
    """The values that a function has captured."""
    found = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # the cell is empty
            found.append(cell.cell_contents)
    return found


def _loaded_globals(code: types.CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _loaded_globals(constant)
