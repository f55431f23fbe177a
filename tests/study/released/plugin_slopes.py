import numpy as np


def least_squares(covariance):
    return np.linalg.solve(covariance[:-1, :-1], covariance[:-1, -1])
