"""The posterior of a structural equation model, in likelihood-informed coordinates.

Every shrinkage prior is θ_j ~ N(0, s_j²) with random s_j. With the pilot's h_j and b_j, and a_j = 1/(1 + h_j s_j²),

    θ_j = a_j s_j² b_j + s_j √a_j z_j,        log-Jacobian: log s_j + ½ log a_j.

That is the usual θ_j = s_j z_j where the prior dominates, and centred on the data where they do. The other parameters
are u = centre + slopes·θ + root·w. The sampler moves [w, z, the prior's own values], and the change is exact.
Both θ and u are those at the pilot's scale of each factor, from which `factor_scales` carries them to the model's.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from simstudy.methods.bayesian.pilot import Coordinates
from simstudy.methods.bayesian.priors import Structure, Values, constrain
from simstudy.methods.bayesian.sampler import latent_sites
from simstudy.numerics import Array
from simstudy.numerics.backend import as_one_kernel, compiled, jax, jnp
from simstudy.sem.discrepancy.sampling import Completion


class Data(NamedTuple):
    """The arrays that the compiled posterior takes as arguments."""

    statistics: Any  # the likelihood's data
    n: Array
    values: Values
    coordinates: Coordinates
    prior: Any  # a traced ShrinkagePrior, or None
    units: Array  # (shrunk,): multiplies each prior SD s_j
    cases: Any = None  # these two are those of the `Evidence`
    first: Any = None


@dataclass(frozen=True)
class Posterior:
    """A `sampler.driver.Target`, whose draws are θ and the prior's `inclusion` site, if it has one."""

    structure: Structure

    def size(self, data: Data) -> int:
        return self.structure.size + latent_sites.count_values(lambda: self._scales(data))

    def potential(self, position: Array, data: Data) -> Array:
        """The negative log posterior at a position, N/2 · D(θ) less the log prior and the log-Jacobians."""
        theta, density, _ = self._transform(position, data)
        deviance = self.structure.deviance.value(theta, data.statistics)
        return data.n / 2 * deviance - density

    def draw(self, position: Array, data: Data) -> dict[str, Array]:
        theta, _, sites = self._transform(position, data)
        return {"theta": theta[: self.structure.layout.size]} | (
            {"inclusion": sites["inclusion"]} if "inclusion" in sites else {}
        )

    def _scales(self, data: Data) -> Array:
        count = len(self.structure.shrunk)
        return data.prior.scales(count, data.n) * data.units if count else jnp.ones(0)

    def _transform(self, position: Array, data: Data) -> tuple[Array, Array, dict[str, Array]]:
        """θ (coordinate,), the log prior with its Jacobians, and the prior's sites, at a position [w, z, own]."""
        informed = data.coordinates
        w, z, own = jnp.split(position, [self.structure.unshrunk, self.structure.size])
        scales, density, sites, _ = latent_sites.evaluate(lambda: self._scales(data), own)
        factors, noise = informed.factors, informed.root @ w
        if has_scales := len(factors.loading) > 0:
            # The factors' scales depend a little on the shrunk parameters, so s is divided by a guess that does not.
            guess = factors.carriers.powers[len(w) :] @ factors.logs(informed.mode + noise)[0]
            scales *= jnp.exp(-guess)
        root = 1 / jnp.sqrt(1 + informed.precision * scales**2)
        ratio = root * (root * scales * informed.score + z)  # θ / s
        shrunk = scales * ratio
        u = informed.centre + informed.slopes @ shrunk + noise
        if has_scales:
            u, shrunk, growth, jacobian = factors.apply(u, shrunk)
            ratio, density = ratio * jnp.exp(growth - guess), density + jacobian + (growth - guess).sum()
        theta, rest = constrain(self.structure, data.values, u, shrunk)
        return theta, density + rest + (log_jacobian(root) - ratio**2 / 2).sum(), sites


class AugmentedPosterior(Posterior):
    """A `sampler.driver.AugmentedTarget`, for an `Augmented` deviance."""

    def first_augmented(self, data: Data) -> Completion:
        return data.first

    def completed(self, data: Data, augmented: Completion) -> Data:
        return data._replace(statistics=augmented.statistics)

    def redraw(self, position: Array, data: Data, augmented: Completion, key: Array) -> tuple[Array, Completion]:
        """The working parameters' coordinates come first and move nothing else. They start each transition at 0."""
        deviance: Any = self.structure.deviance
        theta, count = as_one_kernel(lambda at: self._transform(at, data)[0])(position), deviance.working
        working = theta[self.structure.layout.size :] - data.coordinates.root[:count, :count] @ position[:count]
        return position.at[:count].set(0.0), deviance.redraw(theta, working, data.cases, augmented, key)

    def excess(self, position: Array, data: Data) -> Any:
        deviance: Any = self.structure.deviance
        return deviance.excess(self._transform(position, data)[0])


@compiled(static=1)
def position_for_shrunk(posterior: Posterior, data: Data, shrunk: Array) -> Array:
    """A position with w = z = 0, whose prior SDs are the likeliest for these `shrunk` values, to about 10%."""

    def misfit(own: Array) -> Array:
        scales, density, _, _ = latent_sites.evaluate(lambda: posterior._scales(data), own)
        return (jnp.log(scales) + (shrunk / scales) ** 2 / 2).sum() - density

    size = posterior.structure.size
    start = jnp.zeros(posterior.size(data) - size)
    own = jax.lax.fori_loop(0, 200, lambda _, own: own - 0.1 * jnp.sign(jax.grad(misfit)(own)), start)
    return jnp.concatenate([jnp.zeros(size), own])


def log_jacobian(root: Array) -> Array:
    """½ log a, from `root` = √a. The Jacobian's log s cancels against the normal density's −log s."""
    return jnp.log(root)
