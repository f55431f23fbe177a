"""Words in Hydra's override grammar, and what they do to a study's values."""

import math
import re
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, RangeSweep, Transformer
from hydra.errors import HydraException
from omegaconf import OmegaConf

from simstudy.errors import InputError, suggest
from simstudy.schema import field_names
from simstudy.study.spec.composition import ConfigGroups, plain
from simstudy.study.spec.config import MAX_CONDITIONS, MAX_DEPTH, executor_class
from simstudy.study.spec.short_forms import pick_methods

DELETE = sentinel("DELETE")
_QUOTED = re.compile(r"'(?:[^'\\]|\\.)*'|\"(?:[^\"\\]|\\.)*\"")


class Override(NamedTuple):
    key: str  # with `@package` after a config group that has one
    value: Any  # a list for a sweep, or DELETE
    is_sweep: bool = False


def parse_settings(settings: Sequence[str]) -> dict[str, Any]:
    """Parse `key=value` words in Hydra's grammar into a nested dict. A sweep such as `a=1,2` gives a list."""
    found: dict[str, Any] = {}
    for key, value, _ in parse_overrides(settings):
        _assign(found, key, value)
    return found


def parse_overrides(words: Sequence[str], groups: ConfigGroups | None = None) -> Iterator[Override]:
    """Yield each word's override. `groups` has the names from which glob() chooses."""
    for word in words:
        _check_nesting(word)
        try:
            override = OverridesParser.create().parse_override(word)
            value = override.value()
            if isinstance(value, RangeSweep):
                value = _range(value)
            elif isinstance(value, Glob):
                value = value.filter(groups.options(override.key_or_group) if groups else [])
            elif override.is_sweep_override():
                sweep = override.sweep_iterator(Transformer.encode)
                value = [level for level, _ in zip(sweep, range(MAX_CONDITIONS + 1), strict=False)]
        except HydraException:
            raise InputError(
                f"Cannot read '{word}' as key=value. A value with ~, = or letters beyond ASCII needs quotes of its "
                """own inside the shell's, as in "key='f~x*'"."""
            ) from None
        key = override.key_or_group + (f"@{override.package}" if override.package else "")
        yield Override(key, DELETE if override.is_delete() else value, override.is_sweep_override())


def _check_nesting(word: str) -> None:
    """Refuse an override that is nested too deeply. Hydra recurses for each bracket, and each dot opens a mapping."""
    depth = word.partition("=")[0].count(".")
    for bracket in ["", *re.findall(r"[][{}()]", _QUOTED.sub("", word))]:
        depth += (bracket in ("[", "{", "(")) - (bracket in ("]", "}", ")"))
        if depth > MAX_DEPTH:
            raise InputError(f"The override '{word[:40]}…' is nested more than {MAX_DEPTH} levels deep.")


def _range(sweep: RangeSweep) -> list[int | float]:
    """The values of a range, in exact arithmetic. In Hydra's floats, range(0.3,0.9,0.3) ends at 0.8999999999999999."""
    numbers: Any = (sweep.start, sweep.stop, sweep.step)
    if not sweep.step or not all(map(math.isfinite, numbers)):
        raise InputError("A range needs finite ends, and a step that is not 0.")
    start, stop, step = (Fraction(str(number)) for number in numbers)
    if (count := math.ceil((stop - start) / step)) > MAX_CONDITIONS:
        raise InputError(
            f"range({sweep.start},{sweep.stop},{sweep.step}) has {count:,} values, and the limit is {MAX_CONDITIONS:,}."
        )
    kind = int if all(isinstance(number, int) for number in numbers) else float
    return [kind(start + index * step) for index in range(count)]


def apply_override(config: dict[str, Any], key: str, value: Any) -> None:
    head, _, rest = key.partition(".")
    if key == "executor" and isinstance(value, str):
        before = config.get(key) if isinstance(config.get(key), dict) else {}
        known = field_names(executor_class(value))
        other = field_names(executor_class((before or {}).get("use", value)))
        config[key] = {k: v for k, v in (before or {}).items() if k in known or k not in other} | {"use": value}
    elif key == "population" and isinstance(value, str):
        config[key] = {"use": value}
    elif key == "methods" and isinstance(value, str | list):
        config[key] = pick_methods(config.get(key), value)
    elif head == "conditions" and rest and isinstance(blocks := config.get(head), list):
        for block in blocks:
            _assign({head: block}, key, value)
        config[head] = [block for index, block in enumerate(blocks) if block not in blocks[:index]]
    else:
        _assign(config, key, value)


def _assign(tree: dict[str, Any], key: str, value: Any) -> None:
    *parents, last = key.split(".")
    for name in parents:
        if tree.get(name) is None:
            tree[name] = {}
        if not isinstance(tree := tree[name], dict):
            raise InputError(f"Cannot set '{key}', because '{name}' is not a mapping.")
    if value is DELETE:
        if last not in tree:
            raise InputError(f"Cannot remove '{key}', which is not set. {suggest(last, tree)}")
        del tree[last]
    elif isinstance(value, dict) and isinstance(tree.get(last), dict):
        tree[last] = plain(OmegaConf.merge(tree[last], value))
    else:
        tree[last] = value
