"""The `simstudy` command."""

import atexit
import gc
import io
import sys
from importlib import metadata
from typing import Annotated

import typer

from simstudy.cli import catalog, fit, plan, replay, report, run, status
from simstudy.errors import InputError, RunError
lazy from simstudy.methods.display import printable

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"simstudy {metadata.version('simstudy')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Simulation studies of penalties and shrinkage priors in structural equation models.

    Start with `simstudy run quickstart`, or write your own study with `simstudy new NAME`.
    """


app.command("new")(catalog.new)
app.command("list")(catalog.list_all)
for _command in (plan.plan, run.run, status.status, report.summarize, report.report, replay.replay, run.merge, fit.fit):
    app.command()(_command)


def main() -> None:
    """Run the command. The exit code is 2 for bad input, 1 for a run that could not go on, and 130 after Ctrl-C."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a λ must not end a run whose log is not in UTF-8
    # Importing and tracing make millions of objects that stay. Searching them for cycles, also at exit, costs a second.
    gc.set_threshold(100_000, 50, 100)
    atexit.register(gc.freeze)
    try:
        app(prog_name="simstudy")
    except (InputError, RunError, OSError) as error:
        print("Error:", "\n".join(map(printable, str(error).split("\n"))), file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
