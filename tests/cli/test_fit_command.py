"""simstudy.fit and `simstudy fit`."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import simstudy
from simstudy.api import fit_each
from simstudy.cli.main import main
from simstudy.methods.registry import make_method
from simstudy.populations.registry import build_population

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
        ({"method": "small_varience"}, "Did you mean 'small_variance'"),
        ({"method": "small_variance", "varience": 1}, "Did you mean 'variance'"),
        ({"method": "lasso"}, "penalize"),
        ({"group": "shool"}, "Did you mean 'school'"),
        ({"method": "lasso", "penalize": "regressions", "se": "robust"}, "ignore 'se'. It needs refit=true"),
        ({"method": "mcp", "penalize": "regressions", "folds": 5}, "ignore 'folds'. It needs criterion=cv"),
        ({"method": "bayes_lasso", "penalize": "regressions", "scale": 1, "rate": 2}, "ignore 'rate'"),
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
    hs.assign(x2=hs["x2"].mask(hs.index == 4)).to_csv("blank.csv")
    code, _, errors = command("model.lav", "blank.csv", "fixed_x=true")
    assert code == 0 and errors.startswith("Warning: 1 of 301 cases were left out")
    hs.assign(x2=hs["x2"].mask(hs.index == 4, -999)).to_csv("coded.csv")
    code, _, errors = command("model.lav", "coded.csv")
    assert code == 2 and errors.startswith("Error: ") and "-999" in errors
    assert command("model.lav", "absent.csv") == (2, "", "Error: Cannot read absent.csv: No such file or directory.\n")


@pytest.mark.parametrize(
    "name", ["population.yaml", "estimates.csv", "fits.csv", "report.html", "figures/1-qq.pdf", "figures"]
)
def test_a_file_of_the_users_stops_the_command_before_the_fit(command, name):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("mine")
    before = set(Path().rglob("*"))
    code, out, errors = command("model.lav", "data.csv", "--out", ".")
    assert (code, out, name in errors) == (2, "", True)
    assert Path(name).read_text() == "mine" and set(Path().rglob("*")) == before


def test_a_second_fit_replaces_only_what_the_first_left_unchanged(command, hs):
    Path("figures").mkdir()
    Path("figures/mine.png").write_text("mine")
    assert command("model.lav", "data.csv", "--out", ".")[0] == 0
    assert "an input of this command" in command("model.lav", "estimates.csv", "--out", ".")[2]
    population = Path("population.yaml").read_text()
    Path("population.yaml").write_text(population + "  skewness: 1\n")
    assert "population.yaml (changed since" in command("model.lav", "data.csv", "--out", ".")[2]
    Path("population.yaml").write_text(population)
    hs.head(3).to_csv("few.csv")
    assert command("model.lav", "few.csv", "--out", ".")[0] == 1
    assert pd.read_csv("fits.csv")["status"].tolist() == ["unidentified"]
    assert not Path("population.yaml").exists()
    assert [path.name for path in Path("figures").iterdir()] == ["mine.png"]


@pytest.fixture
def unsampled(monkeypatch):
    """The ridge prior gives up at once, so that its settings can be checked without sampling."""
    cls = type(make_method("bayes_ridge", {}))
    monkeypatch.setattr(cls, "fit", lambda self, sample, _: simstudy.Fit.failed(self, sample, "error", repr(self)))


@pytest.mark.usefixtures("unsampled")
def test_a_preset_is_its_method_with_settings_that_can_be_overridden(hs, command):
    preset = simstudy.fit(MODEL, hs, "small_variance", "regressions")
    assert (preset.method.name, preset.method.variance) == ("bayes_ridge", 0.01)
    assert simstudy.fit(MODEL, hs, "small_variance", "regressions", variance=0.04).method.variance == 0.04
    options = {"penalize": "regressions", "draws": 300, "bayes_ridge": {"variance": 2}}
    both = fit_each(MODEL, hs, ["small_variance", "bayes_ridge"], options)
    assert [(fit.method.variance, fit.method.draws) for fit in both.values()] == [(0.01, 300), (2, 300)]
    words = ("model.lav", "data.csv", "--penalize", "regressions", "--method", "small_variance")
    assert "variance=0.01" in command(*words)[1]
    assert "variance=0.09" in command(*words, "small_variance.variance=0.09")[1]


def test_a_plugin_cannot_take_a_presets_name():
    with pytest.raises(simstudy.InputError, match="is taken"):
        simstudy.register("small_variance")(type("Mine", (simstudy.Method,), {"__module__": "mine"}))


def test_a_lasso_fit_loads_neither_numpyro_nor_hydra():
    script = (
        "import sys, simstudy;"
        f"simstudy.fit({MODEL!r}, simstudy.holzinger_swineford(), 'lasso', 'regressions');"
        "assert not {'numpyro', 'hydra'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
