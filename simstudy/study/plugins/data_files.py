"""Find the data files that a plugin's code reads, from the names that stand in the code and in its settings."""

import ast
import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from simstudy.study.plugins.source import normalized

_READS = re.compile(r"read(_\w+)?|load(txt|mat)?|genfromtxt|fromfile|open(_dataset)?")
_WRITES = re.compile(r"write_\w+|save\w*|to_(csv|parquet|json|pickle|excel|feather)|tofile|touch|unlink")
_WRITING_MODE = re.compile(r"[bt]?([wax]|r[bt]?\+)[bt+]*")
_PATTERN = re.compile(r"\w[\w./-]*(\*[\w./-]+)+")  # one that starts with * would match unrelated files
_MAX_NAMES = 1000


class DataFiles:
    """Collects the file names that a plugin's code may read. A file that it also writes, such as a log, is no input."""

    def __init__(self) -> None:
        self._names: dict[str, None] = {}
        self._folders: dict[Path, None] = {}
        self._reads: list[set[str]] = []  # for each call, the text and the `.setting` names that reach its arguments
        self._writes: list[set[str]] = []

    def add_name(self, text: str) -> None:
        """Note a string that might name a file."""
        if len(self._names) < _MAX_NAMES and 0 < len(text) < 1000 and "\n" not in text:
            self._names[text] = None

    def add_code(self, statements: Iterable[ast.AST], namespace: Mapping[str, Any]) -> None:
        """Note the strings in these statements, and which of them reach calls that read or write files."""
        if namespace.get("__file__"):
            self._folders[Path(namespace["__file__"]).parent] = None
        nodes = [node for statement in statements for node in ast.walk(statement)]
        assigned: dict[str, list[ast.AST]] = {}
        for node in nodes:
            match node:
                case ast.Assign(targets, value):
                    for name in (name for target in targets for name in _names(target)):
                        assigned.setdefault(name, []).append(value)
                case (
                    ast.AnnAssign(target, _, ast.expr() as value)
                    | ast.NamedExpr(target, value)
                    | ast.For(target, value)
                    | ast.comprehension(target, value)
                ):
                    for name in _names(target):
                        assigned.setdefault(name, []).append(value)
                case ast.Constant(str(text)):
                    self.add_name(text)
        for call in (node for node in nodes if isinstance(node, ast.Call)):
            name = call.func.attr if isinstance(call.func, ast.Attribute) else getattr(call.func, "id", "")
            arguments = [*call.args, *(keyword.value for keyword in call.keywords)] if name == "open" else []
            modes = [str(mode.value) for mode in arguments if isinstance(mode, ast.Constant)]
            if _WRITES.fullmatch(name) or any(map(_WRITING_MODE.fullmatch, modes)):
                self._writes.append(set(_words(call, assigned, namespace, set())))
            elif _READS.fullmatch(name):
                self._reads.append(set(_words(call, assigned, namespace, set())))

    def find(self, settings: Any) -> dict[str, Path]:
        """The existing input files, by name. Code that writes nothing is taken to read every file that it names."""
        if not self._reads:
            return {}
        stated = {f".{key}": value for key, value in settings.items() if isinstance(value, str)}
        read, written = (
            self._files({stated.get(word, word) for words in calls for word in words})
            for calls in (self._reads, self._writes)
        )
        found = read if self._writes else read | self._files({*self._names, *stated.values()})
        return {name: path for name, path in found.items() if path not in written.values()}

    def _files(self, names: set[str]) -> dict[str, Path]:
        """The files with these names, relative to the working folder, a module, or a folder among the names."""
        roots = [Path.cwd(), *self._folders]
        names = {name for name in names if name.strip(".")}
        # Unlike Path's methods, these answer False for text that cannot be a path at all.
        folders = [root / name for root in roots for name in sorted(names) if os.path.isdir(root / name)]  # noqa: PTH112
        paths = [folder / name for folder in roots + folders for name in sorted(names)]
        patterns = sorted(name for name in names if _PATTERN.fullmatch(name))
        paths += [path for folder in roots + folders for pattern in patterns for path in sorted(folder.glob(pattern))]
        found: dict[str, Path] = {}
        for path in dict.fromkeys(path.resolve() for path in paths if os.path.isfile(path)):  # noqa: PTH113
            if path.suffix != ".py":
                name = path.name
                while name in found:
                    name += "'"
                found[name] = path
        return found


def file_digest(path: Path) -> str:
    """A hash of a file's bytes or, for a module, of its code without comments."""
    with suppress(OSError):
        status = path.stat()
        return _file_digest(path, status.st_mtime_ns, status.st_ctime_ns, status.st_size)
    return "absent"


@lru_cache(maxsize=256)
def _file_digest(path: Path, *_: int) -> str:
    if path.suffix == ".py":
        return hashlib.sha256(normalized(path.read_text("utf-8-sig", "replace")).encode()).hexdigest()[:32]
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _names(target: ast.AST) -> list[str]:
    return [node.id for node in ast.walk(target) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]


def _words(
    expression: ast.AST, assigned: Mapping[str, list[ast.AST]], namespace: Mapping[str, Any], seen: set[str]
) -> Iterator[str]:
    """Yield the strings and `.setting` names that can reach an expression, also through assignments."""
    for node in ast.walk(expression):
        match node:
            case ast.Constant(str(text)):
                yield text
            case ast.JoinedStr(parts):  # f"weights_{n}.csv" stands for weights_*.csv
                yield "".join(str(part.value) if isinstance(part, ast.Constant) else "*" for part in parts)
            case ast.Attribute(ast.Name("self"), name):
                yield f".{name}"
            case ast.Name(name) if name not in seen:
                seen.add(name)
                if isinstance(value := namespace.get(name), str | os.PathLike):
                    yield os.fspath(value)
                for source in assigned.get(name, ()):
                    yield from _words(source, assigned, namespace, seen)
