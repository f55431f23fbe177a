"""How a fit's cost grows with the model, the data and the options: python benchmarks/sizes.py [WORD ...]

Each line is one `simstudy.fit` on one core, with its tables, after a first call that compiles. Words pick cases.
"""

import os
import sys
import time

os.environ.update(OPENBLAS_NUM_THREADS="1")

import simstudy
from simstudy.methods.registry import method_class, method_names
from simstudy.populations.registry import build_population
from simstudy.schema import field_names

CFA = {"use": "cfa", "factors": 3, "items": 5, "cross_loadings": 3}
MIMIC = {"use": "mimic", "predictors": 40, "nonzero": 12}
BOTH = {"lasso": {}, "horseshoe": {}}
CASES = {
    "every method": (MIMIC, 200, {name: {} for name in method_names()}),
    "6 items": (CFA | {"factors": 2, "items": 3, "cross_loadings": 1}, 300, BOTH),
    "15 items": (CFA, 300, BOTH),
    "40 items": (CFA | {"factors": 5, "items": 8}, 1000, BOTH),
    "80 items": (CFA | {"factors": 5, "items": 16}, 1000, BOTH),
    "40 predictors, N = 50": (MIMIC, 50, BOTH),
    "40 predictors, N = 1,000,000": (MIMIC, 1_000_000, BOTH),
    "200 predictors": (MIMIC | {"predictors": 200}, 1000, BOTH),
    "4 groups": ({"use": "invariance", "groups": 4}, 800, BOTH),
    "105 covariances": (CFA | {"cross_loadings": None, "residual_covariances": 2}, 300, BOTH),
    "15 items, 20% missing": (CFA | {"missing": {"rate": 0.2}}, 300, BOTH),
    "10 mediators, 20% missing": ({"use": "mediation", "mediators": 10, "missing": {"rate": 0.2}}, 300, BOTH),
    "15 items, cross-validation": (CFA, 300, {"lasso": {"criterion": "cv"}}),
    "15 items, stability": (CFA, 300, {"lasso": {"criterion": "stability"}}),
}

if __name__ == "__main__":
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    for name, (population, n, methods) in CASES.items():
        if sys.argv[1:] and not any(word in name for word in sys.argv[1:]):
            continue
        data, analysis = simstudy.simulate(population, n=n, seed=1), build_population(population).analysis
        for method, settings in methods.items():
            seconds = []
            for brief in ({"draws": 20, "max_draws": 20} if "draws" in field_names(method_class(method)) else {}, {}):
                began = time.process_time()
                fit = simstudy.fit(data=data, method=method, **analysis, **settings, **brief)
                _ = fit.estimates, fit.measures, fit.path
                seconds.append(time.process_time() - began)
            work = f", {fit.measures['gradients']:,} gradients" if "gradients" in fit.measures else ""
            print(f"{name}, {method}: {seconds[1]:.3f} s ({fit.status}{work}; first {seconds[0]:.1f} s)", flush=True)
