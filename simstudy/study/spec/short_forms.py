"""The short ways of writing a study's population, executor and methods."""

from typing import Any

from simstudy.errors import InputError


def expand_short_forms(config: dict[str, Any]) -> None:
    for key in ("executor", "population"):
        if isinstance(config.get(key), str):
            config[key] = {"use": config[key]}
    if isinstance(config.get("methods"), str | list):
        config["methods"] = pick_methods({}, config["methods"])


def pick_methods(methods: Any, names: str | list[Any]) -> dict[str, Any]:
    """A `methods` block with only the named methods, each with the settings that it already has."""
    names = [names] if isinstance(names, str) else names
    if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise InputError("A list of methods holds each name once, and nothing else. For settings, use a mapping.")
    return {name: (methods.get(name) if isinstance(methods, dict) else None) or {} for name in names}
