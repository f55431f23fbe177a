"""Time and memory of `simstudy summarize` on large stores: python benchmarks/summarize_large.py [MILLIONS ...]

The store is real, and its estimates are random numbers: 4 sample sizes, 5 methods and 50 parameters, with as many
replications as make up the rows. Each size is summarized in a new process, which loads the store, prints the table,
and writes every measure for every set and parameter. The target is ten million rows in 30 s and 2 GB.
"""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

PARAMETERS, SIZES, METHODS, CHUNK = 50, [100, 200, 400, 800], 5, 1000


def study_file(replications: int) -> dict:
    predictors = [f"x{j}" for j in range(1, PARAMETERS)]
    weights = [0.5, 0.3, 0.2] * 3 + [0] * (len(predictors) - 9)
    paths = " + ".join(f"{weight}*{name}" for weight, name in zip(weights, predictors, strict=True))
    return {
        "seed": 1,
        "replications": replications,
        "conditions": {"n": SIZES},
        "population": {"model": f"y ~ {paths}\ny ~~ 1*y\n" + "\n".join(f"{x} ~~ 1*{x}" for x in predictors)},
        "analysis": {"model": f"y ~ {' + '.join(predictors)}", "penalize": ["regressions"]},
        "methods": {f"method_{m}": {"use": "ml"} for m in range(METHODS)},
    }


def write_store(folder: str, rows: int) -> None:
    import numpy as np

    from simstudy.study.runner import open_study
    from simstudy.study.spec.planning import factor_kinds, make_manifest
    from simstudy.study.store.chunks import FitRecord, ParameterRows, encode
    from simstudy.study.store.folder import Store

    replications = rows // (PARAMETERS * len(SIZES) * METHODS)
    study, store, rng = open_study(study_file(replications)), Store(folder), np.random.default_rng(1)
    store.register(make_manifest(study, dict.fromkeys(study.conditions, replications), []))
    for cell in study.cells:
        truth, levels = cell.analysis_model.truth, cell.condition.levels
        table = ParameterRows(cell.analysis_model.compile().parameters)
        truths = table.truths(truth.values, truth.standardized)
        assert len(table.kept) == len(table.parameters) == PARAMETERS
        for start in range(1, replications + 1, CHUNK):
            records = []
            for replication in range(start, min(start + CHUNK, replications + 1)):
                se = rng.uniform(0.9, 1.1, PARAMETERS) / np.sqrt(levels["n"])
                estimate = rng.normal(truths["truth"], se)
                columns = {"estimate": estimate, "se": se, "lower": estimate - 2 * se, "upper": estimate + 2 * se}
                columns |= {name: rng.random(PARAMETERS) for name in ("p_positive", "hdi_level", "inclusion")}
                fit = {"seconds": 1.0, "admissible": True, "discrepancy": rng.random(), "rows": table}
                columns |= truths | {"standardized": estimate}
                records.append(FitRecord(cell.key, cell.label, levels, replication, "ok", "", columns=columns, **fit))
            store.save("chunks", encode(records, factor_kinds(study)))


def measure(millions: float) -> None:
    with tempfile.TemporaryDirectory() as folder:
        with ProcessPoolExecutor(1) as pool:  # a child's peak memory starts from its parent's, so keep this one small
            pool.submit(write_store, folder, round(millions * 1e6)).result()
        start = time.perf_counter()
        command = [str(Path(sys.executable).with_name("simstudy")), "summarize", folder]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        if status:
            sys.exit("simstudy summarize failed.")
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
        wall, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
        print(f"{millions:5g} million rows: {wall:5.1f} s elapsed, {cpu:5.1f} s of CPU, {peak:.2f} GB at the peak")


if __name__ == "__main__":
    for size in map(float, sys.argv[1:] or (2.5, 5, 10)):
        measure(size)
