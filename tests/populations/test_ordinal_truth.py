"""The true values of latent responses, against closed forms and against the fit to a large sample."""

import numpy as np
import pytest
from scipy import stats

import simstudy
from simstudy.populations.registry import build_population
from simstudy.sem.syntax.options import Analysis
from simstudy.study.spec.scenarios import _build_analysis_model

LIKERT = {"thresholds": {"*": [-0.8, 0.1, 1], "y2": [0.3], "y3": [-1, 0, 0.5, 1.5]}}
MIMIC = {"use": "mimic", "items": 4, "loadings": 0.8, "predictors": 2, "weights": [0.5, 0.3], "likert": LIKERT}
SHIFTED = """
f =~ 2*y1 + 1*y2 + 1.5*y3 + 1*c; f ~ .5*x; x ~ 3*1; f ~ 1*1; y1 ~ 2*1; c ~ 4*1; y2 ~ .4*y1
f ~~ 1*f; x ~~ 2*x; y1 ~~ 3*y1; y2 ~~ 1*y2; y3 ~~ 2*y3; c ~~ 1*c
y1 | 5*t1 + 8*t2; y2 | 5*t1; y3 | 2*t1 + 4*t2 + 5*t3
"""
INVARIANCE = {"use": "invariance", "items": 4, "loading_differences": 0, "likert": {"categories": 4}}
EQUAL = {"group_equal": ["loadings", "thresholds"], "penalize": ["diff(y2|*)", "diff(y3|*)"]}
GROWTH = """
i =~ 1*y1 + 1*y2 + 1*y3 + 1*y4; s =~ 0*y1 + 1*y2 + 2*y3 + 3*y4; s ~ 1
y1 + y2 + y3 + y4 | a*t1 + b*t2 + c*t3; y2 ~~ y2; y3 ~~ y3; y4 ~~ y4
"""
CASES = {
    "delta": (MIMIC, {}),
    "theta": (MIMIC, {"parameterization": "theta", "std_lv": True}),
    "origins": (
        {"model": SHIFTED},
        {"model": "f =~ y1 + y2 + y3 + c; f ~ x; y2 ~ y1", "ordered": ["y1", "y2", "y3"]},
    ),
    "shifted intercept": (INVARIANCE, EQUAL),
    "thresholds by group": (
        INVARIANCE | {"intercept_differences": 0, "likert": {"categories": 4, "thresholds": {"y3@2": [-1, 0.4, 1.25]}}},
        EQUAL | {"parameterization": "theta"},
    ),
    "growth": (
        {"use": "growth", "predictors": 0, "slope_mean": 0.5, "slope_variance": 0.2, "likert": {"categories": 4}},
        {"model": GROWTH, "parameterization": "theta", "penalize": []},
    ),
}


def truth_of(block, options):
    population = build_population(block)
    options = {**population.analysis, "ordered": True} | options
    return _build_analysis_model(Analysis(**options), population).truth, options


@pytest.mark.parametrize("name", CASES)
def test_large_samples_recover_the_truth(name):
    truth, options = truth_of(*CASES[name])
    fits = [simstudy.fit(data=simstudy.simulate(CASES[name][0], 10_000, seed), **options) for seed in range(9)]
    values, standardized = (np.array([own[p.name, p.group] for p in fits[0].parameters]) for own in truth[:2])
    mean = {column: np.mean([fit.columns[column] for fit in fits], axis=0) for column in fits[0].columns}
    assert all(fit.status == "ok" and fit.measures["pvalue.scaled"] > 1e-4 for fit in fits)
    assert (np.abs(mean["estimate"] - values) <= 4 * np.nan_to_num(mean["se"] / 3, nan=0.005) + 1e-9).all()
    errors = np.std([fit.columns["standardized"] for fit in fits], axis=0, ddof=1) / 3
    assert (np.abs(mean["standardized"] - standardized) <= stats.t.isf(5e-5, 8) * errors + 1e-9).all()


def test_standardized_loadings_and_thresholds_are_the_stated_ones():
    block = {"use": "cfa", "cross_loadings": 0, "likert": LIKERT}
    values = truth_of(block, {"std_lv": True})[0].values
    assert [values[name, ""] for name in ("f1=~y2", "y1|t3", "y2|t1", "y3|t4", "y1~~y1")] == [0.7, 1, 0.3, 1.5, 0.51]
    scored = truth_of(block, {"ordered": False})[0].standardized
    assert scored["f1=~y2", ""] == pytest.approx(0.7 * 0.38139 / np.sqrt(0.61791 * 0.38209), abs=1e-4)  # point-biserial


def test_an_intercept_that_differs_moves_every_threshold():
    values = truth_of(INVARIANCE, EQUAL)[0].values
    assert [values[f"diff(y{j}|t{k})", "2"] for j in (2, 3) for k in (1, 2, 3)] == [-0.5] * 3 + [0] * 3


@pytest.mark.parametrize(("shared", "rises"), [(None, True), (False, False)])
def test_a_growth_curve_keeps_its_trend(shared, rises):
    means = (
        simstudy.simulate("growth", 20_000, seed=1, likert={"categories": 5, "shared": shared}).filter(like="y").mean()
    )
    assert (np.diff(means) > 0.05).all() if rises else np.ptp(means) < 0.05


def test_a_fit_can_be_a_population():
    _, options = truth_of(*CASES["delta"])
    fit = simstudy.fit(data=simstudy.simulate(MIMIC, 500, seed=1), **options)
    values = truth_of(simstudy.as_population(fit), options)[0].values
    assert [values[p.name, ""] for p in fit.parameters] == pytest.approx(fit.columns["estimate"])


@pytest.mark.parametrize(
    ("block", "words"),
    [
        ({"use": "cfa"}, "continuous in the population: y1"),
        ({"use": "cfa", "likert": {"thresholds": {"y1": [0]}}}, "continuous in the population: y2"),
        ({"use": "cfa", "likert": {"thresholds": {"z1": [0]}}}, "names 'z1'"),
        ({"use": "cfa", "likert": {"thresholds": {"y1": [1, 0]}}}, "must increase"),
        ({"use": "cfa", "likert": {"categories": 50}}, "at most 20"),
        (INVARIANCE | {"likert": {"categories": 3, "thresholds": {"y1@2": [0]}}}, "equally many thresholds"),
        ({"model": SHIFTED, "likert": {"categories": 3}}, "not in both"),
        ({"model": SHIFTED.replace("8*t2", "4*t2")}, "thresholds of y1 need rising values"),
    ],
)
def test_bad_input_is_refused(block, words):
    with pytest.raises(simstudy.InputError, match=words):
        truth_of(block, {})
