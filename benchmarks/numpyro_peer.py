"""Plain non-centred NumPyro, compiled once: the Stan programs again, with none of simstudy's sampling code."""

import time
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import stan_peer
from cases import Workload
from numpyro.infer import init_to_value
from numpyro.infer.hmc import hmc
from numpyro.infer.util import initialize_model

jax.config.update("jax_enable_x64", True)


def _each(name, distribution, count):
    return numpyro.sample(name, distribution.expand([count]))


def _weights(prior, count):
    if prior == "balasso":
        tau_squared = 0.1 * (_each("pareto", dist.Pareto(1.0, 1.0), count) - 1)
        scale = jnp.sqrt(tau_squared / _each("psi_inverse", dist.Gamma(1.0, 0.05), count))
    else:
        scale = _each("rho", dist.HalfCauchy(1.0), count) * numpyro.sample("tau", dist.HalfCauchy(1.0))
        scale = scale * _each("eta", dist.HalfCauchy(1.0), count) if prior == "horseshoe_plus" else scale
    return numpyro.deterministic("theta", scale * _each("z", dist.Normal(), count))


def _model(family, prior, data):
    items, n, sd = data["items"], data["N"], dist.Gamma(1.0, 0.5)
    loading = _each("loading", dist.Normal(0, 10), items - {"cfa": 0, "mimic": 1, "growth": 2}[family])
    if family == "cfa":
        own = data["home"][:, None] == np.arange(1, data["factors"] + 1)
        loadings = jnp.where(own, loading[:, None], 0.0).at[~own].set(_weights(prior, int((~own).sum())))
        root, scatter = numpyro.sample("C", dist.LKJCholesky(data["factors"], 1.0)), data["S"]
    else:
        if family == "mimic":
            loadings, root = jnp.append(1.0, loading)[:, None], numpyro.sample("factor_sd", sd).reshape(1, 1)
        else:
            loadings = jnp.column_stack([jnp.ones(items), jnp.concatenate([jnp.zeros(1), loading, jnp.ones(1)])])
            r = numpyro.sample("correlation", dist.Uniform(-1, 1))
            root = _each("factor_sd", sd, 2)[:, None] * jnp.array([[1, 0], [r, jnp.sqrt(1 - r**2)]])
        weights = _weights(prior, data["K"]).reshape(len(root), -1)
        cross = loadings @ (weights @ data["Syx"].T)
        scatter = data["Syy"] - cross - cross.T + loadings @ (weights @ data["Sxx"] @ weights.T) @ loadings.T
    if family == "growth":
        gap = data["mean_y"] - loadings @ (_each("intercept", dist.Normal(0, 1000), 2) + weights @ data["mean_x"])
        scatter += jnp.outer(gap, gap)
    lower = jnp.linalg.cholesky(
        (loadings @ root) @ (loadings @ root).T + jnp.diag(_each("residual_sd", sd, items) ** 2)
    )
    trace = jnp.trace(jax.scipy.linalg.cho_solve((lower, True), scatter))
    numpyro.factor("likelihood", -(n - (family != "growth")) * jnp.log(jnp.diag(lower)).sum() - n / 2 * trace)


@cache
def _program(workload: Workload, prior: str):
    data, starts = stan_peer.inputs(workload)
    model = partial(_model, workload.family, prior, data)
    with numpyro.validation_enabled(False):
        first, potential, constrain, _ = initialize_model(
            jax.random.key(0), model, init_strategy=init_to_value(values=starts)
        )
        flat, unflatten = jax.flatten_util.ravel_pytree(first.z)

        def chain(key, accept):
            start, transition = hmc(lambda z: potential(unflatten(z)), algo="NUTS")

            def step(state, _):
                state = transition(state)
                return state, (state.z, state.diverging)

            state = start(flat, 500, target_accept_prob=accept, rng_key=key)
            positions, diverging = (array[500:] for array in jax.lax.scan(step, state, length=1500)[1])
            return jax.vmap(lambda z: constrain(unflatten(z)))(positions), diverging

        return jax.jit(chain).lower(jax.random.key(0), 0.8).compile()


def sample(workload: Workload, prior: str, accept: float, seed: int) -> tuple[dict[str, np.ndarray], float, float]:
    """As `stan_peer.sample`."""
    program, keys, began = (
        _program(workload, prior),
        jax.random.split(jax.random.key(seed), stan_peer.CHAINS),
        time.perf_counter(),
    )
    draws, diverging = jax.tree.map(lambda *chains: np.stack(chains), *(program(key, accept) for key in keys))
    return stan_peer.named(workload, draws), time.perf_counter() - began, float(diverging.mean())
