"""A tuning rule, a penalty and a fit index are each added to a copy of the package as one file, and nothing else."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from manual import ROOT

FILES = {
    "methods/penalized/rules/size.py": """
from simstudy.methods.penalized.tuning import Search, Selection, TuningRule, lowest, tuning_rule


@tuning_rule("size")
class Size(TuningRule):
    wanted: int = 1

    def select(self, criterion: str, search: Search) -> Selection:
        kept = (search.path.points.theta[:, search.path.sample.model.penalized] != 0).sum(axis=1)
        return lowest(search.path, abs(kept - self.wanted))
""",
    "methods/penalized/penalties/multiple.py": """
from simstudy.methods.penalized.method import Penalty
from simstudy.methods.registry import register


@register("multiple")
class Multiple(Penalty):
    times: float = 2.0

    def value(self, size, strength):
        return self.times * strength * size
""",
    "sem/inference/indices/nfi.py": """
from simstudy.sem.inference.indices import Fitted, fit_index


@fit_index("nfi", "NFI")
def nfi(fit: Fitted) -> float:
    return 1 - fit.chisq / fit.baseline[0]
""",
}
PROGRAM = """
import json, simstudy
from pathlib import Path

data, model = simstudy.holzinger_swineford(), "x1 ~ x4 + x5 + x6 + x7 + x8 + x9"
fit = lambda *arguments, **settings: simstudy.fit(model, data, *arguments, "regressions", **settings)
three = simstudy.fit("visual =~ x1 + x2 + x3; textual =~ x4 + x5 + x6; speed =~ x7 + x8 + x9", data)
study = {
    "replications": 2,
    "conditions": {"n": [200]},
    "population": {"standardized": True, "model": "x1 ~ .5*x4 + .3*x5 + 0*x6 + 0*x7 + 0*x8 + 0*x9"},
    "analysis": {"model": model, "penalize": ["regressions"]},
    "methods": {"multiple": {"criterion": "size", "wanted": 2}},
}
stored = simstudy.run(study, out="study", jobs=1, progress=False).estimates.query("penalized and estimate != 0")
found = {
    "multiple": fit("multiple", times=3, lambdas=[0.05]).theta.tolist(),
    "lasso": fit("lasso", lambdas=[0.15]).theta.tolist(),
    "sizes": [int((fit("mcp", criterion="size", wanted=wanted).theta[:6] != 0).sum()) for wanted in (0, 2)],
    "nfi": three.measures["nfi"],
    "printed": str(three),
    "stored": stored["parameter"].tolist(),
}
Path("found.json").write_text(json.dumps(found))
"""


@pytest.mark.long
def test_a_rule_a_penalty_and_an_index_each_take_one_file(tmp_path):
    package = shutil.copytree(ROOT / "simstudy", tmp_path / "simstudy", ignore=shutil.ignore_patterns("__pycache__"))
    for name, text in FILES.items():
        (package / name).write_text(text)
    subprocess.run([sys.executable, "-c", PROGRAM], check=True, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    found = json.loads((tmp_path / "found.json").read_text())
    assert np.allclose(found["multiple"], found["lasso"], atol=1e-7) and 0 in found["lasso"]
    assert found["sizes"] == [0, 2]
    assert found["stored"] == ["x1~x4", "x1~x5"] * 2
    assert found["nfi"] == pytest.approx(0.907, abs=5e-4)  # lavaan's
    assert "NFI" in found["printed"]
