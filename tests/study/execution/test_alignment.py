"""A study puts each fit's factors in the true order and directions, and no method is told the truth."""

from pathlib import Path

import numpy as np
import pytest

import simstudy
from simstudy.populations.contract import Truth
from simstudy.sem.model.compiled import compile_model
from simstudy.sem.model.layout import observed_moments
from simstudy.sem.model.symmetry import exchangeable_factors
from simstudy.sem.syntax.options import Analysis
from simstudy.study.execution.alignment import align

ITEMS = " + ".join(f"x{i}" for i in range(1, 10))
# The true factors are not in the order of their items, and the first loading of one is against the others.
POPULATION = """
f1 =~ .7*x7 + .7*x8 + .7*x9
f2 =~ .7*x1 + -.7*x2 + -.7*x3
f3 =~ .7*x4 + .7*x5 + .7*x6
f1 ~~ .3*f2 + -.2*f3
"""
MIRROR = """
import numpy as np
import simstudy

@simstudy.register("mirror")
class Mirror(simstudy.Method):
    def fit(self, sample, seed):
        parameters = [p for p in reversed(sample.model.parameters) if p.kind == "loading"]
        estimate = np.array([0.6, -0.7, -0.8])
        columns = {"estimate": estimate, "lower": estimate - 0.1, "upper": estimate + 0.2, "se": np.array([1.0, 2, 3])}
        columns["p_positive"] = np.array([0.9, 0.2, 0.0])
        return simstudy.Fit(method=self, sample=sample, parameters=tuple(parameters), columns=columns)
"""


def test_exchangeable_factors_are_matched_to_the_true_ones():
    study = {
        "replications": 10,
        "conditions": {"n": 1000},
        "population": {"model": POPULATION, "standardized": True},
        "analysis": {"model": f"f1 + f2 + f3 =~ {ITEMS}", "std_lv": True, "penalize": "loadings"},
        "methods": ["mcp"],
    }
    results = simstudy.run(study, out="a", jobs=1, progress=False)
    rates = results.summary(["tpr", "fpr"], "penalized").set_index("measure")["value"]
    assert rates["tpr"] == 1
    assert rates["fpr"] < 0.05
    assert (results.estimates["estimate"] - results.estimates["truth"]).abs().max() < 0.25


def test_a_plugin_that_ignores_signs_is_scored_like_any_other():
    Path("mirror.py").write_text(MIRROR)
    study = {
        "replications": 1,
        "conditions": {"n": 50},
        "population": {"model": "f =~ .8*a + .7*b + -.6*c", "standardized": True},
        "analysis": {"model": "f =~ a + b + c", "std_lv": True},
        "methods": ["mirror"],
    }
    rows = simstudy.run(study, out="a", jobs=1, plugins=["mirror.py"], progress=False).estimates
    assert rows["estimate"].tolist() == rows["truth"].tolist() == [-0.6, 0.7, 0.8]
    assert rows["lower"].tolist() == pytest.approx([-0.8, 0.5, 0.6])
    assert rows["upper"].tolist() == pytest.approx([-0.5, 0.8, 0.9])
    assert rows["p_positive"].tolist() == pytest.approx([0.1, 0.8, 1])
    assert rows["se"].tolist() == [1, 2, 3]


@pytest.mark.parametrize("method", ["ml", "lasso", "bayes"])
def test_a_turned_fit_is_the_fit_with_that_factor_turned(hs, method):
    """Listing a reversed item first turns the factor by the usual rule. One definition is negated, and one is not."""
    data = hs.assign(x4=-hs["x4"])
    rest = "\nf ~ a*x1 + b*x2; x3 ~ c*x1; product := a*c; sum := a + c"
    options = {"std_lv": True, "penalize": ["a", "b"]} | ({"lambdas": [0.1, 0.01]} if method == "lasso" else {})
    fit = simstudy.fit("f =~ x4 + x5 + x6" + rest, data, method, **options)
    expected = simstudy.fit("f =~ x4 + x5 + x6" + rest, hs, method, **options)
    moments, signs = observed_moments(fit.model.layout, fit.theta), np.where(np.arange(len(fit.parameters)), 1, -1)
    align(fit, Truth({("f=~x4", ""): -1, ("f=~x5", ""): 1, ("f=~x6", ""): 1}, {}))
    tolerance = 0.01 if method == "bayes" else 1e-6
    assert np.allclose(observed_moments(fit.model.layout, fit.theta).sigma, moments.sigma)
    for name in ("estimate", "standardized"):
        assert fit.estimates[name].to_numpy() == pytest.approx(signs * expected.columns[name], abs=tolerance)
    assert fit.estimates["se"].to_numpy() == pytest.approx(expected.estimates["se"], abs=tolerance, nan_ok=True)
    if method == "lasso":
        assert fit.path["sum"].to_numpy() == pytest.approx(expected.path["sum"], abs=tolerance)
    else:
        assert fit.columns["upper"][1:] == pytest.approx(expected.columns["upper"][1:], abs=3 * tolerance)
    if method == "bayes":
        assert fit.draws.mean(["chain", "draw"]).to_numpy() == pytest.approx(fit.estimates.query("free")["estimate"])


@pytest.mark.parametrize(
    ("model", "options", "expected"),
    [
        (f"a + b + c =~ {ITEMS}", {}, [("a", "b", "c")]),
        ("a =~ x1 + x2; b =~ x3 + x4", {"penalize": ["loadings", "cross_loadings"]}, [("a", "b")]),
        ("a =~ x1 + x2; b =~ x3 + x4", {"penalize": ["cross_loadings"]}, []),
        (f"a + b + c =~ {ITEMS}; c ~ a + b", {}, [("a", "b")]),
        (f"a + b + c =~ {ITEMS}; a ~~ 0*b", {}, [("a", "b")]),
        (f"a + b =~ {ITEMS}; a =~ 0*x9", {}, []),
        (f"a + b =~ {ITEMS}", {"group": "g"}, [("a", "b")] * 2),
        (f"a + b =~ {ITEMS}", {"group": "g", "group_equal": "loadings"}, [("a", "b")]),
    ],
)
def test_only_factors_that_the_model_cannot_tell_apart_change_places(model, options, expected):
    analysis = Analysis(**{"model": model, "std_lv": True, "penalize": "loadings"} | options)
    compiled = compile_model(analysis, ("1", "2") if analysis.group else ("",))
    assert [alike.factors for alike in exchangeable_factors(compiled)] == expected
