"""The workloads: the three in workloads/, and three of other shapes that are simulated here."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

import simstudy

FOLDER = Path(__file__).parent / "workloads"
PRIORS = ("horseshoe", "horseshoe_plus", "balasso")


@dataclass(frozen=True, eq=False)
class Workload:
    name: str
    family: str  # cfa, mimic or growth: which Stan program fits it
    model: str
    data: pd.DataFrame
    lambdas: list[float]
    factors: int
    accept: tuple[float, ...] = (0.8,)  # the peers' target acceptance rates
    ordered: bool = False

    @property
    def penalize(self) -> str:
        return "cross_loadings" if self.family == "cfa" else "regressions"

    @property
    def priors(self) -> dict[str, str]:
        """The Stan programs' priors, in simstudy's spelling."""
        if self.ordered:
            return {"loadings": "normal(0, 3)", "thresholds": "normal(0, 3)"}
        priors = {"loadings": "normal(0, 10)", "variances": "gamma(1, 0.5)[sd]"}
        return priors | ({"intercepts": "normal(0, 1000)"} if self.family == "growth" else {})

    @property
    def y(self) -> np.ndarray:
        return self.data.filter(regex="^y").to_numpy()

    @property
    def x(self) -> np.ndarray:
        return self.data.filter(regex="^x").to_numpy()

    def fit(self, method: str, **settings: object) -> simstudy.Fit:
        """On the raw scale, as the peers are."""
        settings = settings if method == "ml" else {"relative": False} | settings
        if self.ordered:
            settings |= {"ordered": True, "parameterization": "theta" if "priors" in settings else "delta"}
        return simstudy.fit(self.model, self.data, method=method, penalize=[self.penalize], **settings)


def stored(name: str, sample: int = 1) -> Workload:
    reference = pd.read_csv(FOLDER / name / "lasso_path.csv")
    lambdas = reference.loc[reference["sample"] == sample, "lambda"].tolist()
    data = pd.read_csv(FOLDER / name / f"sample{sample}.csv")
    model, factors = (FOLDER / name / "model.lav").read_text(), {"cfa": 3, "mimic": 1, "growth": 2}[name]
    return Workload(name, name, model, data, lambdas, factors, accept=(0.8, 0.99))


def terms(prefix: str, numbers: range | list[int]) -> str:
    return " + ".join(f"{prefix}{number}" for number in numbers)


def cfa(name: str, factors: int, items: int, n: int, seed: int = 1) -> Workload:
    """Loadings of .7, factors correlated .3, and each factor's last item loading .3 on the next."""
    rng, total = np.random.default_rng(seed), factors * items
    loadings = 0.7 * np.repeat(np.eye(factors), items, axis=0)
    loadings[items - 1 :: items] += 0.3 * np.roll(np.eye(factors), 1, axis=1)
    scores = rng.multivariate_normal(np.zeros(factors), 0.3 + 0.7 * np.eye(factors), n)
    y = scores @ loadings.T + rng.normal(0, 0.7, (n, total))
    lines = [f"f{f + 1} =~ NA*{terms('y', range(f * items + 1, (f + 1) * items + 1))}" for f in range(factors)]
    lines += [f"f{f + 1} ~~ 1*f{f + 1}" for f in range(factors)]
    return Workload(name, "cfa", "\n".join(lines), _frame(y), np.geomspace(0.6, 0.01, 40).tolist(), factors)


def mimic(name: str, items: int, predictors: int, n: int, seed: int = 1, correlation: float = 0.2) -> Workload:
    """A fifth of the predictors have a weight of .4."""
    rng = np.random.default_rng(seed)
    x = np.sqrt(correlation) * rng.normal(size=(n, 1)) + np.sqrt(1 - correlation) * rng.normal(size=(n, predictors))
    factor = 0.4 * x[:, ::5].sum(axis=1) + rng.normal(size=n)
    y = np.outer(factor, np.linspace(1, 0.6, items)) + rng.normal(size=(n, items))
    model = f"f =~ {terms('y', range(1, items + 1))}\nf ~ {terms('x', range(1, predictors + 1))}"
    return Workload(name, "mimic", model, _frame(y, x), np.geomspace(1, 0.005, 40).tolist(), 1)


def growth(name: str, waves: int, predictors: int, n: int, seed: int = 1) -> Workload:
    """A curve that flattens, with two covariates acting on the intercept and one on the slope."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, predictors))
    intercept = 10 + 0.6 * x[:, 0] + 0.3 * x[:, 1] + rng.normal(size=n)
    slope = 4 + 0.5 * x[:, 2] + rng.normal(size=n)
    y = intercept[:, None] + np.outer(slope, np.sqrt(np.linspace(0, 1, waves))) + rng.normal(0, 0.8, (n, waves))
    every = range(1, waves + 1)
    model = (
        f"i =~ {terms('1*y', every)}\ns =~ 0*y1 + {terms('y', every[1:-1])} + 1*y{waves}\n"
        f"i + s ~ {terms('x', range(1, predictors + 1))}\ni + s ~ 1\ni ~~ s\n{terms('y', every)} ~ 0*1"
    )
    return Workload(name, "growth", model, _frame(y, x), np.geomspace(0.8, 0.004, 40).tolist(), 2)


def _frame(y: np.ndarray, x: np.ndarray | None = None) -> pd.DataFrame:
    blocks = {"y": y} | ({} if x is None else {"x": x})
    return pd.DataFrame(
        {f"{name}{j + 1}": column for name, block in blocks.items() for j, column in enumerate(block.T)}
    )


def workloads() -> dict[str, Workload]:
    found = [stored("cfa"), stored("mimic"), stored("growth")]
    found += [cfa("cfa_24", 4, 6, 500), mimic("mimic_15", 10, 15, 150), growth("growth_5", 5, 20, 1000)]
    return {workload.name: workload for workload in found}


def stored_ordinal(name: str) -> Workload:
    data = pd.read_csv(FOLDER / "ordinal" / f"{name}.csv")
    return replace(stored("cfa"), name=name, data=data, accept=(0.8,), ordered=True)


def cut(workload: Workload, name: str, thresholds: list[float]) -> Workload:
    """The workload with its items cut at these z-scores."""
    items = workload.data.filter(regex="^y")
    scores = 1 + np.searchsorted(thresholds, (items - items.mean()) / items.std())
    return replace(workload, name=name, data=_frame(scores, workload.x), ordered=True)


def ordinal_workloads() -> dict[str, Workload]:
    found = [stored_ordinal("five_categories"), stored_ordinal("binary")]
    found += [cut(cfa("", 4, 6, 500), "skewed_24", [0.4, 1.2]), cut(mimic("", 8, 10, 400), "ordinal_mimic", [-1, 0, 1])]
    return {workload.name: workload for workload in found}
