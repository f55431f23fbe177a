"""Simulation-based calibration of the samplers that draw latent responses and missing values.

    python benchmarks/calibration_of_redrawing.py [SETS [CASE ...]]

As in calibration.py, each design's prior and likelihood are written again here in NumPy. A sample that cannot be
fitted, as with a constant item, is drawn again. That depends on the data alone, so the ranks stay uniform.
"""

import sys

import numpy as np
from calibration import MODEL as CONTINUOUS_MODEL
from calibration import PRIORS, WEIGHTS, uniformity
from calibration import simulate as continuous

from simstudy import InputError
from simstudy.methods.registry import make_method
from simstudy.sem.model.compiled import compile_model
from simstudy.sem.model.sample import Sample
from simstudy.sem.syntax.options import Analysis

N = 50
MIMIC = "f =~ y1 + y2 + y3 + y4\nf ~ x1 + x2 + x3\n"
COMMON = {"loadings": "normal(1, 0.25)", "f~~f": "gamma(14, 20)[sd]", "thresholds": "normal(0, 0.8)"}


def _horseshoe(rng):
    return rng.normal(0, np.abs(0.1 * rng.standard_cauchy() * rng.standard_cauchy(3)))


def _cut(rng, responses, counts, truth, group=""):
    """Each item's categories, at thresholds that are the order statistics of their prior, unless `truth` has them."""
    for j, count in enumerate(counts):
        drawn = np.sort(rng.normal(0, 0.8, count - 1))
        cuts = [truth.setdefault(f"y{j + 1}|t{k + 1}{group}", value) for k, value in enumerate(drawn)]
        responses[:, j] = np.searchsorted(cuts, responses[:, j])
    return {f"y{j + 1}": column for j, column in enumerate(responses.T)}


def _mimic(rng, residuals, counts):
    """`residuals` gives the residual covariance matrix for the explained variances, and its parameters by name."""
    while True:
        weights, loadings, sd = _horseshoe(rng), np.append(1, rng.normal(1, 0.25, 3)), rng.gamma(14, 1 / 20)
        covariance, truth = residuals((loadings * sd) ** 2)
        if np.linalg.eigvalsh(covariance)[0] > 0:
            break
    truth |= dict(zip([*WEIGHTS, "f=~y2", "f=~y3", "f=~y4", "f~~f"], [*weights, *loadings[1:], sd**2], strict=True))
    x = rng.normal(size=(N, 3))
    y = np.outer(x @ weights + rng.normal(0, sd, N), loadings) + rng.multivariate_normal(np.zeros(4), covariance, N)
    return truth, _cut(rng, y, counts, truth) | {f"x{j + 1}": column for j, column in enumerate(x.T)}


def mixed(rng):
    """Delta: five, three and two categories, a continuous item, a residual covariance, and missing cells."""

    def residuals(explained):
        truth = {"y4~~y4": rng.gamma(8, 1 / 8) ** 2, "y2~~y3": rng.normal(0, 0.2)}
        covariance = np.diag([*(1 - explained[:3]), truth["y4~~y4"]])
        covariance[1, 2] = covariance[2, 1] = truth["y2~~y3"]
        return covariance, truth

    truth, columns = _mimic(rng, residuals, (5, 3, 2))
    truth["y4~1"] = rng.normal(0, 1)
    columns["y4"] += truth["y4~1"]
    for name in ("y2", "y4"):
        columns[name][rng.random(N) < 0.1 + 0.2 * (columns["y3"] > 0)] = np.nan
    return truth, columns, None


def binary(rng):
    """Theta: four binary items."""
    return *_mimic(rng, lambda _: (np.eye(4), {}), (2, 2, 2, 2)), None


def groups(rng):
    """Delta: equal loadings and thresholds, with the second group's scale factors, factor mean and variance free."""
    while True:
        loadings, sd, scales = np.append(1, rng.normal(1, 0.25, 2)), rng.gamma(14, 1 / 20, 2), rng.lognormal(0, 0.2, 3)
        if ((variances := np.array([np.ones(3), scales**-2]) - np.outer(sd, loadings) ** 2) > 0).all():
            break
    mean, membership = rng.normal(0, 0.5), np.arange(2 * N) // N
    truth = {"f=~y2@a": loadings[1], "f=~y3@a": loadings[2], "f~~f@a": sd[0] ** 2, "f~~f@b": sd[1] ** 2, "f~1@b": mean}
    truth |= {f"y{j + 1}~*~y{j + 1}@b": scale for j, scale in enumerate(scales)}
    y = np.outer(rng.normal(mean * membership, sd[membership]), loadings) + rng.normal(0, variances[membership] ** 0.5)
    return truth, _cut(rng, y, (3, 3, 4), truth, "@a"), membership


def missing(rng):
    """Continuous items, of which a third are missing at random."""
    truth, data = continuous("bayes_ridge, fixed", rng)
    columns = {name: data[name].to_numpy().copy() for name in data}
    for name in ("y1", "y2", "y3", "y4"):
        truth[f"{name}~1"] = rng.normal(0, 1)
        columns[name] += truth[f"{name}~1"]
        columns[name][rng.random(len(data)) < 0.2 + 0.25 * (columns["x1"] > 0)] = np.nan
    return truth, columns, None


_HORSESHOE = {"penalize": WEIGHTS}, "horseshoe", {"global_scale": 0.1}
_MIXED_PRIORS = COMMON | {"y4~~y4": "gamma(8, 8)[sd]", "y2~~y3": "normal(0, 0.2)", "y4~1": "normal(0, 1)"}
_EQUAL = {"group": "group", "group_equal": ["loadings", "thresholds"]}, "bayes", {}
# design -> model, categories, priors, options, method, settings
CASES = {
    mixed: (MIMIC + "y2 ~~ y3", (5, 3, 2), _MIXED_PRIORS, *_HORSESHOE),
    binary: (MIMIC, (2, 2, 2, 2), COMMON, _HORSESHOE[0] | {"parameterization": "theta"}, *_HORSESHOE[1:]),
    groups: (
        "f =~ y1 + y2 + y3",
        (3, 3, 4),
        COMMON | {"scales": "lognormal(0, 0.2)", "f~1": "normal(0, 0.5)"},
        *_EQUAL,
    ),
    missing: (
        *(CONTINUOUS_MODEL, (), PRIORS | {"intercepts": "normal(0, 1)"}),
        *({"penalize": WEIGHTS}, "bayes_ridge", {"variance": 0.04}),
    ),
}


def calibrate(design, replications, **changes):
    """The p-values of `calibration.uniformity`, and the fits' statuses."""
    text, counts, priors, options, name, settings = CASES[design]
    categories = {f"y{j + 1}": tuple(map(float, range(count))) for j, count in enumerate(counts)}
    incomplete = frozenset(["y2", "y4"] if design in (mixed, missing) else [])
    model = compile_model(
        Analysis(model=text, **options), ("a", "b") if design is groups else ("",), incomplete, categories
    )
    method = make_method(name, {"priors": priors, "relative": False} | settings | changes)
    rng, results = np.random.default_rng(2018), []
    while len(results) < replications:
        truth, columns, membership = design(rng)
        try:
            fit = method.fit(Sample.from_columns(model, columns, membership), len(results))
        except InputError:
            continue
        if fit.draws is not None:
            draws = fit.draws.sel(parameter=list(truth)).to_numpy().reshape(-1, len(truth))
            results.append((truth, draws[np.linspace(0, len(draws) - 1, 9).astype(int)], fit.status))
    return uniformity([own[:2] for own in results]), [own[2] for own in results]


if __name__ == "__main__":
    for case in (case for case in CASES if case.__name__ in sys.argv[2:] or not sys.argv[2:]):
        p_values, statuses = calibrate(case, int(sys.argv[1]) if len(sys.argv) > 1 else 400)
        print(
            f"{case.__name__:8} smallest of {len(p_values)} p-values: {p_values.min():.4f} ({p_values.idxmin()}); "
            f"{statuses.count('ok') / len(statuses):.1%} converged",
            flush=True,
        )
