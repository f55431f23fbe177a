"""What a plugin's class depends on besides its own definitions: imports, the user's modules, values and data files.

Source alone cannot say what a dictionary holds once loops and calls have filled it. So this follows the names that the
class mentions to the objects that they stand for once the plugin has run, and records those.
"""

import ast
import importlib
import importlib.util
import linecache
import site
import sys
import sysconfig
import types
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from simstudy.methods.base import Fingerprint
from simstudy.study.canonical import canonical, digest
from simstudy.study.plugins.data_files import DataFiles, file_digest
from simstudy.study.plugins.descriptions import ValueDescriber
from simstudy.study.plugins.loading import is_plugin_file, reloadable
from simstudy.study.plugins.source import (
    SOURCE,
    definitions,
    foreign_bases,
    global_names,
    imported_names,
    method_calls,
    module_tree,
    normalized,
    plugin_source,
    top_level,
)

_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_MAX_SHOWN = 200  # a value whose description is longer is recorded by its hash


class ForeignDependencies:
    """The same record for a method in another language, which states its own fingerprint."""

    def __init__(self, fingerprint: Fingerprint) -> None:
        self.code, self._files = fingerprint.code, fingerprint.files

    def uses(self, instance: Any) -> dict[str, Any]:
        return {f"file {name}": file_digest(path) for name, path in self._files.items()}

    def files(self, instance: Any) -> dict[str, str]:
        return {str(path): file_digest(path) for path in self._files.values()}


class Dependencies:
    """A record of all that a plugin's class, or function, depends on.

    Create it before the class is used, since using the class may fill a cache among its values.
    """

    def __init__(self, subject: Callable[..., Any]) -> None:
        self.code, self._bases = (
            (plugin_source(subject), foreign_bases(subject)) if isinstance(subject, type) else ("", [])
        )
        self._packages = {base.__module__.split(".")[0] for base in self._bases}
        self._uses: dict[str, Any] = {}
        self._trees: dict[types.ModuleType, ast.Module | None] = {}
        self._lines: dict[types.ModuleType, dict[ast.AST, None]] = {}
        self._followed: set[tuple[types.ModuleType, str]] = set()
        self._data = DataFiles()
        self._values = ValueDescriber(self, self._data, self._bases)
        with reloadable() as self._visited:
            for base in self._bases:
                self._add(f"class {base.__qualname__}", self._values.describe(self._values.class_parts(base)))
            if not isinstance(subject, type):
                self._add("function", self._values.describe(subject))
        for module, nodes in self._lines.items():
            self._data.add_code(nodes, vars(module))
            self._add_source(module, nodes)

    def uses(self, instance: Any) -> dict[str, Any]:
        """A description of each thing that the class uses, by name. The settings of `instance` may name data files."""
        return self._uses | {f"file {name}": file_digest(path) for name, path in self._data_files(instance).items()}

    def files(self, instance: Any) -> dict[str, str]:
        """The hash of each file that a worker reads from disk, by its path."""
        modules = [module for module in self._trees if module.__name__ != "__main__" and not is_plugin_file(module)]
        paths = [Path(file) for module in modules if (file := getattr(module, "__file__", None))]
        return {str(path): file_digest(path) for path in [*paths, *self._data_files(instance).values()]}

    def _data_files(self, instance: Any) -> dict[str, Path]:
        return self._data.find(canonical(instance)) if self._uses else {}

    def _add(self, name: str, description: Any) -> None:
        self._uses[name] = description if len(str(description)) <= _MAX_SHOWN else digest(description)

    def _add_source(self, module: types.ModuleType, nodes: Iterable[ast.AST]) -> None:
        """Record the source of these statements of a module, except what `code` already holds."""
        ordered = sorted(nodes, key=lambda node: (node.lineno, node.col_offset))  # type: ignore[attr-defined]
        if texts := [text for text in map(ast.unparse, ordered) if text not in self.code]:
            key = self._name(module, SOURCE)
            self._uses[key] = "\n".join(filter(None, [self._uses.get(key), *map(normalized, texts)]))

    def _name(self, module: types.ModuleType, name: str) -> str:
        """The key under which a module's name is recorded. A plugin file may be renamed, so it adds no prefix."""
        return name if module.__name__ == "__main__" or is_plugin_file(module) else f"{module.__name__}.{name}"

    def is_users(self, name: str | None) -> bool:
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

    def tree(self, module: types.ModuleType) -> ast.Module | None:
        """A module's syntax tree, or None if it has no source. From now on the module counts as a dependency."""
        if module not in self._trees:
            self._visited.add(module.__name__)
            linecache.checkcache(getattr(module, "__file__", None) or "")
            self._trees[module] = module_tree(module)
        return self._trees[module]

    def follow(self, module: types.ModuleType, names: Iterable[str], reached: Iterable[ast.AST] = ()) -> None:
        """Record these global names of a module, and all that they or the `reached` code lead to."""
        nodes = list(reached)
        wanted = {name for name in {*names, *global_names(nodes)} if (module, name) not in self._followed}
        imported: set[str] = set()
        if tree := self.tree(module):
            defined, wanted = definitions(tree, wanted)
            nodes += defined
            while calls := [call for call in method_calls(tree, wanted, vars(module)) if call not in nodes]:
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
                self._add(self._name(module, name), self._values.describe(vars(module)[name]))

    def _add_imports(self, module: types.ModuleType, tree: ast.Module, wanted: set[str]) -> set[str]:
        """Record where the wanted names are imported from. Returns those that are modules or belong to a library."""
        origins: dict[str, list[str]] = {}
        for node in top_level(tree):
            for name, source, member in imported_names(node, module):
                if name in wanted:
                    # `import a.b` binds only a, whatever b is.
                    whole = source.split(".")[0] if not member and name == source.split(".")[0] else source
                    origins.setdefault(name, []).append(f"{whole}.{member}".rstrip("."))
                    if member and self.is_users(source) and source in sys.modules:
                        self.follow(sys.modules[source], [member])
        for name, sources in origins.items():
            self._uses[self._name(module, f"import {name}")] = ", ".join(dict.fromkeys(sources))
        return {
            name
            for name, sources in origins.items()
            if isinstance(vars(module).get(name), types.ModuleType) or not any(map(self.is_users, sources))
        }

    def _inner_imports(self, module: types.ModuleType, nodes: list[ast.AST]) -> Iterator[tuple[str, Any]]:
        """Import the user's modules that these statements import only when called, and yield (local name, module)."""
        for node in (inner for outer in nodes for inner in ast.walk(outer)):
            for name, source, member in imported_names(node, module):
                if self.is_users(source):
                    with suppress(Exception):  # every fit will report it
                        found = __import__(source, fromlist=[member] if member else [])
                        if member:
                            self.follow(found, [member])
                        yield name, getattr(found, member) if member else sys.modules[source]
                        if not member and name == found.__name__:
                            yield name, found
            match node:
                case ast.Call(ast.Name("import_module" | "__import__") | ast.Attribute(attr="import_module")):
                    for argument in node.args[:1]:
                        if isinstance(argument, ast.Constant) and self.is_users(str(argument.value)):
                            with suppress(Exception):
                                self._values.describe(importlib.import_module(str(argument.value)))

    def _follow_attributes(self, module: types.ModuleType, spelled: str, nodes: list[ast.AST]) -> None:
        """Record the attributes that the code takes from a module under the name `spelled`.

        If the code passes the module itself on, all of it is recorded.
        """
        if not self.is_users(module.__name__):
            return
        inner = [node for outer in nodes for node in ast.walk(outer) if isinstance(node, ast.Name | ast.Attribute)]
        mentions = {node for node in inner if ast.unparse(node) == spelled}
        taken = [node for node in inner if isinstance(node, ast.Attribute) and node.value in mentions]
        if len(taken) < len(mentions):
            self._values.describe(module)
        for name in sorted({node.attr for node in taken}):
            if isinstance(value := vars(module).get(name), types.ModuleType):
                self._follow_attributes(value, f"{spelled}.{name}", nodes)
            self.follow(module, [name])
