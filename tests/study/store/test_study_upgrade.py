"""Folders that the release 73bf199 wrote, in released/, and folders from just before a setting or column is added."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from manual import ROOT, blocks
from study_support import HERE, assert_same, chunks, run

import simstudy
from simstudy import InputError
from simstudy.study.replay import Replay
from simstudy.study.spec.composition import read_yaml
from simstudy.study.store.chunks import FIT_INDICES
from simstudy.study.store.folder import Store, merge
from simstudy.study.store.migrations import RETIRED_VALUES, migrate

RELEASED = HERE / "released"
PLUGIN = RELEASED / "plugin.py"
RAW = [f"methods.{label}.relative=false" for label in ("lasso", "mcp", "bayes_ridge", "steep")]


def copy(name, to=None):
    return Path(shutil.copytree(RELEASED / name, to or name))


def rerun(folder, *overrides, study="methods", **options):
    return run(folder, *overrides, study=RELEASED / f"{study}.yaml", **{"plugins": [PLUGIN]} | options)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def assert_recipes_count(folder, results):
    """The manual's pandas and DuckDB recipes find each estimate once."""
    _, with_pandas, with_duckdb = blocks(ROOT / "docs/results-format.md", "python")
    found = {}
    exec((with_pandas + "\n" + with_duckdb).replace("runs/small", str(folder)), found)
    assert len(found["fits"]) == len(results.fits)
    assert len(found["rows"]) == len(found["table"].df()) == len(results.estimates)


@pytest.mark.parametrize("table", ["fits", "estimates"])
def test_it_opens_with_the_tables_that_its_release_gave(table):
    results = simstudy.load(RELEASED / "methods")
    results_table = getattr(results, table)
    if table == "fits":
        assert results_table[list(FIT_INDICES)].isna().all(axis=None)
        results_table = results_table.drop(columns=list(FIT_INDICES))
    results_table.to_csv("now.csv", index=False)
    pd.testing.assert_frame_equal(pd.read_csv("now.csv"), pd.read_csv(RELEASED / "methods" / f"{table}.csv"))
    assert (len(results.fits), results.missing, results.notes) == (7 * 2, 0, ())
    assert results.design["methods"]["steep"]["settings"]["relative"] is False


def test_it_resumes_with_nothing_computed_and_extends_under_the_same_keys(cli):
    before = contents(folder := copy("methods"))
    assert_same(rerun(folder, *RAW), simstudy.load(RELEASED / "methods"))
    assert chunks(folder) == sorted(path for path in before if path.suffix == ".parquet")
    results = rerun(folder, "methods=shrunk", "replications=3", "conditions.b=0.3,0.5")
    assert (len(results.fits), results.missing) == (14 + 1 + 3, 0)
    assert before.items() <= contents(folder).items()
    assert pd.read_parquet(folder / "chunks")["cell"].nunique() == 7 + 1
    assert_recipes_count(folder, results)
    assert "18 of 18 fits" in cli("status", folder)[1]


@pytest.mark.parametrize(
    "overrides",
    [
        [],
        ["conditions.n=90"],
        ["conditions.b=0.3,0.5"],
        ["methods.mcp.criterion=[cv]"],
        ["methods.lasso.criterion=[cv]"],
    ],
)
def test_raw_scale_fits_are_never_pooled_with_relative_ones(overrides):
    before = contents(folder := copy("methods"))
    with pytest.raises(InputError) as refusal:
        rerun(folder, *overrides)
    named = re.search(r"set `relative: false` on (.*?), in the", str(refusal.value))[1]
    assert set(named.split(", ")) == {"lasso", "mcp", "bayes_ridge", "steep"}
    assert contents(folder) == before


def test_other_levels_are_accepted_on_the_raw_scale_and_merge_holds_to_it():
    nothing = {"shard": "1/1000"}
    rerun("relative", "conditions.n=90", **nothing)
    with pytest.raises(InputError, match="relative: false"):
        merge([RELEASED / "methods", Path("relative")], Path("both"))
    assert not Path("both").exists()
    rerun("raw", "conditions.n=90", *RAW, **nothing)
    merge([RELEASED / "methods", Path("raw")], Path("both"))
    assert simstudy.load("both").missing == 14


@pytest.mark.parametrize("way", ["old into new", "new into old", "by hand"])
def test_a_cell_that_two_releases_began_apart_is_one_cell(way):
    old, new = copy("methods"), rerun("new", "methods=shrunk", "replications=3")
    stored = simstudy.load(old).estimates.query("method == 'shrunk'")["estimate"]
    assert list(new.estimates["estimate"][: len(stored)]) == pytest.approx(list(stored), abs=1e-12)  # the same samples
    source, target = (old, new.folder) if way == "old into new" else (new.folder, old)
    if way == "by hand":
        shutil.copytree(source, target, dirs_exist_ok=True)
    else:
        merge([source], target)
        assert merge([source], target) == (0, [])
        assert_recipes_count(target, simstudy.load(target))
    before = chunks(target)
    results = rerun(target, "methods=shrunk", "replications=3")
    assert (len(results.fits), results.missing, chunks(target)) == (15, 0, before)
    assert Replay.find(target, {}, 3, "shrunk", [PLUGIN]).stored() is not None


@pytest.mark.parametrize(("folder", "method"), [("methods", "shrunk"), ("retired", "robust")])
def test_it_replays(folder, method):
    again = Replay.find(RELEASED / folder, {}, 2, method, [PLUGIN])
    both = again.stored().merge(again.fit().estimates, on="parameter")
    assert len(both) == 3
    assert list(both["estimate_x"]) == pytest.approx(list(both["estimate_y"]), abs=1e-6)


def test_replay_rebuilds_each_method_on_the_raw_scale():
    for method in ("lasso", "mcp[criterion=aic]", "bayes_ridge", "steep"):
        assert Replay.find(RELEASED / "methods", {}, 1, method, [PLUGIN]).cell.method.relative is False


def test_the_old_size_rule_of_stability_selection_is_not_pooled():
    folder, raw = copy("retired"), ("methods=lasso", "methods.lasso.relative=false")
    assert (len(simstudy.load(folder).fits), simstudy.load(folder).missing) == (6, 0)
    for more in ([], ["conditions.n=90"], ["methods.lasso.stability_size=1"]):
        with pytest.raises(InputError, match=r"could select nothing\. Give lasso a new label"):
            rerun(folder, *raw, *more, study="retired")
    with pytest.raises(InputError, match="cannot replay"):
        Replay.find(folder, {}, 1, "lasso[criterion=stability]")
    assert Replay.find(folder, {}, 1, "lasso[criterion=bic]").stored() is not None


def test_an_ignored_se_can_be_removed():
    folder = copy("retired")
    words = ("methods=robust", "~methods.robust.se", "methods.robust.relative=false")
    assert len(rerun(folder, *words, study="retired").fits) == 6
    assert len(chunks(folder)) == len(chunks(RELEASED / "retired"))


@pytest.mark.parametrize("levels", ["range(0.2,0.35,0.1)", "0.2,0.3"])
def test_a_stored_level_with_rounding_error_is_the_level_that_was_meant(levels):
    folder = copy("noisy")
    results = rerun(folder, f"conditions.b={levels}", f"methods.shrunk.shrink={levels}", study="levels")
    assert_same(results, simstudy.load(RELEASED / "noisy"))
    assert len(chunks(folder)) == len(chunks(RELEASED / "noisy"))


def test_two_stored_levels_that_differ_by_rounding_error_are_shown_apart(cli):
    results = rerun(copy("twins"), "conditions.b=range(0.2,0.35,0.1)", study="levels")
    assert (len(results.fits), results.missing) == (6, 0)
    assert len(chunks("twins")) == len(chunks(RELEASED / "twins"))
    headings = re.findall(r"b = (\S+)", cli("summarize", "twins")[1])
    assert sorted(headings) == ["0.2", "0.3", "0.30000000000000004"]


def test_an_edited_plugin_is_refused_at_a_new_level():
    shutil.copy(RELEASED / "plugin_slopes.py", ".")
    Path("plugin.py").write_text(PLUGIN.read_text().replace("1 + self.shrink", "2 + self.shrink"))
    with pytest.raises(InputError, match="The plugin 'shrunk' has been edited"):
        rerun(copy("methods"), "methods=shrunk", "conditions.n=90", plugins=["plugin.py"])


def test_a_folder_in_which_format_1_pooled_an_edited_plugin_opens_and_says_so():
    results = simstudy.load(RELEASED / "pooled")
    assert (len(results.fits), results.missing) == (4, 0)
    assert "The plugin 'shrunk' was edited between runs" in results.notes[0]


@pytest.mark.parametrize(
    ("call", "is_raw"),
    [
        ("Lasso(criterion='cv').fit(sample, seed)", True),
        ("simstudy.fit(model, data, 'horseshoe')", True),
        ("simstudy.fit(model, data, 'ml')", False),
        ("linear_model.Lasso(0.1).fit(x, y)", False),
    ],
)
def test_a_plugin_that_called_a_raw_scale_method_is_not_extended(call, is_raw):
    (path,) = (RELEASED / "noisy").glob("manifests/*")
    manifest = json.loads(path.read_text())
    for condition in manifest["conditions"]:
        for cell in condition["cells"].values():
            cell["meaning"]["code"] = call
    for method in migrate(manifest)["methods"].values():
        assert (method["settings"].get("relative") in RETIRED_VALUES) == is_raw


def test_a_dictionary_resumes_the_folder_that_format_1_gave_it():
    folder, study = copy("methods", "runs/study"), read_yaml(RELEASED / "methods.yaml")
    with pytest.raises(InputError, match="relative: false"):
        run(None, study=study, plugins=[PLUGIN])
    assert run(None, *RAW, study=study, plugins=[PLUGIN]).folder == folder


def test_a_current_manifest_needs_no_migration(reference):
    (manifest,) = Store(reference.folder).manifests()
    assert migrate(dict(manifest)) == manifest


ADDITIONS = {
    "methods/penalized/method.py": "Tuning",
    "methods/bayesian/sampler/driver.py": "Sampling",
    "methods/penalized/ml.py": "MaximumLikelihood",
    "sem/syntax/options.py": "Analysis",
    "populations/settings.py": "Settings",
    "populations/distortions/missingness.py": "Missing",
    "populations/distortions/likert.py": "Likert",
}


@pytest.fixture(scope="module")
def next_release(tmp_path_factory):
    """Runs a command in a copy of the package that has one more setting of each kind, and more columns."""
    root = tmp_path_factory.mktemp("next")
    package = shutil.copytree(ROOT / "simstudy", root / "simstudy", ignore=shutil.ignore_patterns("__pycache__"))
    for name, wanted in ADDITIONS.items():
        tree = ast.parse((package / name).read_text())
        (cls,) = (node for node in tree.body if getattr(node, "name", "") == wanted)
        cls.body += ast.parse("added: float = 0.5").body
        (package / name).write_text(ast.unparse(tree))
    columns = package / "study/store/chunks.py"
    text = columns.read_text().replace("\nVALUES = (", '\nVALUES = ("added_value", ')
    text = text.replace("\nDIAGNOSTICS = (", '\nDIAGNOSTICS = ("added_diagnostic",')
    columns.write_text(text.replace("\nFIT_TYPES = {", '\nFIT_TYPES = {"added_text": pa.string(),'))

    def command(*words):
        program = [sys.executable, "-c", "from simstudy.cli.main import main; main()", *map(str, words)]
        done = subprocess.run(program, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": str(root)})
        return done.stdout + done.stderr

    return command


@pytest.mark.long
def test_additions_leave_a_released_folder_whole(next_release):
    words = ("run", RELEASED / "methods.yaml", *RAW, "--plugin", PLUGIN, "--out", copy("methods"))
    assert "Nothing to compute" in next_release(*words)


@pytest.mark.long
def test_additions_leave_a_current_folder_and_its_samples_whole(next_release):
    study = ("methods=shrunk,ml", "population.likert={categories:5}")
    rerun("a", *study, "replications=1")
    expected = rerun("b", *study, "methods=shrunk", "conditions.n=60,90").estimates
    options = ("--plugin", PLUGIN, "--jobs", 1, "--out", "a")
    words = ("run", RELEASED / "levels.yaml", *study, *options)
    assert "Nothing to compute" in next_release(*words, "replications=1")
    assert "3 fits to compute" in next_release(*words, "methods=shrunk", "conditions.n=60,90")
    for setting in ("methods.ml.added", "analysis.added", "population.added", "population.missing.added"):
        assert re.search(r"added was (absent|0\.5) and is now 1", next_release(*words, f"{setting}=1"))
    assert "at most 0" in next_release(
        "replay", "a", "--replication", 1, "--method", "shrunk", "--condition", "n=60", *options[:2]
    )
    assert "added_value" in pd.concat(map(pd.read_parquet, chunks("a")))
    results = simstudy.load("a")
    assert list(results.estimates.query("method == 'shrunk'")["estimate"]) == list(expected["estimate"])
    assert_recipes_count("a", results)


def test_fits_of_a_model_that_has_since_been_mended_are_not_joined():
    folder, raw = copy("models"), "relative:false"
    for words, reason in (
        (["methods=tied"], "fits of tied .* other free or equal parameters"),
        (["methods=exchangeable", f"methods.exchangeable={{{raw}}}"], "not put in the true order"),
    ):
        with pytest.raises(InputError, match=reason):
            rerun(folder, *words, study="models")
    before = chunks(folder)
    mended = (
        "methods=plain,ignoring",
        "~methods.ignoring.folds",
        "~methods.ignoring.level",
        f"methods.ignoring={{{raw}}}",
    )
    assert (rerun(folder, *mended, study="models").fits["status"] == "ok").all()
    assert chunks(folder) == before
