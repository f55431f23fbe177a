"""The coverage of intervals after a lasso, with weak effects: python benchmarks/coverage.py [REPLICATIONS [METHOD ...]]

A factor has ten predictors that correlate .3, with two weights each of .1, .2 and .3, at N = 200.
"""

import sys
import tempfile

import simstudy

METHODS = {name: {"use": "lasso", "inference": name} for name in ("split", "debiased", "polyhedral")}
METHODS |= {"bootstrap": {"use": "lasso", "inference": "bootstrap", "resamples": 200}}
METHODS |= {"refit": {"use": "lasso", "refit": True}}
POPULATION = {"use": "mimic", "predictors": 10, "weights": [0.1, 0.2, 0.3], "nonzero": 6, "correlation": 0.3}

if __name__ == "__main__":
    study = {"seed": 16, "replications": int((sys.argv[1:] or [1000])[0]), "conditions": {"n": [200]}}
    study |= {"population": POPULATION, "methods": {name: METHODS[name] for name in sys.argv[2:] or METHODS}}
    with tempfile.TemporaryDirectory() as folder:
        results = simstudy.run(study, out=folder, progress=False)
    table = results.summary(["coverage", "selected_coverage", "infinite"], ["penalized"])
    table["text"] = table["value"].map("{:.3f}".format) + table["mcse"].map(" ({:.3f})".format)
    selected = results.estimates.query("penalized and estimate != 0")
    widths = (selected["upper"] - selected["lower"]).groupby(selected["method"], observed=True).median()
    print(table.pivot(index="method", columns="measure", values="text").assign(median_width=widths.round(2)))
