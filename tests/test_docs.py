"""Runs the code blocks of each page in order, from an empty folder. A block that starts `# NAME.ext` is that file.

`sh` blocks need a clone or a cluster. Those of the README run in .ci/run, and the others in test_benchmarks and
test_study_slurm.
"""

import re
import shutil

import pytest
import typer
from manual import MANUAL, ROOT, blocks, commands, run_blocks

import simstudy
from simstudy.analysis.reports.console import table_text
from simstudy.analysis.reports.tables import View, build_table
from simstudy.cli.main import app

README = ROOT / "README.md"
PAGES = [page for page in MANUAL if blocks(page, "python") or blocks(page, "bash")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.long
def test_the_blocks_of_a_page_run(page, tmp_path):
    if blocks(page, "r") and not shutil.which("Rscript"):
        pytest.skip("R is not installed")
    run_blocks(page.read_text(), tmp_path)


def test_every_other_block_is_accounted_for():
    others = {page.name: [len(blocks(page, kind)) for kind in ("sh", "text")] for page in MANUAL}
    assert {name: counts for name, counts in others.items() if any(counts)} == {
        "README.md": [1, 1],
        "clusters.md": [2, 0],
        "performance.md": [1, 0],
        "reports.md": [0, 1],  # an example of the lines that count messages
        "architecture.md": [0, 1],  # the picture
        "results-format.md": [0, 1],  # a listing of the folder
    }
    made = {command for command in commands(README) if command.startswith("make ")}
    assert made and made <= set((ROOT / ".ci/run").read_text().split("\n"))


def test_commands_in_running_text_name_real_subcommands_and_options():
    known = typer.main.get_command(app).commands
    for words in (c.split() for page in MANUAL for c in commands(page) if re.match(r"simstudy \w", c)):
        options = {name for parameter in known[words[1]].params for name in parameter.opts + parameter.secondary_opts}
        assert {word for word in words if word.startswith("--")} <= options, words


@pytest.mark.parametrize("page", MANUAL + sorted(ROOT.glob("results/**/*.md")), ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.long
def test_the_readme_shows_the_shipped_quickstart_and_its_output(tmp_path):
    """The priors' rows differ between processors by their Monte Carlo error, and the others do not."""
    assert (ROOT / "conf/study/quickstart.yaml").read_text() in README.read_text()
    methods = ("ml", "lasso", "ridge")
    results = simstudy.run("quickstart", [f"methods={','.join(methods)}"], out=tmp_path, jobs=1, progress=False)
    printed, shown = (
        [line.split() for line in text.splitlines() if line.startswith(methods)]
        for text in (table_text(build_table(results, View()), 100), *blocks(README, "text"))
    )
    assert len(printed) == 6
    assert printed == shown
