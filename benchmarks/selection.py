"""How well the lasso's default BIC selects, with skewed ordinal items and with continuous ones.

python benchmarks/selection.py [SAMPLES [N ...]]
"""

import sys

import numpy as np

import simstudy
from simstudy.populations.registry import build_population

POPULATIONS = {
    "3 of 30 cross-loadings": {"use": "cfa", "factors": 3, "items": 5, "cross_loadings": 3},
    "2 of 45 residual covariances": {"use": "cfa", "items": 5, "cross_loadings": None, "residual_covariances": 2},
    "3 of 10 predictors": {"use": "mimic", "predictors": 10},
}


def rates(block: dict, n: int, samples: int) -> str:
    """The shares of the true effects and of the true zeros that are selected."""
    population = build_population(block)
    options = population.analysis | {"ordered": "likert" in block, "method": "lasso"}
    fits = [simstudy.fit(data=simstudy.simulate(block, n, seed), **options) for seed in range(samples)]
    found = []
    for fit in fits:
        rows, truth = fit.estimates.query("penalized"), population.truth(fit.model).values
        is_real = np.array([truth[name, ""] != 0 for name in rows["parameter"]])
        found.append([(rows["estimate"][part] != 0).mean() for part in (is_real, ~is_real)])
    return "{:.2f}, {:.3f}".format(*np.mean(found, axis=0))


if __name__ == "__main__":
    count, *sizes = map(int, sys.argv[1:] or [100])
    for name, block in POPULATIONS.items():
        for kind, likert in (("ordinal", {"likert": {"thresholds": [0.4, 1.2]}}), ("continuous", {})):
            cells = [rates(block | likert, n, count) for n in sizes or (200, 1000, 5000)]
            print(f"| {name}, {kind} | {' | '.join(cells)} |", flush=True)
