"""ML, ULS and WLSMV against lavaan's stored results, which reference.R makes from the same models.json."""

import json
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import simstudy
from simstudy.populations.contract import Truth
from simstudy.study.execution.alignment import align

HERE = Path(__file__).parent
CASES = json.loads((HERE / "models.json").read_text())
ORDINAL, EXPLORATORY = ([name for name in CASES if name.startswith(kind)] for kind in ("ordinal", "efa"))
ESTIMATES = pd.read_csv(HERE / "reference/estimates.csv", dtype={"group": str}).fillna({"group": ""})
MEASURES = pd.read_csv(HERE / "reference/measures.csv")
COUNTS = ("npar", "df", "baseline.df", "ntotal")
STATISTICS = ("chisq", "chisq.scaled", "baseline.chisq", "logl", "unrestricted.logl", "aic", "bic")


def fitted(name):
    case = CASES[name]
    data = simstudy.holzinger_swineford() if case["data"] == "hs" else HERE / "data" / f"{case['data']}.csv"
    if "sample_nobs" in case["options"]:
        data = data.drop(columns=["school", "grade"]).cov()
    return simstudy.fit("\n".join(case["model"]), data, **case["options"])


def by_parameter(table):
    names = ["~~".join(sorted(name.split("~~"))) for name in table["parameter"]]
    return table.set_index([names, "group"]).sort_index()


def side_by_side(name):
    fit = fitted(name)
    assert fit.status == "ok"
    ours, theirs = by_parameter(fit.estimates), by_parameter(ESTIMATES[ESTIMATES["model"] == name])
    assert ours["free"].to_dict() == theirs["free"].to_dict()
    return fit, ours, theirs


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.long] * (i % 2)) for i, name in enumerate(ORDINAL)]
)
def test_ordinal_fits_agree_with_lavaan(name):
    fit, ours, theirs = side_by_side(name)
    free = theirs["free"]
    assert ((ours["estimate"] - theirs["estimate"]) / theirs["se"])[free].abs().max() < 0.01
    assert_allclose(ours["se"][free], theirs["se"][free], rtol=0.01)
    assert_allclose(ours["estimate"][~free], theirs["estimate"][~free], atol=1e-3)
    assert_allclose(ours["standardized"], theirs["standardized"], atol=1e-3, rtol=1e-4)
    for _, measure, value in MEASURES[MEASURES["model"] == name].dropna().itertuples(index=False):
        if fit.measures["df"] or "scal" not in measure:
            tolerance = {"abs": 0} if measure in COUNTS else {"rel": 0.01} if "chisq" in measure else {}
            assert fit.measures[measure] == pytest.approx(value, **{"abs": 1e-3, "rel": 0} | tolerance), measure


@pytest.mark.parametrize("name", EXPLORATORY)
def test_rotated_solutions_agree_with_lavaan(name):
    fit, theirs = fitted(name), by_parameter(ESTIMATES[ESTIMATES["model"] == name])
    target = theirs["estimate"].reindex([("~~".join(sorted(p.name.split("~~"))), p.group) for p in fit.parameters])
    align(fit, Truth(dict(zip(((p.name, p.group) for p in fit.parameters), target, strict=True)), {}))
    ours = by_parameter(fit.estimates).loc[theirs.index]
    assert fit.status == "ok"
    assert_allclose(ours[["estimate", "se"]].dropna(), theirs[["estimate", "se"]][ours["se"].notna()], atol=0.005)
    expected = MEASURES[MEASURES["model"] == name].set_index("measure")["value"]
    for measure in {"df", "chisq", "chisq.scaled"} & set(expected.index):
        assert fit.measures[measure] == pytest.approx(expected[measure], rel=1e-3)


@pytest.mark.parametrize("name", [name for name in CASES if name not in ORDINAL + EXPLORATORY])
def test_agrees_with_lavaan(name):
    fit, ours, theirs = side_by_side(name)
    # One ULS case has no standard errors: lavaan weights its groups by n − 1 in F, and by n in the sandwich.
    free = theirs["free"] & (name != "uls_groups_scalar")
    assert_allclose(ours["estimate"], theirs["estimate"], rtol=1e-4)
    assert_allclose(ours["se"][free], theirs["se"][free], rtol=1e-4)
    assert_allclose(ours["standardized"], theirs["standardized"], rtol=1e-4)
    for _, measure, value in MEASURES[MEASURES["model"] == name].dropna().itertuples(index=False):
        tolerance = 0 if measure in COUNTS else 1e-3 if measure in STATISTICS else 1e-4
        assert fit.measures[measure] == pytest.approx(value, abs=tolerance, rel=0), measure
