"""True values: by hand, and against ML on the population's own moments."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from simstudy import InputError
from simstudy.methods.registry import make_method
from simstudy.populations import accuracy
from simstudy.populations.registry import build_population
from simstudy.sem.model.compiled import compile_model
from simstudy.sem.model.sample import Sample
from simstudy.sem.syntax.options import Analysis
from simstudy.study.execution.alignment import align

ONE_FACTOR = "f =~ .7*x1 + .7*x2 + .7*x3"
TWO_FACTORS = "f1 =~ .7*y1 + .6*y2 + .5*y3; f2 =~ .8*y4 + .6*y5 + .5*y6; f1 ~~ .4*f2"
MEASUREMENT = "f1 =~ y1 + y2 + y3; f2 =~ y4 + y5 + y6"


def truth(population, model, **options):
    """True values by name, or by name@group."""
    built = build_population({"model": population, "standardized": True} if isinstance(population, str) else population)
    compiled = compile_model(Analysis(model=model, **options), built.groups if "group" in options else ("",))
    return {name + (group and f"@{group}"): value for (name, group), value in built.truth(compiled).values.items()}


def holds(values, expected):
    assert {name: values[name] for name in expected} == pytest.approx(expected, abs=1e-11, nan_ok=True)


def fit_moments(population, model):
    order = [population.variables.index(name) for name in model.columns]
    means = [mean[order] for mean, _ in population.moments]
    covariances = [covariance[np.ix_(order, order)] for _, covariance in population.moments]
    return make_method("ml", {}).fit(Sample.from_moments(model, means, covariances, [1000] * len(means)), 0)


def test_a_marker_rescales_the_factor():
    holds(truth(ONE_FACTOR, "f =~ x1 + x2 + x3"), {"f=~x2": 1, "f=~x3": 1, "f~~f": 0.49, "x1~~x1": 0.51})


def test_a_fixed_residual_variance_rescales_an_outcome_factor():
    values = truth(f"{ONE_FACTOR}; f ~ .6*z", "f =~ x1 + x2 + x3; f ~ z", std_lv=True)
    holds(values, {"f=~x1": 0.7 * 0.8, "f~z": 0.6 / 0.8})


def test_signs_follow_the_first_loading():
    values = truth(TWO_FACTORS.replace(".7*y1", "-.7*y1"), MEASUREMENT, std_lv=True)
    holds(values, {"f1=~y1": 0.7, "f1=~y2": -0.6, "f1~~f2": -0.4})


def test_what_the_population_lacks_is_exactly_zero():
    values = truth(TWO_FACTORS, MEASUREMENT, penalize=("cross_loadings", "residual_covariances"))
    assert values["f1=~y5"] == values["y1~~y4"] == values["y1~~y2"] == 0


def test_an_omitted_cross_loading_leaves_the_other_values_alone():
    values = truth(f"{TWO_FACTORS}; f1 =~ .2*y6", MEASUREMENT, std_lv=True)
    holds(values, {"f2=~y6": 0.5, "y6~~y6": 1 - 0.25 - 0.04 - 2 * 0.5 * 0.2 * 0.4})


def test_an_omitted_confounder_does_not_make_a_null_effect_true():
    assert truth("y ~ 0*x + .5*z; x ~~ .6*z", "y ~ x")["y~x"] == 0


def test_a_factor_that_the_population_lacks_has_no_truth():
    values = truth(TWO_FACTORS, f"{MEASUREMENT}; g =~ a*f1 + a*f2")
    holds(values, {"g~~g": math.nan, "f1~~f1": math.nan, "f1=~y2": 6 / 7})


@pytest.mark.parametrize("model", ["f1 =~ y4 + y1 + y2 + y3", "f1 =~ 1*y1 + 1*y2 + y3", "f1 =~ NA*y1 + y2 + y3"])
def test_a_factor_without_a_usable_anchor_has_no_scale(model):
    holds(truth(TWO_FACTORS, model), {"f1=~y3": math.nan, "f1~~f1": math.nan, "y3~~y3": 0.75})


def test_differences_are_in_the_metric_of_the_population():
    block = {"use": "invariance", "anchor": False}
    values = truth(block, **build_population(block).analysis)
    holds(values, {"diff(f=~y6)@2": -0.3, "diff(y2~1)@2": 0.5, "f~~f@2": 1.2, "f~1@2": 0.3})
    assert values["diff(f=~y1)@2"] == values["diff(y6~1)@2"] == 0


def test_likert_scores_keep_invariant_items_invariant():
    block = {"use": "invariance", "likert": {"categories": 5}}
    values = truth(block, **build_population(block).analysis)
    assert {name for name, value in values.items() if "diff" in name and value} == {"diff(f=~y6)@2", "diff(y2~1)@2"}


def test_groups_analysed_as_one():
    shifted = {"model": "y ~ .5*x + c(0, 2)*1; x ~~ 1*x; y ~~ 1*y"}
    holds(truth(shifted, "y ~ x + 1"), {"y~x": 0.5, "y~1": 1, "y~~y": 2})
    assert truth({"model": "y ~ c(.5, .2)*x", "standardized": True}, "y ~ x") == {}


def test_a_variable_that_the_population_lacks_is_refused():
    with pytest.raises(InputError, match="lacks: x9"):
        truth(ONE_FACTOR, "f =~ x1 + x2 + x9")


VARIANCES = "; ".join(f"y{j} ~~ {{p{j}}}*y{j}" for j in range(1, 7))
ITEMS = "f =~ {a}*y1 + {b}*y2 + {c}*y3; y1 ~ {d}*1; y2 ~ {e}*1; y1 ~~ {p1}*y1; y2 ~~ {p2}*y2; y3 ~~ {p3}*y3"
# Each population has random values, and the analysis is a correct model that is identified in another way.
DESIGNS = {
    "regression for a covariance, with standardized factors": (
        "f1 =~ {a}*y1 + {b}*y2 + {c}*y3; f2 =~ {d}*y4 + {e}*y5 + {a}*y6; f1 ~~ 2*f1 + {b}*f2; f2 ~~ 3*f2; " + VARIANCES,
        {"model": f"{MEASUREMENT}; f2 ~ b*f1; twice := 2*b", "std_lv": True},
    ),
    "effects coding": (
        ITEMS.replace("{a}", "3") + "; f ~~ {p4}*f; f ~ {e}*1",
        {"model": "f =~ NA*y1 + a*y1 + b*y2 + c*y3; y1 ~ s*1; y2 ~ t*1; y3 ~ u*1; f ~ 1; a+b+c == 3; s+t+u == 0"},
    ),
    "groups tied by equality": (
        ITEMS + "; f ~~ c({p4}, {p5})*f; f ~ c({a}, {b})*1",
        {"model": "f =~ y1 + y2 + y3", "std_lv": True, "group": "g", "group_equal": ("loadings", "intercepts")},
    ),
    "time counted from the last wave": (
        "i =~ 1*y1 + 1*y2 + 1*y3 + 1*y4; s =~ 0*y1 + 1*y2 + 2*y3 + 3*y4; i ~ {a}*1 + {b}*y5; s ~ {c}*1 + {d}*y5;"
        "y5 ~ {e}*1; i ~~ 2*i + {e}*s; s ~~ 1*s; " + VARIANCES,
        {"model": "i =~ 1*y1+1*y2+1*y3+1*y4; s =~ -3*y1 + -2*y2 + -1*y3 + 0*y4; i + s ~ 1 + y5; y1+y2+y3+y4 ~ 0*1"},
    ),
    "an omitted mediator, and a predictor that has a cause": (
        "y1 ~ {a}*y2 + {b}*y3; y2 ~ {c}*y4 + {a}*1; y4 ~ {d}*y5 + {e}*1; y3 ~ {e}*y5; " + VARIANCES,
        {"model": "y1 ~ y4 + y3", "fixed_x": False, "meanstructure": True},
    ),
    "higher order, with a marker intercept": (
        "f1 =~ {a}*y1 + {b}*y2; f2 =~ {c}*y3 + {d}*y4; f3 =~ {e}*y5 + {a}*y6; g =~ {b}*f1 + {c}*f2 + {d}*f3;"
        "f1 ~~ 1*f1; f2 ~~ .5*f2; f3 ~~ .7*f3; g ~~ 2*g; g ~ {a}*1; y1 ~ {b}*1; " + VARIANCES,
        {"model": "f1 =~ y1 + y2; f2 =~ y3 + y4; f3 =~ y5 + y6; g =~ f1 + f2 + f3; y1 ~ 0*1; f1 ~ 1"},
    ),
}
sizes = st.floats(0.5, 0.9)
coefficients = st.builds(lambda size, sign: size * sign, sizes, st.sampled_from([-1, 1]))


@pytest.mark.parametrize("design", DESIGNS)
@settings(max_examples=15)
@given(st.fixed_dictionaries(dict.fromkeys("abcde", coefficients) | {f"p{j}": sizes for j in range(1, 7)}))
def test_ml_on_population_moments_returns_the_truth(design, numbers):
    text, options = DESIGNS[design]
    population = build_population({"model": text.format(**numbers)})
    model = compile_model(Analysis(**options), population.groups)
    true = population.truth(model)
    fit = align(fit_moments(population, model), true)
    keys = [(p.name, p.group) for p in model.parameters]
    assert fit.status == "ok"
    assert fit.columns["estimate"] == pytest.approx([true.values[key] for key in keys], abs=1e-4)
    assert fit.columns["standardized"] == pytest.approx([true.standardized[key] for key in keys], abs=1e-4)
    assert accuracy.discrepancy(population.moments_of(model), fit.moments) == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("family", ["mimic", "cfa"])
def test_model_error_has_its_rmsea_and_keeps_the_truth(family):
    sizes = {"mimic": {"predictors": 4}, "cfa": {"cross_loadings": None, "items": 3}}[family]
    population = build_population({"use": family, "rmsea": 0.06, **sizes})
    model = compile_model(Analysis(**population.analysis))
    fit, true = fit_moments(population, model), population.truth(model)
    discrepancy = fit.measures["chisq"] / 1000
    assert math.sqrt(discrepancy / fit.measures["df"]) == pytest.approx(0.06, abs=1e-7)
    assert accuracy.discrepancy(population.moments_of(model), fit.moments) == pytest.approx(discrepancy)
    assert fit.columns["estimate"] == pytest.approx([true.values[p.name, ""] for p in model.parameters], abs=1e-4)


def test_likert_truth_is_what_ml_finds_in_the_scores():
    block = {"use": "cfa", "cross_loadings": None, "items": 3, "likert": {"categories": 4}}
    population = build_population(block)
    model = compile_model(Analysis(**population.analysis))
    fit, true = fit_moments(population, model), population.truth(model)
    assert true.values["f1=~y1", ""] < 0.6
    assert fit.columns["estimate"] == pytest.approx([true.values[p.name, ""] for p in model.parameters], abs=1e-3)
