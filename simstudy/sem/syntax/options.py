"""An analysis model as users state it: lavaan syntax, lavaan's options, and what is penalized."""

from typing import Annotated, Literal

import pydantic

from simstudy.schema import Count, Names, OneOrMany, Positive, schema

GROUP_COLUMN = "group"  # where a simulated sample, or a mapping of covariance matrices, has its groups

GroupEqual = Literal[
    "loadings",
    "intercepts",
    "thresholds",
    "means",
    "regressions",
    "residuals",
    "residual.covariances",
    "lv.variances",
    "lv.covariances",
]


@schema
class Analysis:
    """A model's text and its options. The data decide an option that is None, as docs/models.md describes."""

    model: str
    penalize: Names = ()
    std_lv: bool = False
    meanstructure: bool | None = None
    fixed_x: bool | None = None
    group: str | None = None
    group_equal: Annotated[tuple[GroupEqual, ...], OneOrMany] = ()
    group_partial: Names = ()
    missing: Literal["ml", "fiml", "pairwise", "listwise"] = "ml"
    estimator: Annotated[str, pydantic.StringConstraints(to_lower=True)] | None = None
    ordered: pydantic.StrictBool | Names = ()
    parameterization: Literal["delta", "theta"] = "delta"
    rotation: Literal["geomin", "quartimin", "varimax", "target"] = "geomin"
    rotation_starts: Annotated[Count, pydantic.Field(le=1000)] = 30
    rotation_target: Names = ()  # selectors of the loadings whose target is 0
    geomin_epsilon: Positive = 0.001
