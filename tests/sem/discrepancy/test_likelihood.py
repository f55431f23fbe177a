"""The dense and structured likelihoods on random models, against SciPy's normal density and automatic derivatives."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from simstudy.numerics.backend import jax
from simstudy.sem.discrepancy.normal.densities import case_log_likelihoods, deviances
from simstudy.sem.discrepancy.normal.likelihood import case_gradients, deviance_and_gradient, hessian
from simstudy.sem.discrepancy.normal.reference import log_likelihood
from simstudy.sem.discrepancy.normal.woodbury import is_structured, structured_deviance
from simstudy.sem.model.compiled import compile_model
from simstudy.sem.model.sample import Sample
from simstudy.sem.syntax.options import Analysis


def random_problem(seed, extra=""):
    rng = np.random.default_rng(seed)
    factors, missing = rng.integers(1, 6), seed % 2 == 1
    groups = ("a", "b") if seed % 3 == 0 else ("",)
    lines = [f"f{f} =~ y{2 * f} + y{2 * f + 1} + l{f % 2}*y{rng.integers(20, 23)}" for f in range(factors)]
    lines += [f"f{f} ~ f{rng.integers(f)}" for f in range(1, factors) if rng.random() < 0.5]
    lines += ["f0 ~ x1 + x2", "y1 ~ x2", "" if missing else "m ~ x1; f0 ~ m; y0 ~ z; z ~ y1", extra]
    analysis = Analysis(model="\n".join(lines), meanstructure=True, group="g" if len(groups) > 1 else None)
    model = compile_model(analysis, groups)
    data = {name: rng.normal(1, 1, 60) for name in model.columns}
    for name in model.observed[: 1 + seed % 5] if missing else ():
        data[name][rng.random(60) < 0.3] = np.nan
    theta = np.array(
        [rng.uniform(*{"variance": (1, 2), "covariance": (0, 0.2)}.get(p.kind, (0.1, 0.6))) for p in model.coordinates]
    )
    return Sample.from_columns(model, data, np.arange(60) % len(groups)), theta


def reference_log_likelihoods(sample, theta):
    """Built from the parameters' names alone."""
    model, found = sample.model, []
    names = [*model.observed, *model.latent, *model.predictors, ""]
    for group, rows in zip(model.groups, sample.groups, strict=True):
        a, s = np.zeros((2, len(names), len(names)))
        for row, parameter, value in zip(model.rows, model.parameters, model.values(theta), strict=True):
            lhs, rhs = names.index(row.entry.lhs), names.index(row.entry.rhs)
            if parameter.group == group and row.entry.op == "~~":
                s[lhs, rhs] = s[rhs, lhs] = value
            elif parameter.group == group:
                a[(rhs, lhs) if row.entry.op == "=~" else (lhs, rhs)] = value
        effects, k = np.linalg.inv(np.eye(len(names)) - a)[: len(model.observed)], len(model.predictors)
        for case in rows:
            seen = ~np.isnan(case[k:])
            mean, covariance = effects[seen, -k - 1 :] @ [*case[:k], 1], effects[seen] @ s @ effects[seen].T
            found.append(multivariate_normal(mean, covariance).logpdf(case[k:][seen]))
    return np.array(found)


@pytest.mark.parametrize("seed", range(8))
def test_structured_and_dense_likelihoods_agree_with_scipy(seed):
    sample, theta = random_problem(seed)
    layout = sample.model.layout
    assert is_structured(layout, sample.complete)
    dense = jax.jit(deviance_and_gradient, static_argnums=0)(layout, theta, sample.statistics)
    structured = jax.jit(jax.value_and_grad(structured_deviance, argnums=2), static_argnums=(0, 1))(
        layout, sample.complete, theta, sample.statistics
    )
    reference = reference_log_likelihoods(sample, theta)
    for deviance in (dense[0], structured[0], deviances(layout, theta[None], sample.statistics)[0]):
        assert log_likelihood(sample, deviance) == pytest.approx(reference.sum(), rel=1e-11)
    assert np.allclose(structured[1], dense[1], atol=1e-11)
    assert np.allclose(case_log_likelihoods(sample, theta[None])[0], reference)
    total = sum(case_gradients(layout, theta, g, rows).sum(axis=0) for g, rows in enumerate(sample.design()))
    assert np.allclose(total / sample.n, dense[1], atol=1e-11)


def test_many_gaps_in_each_case_and_a_tiny_variance():
    """Rounding must not give the sampler a false mode, even where no complete case speaks against a variance of 0."""
    rng = np.random.default_rng(0)
    model = compile_model(Analysis(model="a ~ b + c; b ~ c + d; c ~ x; d ~ x + e; e ~ x", meanstructure=True), ("",))
    data = {name: rng.normal(size=200) for name in model.columns}
    gaps = rng.random((200, 5)) < 0.4
    gaps[:, model.observed.index("b")] |= ~gaps[:, [model.observed.index(name) for name in "ac"]].any(axis=1)
    for name, missing in zip(model.observed, gaps.T, strict=True):
        data[name][missing] = np.nan
    sample = Sample.from_columns(model, data, np.zeros(200, int))
    function = jax.jit(lambda theta: deviance_and_gradient(model.layout, theta, sample.statistics)[0])
    for variance in 10.0 ** -np.arange(0, 20, 0.5):
        theta = np.array([variance if p.name == "a~~a" else 0.7 for p in model.coordinates])
        exact = deviances(model.layout, theta[None], sample.statistics)[0]
        if variance > 1e-6:
            assert function(theta) == pytest.approx(exact, rel=1e-9)
        assert not function(theta) < exact - 0.01


@pytest.mark.parametrize(("seed", "extra"), [(2, "y0 ~~ y1; f0 ~ z"), (3, "y0 ~ y1; y0 ~~ w")])
def test_closed_form_hessian_where_the_structured_form_does_not_apply(seed, extra):
    sample, theta = random_problem(seed, extra)
    layout = sample.model.layout
    assert not is_structured(layout, sample.complete)
    function = jax.jit(lambda t, data: deviance_and_gradient(layout, t, data))
    assert log_likelihood(sample, function(theta, sample.statistics)[0]) == pytest.approx(
        reference_log_likelihoods(sample, theta).sum(), rel=1e-11
    )
    steps = 1e-6 * np.eye(len(theta))
    up, down = ([function(theta + sign * step, sample.statistics) for step in steps] for sign in (1, -1))
    slope, curvature = (np.array([(u[i] - d[i]) / 2e-6 for u, d in zip(up, down, strict=True)]) for i in (0, 1))
    assert np.allclose(function(theta, sample.statistics)[1], slope, atol=1e-7)
    assert np.allclose(jax.jit(hessian, static_argnums=0)(layout, theta, sample.statistics, 1.0), curvature, atol=1e-6)
