"""Families of measurement models: confirmatory and exploratory factor analysis, and measurement invariance."""

from itertools import combinations
from typing import Any

from simstudy.errors import InputError
from simstudy.populations.families.base import (
    Correlation,
    Family,
    ParameterValues,
    Size,
    Variances,
    numbered,
    paths,
    statement,
)
from simstudy.schema import Natural, Positive, Real, Reals, schema
from simstudy.sem.syntax.limits import MAX_VARIABLES, check_size
from simstudy.sem.syntax.options import GROUP_COLUMN
from simstudy.sem.syntax.statements import Entry


@schema
class Cfa(Family):
    factors: Size
    items: Size
    loadings: Reals
    residual_variance: Variances | None
    factor_correlation: Correlation
    cross_loadings: Natural | tuple[str, ...] | None
    cross_loading_size: Reals
    residual_covariances: Natural | tuple[str, ...] | None
    residual_covariance_size: Reals

    @property
    def latent(self) -> list[str]:
        return numbered("f", self.factors)

    @property
    def blocks(self) -> list[list[str]]:
        """Each factor's own items."""
        check_size(self.factors * (self.items + 1), MAX_VARIABLES, "variables")
        ys = numbered("y", self.factors * self.items)
        return [ys[start : start + self.items] for start in range(0, len(ys), self.items)]

    def values(self, group: int) -> ParameterValues:
        found: ParameterValues = {Entry(factor, "~~", factor): 1.0 for factor in self.latent}
        found |= {Entry(a, "~~", b): self.factor_correlation for a, b in combinations(self.latent, 2)}
        for factor, items in zip(self.latent, self.blocks, strict=True):
            found |= paths(factor, "=~", items, self.one_or_each("loadings", self.items))
            found |= self.variances("residual_variance", items)
        found |= self._extra("cross_loadings", "cross_loading_size", self._cross_loadings())
        return found | self._extra("residual_covariances", "residual_covariance_size", self._residual_covariances())

    def analysis(self) -> dict[str, Any]:
        model = "".join(statement(factor, "=~", items) for factor, items in zip(self.latent, self.blocks, strict=True))
        penalize = ["cross_loadings"] if self.cross_loadings is not None and self.factors > 1 else []
        penalize += ["residual_covariances"] if self.residual_covariances is not None else []
        return {"model": model, "std_lv": True, "penalize": penalize}

    def _cross_loadings(self) -> list[Entry]:
        """All possible cross-loadings, in the order of use: each factor's last item on the next factor, and so on."""
        blocks, count = self.blocks, self.factors
        return [
            Entry(f"f{(own + step) % count + 1}", "=~", blocks[own][item])
            for step in range(1, count)
            for item in reversed(range(self.items))
            for own in range(count)
        ]

    def _residual_covariances(self) -> list[Entry]:
        """All possible residual covariances, in the order of use.

        Pairs that share no item come first, and join two factors where there are two.
        """
        ys = [item for items in zip(*self.blocks, strict=True) for item in items]
        pairs = dict.fromkeys([*zip(ys[::2], ys[1::2], strict=False), *combinations(ys, 2)])
        return [Entry(a, "~~", b) for a, b in pairs]

    def _extra(self, key: str, size: str, possible: list[Entry]) -> ParameterValues:
        """The parameters that the setting `key` asks for, by number or by name, with the setting `size` as values."""
        wanted = getattr(self, key) or 0
        if isinstance(wanted, int):
            if wanted > len(possible):
                raise InputError(f"'{key}' is {wanted}, and this model has room for {len(possible)}.")
            chosen = possible[:wanted]
        else:
            by_name = {e.name: e for e in possible} | {f"{e.rhs}~~{e.lhs}": e for e in possible if e.op == "~~"}
            names = ["".join(name.split()) for name in wanted]
            if unknown := [name for name in names if name not in by_name]:
                raise InputError(f"'{unknown[0]}' is not one of the {key} that this model can have.")
            chosen = [by_name[name] for name in names]
        return dict(zip(chosen, self.one_or_each(size, len(chosen)), strict=True))


@schema
class Efa(Cfa):
    extracted: Size | None

    def analysis(self) -> dict[str, Any]:
        factors = " + ".join(f'efa("b")*{factor}' for factor in numbered("f", self.extracted or self.factors))
        model = statement(factors, "=~", [item for items in self.blocks for item in items])
        return {
            "model": model,
            "penalize": ["loadings"] + ["residual_covariances"] * (self.residual_covariances is not None),
        }


@schema
class Invariance(Family):
    items: Size
    loadings: Reals
    residual_variance: Variances | None
    loading_differences: Natural
    loading_difference_size: Reals
    intercept_differences: Natural
    intercept_difference_size: Reals
    mean_shift: Real
    variance_ratio: Positive
    anchor: bool

    @property
    def latent(self) -> list[str]:
        return ["f"]

    def values(self, group: int) -> ParameterValues:
        ys = numbered("y", self.items)
        if len(self.group_names()) < 2:
            raise InputError("The invariance family needs at least 2 groups.")
        if self.standardized:
            raise InputError("Standardizing each group would change what is invariant. Set residual_variance instead.")
        if max(self.loading_differences, self.intercept_differences) >= self.items:
            raise InputError(f"At most {self.items - 1} of {self.items} items can differ, since y1 never does.")
        found = paths("f", "=~", ys, self.one_or_each("loadings", self.items)) | self.variances("residual_variance", ys)
        found[Entry("f", "~~", "f")] = self.variance_ratio if group else 1.0
        if group:
            found[Entry("f", "~1", "")] = self.mean_shift
            for item, size in zip(
                ys[::-1], self.one_or_each("loading_difference_size", self.loading_differences), strict=False
            ):
                found[Entry("f", "=~", item)] += size
            sizes = self.one_or_each("intercept_difference_size", self.intercept_differences)
            found |= {Entry(item, "~1", ""): size for item, size in zip(ys[1:], sizes, strict=False)}
        return found

    def analysis(self) -> dict[str, Any]:
        ys = numbered("y", self.items)
        intercepts = [f"diff({item}~1)" for item in ys[1:]] if self.anchor else ["diff(intercepts)"]
        return {
            "model": statement("f", "=~", ys),
            "std_lv": not self.anchor,
            "group": GROUP_COLUMN,
            "group_equal": ["loadings", "intercepts"],
            "penalize": ["diff(loadings)", *intercepts],
        }
