"""Writes tests/methods/bayesian/stan_posteriors.csv: Stan's means and 95% limits, with their Monte Carlo errors.

Arguments name the workloads whose rows are renewed.
"""

import sys
from pathlib import Path

import pandas as pd
import stan_peer
from arviz_stats.base import array_stats
from cases import stored, stored_ordinal
from numpy import quantile

rows = []
names = sys.argv[1:] or ["cfa", "mimic", "growth", "five_categories"]
for name in names:
    workload, accept, count = (
        (stored_ordinal(name), 0.95, 1500) if name == "five_categories" else (stored(name), 0.99, 5000)
    )
    draws, _, _ = stan_peer.sample(workload, "horseshoe", accept=accept, seed=1, draws=count, chains=4)
    for parameter, values in draws.items():
        row = {"workload": name, "parameter": parameter, "estimate": values.mean()}
        row["estimate_mcse"] = float(array_stats.mcse(values, method="mean"))
        for limit, probability in (("lower", 0.025), ("upper", 0.975)):
            row[limit] = quantile(values, probability)
            row[f"{limit}_mcse"] = float(array_stats.mcse(values, method="quantile", prob=probability))
        rows.append(row)
target = Path(__file__).parent.parent / "tests" / "methods" / "bayesian" / "stan_posteriors.csv"
pd.concat([pd.read_csv(target).query("workload not in @names"), pd.DataFrame(rows)]).to_csv(
    target, index=False, float_format="%.7g"
)
