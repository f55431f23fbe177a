import re
from pathlib import Path

import hydra
import pytest
from hydra.core.global_hydra import GlobalHydra
from study_support import STUDY, check

from simstudy import InputError
from simstudy.methods.registry import method_names
from simstudy.study.spec.composition import shipped
from simstudy.study.spec.loader import load_study
from simstudy.study.spec.overrides import parse_settings

TEXT = STUDY.read_text()


def edited(old, new):
    assert old in TEXT
    Path("edited.yaml").write_text(TEXT.replace(old, new), encoding="utf-8")
    return "edited.yaml"


def levels(study):
    return [tuple(condition.levels.values()) for condition in study.conditions]


def labels(study):
    return list(dict.fromkeys(cell.label for cell in study.cells))


def test_factors_are_crossed_and_reach_the_true_values():
    study = check()
    assert levels(study) == [(30, 0.2), (30, 0.5), (60, 0.2), (60, 0.5)]
    for cell in study.cells:
        assert cell.analysis_model.truth.values["y~x1", ""] == pytest.approx(cell.condition.levels["slope"])


@pytest.mark.parametrize("value", ["40,50", "[40,50]", "range(40,60,10)"])
def test_a_sweep_sets_levels(value):
    assert levels(check(f"conditions.n={value}", "conditions.slope=-1e-5")) == [(40, -1e-5), (50, -1e-5)]


def test_listed_conditions():
    study = edited("  n: [30, 60]\n  slope: [0.2, 0.5]", "  - {n: 30, slope: 0.2}\n  - {slope: 0.5, n: [60, 90]}")
    assert levels(check(study=study)) == [(30, 0.2), (60, 0.5), (90, 0.5)]
    assert levels(check("conditions.n=40", study=study)) == [(40, 0.2), (40, 0.5)]


def test_overrides_add_remove_and_pick_methods():
    assert labels(check("methods.lasso={}", "~methods.ols")) == ["half", "lasso"]
    picked = check("methods=half,ml")
    assert labels(picked) == ["half", "ml"]
    assert picked.cells[0].method.shrink == 1


def test_a_list_is_a_grid_unless_the_setting_takes_one():
    study = check("methods=lasso", "methods.lasso.criterion=bic,aic", "methods.lasso.lambdas=[0.1,0.2]")
    assert labels(study) == ["lasso[criterion=bic]", "lasso[criterion=aic]"]
    assert {cell.method.lambdas for cell in study.cells} == {(0.1, 0.2)}


def test_a_preset_supplies_settings_that_the_study_can_change():
    methods = load_study(STUDY, ["methods.small_variance={}", "methods.tiny={use:small_variance,variance:1e-4}"])
    assert methods.config["methods"]["small_variance"] == {"use": "bayes_ridge", "variance": 0.01}
    assert methods.config["methods"]["tiny"] == {"use": "bayes_ridge", "variance": 1e-4}


def test_the_files_in_conf_method_are_the_built_in_methods_and_presets():
    assert set(shipped("method")) - {"small_variance"} <= set(method_names())
    assert len(set(method_names()) & set(shipped("method"))) >= 15


def test_a_method_can_have_its_own_model():
    study = check("methods.oracle={use:ols,analysis:{model:'y ~ x1'}}")
    assert {cell.label: cell.analysis_model.n_free for cell in study.cells} == {"ols": 3, "half": 3, "oracle": 2}


def test_the_sample_depends_on_the_seed_population_n_and_replication_alone():
    def sample(*overrides, study=STUDY, replication=99):
        found = [c for c in check(*overrides, study=study).conditions if c.levels == {"n": 60, "slope": 0.5}]
        draw, seed = found[0].scenario.draw(replication)
        return draw.columns["y"].tobytes(), seed

    usual = sample()
    assert sample("conditions.n=20,60,61", "conditions.slope=0.5", "methods=ml", "replications=1") == usual
    assert sample(study=edited("+ 0*x2", "+   0.0 * x2")) == usual
    for other in (sample("seed=8"), sample(replication=98)):
        assert other[0] != usual[0]
        assert other[1] != usual[1]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("replicatons=10", "Did you mean 'replications'"),
        ("methods.lasso.lamdas=5", "'methods.lasso.lamdas'. Did you mean 'lambdas'"),
        ("methods.laso={}", "Did you mean 'lasso'"),
        ("methods.ols.analysis.penalise=a", "Did you mean 'penalize'"),
        ("executor=slurn", "Did you mean 'slurm'"),
        ("executor.partition=a", "Unknown key 'executor.partition'"),
        ("replications=0", "Bad value 0 for 'replications'"),
        ("seed=1,2", "Bad value [1, 2] for 'seed'"),
        ("seed.x=1", "'seed' is not a mapping"),
        ("~nothing", "Cannot remove 'nothing'"),
        ("replications", "Cannot read 'replications' as key=value"),
        ("analysis.penalize=y~x1", "needs quotes"),
        ("conditions.n=30.5", "whole number"),
        ("conditions.n=30,30.0", "gives n=30, slope=0.2 twice"),
        ("conditions.n=[]", "empty list"),
        ("~conditions.n", "needs the sample size"),
        ("~conditions.slope", "${conditions.slope} refers to no factor"),
        ("conditions.slop=1,2", "Nothing uses the factor 'slop'"),
        ("conditions.lambda=1,2", "name of a column"),
        ("conditions.slope=null", "${conditions.slope} is null"),
        ("conditions.slope=0.5,1.5", "In the condition n=30, slope=1.5"),
        ("population.model='${oc.env:HOME}'", "only refer to its own keys"),
        ("population.model='${${conditions.slope}:HOME}'", "only refer to its own keys"),
        ("analysis.model='y ~ x1 + x3'", "the population lacks: x3"),
        ("analysis.model='y ~ x1 + + '", "line 1"),
        ("analysis.group=sex", "'group' can only be"),
        ("methods.lasso={analysis:{penalize:[]}}", "methods.lasso: lasso has nothing to shrink"),
        ("methods.ols.shrink=1,1.0", "gives shrink=1 twice"),
        ("methods.lasso.se=robust", "methods.lasso: lasso would ignore 'se'. It needs refit=true"),
        ("methods.lasso={criterion:[bic,aic],folds:5}", "would ignore 'folds'"),
        ("~methods", "A study needs 'methods'"),
        ("replications=10000000", "80,000,000 fits, and the limit is 50,000,000"),
        ("conditions.n=range(10,1000000000)", "the limit is 10,000"),
        ("precision={measure:bias}", "'precision.mcse' is required"),
    ],
)
def test_a_bad_override_is_named(override, message):
    with pytest.raises(InputError, match=re.escape(message)):
        check(override)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seed: 7", "seed: 7\nseed: 8", "line 2, column 1: the key 'seed' appears twice"),
        ("seed: 7", "seed: 010", "base 60 or base 8"),
        ("seed: 7", "seed: [7", "not valid YAML"),
        ("seed: 7", "seed:\xa07", "Line 1 has a no-break space"),
        ("  ols: {}", "\tols: {}", "Line 13 has a tab"),
        ("seed: 7", "seed: !!python/object/apply:os.getpid []", "could not determine a constructor"),
        ("seed: 7", "seed: &a [*a]", "refers to itself"),
        ("  ols: {}", "  no: {use: ols}", "Put it in quotes"),
        ("model: y ~ x1 + x2", "model: >\n    y ~ x1  # first\n    y ~ x2", "swallow"),
        ("shrink: 1", "shrink: '???'", "Missing mandatory value"),
        (TEXT, "- 1", "must hold a mapping"),
    ],
)
def test_a_bad_file_is_named(old, new, message):
    with pytest.raises(InputError, match=re.escape(message)):
        check(study=edited(old, new))


def test_a_label_keeps_one_selection_rule():
    with pytest.raises(InputError, match="different rules"):
        check("conditions.slope=0,0.5", "methods.elastic_net.alpha=${conditions.slope}")


def test_a_batch_setting_cannot_start_a_new_line():
    with pytest.raises(InputError, match=re.escape("'executor.partition'")):
        check(study=edited("seed: 7", 'seed: 7\nexecutor: {use: slurm, partition: "a\\necho b"}'))


def test_loading_inside_another_hydra_application(tmp_path):
    for name in ("config.yaml", "conf/simstudy.yaml", "conf/method/lasso.yaml", "conf/executor/local.yaml"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("theirs: 1")
    Path("config.yaml").write_text(TEXT)
    with hydra.initialize_config_dir(str(tmp_path / "conf"), version_base="1.3"):
        config = load_study("config.yaml", ["methods=lasso"]).config
        assert hydra.compose("simstudy") == {"theirs": 1}
    assert not GlobalHydra.instance().is_initialized()
    assert (config["seed"], config["methods"], config["executor"]) == (7, {"lasso": {"use": "lasso"}}, {"use": "local"})


def test_settings_follow_hydras_grammar():
    assert parse_settings(["a=1e-3", "b.c=x,y", "d=[1,2]", "e=null", "f='y~x'"]) == {
        "a": 0.001, "b": {"c": ["x", "y"]}, "d": [1, 2], "e": None, "f": "y~x",
    }  # fmt: skip
