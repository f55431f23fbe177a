"""The options for reading users' data, and the warning that says what was set aside."""

import warnings
from typing import Annotated, Literal

import pydantic

from simstudy.sem.validation import Count, OneOrMany, Real, schema


class DataWarning(UserWarning):
    """The fit went ahead, but something about the data should be checked."""


def warn(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=2)


@schema
class Reading:
    missing_values: Annotated[tuple[Real | str, ...], OneOrMany] = ()
    decimal: Literal["point", "comma"] | None = None
    encoding: str = "utf-8-sig"
    sheet: Annotated[str, pydantic.Field(coerce_numbers_to_str=True)] | None = None
    sample_nobs: Annotated[tuple[Count, ...], OneOrMany] | None = None  # given, the data are a covariance matrix
    sample_cov_rescale: bool = True
