"""JAX's settings for this package. Every module that traces code imports `jax` and `jnp` from here."""

import getpass
import os
import stat
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import xla_metadata_call

from simstudy.numerics import batching

__all__ = ["TRACES", "as_one_kernel", "batching", "compiled", "jax", "jnp", "map_rows"]

TRACES: Counter[str] = Counter()
"""How often each compiled function has been traced in this process."""


class Program:
    """A compiled entry point, whose first `static` arguments say which program it is."""

    def __init__(self, function: Callable[..., Any], static: int, one_loop: bool) -> None:
        @wraps(function)
        def counted(*arguments: Any) -> Any:
            TRACES[function.__name__] += 1
            return function(*arguments)

        # LLVM's expensive passes add a third to the compilation, and nothing to the speed.
        options: dict[str, Any] = {"xla_llvm_disable_expensive_passes": True}
        if one_loop:  # handing an operation to the YNNPACK library, or to several threads, would split the loop
            options["xla_cpu_experimental_ynn_fusion_type"] = ""
            options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
            options["xla_backend_optimization_level"] = 1  # the loop runs as fast as at level 3, and compiles sooner
        self.static = static
        self.single = jax.jit(counted, static_argnums=range(static), compiler_options=options)
        self.batched = jax.jit(batching.over_lanes(counted), static_argnums=0, compiler_options=options)

    def __call__(self, *arguments: Any) -> Any:
        if batching.in_batch():
            return batching.join(batching.Call(self.batched, arguments[: self.static], arguments[self.static :]))
        return self.single(*arguments)


def compiled(static: int, one_loop: bool = False) -> Callable[[Callable[..., Any]], Program]:
    return lambda function: Program(function, static, one_loop)


def as_one_kernel[F: Callable[..., Any]](function: F) -> F:
    """The function, marked for XLA to compile into one piece of machine code, its loops included.

    On a CPU, XLA otherwise dispatches a loop's operations one by one, which makes a NUTS step about twice as slow.
    It ignores the mark if the function sorts or calls a library such as LAPACK, which `linalg` helps to avoid.
    """
    if jax.default_backend() != "cpu":
        return function
    return xla_metadata_call(function, xla_cpu_small_call=True, inlineable=False)


def map_rows(function: Callable[..., Any], *arguments: Any) -> Any:
    """`jax.lax.map` over the arguments' first axis, without a loop if that has only one row."""
    if len(jax.tree.leaves(arguments)[0]) > 1:
        return jax.lax.map(lambda row: function(*row), arguments)
    return jax.tree.map(lambda array: array[None], function(*jax.tree.map(lambda array: array[0], arguments)))


def _private_cache() -> Path | None:
    """A folder on this node that only this user can write to, since whoever writes compiled code can run it."""
    if not hasattr(os, "getuid"):
        return Path(tempfile.gettempdir()) / f"simstudy-{getpass.getuser()}"
    folder = Path(tempfile.gettempdir()) / f"simstudy-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    private = stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o077
    return folder if private else None


jax.config.update("jax_enable_x64", True)
if jax.config.values["jax_compilation_cache_dir"] is None and (_cache := _private_cache()):
    jax.config.update("jax_compilation_cache_dir", str(_cache))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    # JAX compiles again when an entry is damaged or half written.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
