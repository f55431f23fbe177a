"""Intervals after selection, against closed forms. benchmarks/coverage.py measures their coverage at length."""

import numpy as np
import pytest
from scipy import optimize, stats

import simstudy
from simstudy.analysis.reports.tables import View, build_table
from simstudy.methods.penalized.intervals.polyhedral import _means_with

POPULATION = {"use": "regression", "predictors": 5, "weights": [0.4, 0.15, 0.1], "correlation": 0.4}
MODEL = "y ~ x1 + x2 + x3 + x4 + x5"
DATA = simstudy.simulate(POPULATION, 200, seed=2)


def table(data=DATA, model=MODEL, method="lasso", **settings):
    fit = simstudy.fit(model, data, method, "regressions", **settings)
    return fit.estimates.query("penalized").set_index("parameter")


def test_debiasing_a_regression_gives_least_squares():
    debiased, plain = table(inference="debiased"), table(method="ml")
    assert ((debiased["lower"] + debiased["upper"]) / 2).to_numpy() == pytest.approx(plain["estimate"], abs=1e-6)
    assert (debiased["upper"] - debiased["lower"]).to_numpy() == pytest.approx(
        plain["upper"] - plain["lower"], rel=0.03
    )
    assert (debiased["estimate"] == 0).any() and set(debiased["intervals"]) == {"full model"}


def test_what_the_full_model_does_not_identify_gets_an_infinite_interval(hs):
    fit = simstudy.fit("v =~ x1 + x2 + x3\nt =~ x4 + x5 + x6", hs, "lasso", "cross_loadings", inference="debiased")
    rows = fit.estimates.set_index("parameter")
    assert np.isinf(rows.loc["v=~x4", ["lower", "upper"]].astype(float)).all() and np.isfinite(
        rows.loc["x1~~x1", "upper"]
    )


def test_one_predictor_has_the_truncated_normal_s_interval():
    """The lasso keeps a slope whose least-squares estimate is over λσ²/2s², so that is where it is truncated."""
    row = table(model="y ~ x3", inference="polyhedral", lambdas=0.3, relative=False).iloc[0]
    x, y = (DATA[name] - DATA[name].mean() for name in ("x3", "y"))
    variance = ((y - row["estimate"] * x) ** 2).mean()
    slope, error, edge = x @ y / (x @ x), np.sqrt(variance / (x @ x)), 0.3 * variance / 2 / x.var(ddof=0)

    distance, error = (slope - edge) / error, np.sqrt(((y - slope * x) ** 2).mean() / (x @ x))

    def limit(probability):
        return slope + error * optimize.brentq(
            lambda mean: stats.truncnorm.cdf(0, -distance - mean, np.inf, mean) - probability, -20, 20
        )

    assert row[["lower", "upper"]].tolist() == pytest.approx([limit(0.975), limit(0.025)], abs=0.03 * error)
    assert row["lower"] < slope - 2.05 * error


def test_an_estimate_on_the_edge_of_its_selection_has_an_infinite_limit():
    lower, upper = _means_with(np.array([[0.975], [0.025]]), np.array([-0.01, -np.inf]), np.array([np.inf, np.inf]))
    assert lower.tolist() == pytest.approx([-np.inf, -1.96], abs=1e-3) and np.isfinite(upper).all()


def test_a_split_estimates_on_cases_that_did_not_select():
    fit = simstudy.fit(MODEL, DATA, "lasso", "regressions", inference="split", split_share=0.4)
    (chooser,), (rest,) = fit.solved.sample.groups, fit.sample.groups
    assert (len(chooser), len(rest)) == (80, 120) and not np.isin(rest[:, 0], chooser[:, 0]).any()
    kept = np.flatnonzero(fit.theta[:5])
    slopes = np.linalg.lstsq(np.column_stack([rest[:, kept], np.ones(120)]), rest[:, -1])[0]
    assert fit.theta[kept] == pytest.approx(slopes[:-1], abs=1e-6) and "ignore" not in fit.message


def test_the_bootstrap_chooses_lambda_again_and_matches_least_squares_without_a_penalty():
    rows, plain = table(inference="bootstrap", resamples=300, lambdas=1e-6), table(method="ml", se="robust")
    assert rows["se"].to_numpy() == pytest.approx(plain["se"], rel=0.15)
    # Neither λ alone gives both exact zeros and estimates this large.
    rows = table(model="y ~ x4", data=DATA[:40], inference="bootstrap", resamples=100, lambdas=[10, 1e-6])
    assert sorted(rows[["lower", "upper"]].iloc[0].abs())[0] == 0 and (rows["upper"] - rows["lower"]).iloc[0] > 0.3


@pytest.mark.parametrize("inference", ["split", "debiased", "polyhedral", "bootstrap"])
@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=pytest.mark.long) for kind in ("groups", "missing", "ordinal")]
)
def test_every_inference_goes_with_every_kind_of_data(inference, kind):
    extra = {"groups": {"groups": 2}, "missing": {"missing": {"rate": 0.2}}, "ordinal": {"likert": {"categories": 4}}}
    data = simstudy.simulate({"use": "mimic", "predictors": 3, "weights": 0.6, "nonzero": 1} | extra[kind], 600, seed=1)
    options = {"groups": {"group": "group"}, "missing": {}, "ordinal": {"ordered": True}}[kind]
    options |= {"resamples": 40} if inference == "bootstrap" else {}
    model = "f =~ y1 + y2 + y3 + y4 + y5 + y6\nf ~ x1 + x2 + x3"
    ours, plain = (
        table(data, model, **own).iloc[0]
        for own in (
            options | {"inference": inference},
            {"method": "ml"} | {k: v for k, v in options.items() if k != "resamples"},
        )
    )
    assert ours["lower"] < plain["estimate"] + plain["se"] and ours["upper"] > plain["estimate"] - plain["se"]
    assert 2 < (ours["upper"] - ours["lower"]) / plain["se"] < 12


def test_a_study_scores_each_interval_against_its_own_parameter(tmp_path):
    methods = {name: {"use": "lasso", "inference": name} for name in ("split", "debiased", "polyhedral")}
    study = {"seed": 1, "replications": 150, "conditions": {"n": [100]}, "population": POPULATION}
    results = simstudy.run(
        study | {"methods": methods | {"naive": {"use": "lasso", "refit": True}}}, out=tmp_path, jobs=1, progress=False
    )
    rows = results.estimates.query("method == 'polyhedral' and penalized")
    alone = rows[(rows["estimate"] != 0).groupby(rows["fit"]).transform("sum").eq(1) & (rows["estimate"] != 0)]
    assert alone.query("parameter == 'y~x1'")["selected_truth"].to_numpy() == pytest.approx(0.4 + 0.4 * 0.25, abs=1e-6)
    assert rows.loc[rows["estimate"] == 0, "selected_truth"].isna().all() and np.isinf(rows["lower"]).any()
    found = results.summary(["selected_coverage", "width"], ["penalized"]).set_index(["measure", "method"])
    for name in ("split", "polyhedral"):
        assert found["value"]["selected_coverage", name] > 0.95 - 3 * found["mcse"]["selected_coverage", name]
    assert found["value"]["width", "polyhedral"] == np.inf
    notes = build_table(results, View(measures=["coverage"])).notes
    assert {"Intervals ignore the selection: naive.", "Intervals are for the full model: debiased."} <= set(notes)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"method": "mcp", "inference": "polyhedral"}, "polyhedral cannot go with mcp"),
        ({"inference": "polyhedral", "criterion": "cv"}, "cannot go with criterion=cv"),
        ({"inference": "polyhedral", "estimator": "uls"}, "cannot go with uls"),
        ({"inference": "bootstrap", "criterion": "stability"}, "cannot go with inference=bootstrap"),
        ({"method": "ridge", "inference": "split"}, "no selected model"),
        ({"resamples": 50}, "needs inference=bootstrap"),
        ({"inference": "split", "split_share": 0.005}, "part of the split sample"),
    ],
)
def test_bad_input_is_refused(settings, words):
    with pytest.raises(simstudy.InputError, match=words):
        table(**settings)
