"""A study made of the user's own config groups, and sweeps over them."""

from pathlib import Path

import pytest
from study_support import PROBES, run

import simstudy
from simstudy import InputError
from simstudy.study.runner import open_study
from simstudy.study.spec.loader import load_study

STUDY = Path("own/study.yaml")
FILES = {
    "study.yaml": "defaults:\n  - base\n  - population: weak\n  - methods: plain\nreplications: 2\n",
    "base.yaml": "seed: 5\nreplications: 9\nconditions: {n: [30, 60]}\nexecutor: local\n",
    "population/weak.yaml": "use: regression\npredictors: 2\nweights: [0.1]\n",
    "population/strong.yml": "defaults: [weak]\nweights: [0.6]\n",
    "methods/plain.yaml": "ols: {}\n",
    "methods/shrunk.yaml": "half: {use: ols, shrink: 1}\n",
    "experiment/small.yaml": "# @package _global_\ndefaults:\n  - override /population: strong\nconditions: {n: 20}\n",
    "methods/usual.yaml": "[ml, lasso]\n",
    "conditions/listed.yaml": "- n: 30\n- n: 90\n",
    "analysis/none.yaml": "# nothing\n",
    "executor/cluster.yaml": "use: slurm\npartition: short\n",
}


def write(files):
    for name, text in files.items():
        (STUDY.parent / name).parent.mkdir(parents=True, exist_ok=True)
        (STUDY.parent / name).write_text(text)


@pytest.fixture(autouse=True)
def _files(_isolated):
    write(FILES)


def config(*words, multirun=False):
    return load_study(STUDY, words, multirun).config


def test_defaults_compose_under_the_studys_own_keys():
    assert config() == {
        "seed": 5,
        "replications": 2,
        "conditions": {"n": [30, 60]},
        "population": {"use": "regression", "predictors": 2, "weights": [0.1]},
        "methods": {"ols": {"use": "ols"}},
        "executor": {"use": "local"},
    }


@pytest.mark.parametrize(
    ("words", "key", "value"),
    [
        (["population=strong"], "population", {"use": "regression", "predictors": 2, "weights": [0.6]}),
        (
            ["population.predictors=3", "population=strong"],
            "population",
            {"use": "regression", "predictors": 3, "weights": [0.6]},
        ),
        (["population=cfa"], "population", {"use": "cfa"}),
        (["+experiment=small"], "population", {"use": "regression", "predictors": 2, "weights": [0.6]}),
        (["experiment=small"], "conditions", {"n": 20}),
        (["methods=plain,shrunk"], "methods", {"ols": {"use": "ols"}, "half": {"use": "ols", "shrink": 1}}),
        (["methods=usual"], "methods", {"ml": {"use": "ml"}, "lasso": {"use": "lasso"}}),
        (["analysis=none"], "seed", 5),
        (["methods=ml"], "methods", {"ml": {"use": "ml"}}),
        (
            ["method@methods.tight=small_variance", "methods=tight"],
            "methods",
            {"tight": {"use": "bayes_ridge", "variance": 0.01}},
        ),
        (["executor=cluster"], "executor", {"use": "slurm", "partition": "short"}),
    ],
)
def test_an_override_chooses_from_a_group(words, key, value):
    assert config(*words)[key] == value


@pytest.mark.parametrize("study", ["population: cfa", "population: {use: cfa}", "defaults: [population: cfa]"])
def test_a_users_file_wins_over_a_packaged_one(study):
    write(
        {
            "population/cfa.yaml": "items: 7\n",
            "method/lasso.yml": "criterion: aic\n",
            "executor/local.yaml": "jobs: 1\n",
        }
    )
    write({"study.yaml": f"{study}\nreplications: 2\nconditions: {{n: 50}}\nmethods: [lasso]\nexecutor: local\n"})
    for found in (config(), config("population=cfa")):
        assert found["population"] == {"use": "cfa", "items": 7}
        assert found["methods"] == {"lasso": {"use": "lasso", "criterion": "aic"}}
        assert found["executor"] == {"use": "local", "jobs": 1}
    assert config("methods.lasso.criterion=cv")["methods"]["lasso"]["criterion"] == "cv"


def test_a_choice_replaces_the_studys_own_block():
    assert load_study("own/base.yaml", ["conditions=listed", "methods=ml"]).config["conditions"] == [
        {"n": 30},
        {"n": 90},
    ]


def test_a_shipped_study_takes_groups_from_the_working_folder(monkeypatch):
    monkeypatch.chdir("own")
    assert load_study("quickstart", ["population=strong"]).config["population"]["weights"] == [0.6]
    Path("quickstart.yml").write_text("defaults: [study]\nreplications: 4\n")
    assert load_study("quickstart").config["replications"] == 4


@pytest.mark.parametrize(
    ("files", "words", "message"),
    [
        ({}, ["population=strnog"], r"no file own/population/strnog\.yaml\. Did you mean 'strong'"),
        ({}, ["population=weak,strong"], "Add --multirun"),
        ({}, ["methods=plain,ml"], "not both"),
        ({"population/weak.yml": "use: cfa\n"}, [], "only one could count"),
        ({"base.yaml": "defaults: [base]\n"}, [], "circular"),
        ({"base.yaml": "seed: 1\nseed: 2\n"}, [], r"base\.yaml, line 2.*appears twice"),
        ({"base.yaml": "seed: ${oc.env:HOME}\n"}, [], "only refer to its own keys"),
        ({"base.yaml": "defaults:\n  - population: ${oc.env:HOME}\n"}, [], "only refer to its own keys"),
        ({"base.yaml": "hydra: {searchpath: ['pkg://this']}\n"}, [], "Hydra's own options"),
        ({"study.yaml": "defaults: [base]\nhydra: {searchpath: ['pkg://this']}\n"}, [], "Hydra's own options"),
        ({"study.yaml": "defaults:\n  - override hydra/launcher: joblib\n"}, [], "Hydra's own options"),
        ({}, ["hydra.searchpath=[pkg://this]"], "Unknown key 'hydra'"),
        ({"population/weak.yaml": "use: regression\n_target_: os.system\n"}, [], r"Unknown key 'population\._target_'"),
        ({"study.yaml": "defaults: base\n"}, [], "must be a list"),
        ({"study.yaml": "defaults:\n  - population: ???\n"}, [], "You must specify 'population'"),
        ({"study.yaml": "defaults:\n  - [3]\n"}, [], "cannot be composed"),
    ],
)
def test_bad_compositions_are_refused(files, words, message):
    write(files)
    with pytest.raises(InputError, match=message):
        open_study(STUDY, words, plugins=[PROBES])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["replications=2,3"], "and not in: replications"),
        (["executor=local,cluster"], "and not in: executor"),
        (["population.predictors=range(2,2000)"], "the limit is 1,000"),
        (["population=weak,strong", "population.weights=0.3"], "one study twice, at population=weak and"),
    ],
)
def test_bad_sweeps_are_refused(words, message):
    with pytest.raises(InputError, match=message):
        open_study(STUDY, words, plugins=[PROBES], multirun=True)


def test_a_sweep_is_one_study_that_resumes(cli):
    def sweep(*words):
        return cli(
            "run",
            STUDY,
            "--multirun",
            *words,
            "population.predictors=2,3",
            "--plugin",
            PROBES,
            "--out",
            "a",
            "--jobs",
            1,
        )

    assert "8 fits to compute" in sweep("population=weak")[1]
    assert (
        "8 fits to compute"
        in sweep("population=glob(*,exclude=[cfa,efa,mimic,growth,mediation,regression,invariance])")[1]
    )
    alone, swept = run("b", "population=strong", "population.predictors=3", study=STUDY), simstudy.load("a")
    assert swept.factors == ("population", "population_predictors", "n")
    chosen = swept.estimates.query("population == 'strong' and population_predictors == 3")
    assert chosen["estimate"].tolist() == alone.estimates["estimate"].tolist()
    where = "population=strong, population_predictors=3, n=30"
    assert (
        "at most 0"
        in cli("replay", "a", "--replication", 1, "--method", "ols", "--condition", where, "--plugin", PROBES)[1]
    )
    write({"population/weak.yaml": FILES["population/weak.yaml"].replace("0.1", "0.2")})
    for words in (["population=weak"], ["population=weak", "conditions.n=99"]):
        code, said = sweep(*words)
        assert (code, "holds a different study" in said) == (2, True)


def test_the_resolved_study_is_the_same_study(cli):
    write({"base.yaml": f"{FILES['base.yaml']}description: '1e3'\nanalysis:\n  model: |\n    y ~ x1 # λ\n    y ~ x2\n"})
    code, printed = cli("plan", STUDY, "--resolved", "-m", "population=weak,strong", "--plugin", PROBES)
    Path("resolved.yaml").write_text(printed)
    assert code == 0
    assert load_study("resolved.yaml").config == config("population=weak,strong", multirun=True)
    assert not Path("runs").exists()
