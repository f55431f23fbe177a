"""Run a study: compare its plan with its folder, and compute what is missing."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from simstudy.analysis.results import Results
from simstudy.errors import InputError
from simstudy.study import precision
from simstudy.study.execution import slurm
from simstudy.study.execution.hardware import find_placements
from simstudy.study.execution.local import Pool
from simstudy.study.execution.progress import ProgressReporter
from simstudy.study.execution.schedule import count_fits, missing_work
from simstudy.study.execution.stopping import TERMINATED, raising_on_sigterm
from simstudy.study.plugins.loading import PluginFile, load_plugins, loaded_plugins, run_plugins
from simstudy.study.resuming import open_folder
from simstudy.study.spec.builder import build_study
from simstudy.study.spec.config import Shard, Slurm
from simstudy.study.spec.design import Condition, Study
from simstudy.study.spec.loader import StudySource, load_study
from simstudy.study.spec.planning import factor_kinds, make_manifest
from simstudy.study.store.reading import Reader

_REQUEUE_SECONDS = 3.0


def run(
    study: str | Path | Mapping[str, Any],
    overrides: Sequence[str] = (),
    out: str | Path | None = None,
    jobs: int | None = None,
    shard: str | None = None,
    plugins: Sequence[str | Path] = (),
    progress: bool = True,
    multirun: bool = False,
) -> Results:
    """Compute the fits that `out` lacks, and return everything that it holds.

    `study` is a YAML file, a shipped study's name, or a mapping. `out` defaults to runs/NAME, or for a mapping
    to a folder of its own in runs/. With the Slurm executor this returns once the jobs are submitted.
    With `multirun`, each override that sweeps a value or chooses a config group becomes a factor.
    """
    checked = open_study(study, overrides, jobs, plugins, multirun)
    job = Job(checked, out, Shard.parse(shard), ProgressReporter(progress))
    job.start()
    return job.results()


def open_study(
    study: str | Path | Mapping[str, Any],
    overrides: Sequence[str] = (),
    jobs: int | None = None,
    plugins: Sequence[str | Path] = (),
    multirun: bool = False,
) -> Study:
    """Load the plugins and the study, apply the overrides, and return the checked design."""
    load_plugins([Path(path) for path in ([plugins] if isinstance(plugins, str | Path) else plugins)])
    source = load_study(study, overrides, multirun)
    if jobs is not None:
        source.config["executor"]["jobs"] = jobs
    return build_study(source)


class Job:
    """One run of a study, or of one shard of it, into a folder."""

    def __init__(self, study: Study, out: str | Path | None, shard: Shard, reporter: ProgressReporter) -> None:
        self.shard, self.reporter = shard, reporter
        self.study, self.store = open_folder(study, out)
        self.notes: list[str] = []
        precision.check(study)

    @property
    def submits(self) -> bool:
        return isinstance(self.study.executor, Slurm)

    def start(self) -> None:
        if isinstance(settings := self.study.executor, Slurm):
            self._submit(settings)
        else:
            self.compute()

    def results(self) -> Results:
        return Reader(self.store).results(self.notes)

    def compute(self) -> None:
        """Compute the missing fits on this machine: in one round, or in rounds until a target precision is met."""
        study, placements = self.study, find_placements(self.study.executor)
        if len(placements) < (study.executor.jobs or 0):
            self.reporter.say(f"Only {len(placements)} of the {study.executor.jobs} workers asked for can run here.")
        planned, finished = self._open(), self._finished()
        own, shard = precision.shard_conditions(study, self.shard)
        with Pool(study.executor, placements, self.store, factor_kinds(study, self.store.manifests())) as pool:
            while True:
                units = missing_work(study, {c: planned[c] for c in own}, finished, shard)
                if units:
                    self.reporter.say(f"{count_fits(units):,} fits to compute, into {self.store.folder}")
                    with self.reporter.bar(study.source.name, count_fits(units)) as advance:
                        pool.run(units, advance)
                if not (
                    more := precision.further_replications(study, {c: planned[c] for c in own}, self.store, self.notes)
                ):
                    break
                planned, finished = planned | more, self.store.finished()
                self._register(planned)
        if not pool.saved:
            self.reporter.say(f"Nothing to compute: {self.store.folder} already holds these fits.")

    def _open(self) -> dict[Condition, int]:
        """Register the first round's plan in the folder, and return its replications for each condition.

        A folder that holds a different study is refused before anything in it is touched.
        """
        planned = precision.initial_replications(self.study, self.store.manifests())
        self.store.check([make_manifest(self.study, planned, self.store.manifests())])
        self.notes += self.store.tidy()
        for note in self.notes:
            self.reporter.say(note)
        self._register(planned)
        return planned

    def _finished(self) -> dict[str, np.ndarray]:
        """The replications that need no computing, by cell key. With `retry_errors`, errors do not count."""
        if not self.study.executor.retry_errors:
            return self.store.finished()
        reader = Reader(self.store)
        kept = reader.fits["replication"][reader.fits["status"] != "error"]
        return {cell: rows.to_numpy() for cell, rows in kept.groupby(reader.cells, observed=True)}

    def _register(self, planned: Mapping[Condition, int]) -> None:
        self.store.register(make_manifest(self.study, planned, self.store.manifests()))

    def _submit(self, settings: Slurm) -> None:
        if self.shard.total > 1:
            raise InputError("The Slurm executor makes its own shards. Leave out --shard, or use executor=local.")
        slurm.require_slurm(self.study)
        planned, finished = self._open(), self._finished()
        total = min(settings.shards, len(planned) if self.study.precision else self.study.replications)
        shards = [Shard(number, total) for number in range(1, total + 1)]
        if not self.study.precision:
            shards = [shard for shard in shards if missing_work(self.study, planned, finished, shard)]
        if not shards:
            self.reporter.say(f"Nothing to submit: {self.store.folder} already holds these fits.")
            return
        folder = self.store.folder.resolve()
        tasks = [ShardTask(self.study.source, loaded_plugins(), folder, shard) for shard in shards]
        array = slurm.submit(tasks, settings, self.study.source.name, folder / "slurm")
        self.reporter.say(f"Submitted {len(tasks)} shards as Slurm job {array}. Their logs go to {folder / 'slurm'}.")


@dataclass(frozen=True)
class ShardTask:
    """The callable that a Slurm job runs. It checks the study again, against the code that is installed by then."""

    source: StudySource
    plugins: tuple[PluginFile, ...]
    folder: Path
    shard: Shard

    def __call__(self) -> None:
        run_plugins(self.plugins)
        with raising_on_sigterm(stop := SystemExit(TERMINATED)):
            try:
                Job(build_study(self.source), self.folder, self.shard, ProgressReporter(True)).compute()
            except SystemExit as error:
                if error is stop:  # a preempted job also gets the signal on which submitit requeues it
                    time.sleep(_REQUEUE_SECONDS)
                raise

    def checkpoint(self) -> Any:
        """The task for submitit to requeue, which is this one unchanged, since the folder holds all the state."""
        return slurm.resubmission(self)
