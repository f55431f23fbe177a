"""The shipped studies, and the scripts in examples/."""

import runpy

import pandas as pd
import pytest
from manual import ROOT
from scipy.stats import gmean

import simstudy
from simstudy.study.runner import open_study

# Each model size compiles five samplers. These studies are checked in full, and fitted at the size of their family's
# defaults, for which the contract tests have compiled them already.
SMALLER = {
    "comparison_cfa": ["population.factors=2", "conditions.items=4", "conditions.nonzero=2"],
    "comparison_growth": ["conditions.predictors=4", "conditions.nonzero=2"],
    "comparison_mimic": ["conditions.predictors=8", "conditions.nonzero=2"],
}


def example(name, monkeypatch, *arguments):
    monkeypatch.setattr("sys.argv", [name, *map(str, arguments)])
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return tmp_path_factory.mktemp("runs")


def run(study, runs):
    return simstudy.run(study, ["replications=2", *SMALLER.get(study, [])], out=runs / study, jobs=1, progress=False)


@pytest.mark.parametrize("study", sorted(path.stem for path in ROOT.glob("conf/study/*.yaml")))
@pytest.mark.long
def test_a_shipped_study_runs(study, runs, tmp_path, monkeypatch):
    assert open_study(study).replications >= 50
    results = run(study, runs)
    assert results.missing == 0
    assert (results.fits["status"] == "ok").all()
    assert results.estimates["truth"].notna().all()
    if (ROOT / "results" / study / "printed-and-ours.csv").exists():
        example("printed.py", monkeypatch, runs / study, tmp_path)
        table = pd.read_csv(tmp_path / "printed-and-ours.csv")
        assert table["ours"].between(0, 1).all()
        assert (table["fits"] == 2).all()


@pytest.mark.long
def test_the_comparison_gathers_its_three_studies(runs, tmp_path, monkeypatch):
    studies = [run(study, runs) for study in SMALLER]
    example("comparison.py", monkeypatch, runs, tmp_path)
    committed = ROOT / "results" / "comparison"
    assert {path.name for path in committed.iterdir()} == {path.name for path in tmp_path.iterdir()} | {"README.md"}
    rmse = pd.concat(results.summary("rmse", "penalized") for results in studies).groupby("method")["value"]
    ratio = gmean(rmse.get_group("lasso").to_numpy() / rmse.get_group("horseshoe").to_numpy())
    overview = pd.read_csv(tmp_path / "overview.csv", index_col="method")
    assert overview.loc["lasso", "rmse ratio"] == pytest.approx(ratio, abs=1e-3)


@pytest.mark.parametrize(
    ("script", "folder", "table", "tolerance"),
    [("jacobucci_grimm.py", "jacobucci-grimm", "tables-1-2.csv", 0.02), ("brown.py", "brown", "estimates.csv", 0.05)],
)
@pytest.mark.long
def test_an_example_gives_its_committed_results(script, folder, table, tolerance, tmp_path, monkeypatch):
    """Posterior summaries differ between processors by their Monte Carlo error."""
    example(script, monkeypatch, tmp_path)
    committed = ROOT / "results" / folder
    assert {path.name for path in committed.iterdir()} == {path.name for path in tmp_path.iterdir()} | {"README.md"}
    ours, theirs = (pd.read_csv(place / table).filter(regex="ours|estimate") for place in (tmp_path, committed))
    pd.testing.assert_frame_equal(ours, theirs, atol=tolerance, rtol=1e-4)
