"""Writes tests/methods/bayesian/stan_posteriors.csv: Stan's means and 95% limits, with their Monte Carlo errors."""

from pathlib import Path

import pandas as pd
import stan_peer
from arviz_stats.base import array_stats
from cases import stored
from numpy import quantile

rows = []
for name in ("cfa", "mimic", "growth"):
    draws, _, _ = stan_peer.sample(stored(name), "horseshoe", accept=0.99, seed=1, draws=5000, chains=4)
    for parameter, values in draws.items():
        row = {"workload": name, "parameter": parameter, "estimate": values.mean()}
        row["estimate_mcse"] = float(array_stats.mcse(values, method="mean"))
        for limit, probability in (("lower", 0.025), ("upper", 0.975)):
            row[limit] = quantile(values, probability)
            row[f"{limit}_mcse"] = float(array_stats.mcse(values, method="quantile", prob=probability))
        rows.append(row)
target = Path(__file__).parent.parent / "tests" / "methods" / "bayesian" / "stan_posteriors.csv"
pd.DataFrame(rows).to_csv(target, index=False, float_format="%.7g")
