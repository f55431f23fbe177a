"""NumPyro's NUTS, compiled once for each target and run until the diagnostics pass."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple, Protocol, runtime_checkable

import numpy as np
import pydantic
from numpyro.infer.hmc import hmc
from numpyro.infer.util import ParamInfo

from simstudy.methods.bayesian.sampler.diagnostics import Diagnostics, diagnose
from simstudy.methods.bayesian.sampler.interleaving import choose, stepwise
from simstudy.methods.bayesian.sampler.invariants import without_invariants
from simstudy.numerics import Array
from simstudy.numerics.backend import as_one_kernel, batching, compiled, jax, jnp
from simstudy.schema import OpenShare, schema

MAX_RHAT = 1.01
MIN_ESS = 400
MAX_DIVERGENT = 0.01
_TOLERATED = 0.001  # the share of divergent draws beyond which smaller steps are tried
_SLOWDOWNS = 3
_BLOCK = 500  # the draws that one compiled call can record


@schema
class Sampling:
    """The settings of every Bayesian method. Counts of draws are for each chain."""

    chains: Annotated[int, pydantic.Field(ge=2, le=64)] = 4
    warmup: Annotated[int, pydantic.Field(ge=50, le=100_000)] = 200
    draws: Annotated[int, pydantic.Field(ge=20, le=100_000)] = 1000
    max_draws: Annotated[int, pydantic.Field(ge=20, le=1_000_000)] = 16_000
    target_accept: OpenShare = 0.8
    estimate: Literal["mean", "median", "mode"] = "mean"
    interval: Literal["equal_tailed", "hdi"] = "equal_tailed"
    level: OpenShare = 0.95


class Target(Protocol):
    """A hashable description of a posterior. Everything that changes between fits is in `data`."""

    def size(self, data: Any) -> int: ...

    def potential(self, position: Array, data: Any) -> Array: ...

    def draw(self, position: Array, data: Any) -> dict[str, Array]: ...


@runtime_checkable
class AugmentedTarget(Target, Protocol):
    """A posterior that is simple once unobserved data, such as censored values, have been filled in.

    Each chain keeps its own augmented data, and draws them again before each transition.
    """

    def first_augmented(self, data: Any) -> Any:
        """Any possible augmented data, as a pytree of arrays."""

    def redraw(self, position: Array, data: Any, augmented: Any, key: Array) -> tuple[Array, Any]:
        """The position and new augmented data, by a step that leaves the posterior as it is."""

    def excess(self, position: Array, data: Any) -> Any:
        """0 inside the posterior's support. A transition that ends further out is rejected, which no wall could do
        without divergences. That is exact, because NUTS is reversible.
        """

    def completed(self, data: Any, augmented: Any) -> Any:
        """What `potential` and `draw` get in place of `data`."""


class Chain(NamedTuple):
    point: ParamInfo  # its potential energy is infinite until a point with a positive density is found
    step_size: Array
    inverse_mass: Array
    augmented: Any = None


class _Progress(NamedTuple):
    index: Array
    state: Any  # NumPyro's, and the augmented data
    loops: Any  # of a transition that is under way
    block: dict[str, Array]
    steps: Array


class Run(NamedTuple):
    draws: dict[str, np.ndarray]  # each with leading axes (chain, draw)
    values: np.ndarray  # what `watch` made of them
    diagnostics: Diagnostics
    divergences: int
    gradients: int

    @property
    def has_diverged(self) -> bool:
        """Whether so many draws diverged that a part of the posterior may be missing, whatever R-hat says."""
        return self.divergences > MAX_DIVERGENT * self.draws["diverging"].size

    @property
    def has_mixed(self) -> bool:
        found = self.diagnostics
        return bool((found.rhat <= MAX_RHAT).all() and (np.minimum(found.ess_bulk, found.ess_tail) >= MIN_ESS).all())


def run_nuts(
    target: Target,
    data: Any,
    settings: Sampling,
    seed: int,
    watch: Callable[[dict], np.ndarray],
    elsewhere: np.ndarray | None = None,
) -> Run:
    """Warm up, and then double the draws until R-hat and ESS pass or `max_draws` is reached.

    `watch` turns draws into the values to diagnose, with shape (parameter, chain, draw). When over 0.1% of the
    draws diverge, they are thrown away and the step size is halved, up to three times. If over 1% still diverge, more
    draws would not help. Chains start around the origin, and every second one near the position `elsewhere`,
    if there is one.
    """
    rng, axes = np.random.default_rng(seed), _parallel_axes()
    (size,) = _origin.eval_shape(target, data).shape
    gradients = 0

    def run(chains: Chain, warm: bool, count: int) -> tuple[Chain, dict[str, np.ndarray]]:
        nonlocal gradients
        seeds = rng.integers(2**62, size=settings.chains)
        result = _advance(target, settings.warmup, axes, data, settings.target_accept, chains, seeds, warm, count)
        chains, block, steps = jax.device_get(result)
        gradients += int(steps.sum())
        return chains, {name: array[:, :count] for name, array in block.items()}

    # The starts, which are halved once before the first step, are wider than the posterior.
    # R-hat can then reveal a second mode.
    shape = (settings.chains, size)
    starts = ParamInfo(rng.uniform(-4, 4, shape), np.full(settings.chains, np.inf), np.zeros(shape))
    if elsewhere is not None:
        starts.z[::2] = starts.z[::2] / 8 + 2 * elsewhere
    augmented = target.first_augmented(data) if isinstance(target, AugmentedTarget) else None
    augmented = jax.tree.map(lambda array: np.stack([array] * settings.chains), augmented)
    chains = Chain(starts, np.full(settings.chains, 0.3), np.ones(shape), augmented)
    chains = _pooled(run(chains, True, settings.warmup)[0])
    blocks, kept, wanted, slowdowns = [], 0, settings.draws, 0
    while True:
        while kept < wanted:
            chains, block = run(chains, False, min(_BLOCK, wanted - kept))
            blocks.append(block)
            kept += block["diverging"].shape[1]
        draws = {name: np.concatenate([block[name] for block in blocks], axis=1) for name in blocks[0]}
        if draws["diverging"].mean() > _TOLERATED and slowdowns < _SLOWDOWNS:
            chains = chains._replace(step_size=chains.step_size / 2)
            blocks, kept, wanted, slowdowns = [], 0, settings.draws, slowdowns + 1
            continue
        values = watch(draws)
        result = Run(draws, values, diagnose(values), int(draws["diverging"].sum()), gradients)
        if result.has_mixed or result.has_diverged or kept >= settings.max_draws:
            return result
        wanted = min(2 * kept, settings.max_draws)


def _parallel_axes() -> tuple[str, ...]:
    """A CPU core runs chains fastest one after another, and a GPU all at once."""
    if batching.in_batch():
        return batching.AXIS, "chain"
    return () if jax.default_backend() == "cpu" else ("chain",)


@partial(jax.jit, static_argnums=0)
def _origin(target: Target, data: Any) -> Array:
    """Only its shape is used. JAX remembers that, so the target is traced once."""
    return jnp.zeros(target.size(data))


def _pooled(chains: Chain) -> Chain:
    """A short warm-up tunes each chain noisily, so all go on with their median."""
    step_size, inverse_mass = (np.broadcast_to(np.median(a, axis=0), a.shape) for a in chains[1:3])
    return chains._replace(step_size=step_size, inverse_mass=inverse_mass)


@compiled(static=3, one_loop=True)
def _advance(
    target: Target,
    warmup: int,
    axes: tuple[str, ...],
    data: Any,
    accept: Array,
    chains: Chain,
    seeds: Array,
    warm: Array,
    count: Array,
) -> tuple[Chain, dict[str, Array], Array]:
    """`count` transitions of each chain, their draws and their leapfrog steps. Warm-up uses the same program."""
    is_augmented = isinstance(target, AugmentedTarget)
    model: Any = target

    def completed(augmented: Any) -> Any:
        return model.completed(data, augmented) if is_augmented else data

    # Each is jitted so that it is traced once, and so that `stepwise` takes no loop of its own for one of NUTS's.
    example = jax.tree.map(lambda array: array[0], (chains.augmented, chains.point.z))
    potential = jax.jit(without_invariants(lambda augmented, z: target.potential(z, completed(augmented)), *example))

    @jax.jit
    def redrawn(state: Any, augmented: Any) -> tuple[Any, Any]:
        """New augmented data change the energy at the chain's position. A start outside the support keeps its own."""
        key, rest = jax.random.split(state.rng_key)
        is_inside = jnp.isfinite(state.potential_energy)
        z, augmented = choose(is_inside, model.redraw(state.z, data, augmented, key), (state.z, augmented))
        energy, gradient = as_one_kernel(jax.value_and_grad(potential, 1))(augmented, z)
        energy, gradient = choose(is_inside, (energy, gradient), (state.potential_energy, state.z_grad))
        return state._replace(z=z, potential_energy=energy, z_grad=gradient, rng_key=rest), augmented

    @jax.jit
    @as_one_kernel
    def admitted(before: Array, after: Array) -> Array:
        excess = jax.lax.map(lambda z: jnp.asarray(model.excess(z, data)), jnp.stack([before, after]))
        return jnp.where(excess[1] > excess[0], before, after)

    def one_chain(arguments: tuple[Chain, Array]) -> tuple[Chain, dict[str, Array], Array]:
        chain, seed = arguments
        start, transition = hmc(potential_fn_gen=lambda augmented: partial(potential, augmented), algo="NUTS")
        state = start(
            chain.point,
            warmup,
            step_size=chain.step_size,
            inverse_mass_matrix=chain.inverse_mass,
            target_accept_prob=accept,
            trajectory_length=None,
            model_args=(chain.augmented,),
            rng_key=jax.random.key(seed, impl="philox4x32"),  # the default, Threefry, adds a fifth to a step
        )

        def record(both: tuple[Any, Any]) -> dict[str, Array]:
            return target.draw(both[0].z, completed(both[1])) | {"diverging": both[0].diverging}

        def iterate(both: tuple[Any, Any]) -> tuple[Any, Any]:
            if not is_augmented:
                return transition(_toward_support(both[0]), model_args=(None,)), None
            state, augmented = redrawn(*both)
            state = _toward_support(state)
            # Redrawing calls libraries, so the transition is a kernel of its own.
            moved = (transition if axes else as_one_kernel(transition))(state, (augmented,))
            return moved._replace(z=admitted(state.z, moved.z)), augmented

        state = (state._replace(i=jnp.where(warm, 0, warmup)), chain.augmented)
        advance, loops = stepwise(iterate, state, depth=2 if axes else 0)

        def unfinished(carry: _Progress) -> Array:
            """One answer for all lanes, since a loop that ends lane by lane would copy the block in every round."""
            return (jax.lax.pmin(carry.index, axes) if axes else carry.index) < count

        def step(carry: _Progress) -> _Progress:
            state, moved, loops = advance(carry.state, carry.loops)
            if axes:
                state, moved = choose(carry.index < count, (state, moved), (carry.state, False))
            # The spare last row takes what is not kept.
            store = partial(jax.lax.dynamic_update_index_in_dim, index=jnp.minimum(carry.index, _BLOCK), axis=0)
            block = jax.tree.map(store, carry.block, record(state))
            return _Progress(carry.index + moved, state, loops, block, carry.steps + moved * state[0].num_steps)

        empty = jax.tree.map(lambda row: jnp.zeros((_BLOCK + 1, *row.shape), row.dtype), jax.eval_shape(record, state))
        final = jax.lax.while_loop(unfinished, step, _Progress(0, state, loops, empty, 0))
        state, augmented = final.state
        point = ParamInfo(state.z, state.potential_energy, state.z_grad)
        tuned = state.adapt_state
        return Chain(point, tuned.step_size, tuned.inverse_mass_matrix, augmented), final.block, final.steps

    if axes:
        return jax.vmap(one_chain, axis_name="chain")((chains, seeds))
    in_turn = partial(jax.lax.map, one_chain)
    return (in_turn if is_augmented else as_one_kernel(in_turn))((chains, seeds))


def _toward_support(state: Any) -> Any:
    """Halve the distance to the origin until a step finds a positive density.

    From an infinite energy NUTS accepts its first finite step. So a start needs no evaluation of its own, which would
    compile the gradient a second time.
    """
    return state._replace(z=jnp.where(jnp.isfinite(state.potential_energy), state.z, state.z / 2))
