"""`simstudy run` and `simstudy merge`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from simstudy.cli.common import Jobs, Multirun, Out, Overrides, Plugins, StudyName, say
from simstudy.errors import InputError
lazy from simstudy.analysis.measures.registry import own_measures
lazy from simstudy.analysis.reports.caveats import caveats
lazy from simstudy.analysis.reports.console import print_summary
lazy from simstudy.errors import RunError
lazy from simstudy.study.execution.progress import ProgressReporter
lazy from simstudy.study.execution.stopping import raising_on_sigterm
lazy from simstudy.study.runner import Job, open_study
lazy from simstudy.study.spec.config import Shard
lazy from simstudy.study.store import folder as store
lazy from simstudy.study.store.reading import Reader

_RESUME = "What was saved is kept. To resume, run the same command again"


def run(
    study: StudyName,
    overrides: Overrides = None,
    out: Out = None,
    jobs: Jobs = None,
    shard: Annotated[str | None, typer.Option(metavar="I/N", help="Compute only part I of N, from 1 to N.")] = None,
    plugin: Plugins = None,
    multirun: Multirun = False,
) -> None:
    """Run, resume or extend a study, and print its summary."""
    checked = open_study(study, overrides or (), jobs, plugin or (), multirun)
    job = Job(checked, out, Shard.parse(shard), ProgressReporter(True))
    try:
        with raising_on_sigterm(KeyboardInterrupt()):  # a scheduler's request to stop is treated as Ctrl-C
            job.start()
    except KeyboardInterrupt:
        print(f"\nStopped. {_RESUME}:\n  simstudy {shlex.join(sys.argv[1:])}", file=sys.stderr)
        raise typer.Exit(130) from None
    except RunError as error:
        raise RunError(f"{error} {_RESUME}.") from None
    folder = shlex.quote(str(job.store.folder))
    if job.submits or job.shard.total > 1:
        say("\n".join([*job.notes, f"See how far the whole study is: simstudy status {folder}"]))
    else:
        _print_summary(job)
        words = folder + "".join(f" --plugin {shlex.quote(str(path))}" for path in plugin or () if own_measures())
        say(f"\nMore measures: simstudy summarize {words}\nFigures:       simstudy report {words}")


def _print_summary(job: Job) -> None:
    results = job.results()
    try:
        print_summary(results)
    except InputError as error:  # the run itself went well
        say("\n".join([f"There is no summary table. {error}", *caveats(results)]))
    if results.missing:
        say("The missing fits were planned by another run into this folder.")


def merge(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Folders with parts of one study.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder that gets them all. It may be one of them.")],
) -> None:
    """Combine shards that were run on machines with no shared disk."""
    copied, warnings = store.merge(folders, out)
    reader = Reader(store.Store.existing(out))
    totals = f"Copied {copied:,} chunks. {out} holds {len(reader.fits):,} fits, and {reader.missing:,} are missing."
    say("\n".join([*warnings, *reader.notes(), totals]))
