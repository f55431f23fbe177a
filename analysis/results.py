"""The stored tables of a study, and the summaries that are computed from them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from simstudy.analysis.measures.design_effects import design_effects
from simstudy.analysis.measures.paired import differences
from simstudy.analysis.measures.replications import Replications, RowLookup
from simstudy.analysis.measures.roc import roc_curves
from simstudy.analysis.measures.summary import Choice, Request, summarize
from simstudy.analysis.measures.targets import USUAL_TARGETS
from simstudy.errors import InputError, suggest

_MAX_LEVELS = 50


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Results:
    """A study's stored tables: `fits` has a row for each fit, and `estimates` one for each of its free parameters.

    `estimates.fit` is the position of the row in `fits`. `missing` counts the planned fits that are not stored.
    """

    fits: pd.DataFrame
    estimates: pd.DataFrame
    factors: tuple[str, ...]
    design: Mapping[str, Any] = field(default_factory=dict)
    missing: int = 0
    notes: tuple[str, ...] = ()
    folder: Path | None = None

    def __repr__(self) -> str:
        missing = f", {self.missing:,} missing" if self.missing else ""
        return f"<Results of {self.name!r}: {len(self.fits):,} fits{missing}; methods {', '.join(self.methods)}>"

    @property
    def name(self) -> str:
        return str(self.design.get("name", "study"))

    @cached_property
    def methods(self) -> tuple[str, ...]:
        """The methods' labels, in the study's order."""
        stored = self.fits["method"].astype("category").cat.categories if len(self.fits) else ()
        return tuple(dict.fromkeys([*self.design.get("methods", ()), *stored]))

    @cached_property
    def varying(self) -> tuple[str, ...]:
        """The factors that have several levels, stored or only planned, or just `n` if none has."""
        planned = [condition["factors"] for condition in self.design.get("conditions", ())]
        return tuple(
            name
            for name in self.factors
            if self.fits[name].nunique(dropna=False) > 1 or any(c.get(name) != planned[0].get(name) for c in planned)
        ) or ("n",)

    def default_rule(self, method: str) -> str:
        """The selection rule that applies to a method when the user names none."""
        return self.design.get("methods", {}).get(method, {}).get("rule", "threshold")

    def nominal_level(self, method: str) -> float | None:
        """The level of a method's intervals, which is .95 unless it states one, or None if it follows a factor."""
        level = self.design.get("methods", {}).get(method, {}).get("settings", {}).get("level", 0.95)
        return level if isinstance(level, float) else None

    def split_by(self, *names: str) -> Results:
        """These results with each named drawn value, such as `drawn_size`, as a further factor."""
        for name in names:
            if name not in (drawn := self.design.get("drawn", ())):
                raise InputError(f"'{name}' is no drawn value of this study. {suggest(name, drawn)}")
            if (count := self.fits[name].nunique()) > _MAX_LEVELS:
                raise InputError(
                    f"'{name}' took {count:,} values, and a factor may have {_MAX_LEVELS}. Draw it from a list."
                )
        added = [name for name in dict.fromkeys(names) if name not in self.factors]
        columns = {name: self.fits[name].array.take(self.estimates["fit"].to_numpy()) for name in added}
        return replace(self, estimates=self.estimates.assign(**columns), factors=(*self.factors, *added))

    def conditions(self, common: bool = False, admissible: bool = False) -> Iterator[list[Replications]]:
        """For each condition that has stored fits, a list of each method's replications."""
        if not len(self.fits):
            raise InputError("The study has no stored fits yet, so there is nothing to summarize.")
        return RowLookup(self).conditions(common, admissible)

    def summary(
        self,
        measures: Choice = None,
        targets: Choice = None,
        rules: Choice = None,
        *,
        common: bool = False,
        admissible: bool = False,
    ) -> pd.DataFrame:
        """A long table with the columns: the factors, `method`, `rule`, `target`, `measure`, `value`, `mcse`, `n_used`.

        By default it has every measure, for the named sets and each parameter, under each method's own rule.
        Measures use a method's converged fits. `admissible` also leaves out those with improper estimates, and
        `common` keeps only the samples on which every method's fit is used.
        """
        return summarize(self, Request.parse(measures, targets, rules), common, admissible)

    def differences(
        self,
        versus: str | None = None,
        measures: Choice = None,
        targets: Choice = None,
        rules: Choice = None,
        *,
        level: float = 0.95,
        common: bool = False,
        admissible: bool = False,
    ) -> pd.DataFrame:
        """A table of each method's measures minus those of `versus` (or of every pair), with t intervals.

        Each difference uses the samples on which both methods converged.
        """
        return differences(self, Request.parse(measures, targets, rules), versus, level, common, admissible)

    def design_effects(
        self,
        measures: Choice = "rmse",
        targets: Choice = None,
        rules: Choice = None,
        *,
        order: int | None = None,
        common: bool = False,
        admissible: bool = False,
    ) -> pd.DataFrame:
        """A table of each factor's and interaction's `share` of the variance in a measure, with its `mcse`.

        The method is one of the factors. `share` is of the variance between the cells of the design, and `eta_squared`
        of that between single replications. `order` limits the number of factors in an interaction.
        """
        request = Request.parse(measures, targets or USUAL_TARGETS, rules)
        return design_effects(self, request, order, not targets, common, admissible)

    def roc(
        self, score: str = "threshold", target: str = "penalized", *, common: bool = False, admissible: bool = False
    ) -> pd.DataFrame:
        """A table of true and false positive rates, as the cutoff of the rule `score` moves over its whole range."""
        return roc_curves(self, score, target, common, admissible)
