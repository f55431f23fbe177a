"""`simstudy new` and `simstudy list`."""

import json
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from simstudy.cli.common import Plugins, print_table, say
from simstudy.errors import InputError, suggest
lazy from simstudy.io.files import read_text
lazy from simstudy.methods.registry import method_class, method_names
lazy from simstudy.populations.registry import population_class, population_names
lazy from simstudy.schema import field_defaults, field_names
lazy from simstudy.study.canonical import canonical, describe
lazy from simstudy.study.plugins.loading import load_plugins
lazy from simstudy.study.spec.composition import CONF, read_yaml, shipped
lazy from simstudy.study.spec.loader import find_study


def new(
    name: Annotated[str, typer.Argument(help="The study's name. The file is NAME.yaml.")],
    like: Annotated[str | None, typer.Option("--from", metavar="STUDY", help="Copy this shipped study.")] = None,
) -> None:
    """Write a commented study file to start from."""
    if not Path(name).name.strip():
        raise InputError("The study needs a name.")
    path = Path(name if name.endswith((".yaml", ".yml")) else f"{name}.yaml")
    text = (find_study(like) if like else CONF / "starter.yaml").read_bytes()
    try:
        with path.open("xb") as file:
            file.write(text)
    except FileExistsError:
        raise InputError(f"{path} already exists. Choose another name.") from None
    word = shlex.quote(str(path))
    say(f"Wrote {path}. Edit it, and then:\n  simstudy plan {word}\n  simstudy run {word}")


def list_all(
    name: Annotated[str | None, typer.Argument(help="One of them, whose settings to show.")] = None,
    plugin: Plugins = None,
) -> None:
    """Show the shipped studies, populations and methods, or the settings of one."""
    load_plugins(plugin or ())
    if name is not None:
        say(_settings(name).rstrip())
        return
    studies = {name: read_yaml(path).get("description", "") for name, path in shipped("study").items()}
    comments = {name: read_text(path).splitlines()[0] for name, path in shipped("population").items()}
    families = {name: comments.get(name, "from a plugin").removeprefix("# ") for name in population_names()}
    methods = {name: method_class(name).formula for name in method_names()}
    methods |= {name: describe(read_yaml(path)) for name, path in shipped("method").items() if name not in methods}
    sections = {
        "Studies (simstudy run NAME)": studies,
        "\nPopulation families (population: {use: NAME})": families,
        "\nMethods and presets (methods: {NAME: {}})": methods,
    }
    for title, rows in sections.items():
        say(title)
        print_table(rows.items(), left=2)
    say("\nFor the settings of one of these: simstudy list NAME")


def _settings(name: str) -> str:
    """The text of `simstudy list NAME`: a shipped file with its comments, or a class's settings and defaults."""
    files = shipped("method") | shipped("population") | shipped("study")
    if name in method_names():
        cls: Any = method_class(name)
    elif name in files:
        return read_text(files[name])
    elif name in population_names():
        cls = population_class(name)
    else:
        raise InputError(f"Nothing is called '{name}'. {suggest(name, [*files, *method_names(), *population_names()])}")
    is_method = name in method_names()
    names, usual = (
        (cls.setting_names(), cls.setting_defaults()) if is_method else (field_names(cls), field_defaults(cls))
    )
    lines = [f"{key}: {json.dumps(canonical(usual[key])) if key in usual else '???'}" for key in names]
    return "\n".join([f"# {getattr(cls, 'formula', name)}", *lines])
