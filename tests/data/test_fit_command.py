"""simstudy.fit and `simstudy fit`."""

import sys

import numpy as np
import pandas as pd
import pytest
import yaml

import simstudy
from simstudy.cli.main import main
from simstudy.data.registry import build_population

MODEL = "x1 ~ x2 + x3"


@pytest.fixture
def command(tmp_path, hs, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.lav").write_text(MODEL)
    hs.to_csv("data.csv", sep=";", decimal=",", index=False)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["simstudy", "fit", *words])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stdlv": True}, "Did you mean 'std_lv'"),
        ({"method": "lasso", "penalize": "regressions", "lamdas": [0.1]}, "Did you mean 'lambdas'"),
        ({"method": "laso"}, "Did you mean 'lasso'"),
        ({"method": "lasso"}, "penalize"),
        ({"group": "shool"}, "Did you mean 'school'"),
        ({"seed": -1}, "'seed'"),
    ],
)
def test_bad_options(hs, options, message):
    with pytest.raises(simstudy.InputError, match=message):
        simstudy.fit(MODEL, hs, **options)


def test_blank_cells_at_lambda_zero_equal_ml_and_report_their_n(hs):
    hs.loc[[1, 2, 3], "x1"] = hs.loc[[3, 4, 5], "x2"] = np.nan
    for missing, used in (("ml", 301), ("listwise", 296)):
        ml = simstudy.fit(MODEL, hs, missing=missing)
        lasso = simstudy.fit(MODEL, hs, "lasso", "regressions", lambdas=[0], missing=missing)
        assert lasso.columns["estimate"] == pytest.approx(ml.columns["estimate"], abs=1e-5)
        assert (lasso.measures["ntotal"], ml.measures["dropped"]) == (used, 301 - used)


def test_several_methods_with_their_own_settings(command, hs, tmp_path):
    methods = ["--method", "ml", "--method", "lasso", "--penalize", "x1~x*"]
    code, out, _ = command("model.lav", "data.csv", *methods, "lambdas=5", "ml.level=0.9", "--out", "fit")
    assert code == 0 and "x1~x2" in out
    estimates = pd.read_csv("fit/estimates.csv").set_index(["method", "parameter"])
    slope = np.linalg.lstsq(hs[["x2", "x3"]].assign(one=1), hs["x1"])[0][0]
    ml = estimates.loc["ml", "x1~x2"]
    assert ml["estimate"] == pytest.approx(slope, abs=1e-6)
    assert (ml["upper"] - slope) / ml["se"] == pytest.approx(1.645, abs=1e-3)
    assert estimates.loc[("lasso", "x1~x2"), "estimate"] == 0
    assert pd.read_csv("fit/fits.csv")["ntotal"].tolist() == [301, 301]
    population = build_population(yaml.safe_load((tmp_path / "fit/population.yaml").read_text())["population"])
    assert population.moments[0][1] == pytest.approx(hs[["x1", "x2", "x3"]].cov(ddof=0).to_numpy(), abs=1e-5)
    assert list(tmp_path.glob("fit/*.html"))


def test_a_fit_that_is_not_ok_fails_the_command(command, hs):
    hs.head(3).to_csv("few.csv")
    code, out, _ = command("model.lav", "few.csv")
    assert code == 1 and "unidentified" in out


def test_warnings_and_errors_are_plain_lines(command, hs):
    hs.assign(x2=hs["x2"].mask(hs.index == 4, -999)).to_csv("coded.csv")
    code, _, errors = command("model.lav", "coded.csv")
    assert code == 0 and errors.startswith("Warning: Column 'x2' holds -999")
    assert command("model.lav", "absent.csv") == (2, "", "Error: Cannot read absent.csv: No such file or directory.\n")
