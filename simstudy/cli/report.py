"""`simstudy summarize` and `simstudy report`: tables and figures from stored results."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from simstudy.cli.common import Plugins
lazy from simstudy.analysis.reports.console import table_text
lazy from simstudy.analysis.reports.export import write_tables
lazy from simstudy.analysis.reports.output import EARLIER
lazy from simstudy.analysis.reports.study_report import write_report
lazy from simstudy.analysis.reports.tables import View, build_table
lazy from simstudy.study.plugins.loading import is_r_file, load_plugins
lazy from simstudy.study.store.reading import load

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The folder of a study's results.")]
Out = Annotated[Path | None, typer.Option(help="The folder to write to. By default, the study's.")]
Rules = Annotated[
    list[str] | None,
    typer.Option(help="A selection rule, such as nonzero, 'wald(0.01)', 'threshold(0.1)' or 'hdi(0.95)'. Repeatable."),
]
Common = Annotated[bool, typer.Option("--common", help="Use only the samples on which every method converged.")]
Admissible = Annotated[bool, typer.Option("--admissible", help="Leave out fits with improper estimates.")]


def summarize(
    folder: Folder,
    measure: Annotated[
        list[str] | None, typer.Option(help="A measure, such as rmse, fdr or 'share(pvalue < 0.05)'. Repeatable.")
    ] = None,
    target: Annotated[
        list[str] | None,
        typer.Option(help="A parameter, a selector, a set such as zero, or 'each(penalized)'. Repeatable."),
    ] = None,
    rule: Rules = None,
    versus: Annotated[str | None, typer.Option(metavar="METHOD", help="Show paired differences from it.")] = None,
    common: Common = False,
    admissible: Admissible = False,
    out: Out = None,
    plugin: Plugins = None,
) -> None:
    """Print a study's summary table, and write it as CSV, Markdown and LaTeX."""
    _load_measures(plugin)
    results = load(folder)
    view = View(measures=measure, targets=target, rules=rule, versus=versus, common=common, admissible=admissible)
    print(table_text(build_table(results, view)))
    with _naming_what_is_kept(folder):
        paths = write_tables(results, out or folder, view)
        print(f"\nWrote {', '.join(path.name for path in paths)} in {out or folder}")


def report(
    folder: Folder,
    measure: Annotated[list[str] | None, typer.Option(help="A further measure to show. Repeatable.")] = None,
    rule: Rules = None,
    versus: Annotated[
        str | None, typer.Option(metavar="METHOD", help="Take paired differences from it. By default, the first.")
    ] = None,
    common: Common = False,
    admissible: Admissible = False,
    out: Out = None,
    plugin: Plugins = None,
) -> None:
    """Write a study's report as one HTML file, and its figures as PDF and PNG."""
    _load_measures(plugin)
    results = load(folder)
    with _naming_what_is_kept(folder):
        path = write_report(
            results, out or folder, measures=measure, rules=rule, versus=versus, common=common, admissible=admissible
        )
        print(f"Wrote {path}, with its figures in {path.parent / 'figures'}")


def _load_measures(plugins: list[Path] | None) -> None:
    """Run the plugins that can register measures. Those in R cannot, so reading results never needs R."""
    load_plugins([path for path in plugins or () if not is_r_file(path)])


@contextmanager
def _naming_what_is_kept(folder: Path) -> Iterator[None]:
    before = set(folder.glob(f"{EARLIER}/**"))
    yield
    if set(folder.glob(f"{EARLIER}/**")) - before:
        print(f"The files that were there are now in {folder / EARLIER}, in case you had edited them.")
