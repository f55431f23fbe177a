"""Priors with blocks, each of which has its own global scale, and with sets that share one local scale."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import numpyro
from numpyro import handlers

from simstudy.methods.structure import by_coordinate, shared_sets
from simstudy.numerics import Array
from simstudy.numerics.backend import jax, jnp
from simstudy.numerics.linalg import take
from simstudy.sem.model.compiled import Model


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Composite:
    """Stands in for a traced prior. Block b draws `counts[b]` scales, among which `places` has each parameter's."""

    priors: tuple[Any, ...]
    counts: tuple[int, ...] = field(metadata={"static": True})
    places: tuple[int, ...] = field(metadata={"static": True})

    def scales(self, count: int, n: Array) -> Array:
        scales, included = [], []
        for number, (prior, size) in enumerate(zip(self.priors, self.counts, strict=True)):
            with handlers.trace() as trace, handlers.scope(prefix=f"block {number}"):
                scales.append(jnp.broadcast_to(prior.scales(size, n), size))
            site = trace.get(f"block {number}/inclusion")
            included.append(site["value"] * 1.0 if site else np.full(size, np.nan))
        if not all(isinstance(part, np.ndarray) for part in included):
            numpyro.deterministic("inclusion", take(jnp.concatenate(included), np.array(self.places)))
        return take(jnp.concatenate(scales), np.array(self.places))


def compose(method: Any, priors: list[Any], model: Model) -> Any:
    """The method as compiled code takes it, given the `priors` of its blocks."""
    if len(priors) == 1 and not priors[0].by:
        return priors[0].traced()
    blocks, counts = np.where(model.penalized, by_coordinate(model, method.row_blocks(model)), -1), list[int]()
    places = np.zeros(len(blocks), dtype=int)
    for number, prior in enumerate(priors):
        own = blocks == number
        sets = shared_sets(model, own, prior.by) if prior.by else np.arange(own.sum())
        places[own] = sum(counts) + sets
        counts.append(int(sets.max()) + 1)
    return Composite(tuple(prior.traced() for prior in priors), tuple(counts), tuple(places[model.penalized].tolist()))
