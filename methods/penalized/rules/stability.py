"""Meinshausen and Bühlmann's stability selection: keep what enters early on most random halves of the cases."""

from typing import Annotated

import numpy as np
import pydantic

from simstudy.methods.penalized.ml import maximize
from simstudy.methods.penalized.path import Path
from simstudy.methods.penalized.tuning import Search, Selection, TuningRule, tuning_rule
from simstudy.schema import Count
from simstudy.sem.discrepancy import discrepancy_of
from simstudy.sem.inference.criteria import extended_bic, information_criteria
from simstudy.sem.model.submodel import Submodel


@tuning_rule("stability")
class Stability(TuningRule):
    """On each half, the path is followed for as long as at most `stability_size` parameters have entered."""

    selects_sets = True
    subsamples: Count = 100
    stability_threshold: Annotated[float, pydantic.Field(gt=0.5, le=1)] = 0.75
    stability_size: Count | None = None

    def select(self, criterion: str, search: Search) -> Selection:
        sample, rng = search.path.sample, np.random.default_rng(search.seed)
        sample.require_cases("Stability selection")
        size, chosen = self.stability_size or self._default_size(search.path), []
        for _ in range(self.subsamples):
            path = search.on(sample.subset([rng.permutation(count) < count // 2 for count in sample.counts]))
            entered = np.logical_or.accumulate((path.nonzero & sample.model.penalized)[path.points.converged])
            if len(entered):
                chosen.append(entered[entered.sum(axis=1) <= size].any(axis=0))
        if 2 * len(chosen) < self.subsamples:
            return Selection(failure=f"Only {len(chosen)} of {self.subsamples} half-samples could be fitted.")
        frequency, penalized = np.mean(chosen, axis=0), sample.model.penalized
        return Selection(
            coordinates=~penalized | (frequency >= self.stability_threshold),
            columns={"inclusion": sample.model.on_penalized_rows(frequency[penalized])},
            diagnostics={"subsamples": len(chosen)},
        )

    def _default_size(self, path: Path) -> int:
        """q = √((2·threshold − 1)K) of K parameters bounds the expected number of false selections by 1.

        But more than q real effects would crowd one another out. So q is at least the size of the path's best model by
        the extended BIC, with each model refitted without the penalty.
        """
        sample, penalized = path.sample, path.sample.model.penalized
        total, best = penalized.sum(), (np.inf, 0)
        _, distinct = np.unique(path.nonzero, axis=0, return_index=True)
        for i in distinct[path.points.converged[distinct]]:
            free = path.nonzero[i] & ~path.idle[i]
            size = int((free & penalized).sum())
            if 2 * size < sample.n and (point := maximize(sample, Submodel(free), path.points.theta[i])).converged:
                (logl,) = discrepancy_of(sample.model).log_likelihoods(sample, point.theta[None], point.misfit[None])
                bic = information_criteria(logl, free.sum(), sample.n)["bic"]
                best = min(best, (extended_bic(bic, total, size, 0.5), size))
        return max(1, int(np.sqrt((2 * self.stability_threshold - 1) * total)), best[1])
