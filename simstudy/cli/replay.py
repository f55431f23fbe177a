"""`simstudy replay`: one stored fit, computed again in full."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer
lazy import pandas as pd

from simstudy.cli.common import Plugins, say
from simstudy.cli.report import Folder
from simstudy.errors import InputError
lazy from simstudy.analysis.reports.export import to_csv
lazy from simstudy.analysis.reports.output import Output
lazy from simstudy.methods.base import Fit
lazy from simstudy.study.replay import Replay
lazy from simstudy.study.spec.overrides import parse_settings

_TABLES = ("estimates.csv", "path.csv", "draws.csv")


def replay(
    folder: Folder,
    replication: Annotated[int, typer.Option(min=1, help="Counted from 1.")],
    method: Annotated[str, typer.Option(help="The method's label in the study.")],
    condition: Annotated[
        list[str] | None, typer.Option(metavar="FACTOR=LEVEL", help="Enough factors to pick one condition. Repeatable.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Write the sample, and the fit in full.")] = None,
    plugin: Plugins = None,
) -> None:
    """Rebuild one sample and fit it again, in full. A method's exception is not caught."""
    # One option may hold several factors, as `status` prints them: n=100, cross=0.2
    words = [word.strip() for text in condition or () for word in re.split(r",\s*(?=\w+=)(?![^(]*\))", text)]
    replayed = Replay.find(folder, dict(map(_level, words)), replication, method, plugin or ())
    output = None if out is None else Output(out, ["sample.csv", *_TABLES])
    if output:
        output.write("sample.csv", to_csv(replayed.data()))  # first, in case the method raises
        output.remove_stale(*_TABLES)
    fit = replayed.fit()
    print(fit)
    say(f"\n{_comparison(fit, replayed.stored())}")
    if output:
        draws = None if fit.draws is None else fit.draws.to_series().unstack("parameter", sort=False).reset_index()
        for name, table in zip(_TABLES, (fit.estimates, fit.path, draws), strict=True):
            if table is not None:
                output.write(name, to_csv(table))
        say(f"Wrote {', '.join(output.written)} in {out}")


def _level(word: str) -> tuple[str, Any]:
    """A factor and its level. A level's name in the tables, such as that of a draw, need not be in Hydra's grammar."""
    name, sign, text = word.partition("=")
    try:
        return parse_settings([word]).popitem()
    except InputError:
        if not sign:
            raise
        return name, text


def _comparison(fit: Fit, stored: pd.DataFrame | None) -> str:
    """A sentence or two on how the replayed fit compares with the stored one."""
    if stored is None:
        return "The study has not stored this fit."
    both = stored.merge(fit.estimates, on=["parameter", "group"])
    text = f"The stored fit has the status {stored['status'].iloc[0]}."
    if both.empty:
        return f"{text} {stored['message'].iloc[0]}".strip()
    difference = (both["estimate_x"] - both["estimate_y"]).abs().max()
    return f"{text} Its estimates differ from these by at most {difference:.1g}."
