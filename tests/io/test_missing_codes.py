"""A likely missing code stops the fit until it is declared, and honest heavy tails do not."""

import re

import numpy as np
import pytest
from columns import CODED, HONEST, detected, false_alarms, missed_codes
from numpy.testing import assert_array_equal

import simstudy
from simstudy import InputError
from simstudy.study.spec.overrides import parse_settings

MODEL = "x1 ~ x4"


def column(sample, name):
    return sample.groups[0][:, sample.model.columns.index(name)]


def test_a_code_stops_the_fit_in_every_format(read, saved, hs):
    hs.loc[[4, 5, 6], "x1"] = -999
    data = saved(hs)
    message = r"Column 'x1' holds -999 \((row|line)s \d, \d, \d\).*missing_values=-999.*real_values=-999"
    with pytest.raises(InputError, match=message):
        read(data, MODEL)
    assert column(read(data, MODEL, real_values=-999), "x1").min() == -999
    with pytest.warns(match="3 of 301 cases"):
        assert read(data, MODEL, missing_values=-999).n == 298


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(
    "codes", [[-99, -98], [88], [97, 98, 99], [99.99], [-9], [-1], [-999, 999], [-999, -99, 77, 9999], [1000], [-32768]]
)
def test_each_way_on_that_the_message_offers_works(read, hs, codes, dtype):
    frame = hs[["x1", "x4"]].copy()
    frame.loc[: 3 * len(codes) - 1, "x1"] = frame.loc[50 : 49 + 3 * len(codes), "x4"] = codes * 3
    frame = frame.astype(dtype)
    with pytest.raises(InputError, match=r"Column 'x1'.*Column 'x4'") as refusal:
        read(frame, "x1 ~~ x4")
    missing, real = (parse_settings([word]) for word in re.findall(r"set (\S+)\.", str(refusal.value)))
    assert np.isnan(read(frame, "x1 ~~ x4", **missing).groups[0]).sum() == 6 * len(codes)
    assert_array_equal(read(frame, "x1 ~~ x4", **real).groups[0], frame)


def test_declaring_one_code_does_not_excuse_another(read, hs):
    hs.loc[:5, "x1"] = [-99, -98] * 3
    for option in ("missing_values", "real_values"):
        with pytest.raises(InputError, match="holds -98"):
            read(hs, MODEL, **{option: -99})


def test_a_code_among_the_values_is_told_by_its_frequency():
    times = HONEST["reaction times"](np.random.default_rng(0), 1000)
    assert detected(np.append(times, [999] * 40)) == [999]


def test_an_outlier_does_not_hide_a_code(hs):
    assert detected([*hs["x1"], 99, 98, 120]) == [98, 99]
    assert detected([*hs["x1"], -999, -1234]) == [-999]


def test_a_code_is_no_group(read, hs):
    hs.loc[:9, "sex"] = -99
    with pytest.raises(InputError, match="Column 'sex' holds -99"):
        read(hs, MODEL, group="sex")
    with pytest.warns(match="10 of 301 cases"):
        assert len(read(hs, MODEL, group="sex", missing_values=-99).model.groups) == 2


@pytest.fixture
def survey(hs):
    frame = hs.assign(age=np.resize(np.arange(60, 100), 301), item=np.resize([1, 2, 3, 4, 5, 3, 2], 301))
    frame.loc[:2, "item"] = 99
    return frame


@pytest.mark.parametrize(
    "words",
    [
        ["missing_values.item=99"],
        ["missing_values={item:99}"],
        ["missing_values={it*:[98,99],*:-999}"],
        ["missing_values=99", "real_values={age:99}"],
    ],
)
def test_a_code_in_one_column_can_be_real_in_another(read, survey, words):
    sample = read(survey, "age ~~ item", **parse_settings(words))
    assert_array_equal(column(sample, "age"), survey["age"])
    assert np.isnan(column(sample, "item")).sum() == 3


@pytest.mark.parametrize("model", ["age ~~ item", "age ~~ x1"])
def test_a_code_for_every_column_does_not_blank_real_values(read, survey, model):
    with pytest.raises(InputError, match=r"real value in age.*rows 39, 79.*real_values=\{age:99\}"):
        read(survey, model, missing_values=99)
    assert np.isnan(column(read(survey, model, missing_values={"age": 99, "item": 99}), "age")).sum() == 7


def test_a_code_may_follow_the_scale(read, hs):
    frame = hs.assign(a=np.resize([1, 2, 3, 4, 5, 6], 301), b=np.resize([1, 2, 3, 6, 4, 5, 3], 301))
    with pytest.warns(match="cases were left out"):
        assert np.nanmax(read(frame, missing_values=6).groups[0]) == 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"missing_values": {"itme": 99}}, "Did you mean 'item'"),
        ({"missing_values": 99, "real_values": 99}, "both missing_values and real_values"),
        ({"missing_values": True}, "Bad value"),
    ],
)
def test_bad_declarations(survey, options, message):
    with pytest.raises(InputError, match=message):
        simstudy.fit("age ~~ item", survey, **options)


def test_a_covariance_is_no_code(read):
    assert read("a,b\n999,-9\n-9,3\n", sample_nobs=50, sample_cov_rescale=False).covariances[0, 0, 0] == pytest.approx(
        999
    )


@pytest.mark.parametrize("kind", HONEST)
def test_honest_columns_pass(kind):
    assert false_alarms(kind, 100, sizes=(100, 300, 2000)) <= 0.02


@pytest.mark.parametrize("kind", CODED)
def test_codes_are_found(kind):
    assert np.mean(list(missed_codes(kind, 2, sizes=(100, 300)).values())) <= 0.02
