"""Refuse the YAML that parses without complaint, but not to what its author meant, and write YAML that does."""

import re
from typing import Any

import yaml

from simstudy.errors import InputError
from simstudy.study.spec.config import MAX_DEPTH

_MAX_NODES = 200_000


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.Node:
        """A model keeps its lines. Text such as 1e-3 is quoted, since OmegaConf would read it as a number."""
        style = "|" if "\n" in text else "'" if re.match(r"[-+.\d]", text) else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def as_yaml(config: Any) -> str:
    return yaml.dump(config, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=None, width=10**6)


def check_yaml(text: str, source: str, is_part: bool = False) -> None:
    """Refuse a file that is no mapping, unless it `is_part` of a study, which may also be a list or empty."""
    try:
        _check_brackets(text, source)
        root = yaml.compose(text, Loader=yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        place = _place(source, error.problem_mark)
        raise InputError(f"{place}: this is not valid YAML: {error.problem}.{_hint(error, text)}") from None
    if is_part and root is None:
        return
    if not isinstance(root, yaml.CollectionNode if is_part else yaml.MappingNode):
        raise InputError(f"{source} must hold a mapping with keys such as 'population' and 'methods'.")
    pending: list[tuple[str, yaml.Node, int]] = [("", root, 1)]
    for _ in range(_MAX_NODES):
        if not pending:
            return
        key, node, depth = pending.pop()
        if depth > MAX_DEPTH + 1:
            raise InputError(f"{source} is nested more than {MAX_DEPTH} levels deep, or an alias refers to itself.")
        if isinstance(node, yaml.MappingNode):
            _check_keys(node, source)
            pending += [(name.value, value, depth + 1) for name, value in node.value]
        elif isinstance(node, yaml.SequenceNode):
            pending += [(key, item, depth + 1) for item in node.value]
        elif isinstance(node, yaml.ScalarNode):
            _check_scalar(key, node, source)
    raise InputError(f"{source} holds more than {_MAX_NODES:,} values.")


def _check_brackets(text: str, source: str) -> None:
    """Refuse YAML that is nested too deeply. This reads events, since composing recurses once for each level."""
    depth = 0
    for event in yaml.parse(text, Loader=yaml.SafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise InputError(f"{_place(source, event.start_mark)}: this is nested more than {MAX_DEPTH} levels deep.")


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


def _hint(error: yaml.MarkedYAMLError, text: str) -> str:
    if any(word in f"{error.context} {error.problem}" for word in ("alias", "flow")):
        return " Quote a value that starts with * or that holds ${...} inside [ ] or { }."
    if odd := re.search(r"^ *[\t\xa0]|:\xa0", text, re.MULTILINE):
        line, name = text.count("\n", 0, odd.end()) + 1, "tab" if odd[0].endswith("\t") else "no-break space"
        return f" Line {line} has a {name} where YAML needs an ordinary space."
    return ""


def _place(source: str, mark: yaml.Mark | None) -> str:
    return f"{source}, line {mark.line + 1}, column {mark.column + 1}" if mark else source
