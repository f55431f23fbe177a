"""Read a study: compose it, apply overrides and presets, and resolve `${...}`."""

import copy
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from simstudy.errors import InputError, suggest
from simstudy.schema import check_keys, field_names
from simstudy.study.canonical import canonical, level_label
from simstudy.study.spec.composition import CONF, SUFFIXES, ConfigGroups, plain, plain_errors, read_yaml, shipped
from simstudy.study.spec.config import BLOCKS, StudyFile, executor_class
from simstudy.study.spec.levels import denoise, denoised
from simstudy.study.spec.multirun import MAX_RUNS, as_one_study
from simstudy.study.spec.overrides import DELETE, Override, apply_override, parse_overrides
from simstudy.study.spec.references import check_expansion, references
from simstudy.study.spec.short_forms import expand_short_forms
from simstudy.study.spec.values import plain_values


@dataclass(frozen=True)
class StudySource:
    """A study with its defaults, overrides and presets applied. References to conditions are still text."""

    name: str
    config: dict[str, Any]
    path: Path | None = None
    folder: Path = Path()  # where its config groups and data files are: beside the user's file, or the working folder


def load_study(
    study: str | Path | Mapping[str, Any], overrides: Sequence[str] = (), multirun: bool = False
) -> StudySource:
    path = None if isinstance(study, Mapping) else find_study(study)
    groups = ConfigGroups(Path() if path is None or path.parent == CONF / "study" else path.parent)
    with plain_errors(str(path or "The study")):
        config: Any = plain(study) if OmegaConf.is_config(study) else study
        config = plain_values(read_yaml(path) if path else config)
        expand_short_forms(config)
        parsed = list(parse_overrides([overrides] if isinstance(overrides, str) else overrides, groups))
        composer = _Composer(config, groups)
        config = composer.sweep(parsed) if multirun else composer.study(parsed)
    return StudySource(path.stem if path else "study", config, path, groups.folder.resolve())


def find_study(study: str | Path) -> Path:
    """The path of a study's file. A file of the user's wins over a shipped study of the same name."""
    for path in (Path(study), *(Path(f"{study}{suffix}") for suffix in SUFFIXES), shipped("study").get(str(study))):
        if path and path.is_file():
            return path
    nearby = [*shipped("study"), *(path.name for path in Path().glob("*.yaml"))]
    raise InputError(f"'{study}' is neither a file nor a shipped study. {suggest(str(study), nearby)}")


def resolve(config: Mapping[str, Any], levels: Mapping[str, Any]) -> dict[str, Any]:
    """The population, analysis and methods blocks with each `${...}` resolved at one condition's levels."""
    blocks = {key: config.get(key, {}) for key in BLOCKS}
    with plain_errors("A reference cannot be resolved"):
        found = dict.fromkeys(references(blocks))
        check_expansion(whole := blocks | {"conditions": dict(levels)})
        tree = OmegaConf.create(whole)
        for key, in_text in found:
            value = OmegaConf.select(tree, key, default=DELETE)
            if value is DELETE:
                choices = [f"conditions.{name}" for name in levels]
                raise InputError(f"${{{key}}} refers to nothing. {suggest(key, choices)}")
            if in_text and (isinstance(value, bool) or not isinstance(value, str | int | float)):
                shown = "null" if value is None else value
                raise InputError(f"${{{key}}} is {shown}, but inside text it must be a number or text.")
        return plain(tree, resolve=True, throw_on_missing=True)


class _Composer:
    """Makes studies of one file and its config groups."""

    def __init__(self, primary: dict[str, Any], groups: ConfigGroups) -> None:
        self.primary, self.groups, self.chosen = primary, groups, groups.chosen(primary)
        self._composed: dict[tuple[str, ...], dict[str, Any]] = {}

    def study(self, overrides: Sequence[Override]) -> dict[str, Any]:
        """The study after its config groups are chosen, and then its values overridden."""
        choices = {override.key: override for override in overrides if self._chooses(override)}
        for key, _, is_sweep in overrides:
            if is_sweep and key != "methods" and (key in choices or key == "population"):
                raise InputError(f"Several choices of '{key}' are a sweep. Add --multirun, which makes it a factor.")
        config = self._compose(list(choices.values()))
        for override in overrides:
            if not self._chooses(override):
                apply_override(config, override.key, override.value)
        check_keys(config, field_names(StudyFile))
        for group in {"population", "executor"} - self.chosen - choices.keys():
            if isinstance(block := config.get(group), dict) and isinstance(block.get("use"), str):
                config[group] = self._over_own_file(group, block)
        denoise(config := self._with_defaults(config))
        return config

    def sweep(self, overrides: Sequence[Override]) -> dict[str, Any]:
        """One study of all the runs of a sweep. Levels of a factor and grids of a method are part of each run."""
        axes = {
            place: own.value if own.is_sweep else [own.value]
            for place, own in enumerate(overrides)
            if self._is_axis(own)
        }
        if not axes:
            return self.study(overrides)
        if not 0 < (count := math.prod(map(len, axes.values()))) <= MAX_RUNS:
            raise InputError(f"The sweep has {count:,} runs. It needs at least one, and the limit is {MAX_RUNS:,}.")
        swept = []
        for values in itertools.product(*map(denoised, axes.values())):
            single = {place: Override(overrides[place].key, value) for place, value in zip(axes, values, strict=True)}
            levels = {
                re.sub(r"\W", "_", key): canonical(value) if type(value) in (int, float) else level_label(value)
                for key, value, _ in single.values()
            }
            swept.append((levels, self.study([single.get(place, own) for place, own in enumerate(overrides)])))
        return as_one_study(swept)

    def _is_axis(self, override: Override) -> bool:
        head, _, rest = override.key.partition(".")
        if head == "methods" or (head == "conditions" and rest) or override.value is DELETE:
            return False
        if self._chooses(override) or (override.key == "population" and isinstance(override.value, str)):
            return override.is_sweep or (head != "executor" and not head.startswith("method@"))
        return override.is_sweep and head in field_names(StudyFile)

    def _chooses(self, override: Override) -> bool:
        """Whether an override chooses from a config group, and is not a value or a list of methods."""
        group, names = (
            override.key.partition("@")[0],
            override.value if isinstance(override.value, list) else [override.value],
        )
        if override.value is DELETE:
            return override.key in self.chosen
        if not names or not all(isinstance(name, str) for name in names):
            return False
        own = [bool(self.groups.own_file(f"{group}/{name}")) for name in names if re.fullmatch(r"[\w./-]{1,200}", name)]
        if group == "methods":
            if any(own) and not all(own):
                raise InputError("'methods' takes the names of methods, or of files in methods/, but not both.")
            return any(own)
        is_known = group in ("population", "executor") and set(names) <= set(self.groups.options(group))
        has_files = any((self.groups.folder / group).glob("*.y*ml")) if re.fullmatch(r"[\w/-]+", group) else False
        return any(own) or override.key in self.chosen or "@" in override.key or (has_files and not is_known)

    def _compose(self, choices: Sequence[Override]) -> dict[str, Any]:
        """A group that the defaults lack is added, in place of the study's own block of that name."""
        words, primary = [], dict(self.primary)
        for key, value, _ in choices:
            names = value if isinstance(value, list) else [value]
            if odd := [name for name in names if name is not DELETE and not re.fullmatch(r"[\w./-]+", name)]:
                raise InputError(f"'{odd[0]}' is no name of a config file. Use letters, digits, dots, - and _.")
            text = (
                "" if value is DELETE else f"[{','.join(map(repr, names))}]" if isinstance(value, list) else repr(value)
            )
            words.append(f"~{key}" if value is DELETE else f"{'+' * (key not in self.chosen)}{key}={text}")
            if key not in self.chosen:
                primary.pop(key, None)
        if (asked := tuple(words)) not in self._composed:
            self._composed[asked] = self.groups.compose(primary, words) if words or "defaults" in primary else primary
        expand_short_forms(config := copy.deepcopy(self._composed[asked]))
        return config

    def _over_own_file(self, group: str, block: dict[str, Any]) -> dict[str, Any]:
        """The block over the user's file of the name in `use`, if there is one."""
        if not re.fullmatch(r"[\w.-]{1,200}", name := block["use"]) or not self.groups.own_file(f"{group}/{name}"):
            return block
        preset = self.groups.compose({"defaults": [{f"{group}@preset": name}]}).get("preset", {})
        return plain(OmegaConf.merge(preset, {key: value for key, value in block.items() if key != "use"}))

    def _with_defaults(self, config: dict[str, Any]) -> dict[str, Any]:
        """Put the study over conf/simstudy.yaml, and each method over its file in method/."""
        executor, methods = config.get("executor") or {}, config.get("methods")
        check_keys(executor, executor if isinstance(executor, dict) else (), "executor")
        if not isinstance(methods, dict) or not methods:
            raise InputError("A study needs 'methods': a mapping such as {lasso: {}, horseshoe: {}}.")
        entries, packaged = {}, shipped("method")
        for label, stated in methods.items():
            entry = _method_entry(label, self._over_own_file("method", _method_entry(label, stated)))
            preset = read_yaml(packaged[entry["use"]]) if entry["use"] in packaged else {}
            entries[label] = preset | entry | {"use": preset.get("use", entry["use"])}
        usual = read_yaml(CONF / "simstudy.yaml")
        executor = usual["executor"] | executor
        executor_class(executor["use"])
        return usual | config | {"methods": entries, "executor": executor}


def _method_entry(label: str, entry: Any) -> dict[str, Any]:
    entry = {"use": entry} if isinstance(entry, str) else {} if entry is None else entry
    if not isinstance(entry, dict) or not isinstance(entry.get("use", label), str):
        raise InputError(f"'methods.{label}' must be a mapping of settings, with one name for 'use', not {entry!r}.")
    return {"use": label} | entry
