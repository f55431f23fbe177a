"""Polychoric moments against SciPy's bivariate normal, and the samples that trouble them."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import simstudy
from simstudy.methods.registry import make_method
from simstudy.numerics.backend import TRACES
from simstudy.sem.model.compiled import compile_model
from simstudy.sem.model.polychoric import pairs
from simstudy.sem.model.polychoric.moments import polychoric_moments
from simstudy.sem.model.sample import Sample
from simstudy.sem.syntax.options import Analysis

MODEL = "f =~ y1 + y2 + y3 + y4"
CUTS = (-0.8, 0, 0.9)


def items(n=200, loading=0.7, seed=0, cuts=CUTS):
    rng = np.random.default_rng(seed)
    responses = loading * rng.normal(size=(n, 1)) + np.sqrt(1 - loading**2) * rng.normal(size=(n, 4))
    return pd.DataFrame(1 + np.searchsorted(cuts, responses), columns=["y1", "y2", "y3", "y4"])


def sample_of(data, text=MODEL, **options):
    """As in a study, every item has all four categories, whether or not they occur."""
    categories = dict.fromkeys(data.filter(regex="^y"), (1.0, 2.0, 3.0, 4.0))
    return Sample.from_columns(compile_model(Analysis(model=text, **options), categories=categories), data)


@pytest.mark.parametrize("loading", [0.3, 0.9, 0.99])
def test_a_correlation_maximizes_the_likelihood_of_its_table(loading):
    data = items(loading=loading)
    (found,) = polychoric_moments(sample_of(data))
    a, b = (np.r_[-9, stats.norm.ppf(data[y].value_counts(True).sort_index().cumsum()[:-1]), 9] for y in ("y1", "y2"))
    counts = pd.crosstab(data["y1"], data["y2"]).to_numpy()

    def deviance(rho):
        corners = stats.multivariate_normal.cdf(np.dstack(np.meshgrid(a, b, indexing="ij")), cov=[[1, rho], [rho, 1]])
        return -counts[counts > 0] @ np.log(np.diff(np.diff(corners), axis=0)[counts > 0])

    best = optimize.minimize_scalar(deviance, bounds=(-0.5, 0.995), options={"xatol": 1e-9}).x
    assert found.sigma[0, 1] == pytest.approx(best, abs=1e-6)
    assert found.thresholds[0] == pytest.approx(a[1:-1])


@pytest.mark.parametrize("text", [MODEL, MODEL + " + c\nf ~ x"])
def test_blocks_of_cases_give_the_same_moments(text, monkeypatch):
    data = items(1200).assign(
        x=lambda d: d["y1"] + np.random.default_rng(1).normal(0, 3, len(d)), c=lambda d: d["x"] ** 2
    )
    (whole,) = polychoric_moments(sample_of(data, text))
    gamma = whole.gamma
    monkeypatch.setattr(pairs, "_NUMBERS_AT_ONCE", 1)
    (parts,) = polychoric_moments(sample_of(data, text))
    assert len(parts.pairs[0].blocks) > pairs._KEPT_BLOCKS
    assert parts.vector == pytest.approx(whole.vector, abs=1e-7)
    assert parts.gamma == pytest.approx(gamma, rel=1e-5, abs=1e-6)


def test_an_empty_category_counts_as_half_a_case_and_compiles_nothing():
    ml, data = make_method("ml", {}), items()
    whole, traces = ml.fit(sample_of(data), 0), dict(TRACES)
    fit = ml.fit(sample_of(data.assign(y1=data["y1"].clip(2), y2=data["y2"].replace(2, 3))), 0)
    assert dict(TRACES) == traces
    assert (fit.status, fit.message) == ("ok", "An empty category counts as half a case for y1, y2.")
    table = fit.estimates.set_index("parameter")
    assert table.loc["y1|t1", "estimate"] == pytest.approx(stats.norm.ppf(0.5 / 200.5))
    assert table.loc["y2|t1", "estimate"] < table.loc["y2|t2", "estimate"]
    assert (fit.columns["estimate"] - whole.columns["estimate"])[1:4] == pytest.approx(0, abs=0.2)


def test_a_category_that_one_group_lacks_keeps_its_threshold():
    data = items(600).assign(g=np.repeat(["a", "b"], 300))
    data.loc[data["g"] == "b", "y3"] = data["y3"].clip(upper=3)
    fit = simstudy.fit(MODEL, data, ordered=True, group="g")
    assert (fit.status, fit.message) == ("ok", "An empty category in group 'b' counts as half a case for y3.")
    last = fit.estimates.query("parameter == 'y3|t3'")["estimate"]
    assert last.tolist() == pytest.approx(stats.norm.ppf([(data["y3"][:300] < 4).mean(), 300 / 300.5]))


def test_a_perfect_relation_stops_at_the_limit():
    data = items()
    fit = simstudy.fit(MODEL, data.assign(y2=data["y1"].clip(upper=3)), ordered=True)
    assert "at its limit for y1~~y2" in fit.message
    assert polychoric_moments(fit.sample)[0].sigma[0, 1] == pytest.approx(0.999, abs=1e-4)


@pytest.mark.long
def test_small_skewed_samples_give_a_row_each():
    messages, methods = [], [make_method("ml", {}), make_method("lasso", {"criterion": "cv", "folds": 3})]
    for seed in range(40):
        try:
            sample = sample_of(items(15, 0.85, seed, (0, 0.7, 1.5)), penalize="loadings")
        except simstudy.InputError:
            continue
        for fit in (method.fit(sample, 0) for method in methods):
            assert np.isfinite(fit.measures["chisq"]) if fit.status == "ok" else fit.message
            messages.append(fit.message)
    assert len(messages) > 60
    assert any("polychoric matrix is not positive definite" in message for message in messages)


@pytest.mark.parametrize(
    ("change", "text", "words"),
    [
        (lambda d: d.assign(x=d["y1"] + d.index / 1000), MODEL + "\nf ~ x", "separate the categories of y1"),
        (lambda d: d.assign(y1=d["y1"][:100], y2=d["y2"][100:]), MODEL, "both variables of y1~~y2"),
        (lambda d: d.assign(x=d.index % 2), MODEL + " + x", "only two values"),
    ],
)
def test_a_sample_without_moments_fails_with_its_cause(change, text, words):
    data = change(items())
    for method in ("ml", "lasso", "horseshoe"):
        fit = simstudy.fit(text, data, method, "f=~y4", ordered=["y1", "y2", "y3", "y4"])
        assert (fit.status, words in fit.message) == ("not_converged", True)
