"""lavaan, lessSEM, lslx and regsem as peers, through peers.R."""

import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from cases import Workload

from simstudy.sem.model.compiled import Model

PATIENCE = 20  # seconds, after which a peer is stopped


@cache
def is_installed(package: str) -> bool:
    command = ["Rscript", "-e", f"quit(status = !nzchar(system.file(package = '{package}')))"]
    return bool(shutil.which("Rscript")) and subprocess.run(command, capture_output=True).returncode == 0


def labels(model: Model) -> list[str]:
    return [f"{'pen' if p.penalized else 'b'}{j}" for j, p in enumerate(model.coordinates)]


def syntax(model: Model) -> str:
    """Every row of the parameter table, so that no package's defaults come into it, but for ordered variables."""
    lines, label = [], dict(zip(model.map.owners, labels(model), strict=True))
    for r, row in enumerate(model.rows):
        if model.categories and (row.entry.lhs in model.categories or row.kind == "intercept"):
            continue
        op, rhs = ("~", "1") if row.entry.op == "~1" else row.entry[1:]
        modifiers = f"NA*{rhs} + {label[r]}" if r in label and op == "=~" else label.get(r, row.value)
        lines.append(f"{row.entry.lhs} {op} {modifiers}*{rhs}")
    return "\n".join(lines) + "\n"


def run(task: str, workload: Workload, model: Model, patience: int = PATIENCE) -> tuple[float, pd.DataFrame | None]:
    """The seconds that a task of peers.R took, infinite if it was stopped, and its answers."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        workload.data.to_csv(folder / "data.csv", index=False)
        (folder / "model.lav").write_text(workload.model + "\n" if task == "rotation" else syntax(model))
        np.savetxt(folder / "lambdas.txt", workload.lambdas)
        (folder / "ordered.txt").write_text("".join(f"{name}\n" for name in model.categories))
        command = ["Rscript", str(Path(__file__).with_name("peers.R")), task, name]
        try:
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL, timeout=patience)
        except subprocess.TimeoutExpired:
            return np.inf, None
        return float((folder / "seconds.txt").read_text()), pd.read_csv(folder / "values.csv")
