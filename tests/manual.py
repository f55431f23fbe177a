"""The manual's code, as the tests see it."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def blocks(page, language):
    return [code for kind, code in BLOCK.findall(page.read_text()) if kind == language]


def commands(page):
    """Each line of a shell block without its comment, and each span of inline code."""
    lines = [
        line.partition("#")[0].strip() for kind in ("sh", "bash") for b in blocks(page, kind) for line in b.split("\n")
    ]
    return [line for line in lines if line] + re.findall(r"`([^`]+)`", BLOCK.sub("", page.read_text()))


def shell(script, folder=None, **variables):
    """Run with this Python and its `simstudy` on the PATH, and give what was printed."""
    environment = os.environ | variables | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-ec", script], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, f"{done.stdout}\n{done.stderr}"
    return done.stdout


def run_blocks(text, folder):
    """Run a page's code blocks in order, as one program. A block that starts `# NAME.ext` is that file."""
    steps = []
    for language, code in BLOCK.findall(text):
        if name := re.match(r"# ([\w./-]+\.(?:yaml|py|R))\n", code):
            (Path(folder) / name[1]).parent.mkdir(exist_ok=True)
            steps.append(f"__import__('pathlib').Path({name[1]!r}).write_text({code!r})")
        elif language == "bash":
            steps.append(f"__import__('subprocess').run(['bash', '-ec', {code!r}], check=True)")
        elif language not in ("sh", "text"):
            assert language == "python", f"This block has no file name, so nothing checks it:\n{code}"
            steps.append(code)
    shell(shlex.join(["python", "-c", "\n".join(steps)]), folder)
