"""What a study's further parts cost, on one core: python benchmarks/study_costs.py [PART ...] [--share SHARE]

statistics  what the fit indices add to a study of ML and the lasso, alone and with the discrepancy, prediction error
            and congruence
r           our overhead for each fit of an R method, which here returns stored estimates at once
draws       building each replication's population and true values where a condition is drawn
effects     `design_effects` on a million fits of ten parameters, in a new process that also loads them
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

os.environ.update(OPENBLAS_NUM_THREADS="1")

POPULATIONS = {
    "regression, 8 predictors": {"use": "regression", "predictors": 8},
    "mimic": {"use": "mimic"},
    "cfa, 15 items": {"use": "cfa", "factors": 3, "items": 5},
    "growth": {"use": "growth"},
    "invariance": {"use": "invariance"},
    "mimic, 40 predictors": {"use": "mimic", "predictors": 40},
}
STORED = 'simstudy_method("stored", function(data, model, penalized, ...) table)\ntable <- read.csv("table.csv")\n'


def fitter(population, methods, plugins=()):
    from simstudy.study.execution.fitting import Fitter
    from simstudy.study.runner import open_study

    study = {"replications": 1, "conditions": {"n": 300}, "population": population, "methods": methods}
    found = Fitter(open_study(study, plugins=plugins).cells, lambda *_: None)
    list(found.run([1]))  # compiles
    return found


def elapsed(work, count):
    """Milliseconds for each replication, as a worker computes them: 16 at a time."""
    start = time.perf_counter()
    records = [record for first in range(1, count, 16) for record in work.run(range(first, min(first + 16, count + 1)))]
    assert not [record.message for record in records if record.status == "error"]
    return 1000 * (time.perf_counter() - start) / len({record.replication for record in records})


def statistics(_, share):
    from simstudy.study.execution import scoring

    everything, indices = scoring.Scorer.statistics, scoring.stored_measures
    versions = [(lambda *_: {}, indices), (everything, lambda _: {}), (everything, indices)]
    for name, population in list(POPULATIONS.items())[: max(1, round(6 * share))]:
        work, times = fitter(population, ["ml", "lasso"]), []
        for _ in range(max(1, round(40 * share))):  # in turn, since the machine's speed drifts
            for scoring.Scorer.statistics, scoring.stored_measures in versions:
                times.append(elapsed(work, 16))
        added = [median(b / a - 1 for a, b in zip(times[j::3], times[2::3], strict=True)) for j in (1, 0)]
        print(f"{name}: {median(times[2::3]):.1f} ms. The indices add {added[0]:.1%}, and all {added[1]:.1%}")


def r(folder, share):
    from simstudy.populations.registry import build_population
    from simstudy.sem.model.compiled import compile_model
    from simstudy.sem.syntax.options import Analysis

    for name, block in list(POPULATIONS.items())[: max(1, round(6 * share))]:
        population = build_population(block)
        truth = population.truth(compile_model(Analysis(**population.analysis), population.groups)).values
        rows = [f"{parameter},{group or 0},{value},0.1" for (parameter, group), value in truth.items()]
        (folder / "table.csv").write_text("\n".join(["parameter,group,estimate,se", *rows, ""]))
        (folder / "stored.R").write_text(f"# {name}\n{STORED}")
        work = fitter(block, ["stored"], [folder / "stored.R"])
        records = list(work.run(range(1, 3 + round(300 * share))))
        own = 1000 * sum(record.seconds for record in records) / len(records)
        whole = elapsed(work, max(2, round(300 * share)))
        print(f"{name}: {own:.1f} ms to R and back, and {whole:.1f} ms with drawing and scoring the sample")


def draws(_, share):
    sizes = {"draw": "uniform", "low": 0.2, "high": 0.5, "count": 3, "among": 8}
    fixed, drawn = (fitter({"use": "mimic", "weights": own}, ["ml"]) for own in ([0.2, 0.5, 0.8], sizes))
    count = max(2, round(300 * share))
    print(f"ML on mimic: {elapsed(fixed, count):.1f} ms a replication, and {elapsed(drawn, count):.1f} ms when drawn")


def write_store(folder, replications):
    """Random estimates of ten methods in 100 conditions."""
    import numpy as np

    from simstudy.study.runner import open_study
    from simstudy.study.spec.planning import factor_kinds, make_manifest
    from simstudy.study.store.chunks import FIT_INDICES, FitRecord, ParameterRows, encode
    from simstudy.study.store.folder import Store

    conditions = {"n": [50, 100, 200, 400, 800], "size": [0.1, 0.2, 0.3, 0.4, 0.5], "overlap": [0, 0.2, 0.4, 0.6]}
    population = {"use": "regression", "predictors": 9, "weights": "${conditions.size}"}
    population |= {"correlation": "${conditions.overlap}"}
    file = {"replications": replications, "conditions": conditions, "population": population}
    study = open_study(file | {"methods": {f"method_{m}": {"use": "ml"} for m in range(10)}})
    store, rng = Store(folder), np.random.default_rng(1)
    store.register(make_manifest(study, dict.fromkeys(study.conditions, replications), []))
    for condition, cells in study.conditions.items():
        rows, records = ParameterRows(cells[0].analysis_model.compile().parameters), []
        truths, se = rows.truths(*cells[0].analysis_model.truth[:2]), np.full(10, condition.levels["n"] ** -0.5)
        for cell in cells:
            for number, estimate in enumerate(rng.normal(truths["truth"], se, (replications, 10)), 1):
                columns = truths | dict.fromkeys(("estimate", "lower", "upper", "standardized"), estimate) | {"se": se}
                fit = {"diagnostics": dict.fromkeys(FIT_INDICES, estimate[0]), "rows": rows, "columns": columns}
                records.append(FitRecord(cell.key, cell.label, condition.levels, number, "ok", "", **fit))
        store.save("chunks", encode(records, factor_kinds(study)))


def effects(folder, share):
    with ProcessPoolExecutor(1) as pool:  # a child's peak memory starts from its parent's, so keep this one small
        pool.submit(write_store, folder, max(3, round(1000 * share))).result()
    script = f"""
import time, simstudy
start = time.perf_counter(); results = simstudy.load({str(folder)!r}); loaded = time.perf_counter()
results.design_effects(["rmse"])
print(f"{{len(results.fits):,}} fits: {{loaded - start:.1f}} s to load,", end=" ")
print(f"{{time.perf_counter() - loaded:.1f}} s for design_effects")
"""
    _, status, usage = os.wait4(subprocess.Popen([sys.executable, "-c", script]).pid, 0)
    assert not status
    print(f"{usage.ru_maxrss * (1 if sys.platform == 'darwin' else 1024) / 1e9:.2f} GB at the peak")


if __name__ == "__main__":
    parts = {"effects": effects, "statistics": statistics, "r": r, "draws": draws}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", choices=parts)
    parser.add_argument("--share", type=float, default=1.0, help="of the full size")
    options = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    for part in [part for part in parts if part in options.parts or not options.parts]:
        with tempfile.TemporaryDirectory() as root:
            parts[part](Path(root), options.share)
