"""Give a finished fit's factors the order and signs of the true factors, which the data cannot identify."""

import numpy as np

from simstudy.methods.base import Fit
from simstudy.populations.contract import Truth
from simstudy.sem.model.starts import start_values
from simstudy.sem.model.symmetry import exchangeable_factors, nearest_symmetry


def align(fit: Fit, truth: Truth) -> Fit:
    """Reorder and reflect the fit's factors to lie nearest the truth, in place, and return the fit.

    This is the only way in which the truth touches an estimate.
    """
    model = fit.model
    if model.flips or exchangeable_factors(model):
        target = np.array([truth.values.get((p.name, p.group), np.nan) for p in model.map.parameters])
        estimates, units = fit.on_model_rows(fit.columns["estimate"]), start_values(fit.sample).row_units
        if not (symmetry := nearest_symmetry(model, estimates, target, units)).is_identity:
            fit.rearrange(symmetry)
    return fit
