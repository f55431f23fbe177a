"""A model that is too large is refused in one short line, by every command that reads one."""

from pathlib import Path

import pytest
import yaml


def joined(prefix, count):
    return " + ".join(f"{prefix}{i}" for i in range(count))


DEEP = 5_000
MODELS = {
    "product": (f"{joined('y', 20_000)} ~ {joined('x', 20_000)}", "400,000,000 terms"),
    "smaller product": (f"{joined('y', 200)} ~ {joined('x', 200)}", "limit is 6,000"),
    "variables": (f"y ~ {joined('x', 1_001)}", "limit is 1,000"),
    "repeated terms": ("y ~ " + "+".join("x" * 400_000), "operators"),
    "brackets": (f"y ~ a*x; d := {'(' * DEEP}a{')' * DEEP}", "nested too deeply"),
    "calls": (f"y ~ a*x; a == {'exp(' * DEEP}1{')' * DEEP}", "nested too deeply"),
    "signs": (f"y ~ a*x; d := {'-' * DEEP}a", "too many operations"),
    "powers": (f"y ~ a*x; a == {'1^' * DEEP}1", "too many operations"),
    "sum": ("y ~ a*x; d := " + "+".join("a" * DEEP), "too many operations"),
    "modifier": (f"y ~ ({'-' * DEEP}1)*x", "too many operations"),
    "left side": (f"{'-' * DEEP}y ~ x", "expected a name"),
    "vector": ("y ~ rep(rep(rep(1, 5000), 5000), 5000)*x", "too many values"),
    "constraints": ("y ~ a*x" + "; a == 1" * DEEP, "5,000 constraints"),
    "residual_covariances": (f"f =~ {joined('y', 999)}", "limit is 6,000"),
    "cross_loadings": ("; ".join(f"f{i} =~ y{i}" for i in range(500)), "limit is 6,000"),
}


def write_study(population, model="y ~ x", penalize=()):
    study = {"seed": 1, "replications": 1, "conditions": {"n": [50]}, "methods": ["ml"]}
    study["population"] = {"model": population, "standardized": True}
    study["analysis"] = {"model": model, "penalize": list(penalize)}
    Path("study.yaml").write_text(yaml.safe_dump(study))


@pytest.mark.parametrize("name", MODELS)
def test_an_oversize_analysis_model_is_refused(cli, name):
    model, message = MODELS[name]
    penalize = [name] if name in ("residual_covariances", "cross_loadings") else []
    write_study("y ~ .3*x", model, penalize)
    code, text = cli("plan", "study.yaml")
    assert (code, message in text, len(text) < 300) == (2, True, True)


@pytest.mark.parametrize("name", ["brackets", "signs", "variables"])
def test_run_and_fit_refuse_it_too(cli, hs, name):
    model, message = MODELS[name]
    write_study("y ~ .3*x", model)
    Path("model.lav").write_text(model)
    hs.to_csv("data.csv")
    for code, text in (cli("run", "study.yaml"), cli("fit", "model.lav", "data.csv")):
        assert (code, message in text) == (2, True)


@pytest.mark.parametrize(
    ("population", "message"),
    [
        (f"{joined('y', 100)} ~ {joined('rep(.01, 100)*x', 100)}", "terms over all groups"),
        (f"{joined('y', 900)} ~ rep(.1, 100)*x", "covariance matrices"),
    ],
    ids=["terms", "matrices"],
)
def test_a_population_of_too_many_groups_is_refused(cli, population, message):
    write_study(population)
    code, text = cli("plan", "study.yaml")
    assert (code, message in text) == (2, True)


def test_a_sum_of_hundreds_of_terms_is_planned(cli):
    write_study("y ~ .3*x", "y ~ a*x; total := " + " + ".join("a" * 800))
    code, text = cli("plan", "study.yaml", "--no-trial")
    assert (code, "240" in text) == (0, True)
