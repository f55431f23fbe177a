"""Penalized fits against closed forms, optimality conditions and lessSEM's stored objectives."""

from pathlib import Path

import hypothesis
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import simstudy
from simstudy.numerics.backend import TRACES
from simstudy.sem.discrepancy.normal.densities import deviances

WORKLOADS = Path(__file__).parents[3] / "benchmarks" / "workloads"
MIMIC = "f =~ x1 + x2 + x3\nf ~ x4 + x5 + x6 + x7 + x8 + x9"
SPARSE = ["lasso", "elastic_net", "adaptive_lasso", "scad", "mcp"]


def mimic(data, method, **settings):
    return simstudy.fit(MIMIC, data, method=method, penalize=["regressions"], **settings)


def values(fit, column="estimate"):
    return fit.estimates.set_index("parameter")[column]


def with_covariance(covariance, names, n=200):
    """Cases whose covariance matrix, divided by N, is exactly this."""
    noise = np.random.default_rng(0).normal(size=(n, len(names)))
    white = np.linalg.qr(noise - noise.mean(axis=0))[0] * np.sqrt(n)
    return pd.DataFrame(white @ np.linalg.cholesky(covariance).T, columns=names)


@pytest.mark.parametrize("sample", [1, 2, 3])
@pytest.mark.parametrize("name", ["cfa", "mimic", "growth"])
def test_lasso_reaches_the_reference_objective(name, sample):
    reference = pd.read_csv(WORKLOADS / name / "lasso_path.csv").query("sample == @sample")
    fit = simstudy.fit(
        (WORKLOADS / name / "model.lav").read_text(),
        pd.read_csv(WORKLOADS / name / f"sample{sample}.csv"),
        method="lasso",
        penalize=["cross_loadings" if name == "cfa" else "regressions"],
        lambdas=reference["lambda"].tolist(),
        relative=False,
    )
    assert (fit.path["status"] == "ok").all()
    gaps = fit.path["objective"].to_numpy() - reference["objective"].to_numpy()
    assert gaps.max() < 1e-6
    assert gaps.min() > -1e-3  # the same objective, and not merely a smaller number


@pytest.mark.parametrize(
    ("method", "settings", "solution"),
    [
        ("lasso", {}, lambda s: max(0.5 - s / 2, 0)),
        ("ridge", {}, lambda s: 0.5 / (1 + s)),
        ("elastic_net", {"alpha": 0.3}, lambda s: max(0.5 - 0.3 * s / 2, 0) / (1 + 0.7 * s)),
        ("adaptive_lasso", {}, lambda s: max(0.5 - s / 0.5 / 2, 0)),
        ("mcp", {"gamma": 3}, lambda s: 0.5 if 3 * s <= 0.5 else max(1 - s, 0) / (2 - 1 / 3)),
        ("scad", {}, lambda s: 0.5 if 3.7 * s <= 0.5 else max(0.5 - s / 2, 0) if s >= 1 / 3 else (2.7 - 3.7 * s) / 4.4),
    ],
)
def test_closed_forms(method, settings, solution):
    data, lambdas = with_covariance([[1, 0.5], [0.5, 1.25]], ["x", "y"]), [1.5, 0.8, 0.4, 0.25, 0.1, 0]
    path = simstudy.fit("y ~ x; y ~~ 1*y", data, method, "y~x", lambdas=lambdas, relative=False, **settings).path
    assert path["y~x"].tolist() == pytest.approx([solution(s) for s in lambdas], abs=1e-6)
    assert (path["y~x"] == 0).tolist() == [solution(s) == 0 for s in lambdas]
    if method == "ridge":
        assert path["npar"].tolist() == pytest.approx([1 / (1 + s) for s in lambdas])


@pytest.mark.parametrize("method", ["ridge", *SPARSE])
def test_a_relative_penalty_is_the_raw_one_on_z_scores(hs, method):
    data = hs[["x1", "x4", "x5", "x7", "x9"]] * [30, 0.01, 1, 1000, 0.2]
    fit, raw = (
        simstudy.fit("x1 ~ x4 + x5 + x7 + x9", frame, method, "regressions", relative=relative)
        for frame, relative in ((data, True), (data / data.std(ddof=0), False))
    )
    assert fit.measures["lambda"] == pytest.approx(raw.measures["lambda"])
    assert fit.theta[:4] * data.std().iloc[1:].to_numpy() / data["x1"].std() == pytest.approx(raw.theta[:4], abs=1e-6)


@pytest.mark.parametrize("method", ["ridge", *SPARSE])
@hypothesis.settings(max_examples=10)
@given(st.lists(st.floats(-3, 3), min_size=9, max_size=9), st.sampled_from(["bic", "aic", "holdout"]))
def test_results_follow_the_units_of_the_data(method, powers, criterion):
    data = simstudy.holzinger_swineford().filter(regex=r"x\d")
    first, second = (mimic(frame, method, criterion=criterion) for frame in (data, (data + 7) * 10 ** np.array(powers)))
    assert second.status == "ok"
    assert np.allclose(values(first, "standardized"), values(second, "standardized"), rtol=0, atol=1e-4)
    assert np.array_equal(first.theta == 0, second.theta == 0)


@pytest.mark.parametrize("method", ["ridge", *SPARSE])
def test_optimality_conditions_along_the_path(hs, method):
    fit, ml = mimic(hs, method, relative=False), mimic(hs, "ml")
    model, size = fit.model, len(fit.theta)
    slopes = {
        "ridge": lambda t, s: 2 * s * t,
        "lasso": lambda t, s: s + 0 * t,
        "elastic_net": lambda t, s: s * (0.5 + t),
        "adaptive_lasso": lambda t, s: s / np.abs(ml.theta),
        "scad": lambda t, s: np.where(t <= s, s, np.maximum(3.7 * s - t, 0) / 2.7),
        "mcp": lambda t, s: np.maximum(s - t / 3, 0),
    }[method]
    assert (fit.path["status"] == "ok").all()
    thetas = fit.path[[p.key for p in model.coordinates]].to_numpy()
    for strength, theta in zip(fit.path["lambda"], thetas, strict=True):
        up, down = (deviances(model.layout, theta + h * np.eye(size), fit.sample.statistics) for h in (1e-5, -1e-5))
        gradient, slope = (up - down) / 2e-5, slopes(np.abs(theta), strength) * model.penalized
        violation = np.where(theta == 0, np.abs(gradient) - slope, np.abs(gradient + slope * np.sign(theta)))
        assert (violation / np.sqrt(4 + 2 * strength)).max() < 1e-6
    # The grid spans from nothing to nearly everything.
    assert np.abs(thetas[0, model.penalized]).max() < (0.01 if method == "ridge" else 1e-300)
    assert np.abs(thetas[-1] - ml.theta).max() < 0.03


@pytest.mark.parametrize("method", ["ridge", *SPARSE])
def test_no_penalty_is_ml(hs, method):
    fit, ml = mimic(hs, method, lambdas=[0]), mimic(hs, "ml")
    assert np.allclose(values(fit), values(ml), atol=1e-7)
    assert fit.measures["bic"] == pytest.approx(ml.measures["bic"])


def test_no_penalty_is_ml_under_missing_data(hs):
    hs.loc[[3, 50, 99], "x1"] = hs.loc[[3, 7, 200], "x2"] = np.nan
    fit, ml = mimic(hs, "lasso", lambdas=[0]), mimic(hs, "ml")
    assert np.allclose(values(fit), values(ml), atol=1e-7)
    assert fit.measures["ntotal"] == 301
    assert mimic(hs, "lasso", lambdas=[0], missing="listwise").measures["ntotal"] == 296


def test_one_compilation_serves_every_sample_size_and_penalty(hs):
    mimic(hs, "ridge"), mimic(hs, "ml")
    before = TRACES.copy()
    for n, method, settings in [
        (80, "lasso", {"n_lambdas": 100}),
        (150, "mcp", {"gamma": 2}),
        (9, "scad", {}),
        (99, "ml", {}),
    ]:
        mimic(hs.iloc[:n], method, **settings)
    assert before == TRACES


def test_ml_and_the_adaptive_lasso_bear_extreme_units(hs):
    rescaled = hs.assign(x1=hs["x1"] * 1e5, x2=hs["x2"] * 1e-4 + 7, x5=hs["x5"] * 1e6 - 1e8)
    for method in ("ml", "adaptive_lasso"):
        first, second = mimic(hs, method), mimic(rescaled, method)
        assert second.status == "ok"
        assert np.allclose(values(first, "standardized"), values(second, "standardized"), atol=1e-6)


def test_a_shared_label_is_one_parameter(hs):
    model = "f =~ x1 + a*x2 + a*x3 + a*x4 + x5"
    zeroed, kept = (simstudy.fit(model, hs, method="lasso", penalize=["a"], lambdas=[s]) for s in (50, 0.001))
    rows = ["f=~x2", "f=~x3", "f=~x4"]
    assert (values(zeroed)[rows] == 0).all()
    assert values(kept)[rows].nunique() == 1
    assert zeroed.measures["df"] == kept.measures["df"] + 1


def test_all_loadings_penalized_keeps_the_identified_part_of_the_path(hs):
    model, lambdas = "a =~ x1 + x2 + x3; b =~ x4 + x5 + x6; c =~ x7 + x8 + x9", [5, 0.2, 0.1, 0.05, 0.02, 0]
    fit = simstudy.fit(model, hs, method="lasso", std_lv=True, penalize=["loadings", "cross_loadings"], lambdas=lambdas)
    assert fit.estimates["penalized"].sum() == 27
    assert fit.path["status"].tolist() == ["ok"] * 5 + ["unidentified"]
    assert fit.status == "ok"
    assert values(fit)["b=~x5"] > 0.8  # the path left the stationary point at zero
    empty = simstudy.fit(model, hs, method="lasso", std_lv=True, penalize=["loadings", "cross_loadings"], lambdas=[5])
    assert np.isnan(values(empty)["a~~b"])
    assert empty.measures["npar"] == 9


@pytest.mark.parametrize("relative", [False, True])
@pytest.mark.parametrize("method", SPARSE)
def test_factors_with_the_same_items_do_not_settle_at_zero(hs, method, relative):
    model, options = "f1 + f2 + f3 =~ " + " + ".join(f"x{i}" for i in range(1, 10)), {"relative": relative}
    for lambdas in ([0.1, 0.01], [0.01]):
        fit = simstudy.fit(model, hs, method, "loadings", std_lv=True, lambdas=lambdas, **options)
        assert fit.status == "ok"
        assert fit.path["objective"].iloc[-1] < 0.354
    # One factor for the verbal tests is a solution too, and the path must be as good as that at every λ.
    path = simstudy.fit(model, hs, method, "loadings", std_lv=True, **options).path.query("status == 'ok'")
    if method != "adaptive_lasso":
        model = f"f1 =~ x4 + x5 + x6; {'; '.join(f'x{i} ~~ x{i}' for i in range(1, 10))}"
        one = simstudy.fit(model, hs, method, "loadings", std_lv=True, lambdas=list(path["lambda"]), **options).path
        assert (path["objective"].to_numpy() < one["objective"].to_numpy() + 1e-6).all()


def test_ridge_does_not_let_correlations_take_the_place_of_the_loadings(hs):
    model = "f1 + f2 + f3 =~ " + " + ".join(f"x{i}" for i in range(1, 10))
    fit = simstudy.fit(model, hs, "ridge", "loadings", std_lv=True)
    assert (fit.status, fit.admissible) == ("ok", True)
    path = fit.path.query("status == 'ok'")
    one = simstudy.fit(
        model.replace("f1 + f2 + ", ""), hs, "ridge", "loadings", std_lv=True, lambdas=list(path["lambda"])
    )
    assert (path["objective"].to_numpy() < one.path["objective"].to_numpy() + 1e-6).all()


def test_a_free_path_does_not_hold_a_factor_whose_loadings_are_penalized(hs):
    fit = simstudy.fit("f =~ x4 + x5 + x6; x1 ~ f", hs, "lasso", "loadings", std_lv=True)
    assert fit.status == "ok"
    assert values(fit, "standardized").iloc[:4].tolist() == pytest.approx([0.85, 0.85, 0.84, 0.41], abs=0.03)


def test_ridge_has_fewer_effective_parameters_as_lambda_rises(hs):
    def ridge(lambdas):
        return simstudy.fit("f =~ x1 + x2 + x3", hs, method="ridge", penalize=["loadings"], lambdas=lambdas)

    assert ridge([0]).measures["df"] == 0
    assert (np.diff(ridge([3, 1, 0.3, 0.1, 0]).path["npar"]) > 0).all()


def test_a_negative_variance_is_kept_and_flagged():
    data = with_covariance([[1, 0.8, 0.8], [0.8, 1, 0.5], [0.8, 0.5, 1]], ["x1", "x2", "x3"])
    fit = simstudy.fit("f =~ x1 + x2 + x3", data, method="ml")
    assert (fit.status, fit.admissible) == ("ok", False)
    assert values(fit)["x1~~x1"] == pytest.approx(-0.28)
    assert "x1" in fit.message


def test_an_unidentified_model_names_the_parameters(hs):
    fit = simstudy.fit("f =~ NA*x1 + x2 + x3 + x4", hs, method="ml")
    assert fit.status == "unidentified"
    assert "f=~x1, f=~x2, f=~x3, f=~x4, f~~f." in fit.message


def test_a_choice_at_the_edge_of_the_grid_is_flagged(hs):
    assert mimic(hs, "lasso", lambdas=[1, 0.2, 0.15, 0.11], relative=False).measures["at_edge"] == 0
    for lambdas, word in [([0.5, 0.4, 0.3], "smallest"), ([1e-3, 1e-4], "largest")]:
        fit = mimic(hs, "lasso", lambdas=lambdas, criterion="bic" if word == "smallest" else "cv_1se", relative=False)
        assert fit.measures["at_edge"] == 1
        assert word in fit.message


@pytest.mark.parametrize("criterion", ["bic", "cv"])
@pytest.mark.parametrize("method", ["lasso", "adaptive_lasso"])
def test_a_grid_from_the_data_goes_on_where_the_choice_lies_at_its_end(method, criterion):
    """Every weight is real and large, so the best model is nearly ML's."""
    data = simstudy.simulate("regression", n=2000, seed=1, predictors=4, weights=[1, 1, 1, 1])
    model = "y ~ x1 + x2 + x3 + x4"
    fit, ml = simstudy.fit(model, data, method, "regressions", criterion=criterion), simstudy.fit(model, data)
    assert (fit.measures["at_edge"], fit.message) == (0, "")
    if criterion == "bic":
        assert len(fit.path) > 40
        assert np.abs((fit.theta - ml.theta) / ml.columns["se"]).max() < 0.01


@pytest.mark.parametrize("criterion", ["bic", "aic", "ebic"])
def test_criteria_follow_their_formulas(hs, criterion):
    from math import comb

    fit = mimic(hs, "lasso", criterion=criterion, relative=False)
    path, chosen = fit.path, (fit.path.filter(like="f~x") != 0).sum(axis=1)
    saturated = fit.measures["unrestricted.logl"]
    deviance = 301 * (path["objective"] - path["lambda"] * path.filter(like="f~x").abs().sum(axis=1)) - 2 * saturated
    expected = deviance + (2 if criterion == "aic" else np.log(301)) * (6 + chosen)
    expected += np.log([comb(6, k) for k in chosen]) * (criterion == "ebic")
    assert np.allclose(path[criterion], expected)
    assert fit.measures["lambda"] == path["lambda"][expected.idxmin()]


def test_leave_one_out_cross_validation_matches_least_squares(hs):
    data = hs.iloc[:30]
    fit = simstudy.fit("x1 ~ x2 + x3", data, method="lasso", penalize=["x1~x3"], lambdas=[0], criterion="cv", folds=30)
    x, y, losses = np.column_stack([np.ones(30), data["x2"], data["x3"]]), data["x1"].to_numpy(), []
    for held in np.eye(30, dtype=bool):
        weights, squares, *_ = np.linalg.lstsq(x[~held], y[~held])
        losses.append(np.log(squares[0] / 29) + (y[held] - x[held] @ weights)[0] ** 2 / (squares[0] / 29))
    assert fit.path["cv"][0] == pytest.approx(np.mean(losses))
    assert fit.path["cv_se"][0] == pytest.approx(np.std(losses, ddof=1) / np.sqrt(30))


def test_the_one_standard_error_rule_takes_the_largest_lambda_within_reach(hs):
    fit = mimic(hs, "lasso", criterion="cv_1se", seed=1)
    best = fit.path.loc[fit.path["cv"].idxmin()]
    assert fit.measures["lambda"] == fit.path.query("cv <= @best.cv + @best.cv_se")["lambda"].max() > best["lambda"]
    holdout = mimic(hs, "lasso", criterion="holdout", seed=1)
    assert holdout.measures["lambda"] == holdout.path["lambda"][holdout.path["cv"].idxmin()]


def test_more_folds_than_cases_are_refused(hs):
    with pytest.raises(simstudy.InputError, match="needs 50 cases"):
        mimic(hs.iloc[:30], "lasso", criterion="cv", folds=50)


def test_a_refit_is_ml_on_the_selected_model(hs):
    fit = mimic(hs, "lasso", lambdas=[0.25], refit=True)
    kept = [name[2:] for name, value in values(fit).filter(like="f~x").items() if value != 0]
    assert 0 < len(kept) < 6
    ml = simstudy.fit("f =~ x1 + x2 + x3\nf ~ " + " + ".join(kept), hs, method="ml")
    for column in ("estimate", "se"):
        assert np.allclose(values(fit, column)[values(ml).index], values(ml, column), atol=1e-6)
    assert "ignore the selection" in fit.message


def test_stability_selection_finds_the_real_predictors():
    rng = np.random.default_rng(3)
    data = pd.DataFrame(rng.normal(size=(300, 9)), columns=[f"x{i}" for i in range(1, 10)])
    data[["x1", "x2", "x3"]] += (data["x4"] - data["x7"] + rng.normal(size=300)).to_numpy()[:, None]
    fit = mimic(data, "lasso", criterion="stability", stability_size=3, subsamples=40, seed=1)
    frequency = values(fit, "inclusion").filter(like="f~x")
    assert frequency[["f~x4", "f~x7"]].min() > 0.9
    assert frequency.sum() <= 3 + 1e-9
    assert ((values(fit)[frequency.index] != 0) == (frequency >= 0.75)).all()


@pytest.mark.parametrize(("predictors", "real"), [(10, 5), (10, 10), (10, 0)])
def test_stability_selection_has_room_for_every_clear_effect(predictors, real):
    data = simstudy.simulate("regression", n=5000, seed=1, predictors=predictors, weights=[0.3], nonzero=real)
    fit = simstudy.fit(f"y ~ {' + '.join(data.filter(like='x'))}", data, "lasso", "regressions", criterion="stability")
    assert (fit.theta[:real] != 0).all()
    assert (fit.theta[real:predictors] != 0).sum() <= (0 if real else 1)  # the bound on the expected number


def test_more_predictors_than_cases():
    rng = np.random.default_rng(4)
    data = pd.DataFrame(rng.normal(size=(80, 100)), columns=[f"x{i}" for i in range(100)])
    data["y"] = data["x0"] - data["x1"] + data["x2"] + rng.normal(size=80)
    model = "y ~ " + " + ".join(data.columns[:100])
    fits = {
        m: simstudy.fit(model, data, method=m, penalize=["regressions"], seed=1) for m in ("ml", "lasso", "horseshoe")
    }
    assert fits["ml"].status == "unidentified"
    assert "80 cases for 101 variables" in fits["ml"].message
    for method in ("lasso", "horseshoe"):
        weights = values(fits[method]).iloc[:100]
        assert fits[method].status == "ok"
        assert np.allclose(weights.iloc[:3], [1, -1, 1], atol=0.55)
        assert (weights.iloc[3:].abs() > 0.2).sum() <= 2
