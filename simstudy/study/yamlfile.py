"""Refuse the YAML that parses without complaint, but not to what its author meant."""

import re

import yaml

from simstudy.sem.validation import InputError

_MAX_NODES = 200_000


def check_yaml(text: str, source: str) -> None:
    try:
        root = yaml.compose(text, Loader=yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        place = _place(source, error.problem_mark)
        hint = " Quote a value that starts with * or that holds ${...} inside [ ] or { }."
        raise InputError(f"{place}: this is not valid YAML: {error.problem}.{hint * _needs_quotes(error)}") from None
    if not isinstance(root, yaml.MappingNode):
        raise InputError(f"{source} must hold a mapping with keys such as 'population' and 'methods'.")
    pending: list[tuple[str, yaml.Node]] = [("", root)]
    for _ in range(_MAX_NODES):
        if not pending:
            return
        key, node = pending.pop()
        if isinstance(node, yaml.MappingNode):
            _check_keys(node, source)
            pending += [(name.value, value) for name, value in node.value]
        elif isinstance(node, yaml.SequenceNode):
            pending += [(key, item) for item in node.value]
        elif isinstance(node, yaml.ScalarNode):
            _check_scalar(key, node, source)
    raise InputError(f"{source} holds more than {_MAX_NODES:,} values, or an alias that refers to itself.")


def _check_keys(mapping: yaml.MappingNode, source: str) -> None:
    seen = set()
    for key, _ in mapping.value:
        place = _place(source, key.start_mark)
        if not key.tag.endswith((":str", ":merge")):
            raise InputError(f"{place}: YAML does not read this key as text. Put it in quotes.")
        if key.value in seen:
            raise InputError(f"{place}: the key '{key.value}' appears twice, and only one could count.")
        seen.add(key.value)


def _check_scalar(key: str, node: yaml.ScalarNode, source: str) -> None:
    place = _place(source, node.start_mark)
    folded = node.style != "|" and node.end_mark.line > node.start_mark.line
    if folded and key != "description" and re.search("[#!]", node.value):
        raise InputError(
            f"{place}: YAML joins the lines of '{key}', so its comment would swallow the equations after it. "
            f"Write '{key}: |' to keep the lines apart."
        )
    if node.tag.endswith((":int", ":float")) and re.search(r":|^[-+]?0\d+$", node.value):
        raise InputError(f"{place}: YAML reads {node.value} in base 60 or base 8. Write a plain number, or quote it.")


def _needs_quotes(error: yaml.MarkedYAMLError) -> bool:
    return any(word in f"{error.context} {error.problem}" for word in ("alias", "flow"))


def _place(source: str, mark: yaml.Mark | None) -> str:
    return f"{source}, line {mark.line + 1}, column {mark.column + 1}" if mark else source
