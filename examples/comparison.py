"""The three comparison studies side by side: python examples/comparison.py RUNS FOLDER

RUNS holds the folders of `simstudy run comparison_cfa`, `comparison_mimic` and `comparison_growth`.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import simstudy
from simstudy.analysis.figures.heat_maps import heat_map
from simstudy.analysis.figures.panels import WIDTH
from simstudy.analysis.reports.export import round_to_error, write_csv

FAMILIES, REFERENCE = ("cfa", "mimic", "growth"), "horseshoe"
CONDITION = ["family", "n", "size", "nonzero"]
# (measure, target)
COMPARED = [("rmse", "penalized"), ("auc", "penalized"), ("mcc", "penalized"), ("discrepancy", "model")]
DESCRIBED = [("rmse", "zero"), ("rmse", "nonzero"), ("directed_bias", "nonzero"), ("coverage", "nonzero")]
DESCRIBED += [("tpr", "nonzero"), ("fpr", "zero"), ("convergence", "model"), ("seconds", "model")]

runs, folder = map(Path, sys.argv[1:3])
studies = {family: simstudy.load(runs / f"comparison_{family}") for family in FAMILIES}
methods = list(studies["cfa"].methods)
conditions = sum(len(results.design["conditions"]) for results in studies.values())
if any(results.missing for results in studies.values()):
    sys.exit("A study is unfinished. Run it again first.")


def gather(compute, wanted):
    """One table for the three studies, with their size factors under one name."""
    tables = {
        family: pd.concat(compute(results, measure, target) for measure, target in wanted)
        .rename(columns={"items": "size", "predictors": "size"})
        .astype({"size": int, "nonzero": int, "method": str})
        for family, results in studies.items()
    }
    return pd.concat(tables, names=["family"]).reset_index("family").reset_index(drop=True)


def grid(table, measure, column="value"):
    """Conditions by methods, in the studies' order."""
    rows = table[(table["measure"] == measure) & (table["target"] == dict(DESCRIBED + COMPARED)[measure])]
    order = pd.MultiIndex.from_frame(summary[CONDITION].drop_duplicates())
    return rows.pivot(index=CONDITION, columns="method", values=column).reindex(index=order, columns=methods)


summary = gather(lambda results, measure, target: results.summary(measure, target), COMPARED + DESCRIBED)
# Each interval holds for all the conditions at once, by Bonferroni's rule.
level = 1 - 0.05 / conditions
differences = gather(lambda results, *asked: results.differences(REFERENCE, *asked, level=level), COMPARED)
differences["clear"] = (differences["lower"] > 0).astype(int) - (differences["upper"] < 0)
folder.mkdir(parents=True, exist_ok=True)
write_csv(round_to_error(summary), folder / "summary.csv")
write_csv(round_to_error(differences.drop(columns="clear")), folder / "differences.csv")

ratios = {m: grid(summary, m).div(grid(summary, m)[REFERENCE], axis=0) for m in ("rmse", "discrepancy")}
overview = {}
for measure, _ in COMPARED:
    clear = grid(differences, measure, "clear")
    if measure in ratios:
        overview[f"{measure} ratio"] = np.exp(np.log(ratios[measure]).mean())
    else:
        overview[measure] = grid(summary, measure).mean()
    overview |= {f"{measure} lower in": (clear < 0).sum(), f"{measure} higher in": (clear > 0).sum()}
overview |= {measure: grid(summary, measure).mean() for measure, _ in DESCRIBED if measure != "rmse"}
pd.DataFrame(overview).to_csv(folder / "overview.csv", float_format="%.3f")
print(pd.DataFrame(overview).round(3).T.to_string())

for measure, values, limit, words in (
    ("rmse", 100 * (ratios["rmse"] - 1), 60, "RMSE, % above the horseshoe's"),
    ("mcc", -100 * grid(differences, "mcc"), 40, "Matthews correlation, hundredths below the horseshoe's"),
):
    table, clear = values.drop(columns=REFERENCE), grid(differences, measure, "clear").drop(columns=REFERENCE)
    table.index = [f"{family}: N {n}, size {size}, nonzero {nonzero}" for family, n, size, nonzero in table.index]
    figure = Figure(figsize=(WIDTH, 7.5), layout="constrained")
    axes = heat_map(figure, table, lambda value: f"{value:z.0f}", words, "RdBu_r", (-limit, limit))
    axes.set_yticklabels(table.index)
    for text, sign in zip(axes.texts, clear.to_numpy()[table.notna()], strict=True):
        text.set(text=text.get_text() + "*" * abs(int(sign)))
    figure.savefig(folder / f"{measure}.png", dpi=110)
