"""Posteriors against Stan, ArviZ and closed forms, and the cases that trouble other samplers."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from cases import stored, stored_ordinal
from scipy import optimize, stats

import simstudy
from simstudy.methods.bayesian.correlations import fill_block
from simstudy.methods.bayesian.sampler.diagnostics import diagnose
from simstudy.methods.bayesian.sampler.driver import Sampling
from simstudy.methods.bayesian.summaries import summarize
from simstudy.methods.bayesian.target import Posterior
from simstudy.numerics.backend import jax
from simstudy.populations.registry import build_population
from simstudy.sem.discrepancy.normal.densities import deviances
from simstudy.sem.discrepancy.normal.woodbury import structured_deviance
from simstudy.sem.model.layout import observed_moments

ORDINAL = "five_categories"
STAN = pd.read_csv(Path(__file__).with_name("stan_posteriors.csv"))  # written by benchmarks/stan_reference.py


def table(fit):
    return fit.estimates.set_index("parameter")


@pytest.mark.parametrize(
    "name", ["mimic", *(pytest.param(name, marks=pytest.mark.long) for name in ("cfa", "growth", ORDINAL))]
)
def test_horseshoe_agrees_with_stan(name):
    workload, stan = (stored_ordinal if name == ORDINAL else stored)(name), STAN.query("workload == @name")
    stan = stan.set_index("parameter")
    fit = workload.fit("horseshoe", priors=workload.priors, draws=4000 if name == ORDINAL else 16_000, seed=1)
    assert fit.status == "ok"
    assert set(stan.index) == set(fit.draws["parameter"].to_numpy())
    draws = fit.draws.sel(parameter=stan.index.tolist()).transpose("parameter", ...).to_numpy()
    errors = {
        "estimate": array_stats.mcse(draws, method="mean"),
        "lower": array_stats.mcse(draws, method="quantile", prob=0.025),
        "upper": array_stats.mcse(draws, method="quantile", prob=0.975),
    }
    z = np.array([(table(fit)[c][stan.index] - stan[c]) / np.hypot(e, stan[f"{c}_mcse"]) for c, e in errors.items()])
    assert np.abs(z).max() < 4
    assert z.std() < 1.25


def test_diagnostics_agree_with_arviz():
    rng = np.random.default_rng(0)
    draws = rng.standard_t(3, (12, 4, 1000))
    for step in range(1, 1000):
        draws[..., step] += np.linspace(-0.4, 0.95, 12)[:, None] * draws[..., step - 1]
    draws[0, 0] += 1
    draws[1, 0] *= 3
    draws[2, 1, 100:140] = draws[2, 1, 100]
    found = diagnose(draws)
    assert np.allclose(found.rhat, array_stats.rhat(draws), rtol=1e-6)
    assert np.allclose(found.ess_bulk, array_stats.ess(draws, method="bulk"), rtol=0.01)
    assert np.allclose(found.ess_tail, array_stats.ess(draws, method="tail", prob=(0.05, 0.95)), rtol=0.01)


def test_summaries_of_a_known_distribution():
    known = stats.gamma(3, loc=-0.2)
    draws = known.ppf(np.linspace(0, 1, 40_002)[1:-1]).reshape(1, 4, -1)
    usual, other = summarize(draws, Sampling()), summarize(draws, Sampling(estimate="mode", interval="hdi", level=0.9))
    assert [usual[c][0] for c in ("estimate", "se", "lower", "upper", "p_positive")] == pytest.approx(
        [known.mean(), known.std(), *known.interval(0.95), known.sf(0)], abs=0.003
    )
    assert summarize(draws, Sampling(estimate="median"))["estimate"][0] == pytest.approx(known.median(), abs=1e-3)
    assert other["estimate"][0] == pytest.approx(1.8, abs=0.05)
    assert known.pdf(other["lower"]) == pytest.approx(known.pdf(other["upper"]), rel=0.01)
    assert np.diff(known.cdf([other["lower"][0], other["upper"][0]])) == pytest.approx(0.9, abs=1e-3)
    assert usual["hdi_level"][0] == 0.95  # the 99% interval starts at −0.07


def test_partial_correlations_carry_the_lkj_density():
    free = np.tri(4, k=-1, dtype=bool)
    free[2, 0] = free[3, 1] = False
    given = np.diag([1.0, 4, 9, 1]) + 0.2 * (np.eye(4, k=2) + np.eye(4, k=-2))

    @jax.jit
    def fill(u):
        return fill_block(given, free, jax.numpy.zeros((4, 4)).at[free].set(u), 2.5)

    u = np.array([0.4, -0.9, 0.2, 1.1])
    matrix, density = fill(u)
    units = np.sqrt(np.outer(np.diag(given), np.diag(given)))
    jacobian = jax.jacfwd(lambda v: (fill(v)[0] / units)[free])(u)
    assert np.allclose(matrix[~free & ~free.T], given[~free & ~free.T])
    assert density == pytest.approx(1.5 * np.linalg.slogdet(matrix / units)[1] + np.linalg.slogdet(jacobian)[1])


@pytest.fixture(scope="module")
def regression():
    """With a flat prior on log σ and on the weights, the posterior is the textbook t."""
    data = simstudy.holzinger_swineford().iloc[:40]
    priors = {
        "regressions": "normal(0, 1e4)",
        "intercepts": "normal(0, 1e4)",
        "variances": "gamma(1e-6, 1e-6)[precision]",
    }
    fit = simstudy.fit(
        "x1 ~ x2 + x3", data, method="bayes", meanstructure=True, priors=priors, draws=4000, seed=1,
        criteria=["dic", "waic", "loo", "ppp"],
    )  # fmt: skip
    return fit, np.column_stack([data["x2"], data["x3"], np.ones(40)]), data["x1"].to_numpy()


def test_regression_matches_its_closed_form(regression):
    fit, x, y = regression
    weights, (squares,), *_ = np.linalg.lstsq(x, y)
    exact = stats.t(37, weights, np.sqrt(np.diag(np.linalg.inv(x.T @ x)) * squares / 37))
    found = table(fit).loc[["x1~x2", "x1~x3", "x1~1"]]
    assert np.abs((found["estimate"] - exact.mean()) / exact.std()).max() < 0.04
    assert np.abs((found["upper"] - exact.ppf(0.975)) / exact.std()).max() < 0.12
    assert table(fit).loc["x1~~x1", "estimate"] == pytest.approx(squares / 35, rel=0.01)


def test_criteria_match_exact_leave_one_out(regression):
    fit, x, y = regression
    exact = 0
    for held in np.eye(40, dtype=bool):
        weights, (squares,), *_ = np.linalg.lstsq(x[~held], y[~held])
        leverage = x[held] @ np.linalg.solve(x[~held].T @ x[~held], x[held].T)
        exact += stats.t(36, x[held] @ weights, np.sqrt(squares / 36 * (1 + leverage[0]))).logpdf(y[held])[0]
    assert fit.measures["looic"] == pytest.approx(-2 * exact, abs=0.5)
    assert fit.measures["waic"] == pytest.approx(-2 * exact, abs=0.6)
    assert fit.measures["p_dic"] == pytest.approx(4, abs=0.3)
    assert fit.measures["dic"] == pytest.approx(-2 * fit.measures["logl"] + 2 * fit.measures["p_dic"])
    assert fit.measures["ppp"] == pytest.approx(0.5, abs=0.08)  # the model is saturated


@pytest.mark.long
def test_ridge_is_the_mode_under_the_matching_normal_prior(hs):
    model, options = "f =~ x1 + x2 + x3\nf ~ x4 + x5", {"penalize": ["regressions"], "meanstructure": True}
    strength = simstudy.penalty_strength("ridge", 0.004, 301)
    ridge = simstudy.fit(model, hs, method="ridge", lambdas=[strength], **options)
    # A uniform prior on a variance is flat where it counts.
    flat = {"loadings": "normal(0, 1e6)", "intercepts": "normal(0, 1e6)", "variances": "uniform(0, 50)[variance]"}
    fit = simstudy.fit(
        model,
        hs,
        method="bayes_ridge",
        variance=simstudy.prior_scale("ridge", strength, 301),
        priors=flat,
        seed=1,
        **options,
    )
    density = density_of_theta(fit)
    mode = optimize.minimize(lambda z: -density(z)[1], np.zeros(len(fit.theta)), jac="3-point", tol=1e-9).x
    assert np.allclose(density(mode)[0], ridge.theta, atol=1e-5)
    assert simstudy.prior_scale("lasso", 0.1, 200) == pytest.approx(0.1)


def density_of_theta(fit):
    """From a position of the sampler to θ and its log density, with the Jacobian found by autodiff and taken off."""
    posterior = Posterior(fit.structure)

    def theta(position):
        return posterior.draw(position, fit.data)["theta"]

    @jax.jit
    def at(position):
        jacobian = jax.numpy.linalg.slogdet(jax.jacrev(theta)(position))[1]
        return theta(position), -posterior.potential(position, fit.data) - jacobian

    return lambda position: jax.device_get(at(position))


def test_the_sampler_has_the_stated_density_wherever_the_covariances_lie(hs):
    """Shrunk covariances beside a free one, two markers, and priors on an SD, a variance and a precision."""
    model = "a =~ x1 + x2 + x3; b =~ x4 + x5 + x6; b ~ a; x1 ~~ x2 + x4 + x5; x2 ~~ x4; x4 ~~ x5"
    priors = {"loadings": "normal(1, 2)", "variances": "gamma(2, 1)[sd]", "x2~~x2": "lognormal(0, 1)[variance]"}
    priors |= {"x4~~x4": "gamma(3, 2)[precision]", "x2~~x4": "lkj(2)", "x4~~x5": "student_t(4, 0, 1)"}
    shrunk = ["x1~~x2", "x1~~x4", "x1~~x5", "b~a"]
    options = {"variance": 0.5, "relative": False, "priors": priors, "draws": 20, "max_draws": 20}
    fit = simstudy.fit(model, hs.iloc[:60], "bayes_ridge", shrunk, **options)
    density, gaps = density_of_theta(fit), []
    for position in np.random.default_rng(0).normal(0, 3, (20, len(fit.theta))):
        theta, ours = density(position)
        v = dict(zip((p.name for p in fit.model.coordinates), theta, strict=True))
        items = ["x1", "x2", "x4", "x5"]
        block = np.array([[v.get(f"{a}~~{b}", v.get(f"{b}~~{a}", 0)) for a in items] for b in items])
        assert np.linalg.eigvalsh(block).min() > 0
        sd = np.sqrt([v[f"{name}~~{name}"] for name in ("x1", "x3", "x5", "x6", "a", "b")])
        terms = [
            stats.norm.logpdf([v[name] for name in shrunk], 0, 0.5**0.5).sum(),
            stats.norm.logpdf([v[name] for name in v if "=~" in name], 1, 2).sum(),
            (stats.gamma.logpdf(sd, 2) - np.log(sd)).sum(),
            stats.lognorm.logpdf(v["x2~~x2"], 1) + stats.invgamma.logpdf(v["x4~~x4"], 3, scale=2),
            stats.t.logpdf(v["x4~~x5"], 4),
            np.linalg.slogdet(block)[1] - np.log(np.diag(block)).sum() - np.log(v["x2~~x2"] * v["x4~~x4"]) / 2,
            -30 * deviances(fit.model.layout, theta[None], fit.data.statistics)[0],
        ]
        gaps.append(ours - sum(terms))
    assert np.ptp(gaps) < 1e-5


THREE = "a =~ x1 + x2 + x3; b =~ x4 + x5 + x6; c =~ x7 + x8 + x9"
DEMOCRACY = """
ind60 =~ x1 + x2 + x3; dem60 =~ y1 + y2 + y3 + y4; dem65 =~ y5 + y6 + y7 + y8; dem60 ~ ind60; dem65 ~ ind60 + dem60
"""
DEMOCRACIES = Path(__file__).parents[2] / "lavaan/data/political_democracy.csv"


@pytest.mark.long
def test_a_horseshoe_on_all_residual_covariances_converges(hs):
    fit = simstudy.fit(THREE, hs, "horseshoe", "residual_covariances")
    assert fit.status == "ok"
    assert fit.measures["divergences"] < 0.01 * fit.measures["draws"]


@pytest.mark.long
def test_standardized_values_and_fit_come_from_the_draws():
    """With std_lv the scale of dem65 has a long tail, so the mean of θ is unlike any draw."""
    fit, ml = (simstudy.fit(DEMOCRACY, DEMOCRACIES, method, std_lv=True) for method in ("bayes", "ml"))
    assert fit.status == "ok"
    assert table(fit).loc["dem65=~y5", "standardized"] == pytest.approx(0.80, abs=0.015)
    assert (table(fit)["standardized"] - table(ml)["standardized"]).abs().max() < 0.06
    fitted = observed_moments(fit.model.layout, fit.theta_draws).sigma.mean(axis=(0, 1))[0]
    observed = pd.read_csv(DEMOCRACIES)[list(fit.model.observed)].cov(ddof=0).to_numpy()
    residuals = (observed - fitted) / np.sqrt(np.outer(np.diag(observed), np.diag(observed)))
    assert fit.measures["srmr"] == pytest.approx(np.sqrt((residuals[np.tril_indices(11)] ** 2).mean()))
    ratio = np.linalg.solve(fitted, observed)
    assert fit.measures["chisq"] == pytest.approx(75 * (np.trace(ratio) - np.linalg.slogdet(ratio)[1] - 11))


def one_factor(loading=0.7, n=300):
    rng = np.random.default_rng(1)
    return pd.DataFrame(loading * rng.normal(size=(n, 1)) + 0.7 * rng.normal(size=(n, 4)), columns=list("abcd"))


def test_chains_in_mirrored_modes_are_aligned_before_rhat(monkeypatch):
    from simstudy.methods.bayesian import method

    run_nuts = method.run_nuts

    def mirrored(posterior, data, settings, seed, watch, elsewhere):
        def watch_mirrored(draws):
            draws["theta"][::2, :, :4] *= -1
            return watch(draws)

        return run_nuts(posterior, data, settings, seed, watch_mirrored, elsewhere)

    monkeypatch.setattr(method, "run_nuts", mirrored)
    fit = simstudy.fit("f =~ a + b + c + d", one_factor(), method="bayes", std_lv=True, seed=1, criteria="ppp")
    assert fit.status == "ok"
    assert np.allclose(fit.estimates["estimate"][:4], 0.7, atol=0.12)
    assert (fit.estimates["lower"][:4] > 0.4).all()
    assert 0.05 < fit.measures["ppp"] < 0.95


def test_the_predictive_p_value_sees_misfit(hs):
    data = hs.rename(columns={"x4": "a", "x5": "b", "x7": "c", "x8": "d"})
    assert (
        simstudy.fit("f =~ a + b + c + d", data, method="bayes", std_lv=True, seed=1, criteria="ppp").measures["ppp"]
        < 0.01
    )


@pytest.mark.long
def test_a_one_sided_prior_fixes_the_sign():
    data = one_factor().assign(c=lambda frame: -frame["c"])
    fit = simstudy.fit(
        "f =~ a + b + c + d", data, method="bayes", std_lv=True, priors={"f=~c": "exponential(1.8)"}, seed=1
    )
    assert fit.status == "ok"
    assert np.allclose(fit.estimates["estimate"][:4], [-0.7, -0.7, 0.7, -0.7], atol=0.12)
    assert (fit.draws.sel(parameter="f=~c") > 0).all()


@pytest.mark.parametrize("model", ["x4 ~ x5 + x6\nx1 ~ x5 + x6", "x1 ~ x6 + x5\nx4 ~ x6 + x5"])
@pytest.mark.long
def test_a_tight_prior_acts_on_its_own_parameter(hs, model):
    found = table(simstudy.fit(model, hs, method="bayes", priors={"x4~x6": "normal(0, 0.001)"}, seed=1))["estimate"]
    assert abs(found["x4~x6"]) < 0.002
    assert found[["x4~x5", "x1~x6"]].min() > 0.15


def test_every_draw_is_positive_definite_and_large_units_are_not_shrunk():
    rng = np.random.default_rng(2)
    covariance = 1e4 * np.array([[1, 0.69, 0], [0.69, 1, 0.69], [0, 0.69, 1]])
    data = pd.DataFrame(rng.multivariate_normal([138, 5e4, 0], covariance, 60), columns=["y1", "y2", "y3"])
    fit = simstudy.fit("y1 ~~ y2; y2 ~~ y3", data, method="bayes", meanstructure=True, seed=1)
    assert fit.status == "ok"
    assert np.linalg.eigvalsh(observed_moments(fit.model.layout, fit.theta_draws)[1]).min() > 0
    means = table(fit).loc[["y1~1", "y2~1", "y3~1"]]
    assert (np.abs(means["estimate"] - data.mean().to_numpy()) < 0.15 * means["se"]).all()


@pytest.mark.parametrize("method", ["lasso", "horseshoe"])
def test_a_penalized_residual_covariance_is_found_under_missing_data(method):
    rng = np.random.default_rng(3)
    y = rng.normal(size=(600, 1)) + 0.6 * rng.normal(size=(600, 6))
    y[:, :2] += 0.7 * rng.normal(size=(600, 1))
    y[y[:, 0] > 0.5, 5] = np.nan  # missing at random: the complete cases have a mean near −.5
    data = pd.DataFrame(y, columns=list("abcdef"))
    fit = simstudy.fit("g =~ a + b + c + d + e + f", data, method=method, penalize=["residual_covariances"], seed=1)
    found = table(fit)
    assert (fit.status, fit.measures["ntotal"]) == ("ok", 600)
    assert found.loc["a~~b", "estimate"] == pytest.approx(0.49, abs=0.15)
    assert found[found["penalized"]].drop("a~~b")["estimate"].abs().max() < 0.06
    assert abs(found.loc["f~1", "estimate"]) < 0.15


def test_a_tiny_variance_is_no_false_mode():
    """Written as a difference, the quadratic form rounds to a large negative number here, and traps a chain."""
    fit = simstudy.fit("f =~ a + b + c + d", one_factor(), method="ml", std_lv=True)
    deviance = jax.jit(structured_deviance, static_argnums=(0, 1))
    best = deviance(fit.model.layout, True, fit.theta, fit.sample.statistics)
    for variance in 10.0 ** -np.arange(10, 60, 3):
        theta = np.where([p.name == "a~~a" for p in fit.model.coordinates], variance, fit.theta)
        assert deviance(fit.model.layout, True, theta, fit.sample.statistics) > best


MANY = {"use": "mimic", "predictors": 48, "weights": [0.5, 0.25], "nonzero": 2}


@pytest.mark.parametrize(("n", "seed"), [(100, 3), (100, 4), (50, 3)])
@pytest.mark.long
def test_many_predictors_do_not_collapse_the_factor(n, seed):
    """At the joint mode of these samples the factor has almost no variance, and at N = 50 its scale has a long tail."""
    data, analysis = simstudy.simulate(MANY, n=n, seed=seed), build_population(MANY).analysis
    for chains in range(3):
        fit = simstudy.fit(data=data, method="horseshoe", max_draws=2000, seed=chains, **analysis)
        assert fit.status == "ok"
        assert fit.measures["gradients"] < 60 * fit.measures["draws"]


@pytest.mark.long
def test_a_marker_that_leaves_the_sign_open_is_no_convergence():
    """The marker is made exactly unrelated to every other variable, so half of the posterior has the other sign."""
    data = simstudy.simulate(MANY, n=200, seed=1)
    others = data.drop(columns="y1").assign(one=1)
    data["y1"] -= others @ np.linalg.lstsq(others, data["y1"])[0]
    fit = simstudy.fit(data=data, method="horseshoe", max_draws=1000, **build_population(MANY).analysis)
    assert fit.status == "not_converged"


def test_weak_priors_do_not_identify_a_model(hs):
    fit = simstudy.fit("f =~ NA*x1 + x2 + x3 + x4", hs, method="bayes")
    assert fit.status == "unidentified"


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"loadings": "normall(0, 1)"}, "Did you mean 'normal'"),
        ({"loadings": "normal(0)"}, r"normal\(location, sd\)"),
        ({"loadings": "normal(0, -1)"}, "sd must be"),
        ({"loadings": "uniform(2, 1)"}, "upper must be"),
        ({"variances": "gamma(1, 1)"}, r"\[sd\], \[variance\]"),
        ({"loadings": "gamma(1, 1)[sd]"}, "is for variances"),
        ({"loadings": "lkj(2)"}, "covariances"),
        ({"f=~x1": "normal(0, 1)"}, "reaches no parameter"),
    ],
)
def test_bad_priors_are_refused(hs, priors, message):
    with pytest.raises(simstudy.InputError, match=message):
        simstudy.fit("f =~ x1 + x2 + x3", hs, method="bayes", priors=priors)


@pytest.mark.long
def test_a_mode_at_zero_does_not_pass_for_the_posterior(hs):
    """With all loadings under a tight Laplace prior, a vanished factor is a local mode with next to no mass."""
    scores = (items := hs[[f"x{i}" for i in range(1, 7)]]) / items.std()
    model, options = "f =~ x1 + x2 + x3 + x4 + x5 + x6", {"std_lv": True, "penalize": "loadings", "relative": False}
    path = simstudy.fit(model, scores, "lasso", lambdas=[0.65, 5], **options).path.set_index("lambda")
    assert len(hs) / 2 * (path["objective"][5] - path["objective"][0.65]) > 30  # the log odds of the two modes
    fit, torn = (
        simstudy.fit(model, scores, "bayes_lasso", scale=scale, max_draws=1000, seed=1, **options)
        for scale in simstudy.prior_scale("lasso", np.array([0.65, 1.0]), len(hs))
    )
    assert fit.status == "ok"
    assert fit.draws.sel(parameter="f=~x5").mean() == pytest.approx(path["f=~x5"][0.65], abs=0.05)
    assert (torn.status, "two modes" in torn.message) == ("not_converged", True)
