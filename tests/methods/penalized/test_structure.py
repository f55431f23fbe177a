"""Blocks, weights, fusion, the group lasso, Lp and L0, against their optimality conditions and special cases."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import optimize

import simstudy
from simstudy.methods.penalized.ml import maximize
from simstudy.populations.registry import build_population
from simstudy.sem.discrepancy import discrepancy_of
from simstudy.sem.model.submodel import Submodel

XS = " + ".join(f"x{j}" for j in range(1, 6))
TWO = f"y1 + y2 ~ {XS}"
POPULATION = "y1 ~ .5*x1 + .25*x2 + 0*x3 + 0*x4 + 0*x5; y2 ~ .4*x1 + .3*x3; y1 ~~ .2*y2; x1 ~~ .5*x2; x3 ~~ .4*x4"
DATA = simstudy.simulate(POPULATION, 300, seed=1, standardized=True)
ITEMS = "f =~ y1 + y2 + y3 + y4"
FUSED = {"group": "group", "group_equal": ["loadings", "intercepts"], "penalize": "pairwise(intercepts)"}


def fit(method="lasso", model=TWO, data=DATA, **options):
    return simstudy.fit(model, data, method, **{"penalize": "regressions", "relative": False} | options)


def slopes(fitted):
    """Each point's θ, and F's gradient there by finite differences."""
    discrepancy, steps = discrepancy_of(fitted.model), 1e-5 * np.eye(len(fitted.theta))
    assert (fitted.path["status"] == "ok").all()
    for theta in fitted.solved.points.theta:
        up, down = (discrepancy.values(theta + side * steps, discrepancy.data(fitted.sample)) for side in (1, -1))
        yield theta, (up - down) / 2e-5


def violation(theta, gradient, strengths):
    return np.where(theta == 0, np.abs(gradient) - strengths, np.abs(gradient + strengths * np.sign(theta))).max()


def mask(fitted, words):
    return np.array([words in p.name and p.penalized for p in fitted.model.coordinates])


def clusters(n=400, seed=1, **settings):
    """Six groups, of which b, d and e have a higher intercept of y2. The factor's mean and variance differ too."""
    model = """f =~ .8*y1 + .7*y2 + .7*y3 + .6*y4; y1 ~~ .4*y1; y2 ~~ .5*y2; y3 ~~ .5*y3; y4 ~~ .6*y4
    y2 ~ c(0, .6, 0, .6, .6, 0)*1; f ~ c(0, .2, -.3, .4, 0, .1)*1; f ~~ c(1, 1.3, .8, 1, 1.1, 1.4)*f"""
    block = {"model": model, "groups": list("abcdef")} | settings
    return block, simstudy.simulate(block, 6 * n, seed)


def test_weights_multiply_the_penalty():
    found = fit(weights={"y1~x*": 3, "y1~x1": 0.5})
    weights = found.model.penalized * np.select([mask(found, "y1~x1"), mask(found, "y1~")], [0.5, 3], 1)
    for strength, (theta, gradient) in zip(found.path["lambda"], slopes(found), strict=True):
        assert violation(theta, gradient, strength * weights) < 1e-5
    assert not found.solved.sizes[0]


def test_each_block_has_its_own_lambda_and_kind():
    found = fit(blocks={"y1~*": {"n_lambdas": 5}, "y2~*": {"use": "ridge", "lambdas": [1, 0.1, 0.01]}})
    assert found.path[["lambda_1", "lambda_2"]].nunique().tolist() == [5, 3] and len(found.path) == 15
    for (first, second), (theta, gradient) in zip(found.solved.lambdas, slopes(found), strict=True):
        assert violation(theta, gradient + 2 * second * mask(found, "y2~") * theta, first * mask(found, "y1~")) < 1e-5
    best = found.path.loc[found.path["bic"].idxmin()]
    assert [found.measures[f"lambda_{b}"] for b in (1, 2)] == best[["lambda_1", "lambda_2"]].tolist()
    assert found.method.rule == "threshold" and "ridge on y2~*" in str(found).splitlines()[0]


@pytest.mark.parametrize(("lambdas", "end"), [([0.25, 0.001], "largest"), ([0.6, 0.4], "smallest"), ([9, 8], None)])
def test_a_choice_at_the_end_of_a_block_s_grid_is_flagged(lambdas, end):
    found = fit(blocks={"y1~*": {"lambdas": lambdas}, "y2~*": {"lambdas": 0.05}})
    assert found.measures["at_edge"] == bool(end) and (f"is the {end}" in found.message) == bool(end)


@pytest.mark.parametrize("criterion", ["bic", "cv_1se"])
def test_blocks_with_equal_lambdas_are_the_plain_lasso(criterion):
    plain, found = (
        fit(lambdas=[0.3, 0.1, 0.02]),
        fit(blocks=["y1~*", "y2~*"], lambdas=[0.3, 0.1, 0.02], criterion=criterion),
    )
    assert found.solved.points.theta[::4] == pytest.approx(plain.solved.points.theta, abs=1e-5)
    assert found.status == "ok"


@pytest.mark.parametrize(("by", "alpha"), [("predictor", 0), ("predictor", 0.4), ("outcome", 0), ("outcome", 0.7)])
def test_the_group_lasso_meets_its_conditions(by, alpha):
    found = fit("group_lasso", by=by, alpha=alpha)
    sets = [
        mask(found, words) for words in ([f"~x{j}" for j in range(1, 6)] if by == "predictor" else ["y1~x", "y2~x"])
    ]
    for strength, (theta, gradient) in zip(found.path["lambda"], slopes(found), strict=True):
        assert np.abs(gradient[~found.model.penalized]).max() < 1e-5
        for own in sets:
            size, values = (1 - alpha) * strength * np.sqrt(own.sum()), theta[own]
            if values.any():
                assert (
                    violation(values, gradient[own] + size * values / np.linalg.norm(values), alpha * strength) < 1e-5
                )
                assert alpha or values.all()
            else:
                assert np.linalg.norm(np.maximum(np.abs(gradient[own]) - alpha * strength, 0)) < size + 1e-5
    assert found.solved.sizes[0] == 0 and found.solved.sizes[-1] > 5


@pytest.mark.parametrize(
    ("method", "settings"), [("group_lasso", {}), ("group_lasso", {"alpha": 1, "by": "outcome"}), ("lp", {"power": 1})]
)
def test_a_special_case_is_the_lasso(method, settings):
    common = {"model": f"y1 ~ {XS}", "lambdas": np.geomspace(1, 0.01, 9).tolist()}
    ours, plain = fit(method, **common, **settings).solved.points.theta, fit(**common).solved.points.theta
    assert ours == pytest.approx(plain, abs=1e-5)
    assert np.array_equal(ours == 0, plain == 0)


def test_lp_is_stationary_and_no_worse_than_any_subset():
    found = fit("lp", model=f"y1 ~ {XS}", lambdas=[0.3, 0.1, 0.03, 0.01])
    x, y = (part - part.mean(axis=0) for part in (DATA.filter(like="x").to_numpy(), DATA["y1"].to_numpy()))
    least = np.log(np.linalg.lstsq(x, y)[1][0])
    for (_, row), (theta, gradient) in zip(found.path.iterrows(), slopes(found), strict=True):
        kept = found.model.penalized & (theta != 0)
        assert gradient[kept] == pytest.approx(-row["lambda"] / 2 * theta[kept] / np.abs(theta[kept]) ** 1.5, abs=1e-5)
        for own in (x[:, list(s)] for size in range(1, 6) for s in combinations(range(5), size)):

            def objective(b, own=own, strength=row["lambda"]):
                return np.log(((y - own @ b) ** 2).sum()) - least + strength * np.sqrt(np.abs(b)).sum()

            assert row["objective"] < optimize.minimize(objective, np.linalg.lstsq(own, y)[0]).fun + 1e-6


@pytest.mark.parametrize(("correlation", "family"), [(0.8, "regression"), (0.5, "mimic")])
def test_l0_finds_the_best_subset(correlation, family):
    block = {"use": family, "predictors": 7, "weights": [0.5, -0.4, 0.3, -0.2], "correlation": correlation}
    options, hits = build_population(block).analysis, []
    for seed in range(20):
        found = simstudy.fit(data=simstudy.simulate(block, 80, seed), method="l0", **options)
        penalized, scores = found.model.penalized, {}
        for chosen in np.ndindex(*[2] * 7):
            free = ~penalized
            free[penalized] = chosen
            scores[chosen] = 80 * maximize(found.sample, Submodel(free)).misfit + np.log(80) * sum(chosen)
        hits.append(tuple(found.theta[penalized] != 0) == min(scores, key=scores.get))
    assert np.mean(hits) >= 0.95


@pytest.mark.parametrize("method", ["lasso", "mcp", "elastic_net"])
def test_fusion_meets_its_conditions(method):
    """Some subgradient of each tied pair, within its bounds, must cancel the gradient."""
    found = fit(method, ITEMS, clusters(100)[1], n_lambdas=8, **FUSED)
    rows = found.model.map.basis[[p.penalized for p in found.model.map.parameters]]
    for strength, (theta, gradient) in zip(found.path["lambda"], slopes(found), strict=True):
        gaps = rows @ theta
        size = {
            "lasso": strength,
            "mcp": np.maximum(strength - abs(gaps) / 3, 0),
            "elastic_net": strength * (0.5 + abs(gaps)),
        }
        left, bound = (
            gradient + (size[method] * np.sign(gaps)) @ rows,
            strength * (0.5 if method == "elastic_net" else 1),
        )
        if (gaps == 0).any():
            left = optimize.lsq_linear(rows[gaps == 0].T, -left, (-bound, bound), "bvls", 1e-13).fun
        assert np.abs(left).max() < 2e-5
    assert found.solved.sizes[0] == 0 < found.solved.sizes[-1]


@pytest.mark.parametrize("std_lv", [False, True])
def test_two_clusters_are_found_in_any_order_of_the_groups(std_lv):
    (block, data), results = clusters(), []
    options = FUSED | {"penalize": ["pairwise(intercepts)", "pairwise(loadings)"], "std_lv": std_lv}
    for order in ("abcdef", "ecfadb"):
        ordered = pd.concat([data[data["group"] == group] for group in order])
        found = simstudy.fit(ITEMS, ordered, "mcp", **options)
        results.append(
            table := found.estimates.query("not penalized").set_index(["parameter", "group"])["estimate"].sort_index()
        )
        assert sorted(map("".join, table["y2~1"].groupby(table["y2~1"]).groups.values())) == ["acf", "bde"]
        # 24 residual variances, 6 + 5 of the factor, 3 or 4 − 1 loadings, 4 intercepts, and the one gap
        assert found.measures["npar"] == 24 + 11 + 3 + 4 + 1
    assert results[0].to_numpy() == pytest.approx(results[1].to_numpy(), abs=1e-4)
    truth = build_population(block).truth(simstudy.fit(ITEMS, data, "mcp", **options).model)
    true = pd.Series(truth.values)[results[0].index]
    assert np.abs(results[0] - true).max() < 0.3 and truth.values["diff(y2~1)", "b-a"] == pytest.approx(0.6)


def test_fusing_two_groups_is_the_penalty_on_their_difference():
    data = clusters()[1].query("group < 'c'")
    ours, theirs = (
        fit("lasso", ITEMS, data, lambdas=[0.1, 0.02, 0.001], **FUSED | {"penalize": f"{kind}(y?~1)"})
        for kind in ("pairwise", "diff")
    )
    assert ours.path["objective"].to_numpy() == pytest.approx(theirs.path["objective"].to_numpy(), abs=1e-8)
    assert ours.path["npar"].tolist() == theirs.path["npar"].tolist()


@pytest.mark.parametrize(
    ("options", "statistic"), [({"estimator": "uls"}, "chisq"), ({"ordered": True}, "chisq.scaled")]
)
@pytest.mark.long
def test_a_fused_fit_has_the_chi_square_of_its_ties(options, statistic):
    data = clusters(200, likert={"categories": 4})[1].query("group < 'c'")
    options = options | {"group": "group"}
    fused = simstudy.fit(ITEMS, data, "lasso", "pairwise(loadings)", lambdas=10, **options).measures
    tied = simstudy.fit(ITEMS, data, group_equal="loadings", **options).measures
    assert [fused["df"], fused[statistic]] == pytest.approx([tied["df"], tied[statistic]], rel=1e-4)


def test_waves_are_fused_and_refitted_with_their_ties():
    population = "y1 ~ .4*x1; y2 ~ .4*x1; y3 ~ .4*x1; y4 ~ .8*x1"
    data = simstudy.simulate(population, 2000, seed=1, standardized=True)
    found = simstudy.fit("y1 + y2 + y3 + y4 ~ x1", data, "mcp", "pairwise(y?~x1)", refit=True).estimates.set_index(
        "parameter"
    )
    tied = simstudy.fit("y1 + y2 + y3 ~ a*x1; y4 ~ x1", data).estimates.set_index("parameter")
    assert found.loc[tied.index, ["estimate", "se"]].to_numpy() == pytest.approx(
        tied[["estimate", "se"]].to_numpy(), abs=1e-5
    )
    assert found.loc["diff(y2~x1,y1~x1)", "estimate"] == 0


@pytest.mark.long
@pytest.mark.parametrize("kind", ["missing", "ordinal"])
def test_every_structure_goes_with_groups_and_each_kind_of_data(kind, tmp_path):
    model = "f =~ .8*y1 + .8*y2 + .8*y3 + .8*y4; f ~ .6*x1 + 0*x2 + 0*x3"
    population = {"model": model, "standardized": True, "groups": 2}
    population |= {"missing": {"rate": 0.2}} if kind == "missing" else {"likert": {"categories": 3}}
    analysis = {"model": f"{ITEMS}; f ~ x1 + x2 + x3", "penalize": ["regressions"], "group": "group"}
    analysis |= {"ordered": kind == "ordinal"}
    blocks = {"blocks": {"f~x[12]": None, "f~x3": None}, "weights": {"f~x2": 2}}
    methods = {"group_lasso": {}, "lp": {}, "l0": {}, "blocks": {"use": "mcp", "n_lambdas": 8} | blocks}
    methods |= {"fused": {"use": "lasso", "analysis": {"penalize": ["pairwise(regressions)"]}}}
    methods |= {"horseshoe": blocks | {"by": "predictor"}}
    study = {"seed": 1, "replications": 2, "conditions": {"n": [1600]}, "population": population, "analysis": analysis}
    results = simstudy.run(study | {"methods": methods}, out=tmp_path, jobs=1, progress=False)
    assert results.fits["status"].tolist() == ["ok"] * 12
    rows = results.estimates.query("parameter.str.startswith('f~x')")
    assert len(rows) == 72 and (rows["standardized"] - rows["true_standardized"]).abs().max() < 0.15


@pytest.mark.parametrize(
    ("method", "options", "words"),
    [
        ("lasso", {"blocks": ["y1~*"]}, "in no block: y2~x1"),
        ("lasso", {"blocks": ["y1~*", "regressions"]}, "in two blocks: y1~x1"),
        ("lasso", {"blocks": ["regressions", "covariances"]}, "'covariances' covers nothing that is penalized"),
        ("lasso", {"blocks": {"y1~*": "horseshoe", "y2~*": None}}, "no built-in Penalty"),
        ("lasso", {"blocks": {"y1~*": {"criterion": "aic"}, "y2~*": None}}, "criterion must be set for the whole"),
        ("lasso", {"blocks": {"y1~*": {"gamma": 2}, "y2~*": None}}, "Unknown key 'gamma'"),
        ("lasso", {"blocks": ["y1~*", "y2~*"], "n_lambdas": 200}, "40,000 combinations"),
        ("lasso", {"blocks": ["y1~*", "y2~*"], "criterion": "stability"}, "stability cannot go with several blocks"),
        ("l0", {"blocks": ["y1~*", "y2~*"]}, "l0 cannot go with several blocks"),
        ("lasso", {"weights": {"y1~x1": 0}}, "weights"),
        ("lasso", {"weights": {"y1~z": 2}}, "matches no parameter"),
        ("lasso", {"model": "y1 ~ a*x1 + a*x2", "weights": {"y1~x1": 2}}, "held equal"),
        ("group_lasso", {"penalize": "covariances"}, "these have none: y1~~y2"),
        ("lasso", {"penalize": "pairwise(y1~x1)"}, "no two free parameters"),
        ("lasso", {"penalize": ["pairwise(y?~x1)", "y1~x1"]}, "penalized already"),
        *(
            (name, {"penalize": "pairwise(y?~x1)"}, r"pairwise\(\)")
            for name in ("l0", "adaptive_lasso", "group_lasso", "horseshoe")
        ),
        ("bayes", {"by": "predictor"}, "bayes shrinks nothing"),
    ],
)
def test_bad_input_is_refused(method, options, words):
    with pytest.raises(simstudy.InputError, match=words):
        fit(method, **options)
