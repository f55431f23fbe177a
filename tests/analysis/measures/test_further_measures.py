"""Measures of columns, users' own measures, true values that vary, and the shares of the design's factors."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from made_up import one, replications_of, shrinkage_study, study

import simstudy
from simstudy import InputError
from simstudy.analysis.measures.definitions import DEFINITIONS

NAN = np.nan
FITS = {
    "status": ["ok", "ok", "ok", "ok", "not_converged"],
    "pvalue": [0.01, 0.2, 0.04, NAN, 0.0],
    "chisq.scaled": [2.0, 4, 6, 12, 99],
    "flag": pd.array([True, False, None, True, True], "boolean"),
    "solver": pd.Categorical(["a", "b", None, "a", "a"]),
}


@pytest.fixture(scope="module")
def columns():
    return study(replications_of("m", [1], np.ones((5, 1)), fits=FITS))


@pytest.mark.parametrize(
    ("measure", "value", "used"),
    [
        ("mean(chisq.scaled)", 6, 4),
        ("mean(-`chisq.scaled` / 2 + abs(1 - 2) * 3)", 0, 4),
        ("sd(chisq.scaled)", np.sqrt(56 / 3), 4),
        ("mean(flag)", 2 / 3, 3),
        ("share(pvalue < 0.05)", 2 / 3, 3),
        ("share(.02 < pvalue <= .2)", 2 / 3, 3),
        ("share(pvalue < 0.05 and chisq.scaled < 5)", 1 / 4, 4),  # the missing p-value cannot make it true
        ("share(pvalue < 0.05 & flag)", 1 / 2, 2),
        ("share(not flag or chisq.scaled > 5)", 3 / 4, 4),
        ("share(flag == FALSE)", 1 / 3, 3),
        ("share(solver != 'a')", 1 / 3, 3),
        ("share(status == 'not_converged')", 1 / 5, 5),
    ],
)
def test_a_measure_of_columns(columns, measure, value, used):
    row = one(columns.summary(measure), measure=measure)
    assert (row["target"], row["value"], row["n_used"]) == ("model", pytest.approx(value), used)


def test_their_errors_are_the_textbooks(columns):
    table = columns.summary(["mean(chisq.scaled)", "share(pvalue < 0.05)"])
    assert table["mcse"].tolist() == pytest.approx([np.sqrt(56 / 3 / 4), np.sqrt(2 / 9 / 3)])


@pytest.mark.parametrize(
    ("measure", "message"),
    [
        ("mean(pvalu)", "Did you mean 'pvalue'"),
        ("share(pvalue)", "stands for a condition"),
        ("mean(solver)", "text stands for a number"),
        ("share(solver < 1)", "only be compared with text"),
        ("share(status == 'eror')", "Did you mean 'error'"),
        ("share(pvalue = 0.05)", "Cannot read"),
        ("share(pvalue <)", "at its end"),
        ("mean()", "Cannot read"),
        ("mean(__import__('os').mkdir('evaluated'))", "Cannot read"),
        (f"mean({'-' * 5000}1)", "over 300 characters"),
        ("standardized(coverage)", "takes one of"),
        ("median(pvalue)", "Unknown measure"),
    ],
)
def test_a_bad_expression_is_refused(columns, measure, message):
    with pytest.raises(InputError, match=message):
        columns.summary(measure)


def test_errors_on_the_standardized_scale():
    estimate = np.array([[10.0], [30.0]])
    results = study(replications_of("m", [25], estimate, standardized=estimate / 100, true_standardized=0.3))
    table = results.summary(["bias", "standardized(bias)", "standardized(rmse)"], "penalized")
    assert table["value"].tolist() == pytest.approx([-5, -0.1, np.sqrt(0.02)])


def test_an_own_measure_gets_what_ours_have():
    simstudy.register_measure("mine")(lambda rows: (rows.estimate - rows.truth).abs().mean())
    results, targets = shrinkage_study(), ["zero", "nonzero", "y~x1"]
    for tables in (results.summary, lambda *arguments: results.differences("ml", *arguments)):
        ours, theirs = (tables(name, targets).drop(columns="measure") for name in ("mae", "mine"))
        pd.testing.assert_frame_equal(ours, theirs)
    assert "mine" in set(results.summary()["measure"])
    assert results.design_effects("mine")["share"].tolist() == pytest.approx(
        results.design_effects("mae")["share"].tolist()
    )


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda rows: rows.estimate, "must return one number"), (lambda rows: rows.truht, "failed for ml, replication 0")],
)
def test_a_faulty_measure_is_named(function, message):
    simstudy.register_measure("mine")(function)
    with pytest.raises(InputError, match=f"'mine' {message}"):
        shrinkage_study().summary("mine")


@pytest.mark.parametrize(
    "arguments", [{"name": "rmse"}, {"name": "a b"}, {"name": len}, {"name": "a", "better": "less"}]
)
def test_a_bad_registration_is_refused(arguments):
    with pytest.raises(InputError):
        simstudy.register_measure(**arguments)


def test_true_values_that_change_places_give_the_same_measures():
    """Each replication's parameters are shuffled, which no measure of a set may notice."""
    rng, truth = np.random.default_rng(0), np.array([0.5, -0.5, 0, 0, 0])
    noisy = truth + rng.normal(0, 0.3, (40, 5))
    estimate = np.sign(noisy) * np.maximum(np.abs(noisy) - 0.2, 0)

    def results(order, **options):
        def moved(values):
            return np.take_along_axis(np.broadcast_to(values, order.shape), order, 1)

        parts = [
            replications_of(
                name, moved(truth), moved(values), se=0.3, lower=moved(values) - 0.5, upper=moved(values) + 0.5
            )
            for name, values in (("ml", noisy), ("lasso", estimate))
        ]
        parts[0][0].loc[3, "status"] = "not_converged"
        return study(*parts, **options)

    places = np.tile(np.arange(5), (40, 1))
    fixed, shuffled = results(places), results(rng.permuted(places, axis=1), drawn=["drawn_weights"])
    by_parameter = {"median_bias", "empirical_se", "se_ratio"}
    measures, sets = (
        [name for name in DEFINITIONS if name not in by_parameter],
        ["penalized", "zero", "nonzero", "sizes"],
    )
    pd.testing.assert_frame_equal(shuffled.summary(measures, sets), fixed.summary(measures, sets))
    pd.testing.assert_frame_equal(shuffled.differences("ml", measures, sets), fixed.differences("ml", measures, sets))
    pd.testing.assert_frame_equal(shuffled.roc(), fixed.roc())
    spread = one(shuffled.summary("empirical_se", "nonzero"), method="ml")
    assert spread["value"] == pytest.approx(0.3, abs=3 * spread["mcse"])  # the estimates themselves have an SD of .58
    unmoved = results(places, drawn=["drawn_weights"])
    pd.testing.assert_frame_equal(unmoved.summary(), fixed.summary())


def cells(value, levels, replications=20, noise=0.0, seed=0):
    rng = np.random.default_rng(seed)
    parts = [
        replications_of(method, [0], value(method, a, b) + noise * rng.normal(size=(replications, 1)), {"a": a, "b": b})
        for method, a, b in levels
    ]
    return study(*parts)


def sums_of_squares(table, formula_terms):
    """The residual sum of squares of `value` on the dummies of these terms."""
    dummies = [pd.get_dummies(table[list(term)].astype(str).agg("|".join, axis=1)) for term in formula_terms]
    x = np.column_stack([np.ones(len(table)), *dummies]).astype(float)
    return ((table["value"] - x @ np.linalg.lstsq(x, table["value"])[0]) ** 2).sum()


def test_shares_of_a_crossed_design():
    levels = product(["p", "q"], [-1, 1], [-1, 1])
    results = cells(lambda method, a, b: 3 * a + 2 * (1 if method == "p" else -1) + a * b, levels)
    shares = results.design_effects("mean", "penalized").set_index("effect")["share"]
    assert shares.head(3).to_dict() == pytest.approx({"a": 9 / 14, "method": 4 / 14, "a × b": 1 / 14})
    assert (len(shares), shares.sum()) == (7, pytest.approx(1))
    assert results.design_effects("mean", "penalized", order=1)["share"].iloc[-1] == pytest.approx(1 / 14)


def test_shares_of_a_listed_design_are_of_type_two():
    levels = [
        level for level in product(["p", "q"], [0, 1, 2], [0, 1, 2]) if level[1] != level[2] or level == ("p", 0, 0)
    ]
    results = cells(lambda method, a, b: a + b**2 * (method == "p"), levels, noise=1.0)
    table, shares = (
        results.summary("mean", "penalized"),
        results.design_effects("mean", "penalized").set_index("effect")["share"],
    )
    total = sums_of_squares(table, [])
    for effect, others in {"a": [("method", "b")], "method × b": [("method", "a"), ("a", "b")]}.items():
        gain = sums_of_squares(table, others) - sums_of_squares(table, [*others, effect.split(" × ")])
        assert shares[effect] == pytest.approx(gain / total, abs=1e-8)
    assert shares.sum() == pytest.approx(1)


def test_eta_squared_is_that_of_the_replications_and_the_error_is_right():
    levels = list(product(["p", "q"], [0, 1], [0, 1]))
    studies = [cells(lambda method, a, b: a + 0.6 * b, levels, 40, 1.0, seed) for seed in range(80)]
    found = pd.DataFrame([one(results.design_effects("mean", "penalized"), effect="a") for results in studies])
    assert np.sqrt((found["mcse"] ** 2).mean()) / found["share"].std() == pytest.approx(1, abs=0.25)
    rows = studies[0].fits.assign(value=studies[0].estimates["estimate"])
    explained = 1 - sums_of_squares(rows, [["a"]]) / sums_of_squares(rows, [])
    assert found["eta_squared"].iloc[0] == pytest.approx(explained, rel=0.03)  # ours has the divisor n − 1 within cells
