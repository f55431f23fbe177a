"""Each generator against its targets, at large N."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from simstudy import InputError, simulate
from simstudy.populations.registry import build_population

N = 400_000
MODEL = "f =~ .8*y1 + .7*y2 + .6*y3; f ~ .5*x; y1 ~ 3*1"
PATHS = np.array([0.5, 0.8, 0.7, 0.6])  # each variable's correlation with f
CORRELATION = np.outer(PATHS, PATHS) + np.diag(1 - PATHS**2)


def draw(**settings):
    return simulate(MODEL, N, seed=1, standardized=True, **settings)


def test_normal_moments():
    frame = draw()
    assert_allclose(frame.mean(), [0, 3, 0, 0], atol=0.006)
    assert_allclose(frame.cov(), CORRELATION, atol=0.008)


def test_the_seed_decides_the_sample():
    first, again, other = (simulate("cfa", 5, seed=seed) for seed in (1, 1, 2))
    assert first.equals(again) and not first.equals(other)


def test_groups_have_their_shares_and_their_own_moments():
    frame = simulate("y ~ c(0, 1)*1; y ~~ c(1, 4)*y", N, seed=1, groups=["a", "b"], group_shares=[3, 1])
    found = frame.groupby("group")["y"].agg(["size", "mean", "std"])
    assert_allclose(found, [[0.75 * N, 0, 1], [0.25 * N, 1, 2]], atol=0.02)


@pytest.mark.parametrize(("skewness", "kurtosis"), [(2, 7), (-1, 1.5), (0, -1), (3, 21)])
def test_skewness_and_kurtosis_keep_the_covariances(skewness, kurtosis):
    frame = draw(skewness=skewness, kurtosis=kurtosis)
    assert frame.skew().mean() == pytest.approx(skewness, rel=0.03, abs=0.01)
    assert frame.kurt().mean() == pytest.approx(kurtosis, rel=0.06)
    assert_allclose(frame.cov(), CORRELATION, atol=0.025)
    assert_allclose(frame.mean(), [0, 3, 0, 0], atol=0.006)


def test_skewness_by_variable():
    frame = draw(skewness={"y1": 1, "y2": -1}, kurtosis={"y1": 2, "y2": 2})
    assert_allclose(frame.skew(), [0, 1, -1, 0], atol=0.03)
    assert_allclose(frame.cov(), CORRELATION, atol=0.012)


@pytest.mark.parametrize(
    ("likert", "thresholds"), [({"categories": 5}, [-1.5, -0.5, 0.5, 1.5]), ({"thresholds": [0.3, 1.2]}, [0.3, 1.2])]
)
def test_likert_shares_and_moments(likert, thresholds):
    frame = draw(likert=likert)
    shares = frame["y1"].value_counts(normalize=True).sort_index()
    assert list(shares.index) == list(range(1, len(thresholds) + 2))
    assert_allclose(shares, np.diff(stats.norm.cdf([-np.inf, *thresholds, np.inf])), atol=0.003)
    assert frame["x"].nunique() == N
    ((mean, covariance),) = build_population({"model": MODEL, "standardized": True, "likert": likert}).moments
    assert_allclose(frame.mean(), mean, atol=0.006)
    assert_allclose(frame.cov(), covariance, atol=0.008)


def test_binary_scores_follow_the_arcsine_law():
    ((_, covariance),) = build_population(
        {"model": "a ~~ .9*b", "standardized": True, "likert": {"categories": 2}}
    ).moments
    assert covariance[0, 1] == pytest.approx(np.arcsin(0.9) / (2 * np.pi), abs=1e-12)


def test_mcar_spares_predictors_and_depends_on_nothing():
    frame, complete = draw(missing={"rate": 0.2}), draw()
    assert_allclose(frame.isna().mean(), [0, 0.2, 0.2, 0.2], atol=0.003)
    assert_allclose(complete[frame["y1"].isna()].mean(), [0, 3, 0, 0], atol=0.015)


def test_mar_is_logistic_in_its_cause():
    frame = draw(missing={"mechanism": "mar", "rate": 0.3, "strength": 1.5})
    assert_allclose(frame.isna().mean(), [0, 0.3, 0.3, 0.3], atol=0.003)
    low, high = (frame["y2"][(frame["x"] - centre).abs() < 0.1].isna().mean() for centre in (0, 1))
    assert special.logit(high) - special.logit(low) == pytest.approx(1.5, abs=0.07)


def test_dropout_is_for_good_and_follows_the_previous_wave():
    frame = simulate("growth", N, seed=1, missing={"mechanism": "dropout", "rate": 1 - 0.8**3})
    gone = frame[["y1", "y2", "y3", "y4"]].isna()
    assert_allclose(1 - gone.mean(), [1, 0.8, 0.8**2, 0.8**3], atol=0.003)
    assert (np.diff(gone.astype(int), axis=1) >= 0).all()
    assert frame["y1"][gone["y2"]].mean() > frame["y1"].mean() + 0.5 * frame["y1"].std()


def test_model_error_reaches_the_samples():
    wrong, right = (build_population({"use": "cfa", "rmsea": rmsea}).moments[0][1] for rmsea in (0.1, 0))
    assert np.abs(wrong - right).max() > 0.05
    assert_allclose(simulate("cfa", N, seed=1, rmsea=0.1).cov(), wrong, atol=0.008)


def test_a_sample_too_large_to_hold_is_refused():
    with pytest.raises(InputError, match="limit is 200,000,000"):
        simulate("cfa", 10**10)
