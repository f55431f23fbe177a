"""The sentences with which a report opens."""

import numpy as np
from made_up import replications_of, study

from simstudy.analysis.measures.ranking import rankings
from simstudy.analysis.reports.findings import failure_text, ranking_text


def with_errors(errors, replications=60, seed=0, **fits):
    """Each method's estimates of a true 1 have this bias and SD, by condition."""
    rng, parts = np.random.default_rng(seed), []
    for (n, shape), own in errors.items():
        shared = rng.normal(size=(replications, 1))
        for method, (bias, sd) in own.items():
            estimate = 1 + bias + sd * (0.8 * shared + 0.6 * rng.normal(size=shared.shape))
            parts.append(replications_of(method, [1], estimate, {"n": n, "shape": shape}, fits=fits.get(method)))
    return study(*parts)


def ranked(results, measure="rmse"):
    return rankings(results, {measure: "penalized"}, None, False, False)[measure]


def test_the_best_method_and_where_that_changes():
    errors = {
        (n, shape): {"a": (0, 0.1), "b": (0, 0.03 if n == 50 else 0.3), "c": (0, 0.9)}
        for n in (50, 100, 200)
        for shape in ("flat", "steep")
    }
    results = with_errors(errors)
    assert ranking_text(results, ranked(results)) == (
        "a is clearly best in 4 of 6 conditions. b leads, and is clearly better than a, in 2 conditions with n = 50. "
        "c is never among the best."
    )


def test_equal_methods_are_rarely_told_apart():
    """Six methods with one RMSE, or with biases of one size and either sign."""
    errors = {(n, ""): {method: ((-1) ** j * 0.05, 0.3) for j, method in enumerate("abcdef")} for n in range(200)}
    for measure in ("rmse", "bias"):
        wrong = [ranking for ranking in ranked(with_errors(errors), measure) if len(ranking.best) == 1]
        assert len(wrong) <= 2


def test_a_bias_is_judged_by_its_size():
    (ranking,) = ranked(with_errors({(50, ""): {"a": (-0.5, 0.1), "b": (0.1, 0.1), "c": (-0.1, 0.1)}}, 400), "bias")
    assert (sorted(ranking.best), ranking.worse) == (["b", "c"], ["a"])


def test_a_few_replications_or_a_few_lucky_fits_show_nothing():
    errors = {(50, ""): {"a": (0, 0.01), "b": (5, 0.01), "c": (9, 0.01)}}
    results = with_errors(errors, 5)
    assert "No method is clearly better" in ranking_text(results, ranked(results))
    results = with_errors(errors, a={"status": ["ok"] * 3 + ["not_converged"] * 57})
    (ranking,) = ranked(results)
    assert (ranking.leader, ranking.worse) == ("b", ["c"])
    assert failure_text(results).startswith("a failed in 57 of 60 fits (most often: did not converge)")


def test_a_method_with_other_parameters_is_not_compared():
    estimate = np.random.default_rng(0).normal(size=(30, 2))
    parts = [replications_of(name, [0, 0], by * estimate) for name, by in (("a", 1), ("b", 2))]
    results = study(*parts, replications_of("oracle", [0], 0.1 * estimate[:, :1]))
    assert ranking_text(results, ranked(results)).startswith("a is clearly best in the one condition compared.")
    assert ranking_text(results, ranked(results)).endswith("on the same parameters: oracle.")
