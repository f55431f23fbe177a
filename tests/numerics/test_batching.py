"""The path that a GPU takes, run on the CPU against the one that fits a sample at a time."""

from functools import partial

import numpy as np
import pytest
from numpyro.infer.hmc import hmc

import simstudy
from simstudy.methods.bayesian.sampler.interleaving import stepwise
from simstudy.numerics.backend import batching, compiled, jax, jnp

STUDY = {
    "seed": 3,
    "replications": 3,
    "conditions": {"n": [150]},
    "population": {"use": "mimic", "items": 3, "loadings": 0.8, "predictors": 4},
    "methods": {"ml": {}, "lasso": {"criterion": ["bic", "cv"], "folds": 3}, "horseshoe": {}},
}


def together(function, arguments):
    return batching.run_together([partial(function, argument) for argument in arguments], lambda _: None)


@pytest.mark.long
def test_a_batched_study_agrees_with_an_unbatched_one(tmp_path):
    single, batched = (
        simstudy.run(STUDY, [f"executor.batch={size}"], out=tmp_path / str(size), jobs=1, progress=False)
        for size in (1, 4)
    )
    assert (batched.fits["status"] == "ok").all()
    assert batched.fits.groupby("method", observed=True)["seconds"].nunique().eq(1).all()  # they did run together
    gap, sampled = (batched.estimates["estimate"] - single.estimates["estimate"]).abs(), "method == 'horseshoe'"
    is_sampled = single.estimates.eval(sampled)
    assert gap[~is_sampled].max() < 1e-6
    # Rounding sends the chains apart, so the means differ by the Monte Carlo error of two runs.
    error = single.estimates["se"] * np.sqrt(2 / single.fits.query(sampled)["ess_bulk"].min())
    assert (gap / error)[is_sampled].max() < 4
    assert (batched.estimates["se"] / single.estimates["se"])[is_sampled].between(0.85, 1.15).all()


def test_single_leapfrog_steps_add_up_to_numpyros_transitions():
    start, transition = hmc(lambda z: (z**2 / jnp.array([1.0, 0.01, 9.0])).sum() / 2, algo="NUTS")
    first = start(jnp.ones(3), 20, rng_key=jax.random.key(1), trajectory_length=None)
    step, loops = stepwise(transition, first, depth=2)
    step, whole, state, expected, depths = jax.jit(step), jax.jit(transition), first, first, set()
    for _ in range(30):
        expected, rounds, moved = whole(expected), 0, False
        while not moved:
            (state, moved, loops), rounds = step(state, loops), rounds + 1
        assert rounds == expected.num_steps
        np.testing.assert_allclose(state.z, expected.z, rtol=1e-6)
        depths.add(rounds)
    assert len(depths) > 3


def test_a_batch_is_split_to_fit_the_memory(monkeypatch):
    lanes = []

    @compiled(static=0)
    def spread(x):
        lanes.append(jax.lax.axis_size(batching.AXIS))
        return jnp.full(1000, x)

    monkeypatch.setattr(batching, "free_bytes", lambda: 10 * 8000)
    values = [float(value) for value in range(18)]
    assert [result[-1] for result in together(spread, values)] == values
    assert lanes == [64, 16, 4]


def test_fits_of_a_batch_may_take_different_courses():
    double = compiled(static=0)(lambda x: 2 * x)

    def grow(size):
        x = np.ones(size)
        while x.sum() < 10:
            x = double(x)
        return x.tolist()

    assert together(grow, [1, 3, 1, 10]) == [[16.0], [4.0] * 3, [16.0], [1.0] * 10]


def test_a_failing_program_fails_only_its_callers():
    second = compiled(static=0)(lambda x: x.reshape(2)[1])

    def attempt(size):
        try:
            return second(np.arange(float(size)))
        except TypeError:
            return np.nan

    assert together(attempt, [2, 3, 2]) == pytest.approx([1, np.nan, 1], nan_ok=True)
