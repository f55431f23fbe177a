"""The sample statements of a NumPyro function, as one flat vector of unconstrained values."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpyro
from numpyro import handlers
from numpyro.distributions import biject_to

from simstudy.errors import InputError
from simstudy.numerics import Array
from simstudy.numerics.backend import jax, jnp


class Evaluation(NamedTuple):
    result: Any  # what the function returned
    density: Array  # the log density of all its sample statements, with the Jacobians
    sites: dict[str, Array]  # its latent and deterministic sites
    size: int  # how many unconstrained values it used


def evaluate(function: Callable[[], Any], flat: Array | None) -> Evaluation:
    """Run the function with its latent sites read in turn from `flat`, or from zeros."""
    used, jacobians = 0, []

    def read(site: dict[str, Any]) -> Array | None:
        nonlocal used
        if site["type"] != "sample" or site["is_observed"]:
            return None
        if site["fn"].support.is_discrete:
            raise InputError(f"NUTS needs continuous sites, and '{site['name']}' is discrete. Sum it out of the model.")
        transform = biject_to(site["fn"].support)
        shape = transform.inverse_shape(site["fn"].shape(site["kwargs"]["sample_shape"]))
        size = math.prod(shape)
        u = jnp.zeros(shape) if flat is None else flat[used : used + size].reshape(shape)
        used += size
        value = transform(u)
        jacobians.append(jnp.sum(transform.log_abs_det_jacobian(u, value)))
        return value

    with numpyro.validation_enabled(False):
        with handlers.trace() as trace, handlers.substitute(substitute_fn=read):
            result = function()
        samples = [site for site in trace.values() if site["type"] == "sample"]
        terms = [jnp.sum(s["fn"].log_prob(s["value"]) * (1 if s["scale"] is None else s["scale"])) for s in samples]
    kept = [
        site for site in trace.values() if site["type"] in ("sample", "deterministic") and not site.get("is_observed")
    ]
    return Evaluation(result, sum(terms + jacobians, jnp.array(0.0)), {s["name"]: s["value"] for s in kept}, used)


def count_values(function: Callable[[], Any]) -> int:
    """The length of the flat vector, found without computing anything."""
    return jax.eval_shape(lambda: jnp.zeros(evaluate(function, None).size)).shape[0]
