"""Simulation-based calibration (Talts et al., 2018) of every prior: python benchmarks/calibration.py [SETS [PRIOR ...]]

Parameters are drawn from the prior, data from the parameters, and each true value is ranked among the posterior
draws. The ranks are uniform exactly when the posterior is right. The priors are written again here, in NumPy and
straight from their equations, so that a slip in simstudy's own cannot cancel.
"""

import sys

import numpy as np
import pandas as pd
from scipy import special, stats

import simstudy

N = 40
MODEL = "f =~ y1 + y2 + y3\nf ~ x1 + x2 + x3\ny3 ~~ y4"
PRIORS = {"loadings": "normal(1, 0.25)", "variances": "gamma(8, 8)[sd]", "y3~~y4": "lkj(2)"}
WEIGHTS = ["f~x1", "f~x2", "f~x3"]
_STUDENT = {"regressions": "student_t(4, 0.2, 0.5)"}


def _half_cauchy(rng, size, scale=1.0):
    return np.abs(scale * rng.standard_cauchy(size))


def _balasso(rng, size):
    gamma_squared, psi = rng.gamma(1, 1 / 0.05, size), 1 / rng.gamma(1, 1 / 0.05, size)
    return rng.normal(0, np.sqrt(psi * rng.gamma(1, 2 / gamma_squared)))


def _horseshoe_plus(rng, size):
    return rng.normal(0, _half_cauchy(rng, size, _half_cauchy(rng, (size[0], 1)) * _half_cauchy(rng, size)))


def _regularized(rng, size):
    tau, rho = _half_cauchy(rng, (size[0], 1), 1 / (size[1] - 1) / np.sqrt(N)), _half_cauchy(rng, size)
    c_squared = 1 / rng.gamma(4 / 2, 2 / (4 * 2.0**2), (size[0], 1))
    return rng.normal(0, tau * np.sqrt(c_squared * rho**2 / (c_squared + tau**2 * rho**2)))


def _spike_slab(rng, size):
    gate = special.expit(4 * rng.logistic(special.logit(rng.random((size[0], 1))), 1, size))
    return rng.normal(0, 0.02 ** (1 - gate) * 0.5**gate)


def _blocks(rng, size):
    """x1 and x2 share a global scale, of which x2 has a third. x3 has its own."""
    scales = _half_cauchy(rng, (size[0], 2), 0.3)[:, [0, 0, 1]] / [1, 3, 1]
    return rng.normal(0, scales * _half_cauchy(rng, size))


def _sets(rng, size):
    """x1 and x2 share a local scale too."""
    shared = _half_cauchy(rng, (size[0], 1), 0.3) * _half_cauchy(rng, (size[0], 1))
    return np.hstack([rng.normal(0, shared, (size[0], 2)), rng.laplace(0, 0.3, (size[0], 1))])


_SETS = {"f~x[12]": {"by": "outcome"}, "f~x3": {"use": "bayes_lasso", "scale": 0.3}}

# label -> (method, settings, draws of the weights with shape (draw, weight))
CASES = {
    "bayes": ("bayes", {"priors": PRIORS | _STUDENT}, lambda r, s: 0.2 + 0.5 * r.standard_t(4, s)),
    "bayes_ridge, fixed": ("bayes_ridge", {"variance": 0.04}, lambda r, s: r.normal(0, 0.2, s)),
    "bayes_ridge": ("bayes_ridge", {}, lambda r, s: r.normal(0, np.sqrt(r.random((s[0], 1))), s)),
    "bayes_lasso, fixed": ("bayes_lasso", {"scale": 0.3}, lambda r, s: r.laplace(0, 0.3, s)),
    "bayes_lasso": ("bayes_lasso", {}, lambda r, s: r.laplace(0, r.gamma(1, 1 / 0.05, (s[0], 1)) ** -0.5, s)),
    "balasso": ("balasso", {}, _balasso),
    "horseshoe": ("horseshoe", {}, lambda r, s: r.normal(0, _half_cauchy(r, s) * _half_cauchy(r, (s[0], 1)))),
    "horseshoe_plus": ("horseshoe_plus", {}, _horseshoe_plus),
    "regularized_horseshoe": ("regularized_horseshoe", {"expected_nonzero": 1}, _regularized),
    "spike_slab": ("spike_slab", {}, _spike_slab),
    "blocks": ("horseshoe", {"global_scale": 0.3, "blocks": ["f~x[12]", "f~x3"], "weights": {"f~x2": 3}}, _blocks),
    "sets": ("horseshoe", {"global_scale": 0.3, "blocks": _SETS}, _sets),
}


def simulate(label, rng):
    """True values from the prior, and a sample from them."""
    weights, loadings = CASES[label][2](rng, (1, 3))[0], rng.normal(1, 0.25, 2)
    sd, correlation = rng.gamma(8, 1 / 8, 5), 2 * rng.beta(2, 2) - 1
    x, noise = rng.normal(size=(N, 3)), rng.normal(size=(N, 5))
    noise[:, 3] = correlation * noise[:, 2] + np.sqrt(1 - correlation**2) * noise[:, 3]
    y = np.outer(x @ weights + sd[4] * noise[:, 4], [1, *loadings, 0]) + noise[:, :4] * sd[:4]
    truth = dict(zip([*WEIGHTS, "f=~y2", "f=~y3"], [*weights, *loadings], strict=True))
    truth |= {f"{v}~~{v}": s**2 for v, s in zip(["y1", "y2", "y3", "y4", "f"], sd, strict=True)}
    data = pd.DataFrame(np.hstack([x, y]), columns=["x1", "x2", "x3", "y1", "y2", "y3", "y4"])
    return truth | {"y3~~y4": correlation * sd[2] * sd[3]}, data


def fit(label, data, seed, **changes):
    """On the raw scale: a prior that follows the sample's units is none from which a sample could be drawn."""
    method, settings, _ = CASES[label]
    settings = {"priors": PRIORS, "relative": False} | settings | changes
    return simstudy.fit(MODEL, data, method=method, penalize=WEIGHTS, seed=seed, **settings)


def calibrate(label, replications, **changes):
    """The p-values of `uniformity`, with 9 thinned draws from each posterior."""
    rng, results = np.random.default_rng(2018), []
    for seed in range(replications):
        truth, data = simulate(label, rng)
        draws = fit(label, data, seed, **changes).draws.sel(parameter=list(truth)).to_numpy().reshape(-1, len(truth))
        results.append((truth, draws[np.linspace(0, len(draws) - 1, 9).astype(int)]))
    return uniformity(results)


def uniformity(results):
    """A χ² test of uniform ranks for each parameter and each weight's size, from pairs of true values and draws."""
    names = list(results[0][0])
    truth, draws = np.array([[list(own.values())] for own, _ in results]), np.array([own for _, own in results])
    weights = [names.index(name) for name in WEIGHTS if name in names]
    ranks = np.hstack([(draws < truth).sum(axis=1), (np.abs(draws) < np.abs(truth)).sum(axis=1)[:, weights]])
    counts = [np.bincount(column, minlength=10) for column in ranks.T]
    return pd.Series(stats.chisquare(counts, axis=1).pvalue, [*names, *(f"|{names[j]}|" for j in weights)])


if __name__ == "__main__":
    for name in sys.argv[2:] or CASES:
        p_values = calibrate(name, int(sys.argv[1]) if len(sys.argv) > 1 else 1000)
        print(f"{name:24} smallest of {len(p_values)} p-values: {p_values.min():.4f} ({p_values.idxmin()})", flush=True)
