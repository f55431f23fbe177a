"""Run the programs in the released manual against this checkout: python benchmarks/released_manual.py [PAGE ...]"""

import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from manual import ROOT, run_blocks

RELEASE = "73bf199"


def git(*words: str) -> str:
    return subprocess.run(["git", *words], cwd=ROOT, check=True, capture_output=True, text=True).stdout


for page in sys.argv[1:] or ["README.md", *git("ls-tree", "--name-only", RELEASE, "docs/").split()]:
    with tempfile.TemporaryDirectory() as folder:
        run_blocks(git("show", f"{RELEASE}:{page}"), folder)
    print(f"ok: {page}", flush=True)
