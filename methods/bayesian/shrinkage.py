"""The built-in priors. Equation numbers are those of Jacobucci and Grimm (2018), where N takes a variance.

NumPyro's Normal takes an SD, which is what `scales` returns, and its Gamma a rate.
"""

import numpyro
import numpyro.distributions as dist

from simstudy.errors import InputError
from simstudy.methods.bayesian.method import ShrinkagePrior
from simstudy.methods.registry import register
from simstudy.numerics import Array
from simstudy.numerics.backend import jax, jnp
from simstudy.schema import OpenShare, Positive
from simstudy.sem.model.compiled import Model


def _each(name: str, distribution: dist.Distribution, count: int) -> Array:
    """A sample site of `count` independent values, one for each shrunk parameter."""
    return numpyro.sample(name, distribution.expand([count]))


@register("bayes")
class Bayes(ShrinkagePrior):
    formula = "weak priors on every parameter, and no shrinkage"

    def shrunk(self, model: Model) -> tuple[int, ...]:
        return ()


@register("bayes_ridge")
class BayesRidge(ShrinkagePrior):
    """A normal prior: equation 2 with a `variance`, and equations 3 and 4 without."""

    formula = "θ ~ N(0, v), with the variance v fixed, or v ~ Uniform(0, 1)"
    swept = "variance"
    variance: Positive | None = None

    def scales(self, count: int, n: Array) -> Array:
        return jnp.sqrt(numpyro.sample("tau", dist.Uniform(0.0, 1.0)) if self.variance is None else self.variance)

    def pilot_bounds(self) -> tuple[float, float]:
        return (0.0, 1.0) if self.variance is None else (self.variance, self.variance)


@register("bayes_lasso")
class BayesLasso(ShrinkagePrior):
    """A Laplace prior, as a normal whose variance is exponential. Without a `scale`, Park and Casella's hyperprior."""

    formula = "θ ~ Laplace(0, b), with the scale b fixed, or 1/b² ~ Gamma(shape, rate)"
    swept = "scale"
    scale: Positive | None = None
    shape: Positive = 1.0
    rate: Positive = 0.05

    def inactive_settings(self) -> dict[str, str]:
        return {} if self.scale is None else dict.fromkeys(("shape", "rate"), "a random scale, without 'scale'")

    def scales(self, count: int, n: Array) -> Array:
        b: Array = self.scale
        if b is None:
            b = 1 / jnp.sqrt(numpyro.sample("lambda_squared", dist.Gamma(self.shape, self.rate)))
        return b * jnp.sqrt(2 * _each("mixing", dist.Exponential(1.0), count))

    def pilot_bounds(self) -> tuple[float, float]:
        return 0.0, float("inf") if self.scale is None else 16 * self.scale**2


@register("balasso")
class BaLasso(ShrinkagePrior):
    """The Bayesian adaptive lasso of equations 5 to 8.

    Integrating γ_j² out of 6 and 8 leaves τ_j² ~ Lomax(α, 2β), a Pareto less its minimum.
    """

    formula = "θ ~ N(0, ψτ²), τ² ~ Gamma(1, γ²/2), 1/ψ ~ Gamma(α, β), γ² ~ Gamma(α, β), each for its own θ"
    alpha: Positive = 1.0
    beta: Positive = 0.05

    def scales(self, count: int, n: Array) -> Array:
        tau_squared = 2 * self.beta * (_each("pareto", dist.Pareto(1.0, self.alpha), count) - 1)
        psi_inverse = _each("gamma", dist.Gamma(self.alpha, 1.0), count) / self.beta
        return jnp.sqrt(tau_squared / psi_inverse)


@register("horseshoe")
class Horseshoe(ShrinkagePrior):
    """The horseshoe of equations 9 to 11, in which `global_scale` is 1."""

    formula = "θ ~ N(0, ρ²τ²), ρ ~ C⁺(0, 1) for each θ, τ ~ C⁺(0, global_scale)"
    swept = "global_scale"
    global_scale: Positive = 1.0

    def scales(self, count: int, n: Array) -> Array:
        return self.global_scale * numpyro.sample("tau", dist.HalfCauchy(1.0)) * self.local_scales(count)

    def local_scales(self, count: int) -> Array:
        """The local scales, with the shape (count,), that multiply τ."""
        return _each("rho", dist.HalfCauchy(1.0), count)


class _LogCauchyProduct(dist.Distribution):
    """u = log(ab) for two standard half-Cauchy variables. Convolving two densities sech(u)/π gives 2u / (π² sinh u)."""

    support = dist.constraints.real

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return jnp.log(dist.HalfCauchy(1.0).sample(key, (2, *sample_shape))).sum(axis=0)

    def log_prob(self, value: Array, intermediates: object = None) -> Array:
        size = jnp.maximum(jnp.abs(value), 1e-8)
        return jnp.log(4 / jnp.pi**2 * size / -jnp.expm1(-2 * size)) - size


@register("horseshoe_plus")
class HorseshoePlus(Horseshoe):
    """The horseshoe+ of equations 12 to 15.

    η_j is integrated out: ρ_j ~ C⁺(0, τη_j) is τ times two standard half-Cauchy variables.
    """

    formula = "θ ~ N(0, ρ²), ρ ~ C⁺(0, τη) and η ~ C⁺(0, 1) for each θ, τ ~ C⁺(0, global_scale)"

    def local_scales(self, count: int) -> Array:
        return jnp.exp(_each("log_rho", _LogCauchyProduct(), count))


@register("regularized_horseshoe")
class RegularizedHorseshoe(ShrinkagePrior):
    """The prior of Piironen and Vehtari (2017). By default a fifth of the parameters are expected to be non-zero."""

    formula = "θ ~ N(0, c²ρ²τ² / (c² + ρ²τ²)), ρ ~ C⁺(0, 1), τ ~ C⁺(0, p₀ / ((K − p₀)√N)), c² ~ InvGamma(ν/2, νs²/2)"
    expected_nonzero: Positive | None = None
    slab_scale: Positive = 2.0
    slab_df: Positive = 4.0

    def check_count(self, count: int) -> None:
        if (self.expected_nonzero or 0) >= count:
            raise InputError(f"expected_nonzero must be less than the number of penalized parameters, {count}.")

    def scales(self, count: int, n: Array) -> Array:
        expected = count / 5 if self.expected_nonzero is None else self.expected_nonzero
        tau = expected / (count - expected) / jnp.sqrt(n) * numpyro.sample("tau", dist.HalfCauchy(1.0))
        horseshoe = tau * _each("rho", dist.HalfCauchy(1.0), count)
        slab_precision = numpyro.sample("slab", dist.Gamma(self.slab_df / 2, self.slab_df / 2)) / self.slab_scale**2
        return horseshoe / jnp.sqrt(1 + slab_precision * horseshoe**2)


@register("spike_slab")
class SpikeSlab(ShrinkagePrior):
    """A continuous spike and slab. θ_j is included when ℓ_j > 0, which has prior probability π.

    Its SD moves from `spike_sd` to `slab_sd` as ℓ_j crosses zero, and does so smoothly, so that NUTS can follow.
    """

    formula = "θ ~ N(0, s²), log s = log spike + g log(slab/spike), g = logistic(4ℓ), ℓ ~ Logistic(logit π, 1)"
    spike_sd: Positive = 0.02
    slab_sd: Positive = 0.5
    probability: OpenShare | None = None  # π, which is Uniform(0, 1) unless it is given

    def check_count(self, count: int) -> None:
        if self.spike_sd >= self.slab_sd:
            raise InputError("spike_sd must be less than slab_sd.")

    def scales(self, count: int, n: Array) -> Array:
        if self.probability is None:
            log_odds = numpyro.sample("log_odds", dist.Logistic(0.0, 1.0))
        else:
            log_odds = jax.scipy.special.logit(self.probability)
        level = _each("level", dist.Logistic(log_odds, 1.0), count)
        numpyro.deterministic("inclusion", level > 0)
        return self.spike_sd * jnp.exp(jnp.log(self.slab_sd / self.spike_sd) * jax.nn.sigmoid(4 * level))
