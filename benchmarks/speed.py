"""Times simstudy and its peers side by side on one core, and checks that their answers agree.

    python benchmarks/speed.py [ROW ...] [--workloads cfa mimic] [--priors horseshoe]

simstudy is timed through `simstudy.fit` and its commands, tables and diagnostics included. A first call, which
compiles, is reported apart. The peers are timed inside their own processes, without start-up, compilation or
diagnostics.
"""

import argparse
import os

os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", JAX_ENABLE_COMPILATION_CACHE="false")
CORES = os.sched_getaffinity(0)
os.sched_setaffinity(0, {max(CORES)})

import commands  # noqa: E402
import fits  # noqa: E402
from cases import PRIORS, ordinal_workloads, workloads  # noqa: E402

ROWS = ("ml", "path", "posterior", "missing", "study", "start", "workers")

if __name__ == "__main__":
    known = workloads() | ordinal_workloads()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", default=ROWS, metavar="|".join(ROWS))
    parser.add_argument("--workloads", nargs="+", choices=known, default=list(known))
    parser.add_argument("--priors", nargs="+", choices=PRIORS, default=PRIORS)
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"unknown rows: {', '.join(unknown)}")
    for workload in map(known.get, options.workloads):
        if "ml" in options.rows:
            fits.ml(workload)
        if "path" in options.rows:
            fits.path(workload)
        if workload.ordered:
            if "posterior" in options.rows and workload.family == "cfa":
                fits.posterior(workload, "horseshoe")
            continue
        for prior in options.priors if "posterior" in options.rows else ():
            fits.posterior(workload, prior)
        if "missing" in options.rows:
            fits.missing(workload)
        if "study" in options.rows:
            commands.study(workload)
        if "start" in options.rows:
            commands.first_fits(workload)
    if "start" in options.rows:
        commands.help_text()
    if "workers" in options.rows:
        commands.workers(known["mimic"], CORES)
