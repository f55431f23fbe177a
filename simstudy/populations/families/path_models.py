"""Families with many paths to select from: regression, MIMIC, growth curves and mediation."""

from itertools import combinations
from typing import Annotated, Any, Literal

import pydantic

from simstudy.errors import InputError
from simstudy.populations.families.base import (
    Family,
    ParameterValues,
    Size,
    Variances,
    WithPredictors,
    numbered,
    paths,
    statement,
)
from simstudy.schema import Natural, NonNegative, Real, Reals, schema
from simstudy.sem.syntax.statements import Entry


@schema
class Regression(WithPredictors):
    predictors: Size
    residual_variance: NonNegative | None

    def values(self, group: int) -> ParameterValues:
        return self.predictor_covariances() | self.regression("y") | self.variances("residual_variance", ["y"])

    def analysis(self) -> dict[str, Any]:
        return {"model": statement("y", "~", self.xs), "penalize": ["regressions"]}


@schema
class Mimic(WithPredictors):
    predictors: Size
    items: Size | None
    loadings: Reals
    residual_variance: Variances | None
    factor_variance: NonNegative | None

    @property
    def latent(self) -> list[str]:
        return ["f"]

    @property
    def ys(self) -> list[str]:
        if self.items is None and len(self.loadings) < 2:
            raise InputError("With one value of 'loadings', give the number of 'items' too.")
        return numbered("y", self.items or len(self.loadings))

    def values(self, group: int) -> ParameterValues:
        found = self.predictor_covariances() | self.regression("f") | self.variances("factor_variance", ["f"])
        found |= paths("f", "=~", self.ys, self.one_or_each("loadings", len(self.ys)))
        return found | self.variances("residual_variance", self.ys)

    def analysis(self) -> dict[str, Any]:
        return {"model": statement("f", "=~", self.ys) + statement("f", "~", self.xs), "penalize": ["regressions"]}


@schema
class Growth(WithPredictors):
    waves: Annotated[Size, pydantic.Field(ge=2)] | None
    times: Reals | None
    basis: Literal["linear", "latent"]
    slope_weights: Reals | None
    intercept_mean: Real
    slope_mean: Real
    intercept_variance: NonNegative | None
    slope_variance: NonNegative | None
    covariance: Real
    residual_variance: Variances | None

    @property
    def latent(self) -> list[str]:
        return ["i", "s"]

    @property
    def loadings(self) -> dict[str, float]:
        """Each wave's loading on the slope."""
        times = self.times or tuple(map(float, range(self.waves or 0)))
        if len(times) < 2 or times[0] == times[-1] or self.waves not in (None, len(times)):
            raise InputError("Give the number of 'waves', or 'times' with one for each wave. They cannot all be equal.")
        return dict(zip(numbered("y", len(times)), times, strict=True))

    def values(self, group: int) -> ParameterValues:
        ys = list(self.loadings)
        found = paths("i", "=~", ys, [1.0] * len(ys)) | paths("s", "=~", ys, self.loadings.values())
        found |= self.predictor_covariances() | self.regression("i")
        found |= self.regression("s", "weights" if self.slope_weights is None else "slope_weights")
        found |= {Entry("i", "~1", ""): self.intercept_mean, Entry("s", "~1", ""): self.slope_mean}
        found |= self.variances("intercept_variance", ["i"]) | self.variances("slope_variance", ["s"])
        return found | {Entry("i", "~~", "s"): self.covariance} | self.variances("residual_variance", ys)

    def analysis(self) -> dict[str, Any]:
        ys = list(self.loadings)
        free = ys[1:-1] if self.basis == "latent" else []
        slope = [y if y in free else f"{time!r}*{y}" for y, time in self.loadings.items()]
        model = (
            statement("i", "=~", [f"1*{y}" for y in ys])
            + statement("s", "=~", slope)
            + statement("i + s", "~", self.xs)
        )
        model += f"i + s ~ 1\ni ~~ s\n{' + '.join(ys)} ~ 0*1\n"
        return {"model": model, "penalize": ["regressions"] if self.predictors else []}


@schema
class Mediation(Family):
    mediators: Size
    a_weights: Reals
    b_weights: Reals
    nonzero: Natural | None
    direct: Real
    mediator_variance: Variances | None
    mediator_covariance: Real | None
    residual_variance: NonNegative | None

    def values(self, group: int) -> ParameterValues:
        ms = numbered("m", self.mediators)
        a, b = (self.sparse(key, self.nonzero, self.mediators) for key in ("a_weights", "b_weights"))
        found = {Entry(m, "~", "x"): weight for m, weight in zip(ms, a, strict=True)} | paths("y", "~", ms, b)
        found |= {Entry("y", "~", "x"): self.direct, Entry("x", "~~", "x"): 1.0}
        found |= {Entry(one, "~~", other): self.mediator_covariance or 0.0 for one, other in combinations(ms, 2)}
        return found | self.variances("mediator_variance", ms) | self.variances("residual_variance", ["y"])

    def analysis(self) -> dict[str, Any]:
        ms, numbers = numbered("m", self.mediators), range(1, self.mediators + 1)
        model = "".join(f"m{j} ~ a{j}*x\n" for j in numbers) + statement(
            "y", "~", ["c*x", *(f"b{j}*m{j}" for j in numbers)]
        )
        if self.mediator_covariance is not None:
            model += "".join(statement(m, "~~", ms[j:]) for j, m in enumerate(ms, start=1))
        model += "".join(f"indirect{j} := a{j}*b{j}\n" for j in numbers)
        return {"model": model, "penalize": ["m*~x", "y~m*"]}
