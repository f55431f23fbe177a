"""Nothing that simstudy did not write, or that was changed since, is replaced or deleted."""

import dataclasses

import pytest
from made_up import shrinkage_study

from simstudy import InputError
from simstudy.analysis.reports.export import write_tables
from simstudy.analysis.reports.output import RECORD, Output
from simstudy.analysis.reports.study_report import write_report
from simstudy.analysis.reports.tables import View


@pytest.fixture
def results(tmp_path):
    return dataclasses.replace(shrinkage_study(factors={"n": [50]}, replications=8), folder=tmp_path)


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("write", "name"),
    [
        (write_tables, "summary.csv"),
        (write_tables, "summary.md"),
        (write_tables, "summary.tex"),
        (write_report, "report.html"),
        (write_report, "figures/rmse.pdf"),
        (write_report, "figures/zip-1-zero.png"),
    ],
)
def test_a_file_of_the_users_is_refused_by_name_before_anything_is_written(results, tmp_path, write, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=f"{name} .simstudy has no record"):
        write(results, tmp_path)
    assert contents(tmp_path) == {name: b"mine"}


def test_our_own_tables_are_replaced_until_they_are_edited(results, tmp_path):
    write_tables(results, tmp_path)
    markdown = write_tables(results, tmp_path, View(measures="mae"))[1]
    assert "MAE" in markdown.read_text(encoding="utf-8")
    markdown.write_bytes(markdown.read_bytes().replace(b"MAE", b"Error"))
    before = contents(tmp_path)
    with pytest.raises(InputError, match=r"summary.md .changed since"):
        write_tables(results, tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("target", ["mine.csv", "absent.csv"])
def test_a_link_is_neither_followed_nor_replaced(tmp_path, target):
    (tmp_path / "mine.csv").write_text("mine")
    (tmp_path / "table.csv").symlink_to(target)
    with pytest.raises(InputError, match="no record"):
        Output(tmp_path, ["table.csv"])


def test_a_file_that_appears_during_the_work_is_kept(tmp_path):
    output = Output(tmp_path, ["table.csv"])
    (tmp_path / "table.csv").write_text("mine")
    output.remove_stale("*.csv")
    with pytest.raises(InputError, match="no record"):
        output.write("table.csv", "ours")
    assert contents(tmp_path) == {"table.csv": b"mine"}


def test_a_studys_files_without_a_record_are_kept_aside(results, tmp_path):
    def write_all():
        write_tables(results, tmp_path)
        write_tables(results, tmp_path, View(versus="ml"))
        write_report(results, tmp_path)

    write_all()
    (tmp_path / RECORD).unlink()
    before = contents(tmp_path)
    write_all()
    assert contents(tmp_path / "earlier") == before
    assert set(before) < set(contents(tmp_path))


def test_an_unrecorded_table_is_refused_if_it_has_additions_or_lies_elsewhere(results, tmp_path):
    for folder in (tmp_path, tmp_path / "paper"):
        write_tables(results, folder)
        (folder / RECORD).unlink()
    with (tmp_path / "summary.md").open("a") as file:
        file.write("\nThe lasso wins.\n")
    for folder in (tmp_path, tmp_path / "paper"):
        with pytest.raises(InputError, match=r"summary\.md"):
            write_tables(results, folder)
