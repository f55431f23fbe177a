"""What `simstudy.fit` spends outside the method: checking options, and turning a data frame into a Sample."""

import timeit

import simstudy
from simstudy.data.registry import build_population

CALLS = 500
WORKLOADS = {
    "cfa": ({"use": "cfa", "factors": 3, "items": 5, "cross_loadings": 3}, 300),
    "mimic": ({"use": "mimic", "predictors": 40, "nonzero": 12}, 200),
}


@simstudy.register("idle")
class Idle(simstudy.Method):
    def fit(self, sample, seed):
        return None


for name, (block, n) in WORKLOADS.items():
    scope = {"model": build_population(block).analysis["model"], "frame": simstudy.simulate(block, n, seed=1)}
    runs = timeit.repeat("fit(model, frame, 'idle')", number=CALLS, globals=scope | {"fit": simstudy.fit})
    print(f"{name}: {1000 * min(runs) / CALLS:.2f} ms for each call")
