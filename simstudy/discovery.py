"""Find the modules of a package, so that a new estimator, penalty, tuning rule or fit index is one new file."""

import importlib
from functools import cache
from importlib.resources import files


@cache
def module_names(package: str, folder: str = "") -> tuple[str, ...]:
    """The names of the modules in a package, or in a folder of it, in alphabetical order. None is imported."""
    names = (path.name for path in (files(package) / folder).iterdir())
    return tuple(sorted(name.removesuffix(".py") for name in names if name.endswith(".py") and name[0] not in "._"))


@cache
def import_modules(package: str) -> None:
    """Import each of a package's own modules, so that they register what they define."""
    for name in module_names(package):
        importlib.import_module(f"{package}.{name}")
