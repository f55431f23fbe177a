"""Arguments and output that several commands share."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

import typer

lazy from simstudy.methods.display import aligned, column_widths, printable

StudyName = Annotated[str, typer.Argument(metavar="STUDY", help="A YAML file, or the name of a shipped study.")]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Changes to the study, such as conditions.n=100,200."),
]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="The folder of results. By default, runs/NAME.")]
Jobs = Annotated[int | None, typer.Option(min=1, help="Worker processes. By default, one for each granted core.")]
Plugins = Annotated[
    list[Path] | None,
    typer.Option(
        metavar="FILE", help="A Python or R file that registers methods, populations or measures. Repeatable."
    ),
]
Multirun = Annotated[
    bool, typer.Option("--multirun", "-m", help="Make a factor of each sweep, such as population=weak,strong.")
]


def print_table(rows: Iterable[Sequence[object]], left: int = 1) -> None:
    """Print rows in aligned columns, of which the first `left` are flush left."""
    texts = [[str(value) for value in row] for row in rows]
    widths = column_widths(texts)
    for row in texts:
        print(f"  {aligned(row, widths, left)}")


def say(text: str) -> None:
    """Print text, with each line made safe for a terminal."""
    print("\n".join(map(printable, text.split("\n"))))
