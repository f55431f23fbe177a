"""What a plugin's class depends on besides its own definitions: imports, the user's modules, values and data files.

Source alone cannot say what a dictionary holds once loops and calls have filled it. So this follows the names that the
class mentions to the objects that they stand for once the plugin has run, and records those.
"""

import ast
import dataclasses
import dis
import functools
import importlib
import importlib.util
import inspect
import linecache
import os
import site
import sys
import sysconfig
import types
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from simstudy.study.canonical import canonical, digest
from simstudy.study.plugins.data_files import DataFiles, file_digest
from simstudy.study.plugins.loading import is_plugin_file, reloadable
from simstudy.study.plugins.source import (
    SOURCE,
    compiled,
    definitions,
    foreign_bases,
    global_names,
    module_tree,
    normalized,
    plugin_source,
    top_level,
)

_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_MAX_SHOWN = 200  # a value whose description is longer is recorded by its hash
_MAX_DEPTH = 20


class Dependencies:
    """Take this before the class is used, since using it may fill a cache among its values."""

    def __init__(self, cls: type) -> None:
        self.code = plugin_source(cls)
        self._bases = foreign_bases(cls)
        self._packages = {base.__module__.split(".")[0] for base in self._bases}
        self._uses: dict[str, Any] = {}
        self._trees: dict[types.ModuleType, ast.Module | None] = {}
        self._lines: dict[types.ModuleType, dict[ast.AST, None]] = {}
        self._followed: set[tuple[types.ModuleType, str]] = set()
        self._described: dict[int, Any] = {id(base): base for base in self._bases}  # kept, so that ids stay unique
        self._data = DataFiles()
        with reloadable() as self._visited:
            for base in self._bases:
                self._add(f"class {base.__qualname__}", self._describe(self._class_parts(base), 0))
        for module, nodes in self._lines.items():
            self._data.add_code(nodes, vars(module))
            self._add_source(module, nodes)

    def uses(self, instance: Any) -> dict[str, Any]:
        """What the class uses, by name. The settings of `instance` may name further data files."""
        return self._uses | {f"file {name}": file_digest(path) for name, path in self._data_files(instance).items()}

    def files(self, instance: Any) -> dict[str, str]:
        """The hash of each file that a worker reads from disk, by its path."""
        modules = [module for module in self._trees if module.__name__ != "__main__" and not is_plugin_file(module)]
        paths = [Path(file) for module in modules if (file := getattr(module, "__file__", None))]
        return {str(path): file_digest(path) for path in [*paths, *self._data_files(instance).values()]}

    def _data_files(self, instance: Any) -> dict[str, Path]:
        return self._data.find(canonical(instance)) if self._bases else {}

    def _add(self, name: str, description: Any) -> None:
        self._uses[name] = description if len(str(description)) <= _MAX_SHOWN else digest(description)

    def _add_source(self, module: types.ModuleType, nodes: Iterable[ast.AST]) -> None:
        """Leaves out what `code` already holds."""
        ordered = sorted(nodes, key=lambda node: (node.lineno, node.col_offset))  # type: ignore[attr-defined]
        if texts := [text for text in map(ast.unparse, ordered) if text not in self.code]:
            key = self._name(module, SOURCE)
            self._uses[key] = "\n".join(filter(None, [self._uses.get(key), *map(normalized, texts)]))

    def _name(self, module: types.ModuleType, name: str) -> str:
        """A plugin file may be moved or renamed, so its names stand alone."""
        return name if module.__name__ == "__main__" or is_plugin_file(module) else f"{module.__name__}.{name}"

    def _is_users(self, name: str | None) -> bool:
        """Whether a module is the user's own. A library's code is left to its version number."""
        package = (name or "").split(".")[0]
        if package in self._packages or package == "__main__":
            return True
        if not package or package in ("simstudy", *sys.stdlib_module_names):
            return False
        try:
            spec = importlib.util.find_spec(package)
        except ValueError:  # it has no spec
            return is_plugin_file(sys.modules[package])
        places = [spec.origin] if spec and spec.has_location else list((spec and spec.submodule_search_locations) or ())
        return any(place and not place.startswith(_LIBRARIES) for place in places)

    def _tree(self, module: types.ModuleType) -> ast.Module | None:
        if module not in self._trees:
            self._visited.add(module.__name__)
            linecache.checkcache(getattr(module, "__file__", None) or "")
            self._trees[module] = module_tree(module)
        return self._trees[module]

    def _follow(self, module: types.ModuleType, names: Iterable[str], reached: Iterable[ast.AST] = ()) -> None:
        """Record these global names of a module, and all that they or the `reached` code lead to."""
        nodes = list(reached)
        wanted = {name for name in {*names, *global_names(nodes)} if (module, name) not in self._followed}
        imported: set[str] = set()
        if tree := self._tree(module):
            defined, wanted = definitions(tree, wanted)
            nodes += defined
            while calls := [call for call in _method_calls(tree, wanted, vars(module)) if call not in nodes]:
                defined, wanted = definitions(tree, wanted | global_names(calls))
                nodes += calls + defined
            imported = self._add_imports(module, tree, wanted)
        nodes = [node for node in nodes if node not in self._lines.get(module, ())]
        self._lines.setdefault(module, {}).update(dict.fromkeys(nodes))
        wanted = {name for name in wanted - imported if (module, name) not in self._followed}
        self._followed |= {(module, name) for name in wanted}
        inner = list(self._inner_imports(module, nodes))
        for name, value in [*((name, vars(module).get(name)) for name in sorted(imported | wanted)), *inner]:
            if isinstance(value, types.ModuleType):
                self._follow_attributes(value, name, nodes)
        for name in sorted(wanted & vars(module).keys()):
            if not name.startswith("__"):
                self._add(self._name(module, name), self._describe(vars(module)[name], 0))

    def _add_imports(self, module: types.ModuleType, tree: ast.Module, wanted: set[str]) -> set[str]:
        """Record where the wanted names are imported from. Returns those that are modules or belong to a library."""
        origins: dict[str, list[str]] = {}
        for node in top_level(tree):
            for name, source, member in _imports(node, module):
                if name in wanted:
                    # `import a.b` binds only a, whatever b is.
                    whole = source.split(".")[0] if not member and name == source.split(".")[0] else source
                    origins.setdefault(name, []).append(f"{whole}.{member}".rstrip("."))
                    if member and self._is_users(source) and source in sys.modules:
                        self._follow(sys.modules[source], [member])
        for name, sources in origins.items():
            self._uses[self._name(module, f"import {name}")] = ", ".join(dict.fromkeys(sources))
        return {
            name
            for name, sources in origins.items()
            if isinstance(vars(module).get(name), types.ModuleType) or not any(map(self._is_users, sources))
        }

    def _inner_imports(self, module: types.ModuleType, nodes: list[ast.AST]) -> Iterator[tuple[str, Any]]:
        """Import what the code imports of the user's only when it is called. Yields each module with its local name."""
        for node in (inner for outer in nodes for inner in ast.walk(outer)):
            for name, source, member in _imports(node, module):
                if self._is_users(source):
                    with suppress(Exception):  # every fit will report it
                        found = __import__(source, fromlist=[member] if member else [])
                        if member:
                            self._follow(found, [member])
                        yield name, getattr(found, member) if member else sys.modules[source]
                        if not member and name == found.__name__:
                            yield name, found
            match node:
                case ast.Call(ast.Name("import_module" | "__import__") | ast.Attribute(attr="import_module")):
                    for argument in node.args[:1]:
                        if isinstance(argument, ast.Constant) and self._is_users(str(argument.value)):
                            with suppress(Exception):
                                self._describe(importlib.import_module(str(argument.value)), 0)

    def _follow_attributes(self, module: types.ModuleType, spelled: str, nodes: list[ast.AST]) -> None:
        """Follow what the code takes from a module that it calls `spelled`, or all of it if it passes it on."""
        if not self._is_users(module.__name__):
            return
        inner = [node for outer in nodes for node in ast.walk(outer) if isinstance(node, ast.Name | ast.Attribute)]
        mentions = {node for node in inner if ast.unparse(node) == spelled}
        taken = [node for node in inner if isinstance(node, ast.Attribute) and node.value in mentions]
        if len(taken) < len(mentions):
            self._describe(module, 0)
        for name in sorted({node.attr for node in taken}):
            if isinstance(value := vars(module).get(name), types.ModuleType):
                self._follow_attributes(value, f"{spelled}.{name}", nodes)
            self._follow(module, [name])

    def _describe(self, value: Any, depth: int) -> Any:
        """A value as JSON that is the same on every machine. The code behind it is followed."""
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
            return [[self._describe(part, depth + 1) for part in pair] for pair in value.items()]
        if isinstance(value, set | frozenset):
            return sorted((self._describe(item, depth + 1) for item in sorted(value, key=repr)), key=str)
        if isinstance(value, list | tuple):
            return [self._describe(item, depth + 1) for item in value]
        if hasattr(type(value), "__array__"):
            with suppress(TypeError):  # it is one of JAX's keys
                array = np.asarray(value)
                if array.dtype.kind == "f":
                    return [list(array.shape), _array_digest(array)]
                return self._describe(array.tolist(), depth + 1)
        return self._describe_object(value, depth)

    def _describe_object(self, value: Any, depth: int) -> Any:
        kind = value if isinstance(value, type) or inspect.isroutine(value) else type(value)
        name = value.__name__ if isinstance(value, types.ModuleType | np.ufunc) else getattr(kind, "__name__", "")
        if id(value) in self._described:
            return name
        self._described[id(value)] = value
        parts: Any = None
        if isinstance(value, types.ModuleType):
            if self._is_users(name):
                self._follow(value, [key for key in vars(value) if not key.startswith("__")])
        elif isinstance(value, functools.partial):
            parts = [value.func, value.args, value.keywords]
        elif isinstance(value, property | functools.cached_property):
            parts = [value.fget if isinstance(value, property) else value.func]
        elif inspect.isfunction(value) and self._is_users(value.__globals__.get("__name__")):
            parts = self._function_parts(value)
        elif inspect.ismethod(value):
            parts = [value.__func__, value.__self__]
        elif isinstance(value, type):
            parts = self._class_parts(value) if self._is_users(value.__module__) else None
        elif callable(value) and hasattr(value, "__wrapped__"):  # as by jax.jit, staticmethod or functools.cache
            return self._describe(value.__wrapped__, depth + 1)
        elif isinstance(value, classmethod):
            parts = [value.__func__]
        elif inspect.isfunction(value):  # one of ours may hold the user's, as the check on a population's draw does
            self._describe([item for item in _closure(value) if inspect.isfunction(item)], depth + 1)
        elif isinstance(value, types.SimpleNamespace) or self._is_users(type(value).__module__):
            parts = [type(value), _attributes(value)]
        else:
            return name if kind is value or isinstance(value, np.ufunc) else "an object"
        described = self._describe(parts, depth + 1) if parts else None
        return [name, described] if described else name

    def _function_parts(self, function: types.FunctionType) -> list[Any]:
        code, module = function.__code__, sys.modules.get(function.__globals__["__name__"])
        parts = [part for part in (function.__defaults__, function.__kwdefaults__, _closure(function)) if part]
        if module is None or not (tree := self._tree(module)):
            names = sorted(set(_loaded_globals(code)) & function.__globals__.keys())
            return [compiled(code), *parts, {name: function.__globals__[name] for name in names}]
        outermost = code.co_qualname.split(".")[0]
        if outermost.isidentifier():
            self._follow(module, [outermost])
        else:  # a lambda has no name, so it is found by its line
            lambdas = [node for node in ast.walk(tree) if isinstance(node, ast.Lambda)]
            here = [node for node in lambdas if node.lineno == code.co_firstlineno]
            self._follow(module, [], here)
            parts.append([ast.unparse(node) for node in here])
        return parts

    def _class_parts(self, cls: type) -> list[Any]:
        """The members that the class has now, which statements after its definition may have changed."""
        if module := sys.modules.get(cls.__module__):
            self._follow(module, [cls.__qualname__.split(".")[0]])
        for base in cls.__bases__:
            self._describe(base, 0)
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


def _imports(node: ast.AST, module: types.ModuleType) -> Iterator[tuple[str, str, str]]:
    """For each name that an import statement binds: that name, the module, and the member if it takes one."""
    if isinstance(node, ast.Import):
        yield from ((alias.asname or alias.name.split(".")[0], alias.name, "") for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        with suppress(ImportError):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), module.__package__)
            yield from ((alias.asname or alias.name, source, alias.name) for alias in node.names)


def _method_calls(tree: ast.Module, wanted: set[str], namespace: Mapping[str, Any]) -> Iterator[ast.AST]:
    """Statements such as `table.update(...)`, whose effect on a library's object its value would not show."""
    for node in top_level(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            owner = node.value.func
            while isinstance(owner, ast.Attribute | ast.Subscript):
                owner = owner.value
            name = owner.id if isinstance(owner, ast.Name) and owner is not node.value.func else ""
            if name in wanted and not isinstance(namespace.get(name), types.ModuleType):
                yield node
