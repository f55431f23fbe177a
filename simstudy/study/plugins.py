"""Users' own methods and populations, from installed packages and from files."""

import ast
import inspect
import linecache
import symtable
import sys
import traceback
import types
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from simstudy.data.files import read_text
from simstudy.sem.validation import InputError
from simstudy.study.meaning import digest


class PluginFile(NamedTuple):
    """Workers get the text, so that editing the file during a run changes nothing in that run."""

    path: str
    text: str

    @property
    def module(self) -> str:
        return f"_simstudy_plugin_{digest(self)}"


_LOADED: dict[str, PluginFile] = {}


def load_plugins(files: Sequence[Path] = ()) -> None:
    """Import the entry points of the group `simstudy.plugins`, and run these files."""
    run_plugins([PluginFile(str(path.resolve()), read_text(path)) for path in map(Path, files)])


def loaded_plugins() -> tuple[PluginFile, ...]:
    return tuple(_LOADED.values())


def run_plugins(plugins: Iterable[PluginFile]) -> None:
    _load_entry_points()
    for plugin in plugins:
        _LOADED.pop(plugin.path, None)  # of two files that register one name, the later wins, in workers too
        module = sys.modules[plugin.module] = types.ModuleType(plugin.module)
        module.__file__ = plugin.path
        linecache.cache[plugin.path] = (len(plugin.text), None, plugin.text.splitlines(keepends=True), plugin.path)
        # As for a script, modules beside the file can be imported. They come last, and so shadow nothing.
        if (folder := str(Path(plugin.path).parent)) not in sys.path:
            sys.path.append(folder)
        try:
            exec(compile(plugin.text, plugin.path, "exec"), vars(module))
        except Exception as error:
            lines = [
                frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == plugin.path
            ]
            where = f" at line {lines[-1]}" if lines else ""
            raise InputError(f"The plugin {plugin.path} failed{where}: {type(error).__name__}: {error}") from error
        _LOADED[plugin.path] = plugin


@cache
def _load_entry_points() -> None:
    for point in metadata.entry_points(group="simstudy.plugins"):
        try:
            point.load()
        except Exception as error:
            raise InputError(f"The installed plugin '{point.name}' failed: {type(error).__name__}: {error}") from error


@cache
def plugin_source(cls: type) -> str:
    """The code of a user's class and of what it uses in its own file, without comments. Empty for one of ours."""
    foreign = [
        base for base in cls.__mro__ if base.__module__.split(".")[0] not in ("simstudy", *sys.stdlib_module_names)
    ]
    return "\n".join(dict.fromkeys(piece for base in foreign for piece in _definitions(base)))


def _definitions(cls: type) -> list[str]:
    try:
        statements = list(_bindings(ast.parse(inspect.getsource(sys.modules[cls.__module__]))))
    except OSError, TypeError:  # typed into a prompt or a notebook, where only the compiled code is left
        return [_compiled(member.__code__) for name, member in vars(cls).items() if _is_written(name, member)]
    wanted, kept = {cls.__qualname__.split(".")[0]}, dict[int, str]()
    while more := {i: ast.unparse(s) for i, (names, s) in enumerate(statements) if i not in kept and names & wanted}:
        kept |= more
        wanted |= set(_global_names(symtable.symtable("\n".join(more.values()), "<plugin>", "exec")))
    return [kept[index] for index in sorted(kept)]


def _bindings(node: ast.AST) -> Iterator[tuple[set[str], ast.AST]]:
    """A module's definitions and assignments, also those under `if` or `try`, with the names that they change."""
    if isinstance(node, ast.ClassDef | ast.FunctionDef):
        yield {node.name}, node
    elif isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        yield {name.id for target in targets for name in ast.walk(target) if isinstance(name, ast.Name)}, node
    else:
        for child in ast.iter_child_nodes(node):
            yield from _bindings(child)


def _global_names(scope: symtable.SymbolTable) -> Iterator[str]:
    yield from (symbol.get_name() for symbol in scope.get_symbols() if symbol.is_global())
    for inner in scope.get_children():
        yield from _global_names(inner)


def _is_written(name: str, member: object) -> bool:
    return inspect.isfunction(member) and not name.startswith("__")


def _compiled(code: types.CodeType) -> str:
    constants = [_compiled(value) if isinstance(value, types.CodeType) else repr(value) for value in code.co_consts]
    return f"{code.co_name} {digest([code.co_code.hex(), code.co_names, constants])}"
