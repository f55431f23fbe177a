"""Diagonally weighted least squares on polychoric correlations, which is lavaan's WLSMV."""

import numpy as np

from simstudy.sem.discrepancy.ordinal.least_squares import OrdinalLeastSquares


class DiagonallyWeighted(OrdinalLeastSquares):
    def weights(self, gamma: np.ndarray) -> np.ndarray:
        return 1 / np.diag(gamma)
