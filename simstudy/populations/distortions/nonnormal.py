"""Data with a given skewness and kurtosis, by the method of Vale and Maurelli (1983).

Each variable is Fleishman's cubic −c + b z + c z² + d z³ of a standard normal z. The z are given the correlations
at which the cubics have the wanted ones.
"""

from functools import lru_cache

import numpy as np
from scipy import optimize

from simstudy.errors import InputError
from simstudy.numerics.definiteness import degenerate


@lru_cache(maxsize=256)
def fleishman(skewness: float, kurtosis: float) -> tuple[float, float, float]:
    """The b, c and d that give variance 1, this skewness and this excess kurtosis."""
    if skewness == kurtosis == 0:
        return 1.0, 0.0, 0.0

    def moment_errors(coefficients: np.ndarray) -> list[float]:
        b, c, d = coefficients
        fourth = b * d + c**2 * (1 + b**2 + 28 * b * d) + d**2 * (12 + 48 * b * d + 141 * c**2 + 225 * d**2)
        return [
            b**2 + 6 * b * d + 2 * c**2 + 15 * d**2 - 1,
            2 * c * (b**2 + 24 * b * d + 105 * d**2 + 2) - skewness,
            24 * fourth - kurtosis,
        ]

    solution = optimize.least_squares(moment_errors, [1.0, 0.0, 0.0], xtol=1e-15, ftol=1e-15, gtol=1e-15)
    if np.abs(solution.fun).max() < 1e-9:
        b, c, d = map(float, solution.x)
        return b, c, d
    raise InputError(
        f"A skewness of {skewness:g} with an excess kurtosis of {kurtosis:g} cannot be reached. "
        "The kurtosis must lie between about 1.6·skewness² − 1.15 and 100."
    )


def transform(z: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Fleishman's cubic of `z`, of shape (case, variable). `coefficients` holds b, c and d, in shape (variable, 3)."""
    b, c, d = coefficients.T
    return z * (b + z * (c + z * d)) - c


def intermediate_correlation(wanted: np.ndarray, coefficients: np.ndarray, names: tuple[str, ...]) -> np.ndarray:
    """The correlations ρ (p, p) of the normal variables at which their cubics have the `wanted` correlations r.

    Each pair solves ρ (b+3d)(b'+3d') + 2ρ² c c' + 6ρ³ d d' = r, by Newton's method from ρ = r.
    """
    b, c, d = coefficients.T
    first, second, third = np.outer(b + 3 * d, b + 3 * d), 2 * np.outer(c, c), 6 * np.outer(d, d)
    rho = wanted
    for _ in range(50):
        error = rho * (first + rho * (second + rho * third)) - wanted
        rho = np.clip(rho - error / np.maximum(first + rho * (2 * second + 3 * rho * third), 1e-6), -1, 1)
    if len(failed := np.argwhere(np.abs(error) > 1e-7)):
        one, other = failed[0]
        raise InputError(
            f"With this skewness and kurtosis, {names[one]} and {names[other]} "
            f"cannot reach their correlation of {wanted[one, other]:.3g}."
        )
    if len(degenerate(rho, 1e-10)):
        raise InputError("With this skewness and kurtosis, the population's correlations cannot be reached together.")
    return rho
