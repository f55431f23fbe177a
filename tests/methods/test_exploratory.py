"""efa() blocks under rotation, penalties and priors. tests/lavaan holds the rotations to lavaan's."""

import numpy as np
import pytest

import simstudy
from simstudy.methods.bayesian import method
from simstudy.populations.registry import build_population
from simstudy.sem.model.exploratory import echelon_form, rotated
from simstudy.sem.model.submodel import Submodel
from simstudy.sem.model.symmetry import exchangeable_factors

POPULATION = {"use": "efa", "factors": 2, "cross_loadings": 1}
ANALYSIS = dict(build_population(POPULATION).analysis)
DATA = simstudy.simulate(POPULATION, 500, seed=1)


def loadings(fit):
    return fit.estimates.query("parameter.str.contains('=~')")["estimate"].to_numpy().reshape(-1, 8)


def test_rotation_and_penalties_meet_in_one_study(tmp_path):
    study = {"seed": 1, "replications": 10, "conditions": {"n": [500]}, "population": POPULATION}
    methods = {"geomin": {"use": "ml"}, "quartimin": {"use": "ml", "analysis": {"rotation": "quartimin"}}}
    results = simstudy.run(study | {"methods": methods | {"mcp": {}, "l0": {}}}, out=tmp_path, jobs=1, progress=False)
    assert (results.fits["status"] == "ok").all() and results.fits["congruence"].min() > 0.98
    rates = results.summary(["tpr", "fpr"], ["penalized"]).set_index(["method", "measure"])["value"]
    assert min(rates["mcp", "tpr"], rates["l0", "tpr"]) > 0.95 and rates["l0", "fpr"] < 0.1


@pytest.mark.parametrize("name", ["mcp", "lasso"])
def test_the_criterion_chooses_the_number_of_factors(name):
    fit = simstudy.fit(data=DATA, method=name, **build_population(POPULATION | {"extracted": 4}).analysis)
    assert (fit.status, loadings(fit).any(axis=1).sum()) == ("ok", 2)


def test_a_rotation_follows_the_units_of_the_items():
    first, second = (simstudy.fit(data=DATA * scale, **ANALYSIS) for scale in (1, 10.0 ** np.arange(-3, 5)))
    assert second.columns["standardized"] == pytest.approx(first.columns["standardized"], abs=1e-5)
    assert second.columns["se"][:8] / 10.0 ** np.arange(-3, 5) == pytest.approx(first.columns["se"][:8], rel=1e-3)
    assert (loadings(first)[0, :4] > 0.5).all() and (loadings(first)[1, 4:] > 0.5).all()


@pytest.mark.parametrize("rotation", ["geomin", "varimax"])
def test_standard_errors_are_those_of_differentiating_the_rotation(rotation):
    fit = simstudy.fit(data=DATA, rotation=rotation, **ANALYSIS)
    start, free = echelon_form(fit.model, fit.theta)
    plain = fit.method.fit_subset(fit.sample, Submodel(free), start)
    steps = 1e-3 * np.eye(len(free))[free]
    jacobian = (
        np.array([rotated(fit.model, plain.theta + step) - rotated(fit.model, plain.theta - step) for step in steps])
        / 2e-3
    )
    assert jacobian.T @ plain.covariance[free][:, free] @ jacobian == pytest.approx(fit.covariance, abs=1e-5)


def test_groups_with_equal_loadings_share_one_rotation():
    data = DATA.assign(g=np.arange(500) % 2)
    fit = simstudy.fit(data=data, group="g", group_equal="loadings", **ANALYSIS)
    assert (fit.status, fit.measures["df"]) == ("ok", 2 * 13 + 12)
    assert loadings(fit)[:2] == pytest.approx(loadings(simstudy.fit(data=DATA, **ANALYSIS)), abs=0.06)


@pytest.mark.long
@pytest.mark.parametrize("name", ["ml", "mcp", "horseshoe"])
@pytest.mark.parametrize("kind", [{"missing": {"rate": 0.2}}, {"likert": {"categories": 4}}], ids=str)
def test_factors_are_found_with_missing_cells_and_ordinal_items(name, kind, tmp_path):
    study = {"seed": 1, "replications": 2, "conditions": {"n": [600]}, "population": POPULATION | kind}
    study |= {"analysis": {"ordered": "likert" in kind}, "methods": {name: {}}}
    fits = simstudy.run(study, out=tmp_path, jobs=1, progress=False).fits
    assert (fits["status"] == "ok").all() and fits["congruence"].min() > 0.97


@pytest.mark.long
def test_draws_in_any_order_and_sign_give_the_same_summary(monkeypatch):
    plain, run_nuts = simstudy.fit(data=DATA, method="spike_slab", **ANALYSIS), method.run_nuts
    model, (alike,) = plain.model, exchangeable_factors(plain.model)

    def scrambled(target, data, settings, seed, watch, elsewhere):
        def scramble(draws):
            draws["theta"][1] = alike.exchange(model, [1, 0]).on_theta(model, draws["theta"][1])
            draws["inclusion"][1] = np.roll(draws["inclusion"][1], 8, axis=-1)
            draws["theta"][2, ::2] *= model.flips[0].signs
            return watch(draws)

        return run_nuts(target, data, settings, seed, scramble, elsewhere)

    monkeypatch.setattr(method, "run_nuts", scrambled)
    mixed = simstudy.fit(data=DATA, method="spike_slab", **ANALYSIS)
    assert plain.status == mixed.status == "ok"
    for column in ("estimate", "inclusion"):
        assert mixed.columns[column] == pytest.approx(plain.columns[column], nan_ok=True)


@pytest.mark.parametrize(
    ("extra", "options", "words"),
    [
        ("f1 ~ x", {}, "cannot be rotated"),
        ("f1 =~ 0*y8", {}, "cannot be rotated"),
        ("f1 =~ x", {}, "must have the same indicators"),
        ('efa("c")*x ~ y1', {}, "goes before a factor"),
        ("", {"rotation": "target"}, "needs rotation_target"),
        ("", {"rotation": "target", "rotation_target": "f1=~y8"}, "1 or more zeros"),
        ("", {"rotation": "varimax", "geomin_epsilon": 0.1}, "and rotation=geomin"),
        ("", {"model": "f =~ y1 + y2 + y3", "rotation": "varimax"}, "needs an efa"),
        ("", {"method": "lasso", "penalize": "f1=~y*"}, "Add all its loadings"),
        ("", {"method": "bayes"}, "Choose a shrinkage prior"),
        ("", {"method": "lasso", "inference": "debiased"}, "loadings are all penalized"),
    ],
)
def test_bad_input_is_refused(extra, options, words):
    with pytest.raises(simstudy.InputError, match=words):
        simstudy.fit(data=DATA.assign(x=DATA["y1"] ** 2), **ANALYSIS | {"model": ANALYSIS["model"] + extra} | options)
