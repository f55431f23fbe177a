"""The cores and GPUs that this process may use, and the one that each worker gets."""

import os
import random
import subprocess
from typing import NamedTuple

import joblib
import psutil

from simstudy.errors import InputError
from simstudy.study.spec.config import Local

_GRANTS = ("SLURM_CPUS_PER_TASK", "NSLOTS", "NCPUS", "PBS_NUM_PPN", "LSB_DJOB_NUMPROC")
_THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


class Placement(NamedTuple):
    """The core or the GPU on which one worker runs. With neither, the operating system chooses."""

    core: int | None = None
    gpu: str | None = None

    @property
    def environment(self) -> dict[str, str]:
        """The environment variables that hold a worker to one thread and to its device."""
        device = {"JAX_PLATFORMS": "cpu"}
        if self.gpu is not None:
            device = {"JAX_PLATFORMS": "cuda,cpu", "CUDA_VISIBLE_DEVICES": self.gpu}
        return dict.fromkeys(_THREADS, "1") | device


def granted_cores() -> int:
    """The number of usable cores: the least that the affinity mask, a container's quota and a scheduler allow."""
    grants = [int(value) for name in _GRANTS if (value := os.environ.get(name, "")).isdecimal()]
    return max(1, min([joblib.cpu_count(), *grants]))


def find_placements(settings: Local) -> list[Placement]:
    """A placement for each worker: one for each GPU or granted core, and at most `settings.jobs`."""
    if settings.device == "gpu":
        return [Placement(gpu=gpu) for gpu in _gpus()][: settings.jobs]
    count = min(settings.jobs or granted_cores(), granted_cores())
    if not hasattr(os, "sched_getaffinity"):
        return [Placement()] * count
    cores = sorted(os.sched_getaffinity(0))
    if count < len(cores):  # other runs may share this machine, and must not all take its first cores
        load = dict(enumerate(psutil.cpu_percent(0.1, percpu=True)))
        cores.sort(key=lambda core: (load.get(core, 0) > 50, random.SystemRandom().random()))
    return [Placement(core) for core in cores[:count]]


def _gpus() -> list[str]:
    try:
        command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        found = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    except OSError, subprocess.CalledProcessError:
        found = []
    if found and (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        found = [name.strip() for name in visible.split(",") if name.strip() not in ("", "-1")]
    if not found:
        raise InputError("executor.device is gpu, but no NVIDIA GPU is visible here. Use executor.device=cpu.")
    return found
