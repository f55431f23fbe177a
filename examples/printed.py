"""A published simulation's printed figures beside ours: python examples/printed.py RUN FOLDER

RUN is the folder of `simstudy run koch` or `simstudy run jacobucci2017`. Both papers used 200 replications and give no
errors, so theirs is taken to be ours scaled to 200, plus that of their rounding.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import simstudy

VARIANCES = [f"small_variance[variance={variance}]" for variance in (0.001, 0.01, 0.1)]
PENALTIES = ["ml", "lasso", "adaptive_lasso", "scad", "mcp"]
# For each study: the printed decimals, the methods, and their figures by (n, measure, target, rule).
PRINTED = {
    "koch": (3, VARIANCES, {
        (100, "mae", "f1=~y4", None): [0.490, 0.354, 0.138],
        (100, "mae", "f1~~f2", None): [0.342, 0.258, 0.190],
        (100, "tpr", "f1=~y4", "raw_threshold(0.1)"): [0.000, 0.760, 1.000],
        (100, "tpr", "f1=~y4", "interval(0.95)"): [0.000, 0.215, 0.295],
    }),
    "jacobucci2017": (2, PENALTIES, {
        (80, "fpr", "penalized", "default"): [0.08, 0.08, 0.04, 0.05, 0.20],
        (200, "fpr", "penalized", "default"): [0.06, 0.05, 0.02, 0.03, 0.06],
        (1000, "fpr", "penalized", "default"): [0.05, 0.08, 0.01, 0.01, 0.02],
        (80, "fnr", "penalized", "default"): [0.33, 0.31, 0.35, 0.35, 0.31],
        (200, "fnr", "penalized", "default"): [0.19, 0.19, 0.23, 0.26, 0.27],
        (1000, "fnr", "penalized", "default"): [0.00, 0.00, 0.00, 0.01, 0.03],
    }),
}  # fmt: skip

results, folder, rows = simstudy.load(sys.argv[1]), Path(sys.argv[2]), []
decimals, methods, figures = PRINTED[results.name]
for (n, measure, target, rule), printed in figures.items():
    summary = results.summary(measures=[measure.replace("fnr", "tpr")], targets=[target], rules=rule and [rule])
    ours = summary[summary["n"] == n].set_index("method").loc[methods]
    value = 1 - ours["value"] if measure == "fnr" else ours["value"]
    error = np.sqrt(ours["mcse"] ** 2 * (1 + ours["n_used"] / 200) + 10.0 ** (-2 * decimals) / 12)
    columns = {"n": n, "measure": measure, "target": target, "rule": rule, "printed": printed, "ours": value.round(3)}
    columns |= {"mcse_of_difference": error.round(4), "z": ((value - printed) / error).round(1), "fits": ours["n_used"]}
    rows.append(pd.DataFrame(columns))
folder.mkdir(parents=True, exist_ok=True)
pd.concat(rows).to_csv(folder / "printed-and-ours.csv")
print(pd.concat(rows).to_string())
