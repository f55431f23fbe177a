"""Conditions that are drawn anew in each replication, and real data as a population."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from study_support import PROBES, assert_same, run

from simstudy import InputError
from simstudy.study.replay import Replay
from simstudy.study.runner import open_study
from simstudy.study.spec.draws import with_draws

SIZES = {"draw": "uniform", "low": 0.2, "high": 0.5, "count": 2, "random_signs": True, "among": 4}
DRAWN = {
    "seed": 3,
    "replications": 12,
    "conditions": {"n": [{"draw": [40, 80]}, 500], "noise": {"draw": "gamma", "shape": 8, "rate": 8}},
    "population": {"use": "regression", "predictors": 4, "weights": SIZES, "residual_variance": "${conditions.noise}"},
    "methods": {"ols": {}, "half": {"use": "ols", "shrink": 1}},
}


def draws(specification, count=2000):
    return [with_draws(specification, ("conditions", "x"), (1, r), None, {}) for r in range(count)]


@pytest.mark.parametrize(
    ("specification", "distribution"),
    [
        ({"draw": "uniform", "low": -1, "high": 3}, stats.uniform(-1, 4)),
        ({"draw": "log_uniform", "low": 0.1, "high": 3}, stats.loguniform(0.1, 3)),
        ({"draw": "normal", "mean": 1, "sd": 2}, stats.norm(1, 2)),
        ({"draw": "beta", "a": 2, "b": 5}, stats.beta(2, 5)),
        ({"draw": "gamma", "shape": 2, "rate": 4}, stats.gamma(2, scale=1 / 4)),
    ],
)
def test_a_draw_follows_its_distribution(specification, distribution):
    assert stats.kstest(draws(specification), distribution.cdf).pvalue > 0.001


def test_lists_signs_and_positions():
    assert set(draws({"draw": "integers", "low": 2, "high": 4}, 100)) == {2, 3, 4}
    assert {"".join(pair) for pair in draws({"draw": ["a", "b"], "count": 2, "replace": False}, 50)} == {"ab", "ba"}
    values = np.array(draws(SIZES))
    assert ((values != 0).sum(axis=1) == 2).all()
    assert np.abs(values[values != 0]).min() >= 0.2
    assert stats.chisquare([*(values > 0).sum(axis=0), *(values < 0).sum(axis=0)]).pvalue > 0.001


def test_each_replication_stores_its_own_truth(cli):
    results = run("a", study=DRAWN)
    fits, estimates = results.fits, results.estimates
    assert (fits["status"] == "ok").all()
    assert set(fits["n"]) == {"from [40, 80]", "500"}
    assert (fits["n_used"] == fits["drawn_n"].fillna(500)).all() and set(fits["n_used"]) == {40, 80, 500}
    weights = np.array([json.loads(text) for text in fits["drawn_population_weights"]])
    assert estimates["truth"].to_numpy().reshape(-1, 5) == pytest.approx(
        np.column_stack([weights, fits["drawn_noise"]])
    )
    assert len(np.unique(weights, axis=0)) == 12  # a replication has the same values under every method and every n
    rows = estimates.query("n == '500' and method == 'ols' and penalized")
    assert (rows["estimate"] - rows["truth"]).abs().max() < 0.2
    bias = results.summary("directed_bias", "nonzero").query("n == '500' and method == 'half'")["value"].item()
    assert bias == pytest.approx(-np.abs(weights[weights != 0]).mean() / 2, abs=0.02)
    assert results.split_by("drawn_n").summary("rmse", "zero")["n_used"].sum() == len(fits)
    assert (
        Replay.find("a", {"n": 500}, 7, "ols", [PROBES]).fit().columns["estimate"][:4].tolist()
        == rows.query("replication == 7")["estimate"].tolist()
    )
    where = f"n={fits['n'][0]}, noise={fits['noise'][0]}"  # as `status` prints a condition
    assert "at most 0" in cli("replay", "a", "--replication", 2, "--method", "ols", "--condition", where)[1]
    # The draws depend on neither the workers, the order of the runs, nor the other methods.
    run("b", "replications=5", "methods=half", study=DRAWN, jobs=2)
    assert_same(run("b", study=DRAWN), results)
    for change in ("population.weights.high=0.6", "population.weights.random_signs=false", "seed=4"):
        with pytest.raises(InputError, match="different study"):
            run("a", change, study=DRAWN)


def test_a_draw_may_change_the_model():
    population = {"use": "regression", "predictors": "${conditions.size}", "weights": [0.5]}
    study = DRAWN | {"conditions": {"n": 200, "size": {"draw": [2, 5]}}, "population": population}
    results = run("a", "methods=ols", study=study)
    assert (results.estimates.groupby("fit").size() == results.fits["drawn_size"] + 1).all()
    table = results.summary(["exact_recovery", "model_size"], "penalized", "nonzero").set_index("measure")
    assert table["n_used"].tolist() == [12, 12]
    assert table.loc["model_size", "value"] == pytest.approx(results.fits["drawn_size"].mean())


def test_an_impossible_draw_that_the_checks_missed_is_a_row_with_its_values():
    """The bound on a valid weight is set just above the values of the five replications that are checked."""
    weight = {"draw": "uniform", "low": 0, "high": 1}
    values = np.array([with_draws(weight, ("conditions", "b"), (3, number), None, {}) for number in range(1, 61)])
    bound = values[:5].max() + 1e-4
    model = f"y ~ ${{conditions.b}}*x1 + {np.sqrt(1 - bound**2)}*x2"
    study = DRAWN | {"conditions": {"n": 30, "b": weight}, "population": {"standardized": True, "model": model}}
    fits = run("a", "methods=ols", "replications=60", study=study | {"analysis": {"model": "y ~ x1 + x2"}}).fits
    assert (fits["status"] == "error").tolist() == (values > bound).tolist()
    first = (values > bound).argmax()
    assert f"With drawn_b={values[first]}: The population cannot be standardized" in fits["message"][first]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("population.weights.draw=unifrom", "Did you mean 'uniform'"),
        ("population.weights.draw=normal", "normal takes the keys mean and sd"),
        ("population.weights.high=0.1", "uniform needs low < high"),
        ("population.weights.among=1", "no room among 1"),
        ("population.weights.cuont=1", "Did you mean 'count'"),
        ("population.weights.replace=false", "only a list"),
        ("population.correlation={draw:[0.1,0.2,-0.9]}", "drawn_population_correlation=-0.9.*not positive definite"),
        ("population.correlation={draw:[0.1],count:2,replace:false}", "without replacement"),
        ("population.correlation={draw:[]}", r"population\.correlation\.draw"),
        ("conditions.n=[{draw:[50,2]}]", r"drawn_n=2.*'conditions\.n'"),
        ("conditions.n=[{draw:uniform,low:50,high:90}]", "give a whole number"),
        ("methods.half.shrink=${conditions.noise}", "refer to a drawn value"),
        ("methods.half.shrink={draw:[1,2]}", "cannot be drawn there"),
        ("population.correlation=${population.weights}", "would be drawn again"),
    ],
)
def test_bad_draws_are_refused(override, message):
    with pytest.raises(InputError, match=message):
        open_study(DRAWN, [override], plugins=[PROBES])


REAL = """
replications: 150
conditions: {n: 120}
population: {data: cases.csv}
analysis: {model: x1 ~ x2 + x3}
methods: [ml]
"""


@pytest.fixture
def real(hs):
    Path("own").mkdir()
    hs.to_csv("own/cases.csv", index=False)
    Path("own/study.yaml").write_text(REAL)
    return Path("own/study.yaml")


def test_the_truth_of_real_data_is_the_fit_to_all_of_it(real, hs):
    results = run("a", study=real)
    x, y = np.column_stack([hs["x2"], hs["x3"], np.ones(len(hs))]), hs["x1"].to_numpy()
    weights, (squares,), *_ = np.linalg.lstsq(x, y)
    assert results.estimates["truth"][:3].tolist() == pytest.approx([*weights[:2], squares / len(hs)])
    bias = results.summary("bias", "each(regressions)")
    assert (bias["value"].abs() < 4 * bias["mcse"]).all()
    replay = Replay.find("a", {}, 5, "ml")
    sample = replay.data()
    assert len(sample) == 120 and len(sample.merge(hs[["x1", "x2", "x3"]].drop_duplicates())) == 120
    fitted = np.linalg.lstsq(np.column_stack([sample["x2"], sample["x3"], np.ones(120)]), sample["x1"])[0]
    assert results.fits["prediction_error"][4] == pytest.approx(((y - x @ fitted) ** 2).mean())
    # The same values in another file, and a method that needs more columns, are the same study.
    hs[hs.columns[::-1]].to_csv("own/cases.csv", index=False, sep=";", decimal=",")
    assert len(run("a", "replications=1", "methods.more={use:ols,analysis:{model:'x1~x4+x5'}}", study=real).fits) == 151
    hs.assign(x2=hs["x2"].where(hs.index > 0, 5)).to_csv("own/cases.csv", index=False)
    for words in ([], ["conditions.n=50"]):
        with pytest.raises(InputError, match="different study"):
            run("a", *words, study=real)


def test_groups_keep_their_shares_and_cases_can_be_drawn_once(real, hs):
    words = ["population.group=school", "population.replace=false", "conditions.n=301", "analysis.group=null"]
    scenario = next(iter(open_study(real, words).conditions)).scenario
    columns, membership = scenario.draw(1)[0]
    assert scenario.population.groups == tuple(hs["school"].unique())
    for group, school in enumerate(scenario.population.groups):
        assert sorted(columns["x1"][membership == group]) == pytest.approx(sorted(hs["x1"][hs["school"] == school]))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["population.data=absent.csv"], "absent.csv"),
        (["analysis.model='x1 ~ x22'"], "x22"),
        (["population.replace=false", "conditions.n=400"], "cannot be drawn from 301"),
        (["population.skewness=1"], r"Unknown key 'population\.skewness'"),
        (["~analysis"], r"'analysis\.model' is required"),
        (["analysis.model='x1 ~ school'"], "school"),
    ],
)
def test_bad_real_data_are_refused(real, words, message):
    with pytest.raises(InputError, match=message):
        open_study(real, words)


def test_a_likely_missing_code_stops_a_study_of_real_data(real, hs):
    hs.assign(x2=hs["x2"].where(hs.index > 4, -999)).to_csv("own/cases.csv", index=False)
    with pytest.raises(InputError, match="-999"):
        open_study(real)
