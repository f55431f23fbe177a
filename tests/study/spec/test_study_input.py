"""Levels with rounding error, studies that are written in Python, and input that is too large."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from study_support import PROBES, STUDY, check, chunks, run

from simstudy import InputError
from simstudy.study.runner import open_study
from simstudy.study.spec.levels import denoised
from simstudy.study.store.folder import merge

BASE = yaml.safe_load(STUDY.read_text()) | {"replications": 1, "conditions": {"n": 30, "slope": 0.5}}


def slopes(study):
    return [condition.levels["slope"] for condition in study.conditions]


@pytest.mark.parametrize(
    ("sweep", "expected"),
    [
        ("range(0.2,0.35,0.1)", [0.2, 0.3]),
        ("range(0.3,0.9,0.3)", [0.3, 0.6]),
        ("range(-0.3,0.15,0.1)", [-0.3, -0.2, -0.1, 0, 0.1]),
        ("0.30000000000000004", [0.3]),
    ],
)
def test_a_range_gives_the_decimals_that_were_meant(sweep, expected):
    assert slopes(check("conditions.n=30", f"conditions.slope={sweep}")) == expected


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        (np.arange(-0.3, 0.35, 0.1), [-0.3, -0.2, -0.1, 0, 0.1, 0.2, 0.3]),
        (np.linspace(0.1, 0.4, 4), [0.1, 0.2, 0.3, 0.4]),
        (np.arange(0.5, 0.85, 0.1, dtype=np.float32), [0.5, 0.6, 0.7, 0.8]),
        (pd.Series([0.1 + 0.2]), [0.3]),
        ((1 / 3, 1e-20), [1 / 3, 1e-20]),
    ],
)
def test_arrays_do_too_in_levels_and_in_grids(levels, expected):
    study = check(study=BASE | {"conditions": {"n": 30, "slope": levels}, "methods": {"ols": {"shrink": levels}}})
    assert slopes(study) == expected
    assert [cell.label for cell in study.cells[: len(expected)]] == [f"ols[shrink={value}]" for value in expected]


def test_a_long_series_keeps_its_decimals():
    assert denoised(np.arange(-10, 10, 0.01).tolist()) == [step / 100 for step in range(-1000, 1000)]


def test_a_range_adds_no_second_level():
    run("a", "conditions.slope=[0.3]", study=BASE)
    fits = run("a", "conditions.slope=range(0.2,0.35,0.1)", study=BASE).fits
    assert (sorted(fits["slope"].unique()), len(fits)) == ([0.2, 0.3], 4)


def test_levels_that_tables_would_show_alike_never_both_exist():
    third, near, nothing = "0.3333333333333333", "0.333333333333", {"study": BASE, "shard": "1/1000"}
    with pytest.raises(InputError, match=re.escape(f"slope={near} twice")):
        check(f"conditions.slope={third},{near}")
    run("a", f"conditions.slope={third}", **nothing)
    assert len(run("a", f"conditions.slope={near}", **nothing).design["conditions"]) == 1
    run("b", f"conditions.slope={near}", **nothing)
    with pytest.raises(InputError, match="Two levels of 'slope' would both be shown as"):
        merge([Path("a")], Path("b"))


def test_a_dictionary_may_hold_pythons_and_numpys_values():
    study = BASE | {
        "seed": np.int64(7),
        "replications": np.int32(1),
        "conditions": {"n": range(30, 61, 30), "slope": np.float64(0.5)},
        "population": BASE["population"] | {"standardized": np.True_},
        "analysis": {"model": np.str_("y ~ x1 + x2"), "penalize": ("regressions",)},
        "methods": {"faulty": {"marker": Path("marker"), "seeds": np.array([1, 2]), "shrink": np.array(0.0)}},
    }
    results = run("a", study=study)
    assert list(zip(results.fits["n"], results.fits["status"], strict=True)) == [(30, "ok"), (60, "ok")]
    assert results.design["methods"]["faulty"]["settings"]["marker"] == "marker"
    assert isinstance(study["conditions"]["n"], range)


def test_a_value_that_no_file_could_hold_is_named():
    with pytest.raises(InputError, match=re.escape("'methods.ols.shrink' is a function")):
        check(study=BASE | {"methods": {"ols": {"shrink": lambda: 1}}})
    loop = {}
    loop["again"] = loop
    with pytest.raises(InputError, match="holds itself"):
        check(study=BASE | {"analysis": loop})
    with pytest.raises(InputError, match="more than 2,000,000 values"):
        check(study=BASE | {"conditions": {"n": range(10**30)}})


def test_each_dictionary_gets_its_own_folder_and_resumes_it():
    def folder(**changes):
        return run(None, study=BASE | changes, shard="1/1000").folder

    first = folder()
    others = [
        folder(seed=8),
        folder(analysis={"model": "y ~ x1"}),
        folder(methods={"ols": {}, "half": {"use": "ols", "shrink": 2}}),
        folder(methods={"watchful": {}}),
        folder(conditions={"n": 90, "slope": 0.5}),
    ]
    assert len({first, *others}) == 6
    assert folder(replications=2) == first
    assert folder(conditions={"n": [30, 60], "slope": 0.5}) == first
    assert folder(methods=BASE["methods"] | {"faulty": {}}) == first
    assert (folder(), folder(seed=8, replications=3)) == (first, others[0])


def with_references(first, step, count):
    links = {"a0": first} | {f"a{i}": step(f"${{population.a{i - 1}}}") for i in range(1, count)}
    return yaml.safe_dump(BASE | {"population": BASE["population"] | links}, sort_keys=False)


TEXT = STUDY.read_text()
WIDE = "population={use:regression,predictors:40,correlation:'${conditions.slope}'}"
OVERSIZE = {
    "doubling text": (with_references("x", lambda link: link + link, 30), [], "more than 10,000 references"),
    "doubling lists": (with_references([], lambda link: [link, link], 30), [], "24 levels deep"),
    "large copies": (with_references("x" * 10**5, lambda link: link * 50, 3), [], "10,000,000 characters"),
    "a circle": (with_references("${population.a2}", str, 3), [], "circular"),
    "its own block": (with_references("${population}", str, 1), [], "circular"),
    "a path through itself": (with_references("${population.a0.b}", str, 1), [], "circular"),
    "a long chain": (with_references("x", str, 2000), [], "more than 24 levels deep"),
    "nested references": (with_references("${" * 3000 + "a" + "}" * 3000, str, 1), [], "nested too deeply"),
    "brackets": (f"{TEXT}description: {'[' * 5000}{']' * 5000}", [], "more than 24 levels deep"),
    "braces": (f"{TEXT}description: {'{a: ' * 5000}{'}' * 5000}", [], "more than 24 levels deep"),
    "dashes": (f"{TEXT}description:\n{'- ' * 5000}a", [], "more than 24 levels deep"),
    "an override": (TEXT, [f"seed={'[' * 5000}{']' * 5000}"], "more than 24 levels deep"),
    "a dotted key": (TEXT, [f"population{'.a' * 5000}=1"], "more than 24 levels deep"),
    "a shuffled range": (TEXT, ["conditions.n=shuffle(range(1,10000000000))"], "the limit is 10,000"),
    "values in a sample": (TEXT, ["population=regression", WIDE, "conditions.n=10000000"], "the limit is 200,000,000"),
    "values in a plugin's sample": (
        TEXT,
        ["population=wide", "population.slope=${conditions.slope}", "conditions.n=10000000"],
        "the limit is 200,000,000",
    ),
}
WIDE_PLUGIN = """
import simstudy

@simstudy.register_population("wide")
class Wide(simstudy.Population):
    slope: float
    variables = ("y", *(f"x{i}" for i in range(40)))

    def draw(self, n, rng): ...
"""


@pytest.mark.parametrize("command", ["plan", "run"])
@pytest.mark.parametrize("kind", OVERSIZE)
def test_oversize_input_gets_one_line(cli, command, kind):
    text, overrides, message = OVERSIZE[kind]
    Path("big.yaml").write_text(text)
    Path("wide.py").write_text(WIDE_PLUGIN)
    code, printed = cli(command, "big.yaml", *overrides, "--plugin", PROBES, "--plugin", "wide.py")
    assert (code, printed.count("\n")) == (2, 1)
    assert message in printed
    assert not chunks("runs/big")


def test_a_chain_of_references_within_the_limit_resolves():
    links = {f"m{i}": {"use": "ols", "shrink": f"${{methods.m{i - 1}.shrink}}"} for i in range(1, 21)}
    study = open_study(BASE | {"methods": {"m0": {"use": "ols", "shrink": 3}} | links}, plugins=[PROBES])
    assert {cell.method.shrink for cell in study.cells} == {3}
