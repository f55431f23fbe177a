"""Unweighted least squares under the penalties, against F_ULS written out for one model."""

import numpy as np
import pytest

import simstudy

MIMIC = "f =~ x1 + x2 + x3\nf ~ x4 + x5 + x6 + x7 + x8 + x9"
PREDICTORS, ITEMS = ["x4", "x5", "x6", "x7", "x8", "x9"], ["x1", "x2", "x3"]
PARAMETERS = [*(f"f~{x}" for x in PREDICTORS), "f=~x2", "f=~x3", *(f"{y}~~{y}" for y in ITEMS), "f~~f"]
SLOPES = {
    "ridge": lambda size, strength, ml: 2 * strength * size,
    "lasso": lambda size, strength, ml: strength + 0 * size,
    "elastic_net": lambda size, strength, ml: strength * (0.5 + size),
    "adaptive_lasso": lambda size, strength, ml: strength / np.abs(ml),
    "scad": lambda size, strength, ml: np.clip((3.7 * strength - size) / 2.7, 0, strength),
    "mcp": lambda size, strength, ml: np.maximum(strength - size / 3, 0),
}


def f_uls(theta, covariance):
    weights, loadings, among = theta[:6], np.r_[1, theta[6:8]], covariance[:6, :6]
    with_predictors = np.outer(loadings, among @ weights)
    items = np.outer(loadings, loadings) * (weights @ among @ weights + theta[11]) + np.diag(theta[8:11])
    return (np.tril(covariance - np.block([[among, with_predictors.T], [with_predictors, items]])) ** 2).sum()


def uls(data, method="ml", **settings):
    return simstudy.fit(MIMIC, data, method, ["regressions"], estimator="uls", **settings)


@pytest.mark.parametrize("method", SLOPES)
def test_a_path_meets_the_optimality_conditions(hs, method):
    fit, covariance = uls(hs, method, relative=False), hs[PREDICTORS + ITEMS].cov().to_numpy()
    unpenalized = uls(hs).estimates.set_index("parameter")["estimate"][PARAMETERS].to_numpy()
    # Where the adaptive lasso lets in its first weight, a loading runs off and the objective has no minimum.
    path = fit.path[(fit.path["x3~~x3"] > -10) | (method != "adaptive_lasso")]
    assert (path["status"] == "ok").all() and len(path) >= len(fit.path) - 1
    thetas, variance = path[PARAMETERS].to_numpy(), hs[ITEMS].var().prod() ** (1 / 3)  # √F has this unit
    for strength, theta in zip(path["lambda"], thetas, strict=True):
        gradient = np.array([f_uls(theta + 1e-20j * step, covariance).imag for step in np.eye(12)]) / 1e-20
        slope = SLOPES[method](np.abs(theta), strength, unpenalized) * (np.arange(12) < 6)
        violation = np.where(theta == 0, np.abs(gradient) - slope, np.abs(gradient + slope * np.sign(theta)))
        bent = np.array([f_uls(theta + 1e-4j * step, covariance).real for step in np.eye(12)])
        curvature = 2e8 * (f_uls(theta, covariance) - bent)
        assert (violation / np.sqrt(curvature + 2 * strength) / variance).max() < 1e-6
    assert np.abs(thetas[0, :6]).max() < (0.01 if method == "ridge" else 1e-300)
    assert np.allclose(uls(hs, method, lambdas=[0]).path[PARAMETERS], unpenalized, atol=1e-7)


@pytest.mark.parametrize("criterion", ["bic", "ebic", "cv", "holdout", "stability"])
@pytest.mark.long
def test_each_rule_selects_the_same_in_any_common_unit(hs, criterion):
    data = hs[PREDICTORS + ITEMS]
    first, second = (uls(frame, "lasso", criterion=criterion) for frame in (data, data * 1000 + 5))
    assert (first.status, second.status) == ("ok", "ok")
    assert first.theta[first.model.penalized].any()
    assert np.allclose(first.estimates["standardized"], second.estimates["standardized"], rtol=0, atol=1e-4)


def test_default_standard_errors_match_the_spread_over_normal_samples(hs):
    rng, covariance = np.random.default_rng(0), hs[PREDICTORS + ITEMS].cov()
    truth = uls(hs).estimates.set_index("parameter")["estimate"][PARAMETERS].to_numpy()
    x = rng.multivariate_normal(np.zeros(6), covariance.iloc[:6, :6], 3000)
    fits = []
    for _ in range(300):
        factor = x @ truth[:6] + np.sqrt(truth[11]) * rng.normal(size=3000)
        y = np.outer(factor, np.r_[1, truth[6:8]]) + np.sqrt(truth[8:11]) * rng.normal(size=(3000, 3))
        fits.append(uls(dict(zip(PREDICTORS + ITEMS, np.hstack([x, y]).T, strict=True))))
    estimates, errors = (
        np.array([fit.estimates.query("free")[column] for fit in fits]) for column in ("estimate", "se")
    )
    assert np.allclose(errors.mean(axis=0) / estimates.std(axis=0), 1, atol=4 / np.sqrt(2 * 300))
    assert np.mean([fit.measures["chisq"] for fit in fits]) == pytest.approx(12, abs=4 * np.sqrt(24 / 300))


def test_what_needs_a_likelihood_is_refused_by_name(hs):
    with pytest.raises(simstudy.InputError, match=r"horseshoe.*estimator uls"):
        uls(hs, "horseshoe")
    hs.loc[:4, "x2"] = np.nan
    with pytest.raises(simstudy.InputError, match=r"uls.*missing=listwise"):
        uls(hs)
    assert uls(hs, missing="listwise").measures["ntotal"] == 296


@pytest.mark.parametrize(("name", "words"), [("MLR", "se=robust"), ("gls", "Unknown estimator 'gls'")])
def test_another_estimator_is_refused(hs, name, words):
    with pytest.raises(simstudy.InputError, match=words):
        simstudy.fit(MIMIC, hs, estimator=name)


def test_a_study_refuses_those_pairs_before_any_fit(tmp_path):
    for overrides in ([], ["methods=lasso", "population.missing={mechanism: mcar, rate: 0.1}"]):
        with pytest.raises(simstudy.InputError, match="estimator uls"):
            simstudy.run("quickstart", ["analysis.estimator=uls", *overrides], out=tmp_path / "out", progress=False)
    assert not list(tmp_path.rglob("*.parquet"))


@pytest.mark.long
def test_a_study_can_compare_the_estimators(tmp_path):
    overrides = ["methods=ml,lasso", "replications=3", "conditions.n=400", "conditions.estimator=ml,uls"]
    results = simstudy.run(
        "quickstart", [*overrides, "analysis.estimator=${conditions.estimator}"], out=tmp_path, jobs=1, progress=False
    )
    assert (results.fits["status"] == "ok").all()
    table = results.estimates.query("method == 'ml' and parameter == 'f~x1'")
    by_estimator = table.pivot(index="replication", columns="estimator", values="estimate")
    assert (by_estimator["ml"] - by_estimator["uls"]).abs().between(1e-6, 0.05).all()
