"""Every registered method, on every population family: what studies and reports rely on."""

from functools import cache
from itertools import product

import numpy as np
import pytest
from arviz_stats.base import array_stats

import simstudy
from simstudy.methods.registry import make_method, method_class, method_names
from simstudy.populations.registry import build_population, population_names
from simstudy.sem.inference.standardized import standardize
from simstudy.sem.model.compiled import compile_model
from simstudy.sem.model.sample import Sample
from simstudy.sem.syntax.options import Analysis

FAMILIES, METHODS = population_names(), method_names()


@cache
def problem(family):
    population = build_population({"use": family})
    model = compile_model(Analysis(**population.analysis), population.groups, population.incomplete)
    truth = population.truth(model)
    # With every cross-loading free only the prior holds the rotation, along which NUTS takes longer as N grows.
    draw = population.draw(500 if family in ("cfa", "efa") else 2000, np.random.default_rng(1))
    return Sample.from_columns(model, *draw), truth


# Intercepts have no predictor, and only shrinkage can take the place of a rotation.
REFUSED = [("invariance", "group_lasso"), ("efa", "bayes")]


def pairs(families, names):
    """Each prior compiles for each family, so only those on the MIMIC model are not long. Exploratory paths are."""
    for family, name in product(families, names):
        is_long = issubclass(method_class(name), simstudy.ShrinkagePrior) and family != "mimic"
        is_long |= family == "efa" and name not in ("ml", "lasso")
        if (family, name) not in REFUSED:
            yield pytest.param(family, name, marks=pytest.mark.long if is_long else ())


@pytest.mark.parametrize(("family", "name"), REFUSED)
def test_a_pair_that_cannot_work_is_refused(family, name):
    with pytest.raises(simstudy.InputError, match=r"by=predictor needs|Choose a shrinkage prior"):
        make_method(name, {}).check(problem(family)[0].model)


@pytest.mark.parametrize(("family", "name"), list(pairs(FAMILIES, METHODS)))
def test_contract(family, name):
    sample, truth = problem(family)
    method = make_method(name, {})
    method.check(sample.model)
    fit = method.fit(sample, seed=1)
    assert isinstance(fit, simstudy.Fit)
    assert method.formula
    if family == "cfa" and name in ("ml", "bayes"):
        assert fit.status == "unidentified"  # with every cross-loading free, the factors can rotate
        return
    assert (fit.status, fit.admissible) == ("ok", True), fit.message
    table = fit.estimates.query("free")
    assert list(table.columns[:7]) == ["parameter", "group", "penalized", "estimate", "se", "lower", "upper"]
    assert table["penalized"].any()
    true = np.array([truth.standardized[key] for key in zip(table["parameter"], table["group"], strict=True)])
    # Ridge spreads a cross-loading over its neighbours, whatever N is.
    order = np.sort if family == "efa" else np.asarray  # only a study puts exploratory factors in the true order
    assert np.abs(order(table["standardized"]) - order(true)).max() < (0.3 if family in ("cfa", "efa") else 0.15)
    assert np.isfinite([fit.measures[key] for key in ("logl", "npar", "df", "chisq", "bic", "rmsea")]).all()
    if table["se"].notna().any():
        assert ((table["lower"] < table["upper"]) & (table["se"] > 0)).all()
    if method.rule == "nonzero":
        assert (fit.path[[p.key for p in fit.parameters if p.penalized]].iloc[0] == 0).all()
    if fit.draws is not None:
        assert fit.draws.dims == ("chain", "draw", "parameter")
        assert np.allclose(fit.draws.mean(["chain", "draw"]), table["estimate"])
    assert str(sample.n) in str(fit).replace(",", "")
    sample.memo.clear()
    assert np.array_equal(method.fit(sample, seed=1).columns["estimate"], fit.columns["estimate"])


@pytest.mark.parametrize(
    ("family", "name"),
    list(pairs(["mimic", "cfa", "invariance"], [name for name in METHODS if name not in ("ml", "bayes")])),
)
def test_results_do_not_depend_on_units(family, name):
    """Each variable, the marker among them, is multiplied or divided by up to 1,000."""
    sample, method = problem(family)[0], make_method(name, {})
    multiples = 1000 ** np.random.default_rng(METHODS.index(name)).uniform(-1, 1, len(sample.model.columns))
    first, second = (
        method.fit(Sample(sample.model, [rows[:150] * by for rows in sample.groups]), seed)
        for seed, by in enumerate([1, multiples])
    )
    assert first.status == second.status == "ok"
    gap = np.abs(first.columns["standardized"] - second.columns["standardized"])
    if first.draws is None:
        assert gap.max() < 1e-3
        assert np.array_equal(first.theta == 0, second.theta == 0)
    else:
        draws = [standardize(fit.sample, fit.theta_draws).transpose(2, 0, 1)[gap > 1e-9] for fit in (first, second)]
        assert (gap[gap > 1e-9] / np.hypot(*(array_stats.mcse(d, method="mean") for d in draws))).max() < 5
