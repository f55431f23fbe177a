"""A fit's open record of statistics: the values that a chunk accepts, and the column that each becomes when read."""

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from simstudy.methods.record import Statistic
from simstudy.study.store.chunks import DIAGNOSTICS


def storable_statistics(diagnostics: Mapping[str, Any]) -> dict[str, Statistic]:
    """Each statistic as a Python float, bool or str. Any other value raises an error that names the statistic."""
    return {storable_text(name): _storable(str(name), value) for name, value in diagnostics.items()}


def statistic_column(values: Sequence[Statistic | None]) -> np.ndarray | pd.api.extensions.ExtensionArray:
    """One statistic's values as a categorical if any is text, a nullable boolean if all are bools, or else floats.

    None and NaN are missing, and have no say in the type.
    """
    values = [None if isinstance(value, float) and math.isnan(value) else value for value in values]
    types = {type(value) for value in values if value is not None}
    if str in types:
        return pd.Categorical([None if value is None else str(value) for value in values])
    return pd.array(values, dtype="boolean") if types == {bool} else np.array(values, dtype=float)


def _storable(name: str, value: Any) -> Statistic:
    # NumPy's scalars, and NumPy's or JAX's arrays of shape ()
    if hasattr(value, "__array__") and (array := np.asarray(value)).ndim == 0 and array.dtype.kind in "biufU":
        value = array.item()
    if isinstance(value, str):
        if name in DIAGNOSTICS:
            raise TypeError(f"The statistic '{name}' must be a number, and not text.")
        return storable_text(value)
    if isinstance(value, bool) and name not in DIAGNOSTICS:
        return value
    if not isinstance(value, numbers.Real):
        raise TypeError(f"The statistic '{name}' must be one number, bool or text, and not {type(value).__name__}.")
    try:
        return float(value)
    except OverflowError, TypeError:
        raise ValueError(f"The statistic '{name}' is a number that no float can hold.") from None


def storable_text(text: object) -> str:
    """The text with a question mark for each lone surrogate, which Arrow could not load."""
    return str(text).encode(errors="replace").decode()
