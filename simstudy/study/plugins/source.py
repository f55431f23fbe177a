"""The source of a plugin's definitions, in a form that comments and spacing do not change."""

import ast
import importlib.util
import inspect
import symtable
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from simstudy.study.canonical import digest

SOURCE = "(source)"  # the name under which a module's code stands among what a plugin uses


def plugin_source(cls: type) -> str:
    """The code of a user's class and of the definitions in its own file that it uses. Empty for a built-in class.

    Stored studies hold this text, so what it covers must not change. `Dependencies.uses` covers the rest.
    """
    return "\n".join(
        dict.fromkeys(definition for base in foreign_bases(cls) for definition in _class_definitions(base))
    )


def foreign_bases(cls: type) -> list[type]:
    """The class and its bases, except those from simstudy or the standard library."""
    return [base for base in cls.__mro__ if base.__module__.split(".")[0] not in ("simstudy", *sys.stdlib_module_names)]


@lru_cache(maxsize=256)
def normalized(code: str) -> str:
    """The code without comments and docstrings, as this version of Python spells it."""
    try:
        tree = ast.parse(code)
    except SyntaxError:  # it is the digest of compiled code
        return code
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node, clean=False) is not None:
            node.body = node.body[1:] or [ast.Pass()]
    return ast.unparse(tree)


def module_tree(module: types.ModuleType | None) -> ast.Module | None:
    """A module's syntax tree, or None for code from a prompt or a notebook, of which only the bytecode is left."""
    try:
        return ast.parse(inspect.getsource(module)) if module else None
    except OSError, TypeError, SyntaxError:
        return None


def definitions(tree: ast.Module, names: Iterable[str]) -> tuple[list[ast.AST], set[str]]:
    """The statements that define these names or what those need, and all the global names that they mention."""
    statements = list(_bindings(tree))
    wanted, kept = set(names), dict[int, ast.AST]()
    while more := {i: s for i, (bound, s) in enumerate(statements) if i not in kept and bound & wanted}:
        kept |= more
        wanted |= global_names(more.values())
    return [kept[index] for index in sorted(kept)], wanted


def global_names(nodes: Iterable[ast.AST]) -> set[str]:
    def within(scope: symtable.SymbolTable) -> Iterator[str]:
        yield from (symbol.get_name() for symbol in scope.get_symbols() if symbol.is_global())
        for inner in scope.get_children():
            yield from within(inner)

    return set(within(symtable.symtable("\n".join(map(ast.unparse, nodes)), "<plugin>", "exec")))


def top_level(node: ast.AST) -> Iterator[ast.AST]:
    """The statements that run when a module is imported, also those under `if`, `for` or `try`."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield child
            if not isinstance(child, ast.ClassDef | ast.FunctionDef):
                yield from top_level(child)


def imported_names(node: ast.AST, module: types.ModuleType) -> Iterator[tuple[str, str, str]]:
    """For each name that an import statement binds: that name, the module, and the member if it takes one."""
    if isinstance(node, ast.Import):
        yield from ((alias.asname or alias.name.split(".")[0], alias.name, "") for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        with suppress(ImportError):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), module.__package__)
            yield from ((alias.asname or alias.name, source, alias.name) for alias in node.names)


def method_calls(tree: ast.Module, wanted: set[str], namespace: Mapping[str, Any]) -> Iterator[ast.AST]:
    """Yield top-level statements that call a method of a wanted name, such as `table.update(...)`.

    The description of a library's object would not show their effect.
    """
    for node in top_level(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            owner = node.value.func
            while isinstance(owner, ast.Attribute | ast.Subscript):
                owner = owner.value
            name = owner.id if isinstance(owner, ast.Name) and owner is not node.value.func else ""
            if name in wanted and not isinstance(namespace.get(name), types.ModuleType):
                yield node


def bytecode_digest(code: types.CodeType) -> str:
    constants = [
        bytecode_digest(value) if isinstance(value, types.CodeType) else repr(value) for value in code.co_consts
    ]
    return f"{code.co_name} {digest([code.co_code.hex(), code.co_names, constants])}"


def _class_definitions(cls: type) -> list[str]:
    if tree := module_tree(sys.modules.get(cls.__module__)):
        return [ast.unparse(node) for node in definitions(tree, [cls.__qualname__.split(".")[0]])[0]]
    members = vars(cls).items()
    return [bytecode_digest(f.__code__) for name, f in members if inspect.isfunction(f) and not name.startswith("__")]


def _bindings(tree: ast.Module) -> Iterator[tuple[set[str], ast.AST]]:
    """A module's definitions and assignments, with the names that they change."""
    for node in top_level(tree):
        if isinstance(node, ast.ClassDef | ast.FunctionDef):
            yield {node.name}, node
        elif isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            yield {name.id for target in targets for name in ast.walk(target) if isinstance(name, ast.Name)}, node
