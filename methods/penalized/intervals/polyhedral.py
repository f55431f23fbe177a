"""Intervals for the lasso's selected model that hold given the selection (Lee, Sun, Sun and Taylor, 2016).

Near θ̂ the discrepancy is a quadratic, whose linear term is normal. The selected model's estimate of one parameter moves
that term along a line, and the same parameters are selected on a stretch of the line. Given the selection, the estimate
is a normal that is truncated to that stretch. Lee and colleagues hold λ fixed. Here the criterion chooses λ again at
each point of the line, so the ends of the stretch are found by bisection.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from simstudy.methods.penalized.intervals.debiased import wald_limits
from simstudy.methods.penalized.ml import MaximumLikelihood, WaldFit
from simstudy.methods.penalized.quadratic import proximal_step
from simstudy.methods.penalized.tuning import Selection
from simstudy.numerics import Array
from simstudy.numerics.backend import compiled, jax, jnp
from simstudy.numerics.definiteness import scaled_inverse
from simstudy.sem.discrepancy import discrepancy_of
from simstudy.sem.inference.criteria import extended_bic
from simstudy.sem.inference.identification import expected_hessian

_NEAR, _FAR = 1e-4, 8.0  # in standard errors: the distances between which an end is sought. Beyond 8 it has no effect
_BISECTIONS = 9
_SLACK = 1.0  # in the criterion's unit
_RIVALS = 30.0  # a point of the path whose criterion is this far above the best is taken never to win


class _Lasso(NamedTuple):
    """½ xᵀHx − sᵀx + λ Σ w|x| in the penalized coordinates, with the others profiled out and a unit diagonal."""

    hessian: Array
    linear: Array  # s
    weights: Array
    start: Array  # the observed solution
    lambdas: Array  # the rivals come first
    multiple: Array  # of the quadratic, in the criterion
    costs: Array  # (size,): the criterion's term for the number of non-zeros


def polyhedral(fit: Any, selection: Selection, unpenalized: MaximumLikelihood) -> dict[str, np.ndarray]:
    """The limits of each selected parameter. One that is not penalized gets the selected model's Wald limits."""
    sample, model, path, point = fit.sample, fit.model, fit.solved, selection.point
    theta, selected = path.points.theta[point], path.submodel(point)
    refit, basis = unpenalized.fit_subset(sample, selected, theta), selected.basis
    if not isinstance(refit, WaldFit) or refit.theta is None or refit.covariance is None:
        fit.status = "not_converged"
        fit.note("The selected model has no unpenalized fit, on which its intervals could rest.")
        return {}
    discrepancy, expected = discrepancy_of(model), expected_hessian(sample, theta)
    hessian = discrepancy.information(sample, theta, expected)
    inverse = basis @ scaled_inverse(basis.T @ hessian @ basis) @ basis.T
    if unpenalized.se == "robust":
        spread = 4 * discrepancy.score_products(sample, theta) / sample.n
    else:
        spread = 4 * discrepancy.score_covariance(sample, theta, hessian) / sample.n
    centre, covariance = refit.theta, refit.covariance
    limits, chosen = (
        wald_limits(fit, centre, covariance, np.zeros(len(theta), dtype=bool)),
        model.penalized & (theta != 0),
    )
    both = np.full((2, len(theta)), np.nan)
    if chosen.any():
        errors = np.sqrt(np.diag(covariance)[chosen])
        lasso, profile = _profiled(fit, selection, hessian)
        directions = np.zeros((2, *lasso.hessian.shape))
        directions[1, : len(errors)] = (
            profile @ spread @ inverse / np.sqrt(np.diag(inverse @ spread @ inverse) + 1e-300)
        ).T[chosen]
        directions[0] = -directions[1]
        rivals = int((lasso.lambdas >= 0).sum())
        below, above = np.asarray(_stretches(lasso, directions, len(errors), rivals))[:, : len(errors)]
        tails = (1 + np.array([[1], [-1]]) * fit.method.level) / 2
        both[:, chosen] = centre[chosen] + errors * _means_with(tails, -below, above)
    is_penalized = np.array([p.penalized for p in model.parameters])
    return {
        name: np.where(is_penalized, model.on_penalized_rows(own[model.penalized]), limits[name])
        for name, own in zip(("lower", "upper"), both, strict=True)
    }


def _profiled(fit: Any, selection: Selection, hessian: np.ndarray) -> tuple[_Lasso, np.ndarray]:
    """The lasso problem near the selected point, and the map from the full linear term to its own."""
    sample, path, point, penalized = fit.sample, fit.solved, selection.point, fit.model.penalized
    profile = np.eye(len(penalized))[penalized]
    profile[:, ~penalized] = -hessian[penalized][:, ~penalized] @ scaled_inverse(hessian[~penalized][:, ~penalized])
    scale = np.sqrt(np.maximum(np.diag(profile @ hessian @ profile.T), 1e-12 * np.diag(hessian)[penalized]))
    profile, problem, count = profile / scale[:, None], path.problem, int(penalized.sum())
    reduced, start = profile @ hessian @ profile.T + 1e-9 * np.eye(count), path.points.theta[point][penalized] * scale
    scores, criterion = fit.scores[fit.method.criterion], fit.method.criterion
    rivals = path.lambdas[selection.usable & (scores < scores[point] + _RIVALS)]
    costs = np.arange(count + 1) * (2.0 if criterion == "aic" else np.log(sample.n))
    logl = discrepancy_of(fit.model).log_likelihoods(sample, path.points.theta[[point] * 2], np.array([0.0, 1.0]))
    lasso = _Lasso(
        reduced,
        reduced @ start - profile @ path.points.gradient[point],
        (problem.weights * problem.penalty_scale / problem.penalty_units)[penalized] / scale,
        start,
        np.pad(rivals, (0, -len(rivals) % 64), constant_values=-1),
        2 * (logl[0] - logl[1]),
        extended_bic(costs, count, np.arange(count + 1), fit.method.ebic_gamma * (criterion == "ebic")),
    )
    return lasso, profile


@compiled(static=0)
def _stretches(lasso: _Lasso, directions: Array, count: Array, rivals: Array) -> Array:
    """How far s can move with the same selection, along the first `count` directions (side, parameter, coordinate)."""

    def lead(linear: Array) -> Array:
        """By how much the best λ with the observed signs beats the best with any others."""

        def next_lambda(index: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            x, best = state
            kinks = lasso.lambdas[index] * lasso.weights
            x += proximal_step(lasso.hessian, lasso.hessian @ x - linear, kinks, x, jnp.isfinite(kinks))
            score = lasso.multiple * x @ (lasso.hessian @ x / 2 - linear) + lasso.costs[(x != 0).sum()]
            return x, best.at[(jnp.sign(x) == jnp.sign(lasso.start)).all().astype(int)].min(score)

        other, same = jax.lax.fori_loop(0, rivals, next_lambda, (lasso.start, jnp.full(2, 1e300)))[1]
        return jnp.where(same < 1e300, other - same, -jnp.inf)

    # The quadratic may rank the observed selection a little below another, and the real criterion has not.
    observed = lead(lasso.linear)
    handicap = jnp.where(observed > 0, 0.0, observed - _SLACK)

    def next_end(index: Array, found: Array) -> Array:
        place = index % 2, index // 2

        def halved(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            inside, outside, steps = state
            trial = jnp.where(steps == 0, _FAR, jnp.sqrt(inside * outside))
            holds = lead(lasso.linear + trial * directions[place]) >= handicap
            return jnp.where(holds, trial, inside), jnp.where(holds, outside, trial), steps + 1

        inside, outside, _ = jax.lax.while_loop(
            lambda state: (state[0] < _FAR) & (state[2] <= _BISECTIONS), halved, (_NEAR, _FAR, 0)
        )
        return found.at[place].set(jnp.where(inside < _FAR, jnp.sqrt(inside * outside), jnp.inf))

    return jax.lax.fori_loop(0, 2 * count, next_end, jnp.zeros(directions.shape[:2]))


def _means_with(probabilities: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """The means μ at which N(μ, 1), truncated to (lower, upper), has these probabilities below 0.

    An outer limit that lies over 100 away is infinite: the data then say nothing on that side.
    """
    low, high = np.full((2, *np.broadcast_shapes(probabilities.shape, lower.shape)), [[[-100.0]], [[100.0]]])
    for _ in range(30):
        mean = (low + high) / 2
        below, above = _log_mass(lower - mean, -mean), _log_mass(-mean, upper - mean)
        is_low = special.expit(below - above) > probabilities
        low, high = np.where(is_low, mean, low), np.where(is_low, high, mean)
    return np.where((np.abs(mean) > 99.9) & (mean * (probabilities - 0.5) < 0), np.inf * mean, mean)


def _log_mass(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """log [Φ(upper) − Φ(lower)], from the nearer tail."""
    near, far = (special.log_ndtr(np.where(lower > 0, -a, b)) for a, b in ((lower, upper), (upper, lower)))
    return near + np.log(-np.expm1(far - near))
