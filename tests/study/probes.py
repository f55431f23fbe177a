"""A plugin of cheap NumPy methods, for testing the runner where JAX would add nothing."""

import os
import signal
import sys
import time
import zlib
from pathlib import Path

import numpy as np
import psutil

from simstudy import Fit, Method, register


@register("ols")
class LeastSquares(Method):
    """The slopes of one outcome, divided by 1 + shrink. The diagnostics identify the sample and the process."""

    shrink: float = 0.0
    pause: float = 0.0

    def fit(self, sample, seed):
        time.sleep(self.pause)
        model, covariance = sample.model, sample.covariances[0]
        slopes = np.linalg.solve(covariance[:-1, :-1], covariance[:-1, -1]) / (1 + self.shrink)
        values = {f"{model.columns[-1]}~{name}": slope for name, slope in zip(model.predictors, slopes, strict=True)}
        estimate = np.array([values.get(p.name, 1.0) for p in model.parameters])
        diagnostics = {"checksum": zlib.crc32(sample.groups[0].tobytes()), "given_seed": seed, "pid": os.getpid()}
        columns = {"estimate": estimate, "standardized": estimate}
        return Fit(method=self, sample=sample, parameters=model.parameters, columns=columns, diagnostics=diagnostics)


@register("faulty")
class Faulty(LeastSquares):
    """Misbehaves on the samples with these seeds. With `marker`, only until that file exists."""

    fault: str = "raise"
    seeds: tuple[int, ...] = ()
    marker: str = ""

    def fit(self, sample, seed):
        fit = super().fit(sample, seed)
        if seed not in self.seeds or (self.marker and Path(self.marker).exists()):
            return fit
        if self.marker:
            Path(self.marker).touch()
        if self.fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        elif self.fault == "hang":
            time.sleep(3600)
        elif self.fault == "exit":
            sys.exit(3)
        elif self.fault == "short":
            fit.columns["estimate"] = fit.columns["estimate"][1:]
            return fit
        elif self.fault == "mutate":
            sample.groups[0][:] = 0
        elif self.fault == "unidentified":
            return Fit.failed(self, sample, "unidentified", "No unique solution.")
        raise ZeroDivisionError("[bold]as planned[/]")


ODD_VALUES = {"list": [1.0], "array": np.ones(2), "none": None, "complex": 1j, "huge": 10**400, "text": "high"}


@register("reporting")
class Reporting(LeastSquares):
    """Adds statistics of every type. On the samples with these seeds, `statistic` is the value named by `odd`."""

    statistic: str = "extra"
    odd: str = "text"
    seeds: tuple[int, ...] = ()

    def fit(self, sample, seed):
        fit, even = super().fit(sample, seed), seed % 2 == 0
        fit.diagnostics |= {
            "steps": 3,
            "ratio": np.float32(0.5),
            "scalar": np.array(2),
            "even": even,
            "numpy_even": np.bool_(even),
            "parity": "even" if even else np.str_("odd"),
            "undecodable": "a\udc80",
            "at_edge": even,
            "flag_or_number": True if seed in self.seeds else 2,
            self.statistic: ODD_VALUES[self.odd] if seed in self.seeds else 1.5,
        }
        return fit


HOARD = []


@register("watchful")
class Watchful(LeastSquares):
    """Reports on its worker, and leaks `leak_mb` in each fit."""

    leak_mb: int = 0

    def fit(self, sample, seed):
        HOARD.append(b"x" * (self.leak_mb << 20))
        fit, process = super().fit(sample, seed), psutil.Process()
        fit.diagnostics |= {
            "megabytes": process.memory_info().rss / 2**20,
            "threads": int(os.environ["OMP_NUM_THREADS"]),
        }
        if hasattr(os, "sched_getaffinity"):
            fit.diagnostics |= {"cores": len(os.sched_getaffinity(0)), "core": min(os.sched_getaffinity(0))}
        return fit
