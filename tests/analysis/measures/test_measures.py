"""Each measure on a table small enough to work out by hand."""

import numpy as np
import pandas as pd
import pytest
from made_up import one, replications_of, shrinkage_study, study
from scipy import stats

from simstudy import InputError
from simstudy.analysis.measures.definitions import DEFINITIONS as MEASURES

NAN = np.nan
TRUTH = [0.5, -1.0, 0.0, 0.0]
ESTIMATE = np.array([[0.4, -0.8, 0.0, 0.0], [0.0, -0.6, 0.3, 0.0], [0.6, -1.2, 0.0, -0.1], [0.2, -0.6, 0.0, 0.0]])
SE = np.array([[0.1], [0.1], [0.2], [0.2]])


@pytest.fixture(scope="module")
def known():
    fits = {"seconds": [1, 2, 3, 6], "discrepancy": [0.1, 0.2, 0.3, 0.6], "admissible": [True, False, True, True]}
    fits |= {"congruence": [1, 0.9, 0.8, 0.9], "prediction_error": [1, 2, 1, 2]}
    columns = {"se": SE, "lower": ESTIMATE - 1.6 * SE, "upper": ESTIMATE + 1.6 * SE}
    return study(replications_of("m", TRUTH, ESTIMATE, fits=fits, **columns)).summary()


ANSWERS = [
    ("mean", "y~x1", 0.3),
    ("bias", "y~x1", -0.2),
    ("bias", "nonzero", 0.0),  # both are shrunk by .2, and the signs cancel
    ("directed_bias", "nonzero", -0.2),
    ("relative_bias", "y~x2", -0.2),
    ("relative_bias", "penalized", -0.3),
    ("median_bias", "y~x1", -0.2),
    ("median_bias", "nonzero", 0.05),
    ("mae", "y~x1", 0.25),
    ("mae", "zero", 0.05),
    ("rmse", "y~x1", 0.3),
    ("rmse", "nonzero(0.5)", 0.3),
    ("rmse", "nonzero", np.sqrt(0.76 / 8)),
    ("empirical_se", "y~x1", np.sqrt(0.2 / 3)),
    ("empirical_se", "nonzero", np.sqrt(0.44 / 6)),
    ("model_se", "y~x1", np.sqrt(0.025)),
    ("se_ratio", "y~x1", np.sqrt(0.025 / (0.2 / 3))),
    ("coverage", "y~x1", 0.75),
    ("coverage", "nonzero", 0.5),
    ("selected_coverage", "nonzero", 4 / 7),  # one of the four misses is an estimate of 0
    ("width", "y~x1", 0.48),
    ("infinite", "y~x1", 0.0),
    ("tpr", "y~x1", 0.75),
    ("tpr", "penalized", 7 / 8),
    ("fpr", "zero", 2 / 8),
    ("fdr", "penalized", (0 + 1 / 2 + 1 / 3 + 0) / 4),
    ("mcc", "penalized", (1 + 0 + 2 / np.sqrt(12) + 1) / 4),
    ("exact_recovery", "penalized", 0.5),
    ("model_size", "penalized", 2.25),
    ("auc", "penalized", (1 + 2.5 / 4 + 1 + 1) / 4),
    ("discrepancy", "model", 0.3),
    ("congruence", "model", 0.9),
    ("prediction_error", "model", 1.5),
    ("convergence", "model", 1.0),
    ("admissibility", "model", 0.75),
    ("seconds", "model", 3.0),
]


@pytest.mark.parametrize(("measure", "target", "answer"), ANSWERS)
def test_known_answer(known, measure, target, answer):
    row = one(known, measure=measure, target=target)
    assert (row["value"], row["n_used"]) == (pytest.approx(answer), 4)


def test_every_measure_has_a_known_answer():
    assert {measure for measure, _, _ in ANSWERS} == set(MEASURES)


def test_errors_are_those_of_morris_white_and_crowther(known):
    assert one(known, measure="bias", target="y~x1")["mcse"] == pytest.approx(np.sqrt(0.2 / 3 / 4))
    assert one(known, measure="coverage", target="y~x1")["mcse"] == pytest.approx(np.sqrt(0.75 * 0.25 / 4))


def test_error_of_the_empirical_se_is_the_plain_jackknife(known):
    left_out = [np.delete(ESTIMATE[:, 0], i).std(ddof=1) for i in range(4)]
    assert one(known, measure="empirical_se", target="y~x1")["mcse"] == pytest.approx(np.sqrt(3 * np.var(left_out)))


def test_each_error_matches_the_spread_over_repeated_studies():
    """Each condition is an independent study. With 300 of them, their SD is itself known to about 4%."""
    results = shrinkage_study(("ml", "lasso", "scad"), {"n": [40], "copy": range(300)}, 50)
    targets = ["penalized", "y~x2"]
    for table in (results.summary(targets=targets), results.differences("ml", targets=targets)):
        groups = table.assign(square=table["mcse"] ** 2).groupby(["method", "measure", "target"], observed=True)
        ratio = np.sqrt(groups["square"].mean()) / groups["value"].std()
        assert set(table["measure"]) == set(MEASURES)
        # A median that is an exact zero in most studies hardly varies, and its error is on the large side.
        at_zero = [(method, "median_bias", "y~x2") for method in ("lasso", "scad")]
        assert (ratio[at_zero] > 0.85).all()
        ratio = ratio.drop(at_zero).drop("infinite", level="measure")  # no interval here is
        assert ratio.between(0.85, 1.18).all(), ratio[~ratio.between(0.85, 1.18)]


def test_what_is_undefined_gives_no_row():
    table = study(replications_of("lasso", [0.5, NAN, 0, 0], ESTIMATE)).summary(
        rules=["nonzero", "wald", "hdi", "inclusion"]
    )
    assert not {"coverage", "width", "model_se", "se_ratio", "discrepancy"} & set(table["measure"])
    assert set(table["rule"]) == {"", "nonzero"}
    assert set(table.loc[table["target"] == "y~x2", "measure"]) == {"mean", "empirical_se"}
    assert "relative_bias" not in set(table.loc[table["target"].isin(["zero", "y~x3"]), "measure"])


@pytest.mark.parametrize(
    ("rule", "rate"),
    [
        ("nonzero", 0.8),
        ("raw_threshold(0.2)", 0.4),
        ("threshold", 0.2),
        ("threshold(0.01)", 0.8),
        ("wald", 0.6),
        ("wald(0.01)", 0.4),
        ("limits", 0.2),
        ("interval(0.95)", 0.4),
        ("interval(0.8)", 0.6),
        ("hdi(0.9)", 0.6),
        ("hdi(0.99)", 0.2),
        ("inclusion", 0.4),
    ],
)
def test_rules(rule, rate):
    estimate = np.array([[0], [0.05], [0.2], [-0.3], [0.5]])
    columns = {"standardized": estimate / 4, "se": 0.1, "lower": estimate - 0.4, "upper": estimate + 0.4}
    columns |= {"p_positive": [[0.5], [0.7], [0.95], [0.01], [1]], "hdi_level": [[0], [0.5], [0.9], [0.95], [0.99]]}
    columns |= {"inclusion": [[0], [0.2], [0.5], [0.6], [1]]}
    table = study(replications_of("m", [0.3], estimate, **columns)).summary("tpr", "y~x1", rule)
    assert one(table, rule=rule)["value"] == pytest.approx(rate)


def test_a_parameter_that_a_refit_removed_is_not_selected_and_not_covered():
    estimate, se = np.array([[0.5, 1], [0, 1]]), np.array([[0.1, 0.1], [NAN, 0.1]])
    results = study(replications_of("m", [0.5, 1], estimate, se=se, lower=estimate - se, upper=estimate + se))
    assert list(results.summary(["coverage", "tpr"], "y~x1", "wald")["value"]) == [0.5, 0.5]


def test_rows_that_are_held_equal_count_once_in_model_size():
    names, estimate = ["f=~a", "f=~b", "f=~c", "f=~c", "f=~d", "f=~d"], [[0.5, 0.5, 0.3, 0.3, 0.1, 0.2]] * 2
    tied = replications_of("m", [1] * 6, estimate, names=names, label=["k", "k", "", "", "", ""], group=list("111212"))
    assert one(study(tied).summary("model_size", "penalized"), method="m")["value"] == 4


def test_targets():
    results = study(
        replications_of("m", TRUTH, ESTIMATE, penalized=[True, False, True, True], label=["", "b", "b", ""])
    )
    table = results.summary("mean", ["b", "y~x*", "unpenalized", "zero & b", "each(zero)", "regressions"])
    expected = {"b": -0.3625, "y~x*": -0.1125, "unpenalized": -0.8, "zero & b": 0.075, "regressions": -0.1125}
    found = dict(zip(table["target"], table["value"], strict=True))
    assert found == pytest.approx(expected | {"y~x3": 0.075, "y~x4": -0.025})
    assert one(results.summary("tpr", "all"), target="all")["value"] == 0.75  # y~x2 is not penalized


def test_a_target_without_penalized_parameters_is_scored_on_its_own():
    """Whether the right mediators were found is a question about the products of their paths."""
    names, estimate = [*(f"indirect{j}" for j in range(1, 5)), "m~x"], np.column_stack([ESTIMATE, np.zeros(4)])
    results = study(replications_of("m", [*TRUTH, 1], estimate, names=names, penalized=[False] * 4 + [True]))
    selection = ["tpr", "fpr", "mcc", "auc", "fdr", "exact_recovery", "model_size"]
    table = results.summary(selection, ["indirect*", "indirect1", "indirect* & zero", "each(indirect* & nonzero)"])
    for measure, target, answer in ANSWERS:
        if measure in selection and target != "y~x1":
            assert one(table, measure=measure, target="indirect*")["value"] == pytest.approx(answer)
    assert one(table, measure="tpr", target="indirect1")["value"] == 0.75
    assert one(table, measure="tpr", target="indirect2")["value"] == 1
    assert one(table, measure="fpr", target="indirect* & zero")["value"] == 0.25
    assert tuple(one(results.roc(target="indirect*"), cutoff=0)[["tpr", "fpr"]]) == (7 / 8, 2 / 8)
    assert set(results.summary("tpr")["target"]) == {"penalized", "nonzero", "nonzero(1)", "m~x"}


def test_which_fits_are_used():
    values = [[1.0], [2.0], [4.0], [8.0]]
    results = study(
        replications_of(
            "a", [0], values, fits={"status": ["ok", "ok", "ok", "error"], "admissible": [False, True, True, True]}
        ),
        replications_of("b", [0], values, fits={"status": ["ok", "not_converged", "ok", "ok"]}),
    )

    def means(**options):
        return results.summary("mean", "y~x1", **options)[["value", "n_used"]].to_numpy().ravel()

    assert means() == pytest.approx([7 / 3, 3, 13 / 3, 3])
    assert means(common=True) == pytest.approx([2.5, 2, 2.5, 2])
    assert means(admissible=True) == pytest.approx([3, 2, 13 / 3, 3])
    assert list(results.summary("convergence", common=True)["value"]) == [0.75, 0.75]


@pytest.mark.parametrize("status", ["error", "not_converged"])
def test_a_method_that_never_converged_still_shows(status):
    results = study(
        replications_of("good", TRUTH, ESTIMATE), replications_of("bad", TRUTH, ESTIMATE, fits={"status": status})
    )
    table = results.summary()
    row = one(table, method="bad", measure="rmse", target="penalized")
    assert row["n_used"] == 0 and np.isnan(row["value"])
    assert one(table, method="bad", measure="convergence")["value"] == 0
    assert set(results.differences().query("measure == 'discrepancy'")["n_used"]) == {0}


def test_the_order_of_stored_rows_does_not_matter():
    results = shrinkage_study()
    order = np.random.default_rng(1).permutation(len(results.fits))
    estimates = results.estimates.assign(fit=np.argsort(order)[results.estimates["fit"]]).sample(frac=1, random_state=2)
    fits = results.fits.iloc[order].reset_index(drop=True)
    shuffled = type(results)(fits=fits, estimates=estimates, factors=results.factors, design=results.design)
    for method in ("summary", "differences"):
        tables = [getattr(r, method)().set_index(["n", "method", "measure", "target"]) for r in (results, shuffled)]
        pd.testing.assert_frame_equal(*(table.sort_index() for table in tables))


def test_paired_difference_is_the_paired_t_interval():
    rng = np.random.default_rng(3)
    a, b = rng.normal(size=(12, 1)) + 0.1 * rng.normal(size=(2, 12, 1))
    results = study(
        replications_of("a", [0], a, fits={"status": ["error"] + ["ok"] * 11}), replications_of("b", [0], b[:-1])
    )
    row = one(results.differences("a", "mae", "y~x1", level=0.9), method="b", versus="a")
    interval = stats.ttest_rel(np.abs(b[1:-1, 0]), np.abs(a[1:-1, 0])).confidence_interval(0.9)
    assert (row["lower"], row["upper"], row["n_used"]) == pytest.approx((*interval, 10))
    assert one(results.differences("b", "mae", "y~x1"), method="a")["value"] == pytest.approx(-row["value"])


def test_sets_with_different_members_are_not_compared():
    results = study(replications_of("a", TRUTH, ESTIMATE), replications_of("b", TRUTH[:3], ESTIMATE[:, :3]))
    assert set(results.differences(measures="rmse", targets=["zero", "nonzero"])["target"]) == {"nonzero"}


def test_area_under_the_roc_curve_is_the_mann_whitney_statistic():
    curve = study(replications_of("m", TRUTH, ESTIMATE)).roc()
    statistic = stats.mannwhitneyu(np.abs(ESTIMATE[:, :2]).ravel(), np.abs(ESTIMATE[:, 2:]).ravel()).statistic
    assert np.trapezoid(curve["tpr"], curve["fpr"]) == pytest.approx(statistic / 64)
    assert tuple(one(curve, cutoff=0)[["tpr", "fpr"]]) == (7 / 8, 2 / 8)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"measures": "rsme"}, "Did you mean 'rmse'"),
        ({"targets": "y~x11"}, "Did you mean 'y~x1'"),
        ({"rules": "treshold(0.1)"}, "Did you mean 'threshold'"),
        ({"rules": "wald(5)"}, "between 0 and 1"),
        ({"rules": "threshold(nan)"}, "finite"),
        ({"rules": "threshold(big)"}, "takes a number"),
        ({"rules": "nonzero(1)"}, "takes no number"),
        ({"rules": "hdi(0.89)"}, "stored at the levels"),
    ],
)
def test_bad_requests(options, message):
    with pytest.raises(InputError, match=message):
        study(replications_of("m", TRUTH, ESTIMATE)).summary(**options)
