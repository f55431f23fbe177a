"""The runner at scale.

python benchmarks/scale.py store      # plan, resume and load a study of a million fits
python benchmarks/scale.py memory     # one worker's memory over 10,000 fits and 30 model shapes
python benchmarks/scale.py overhead   # what the runner adds to each fit
"""

import argparse
import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

import simstudy
from simstudy.study.execution.fitting import Fitter
from simstudy.study.runner import open_study
from simstudy.study.spec.planning import factor_kinds, make_manifest
from simstudy.study.store.chunks import VALUES, FitRecord, ParameterRows, encode
from simstudy.study.store.folder import Store

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "study"))
from study_support import PROBES, SIMSTUDY, STUDY

PREDICTORS = [f"x{j}" for j in range(1, 10)]
WIDE = [  # ten parameters for each fit
    f"population.model='y ~ ${{conditions.slope}}*x1 + {' + '.join(f'0*{x}' for x in PREDICTORS[1:])}'",
    f"analysis.model='y ~ {' + '.join(PREDICTORS)}'",
]


def timed(name, command):
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, code, usage = os.wait4(process.pid, 0)
    assert code == 0, command
    seconds = f"{time.perf_counter() - start:.1f} s ({usage.ru_utime + usage.ru_stime:.1f} s of processor time)"
    print(f"{name}: {seconds}, at most {usage.ru_maxrss / 2**10:,.0f} MB")


def store(folder, share, chunk_fits=500):
    """The chunks are filled with random numbers, and not by fitting."""
    replications = max(2, round(10_000 * share))
    chunk_fits = min(chunk_fits, replications)
    overrides = [*WIDE, "conditions.n=range(100,350,10)", f"replications={replications}"]
    study, rng = open_study(STUDY, overrides, plugins=[PROBES]), np.random.default_rng(1)
    target = Store(folder)
    target.register(make_manifest(study, dict.fromkeys(study.conditions, study.replications), []))
    for cell in study.cells:
        rows = ParameterRows(cell.analysis_model.compile().parameters)
        truths = rows.truths(*cell.analysis_model.truth[:2])
        blank = FitRecord(cell.key, cell.label, cell.condition.levels, 0, "ok", "", 0.1, 100, True, 0.1, rows=rows)
        for first in range(1, replications, chunk_fits):
            values = rng.normal(size=(chunk_fits, 5, len(rows.parameters)))
            columns = [dict(zip(VALUES, numbers, strict=False)) | truths for numbers in values]
            records = [blank._replace(replication=first + i, columns=columns[i]) for i in range(chunk_fits)]
            target.save("chunks", encode(records, factor_kinds(study)))
    sizes = [path.stat().st_size for path in folder.glob("chunks/*")]
    print(f"{(fits := len(study.cells) * replications):,} fits in {len(sizes):,} chunks, {sum(sizes) / 2**20:,.0f} MB")
    words = [STUDY, *overrides, "--plugin", PROBES, "--out", folder]
    timed("plan", [*SIMSTUDY, "plan", *words, "--no-trial"])
    timed("resume with 50 new fits", [*SIMSTUDY, "run", *words, f"replications={replications + 1}", "--shard", "1/2"])
    timed("status", [*SIMSTUDY, "status", folder])
    script = f"import simstudy; assert len(simstudy.load({str(folder)!r}).estimates) >= {10 * fits}"
    timed(f"load {10 * fits:,} estimates", [sys.executable, "-c", script])


def memory(folder, share):
    """Lasso and ML on regressions with 2 to 31 predictors."""
    sizes = range(2, 2 + max(1, round(30 * share)))
    study = {
        "replications": 167,
        "conditions": {"n": 200, "model": [f"y ~ {' + '.join(f'x{j}' for j in range(1, p + 1))}" for p in sizes]},
        "population": {"standardized": True, "model": f"y ~ {' + '.join(f'.1*x{j}' for j in range(1, 32))}"},
        "analysis": {"model": "${conditions.model}", "penalize": "regressions"},
        "methods": ["ml", "lasso"],
    }
    readings, finished = [], threading.Event()

    def watch():
        while not finished.wait(0.25):
            for child in psutil.Process().children():
                with suppress(psutil.Error):
                    if "popen_loky" in " ".join(child.cmdline()):
                        readings.append((child.pid, child.memory_info().rss / 2**20))

    threading.Thread(target=watch, daemon=True).start()
    fits = simstudy.run(study, out=folder, jobs=1).fits
    finished.set()
    pids, megabytes = np.array(readings).T
    print(f"{len(fits):,} fits ({(fits['status'] == 'ok').sum():,} ok), by {len(set(pids))} worker process(es)")
    print("peak MB in each tenth of the run:", *(f"{part.max():.0f}" for part in np.array_split(megabytes, 10)))


def overhead(folder, share):
    """Processor time for each fit, in a study of two methods with ten parameters."""
    study, replications = open_study(STUDY, WIDE, plugins=[PROBES]), range(1, 1 + max(1, round(2000 * share)))
    cells = next(iter(study.conditions.values()))
    fitter = Fitter(cells, lambda *_: None)
    fits = len(cells) * len(replications)
    marks = [time.process_time()]
    datasets = [fitter._draw(replication)[0] for replication in replications]
    marks.append(time.process_time())
    results = [(j, own, cell.method.fit(own.sample, 1)) for j, cell in enumerate(cells) for own in datasets]
    marks.append(time.process_time())
    records = [fitter._record(*result, 0.0) for result in results]
    marks.append(time.process_time())
    encode(records[:1], factor_kinds(study))  # imports
    marks.append(time.process_time())
    Store(folder).save("chunks", encode(records, factor_kinds(study)))
    marks.append(time.process_time())
    draw, _, record, _, save = 1e6 * np.diff(marks)
    print(f"drawing and checking a sample: {draw / len(replications):.0f} µs, shared by its methods")
    print(f"recording a fit: {record / fits:.0f} µs; encoding and saving it: {save / fits:.0f} µs")


if __name__ == "__main__":
    checks = {"store": store, "memory": memory, "overhead": overhead}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("check", choices=checks)
    parser.add_argument("--share", type=float, default=1.0, help="of the full size")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        checks[options.check](Path(root), options.share)
