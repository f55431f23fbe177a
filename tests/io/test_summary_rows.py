"""Rows of totals and other summaries stop the fit, and cases that resemble them do not."""

import numpy as np
import pandas as pd
import pytest
from columns import HONEST, STATISTICS, false_summaries, missed_summaries, rating

from simstudy import InputError

MODEL = "x1 ~ x4"


@pytest.fixture
def cases(hs):
    return hs[["school", "x1", "x4"]]


def rows(cases, statistics, labels=None, decimals=2):
    return cases[["x1", "x4"]].agg(statistics).round(decimals).assign(school=labels or "")[cases.columns]


def stack(*parts):
    return pd.concat(parts, ignore_index=True)


def named(read, data, model=MODEL):
    """The rows that the refusal offers to keep."""
    with pytest.raises(InputError, match="A summary is no case") as refusal:
        read(data, model)
    return str(refusal.value).partition("real_rows=[")[2].removesuffix("].").split(",")


@pytest.mark.parametrize("labels", [["Total", "N"], None])
def test_totals_stop_the_fit_in_every_format(read, saved, cases, labels):
    data = saved(stack(cases, rows(cases, ["sum", "count"], labels)))
    assert len(found := named(read, data)) == 2
    assert read(data, MODEL, real_rows=found, real_values=[301]).n == 303


@pytest.mark.parametrize("top", [False, True])
@pytest.mark.parametrize(
    ("statistics", "labels"),
    [
        (["mean", "std"], ["Mean", "Std. Dev."]),
        (["mean", "std"], ["M", "SD"]),
        (["mean", "std"], ["Mittelwert:", "Standardabweichung"]),
        (["mean", "std"], ["Keskmine", "Hälve"]),
        (["min", "max"], ["min", "max"]),
        (["max"], ["Max"]),
        (["median"], ["MEDIAN"]),
        (["sum"], ["合計"]),
        (["skew"], ["Total (all pupils)"]),
        (["sum"], None),
        (["mean"], None),
        (["std"], None),
        (["count", "mean", "std", "min", "median", "max"], None),
    ],
)
def test_summaries_at_either_end(read, cases, statistics, labels, top):
    extra = rows(cases, statistics, labels, decimals=2 if statistics[0] not in ("min", "max") else 7)
    first = 0 if top else 301
    found = named(read, stack(extra, cases) if top else stack(cases, extra))
    assert found == [str(first + i) for i in range(len(extra))]


@pytest.mark.parametrize(("statistic", "decimals"), [("sum", 0), ("sum", 7), ("mean", 1), ("mean", 3)])
def test_rounded_summaries_after_a_blank_line(read, cases, statistic, decimals):
    extra = rows(cases, [statistic], decimals=decimals).to_csv(index=False, header=False)
    assert named(read, cases.to_csv(index=False) + "\n" + extra) == ["304"]


@pytest.mark.parametrize(("statistic", "labels"), [("sum", None), ("sum", ["Subtotal"]), ("mean", ["Mean"])])
def test_subtotals(read, cases, statistic, labels):
    blocks = [cases[:100], cases[100:200], cases[200:]]
    below = stack(*(part for block in blocks for part in (block, rows(block, [statistic], labels))))
    assert named(read, below) == ["100", "201", "303"]
    assert named(read, below[::-1]) == ["303", "201", "100"]


def test_a_total_for_each_group_at_the_end(read, cases):
    assert named(read, stack(cases, cases.groupby("school").sum().round(1).reset_index())) == ["301", "302"]


def test_a_sum_under_one_column_and_a_mean_under_another(read, cases):
    assert named(read, stack(cases, cases.agg({"x1": "sum", "x4": "mean"}).to_frame().T)) == ["301"]


def test_a_total_that_was_sorted_among_the_cases(read, cases):
    assert named(read, stack(cases[:150], rows(cases, ["sum"]), cases[150:])) == ["150"]


def test_totals_in_a_long_table(read):
    frame = pd.DataFrame(np.random.default_rng(0).normal(5, 1, (30_000, 2)), columns=["x1", "x4"])
    assert named(read, stack(frame, frame.agg(["mean"]).round(3))) == ["30000"]
    assert named(read, stack(frame[:20_000], frame[:20_000].agg(["sum"]), frame[20_000:])) == ["20000"]


def test_labels_in_the_index_or_in_a_used_column(read, cases):
    numeric = cases[["x1", "x4"]]
    assert named(read, pd.concat([numeric, numeric.describe()]))[:3] == ["count", "mean", "std"]
    assert named(read, numeric.to_csv(index=False) + "Total,921.3\n") == ["303"]


def test_totals_that_counted_a_declared_code(read, cases):
    cases.loc[:2, "x1"] = -999
    with pytest.raises(InputError, match="Row 301 of the data holds the sums"):
        read(stack(cases, rows(cases, ["sum"])), MODEL, missing_values=-999)


@pytest.mark.parametrize("last", [["Min", "Max"], ["Ann", "Max"], ["M", "N"], ["ND", "SD"], ["Bo", "Total Recall"]])
def test_people_and_places_are_cases(read, cases, last):
    names = [f"person {i}" for i in range(299)] + last
    assert read(cases.assign(name=names), MODEL).n == 301


def test_categories_are_no_summaries(read, cases):
    frame = cases.assign(surgery=np.resize(["total", "subtotal", "none", "none", "partial", "none"], 301))
    assert read(frame.assign(grade=np.resize(["average", "good", "poor", "fair", "good"], 301)), MODEL).n == 301


def test_max_may_give_the_top_answer(read):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x1": rating(rng, 100), "x4": rating(rng, 100), "name": [f"p{i}" for i in range(100)]})
    frame.loc[100] = [5, 5, "Max"]
    assert read(frame, MODEL).n == 101


def test_cases_imputed_by_the_means(read, cases):
    cases.loc[[10, 150, 300], ["x1", "x4"]] = np.nan
    assert read(cases.fillna(cases.mean(numeric_only=True)), MODEL).n == 301


def test_ordinary_tables_pass():
    assert np.mean([false_summaries(kind, 10) for kind in HONEST]) <= 0.002


@pytest.mark.parametrize("statistics", STATISTICS)
def test_unlabelled_summaries_are_found(statistics):
    kinds = ("z-scores", "test scores", "lognormal incomes", "ratings")
    assert np.mean([missed_summaries(kind, statistics, 10, sizes=(100, 300)) for kind in kinds]) <= 0.025
