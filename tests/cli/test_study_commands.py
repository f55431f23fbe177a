import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from study_support import PROBES, STUDY, check, chunks, run

import simstudy
from simstudy.methods.registry import make_method, method_names
from simstudy.study.plugins import loading as plugins
from simstudy.study.spec.composition import shipped

PLUGIN = ("--plugin", PROBES)


def test_run_prints_the_summary_and_status_names_the_failures(cli):
    seed = next(iter(check().conditions)).scenario.draw(2)[1]
    code, text = cli("run", STUDY, f"methods.faulty.seeds=[{seed}]", "--jobs", 1, *PLUGIN)
    assert code == 0
    assert all(words in text for words in ("RMSE", "half", "faulty 1 of 40", "simstudy report runs/regression"))
    code, text = cli("status", "runs/regression")
    assert "120 of 120 fits" in text
    assert "1 × faulty, error (n=30, slope=0.2, replication=2): ZeroDivisionError: [bold]as planned[/]" in text
    with pytest.raises(ZeroDivisionError):
        cli(
            "replay",
            "runs/regression",
            "--condition",
            "n=30, slope=0.2",
            "--replication",
            2,
            "--method",
            "faulty",
            *PLUGIN,
        )


def test_an_unfinished_study_says_what_is_missing(cli):
    cli("run", STUDY, "--shard", "1/2", "--out", "a", "--jobs", 1, *PLUGIN)
    assert all(words in cli("status", "a")[1] for words in ("40 of 80 fits are stored (50%)", "Time left"))
    assert "40 of the 80 planned fits" in cli("summarize", "a")[1]
    assert "holds 40 fits, and 40 are missing" in cli("merge", "a", "--out", "b")[1]
    shutil.rmtree("a/chunks")
    assert "0 of 80 fits" in cli("status", "a")[1]
    assert "no stored fits" in cli("summarize", "a")[1]


def test_plan_shows_true_values_and_cost_and_saves_nothing(cli):
    code, text = cli("plan", STUDY, "methods.ols.pause=0.1", "replications=9000", "--jobs", 1, *PLUGIN)
    lines = [line.split() for line in text.splitlines()]
    assert code == 0
    assert ["y~x1", "*", "0.200", "0.500"] in lines
    assert "= 72,000 fits" in text
    assert float(next(line for line in lines if line[:1] == ["ols"])[-1]) >= 1  # 36,000 pauses of 0.1 s
    assert not list(Path().iterdir())


def test_plan_times_a_slow_method_once_and_joins_equal_true_values(cli):
    text = cli("plan", STUDY, "methods.ols.pause=2", "conditions={n:30,slope:0.2}", "--jobs", 1, *PLUGIN)[1]
    counts = {line[0]: line[3] for line in map(str.split, text.splitlines()) if line[2:3] == ["of"]}
    assert counts == {"ols": "1", "half": "3"}
    text = cli("plan", "comparison_mimic", "conditions={n:100,predictors:48,nonzero:2}", "--no-trial")[1]
    assert "f~x3 to f~x48 (46) * 0" in " ".join(text.split())


def test_new_writes_a_valid_study_and_overwrites_nothing(cli):
    assert cli("new", "mine")[0] == 0
    assert cli("plan", "mine", "--no-trial")[0] == 0
    Path("mine.yaml").write_text("edited")
    assert cli("new", "mine") == (2, "Error: mine.yaml already exists. Choose another name.\n")
    assert Path("mine.yaml").read_text() == "edited"
    cli("new", "copy", "--from", "quickstart")
    assert Path("copy.yaml").read_text() == shipped("study")["quickstart"].read_text()


def test_list_includes_plugins(cli):
    assert {"quickstart", "mimic", "horseshoe", "small_variance", "ols"} <= set(cli("list", *PLUGIN)[1].split())


def test_list_shows_settings_that_a_study_accepts(cli):
    def settings(name):
        return yaml.safe_load(cli("list", name, *PLUGIN)[1])

    for name in [*method_names(), "ols"]:
        assert make_method(name, settings(name)) == make_method(name, {})
    assert settings("mediation")["mediators"] == 6
    assert settings("small_variance")["variance"] == 0.01
    assert cli("list", "mediators") == (2, "Error: Nothing is called 'mediators'. Did you mean 'mediation'?\n")


def test_a_level_can_have_a_label_of_its_own(cli):
    study = STUDY.read_text().replace("conditions.slope", "conditions.slope.size")
    Path("s.yaml").write_text(study)
    words = ("run", "s.yaml", "replications=2", "--jobs", 1, *PLUGIN)
    text = cli(*words, "conditions.slope=[{label:weak,size:0.2},{label:strong,size:0.5}]")[1]
    assert "n = 30, slope = weak" in text
    assert list(simstudy.load("runs/s").fits["slope"].unique()) == ["weak", "strong"]
    code, text = cli(*words, "conditions.slope={label:weak,size:0.3}")
    assert (code, "Two levels of 'slope' would both be shown as weak" in text) == (2, True)
    replay = ("replay", "runs/s", "--replication", 1, "--method", "ols", "--condition", "n=30,slope=strong", *PLUGIN)
    assert "at most 0." in cli(*replay)[1]


def test_a_summary_names_what_it_lacks(cli):
    """Only n = 30 has fits, and the table must not read as if it held for every n."""
    run("a", "replications=2", shard="3/3")
    run("a", "replications=2", "conditions.n=30")
    text = cli("summarize", "a", "--measure", "bias", "--measure", "fpr", "--target", "y~x1")[1]
    assert "n = 30, slope = 0.2" in text
    assert "Not defined for these targets, rules and methods: fpr." in text


@pytest.mark.parametrize("name", shipped("study"))
def test_shipped_studies_pass_their_checks(name):
    assert check(study=name).cells


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", "quikstart"], "Did you mean 'quickstart'"),
        (["run", STUDY], "Unknown method 'ols'"),
        (["run", STUDY, "--plugin", "absent.py"], "Cannot read absent.py"),
        (["run", STUDY, "--plugin", "broken.py"], "broken.py failed at line 2: NameError"),
        (["run", STUDY, *PLUGIN, "--shard", "0/2"], "from 1 to N"),
        (["run", STUDY, *PLUGIN, "--out", "broken.py"], "Cannot save results in 'broken.py'"),
        (["run", STUDY, *PLUGIN, "precision={measure:rsme,mcse:0.1}"], "Did you mean 'rmse'"),
        (["status", "."], "holds no manifest"),
    ],
)
def test_bad_input_gets_one_line(cli, words, message):
    Path("broken.py").write_text("import os\nnothing\n")
    code, text = cli(*words)
    assert code != 0
    assert message in text
    assert text.count("\n") == 1
    assert not chunks("runs/regression")


def test_replay_asks_for_one_condition_and_the_same_plugin(cli, reference):
    replay = ("replay", reference.folder, "--replication", 1, "--method", "ols", "--condition", "n=30")
    assert "2 conditions match" in cli(*replay, *PLUGIN)[1]
    Path("probes.py").write_text(PROBES.read_text().replace("(1 + self.shrink)", "2"))
    assert "methods.ols.code" in cli(*replay, "--condition", "slope=.5", "--plugin", "probes.py")[1]
    assert "at most 0." in cli(*replay, "--condition", "slope=.5", *PLUGIN)[1]


def test_replay_replaces_only_its_own_files(cli, reference):
    replay = ("replay", reference.folder, "--method", "ols", "--condition", "n=30,slope=.5", "--out", ".", *PLUGIN)
    Path("draws.csv").write_text("mine")
    code, text = cli(*replay, "--replication", 1)
    assert (code, "draws.csv" in text, [path.name for path in Path().iterdir()]) == (2, True, ["draws.csv"])
    Path("draws.csv").unlink()
    samples = [(cli(*replay, "--replication", number)[0], Path("sample.csv").read_text()) for number in (1, 2)]
    assert samples[0][0] == samples[1][0] == 0 and samples[0][1] != samples[1][1]


def test_summarize_says_where_it_kept_tables_that_had_no_record(cli, reference):
    shutil.copytree(reference.folder, "a")
    assert "earlier" not in cli("summarize", "a")[1]
    Path("a/.simstudy-files.json").unlink()
    code, text = cli("summarize", "a")
    assert (code, f"now in {Path('a/earlier')}" in text) == (0, True)


def test_an_installed_package_adds_methods_through_an_entry_point(monkeypatch, tmp_path):
    info = tmp_path / "site" / "extras-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: extras\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[simstudy.plugins]\nextras = simstudy_plugin_extras\n")
    shutil.copy(PROBES, tmp_path / "site" / "simstudy_plugin_extras.py")
    monkeypatch.syspath_prepend(tmp_path / "site")
    plugins._load_entry_points.cache_clear()
    assert set(run("a", "replications=1", plugins=()).fits["status"]) == {"ok"}


def test_reading_results_imports_no_jax(reference):
    script = f"""
import sys, simstudy
from simstudy.cli.main import app
simstudy.load(folder := {str(reference.folder)!r})
for words in (["--help"], ["status", folder], ["summarize", folder, "--out", "."]):
    app(words, standalone_mode=False)
assert "jax" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
