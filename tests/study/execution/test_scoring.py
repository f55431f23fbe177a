"""What a study stores of each fit besides its estimates."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from manual import ROOT
from study_support import PROBES, SIMSTUDY, assert_same, chunks, run, wait_for

import simstudy
from simstudy import InputError
from simstudy.populations.accuracy import prediction_error
from simstudy.populations.registry import build_population
from simstudy.sem.model.compiled import compile_model
from simstudy.sem.model.layout import observed_moments
from simstudy.sem.syntax.options import Analysis
from simstudy.study.replay import Replay
from simstudy.study.store.chunks import FIT_INDICES

MIMIC = {"seed": 1, "replications": 1000, "conditions": {"n": 500}, "population": "mimic", "methods": ["ml"]}
OWN = """
import simstudy

@simstudy.register_measure("sign_error", better="lower")
def sign_error(rows):
    return (rows.estimate * rows.truth < 0).mean()

@simstudy.register_statistic("miss")
def miss(fit, truth):
    return fit.estimates["estimate"][0] - truth["y~x1"]

@simstudy.register_statistic("path_length")
def path_length(fit, truth):
    return len(fit.path)
"""


def test_a_true_model_is_rejected_at_the_nominal_rate():
    """The model is small, since χ² runs high by about (2p + 11) / 6N with p variables."""
    population = {"use": "cfa", "factors": 1, "cross_loadings": None}
    results = run("a", study=MIMIC | {"population": population})
    table = results.summary(["share(pvalue < 0.05)", "mean(chisq / df)"])
    assert (np.abs(table["value"] - [0.05, 1]) < 3 * table["mcse"]).all()
    measures = Replay.find("a", {}, 9, "ml").fit().measures  # which test_agreement_with_lavaan checks
    assert results.fits.loc[8, list(FIT_INDICES)].to_dict() == pytest.approx(
        {name: measures[name] for name in FIT_INDICES}
    )


def test_scaled_indices_and_a_factor_with_the_name_of_an_index():
    study = MIMIC | {
        "conditions": {"n": 300, "rmsea": [0, 0.1]},
        "population": {"use": "mimic", "rmsea": "${conditions.rmsea}"},
    }
    results = run("a", "replications=10", "methods.ml.se=robust", study=study)
    assert (
        results.fits[[f"{name}.scaled" for name in ("chisq", "pvalue", "rmsea", "cfi", "tli")]].notna().all(axis=None)
    )
    table = results.summary("mean(diagnostic_rmsea)")
    assert (table["rmsea"].tolist(), table["value"].tolist()) == ([0, 0.1], pytest.approx([0, 0.1], abs=0.025))
    with pytest.raises(InputError, match="Write diagnostic_rmsea"):
        results.summary("mean(rmsea)")


def test_congruence_counts_the_loadings_that_the_model_omits():
    study = MIMIC | {
        "population": {"use": "cfa", "cross_loadings": ["f1=~y5"]},
        "analysis": {"penalize": [], "std_lv": False},
    }
    results = run("a", "replications=1", study=study)
    estimates = results.estimates.set_index("parameter")["estimate"]
    first, second = ([1, *estimates[[f"f{f}=~y{j}" for j in items]]] for f, items in ((1, (2, 3, 4)), (2, (6, 7, 8))))
    pairs = (([*first, 0], [0.7] * 4 + [0.3]), (second, [0.7] * 4))
    expected = np.mean([np.dot(a, b) / np.linalg.norm(a) / np.linalg.norm(b) for a, b in pairs])
    assert results.fits["congruence"].item() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("block", "inputs"),
    [
        ({"use": "cfa", "cross_loadings": None, "items": 2}, {f"y{j}": f"y[^{j}]" for j in range(1, 5)}),
        (
            {"use": "mimic", "loadings": [1, 0.8, 0.7], "skewness": 1, "kurtosis": 3},
            dict.fromkeys(("y1", "y2", "y3"), "x"),
        ),
        ({"use": "mediation", "mediators": 2, "a_weights": 0.4, "b_weights": 0.3}, {"m1": "x", "m2": "x", "y": "x|m"}),
        ({"use": "growth", "waves": 3}, dict.fromkeys(("y1", "y2", "y3"), "x")),
    ],
)
def test_prediction_error_is_that_on_many_new_cases(block, inputs):
    """Any parameter values will do as the fit, so none is made."""
    from simstudy.sem.model.starts import start_values

    population = build_population(block)
    model = compile_model(Analysis(**population.analysis))
    sample = population.draw(60, np.random.default_rng(0)).as_sample(model)
    moments = observed_moments(model.layout, start_values(sample).theta + 0.05)
    (mean,), (covariance,) = sample.joint_moments(*moments)
    new = simstudy.simulate(block, 200_000, seed=1)[list(model.columns)].to_numpy() - (
        mean if model.meanstructure else sample.means[0]
    )
    squares = []
    for outcome, pattern in inputs.items():
        j, given = model.columns.index(outcome), [k for k, name in enumerate(model.columns) if re.match(pattern, name)]
        squares.append(
            (new[:, j] - new[:, given] @ np.linalg.solve(covariance[np.ix_(given, given)], covariance[given, j])) ** 2
        )
    squares = np.mean(squares, axis=0)
    found = prediction_error(population.moments_of(model), moments, model, sample.means)
    assert found == pytest.approx(squares.mean(), abs=4 * squares.std() / np.sqrt(len(squares)))


def test_own_statistics_and_measures():
    Path("own.py").write_text(OWN)
    words = ("conditions.n=30", "conditions.slope=0.2", "methods=ols", "replications=200")
    results = run("a", *words, "precision={measure:'mean(miss)',mcse:0.03,block:10}", plugins=[PROBES, "own.py"])
    rows = results.estimates.query("parameter == 'y~x1'")
    assert results.fits["miss"].tolist() == pytest.approx((rows["estimate"] - rows["truth"]).tolist())
    assert 20 <= len(results.fits) < 200 and results.summary("mean(miss)")["mcse"].item() <= 0.03
    assert (results.fits["status"] == "ok").all()
    assert results.fits["message"].str.startswith("The statistic path_length is missing: TypeError").all()
    own = run("b", *words, "precision={measure:sign_error,mcse:0.02,block:30}", plugins=[PROBES, "own.py"])
    assert 30 < len(own.fits) < 200
    Path("own.py").write_text(OWN.replace("truth < 0", "truth <= 0"))  # a measure is computed afterwards
    run("a", *words, "replications=1", plugins=[PROBES, "own.py"])
    Path("own.py").write_text(OWN.replace("[0] -", "[0] +"))
    with pytest.raises(InputError, match="The plugin 'miss' has been edited"):
        run("a", *words, plugins=[PROBES, "own.py"])


def test_bad_statistics_and_targets_are_refused():
    with pytest.raises(InputError, match="name of a column"):
        simstudy.register_statistic("rmsea")
    with pytest.raises(InputError, match="Did you mean 'pvalue'"):
        run("a", "precision={measure:'share(pvalu < 0.05)',mcse:0.01}", study=MIMIC)
    assert not Path("a").exists()


@pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")
@pytest.mark.long
def test_a_study_of_every_part_survives_a_kill_and_reports(cli):
    Path("population").mkdir()
    for name, size in (("weak", 0.2), ("strong", 0.6)):
        Path(f"population/{name}.yaml").write_text(
            f"use: regression\npredictors: 2\ncorrelation: ${{conditions.overlap}}\n"
            f"weights: {{draw: [{size}], random_signs: true, among: 2}}\n"
        )
    Path("own.py").write_text(OWN)
    Path("s.yaml").write_text(
        "defaults: [population: weak]\nreplications: 30\n"
        "conditions: {n: 40, overlap: {draw: uniform, low: 0, high: .5}}\n"
        "methods: {r_ols: {pause: 0.02}, '<b>half': {use: ols, shrink: 1}}\nexecutor: {save_seconds: 0.1, jobs: 1}\n"
    )
    plugins = [
        word for path in (PROBES, "own.py", ROOT / "tests/methods/external/probes.R") for word in ("--plugin", path)
    ]
    words = ["run", "s.yaml", "--multirun", "population=weak,strong", *plugins, "--out"]
    process = subprocess.Popen([*SIMSTUDY, *words, "a"], stdout=subprocess.DEVNULL, start_new_session=True)
    wait_for(lambda: len(chunks("a")) > 1)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    assert simstudy.load("a").missing > 0
    assert cli(*words, "a")[0] == cli(*words, "b")[0] == 0
    assert_same(simstudy.load("a"), simstudy.load("b"))
    assert cli("report", "a", *plugins)[0] == 0
    page = Path("a/report.html").read_text()
    assert page.index("Findings</h2>") < page.index("Aims:") < page.index("Design</h2>")
    assert "<b>Bias (non-zeros).</b> r_ols is clearly best in" in page
    assert "<b>sign_error (penalized).</b>" in page and "mean(miss)" in page and "<b>half" not in page
    assert set(re.findall(r'href="#([^"]+)"', page)) <= set(re.findall(r'id="([^"]+)"', page))
    assert Path("a/figures/measure-1.pdf").exists()
