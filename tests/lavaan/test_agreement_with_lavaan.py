"""ML and ULS against lavaan's stored results, which reference.R makes from the same models.json."""

import json
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import simstudy

HERE = Path(__file__).parent
CASES = json.loads((HERE / "models.json").read_text())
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


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_lavaan(name):
    fit = fitted(name)
    assert fit.status == "ok"
    ours, theirs = by_parameter(fit.estimates), by_parameter(ESTIMATES[ESTIMATES["model"] == name])
    assert ours["free"].to_dict() == theirs["free"].to_dict()
    # One ULS case has no standard errors: lavaan weights its groups by n − 1 in F, and by n in the sandwich.
    free = theirs["free"] & (name != "uls_groups_scalar")
    assert_allclose(ours["estimate"], theirs["estimate"], rtol=1e-4)
    assert_allclose(ours["se"][free], theirs["se"][free], rtol=1e-4)
    assert_allclose(ours["standardized"], theirs["standardized"], rtol=1e-4)
    for _, measure, value in MEASURES[MEASURES["model"] == name].dropna().itertuples(index=False):
        tolerance = 0 if measure in COUNTS else 1e-3 if measure in STATISTICS else 1e-4
        assert fit.measures[measure] == pytest.approx(value, abs=tolerance, rel=0), measure
