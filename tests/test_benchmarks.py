"""Each benchmark command in the manual runs, at a small size. Nothing here is timed."""

import shutil

import pytest
from manual import MANUAL, ROOT, commands, shell

PREFIX = "python benchmarks/"
# The arguments that replace the manual's, and words that the output must have.
SMALL = {
    "calibration.py 400": ("2 horseshoe", "horseshoe"),
    "calibration_of_redrawing.py 300": ("2 binary", "binary"),
    "gpu.py": ("mimic lasso --share 0.004 --batch 4 --device cpu", "differ by at most"),
    "convergence.py REPLICATIONS STUDY": ("1 correlated methods=ml,horseshoe", "converged %"),
    "coverage.py 1000": ("3 split polyhedral", "selected_coverage"),
    "structure.py": ("fusion", "Fusion of intercepts"),
    "faults.py": ("--kills 4", "bit-identical"),
    "scale.py memory": ("memory --share 0.03", "334 fits (334 ok)"),
    "scale.py overhead": ("overhead --share 0.01", "recording a fit"),
    "scale.py store": ("store --share 0.0002", "load 2,000 estimates"),
    "selection.py": ("1 200", "predictors, ordinal"),
    "sizes.py": ("'6 items'", "6 items, horseshoe"),
    "speed.py": ("ml --workloads cfa", "ML, cfa: simstudy"),
    "study_costs.py": ("--share 0.003", "to R and back"),
    "summarize_large.py": ("0.01", "0.01 million rows"),
}


@pytest.mark.parametrize(
    "command", sorted({c.removeprefix(PREFIX) for page in MANUAL for c in commands(page) if c.startswith(PREFIX)})
)
@pytest.mark.long
def test_a_benchmark_runs(command, tmp_path):
    if command == "study_costs.py" and not shutil.which("Rscript"):
        pytest.skip("R is not installed")
    arguments, words = SMALL[command]
    (tmp_path / "benchmarks").symlink_to(ROOT / "benchmarks")
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    assert words in shell(f"{PREFIX}{command.split()[0]} {arguments}", tmp_path)
