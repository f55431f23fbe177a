"""Runs the same studies on every core and on the GPU, checks that they agree, and prints fits an hour for each.

    python benchmarks/gpu.py [WORD ...] [--share 0.1] [--batch 256] [--device cpu]

Words pick cases. `--device cpu` runs the GPU's batched path on the processor. The rates come from the fits' own
`seconds`, which leave out compilation, and the whole run's time is printed beside them.
"""

import argparse
import tempfile
import time

import numpy as np
import pandas as pd

import simstudy
from simstudy.study.execution.hardware import granted_cores

CFA = {"use": "cfa", "factors": 3, "items": 5, "cross_loadings": 3}
MIMIC = {"use": "mimic", "predictors": 40, "nonzero": 12}
# name -> population, n, analysis
MODELS = {"cfa": (CFA, 300, {}), "mimic": (MIMIC, 200, {})}
MODELS["ordinal"] = (CFA | {"likert": {"categories": 5}}, 300, {"ordered": True})
REPLICATIONS = {"lasso": 1024, "horseshoe": 256}


def run(model: str, method: str, replications: int, *executor: str) -> tuple[tuple[pd.DataFrame, pd.DataFrame], float]:
    population, n, analysis = MODELS[model]
    study = {"seed": 1, "replications": replications, "conditions": {"n": [n]}, "population": population}
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        results = simstudy.run(
            study | {"analysis": analysis, "methods": {method: {}}}, list(executor), out=folder, progress=False
        )
        return (results.fits, results.estimates), time.perf_counter() - began


def compare(model: str, method: str, replications: int, device: str, batch: int) -> None:
    (fits, estimates), seconds = run(model, method, replications)
    (batched, others), taken = run(
        model, method, replications, f"executor.device={device}", f"executor.batch={batch}", "executor.jobs=1"
    )
    rates = granted_cores() * 3600 / fits["seconds"].mean(), 3600 / batched["seconds"].mean()
    print(
        f"{model}, {method}, {replications} fits, an hour: {granted_cores()} cores {rates[0]:,.0f} ({seconds:.0f} s), "
        f"batches on the {device} {rates[1]:,.0f} ({taken:.0f} s), ratio {rates[1] / rates[0]:.2f}"
    )
    print(f"  ok: {(fits['status'] == 'ok').sum()} and {(batched['status'] == 'ok').sum()}", end="; ")
    both = estimates.merge(others, on=["replication", "parameter"]).merge(fits, on="replication")
    gaps = both["estimate_x"] - both["estimate_y"]
    if "ess_bulk" in fits:
        # The smallest ESS overstates most parameters' Monte Carlo error, so this is at most about 1.
        spread = np.sqrt(np.mean(gaps**2 / (2 * both["se_x"] ** 2 / both["ess_bulk"])))
        print(f"the means differ by {spread:.2f} Monte Carlo errors (root mean square)", flush=True)
        assert spread < 1.5
    else:
        print(f"the estimates differ by at most {gaps.abs().max():.0e}", flush=True)
        assert gaps.abs().max() < 1e-5


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--share", type=float, default=1.0, help="of the replications")
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--device", choices=["gpu", "cpu"], default="gpu")
    options = parser.parse_args()
    for model in MODELS:
        for method, count in REPLICATIONS.items():
            if all(word in (model, method) for word in options.words):
                compare(model, method, max(2, round(count * options.share)), options.device, options.batch)
