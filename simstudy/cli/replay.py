"""`simstudy replay`."""

import re
from pathlib import Path
from typing import Annotated

import typer
lazy import pandas as pd

from simstudy.cli.common import Plugins, say
from simstudy.cli.report import Folder
lazy from simstudy.analysis.export import write_csv
lazy from simstudy.methods.base import Fit
lazy from simstudy.study.loader import parse_settings
lazy from simstudy.study.replay import Replay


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
    words = [word.strip() for text in condition or () for word in re.split(r",\s*(?=\w+=)", text)]
    again = Replay.find(folder, parse_settings(words), replication, method, plugin or ())
    if out:
        out.mkdir(parents=True, exist_ok=True)
        write_csv(again.data(), out / "sample.csv")  # first, in case the method raises
    fit = again.fit()
    print(fit)
    say(f"\n{_comparison(fit, again.stored())}")
    if out:
        draws = None if fit.draws is None else fit.draws.to_series().unstack("parameter", sort=False).reset_index()
        written = ["sample.csv"]
        for name, table in {"estimates.csv": fit.estimates, "path.csv": fit.path, "draws.csv": draws}.items():
            (out / name).unlink(missing_ok=True)  # an earlier replay's must not pass for this one's
            if table is not None:
                write_csv(table, out / name)
                written.append(name)
        say(f"Wrote {', '.join(written)} in {out}")


def _comparison(fit: Fit, stored: pd.DataFrame | None) -> str:
    if stored is None:
        return "The study has not stored this fit."
    both = stored.merge(fit.estimates, on=["parameter", "group"])
    text = f"The stored fit has the status {stored['status'].iloc[0]}."
    if both.empty:
        return f"{text} {stored['message'].iloc[0]}".strip()
    gap = (both["estimate_x"] - both["estimate_y"]).abs().max()
    return f"{text} Its estimates differ from these by at most {gap:.1g}."
