"""Read a study file, apply overrides, and resolve `${...}`. The only module that knows Hydra."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from importlib import resources
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import RangeSweep, Transformer
from hydra.errors import HydraException
from hydra.version import VersionBase
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from simstudy.errors import InputError, suggest
from simstudy.io.files import read_text
from simstudy.schema import check_keys, field_names
from simstudy.study.spec.config import MAX_CONDITIONS, MAX_DEPTH, StudyFile, executor_class
from simstudy.study.spec.levels import denoise
from simstudy.study.spec.references import check_expansion, references
from simstudy.study.spec.values import plain_values
from simstudy.study.spec.yamlfile import check_yaml

CONF = Path(str(resources.files("simstudy.conf")))
BLOCKS = ("population", "analysis", "methods")  # the parts that may refer to a condition
_QUOTED = re.compile(r"'(?:[^'\\]|\\.)*'|\"(?:[^\"\\]|\\.)*\"")
_DELETE = sentinel("_DELETE")


@dataclass(frozen=True)
class StudySource:
    """A study with its overrides, presets and defaults applied. References to conditions are still text."""

    name: str
    config: dict[str, Any]
    path: Path | None = None


def shipped(group: str) -> dict[str, Path]:
    """The YAML files in one folder of conf/, by name."""
    return {path.stem: path for path in sorted((CONF / group).glob("*.yaml"))}


def load_study(study: str | Path | Mapping[str, Any], overrides: Sequence[str] = ()) -> StudySource:
    path = None if isinstance(study, Mapping) else find_study(study)
    with _plain_errors(str(path or "The study")):
        config: Any = _plain(study) if OmegaConf.is_config(study) else study
        config = plain_values(read_yaml(path) if path else config)
        _expand_short_forms(config)
        for key, value in _parse([overrides] if isinstance(overrides, str) else overrides):
            _override(config, key, value)
        check_keys(config, field_names(StudyFile))
        denoise(config := _compose(config))
        return StudySource(path.stem if path else "study", config, path)


def find_study(study: str | Path) -> Path:
    """The path of a study's file. A file of the user's wins over a shipped study of the same name."""
    for path in (Path(study), Path(f"{study}.yaml"), shipped("study").get(str(study))):
        if path and path.is_file():
            return path
    nearby = [*shipped("study"), *(path.name for path in Path().glob("*.yaml"))]
    raise InputError(f"'{study}' is neither a file nor a shipped study. {suggest(str(study), nearby)}")


def read_yaml(path: Any) -> dict[str, Any]:
    text = read_text(path)
    check_yaml(text, str(path))
    return _plain(OmegaConf.create(text))


def parse_settings(settings: Sequence[str]) -> dict[str, Any]:
    """Parse `key=value` words in Hydra's grammar into a nested dict. A sweep such as `a=1,2` gives a list."""
    found: dict[str, Any] = {}
    for key, value in _parse(settings):
        _assign(found, key, value)
    return found


def resolve(config: Mapping[str, Any], levels: Mapping[str, Any]) -> dict[str, Any]:
    """The population, analysis and methods blocks with each `${...}` resolved at one condition's levels."""
    blocks = {key: config.get(key, {}) for key in BLOCKS}
    with _plain_errors("A reference cannot be resolved"):
        found = dict.fromkeys(references(blocks))
        check_expansion(whole := blocks | {"conditions": dict(levels)})
        tree = OmegaConf.create(whole)
        for key, in_text in found:
            value = OmegaConf.select(tree, key, default=_DELETE)
            if value is _DELETE:
                choices = [f"conditions.{name}" for name in levels]
                raise InputError(f"${{{key}}} refers to nothing. {suggest(key, choices)}")
            if in_text and (isinstance(value, bool) or not isinstance(value, str | int | float)):
                shown = "null" if value is None else value
                raise InputError(f"${{{key}}} is {shown}, but inside text it must be a number or text.")
        return _plain(tree, resolve=True, throw_on_missing=True)


def _parse(words: Sequence[str]) -> Iterator[tuple[str, Any]]:
    for word in words:
        _check_nesting(word)
        try:
            override = OverridesParser.create().parse_override(word)
            value = override.value()
            if isinstance(value, RangeSweep):
                value = _range(value)
            elif override.is_sweep_override():
                sweep = override.sweep_iterator(Transformer.encode)
                value = [level for level, _ in zip(sweep, range(MAX_CONDITIONS + 1), strict=False)]
        except HydraException:
            raise InputError(
                f"Cannot read '{word}' as key=value. A value with ~, = or letters beyond ASCII needs quotes of its "
                """own inside the shell's, as in "key='f~x*'"."""
            ) from None
        yield override.key_or_group, _DELETE if override.is_delete() else value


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


def _expand_short_forms(config: dict[str, Any]) -> None:
    for key in ("executor", "population"):
        if isinstance(config.get(key), str):
            config[key] = {"use": config[key]}
    if isinstance(config.get("methods"), str | list):
        config["methods"] = _pick({}, config["methods"])


def _pick(methods: Any, names: str | list[Any]) -> dict[str, Any]:
    """A `methods` block with only the named methods, each with the settings that it already has."""
    names = [names] if isinstance(names, str) else names
    if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise InputError("A list of methods holds each name once, and nothing else. For settings, use a mapping.")
    return {name: methods.get(name) if isinstance(methods, dict) else None for name in names}


def _override(config: dict[str, Any], key: str, value: Any) -> None:
    head, _, rest = key.partition(".")
    if key == "executor" and isinstance(value, str):
        before = config.get(key) if isinstance(config.get(key), dict) else {}
        known = field_names(executor_class(value))
        other = field_names(executor_class((before or {}).get("use", value)))
        config[key] = {k: v for k, v in (before or {}).items() if k in known or k not in other} | {"use": value}
    elif key == "population" and isinstance(value, str):
        config[key] = {"use": value}
    elif key == "methods" and isinstance(value, str | list):
        config[key] = _pick(config.get(key), value)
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
    if value is _DELETE:
        if last not in tree:
            raise InputError(f"Cannot remove '{key}', which is not set. {suggest(last, tree)}")
        del tree[last]
    elif isinstance(value, dict) and isinstance(tree.get(last), dict):
        tree[last] = _plain(OmegaConf.merge(tree[last], value))
    else:
        tree[last] = value


def _compose(config: dict[str, Any]) -> dict[str, Any]:
    """Put the study over conf/simstudy.yaml, its executor over conf/executor/, and its methods over conf/method/."""
    executor, methods = config.get("executor") or {}, config.get("methods")
    check_keys(executor, executor if isinstance(executor, dict) else (), "executor")
    if not isinstance(methods, dict) or not methods:
        raise InputError("A study needs 'methods': a mapping such as {lasso: {}, horseshoe: {}}.")
    methods = {label: _method_entry(label, entry) for label, entry in methods.items()}
    presets = {entry["use"] for entry in methods.values()} & set(shipped("method"))
    executor_class(choice := executor.get("use", "local"))
    with _own_hydra():
        groups = [f"executor={choice}", *(f"+method@presets.{name}={name}" for name in presets)]
        defaults = _plain(hydra.compose("simstudy", groups))
    found = defaults.pop("presets", {})
    for label, entry in methods.items():
        preset = found.get(entry["use"], {})
        methods[label] = preset | entry | {"use": preset.get("use", entry["use"])}
    return defaults | config | {"methods": methods, "executor": defaults["executor"] | executor}


def _method_entry(label: str, entry: Any) -> dict[str, Any]:
    entry = {"use": entry} if isinstance(entry, str) else {} if entry is None else entry
    if not isinstance(entry, dict) or not isinstance(entry.get("use", label), str):
        raise InputError(f"'methods.{label}' must be a mapping of settings, with one name for 'use', not {entry!r}.")
    return {"use": label} | entry


@contextmanager
def _own_hydra() -> Iterator[None]:
    """Search only the package's configs, and leave a Hydra application that calls us as it was."""
    outer, version = GlobalHydra.instance().hydra, VersionBase.instance().version_base
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
            yield
    finally:
        GlobalHydra.instance().hydra, VersionBase.instance().version_base = outer, version


@contextmanager
def _plain_errors(context: str) -> Iterator[None]:
    try:
        yield
    except (OmegaConfBaseException, yaml.YAMLError) as error:
        key = f" (at '{error.full_key}')" if getattr(error, "full_key", None) else ""  # type: ignore[union-attr]
        raise InputError(f"{context}: {str(error).splitlines()[0]}{key}.") from None
    except RecursionError:  # OmegaConf parses each ${...} as it stores the text, before that can be checked
        raise InputError(f"{context}: a ${{...}} is nested too deeply.") from None


def _plain(tree: Any, **options: bool) -> Any:
    return OmegaConf.to_container(tree, **options)  # type: ignore[arg-type]
