"""Submit shards as a Slurm job array."""

import math
import re
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

lazy import submitit
lazy from submitit.helpers import DelayedSubmission

from simstudy.errors import InputError, RunError
from simstudy.study.spec.config import Slurm
from simstudy.study.spec.design import Study


def require_slurm(study: Study) -> None:
    """Refuse a study if Slurm is absent, or if its jobs could not import a method, population or statistic."""
    if not (shutil.which("sbatch") and shutil.which("srun")):
        raise InputError("executor=slurm needs Slurm's sbatch and srun, and they are not on the PATH.")
    for cell in study.cells:
        statistics: list[Any] = [statistic.function for statistic in cell.condition.statistics]
        for own in (type(cell.method), type(cell.condition.scenario.population), *statistics):
            if own.__module__ == "__main__":
                raise InputError(f"Slurm jobs cannot import {own.__name__} from a script. Move it to a plugin file.")


def submit(tasks: Sequence[Callable[[], None]], settings: Slurm, name: str, logs: Path) -> str:
    """Submit the tasks as one job array, and return its job number."""
    executor = submitit.SlurmExecutor(logs, max_num_timeout=settings.requeues)
    executor.update_parameters(
        job_name=re.sub(r"[^\w.-]", "_", name),
        time=settings.minutes,
        cpus_per_task=settings.cpus,
        gpus_per_node=settings.gpus or None,
        mem=settings.memory_gb and f"{math.ceil(1024 * settings.memory_gb)}M",
        partition=settings.partition,
        account=settings.account,
        qos=settings.qos,
        constraint=settings.constraint,
        array_parallelism=settings.max_running or len(tasks),
        ntasks_per_node=1,
        srun_args=[f"--cpus-per-task={settings.cpus}"],  # some versions of srun do not inherit it
        additional_parameters={"requeue": True},
        stderr_to_stdout=True,
    )
    try:
        jobs = executor.submit_array(tasks)
    except submitit.core.utils.FailedJobError as error:
        raise RunError(f"Slurm refused the jobs: {str(error).strip()}") from None
    return jobs[0].job_id.split("_")[0]


def resubmission(task: Callable[[], None]) -> Any:
    return DelayedSubmission(task)
