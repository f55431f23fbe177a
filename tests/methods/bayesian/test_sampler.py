"""The sampler's seam: any log density, with a step that redraws augmented data."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
from scipy import stats

from simstudy.methods.bayesian.sampler.driver import Sampling, run_nuts
from simstudy.numerics.backend import batching, jax, jnp

LARGEST = 0.9


@dataclass(frozen=True)
class Probit:
    """Albert and Chib's model for a share: the signs of N(μ, 1) values are seen, and μ has a N(0, 1) prior, cut off."""

    def size(self, signs):
        return 1

    def first_augmented(self, signs):
        return signs

    def redraw(self, position, signs, latent, key):
        return position, position + signs * jax.random.truncated_normal(key, -signs * position, jnp.inf)

    def excess(self, position, signs):
        return jnp.maximum(position[0] - LARGEST, 0)

    def completed(self, signs, latent):
        return latent

    def potential(self, position, latent):
        return (((latent - position) ** 2).sum() + position @ position) / 2

    def draw(self, position, latent):
        return {"mean": position[0]}


def posterior(positives):
    signs = np.where(np.arange(20) < positives, 1.0, -1.0)
    return run_nuts(Probit(), signs, Sampling(), positives, lambda draws: draws["mean"][None])


@pytest.mark.parametrize("batched", [False, True])
def test_redrawing_augmented_data_gives_the_exact_posterior(batched):
    counts, grid = (5, 17), np.linspace(-4, LARGEST, 5001)
    jobs = [partial(posterior, count) for count in counts]
    runs = batching.run_together(jobs, lambda _: None) if batched else [job() for job in jobs]
    for count, run in zip(counts, runs, strict=True):
        density = stats.norm.pdf(grid) * stats.binom.pmf(count, 20, stats.norm.cdf(grid))
        mean = np.average(grid, weights=density)
        sd, error = np.sqrt(np.average((grid - mean) ** 2, weights=density)), 4 / np.sqrt(run.diagnostics.ess_bulk[0])
        assert run.has_mixed and not run.divergences
        assert run.values.mean() == pytest.approx(mean, abs=error * sd)
        assert run.values.std() == pytest.approx(sd, rel=error / np.sqrt(2))
