"""Runs the code blocks of each page in order, from an empty folder. A block that starts `# NAME.ext` is that file."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```(python|yaml|bash)\n(.*?)^```", re.MULTILINE | re.DOTALL)
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = [page for page in MANUAL if BLOCK.search(page.read_text())]


def python(*words, folder):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run([sys.executable, *words], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, f"{done.stdout}\n{done.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_blocks_of_a_page_run(page, tmp_path):
    steps = []
    for language, code in BLOCK.findall(page.read_text()):
        if name := re.match(r"# ([\w.-]+\.(?:yaml|py))\n", code):
            steps.append(f"__import__('pathlib').Path({name[1]!r}).write_text({code!r})")
        elif language == "bash":
            steps.append(f"__import__('subprocess').run(['bash', '-ec', {code!r}], check=True)")
        else:
            assert language == "python", f"This block has no file name, so nothing checks it:\n{code}"
            steps.append(code)
    python("-c", "\n".join(steps), folder=tmp_path)


@pytest.mark.parametrize("page", MANUAL + sorted(ROOT.glob("results/**/*.md")), ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_shows_the_shipped_quickstart():
    assert (ROOT / "conf/study/quickstart.yaml").read_text() in (ROOT / "README.md").read_text()
