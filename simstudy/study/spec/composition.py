"""Compose a study from its `defaults` list, with Hydra. A file beside the study wins over a packaged one."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import resources
from pathlib import Path
from typing import Any

import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_loader import ConfigLoader
from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.errors import HydraException, MissingConfigException
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.types import RunMode
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from simstudy.errors import InputError, prefixed, suggest
from simstudy.io.files import read_text
from simstudy.methods.registry import method_names
from simstudy.populations.registry import population_names
from simstudy.study.spec.config import EXECUTORS
from simstudy.study.spec.references import references
from simstudy.study.spec.short_forms import expand_short_forms, pick_methods
from simstudy.study.spec.yamlfile import check_yaml

CONF = Path(str(resources.files("simstudy.conf")))
SUFFIXES = (".yaml", ".yml")
_PRIMARY = "_study_"
_MAX_FILES = 1_000  # that one composition may ask for
_COMPOSING: ContextVar[tuple[ConfigGroups, Mapping[str, Any], list[str]]] = ContextVar("composing")


def shipped(group: str) -> dict[str, Path]:
    """The YAML files in one folder of conf/, by name."""
    return {path.stem: path for path in sorted((CONF / group).glob("*.yaml"))}


def read_yaml(path: Any, is_part: bool = False) -> Any:
    text = read_text(path)
    check_yaml(text, str(path), is_part)
    with plain_errors(str(path)):
        return plain(OmegaConf.create(text))


class ConfigGroups:
    """The config files that a study can name: those in its `folder`, and then the packaged ones."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def own_file(self, name: str) -> Path | None:
        """The user's file for a name such as population/strong."""
        paths = [self.folder / f"{_without_suffix(name)}{suffix}" for suffix in SUFFIXES]
        found = [path for path in paths if self.folder.resolve() != CONF.resolve() and path.is_file()]
        if len(found) > 1:
            raise InputError(f"Both {found[0]} and {found[1]} exist, and only one could count.")
        return found[0] if found else None

    def options(self, group: str) -> list[str]:
        own = [path.stem for suffix in SUFFIXES for path in (self.folder / group).glob(f"[!.]*{suffix}")]
        return sorted({*own, *_packaged_names(group)})

    def chosen(self, primary: Mapping[str, Any]) -> set[str]:
        """The groups, each with its package if that is another, that the study's defaults choose from."""
        if "defaults" not in primary:
            return set()
        with self._composing(primary) as loader:
            found = loader.compute_defaults_list(_PRIMARY, [], RunMode.MULTIRUN)  # which lets a choice be open
        return set(found.overrides.known_choices)

    def compose(self, primary: Mapping[str, Any], choices: Sequence[str] = ()) -> dict[str, Any]:
        """The study with its defaults merged in, after Hydra's overrides `choices` of its groups."""
        with self._composing(primary) as loader:
            composed = plain(loader.load_configuration(_PRIMARY, list(choices), RunMode.RUN))
        return {key: value for key, value in composed.items() if key != "hydra"}

    def load(self, name: str) -> tuple[Any, str] | None:
        """The content and the text of the file that a name stands for."""
        group, _, option = _without_suffix(name).rpartition("/")
        is_builtin = option in _builtin_names(group)
        if not (path := self.own_file(name) or shipped(group or "study").get(option)) or (
            is_builtin and path.is_relative_to(CONF)
        ):
            return ({"use": option}, "") if is_builtin else None  # each applies its own defaults later
        content, text = read_yaml(path, is_part=bool(group)), read_text(path)
        if isinstance(content, list):  # of conditions or of methods
            with prefixed(str(path)):
                list(references(content))
                return pick_methods({}, content) if group == "methods" else content, text
        if not group or re.search(r"^#\s*@package\s+_global_\s*$", text, re.MULTILINE):
            expand_short_forms(content)
        if is_builtin and not content.keys() & {"use", "model", "data", "defaults"}:
            content = {"use": option} | content
        with prefixed(str(path)):
            return _as_data(content), text

    @contextmanager
    def _composing(self, primary: Mapping[str, Any]) -> Iterator[ConfigLoader]:
        """A loader of just these configs. Unlike `hydra.compose`, it leaves a Hydra application that calls us alone."""
        Plugins.instance().register(_Source)
        try:
            with _COMPOSING.set((self, _as_data(primary), [])):
                yield ConfigLoaderImpl(create_config_search_path(f"{_Source.scheme()}://"))
        except MissingConfigException as error:
            group, _, option = str(error.missing_cfg_file).rpartition("/")
            path = self.folder / f"{error.missing_cfg_file}.yaml"
            raise InputError(f"There is no file {path}. {suggest(option, self.options(group))}") from None
        except (HydraException, ValueError) as error:
            if isinstance(error, InputError):
                raise
            reason = " ".join(str(error.__cause__ or error).split("\n\n")[0].replace(_PRIMARY, "the study").split())
            raise InputError(f"The study's defaults cannot be composed: {reason}") from None
        except RecursionError:
            raise InputError("The study's defaults are circular: a file includes itself.") from None


class _Source(ConfigSource):
    """Gives Hydra the configs of the composition that is under way, once they have passed our checks."""

    @staticmethod
    def scheme() -> str:
        return "study"

    def available(self) -> bool:
        return True

    def is_group(self, config_path: str) -> bool:
        return not config_path.startswith("hydra") and bool(_COMPOSING.get()[0].options(config_path))

    def is_config(self, config_path: str) -> bool:
        return self._load(config_path) is not None

    def list(self, config_path: str, results_filter: ObjectType | None) -> Any:
        return _COMPOSING.get()[0].options(config_path)

    def load_config(self, config_path: str) -> ConfigResult:
        content, text = self._load(config_path)
        return ConfigResult(self.provider, self.full_path(), OmegaConf.create(content), self._get_header_dict(text))

    def _load(self, name: str) -> Any:
        groups, primary, asked = _COMPOSING.get()
        asked.append(name)
        if len(asked) > _MAX_FILES:
            raise InputError(f"The study's defaults are circular, or ask for over {_MAX_FILES:,} files.")
        return (dict(primary), "") if name == _PRIMARY else None if name.startswith("hydra") else groups.load(name)


def _as_data(content: Mapping[str, Any]) -> dict[str, Any]:
    """A config that is safe to hand to Hydra, whose own keys come after its defaults unless it says otherwise.

    Hydra's settings could name Python packages to import, and a resolver could read the environment.
    """
    defaults = content.get("defaults", [])
    if not isinstance(defaults, list):
        raise InputError("'defaults' must be a list, such as [{population: strong}].")
    if "hydra" in content or re.search(r"""['" /@]hydra\b""", str(defaults)):
        raise InputError(
            "A study cannot set Hydra's own options. Use --out for the folder, and 'executor' for the rest."
        )
    list(references({key: value for key, value in content.items() if key != "description"}))
    return {**content, "defaults": [*defaults, "_self_"]} if defaults and "_self_" not in defaults else dict(content)


def _without_suffix(name: str) -> str:
    return re.sub(r"\.ya?ml$", "", name)


def _builtin_names(group: str) -> Sequence[str]:
    """The names in a group that `use` knows, plugins included."""
    known: dict[str, Any] = {"population": population_names, "method": method_names, "executor": EXECUTORS.keys}
    return list(known[group]()) if group in known else []


def _packaged_names(group: str) -> list[str]:
    return [*_builtin_names(group), *shipped(group or "study")]


@contextmanager
def plain_errors(context: str) -> Iterator[None]:
    try:
        yield
    except (OmegaConfBaseException, yaml.YAMLError) as error:
        key = f" (at '{error.full_key}')" if getattr(error, "full_key", None) else ""  # type: ignore[union-attr]
        raise InputError(f"{context}: {str(error).splitlines()[0]}{key}.") from None
    except RecursionError:  # OmegaConf parses each ${...} as it stores the text, before that can be checked
        raise InputError(f"{context}: a ${{...}} is nested too deeply.") from None


def plain(tree: Any, **options: bool) -> Any:
    return OmegaConf.to_container(tree, **options)  # type: ignore[arg-type]
