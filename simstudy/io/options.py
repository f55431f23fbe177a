"""The options for reading users' data, and the warning that says what was set aside."""

import warnings
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import pydantic

from simstudy.schema import Count, Names, OneOrMany, Real, schema

EVERY_COLUMN = "*"


class DataWarning(UserWarning):
    """The fit went ahead, and a part of the data that it could not use was set aside."""


def warn(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=2)


def _by_column(values: Any) -> Any:
    return values if isinstance(values, Mapping) else {EVERY_COLUMN: values}


ValuesByColumn = Annotated[
    Mapping[str, Annotated[tuple[Real | str, ...], OneOrMany]], pydantic.BeforeValidator(_by_column)
]


@schema
class Reading:
    missing_values: ValuesByColumn = frozendict()
    real_values: ValuesByColumn = frozendict()
    categories: ValuesByColumn = frozendict()  # the labels of ordered answers, from the lowest to the highest
    real_rows: Annotated[tuple[int | str, ...], OneOrMany] = ()
    names: Names = ()  # given, the file has no row of column names
    decimal: Literal["point", "comma"] | None = None
    encoding: str = "utf-8-sig"
    sheet: Annotated[str, pydantic.Field(coerce_numbers_to_str=True)] | None = None
    sample_nobs: Annotated[tuple[Count, ...], OneOrMany] | None = None  # given, the data are a covariance matrix
    sample_cov_rescale: bool = True
    unit_variances: bool = False  # whether a correlation matrix may be fitted as a covariance matrix
