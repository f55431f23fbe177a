"""The printed table and the three files, also with names that each format could take for markup."""

import csv
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from made_up import one, replications_of, shrinkage_study, study

from simstudy import InputError
from simstudy.analysis.reports.console import print_summary, table_text
from simstudy.analysis.reports.export import write_tables
from simstudy.analysis.reports.rounding import with_error
from simstudy.analysis.reports.tables import View, build_table

AWKWARD = ("=1+1", r"[b]a_b & 5% \input{x} #$", "*<i>λ|größe^~\x1b[31m")


@pytest.mark.parametrize(
    ("value", "mcse", "text"),
    [
        (-0.12345, 0.0042, "-.123 (.004)"),
        (0.95, 0.0096, ".95 (.01)"),
        (-0.0004, 0.02, ".00 (.02)"),
        (1384.2, 31.0, "1380 (30)"),
        (1.0, 0.0, "1.00 (0)"),
        (0.12345, np.nan, ".123 (?)"),
        (np.nan, np.nan, "-"),
    ],
)
def test_rounding_follows_the_error(value, mcse, text):
    assert with_error(value, mcse) == text


def test_the_default_table_fits_eighty_columns_and_shows_the_summary():
    results = shrinkage_study(("ml", "lasso", "horseshoe_plus"))
    lines = table_text(build_table(results, View()), 80).splitlines()
    assert max(map(len, lines)) <= 80 and sum(line.startswith("Method") for line in lines) == 1
    row = one(results.summary(), n=400, method="lasso", measure="directed_bias", target="nonzero")
    printed = [line for line in lines if line.startswith("lasso")][1].split()
    assert printed[1:4] == [str(row["n_used"]), *with_error(row["value"], row["mcse"]).split()]


def test_a_wide_table_is_split_and_loses_nothing():
    table = build_table(shrinkage_study(), View(measures=["rmse", "mae", "fdr", "mcc", "auc", "seconds"]))
    narrow = table_text(table, 50)
    assert max(map(len, narrow.splitlines())) <= 50
    assert all(text in narrow for rows in table.sections.values() for row in rows for text in row)


def test_the_table_says_what_went_wrong(capsys):
    values = np.random.default_rng(0).normal(size=(4, 2))
    results = study(
        replications_of(
            "a", [1, np.nan], values, fits={"at_edge": [1, 0, 0, 1], "status": ["ok", "unidentified", "ok", "ok"]}
        ),
        replications_of("b", [1, np.nan], values, fits={"status": "error", "message": "It broke."}),
        missing=2,
        notes=("A chunk is damaged.",),
    )
    print_summary(results)
    text = " ".join(capsys.readouterr().out.split())
    expected = ["2 of the 10 planned", "not identified: a 1 of 4", "error: b 4 of 4", "its grid: a 2 of 4", "It broke."]
    assert all(words in text for words in [*expected, "A chunk is damaged.", "not scored there: y~x2", "b 0 - -"])


def test_a_study_with_nothing_penalized_is_scored_on_what_it_has():
    table = build_table(study(replications_of("ml", [1, 2], [[1, 2], [2, 3], [3, 4]], penalized=False)), View())
    assert table.header[2:] == [("Bias", "unpenalized"), ("RMSE", "unpenalized")]


def test_an_empty_study_and_an_unwritable_folder_are_refused(tmp_path):
    results = shrinkage_study()
    empty = type(results)(fits=results.fits[:0], estimates=results.estimates[:0], factors=results.factors)
    with pytest.raises(InputError, match="no stored fits"):
        print_summary(empty)
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Cannot write"):
        write_tables(results, tmp_path / "file" / "below")


def test_csv_is_the_summary_within_its_error(tmp_path):
    results = shrinkage_study()
    written, exact = pd.read_csv(write_tables(results, tmp_path)[0]), results.summary()
    assert list(written["target"]) == list(exact["target"])
    assert (np.abs(written["value"] - exact["value"]) <= 0.06 * exact["mcse"])[exact["mcse"] > 0].all()


@pytest.fixture
def awkward():
    return shrinkage_study(AWKWARD, {"n": [50], "@kind": ["-a", "+b"]}, 6)


def test_names_stay_text(awkward, tmp_path):
    sheet, markdown, latex = (path.read_text(encoding="utf-8") for path in write_tables(awkward, tmp_path))
    rows = list(csv.reader(sheet.splitlines()))
    assert rows[0][1] == "'@kind" and {row[1] for row in rows[1:]} == {"'-a", "'+b"} and rows[1][2] == "'=1+1"
    assert any(row[-3].startswith("-") for row in rows)  # a negative number is still a number
    assert r"\*\<i\>λ\|größe" in markdown
    assert r"\input" not in latex and r"a\_b \& 5\%" in latex
    assert "\x1b" not in table_text(build_table(awkward, View()))


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(awkward, tmp_path):
    write_tables(awkward, tmp_path / "short")
    write_tables(awkward, tmp_path / "long", View(targets="each(all)", rules=["default", "wald"]))
    write_tables(awkward, tmp_path / "short", View(versus=AWKWARD[0]))
    assert "longtable" in (tmp_path / "long" / "summary.tex").read_text(encoding="utf-8")
    body = r"\input{short/summary}\input{long/summary}\input{short/differences}"
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs,longtable}}\begin{{document}}{body}\end{{document}}"
    )
    done = subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, capture_output=True, input=b"")
    assert done.returncode == 0, done.stdout[-1500:]


def test_a_method_without_the_targets_is_named():
    values = [[1, 0], [2, 1], [3, 0]]
    table = build_table(
        study(replications_of("lasso", [1, 0], values), replications_of("oracle", [1, 0], values, penalized=False)),
        View(),
    )
    assert any(note.startswith("Not shown") and note.endswith(": oracle.") for note in table.notes)
