"""Runs the code blocks of each page in order, from an empty folder. A block that starts `# NAME.ext` is that file."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import simstudy

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```(python|yaml|bash)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(page.read_text())]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_blocks_of_a_page_run(page, tmp_path):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    steps = []
    for language, code in BLOCK.findall(page.read_text()):
        if name := re.match(r"# ([\w.-]+\.(?:yaml|py))\n", code):
            steps.append((name[1], code))
        elif language == "python" and steps and steps[-1][0] == "python":
            steps[-1] = ("python", steps[-1][1] + code)
        else:
            assert language != "yaml", f"This block has no file name, so nothing checks it:\n{code}"
            steps.append((language, code))
    for kind, code in steps:
        if command := {"python": [sys.executable], "bash": ["bash", "-e"]}.get(kind):
            done = subprocess.run([*command, "-c", code], cwd=tmp_path, env=environment, capture_output=True, text=True)
            assert done.returncode == 0, f"{code}\n{done.stdout}\n{done.stderr}"
        else:
            (tmp_path / kind).write_text(code)


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("study", sorted(path.stem for path in ROOT.glob("conf/study/*.yaml")))
def test_a_shipped_study_runs(study, tmp_path):
    results = simstudy.run(study, ["replications=2"], out=tmp_path, jobs=1, progress=False)
    assert results.missing == 0
    assert (results.fits["status"] == "ok").all()
    assert results.estimates["truth"].notna().all()
