"""Tables 1 and 2 of Jacobucci and Grimm (2018), on Holzinger and Swineford's data."""

import math

import pytest

import simstudy

MODEL = "f =~ x1 + x2 + x3 + x4 + x5 + x6"
OPTIONS = {"std_lv": True, "meanstructure": True, "penalize": ["f=~x1", "f=~x2", "f=~x3"]}


@pytest.fixture
def scores(hs):
    items = hs[[f"x{i}" for i in range(1, 7)]]
    return (items - items.mean()) / items.std()


def loadings(fit):
    return fit.estimates["estimate"][:6].tolist()


def printed_bic(fit):
    """The paper counts all 18 parameters, however much they are shrunk."""
    return -2 * fit.measures["logl"] + 18 * math.log(301)


def test_ml(scores):
    fit = simstudy.fit(MODEL, scores, method="ml", **OPTIONS)
    assert loadings(fit) == pytest.approx([0.418, 0.212, 0.202, 0.851, 0.845, 0.839], abs=0.001)
    assert fit.measures["bic"] == pytest.approx(4656.5, abs=0.05)
    assert fit.measures["rmsea"] == pytest.approx(0.187, abs=0.0005)


@pytest.mark.parametrize(
    ("strength", "printed", "bic"), [(0.34, [0.308, 0.149, 0.139], 4661.8), (0.68, [0.246, 0.116, 0.107], 4669.2)]
)
def test_ridge(scores, strength, printed, bic):
    """The paper minimized F_ML/2 + λΣθ², so its λ is half of ours."""
    fit = simstudy.fit(MODEL, scores, method="ridge", lambdas=[strength], relative=False, **OPTIONS)
    assert loadings(fit)[:3] == pytest.approx(printed, abs=0.003)
    assert printed_bic(fit) == pytest.approx(bic, abs=0.3)


@pytest.mark.parametrize(
    ("variance", "printed"),
    [(0.01, [0.309, 0.154, 0.140, 0.835, 0.835, 0.819]), (0.005, [0.244, 0.120, 0.107, 0.830, 0.832, 0.810])],
)
def test_small_variance_priors(scores, variance, printed):
    fit = simstudy.fit(MODEL, scores, method="bayes_ridge", variance=variance, relative=False, seed=1, **OPTIONS)
    assert fit.status == "ok"
    assert loadings(fit) == pytest.approx(printed, abs=0.02)
