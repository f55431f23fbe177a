"""The first stage: each variable's ML regression on the predictors, by a probit model if it is ordered.

An ordered variable has the parameters (τ, β), and a continuous one (μ, log σ, β). Both are padded to one length, with β
last. A case enters every likelihood through two terms: the limits τ − βᵀx of its category, or z = (y − μ − βᵀx)/σ and
log σ.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

FAR = 30.0  # stands for an infinite limit
TINY = 1e-14  # the least probability of a case. Rounding leaves nothing of a smaller one
_STEPS = 50


class Cases(NamedTuple):
    """One group's cases. Its last rows may be half cases, each of which has one variable in an empty category."""

    x: np.ndarray  # (case, predictor), without the constant
    y: np.ndarray  # (variable, case): a category's position from 0, or a continuous value. 0 where it is missing
    seen: np.ndarray  # (variable, case)
    weights: np.ndarray  # (case,)
    thresholds: np.ndarray  # (variable,): their number, which is 0 for a continuous variable


class Margins(NamedTuple):
    parameters: np.ndarray  # (variable, parameter), NaN where a regression has no maximum
    terms: np.ndarray  # (variable, 2, case)
    design: np.ndarray  # (variable, 2, case, parameter): the terms' derivatives
    influence: np.ndarray  # (variable, case, parameter): what each case adds to the error of the parameters


def density(z: np.ndarray) -> np.ndarray:
    return np.exp(-0.5 * z * z) / np.sqrt(2 * np.pi)


def interval_probability(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """Φ(upper) − Φ(lower), from the nearer tail."""
    side = np.where(lower > 0, -1.0, 1.0)
    return np.maximum(side * (special.ndtr(side * upper) - special.ndtr(side * lower)), 1e-300)


def fit_margins(cases: Cases) -> Margins:
    """The regressions. As in lavaan, their information is the outer product of their scores."""
    (p, n), k, width = cases.y.shape, cases.x.shape[1], max(cases.thresholds.max(), 2)
    parameters, terms, design = np.zeros((p, width + k)), np.zeros((p, 2, n)), np.zeros((p, 2, n, width + k))
    slopes, ordered, weights = np.zeros((p, 2, n)), cases.thresholds > 0, cases.seen * cases.weights
    parameters[ordered], terms[ordered], design[ordered], slopes[ordered] = _probits(
        cases.x, cases.y[ordered].astype(int), weights[ordered], cases.thresholds[ordered], width
    )
    constant_and_x, place = np.column_stack([np.ones(n), cases.x]), np.r_[0, width : width + k]
    for j in np.flatnonzero(~ordered):
        root = np.sqrt(weights[j])
        parameters[j, place] = np.linalg.lstsq(root[:, None] * constant_and_x, root * cases.y[j])[0]
        residuals = (cases.y[j] - constant_and_x @ parameters[j, place]) * cases.seen[j]
        sd = np.sqrt(weights[j] @ residuals**2 / weights[j].sum())
        parameters[j, 1], terms[j, 0] = np.log(sd), residuals / sd
        design[j, 0][:, place], design[j, 0, :, 1], design[j, 1, :, 1] = -constant_and_x / sd, -terms[j, 0], 1
        slopes[j, 0], slopes[j, 1] = -terms[j, 0], -1
    scores = _along(design, slopes * cases.seen[:, None])
    return Margins(parameters, terms, design, scores @ _inverse(scores.mT @ (cases.weights[:, None] * scores)))


def _probits(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray, counts: np.ndarray, width: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The parameters, terms, design and the log-likelihood's slopes in the terms, by Newton's method.

    Without predictors the start is the maximum: τ = Φ⁻¹ of the cumulative shares.
    """
    place, is_used = y[:, None] + np.array([[-1], [0]]), np.arange(width) < counts[:, None]
    is_finite = (place >= 0) & (place < counts[:, None, None])
    design = np.empty((*place.shape, width + x.shape[1]))
    design[..., :width], design[..., width:] = np.eye(width + 2)[:, 1:-1][place + 1], -x
    design *= is_finite[..., None]
    shares = (weights[:, None] @ design[:, 1, :, :width])[:, 0].cumsum(axis=1) / weights.sum(axis=1, keepdims=True)
    parameters = np.pad(special.ndtri(np.where(is_used, shares, 0.5)), ((0, 0), (0, x.shape[1])))

    def measure(at: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        limits = np.where(is_finite, (design @ at[:, None, :, None])[..., 0], [[-FAR], [FAR]]).clip(-FAR, FAR)
        probability = interval_probability(limits[:, 0], limits[:, 1])
        return limits, density(limits) * [[-1], [1]] / probability[:, None], np.vecdot(weights, np.log(probability))

    limits, slopes, logl = measure(parameters)
    length, is_moving = np.ones((len(y), 1)), np.full(len(y), x.shape[1] > 0)
    for _ in range(_STEPS):
        if not is_moving.any():
            break
        scores = _along(design, slopes)
        information = scores.mT @ (weights[..., None] * scores)
        information += (design.mT @ ((weights[:, None] * limits * slopes)[..., None] * design)).sum(axis=1)
        step = (weights[:, None] @ scores @ _inverse(information))[:, 0]
        # The limits never settle if the predictors separate the categories.
        is_moving = ~(np.abs(design @ step[:, None, :, None]).max(axis=(1, 2, 3)) < 1e-5) | (logl > -1e-3)
        trial = (parameters + length * step, *measure(parameters + length * step))
        better = trial[-1] >= logl - 1e-9
        for kept, new in zip((parameters, limits, slopes, logl), trial, strict=True):
            kept[better] = new[better]
        length = np.where(better[:, None], 1.0, length / 2)
    return np.where(is_moving[:, None], np.nan, parameters), limits, design, slopes


def _along(design: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """The derivatives (variable, case, parameter) in the parameters, from those (variable, 2, case) in the terms."""
    return design[:, 0] * slopes[:, 0, :, None] + design[:, 1] * slopes[:, 1, :, None]


def _inverse(information: np.ndarray) -> np.ndarray:
    """The inverse of each matrix, taken with a unit diagonal. A padded parameter has no information, and gets 1."""
    scale = np.sqrt(np.abs(np.linalg.diagonal(information)))
    is_padding = scale == 0
    scale = (scale + is_padding)[..., None] * (scale + is_padding)[..., None, :]
    return np.linalg.inv(information / scale + (is_padding + 1e-14)[..., None] * np.eye(scale.shape[-1])) / scale
