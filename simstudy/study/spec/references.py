"""Find a study's `${...}` references, and refuse those that could not be resolved in reasonable time."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from simstudy.errors import InputError
from simstudy.study.spec.config import MAX_DEPTH

_REFERENCE = re.compile(r"\$\{\s*(\w+(?:\.\w+|\[\d+\])*)\s*\}")
_MAX_FOLLOWED = 10_000
_MAX_COPIED_VALUES, _MAX_COPIED_CHARACTERS = 200_000, 10_000_000


def references(value: Any) -> Iterator[tuple[str, bool]]:
    """Yield the key of each `${key}` anywhere in a value, and whether it stands inside other text."""
    if isinstance(value, str):
        if "${" in _REFERENCE.sub("", value):
            found = value[_REFERENCE.sub(lambda match: " " * len(match[0]), value).index("${") :].splitlines()[0]
            raise InputError(
                f"A study file can only refer to its own keys, as in ${{conditions.n}}, and not: {found[:100]}"
            )
        yield from ((match[1], match[0] != value) for match in _REFERENCE.finditer(value))
    elif isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from references(item)


def check_expansion(tree: Mapping[str, Any]) -> None:
    """Refuse references that are circular or expand beyond the limits, by following them without building values."""
    followed = values = characters = 0

    def visit(value: Any, chain: tuple[str, ...], depth: int) -> None:
        nonlocal values, characters
        if chain:
            values, characters = values + 1, characters + (len(value) if isinstance(value, str) else 0)
            if values > _MAX_COPIED_VALUES or characters > _MAX_COPIED_CHARACTERS:
                raise InputError(
                    f"With ${{{chain[0]}}}, the references expand to more than {_MAX_COPIED_VALUES:,} values or "
                    f"{_MAX_COPIED_CHARACTERS:,} characters."
                )
        if isinstance(value, Mapping | list):
            for item in value.values() if isinstance(value, Mapping) else value:
                visit(item, chain, depth + 1)
        else:
            for key, _ in references(value):
                visit(follow(key, chain, depth), (*chain, key), depth + 1)

    def follow(key: str, chain: tuple[str, ...], depth: int) -> Any:
        nonlocal followed
        followed, first = followed + 1, (*chain, key)[0]
        if key in chain:
            circle = " → ".join(f"${{{link}}}" for link in (*chain[chain.index(key) :], key))
            raise InputError(f"These references are circular: {circle}.")
        if depth > MAX_DEPTH:
            raise InputError(f"The references that start at ${{{first}}} are more than {MAX_DEPTH} levels deep.")
        if followed > _MAX_FOLLOWED:
            raise InputError(f"With ${{{first}}}, the study expands to more than {_MAX_FOLLOWED:,} references.")
        node: Any = tree
        for part in re.findall(r"\w+", key):
            passed = (*chain, key)
            while isinstance(node, str) and (whole := _REFERENCE.fullmatch(node)):  # the path leads through another
                node = follow(whole[1], passed, depth + len(passed) - len(chain))
                passed += (whole[1],)
            if isinstance(node, list):
                node = node[int(part)] if part.isdecimal() and int(part) < len(node) else None
            else:
                node = node.get(part) if isinstance(node, Mapping) else None
        return node

    visit(tree, (), 0)
