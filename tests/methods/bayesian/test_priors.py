"""Every prior, on one small model: its own draws, its calibration, and its two sets of coordinates."""

import numpy as np
import numpyro
import pytest
from arviz_stats.base import array_stats
from calibration import CASES, WEIGHTS, N, calibrate, fit, simulate
from scipy import stats

import simstudy
from simstudy.methods.bayesian import method, shrinkage, target
from simstudy.numerics.backend import TRACES, jax
from simstudy.schema import schema

QUICK = {"draws": 100, "max_draws": 100}
FAMILY_WISE = 0.01 / (len(CASES) * 14)
every_prior = pytest.mark.parametrize(
    "label",
    [
        pytest.param(label, marks=() if label in ("horseshoe", "bayes_ridge, fixed") else pytest.mark.long)
        for label in CASES
    ],
)


def one_sample():
    return simulate("bayes_ridge", np.random.default_rng(5))[1]


@every_prior
def test_simulation_based_calibration(label):
    assert calibrate(label, 150, **QUICK).min() > FAMILY_WISE


@pytest.mark.long
def test_calibration_fails_without_the_jacobian(monkeypatch):
    monkeypatch.setattr(target, "log_jacobian", lambda root: 0 * root)
    # Its own warm-up length gives the broken program its own place among the compiled ones.
    assert calibrate("horseshoe", 600, warmup=201, **QUICK).min() < FAMILY_WISE


@every_prior
def test_draws_from_the_prior_match_its_equations(label):
    ours = fit(label, one_sample(), 0, **QUICK).prior_draws(20_000)
    theirs = CASES[label][2](np.random.default_rng(1), (20_000, 3))
    ours = np.column_stack([ours[name] for name in WEIGHTS])
    # The ratio of two weights shows whether they share a scale.
    for statistic in (lambda w: w[:, 0], lambda w: w[:, 1] / w[:, 2]):
        assert stats.ks_2samp(statistic(ours), statistic(theirs)).pvalue > 0.001


@every_prior
def test_informed_and_plain_coordinates_give_the_same_posterior(label, monkeypatch):
    informed = fit(label, one_sample(), 1, draws=3000)
    run_pilot = method.run_pilot

    def uninformed(*arguments):
        """θ = s·z, and the other parameters as they are."""
        pilot = run_pilot(*arguments)
        zeros = jax.tree.map(np.zeros_like, pilot.coordinates)
        factors = zeros.factors._replace(width=zeros.factors.width + 1)
        return pilot._replace(coordinates=zeros._replace(root=np.eye(len(zeros.root)), factors=factors))

    monkeypatch.setattr(method, "run_pilot", uninformed)
    plain = fit(label, one_sample(), 2, draws=3000, target_accept=0.95)
    assert informed.status == plain.status == "ok"
    assert informed.measures["ntotal"] == N
    a, b = (f.draws.transpose("parameter", ...).to_numpy() for f in (informed, plain))
    for probability in (None, 0.025, 0.975):
        how = {"method": "mean"} if probability is None else {"method": "quantile", "prob": probability}
        first, second = (
            x.mean(axis=(1, 2)) if probability is None else np.quantile(x, probability, axis=(1, 2)) for x in (a, b)
        )
        assert np.abs((first - second) / np.hypot(array_stats.mcse(a, **how), array_stats.mcse(b, **how))).max() < 4


def test_new_data_and_hyperparameters_need_no_compilation():
    data = one_sample()
    fit("bayes_ridge, fixed", data, 0, **QUICK)
    before = TRACES.copy()
    swept = fit(
        "bayes_ridge, fixed", data.iloc[:25], 1, variance=0.5, sweep=[1e-4, 1e-2, 1], draws=700, target_accept=0.9
    )
    assert before == TRACES
    assert swept.path["scale"].tolist() == [1e-4, 1e-2, 1]
    assert (np.diff(swept.path[WEIGHTS].abs().sum(axis=1)) > 0).all()


def test_a_fit_samples_on_until_its_cap():
    capped, extended = (fit("horseshoe", one_sample(), 1, draws=20, max_draws=cap) for cap in (50, 5000))
    assert (capped.status, capped.measures["draws"]) == ("not_converged", 200)
    assert extended.status == "ok"
    assert extended.measures["rhat"] <= 1.01
    assert min(extended.measures["ess_bulk"], extended.measures["ess_tail"]) >= 400


def test_a_relative_prior_is_the_raw_one_in_each_weights_unit():
    data = one_sample().assign(x2=lambda frame: 1000 * frame["x1"] + frame["x2"])
    raw, relative = (fit("horseshoe", data, 0, relative=flag, **QUICK).prior_draws(5) for flag in (False, True))
    units = np.array([relative[name] / raw[name] for name in WEIGHTS])
    assert units * data[["x1", "x2", "x3"]].std().to_numpy()[:, None] == pytest.approx(units[0, 0] * data["x1"].std())


def test_many_divergences_are_no_convergence(monkeypatch):
    """The same well-mixed draws are ok with 0.9% of them marked as divergent, and not with 1.1%."""
    run_nuts = method.run_nuts
    for divergences, status in ((36, "ok"), (44, "not_converged")):

        def diverging(*arguments, count=divergences):
            run = run_nuts(*arguments)
            return run._replace(divergences=count * run.draws["diverging"].size // 4000)

        monkeypatch.setattr(method, "run_nuts", diverging)
        found = fit("bayes_ridge, fixed", one_sample(), 1)
        assert (found.status, "diverged" in found.message) == (status, status != "ok")


def test_a_discrete_site_is_refused_by_name():
    @schema
    class Mixture(simstudy.ShrinkagePrior):
        name = "mixture"

        def scales(self, count, n):
            return 0.01 + numpyro.sample("included", numpyro.distributions.Bernoulli(0.5).expand([count]))

    with pytest.raises(simstudy.InputError, match="NUTS needs continuous sites, and 'included' is discrete"):
        Mixture().check(fit("bayes_ridge, fixed", one_sample(), 0, **QUICK).model)


def test_inclusion_probabilities_follow_the_evidence():
    data = simulate("bayes_ridge, fixed", np.random.default_rng(5))[1]
    data[["y1", "y2", "y3"]] += 1.5 * data[["x1"]].to_numpy()
    flat = fit("spike_slab", data.assign(x2=1e-6 * data["x2"]), 1, probability=0.3).estimates.set_index("parameter")
    assert flat.loc["f~x1", "inclusion"] > 0.95
    assert flat.loc["f~x2", "inclusion"] == pytest.approx(0.3, abs=0.05)  # the data say nothing, so the prior stands
    assert np.isnan(flat.loc["f=~y2", "inclusion"])


@pytest.mark.parametrize("value", [-30.0, -1.3, 0.0, 1e-5, 0.4, 6.0])
def test_the_horseshoe_plus_integrates_eta_out_of_its_equations(value):
    """The density of log ρ at τ = 1, with ρ ~ C⁺(0, η) and η ~ C⁺(0, 1), by quadrature over log η."""
    eta, rho = np.exp(np.linspace(-80, 80, 16_001)), np.exp(value)
    density = (rho * stats.halfcauchy.pdf(rho, scale=eta) * eta * stats.halfcauchy.pdf(eta)).sum() / 100
    assert float(shrinkage._LogCauchyProduct().log_prob(value)) == pytest.approx(np.log(density), abs=1e-9)
