"""Load users' own methods and populations, from installed packages and from files."""

import importlib
import linecache
import sys
import traceback
import types
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from simstudy.errors import InputError
from simstudy.io.files import read_text
from simstudy.study.canonical import digest
lazy from simstudy.methods.external.method import register_r_methods

_PREFIX = "_simstudy_plugin_"


class PluginFile(NamedTuple):
    """A plugin's path and source. Workers get this text, so that editing the file during a run does not affect it."""

    path: str
    text: str

    @property
    def module(self) -> str:
        return f"{_PREFIX}{digest(self)}"


_LOADED: dict[str, PluginFile] = {}
_FOLDERS: set[str] = set()  # those that hold a plugin file
_APPENDED: set[str] = set()  # those of them that were not on the path before
_IMPORTED: set[str] = set()  # the modules in them that plugins import


def load_plugins(files: Sequence[Path] = ()) -> None:
    """Import the entry points of the group `simstudy.plugins`, and run these files.

    Files that were loaded before run again, as they do in each worker, and so see their modules as those are now.
    """
    given = [PluginFile(str(path.resolve()), read_text(path)) for path in map(Path, files)]
    paths = {plugin.path for plugin in given}
    _forget(_IMPORTED)
    for earlier in [plugin for plugin in _LOADED.values() if plugin.path not in paths]:
        with suppress(InputError):  # what it imports is gone, and this study may not need it
            run_plugins([earlier])
    run_plugins(given)


def loaded_plugins() -> tuple[PluginFile, ...]:
    return tuple(_LOADED.values())


def is_r_file(path: str | Path) -> bool:
    return Path(path).suffix.lower() == ".r"


def is_plugin_file(module: types.ModuleType) -> bool:
    return module.__name__.startswith(_PREFIX)


def run_plugins(plugins: Iterable[PluginFile]) -> None:
    """Execute each plugin's text as a module or in R, which registers its methods, populations and measures."""
    _load_entry_points()
    for plugin in plugins:
        _LOADED.pop(plugin.path, None)  # of two files that register one name, the later wins, in workers too
        if is_r_file(plugin.path):
            register_r_methods(*plugin)
        else:
            _run_module(plugin)
        _LOADED[plugin.path] = plugin


def _run_module(plugin: PluginFile) -> None:
    module = sys.modules[plugin.module] = types.ModuleType(plugin.module)
    module.__file__ = plugin.path
    linecache.cache[plugin.path] = (len(plugin.text), None, plugin.text.splitlines(keepends=True), plugin.path)
    _make_importable(Path(plugin.path).parent)
    try:
        with reloadable():
            exec(compile(plugin.text, plugin.path, "exec"), vars(module))
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == plugin.path]
        where = f" at line {lines[-1]}" if lines else ""
        raise InputError(f"The plugin {plugin.path} failed{where}: {type(error).__name__}: {error}") from error


@contextmanager
def reloadable() -> Iterator[set[str]]:
    """Mark the modules imported in this block, or added to the yielded set, to be read afresh at the next load.

    Only modules beside a plugin file are marked.
    """
    before, names = set(sys.modules), set[str]()
    try:
        yield names
    finally:
        _IMPORTED.update(name for name in names | (sys.modules.keys() - before) if _home(name) in _FOLDERS)


def _home(name: str) -> str | None:
    """The folder on the path in which a module was found."""
    spec = getattr(sys.modules.get(name), "__spec__", None)
    if spec is None or not spec.has_location or name.split(".")[0] in ("simstudy", "__main__"):
        return None
    steps = name.count(".") + (spec.submodule_search_locations is not None)
    return str(Path(spec.origin).resolve().parents[steps]) if steps < len(Path(spec.origin).parents) else None


def _make_importable(folder: Path) -> None:
    """Put a plugin's folder on `sys.path`, as for a script. Its modules shadow only those beside other plugins."""
    _FOLDERS.add(str(folder))
    if str(folder) not in sys.path or str(folder) in _APPENDED:
        _APPENDED.add(str(folder))
        sys.path[:] = [entry for entry in sys.path if entry != str(folder)]
        sys.path.insert(next((i for i, entry in enumerate(sys.path) if entry in _APPENDED), len(sys.path)), str(folder))
    stems = {name: name.split(".")[0] for name in _IMPORTED if _home(name) != str(folder)}
    _forget(name for name, stem in stems.items() if (folder / f"{stem}.py").exists() or (folder / stem).is_dir())


def _forget(names: Iterable[str]) -> None:
    """Unload these modules, so that the next import reads their source again."""
    for name in list(names):
        _IMPORTED.discard(name)
        if (module := sys.modules.pop(name, None)) is None:
            continue
        parent, _, child = name.rpartition(".")
        if parent in sys.modules:
            vars(sys.modules[parent]).pop(child, None)
        # Python would trust its bytecode after an edit in the same second that leaves the size as it was.
        if module.__spec__ and module.__spec__.cached:
            with suppress(OSError):
                Path(module.__spec__.cached).unlink()
    importlib.invalidate_caches()


@cache
def _load_entry_points() -> None:
    for point in metadata.entry_points(group="simstudy.plugins"):
        try:
            point.load()
        except Exception as error:
            raise InputError(f"The installed plugin '{point.name}' failed: {type(error).__name__}: {error}") from error
