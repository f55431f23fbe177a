"""Install the last commit as a wheel and from git, and run each from a folder that has look-alike modules.

    python benchmarks/installs.py

The dependencies of the running environment are reused, so only the build needs a package index.
"""

import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]
DECOYS = ("analysis.py", "methods.py", "conf/__init__.py", "config.yaml", "conf/simstudy.yaml", "conf/method/ml.yaml")
SCRIPT = """
import sys, simstudy
assert simstudy.__file__.startswith(sys.prefix), simstudy.__file__
results = simstudy.run("quickstart", ["replications=3", "methods=ml,lasso,horseshoe"])
assert len(results.fits) == 18 and "error" not in set(results.fits["status"]), results.fits
assert len(simstudy.holzinger_swineford()) == 301
"""


def call(*command, cwd=None):
    subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.DEVNULL)


def check(root, requirement):
    environment, folder = root / "environment", root / "project"
    venv.create(environment)
    python = environment / "bin" / "python"
    call(sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-deps", requirement)
    # A path in a .pth file comes after the environment's own packages, and its editable installs are not followed.
    (next(environment.glob("lib/*/site-packages")) / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    for name in DECOYS:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("raise SystemExit('a file of the project was loaded')")
    (folder / "script.py").write_text(SCRIPT)
    for words in ("list", "new mine", "plan mine --no-trial", "run quickstart replications=2 methods=ml,lasso"):
        call(environment / "bin" / "simstudy", *words.split(), cwd=folder)
    call(python, "script.py", cwd=folder)
    call(environment / "bin" / "simstudy", "report", "runs/quickstart", cwd=folder)
    print(f"ok: {requirement}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        root, url = Path(temporary), f"git+{REPOSITORY.as_uri()}"
        call(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", root, url)
        check(root / "from-wheel", next(root.glob("*.whl")))
        check(root / "from-git", url)
