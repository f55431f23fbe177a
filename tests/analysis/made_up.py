"""Results built from arrays, with no fitting."""

from itertools import product

import numpy as np
import pandas as pd
from scipy import special

from simstudy.analysis.results import Results


def replications_of(
    method, truth, estimate, condition=None, *, penalized=True, names=None, label="", group="", fits=None, **more
):
    """One method's fits in one condition. `estimate` and the columns in `more` are replications by parameters."""
    estimate = np.asarray(estimate, dtype=float)
    count, size = estimate.shape
    keys = {"n": 100} | (condition or {}) | {"method": method}
    usual = {"status": "ok", "admissible": True, "message": "", "seconds": 1.0, "discrepancy": np.nan}
    table = pd.DataFrame(keys | {"replication": np.arange(count)} | usual | (fits or {}))
    columns = {"parameter": names or [f"y~x{j + 1}" for j in range(size)], "kind": "regression", "label": label}
    columns |= {"group": group, "penalized": penalized, "truth": np.asarray(truth, dtype=float)}
    columns |= {"estimate": estimate, "standardized": estimate, "fit": np.arange(count)[:, None]} | more
    return table, pd.DataFrame({name: np.broadcast_to(v, estimate.shape).ravel() for name, v in columns.items()})


def study(*parts, rules=None, drawn=(), **extra):
    fits = pd.concat([table for table, _ in parts], ignore_index=True)
    starts = np.cumsum([0, *(len(table) for table, _ in parts)])
    estimates = pd.concat(
        [rows.assign(fit=rows["fit"] + start) for (_, rows), start in zip(parts, starts, strict=False)]
    )
    estimates = estimates.assign(**{key: fits[key].to_numpy()[estimates["fit"]] for key in ("method", "replication")})
    estimates = estimates[fits["status"].to_numpy()[estimates["fit"]] != "error"].reset_index(drop=True)
    methods = list(fits["method"].unique())
    fits["method"] = pd.Categorical(fits["method"], categories=methods)
    factors = tuple(fits.columns[: list(fits.columns).index("method")])
    described = {m: {"rule": (rules or {}).get(m, "nonzero"), "settings": {"level": 0.95}} for m in methods}
    design = {"name": "made up", "methods": described, "drawn": drawn}
    return Results(fits=fits, estimates=estimates, factors=factors, design=design, **extra)


def shrinkage_study(methods=("ml", "lasso"), factors=None, replications=30, truth=(0.5, -0.2, 0, 0, 0, 1), seed=0):
    """Noisy estimates with correlated errors. Every method but the first shrinks them, and the second has no SE."""
    rng, truth, factors = np.random.default_rng(seed), np.array(truth, dtype=float), factors or {"n": [100, 400]}
    penalized, parts = np.arange(len(truth)) < len(truth) - 1, []
    for levels in product(*factors.values()):
        condition = dict(zip(factors, levels, strict=True))
        se = 1 / np.sqrt(condition["n"])
        noisy = truth + se * (
            0.8 * rng.normal(size=(replications, len(truth))) + 0.6 * rng.normal(size=(replications, 1))
        )
        for rank, method in enumerate(methods):
            estimate = np.sign(noisy) * np.maximum(np.abs(noisy) - penalized * se * np.sqrt(rank) * 0.7, 0)
            reported = se * rng.uniform(0.8, 1.2, noisy.shape)
            more = {"se": reported, "lower": estimate - 1.96 * reported, "upper": estimate + 1.96 * reported}
            more = {} if rank == 1 else more | {"p_positive": special.ndtr(estimate / reported)}
            fits = {
                "status": np.where(rng.random(replications) < 0.08, "not_converged", "ok"),
                "admissible": rng.random(replications) < 0.9,
                "seconds": rng.exponential(1 + rank, replications),
                "discrepancy": ((estimate - truth) ** 2).sum(axis=1),
                "prediction_error": 1 + ((estimate - truth) ** 2).sum(axis=1),
                "congruence": estimate @ truth / np.linalg.norm(estimate, axis=1) / np.linalg.norm(truth),
            }
            parts.append(replications_of(method, truth, estimate, condition, penalized=penalized, fits=fits, **more))
    return study(*parts, rules={methods[0]: "wald"})


def one(table, **keys):
    """The only row with these values."""
    rows = table[np.logical_and.reduce([table[name] == value for name, value in keys.items()])]
    assert len(rows) == 1, rows
    return rows.iloc[0]
