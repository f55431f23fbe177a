"""The values of λ for a path, from the data."""

from typing import Any

import numpy as np

from simstudy.errors import InputError
from simstudy.methods.penalized.ml import maximize
from simstudy.methods.penalized.solver import Points, Problem, local_shape
from simstudy.sem.inference.identification import expected_hessian
from simstudy.sem.model.sample import Sample
from simstudy.sem.model.starts import start_values
from simstudy.sem.model.submodel import Submodel


def null_fit(sample: Sample) -> Points:
    """The fit in which all that is penalized is zero."""
    return maximize(sample, Submodel(~sample.model.penalized).tying(sample.model, True))


def lambda_grid(sample: Sample, problem: Problem, count: int) -> np.ndarray:
    """`count` values evenly spaced in log λ, from one that removes nearly everything to one that changes little.

    Terms whose λ is `fixed` do not count.
    """
    model, starts, null = sample.model, start_values(sample), null_fit(sample)
    anchored = model.is_anchored(~model.penalized) and null.converged
    hessian = expected_hessian(sample, null.theta if anchored else starts.theta)
    information = np.maximum(np.diag(hessian), 1e-2 / starts.units**2)
    gradient = null.gradient if anchored else 2 * information * starts.units
    chosen = (problem.weights > 0) & np.isfinite(problem.weights) & np.isnan(problem.fixed)
    units = problem.penalty_units
    # Each term has its gradient's size, its information, its weight, and the penalty's two derivatives at 0.
    terms = [
        np.array([np.abs(gradient) * units, information * units**2, problem.weights, *_at_zero(problem)])[:, chosen]
    ]
    if groups := problem.groups:
        is_member, own = groups.members > 0, np.isnan(groups.fixed) & (groups.weights > 0)
        sizes = np.linalg.norm(is_member * gradient * units, axis=1), is_member @ (information * units**2)
        terms = [terms[0][:, ~is_member[own].any(axis=0)[chosen]]]
        terms.append(np.array([*sizes, groups.weights, np.ones(len(own)), np.zeros(len(own))])[:, own])
    if fusion := problem.fusion:
        for members, weights, (unit,), fixed, *shape in zip(*fusion[:4], *_at_zero(fusion), strict=True):
            # A set splits when the gradient of some k members exceeds the k(G − k) pairs that hold them.
            members, k = (own := members[members < len(gradient)]), np.arange(1, len(own))
            pull = (np.abs(np.sort(gradient[members]).cumsum()[:-1]) / (k * k[::-1])).max() * unit[0]
            if np.isnan(fixed):
                noise = information[members].mean() * (unit[0] / len(k)) ** 2
                terms.append(np.array([[pull, noise, weights[0, 1], *(part[0, 1] for part in shape)]]).T)
    size, information, weights, slope, curvature = np.hstack(terms)
    slope, curvature = slope * problem.penalty_scale, curvature * problem.penalty_scale
    if not (((slope > 0) & (slope < np.inf)).all() or ((slope == 0) & (curvature > 0) & (curvature < np.inf)).all()):
        raise InputError("A penalty must rise from zero, with a finite slope or curvature there.")
    if not slope.any():
        # Ridge multiplies an estimate by about H / (H + λP″).
        ratio = information / (curvature * weights)
        return np.geomspace(100 * ratio.max(), ratio.min() * min(1e-3, 0.1 / sample.n), count)
    noise = np.sqrt(2 * information / sample.n)  # the gradient's standard error at a true zero
    top = (np.maximum(size, noise / 10) / weights / slope).max() * (1 + 1e-4)
    bottom = np.median(noise / weights / slope) / 10
    return np.geomspace(top, np.clip(bottom, top * 1e-6, top / 100), count)


def _at_zero(terms: Any) -> list[np.ndarray]:
    """P′ and P″ at 0 and λ = 1, for each of a Problem's or a Fusion's weights."""
    shape = terms.weights.shape
    return list(map(np.asarray, local_shape(terms.penalty, np.zeros(shape), np.ones(shape))[1:]))
