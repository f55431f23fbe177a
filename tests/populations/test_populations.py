"""Populations as users write them: syntax, families, fitted models and plugins."""

import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import simstudy
from simstudy import InputError
from simstudy.populations import registry
from simstudy.populations.accuracy import discrepancy
from simstudy.populations.contract import Draw
from simstudy.populations.registry import build_population, population_names
from simstudy.sem.model.compiled import compile_model
from simstudy.sem.model.layout import observed_moments
from simstudy.sem.syntax.options import Analysis

FAMILIES = ["cfa", "efa", "mimic", "growth", "mediation", "regression", "invariance"]


def covariance(block):
    return build_population(block).moments[0][1]


def test_order_and_spelling_do_not_matter():
    one = build_population({"model": "f =~ .7*y1 + .6*y2 + .7*y10; f ~ .6*x", "standardized": True})
    other = "y10 ~~ .51*y10; x ~~ 1*x; f ~ 0.60*x; f =~ a*y10 + start(.6)*y2 + a*.7*y1\ny2 ~~ .64*y2 + 0*y1"
    other = build_population({"model": other + "\ny1 ~~ .51*y1; f ~~ .64*f"})
    assert one.content() == other.content()
    assert one.variables == other.variables == ("x", "y1", "y2", "y10")
    first, second = (list(p.draw(5, np.random.default_rng(1)).columns.values()) for p in (one, other))
    assert_allclose(first, second)


def test_every_setting_that_changes_the_data_changes_the_content():
    changes = [
        {},
        {"loadings": 0.6},
        {"skewness": 0.5},
        {"kurtosis": 0.5},
        {"likert": {"categories": 3}},
        {"likert": {"categories": 3, "variables": ["y1"]}},
        {"missing": {"rate": 0.1}},
        {"missing": {"rate": 0.1, "mechanism": "mar"}},
        {"rmsea": 0.05},
        {"rmsea": 0.05, "rmsea_seed": 1},
        {"groups": 2},
        {"group_shares": [1, 3]},
    ]
    assert len({json.dumps(build_population({"use": "cfa"} | change).content()) for change in changes}) == len(changes)


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ({"model": "f =~ x1 + x2 + x3"}, "x1~~x1, x2~~x2, x3~~x3, f~~f, f=~x1, f=~x2, f=~x3"),
        ({"model": "f =~ .7*x1 + None*x2", "standardized": True}, "lacks values for: f=~x2"),
        ({"model": "a ~~ 1*a + 1.2*b; b ~~ 1*b; c ~~ 1*c"}, "not positive definite.*: a, b\\."),
        ({"model": "y ~ 1*x; x ~~ 1*x; y ~~ 0*y"}, "not positive definite.*x, y"),
        ({"model": "f =~ 1.1*x1 + .5*x2", "standardized": True}, r"above 1 in: x1 \(1.21\)"),
        ({"model": "a ~ 2*b; b ~ .5*a; a ~~ 1*a; b ~~ 1*b"}, "feedback loop"),
        ({"model": "y ~ a*.5*x + a*.4*z", "standardized": True}, "label 'a' is given two"),
        ({"model": "y ~ a*.5*x; a == 1"}, "no == constraints"),
        ({"model": "y ~ c(.1, .2)*x", "groups": 3}, "2 values for 3"),
        ({"model": "y ~ .5*x", "standardised": True}, "population.standardised.*'standardized'"),
        ({}, "needs 'model'"),
        ({"use": "mimc"}, "Did you mean 'mimic'"),
        ({"use": "mimic", "predictors": 2}, "room for 2"),
        ({"use": "mimic", "predictors": 10**6}, "less than or equal to 1000"),
        ({"use": "cfa", "factors": 900, "items": 900}, "limit is 1,000"),
        ({"use": "cfa", "groups": 10**9}, "limit is 100"),
        ({"use": "cfa", "loadings": [0.5, 0.6]}, "Give one, or 4"),
        ({"use": "cfa", "cross_loadings": ["f1=~y1"]}, "not one of the cross_loadings"),
        ({"use": "cfa", "missing": {"rat": 0.1}}, "population.missing.rat.*'rate'"),
        ({"use": "cfa", "missing": {"rate": 0.1, "variables": ["y99"]}}, "lacks: y99"),
        ({"use": "cfa", "skewness": 2, "kurtosis": 2}, "cannot be reached"),
        ({"use": "cfa", "likert": {"thresholds": [1, 0]}}, "must increase"),
        ({"use": "cfa", "likert": {"categories": 3}, "skewness": 0.3}, "by their thresholds"),
        ({"use": "regression", "correlation": -0.5}, "not positive definite"),
        ({"use": "regression", "correlation": [[1, 0], [0, 1]]}, "matrix of 8 rows"),
        ({"use": "regression", "rmsea": 0.05}, "no degrees of freedom"),
        ({"model": "a ~~ -.95*b", "standardized": True, "skewness": 2, "kurtosis": 7}, "cannot reach their corr"),
    ],
)
def test_refusals(block, message):
    with pytest.raises(InputError, match=message):
        build_population(block)


def test_standardized_solves_a_feedback_loop():
    assert_allclose(np.diag(covariance({"model": "a ~ .3*b + .4*x; b ~ .2*a + .3*z", "standardized": True})), 1)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_is_a_point_of_its_own_analysis_model(name):
    population = pickle.loads(pickle.dumps(build_population({"use": name})))
    model = compile_model(Analysis(**population.analysis), population.groups)
    true = population.truth(model)
    theta = np.array([true.values[p.name, p.group] for p in model.coordinates])
    assert discrepancy(population.moments_of(model), observed_moments(model.layout, theta)) == pytest.approx(
        0, abs=1e-10
    )
    assert 0 < np.count_nonzero(theta[model.penalized]) < model.penalized.sum()


@pytest.mark.parametrize("name", ["cfa", "mediation", "regression"])
def test_a_family_can_be_standardized(name):
    assert_allclose(np.diag(covariance({"use": name, "standardized": True})), 1)


def test_cfa_spells_the_design_of_koch_and_van_erp():
    family = {"use": "cfa", "items": 3, "loadings": 0.75, "factor_correlation": 0.5, "residual_variance": 0.3}
    family |= {"cross_loadings": ["f1=~y4", "f2 =~ y3"], "cross_loading_size": 0.5}
    loadings = np.array([[0.75, 0.75, 0.75, 0.5, 0, 0], [0, 0, 0.5, 0.75, 0.75, 0.75]]).T
    assert_allclose(covariance(family), loadings @ [[1, 0.5], [0.5, 1]] @ loadings.T + 0.3 * np.eye(6))


def test_counts_place_cross_loadings_and_residual_covariances():
    block = {"use": "cfa", "factors": 3, "items": 5, "cross_loadings": 3, "residual_covariances": 2}
    (values,) = build_population(block).content()["values"]
    assert [name for name, value in values.items() if value == 0.3 and name[0] == "y"] == ["y5~f2", "y10~f3", "y15~f1"]
    assert [name for name, value in values.items() if value == 0.2] == ["y1~~y6", "y2~~y11"]


def test_nonzero_shares_out_the_weights():
    (values,) = build_population({"use": "mimic", "predictors": 40, "nonzero": 12}).content()["values"]
    assert [values.get(f"f~x{j}", 0) for j in range(1, 41)] == [0.2] * 4 + [0.5] * 4 + [0.8] * 4 + [0] * 28


@pytest.mark.parametrize(
    ("settings", "first_row"),
    [
        ({"correlation": 0}, [1, 0, 0]),
        ({"correlation": 0.5}, [1, 0.5, 0.5]),
        ({"correlation": 0.5, "correlation_pattern": "autoregressive"}, [1, 0.5, 0.25]),
        ({"correlation": [[2, 0.1, 0.3], [0.1, 1, 0], [0.3, 0, 1]]}, [2, 0.1, 0.3]),
    ],
)
def test_predictor_correlations(settings, first_row):
    assert_allclose(covariance({"use": "regression", "predictors": 3} | settings)[0, :3], first_row)


def test_a_fitted_model_is_a_population_with_its_moments(hs):
    fit = simstudy.fit("x1 ~ x4 + ageyr", hs, group="school")
    population = build_population(simstudy.as_population(fit))
    assert population.groups == ("Pasteur", "Grant-White")
    for school, (mean, within) in zip(population.groups, population.moments, strict=True):
        cases = hs.loc[hs["school"] == school, list(population.variables)]
        assert_allclose(mean, cases.mean(), atol=1e-5)
        assert_allclose(within, cases.cov(ddof=0), atol=1e-5)
    assert simstudy.simulate(fit, 301, seed=1)["group"].value_counts().to_dict() == {"Pasteur": 156, "Grant-White": 145}


def test_a_plugin_needs_only_variables_and_draw(monkeypatch):
    monkeypatch.setattr(registry, "_PLUGINS", {})

    @simstudy.register_population("walk")
    class Walk(simstudy.Population):
        drift: float = 0.5
        variables = ("y",)

        def draw(self, n, rng):
            return Draw({"y": np.cumsum(self.drift + rng.normal(size=n))})

        def true_values(self):
            return {"drift": self.drift}

    population = build_population({"use": "walk", "drift": 2})
    assert population_names() == [*FAMILIES, "walk"]
    assert population.content() == {"use": "walk", "drift": 2}
    assert population.truth(compile_model(Analysis(model="y ~ 1"))).values == {("drift", ""): 2}
    assert simstudy.simulate("walk", 400, seed=1)["y"].diff().mean() == pytest.approx(0.5, abs=0.2)
    with pytest.raises(InputError, match="Did you mean 'drift'"):
        build_population({"use": "walk", "drfit": 2})
    with pytest.raises(InputError, match="is taken"):
        simstudy.register_population("cfa")(Walk)


def test_a_plugin_must_declare_its_missing_values(monkeypatch):
    monkeypatch.setattr(registry, "_PLUGINS", {})

    @simstudy.register_population("incomplete")
    class Incomplete(simstudy.Population):
        variables = ("y",)

        def draw(self, n, rng):
            return Draw({"y": np.full(n, np.nan)})

    with pytest.raises(InputError, match="missing cells of 'y'"):
        simstudy.simulate("incomplete", 5)
