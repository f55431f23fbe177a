"""Penalties, priors, studies and reports with ordered variables."""

import numpy as np
import pandas as pd
import pytest
from calibration_of_redrawing import CASES, binary, calibrate
from scipy import stats

import simstudy
from simstudy.methods.bayesian.target import AugmentedPosterior
from simstudy.methods.registry import method_class, method_names
from simstudy.numerics.backend import jnp
from simstudy.populations.registry import build_population
from simstudy.sem.discrepancy import discrepancy_of
from simstudy.sem.discrepancy.sampling import continuous
from simstudy.sem.discrepancy.sampling.ordered import _truncated

POPULATION = {"use": "cfa", "cross_loadings": 1, "cross_loading_size": 0.4, "likert": {"thresholds": [-0.5, 0.8]}}
ANALYSIS = build_population(POPULATION).analysis | {"ordered": True}
DATA = simstudy.simulate(POPULATION, 1000, seed=1)
PENALTIES = [name for name in method_names() if issubclass(method_class(name), simstudy.Penalty)]
PRIORS = [name for name in method_names() if issubclass(method_class(name), simstudy.ShrinkagePrior)]
QUICK = {"chains": 2, "draws": 200, "max_draws": 200}


def largest_cross_loading(fit):
    return fit.estimates.query("penalized").set_index("parameter")["standardized"].abs().idxmax()


def true_cross_loading():
    structure = build_population(POPULATION).structures[0]
    ((item, factor),) = np.argwhere(structure.paths == 0.4)
    return f"{structure.names[factor]}=~{structure.names[item]}"


@pytest.mark.parametrize(
    "settings",
    [{"method": name} for name in PENALTIES]
    + [{"method": "lasso", "criterion": rule} for rule in ("aic", "ebic", "cv", "cv_1se", "holdout")]
    + [{"method": "lasso", "criterion": "stability", "subsamples": 10}, {"method": "lasso", "refit": True}],
    ids=str,
)
def test_every_penalty_and_rule_finds_the_cross_loading(settings):
    fit = simstudy.fit(data=DATA, **ANALYSIS, **settings)
    assert (fit.status, largest_cross_loading(fit)) == ("ok", true_cross_loading())
    assert np.isnan(fit.measures["logl"]) and fit.measures["srmr"] < 0.1


@pytest.mark.parametrize(("lower", "upper"), [(-1e100, 0.3), (-0.2, 0.1), (1.0, 1.01), (9.0, 1e100), (-1e100, 1e100)])
def test_a_step_keeps_the_truncated_normal(lower, upper):
    rng, law = np.random.default_rng(1), stats.truncnorm(max(lower, -50), min(upper, 50))
    values = before = law.rvs(50_000, random_state=rng)
    for _ in range(5):
        noise = rng.uniform(-0.5, 0.5, len(values)).astype(np.float32)
        values = np.asarray(_truncated(jnp.asarray(values), jnp.zeros(()), 1.0, (lower, upper, noise)))
    assert stats.kstest(values, law.cdf).pvalue > 0.001 and abs(np.corrcoef(values, before)[0, 1]) < 0.2


def test_a_path_meets_the_optimality_conditions_by_finite_differences():
    fit = simstudy.fit(data=DATA, method="lasso", relative=False, **ANALYSIS)
    discrepancy, penalized = discrepancy_of(fit.model), fit.model.penalized
    steps, data = 1e-5 * np.eye(len(penalized)), discrepancy.data(fit.sample)
    for strength, theta in zip(fit.solved.lambdas, fit.solved.points.theta, strict=True):
        slope = (discrepancy.values(theta + steps, data) - discrepancy.values(theta - steps, data)) / 2e-5
        gaps = np.where(theta == 0, np.abs(slope) - strength, np.abs(slope + strength * penalized * np.sign(theta)))
        assert gaps.max() < 1e-5


def test_a_study_scores_each_treatment_against_its_own_truth(tmp_path):
    study = {"seed": 1, "replications": 60, "conditions": {"n": [300]}, "population": POPULATION}
    study["analysis"] = {"model": ANALYSIS["model"] + true_cross_loading(), "penalize": [], "std_lv": True}
    study["methods"] = {"ordinal": {"use": "ml", "analysis": {"ordered": True}}, "continuous": {"use": "ml"}}
    results = simstudy.run(study, out=tmp_path, jobs=1, progress=False)
    loadings = results.estimates.query("parameter == 'f1=~y2'").groupby("method", observed=True)
    means, errors = loadings["standardized"].mean(), loadings["standardized"].sem()
    assert means["ordinal"] == pytest.approx(0.7, abs=3.5 * errors["ordinal"])
    assert means["continuous"] < 0.65
    assert ((loadings["estimate"].mean() - loadings["truth"].mean()).abs() < 3.5 * loadings["estimate"].sem()).all()
    fits = results.fits.query("method == 'ordinal'")
    assert fits[["chisq.scaled", "congruence", "prediction_error"]].notna().all(axis=None)
    assert fits["discrepancy"].between(0, 0.3).all() and fits["pvalue"].isna().all()
    assert "y1|t2" in set(results.estimates["parameter"])


def test_the_fit_command_reports_thresholds(cli, tmp_path):
    DATA.to_csv("data.csv", index=False)
    (tmp_path / "model.lav").write_text(ANALYSIS["model"])
    code, text = cli("fit", "model.lav", "data.csv", "ordered=true", "--out", "fitted")
    assert code == 0 and "Thresholds:" in text and "Scaled chi-square" in text
    assert "y1|t2" in set(pd.read_csv("fitted/estimates.csv")["parameter"])


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.long] * (n != "horseshoe")) for n in PRIORS if n != "bayes"]
)
def test_every_prior_finds_the_cross_loading(name):
    fit = simstudy.fit(data=DATA, method=name, criteria="ppp" if name == "horseshoe" else (), **ANALYSIS)
    assert (fit.status, largest_cross_loading(fit)) == ("ok", true_cross_loading())
    assert 0.02 < fit.measures.get("ppp", 0.5) < 0.98
    variances = fit.model.values(fit.theta_draws)[..., fit.model.derived]
    assert variances.min() > 0
    assert fit.columns["estimate"][fit.model.derived] == pytest.approx(variances.mean(axis=(0, 1)))


@pytest.mark.parametrize("design", CASES, ids=lambda design: design.__name__)
@pytest.mark.long
def test_simulation_based_calibration(design):
    assert calibrate(design, 100, **QUICK)[0].min() > 0.01 / (len(CASES) * 20)


@pytest.mark.long
def test_calibration_fails_if_nothing_is_redrawn(monkeypatch):
    monkeypatch.setattr(AugmentedPosterior, "redraw", lambda self, position, data, kept, key: (position, kept))
    # Its own warm-up length gives the broken program its own place among the compiled ones.
    assert calibrate(binary, 200, warmup=201, **QUICK)[0].min() < 0.01 / (len(CASES) * 20)


@pytest.mark.long
def test_drawing_missing_values_agrees_with_integrating_them_out(hs, monkeypatch):
    names = ["x1", "x2", "x3", "x4", "x5", "x6"]
    data = hs[names].mask(np.random.default_rng(1).random((301, 6)) < 0.25).assign(school=hs["school"])
    data["x1"] += 1e5

    def fit():
        return simstudy.fit(
            "v =~ x1 + x2 + x3\nt =~ x4 + x5 + x6", data.dropna(thresh=2), "bayes", group="school", std_lv=True
        )

    drawn = fit()
    monkeypatch.setattr(continuous, "_is_quicker_to_draw", lambda sample: False)
    exact, free = fit(), [p.free for p in drawn.parameters]
    assert (drawn.data.first is None, exact.data.first is None) == (False, True)
    error = np.sqrt(1 / drawn.convergence["ess_bulk"] + 1 / exact.convergence["ess_bulk"]) * exact.columns["se"][free]
    assert np.abs((drawn.columns["estimate"] - exact.columns["estimate"])[free] / error).max() < 4
    assert drawn.columns["se"][free] == pytest.approx(exact.columns["se"][free], rel=0.15)
