"""CmdStan as a peer. Set CMDSTAN to its folder. The other priors' programs are the horseshoe's, with three edits."""

import logging
import os
import re
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from cases import FOLDER, Workload

BUILD = Path(os.environ.get("SIMSTUDY_STAN_BUILD", Path(__file__).parent.parent / "build" / "stan"))
CHAINS = 2  # each has its own warm-up, so their number does not change the ESS per second
_HORSESHOE = (
    "  vector<lower=0>[K] rho;\n  real<lower=0> tau;\n",
    "z .* rho * tau",
    "  rho ~ cauchy(0, 1);\n  tau ~ cauchy(0, 1);\n",
)
_EDITS = {
    "horseshoe": _HORSESHOE,
    "horseshoe_plus": (
        _HORSESHOE[0] + "  vector<lower=0>[K] eta;\n",
        "z .* rho .* eta * tau",
        _HORSESHOE[2] + "  eta ~ cauchy(0, 1);\n",
    ),
    "balasso": (
        "  vector<lower=0>[K] tau2;\n  vector<lower=0>[K] psi_inverse;\n",
        "z .* sqrt(tau2 ./ psi_inverse)",
        "  tau2 ~ pareto_type_2(0, 0.1, 1);\n  psi_inverse ~ gamma(1, 0.05);\n",
    ),
}


def is_installed() -> bool:
    try:
        import cmdstanpy

        return bool(cmdstanpy.cmdstan_path())
    except ImportError, ValueError:
        return False


@cache
def program(family: str, prior: str) -> Any:
    import cmdstanpy

    logging.getLogger("cmdstanpy").disabled = True
    text = (FOLDER / family / "horseshoe.stan").read_text()
    for old, new in zip(_HORSESHOE, _EDITS[prior], strict=True):
        assert old in text
        text = text.replace(old, new)
    path = BUILD / f"{family}_{prior}.stan"
    if not path.exists() or path.read_text() != text:
        BUILD.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return cmdstanpy.CmdStanModel(
        stan_file=path, stanc_options={"O1": True}, cpp_options={"STAN_NO_RANGE_CHECKS": True}
    )


def inputs(workload: Workload) -> tuple[dict[str, Any], dict[str, Any]]:
    """The data, and start values where an experienced user would give them."""
    y, x = workload.y, workload.x
    items, covariance = y.shape[1], np.cov(np.hstack([y, x]).T, bias=True)
    data: dict[str, Any] = {"N": len(y), "items": items}
    if workload.family == "cfa":
        home = np.repeat(np.arange(1, workload.factors + 1), items // workload.factors)
        data, starts = data | {"factors": workload.factors, "home": home}, {"loading": np.full(items, 0.7)}
        if not workload.ordered:
            return data | {"S": covariance}, starts
        # From random starts, some case has a probability of 0.
        starts |= {"threshold": np.tile(np.linspace(-1, 1, y.max() - 1), (items, 1))}
        starts |= {"score": np.zeros((len(y), workload.factors)), "z": np.zeros(items * (workload.factors - 1))}
        return data | {"categories": int(y.max()), "y": y.T}, starts
    data |= {"Syy": covariance[:items, :items], "Syx": covariance[:items, items:], "Sxx": covariance[items:, items:]}
    if workload.family == "mimic":
        return data | {"K": x.shape[1]}, {"loading": np.full(items - 1, 0.7)}
    means, sd = y.mean(axis=0), y.std(axis=0)
    rise = means[-1] - means[0]
    starts = {"loading": (means[1:-1] - means[0]) / rise, "intercept": np.array([means[0], rise])}
    starts |= {"residual_sd": sd / 2, "factor_sd": sd[[0, -1]] / 2}
    return data | {"K": 2 * x.shape[1], "mean_y": means, "mean_x": x.mean(axis=0)}, starts


def named(workload: Workload, draws: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The Stan programs' variables under simstudy's names. Each keeps its leading (chain, draw) axes."""
    items, k, theta = workload.y.shape[1], workload.x.shape[1], np.moveaxis(draws["theta"], -1, 0)
    loadings = np.moveaxis(draws["loading"], -1, 0)
    if workload.ordered:
        cuts = draws["threshold"]
        found = {f"y{i + 1}|t{k + 1}": cuts[:, :, i, k] for i, k in np.ndindex(cuts.shape[2:])}
    else:
        found = {f"y{i + 1}~~y{i + 1}": draws["residual_sd"][..., i] ** 2 for i in range(items)}
    if workload.family == "cfa":
        cross, own, factors = iter(theta), items // workload.factors, range(workload.factors)
        # The program leaves each factor's sign open, and a chain does sometimes turn one over in warm-up.
        sign = np.sign(loadings.reshape(workload.factors, own, *loadings.shape[1:]).sum(axis=1))
        for i in range(items):
            found |= {f"f{f + 1}=~y{i + 1}": sign[f] * (loadings[i] if f == i // own else next(cross)) for f in factors}
        r = draws["C"] @ draws["C"].mT
        return found | {f"f{a + 1}~~f{b + 1}": sign[a] * sign[b] * r[..., a, b] for b in factors for a in range(b)}
    factor = "f" if workload.family == "mimic" else "s"
    found |= {f"{factor}=~y{i + 2}": values for i, values in enumerate(loadings)}
    if workload.family == "mimic":
        return found | {f"f~x{j + 1}": theta[j] for j in range(k)} | {"f~~f": draws["factor_sd"] ** 2}
    sd = np.moveaxis(draws["factor_sd"], -1, 0)
    found |= {f"{'is'[j // k]}~x{j % k + 1}": theta[j] for j in range(2 * k)}
    found |= {"i~1": draws["intercept"][..., 0], "s~1": draws["intercept"][..., 1]}
    return found | {"i~~i": sd[0] ** 2, "s~~s": sd[1] ** 2, "i~~s": sd[0] * sd[1] * draws["correlation"]}


def sample(
    workload: Workload, prior: str, accept: float, seed: int, draws: int = 1000, chains: int = CHAINS
) -> tuple[dict[str, np.ndarray], float, float]:
    """Chains in turn: the draws, Stan's own seconds for warm-up and sampling, and the share that diverged."""
    data, starts = inputs(workload)
    with tempfile.TemporaryDirectory() as folder:
        fit = program("ordinal" if workload.ordered else workload.family, prior).sample(
            data, chains=chains, parallel_chains=1, seed=seed, inits=starts, iter_warmup=500, iter_sampling=draws,
            adapt_delta=accept, output_dir=folder, show_progress=False,
        )  # fmt: skip
        logs = "".join(path.read_text() for path in Path(folder).glob("*.csv"))
        variables = {
            name: values.reshape(chains, draws, *values.shape[1:]) for name, values in fit.stan_variables().items()
        }
        diverged = float(fit.method_variables()["divergent__"].mean())
    return named(workload, variables), sum(map(float, re.findall(r"([\d.]+) seconds \(Total\)", logs))), diverged
