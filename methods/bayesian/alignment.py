"""Give every posterior draw the same order and signs of its factors, before it is summarized or diagnosed."""

from typing import Any

import numpy as np
lazy from scipy.optimize import linear_sum_assignment

from simstudy.methods.bayesian.priors import Assignment
from simstudy.sem.model import signs
from simstudy.sem.model.sample import Sample
from simstudy.sem.model.starts import start_values
from simstudy.sem.model.symmetry import Exchangeable, exchangeable_factors


def align_draws(
    sample: Sample, assignment: Assignment, draws: dict[str, np.ndarray], reference: np.ndarray, labels: np.ndarray
) -> None:
    """Turn each draw toward the bulk of them, in place. The bulk's sign follows the rule of a frequentist fit's.

    Two factors change places only if that moves each coordinate to one with the same prior and the same `labels`.
    """
    model, units = sample.model, start_values(sample).units
    labels = labels.copy()
    for number, where in enumerate(assignment.priors.values(), start=1):
        labels[where] = -number
    sets = [alike for alike in exchangeable_factors(model) if _keeps_labels(sample, alike, labels)]
    for _ in range(2 if assignment.flips or sets else 0):
        reference = model.align(reference, assignment.flips) if assignment.flips else reference
        for alike in sets:
            _reorder(sample, alike, draws, reference)
        draws["theta"] = signs.align(draws["theta"], assignment.flips, reference / units**2)
        reference = draws["theta"].mean(axis=(0, 1))


def _sources(sample: Sample, alike: Exchangeable, order: Any) -> np.ndarray:
    """The coordinate whose value each coordinate takes when the factors are put in this order."""
    model = sample.model
    return np.abs(model.map.basis[alike.exchange(model, order).order[model.map.owners]]).argmax(axis=1)


def _keeps_labels(sample: Sample, alike: Exchangeable, labels: np.ndarray) -> bool:
    return bool((labels[_sources(sample, alike, np.roll(np.arange(len(alike.factors)), 1))] == labels).all())


def _reorder(sample: Sample, alike: Exchangeable, draws: dict[str, np.ndarray], reference: np.ndarray) -> None:
    model, units = sample.model, start_values(sample).row_units[alike.loadings]
    loadings, wanted = (
        model.linear_values(theta)[..., alike.loadings] / units for theta in (draws["theta"], reference)
    )
    agreements = np.abs(wanted @ loadings.mT)
    orders = np.array([[linear_sum_assignment(own, True)[1] for own in chain] for chain in agreements])
    for order in np.unique(orders.reshape(-1, len(wanted)), axis=0):
        chosen = (orders == order).all(axis=-1)
        draws["theta"][chosen] = alike.exchange(model, order).on_theta(model, draws["theta"][chosen])
        if "inclusion" in draws:
            place = (np.cumsum(model.penalized) - 1)[_sources(sample, alike, order)[model.penalized]]
            draws["inclusion"][chosen] = draws["inclusion"][chosen][:, place]
