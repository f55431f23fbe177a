"""Methods in R: what crosses, what a fault in R leaves, and the shipped examples."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from manual import ROOT
from study_support import PROBES, check, run

import simstudy
from simstudy import InputError
from simstudy.methods.external.session import SESSION
from simstudy.methods.registry import make_method
from simstudy.sem.model.compiled import compile_model
from simstudy.sem.model.spelled_out import spelled_out
from simstudy.sem.syntax.options import Analysis
from simstudy.study.plugins.loading import load_plugins
from simstudy.study.replay import Replay
from simstudy.study.runner import open_study

R_PROBES, PEERS = Path(__file__).with_name("probes.R"), ROOT / "examples/peers"
ONE = ("conditions.n=30", "conditions.slope=0.5", "replications=3")
LAVAAN = ROOT / "tests/lavaan"
pytestmark = pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")


def needs(package):
    if subprocess.run(["Rscript", "-e", f"quit(status = !nzchar(system.file(package = '{package}')))"]).returncode:
        pytest.skip(f"R's {package} is not installed")


@pytest.fixture(scope="module", autouse=True)
def _end_r():
    yield
    SESSION.close()


@pytest.fixture
def data():
    return simstudy.simulate("y ~ .5*x1 + 0*x2", 30, seed=1, standardized=True)


def test_a_worker_keeps_one_process_and_seeds_each_fit():
    words = (*ONE, "methods={r_ols:{size:[1,2],words:[[a,b]],nested:{flag:true,nothing:null}},again:{use:r_ols}}")
    results = run("a", *words, plugins=[PROBES, R_PROBES])
    fits = results.fits[results.fits["chance"].notna()]
    assert (results.fits["status"] == "ok").all()
    assert fits["pid"].nunique() == 1
    assert (
        not psutil.pid_exists(int(fits["pid"].iloc[0])) or psutil.Process(int(fits["pid"].iloc[0])).status() == "zombie"
    )
    assert fits.groupby("replication")["chance"].nunique().eq(1).all() and fits["chance"].nunique() == 3
    settings = fits.groupby("method", observed=True)["settings"].first()
    assert (
        settings['r_ols[size=2, words=["a", "b"]]']
        == 'list(nested = list(flag = TRUE, nothing = NULL), size = 2, words = c("a", "b"))'
    )
    slopes = results.estimates.query("penalized").pivot(
        index=["replication", "parameter"], columns="method", values="estimate"
    )
    assert slopes["again"].to_numpy() == pytest.approx(slopes["ols"].to_numpy(), abs=1e-12)
    assert fits["chisq"].to_numpy() == pytest.approx(0, abs=1e-9)  # computed from the estimates, as for any method
    replayed = Replay.find("a", {}, 2, "again", [R_PROBES]).fit()
    assert replayed.diagnostics["chance"] == fits.query("replication == 2")["chance"].iloc[0]
    assert results.design["versions"]["R"]


def test_text_survives_an_ascii_locale(data, monkeypatch):
    monkeypatch.setenv("LC_ALL", "C")
    SESSION.close()
    load_plugins([R_PROBES])
    with pytest.raises(RuntimeError, match="λ fault"):
        simstudy.fit("y ~ x1", data, "r_faulty", fault="error", first=0)
    SESSION.close()


def test_data_cross_without_loss(data):
    load_plugins([R_PROBES])
    data = data.assign(school=np.repeat(['é "1"\\', "2"], 15), x1=data["x1"] / 3)
    data.loc[[3, 20], "y"] = np.nan
    with pytest.warns(simstudy.DataWarning, match="2 of 30"):
        fit = simstudy.fit("y ~ x1", data, "r_echo", "regressions", group="school")
    assert bytes.fromhex(fit.diagnostics["y"]) == data["y"].dropna().to_numpy().tobytes()
    assert fit.estimates["estimate"].tolist() == data["x1"][[1, 0]].tolist()
    assert (fit.diagnostics["groups"], fit.diagnostics["penalized"]) == ('é "1"\\, 2', 'y~x1@é "1"\\, y~x1@2')
    both = simstudy.fit("y + x2 ~ x1", data, "r_echo", group="school").diagnostics
    assert (both["lacking"], both["missing"]) == (2, "ml")


@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        ("warning", "ok", "R warned: look out."),
        ("unconverged", "not_converged", "NOT been found"),
        ("noise", "ok", ""),
        ("empty", "not_converged", "only NA"),
        ("error", None, 'a "quoted" λ fault'),
        ("quit", None, "exit code 3. goodbye"),
        ("object", None, "data frame"),
        ("names", None, "None of the method's parameters, such as b1, b2"),
        ("twice", None, "reports y~x1 twice"),
        ("text", None, "'estimate' must hold numbers"),
        ("marker", None, "fixes or ties these at other values: y~x2"),
    ],
)
def test_a_fault_in_r_has_its_cause(fault, status, words, data, loaded):
    def fit(first):
        return simstudy.fit(
            "y ~ x1 + 0*x2" if fault == "marker" else "y ~ x1 + x2", data, "r_faulty", fault=fault, first=first
        )

    if status is None:
        with pytest.raises((RuntimeError, ValueError)) as raised:
            fit(0)
        assert words in str(raised.value)
    else:
        assert ((found := fit(0)).status, words in found.message) == (status, True)
    assert simstudy.fit("y ~ x1 + x2", data, "r_ols").status == "ok"


@pytest.fixture(scope="module")
def r_classes():
    from simstudy.methods import registry

    load_plugins([R_PROBES])
    return {name: cls for name, cls in registry._METHODS.items() if name.startswith("r_")}


@pytest.fixture
def loaded(r_classes):
    """Registers the probes again, without the third of a second that R takes to start."""
    from simstudy.methods import registry

    registry._METHODS.update(r_classes)


@pytest.mark.long
def test_a_crash_or_a_hang_is_one_row():
    first = next(iter(check(*ONE).conditions)).scenario.draw(2)[0].columns["y"][0]
    words = (f"methods.r_faulty={{fault:[crash,hang],first:{first}}}", "methods=r_faulty", "executor.timeout_seconds=3")
    fits = run("a", *ONE, *words, plugins=[R_PROBES]).fits.query("status != 'ok'")
    assert fits["replication"].tolist() == [2, 2]
    assert "R ended with the signal SIGKILL" in fits["message"].iloc[0]
    assert "ran for more than 3 seconds" in fits["message"].iloc[1]
    assert not [
        child
        for child in psutil.Process().children(recursive=True)
        if child.name() == "R" and child.ppid() != psutil.Process().pid
    ]


def test_a_change_to_the_file_is_refused_on_resuming():
    plugin, text = Path("own/mine.R"), 'source("helper.R")\nsimstudy_method("mine", function(data) slopes(data, 1))\n'
    plugin.parent.mkdir()
    helper = "slopes <- function(data, by) data.frame(parameter = 'y~x1', estimate = by * cov(data$y, data$x1))\n"
    Path("own/helper.R").write_text(helper)

    def resume(new_text):
        plugin.write_text(new_text)
        return run("a", *ONE, "methods=mine", plugins=[plugin])

    assert (resume(text).fits["status"] == "ok").all()
    resume(f"# A comment\n{text.replace(', 1', ' ,1')}simstudy_method('other', function(data) NULL)\n")
    with pytest.raises(InputError, match="The plugin 'mine' has been edited"):
        resume(text.replace("1", "2"))
    Path("own/helper.R").write_text(helper.replace("by *", "2 * by *"))
    with pytest.raises(InputError, match=r"file helper\.R"):
        resume(text)


@pytest.mark.parametrize(
    ("text", "settings", "words"),
    [
        ('simstudy_method("m", function(data) {', "{}", r"mine\.R failed: mine\.R:\d"),
        ("library(no_such_package)", "{}", "no package called"),
        ("x <- 1", "{}", "registers nothing"),
        ('simstudy_method("lasso", function(data) NULL)', "{}", "'lasso' is taken"),
        ('simstudy_method("m", function(d) NULL)', "{}", r"must be function\(data"),
        ('simstudy_method("m", function(data) absentpackage::fit(data))', "{}", "not installed: absentpackage"),
        ('simstudy_method("m", function(data, size = 1) NULL)', "{sise:2}", "Did you mean 'size'"),
        ('simstudy_method("m", function(data, size) NULL)', "{}", "no default for these settings: size"),
        ('simstudy_method("m", function(data, ...) NULL)', "{data:1}", r"Unknown key 'methods\.m\.data'"),
        ('simstudy_method("m", function(data) NULL, rule = "wold")', "{}", "Did you mean 'wald'"),
    ],
)
def test_bad_input_is_refused_before_any_fit(text, settings, words):
    Path("mine.R").write_text(text)
    with pytest.raises(InputError, match=words):
        run("a", f"methods.m={settings}", "methods=m", plugins=["mine.R"])
    assert not Path("a").exists()


def test_without_r_the_message_says_so(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match="Rscript is not on the PATH"):
        open_study("quickstart", plugins=[R_PROBES])


def test_lavaan_equals_ml_on_the_same_samples():
    """The family's analysis has std_lv, and cross-loadings that are not in its syntax."""
    needs("lavaan")
    study = {
        "replications": 3,
        "conditions": {"n": 300},
        "population": {"use": "invariance"},
        "methods": ["ml", "lavaan_ml"],
    }
    results = simstudy.run(study, out="a", jobs=1, plugins=[PEERS / "lavaan.R"], progress=False)
    assert (results.fits["status"] == "ok").all()
    for table, columns in (
        (results.estimates, ["estimate", "standardized", "truth"]),
        (results.fits, ["chisq", "df", "rmsea", "cfi", "srmr", "discrepancy", "congruence"]),
    ):
        ours, theirs = (table.loc[table["method"] == name, columns].to_numpy() for name in ("ml", "lavaan_ml"))
        assert theirs == pytest.approx(ours, abs=1e-4)


def test_lavaan_reads_each_spelled_out_model_as_we_do():
    """Without any of our options, lavaan gives its stored results for the original syntax with those options."""
    needs("lavaan")
    load_plugins([PEERS / "lavaan.R"])
    reference = pd.read_csv(LAVAAN / "reference/estimates.csv", dtype={"group": str}).fillna({"group": ""})
    for name, case in json.loads((LAVAAN / "models.json").read_text()).items():
        if not case["options"].keys() & {"sample_nobs", "estimator", "se", "rotation_target"}:
            data = simstudy.holzinger_swineford() if case["data"] == "hs" else LAVAAN / "data" / f"{case['data']}.csv"
            fit = simstudy.fit("\n".join(case["model"]), data, "lavaan_ml", **case["options"])
            ours, theirs = (
                {("~~".join(sorted(row.parameter.split("~~"))), row.group): row.estimate for row in table.itertuples()}
                for table in (fit.estimates, reference[reference["model"] == name])
            )
            assert (fit.status, ours) == ("ok", pytest.approx(theirs, rel=2e-3, abs=2e-3)), name


def test_the_spelled_out_model_has_what_the_options_imply():
    analysis = Analysis(model="a =~ x1 + x2; b =~ x3 + x4", std_lv=True, penalize=["cross_loadings"])
    assert {"a =~ NA*x1", "a =~ NA*x3", "a ~~ 1.0*a"} <= set(spelled_out(compile_model(analysis)).splitlines())


@pytest.mark.parametrize(
    ("package", "method", "settings"),
    [
        ("regsem", "regsem", {"lambda.start": 0.09, "jump": 0.01, "n.lambda": 2, "round": 6}),
        ("lessSEM", "lesssem_lasso", {"lambdas": [0.1, 0.09]}),
    ],
)
def test_a_peers_lasso_is_near_ours(package, method, settings, hs):
    needs(package)
    load_plugins([PEERS / f"{package}.R"])
    model, data = "f =~ x1 + x2 + x3; f ~ x4 + x5 + x7", hs.filter(regex="^x").apply(lambda x: (x - x.mean()) / x.std())
    theirs = simstudy.fit(model, data, method, "regressions", **settings)
    ours = simstudy.fit(model, data, "lasso", "regressions", relative=False, lambdas=[theirs.measures["lambda"]])
    assert make_method(method, settings).rule == "nonzero"
    assert theirs.status == "ok"
    assert theirs.columns["estimate"] == pytest.approx(ours.columns["estimate"], abs=0.002)
    assert ((theirs.theta == 0) == (ours.theta == 0)).all() and (ours.theta == 0).any()
