"""The statistics that a study stores for each fit: of its fit to the sample, to the population, and users' own."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property

import numpy as np

from simstudy.methods.base import Fit
from simstudy.methods.record import SELECTED_MODEL, Statistic
from simstudy.populations import accuracy
from simstudy.populations.accuracy import PopulationMoments
from simstudy.populations.contract import Truth
from simstudy.sem.model.compiled import Model
from simstudy.sem.model.sample import Sample
from simstudy.study.canonical import level_label
from simstudy.study.spec.own_statistics import OwnStatistic
from simstudy.study.spec.scenarios import Scenario
from simstudy.study.store.chunks import ParameterRows
from simstudy.study.store.statistics import storable_statistics
lazy from simstudy.methods.penalized.ml import maximize
lazy from simstudy.sem.inference.indices import stored_measures
lazy from simstudy.sem.model.submodel import Submodel


class Scorer:
    """Scores the fits of one analysis model against one population."""

    def __init__(self, model: Model, scenario: Scenario, truth: Truth) -> None:
        self.model, self.scenario, self.truth = model, scenario, truth
        self.drawn = storable_statistics(
            {
                name: value if isinstance(value, int | float) else level_label(value)
                for name, value in scenario.drawn.items()
            }
        )
        self._true_columns: dict[ParameterRows, dict[str, np.ndarray]] = {}
        self._selected: dict[bytes, np.ndarray] = {}
        self._new_cases: dict[int, PopulationMoments | None] = {}

    def true_columns(self, rows: ParameterRows) -> dict[str, np.ndarray]:
        if rows not in self._true_columns:
            self._true_columns[rows] = rows.truths(self.truth.values, self.truth.standardized)
        return self._true_columns[rows]

    def selected_truth(self, fit: Fit) -> dict[str, np.ndarray]:
        """The selected model's fit to the population, if the intervals are for that. A removed parameter has none."""
        if fit.diagnostics.get("intervals") != SELECTED_MODEL or fit.status != "ok" or fit.theta is None:
            return {}
        selected = Submodel.at(self.model, fit.theta)
        if selected.key not in self._selected:
            point = maximize(self._population, selected, fit.theta)
            self._selected[selected.key] = self.model.values(point.theta) * (1 if point.converged else np.nan)
        is_removed = np.array([p.penalized for p in fit.parameters]) & (fit.columns["estimate"] == 0)
        return {"selected_truth": np.where(is_removed, np.nan, self._selected[selected.key])}

    @cached_property
    def _population(self) -> Sample:
        return self.scenario.population.as_sample(self.model, 200 * self.scenario.n)

    def statistics(self, fit: Fit, replication: int) -> dict[str, float]:
        """The fit indices, `discrepancy`, `prediction_error` and `congruence`, as far as the fit has them."""
        found: dict[str, float] = {}
        with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):  # as in a feedback loop without an equilibrium
            if self.model.latent:
                estimates = fit.on_model_rows(fit.columns["estimate"])[: len(self.model.rows)]
                estimates = np.where(np.isnan(estimates), self.model.fixed_values, estimates)
                found["congruence"] = accuracy.congruence(estimates, self._rows, self.truth.omitted, self.model)
            if (moments := fit.moments) is not None:
                if self._moments:
                    found["discrepancy"] = accuracy.discrepancy(
                        self._moments, self._moments.matched(moments, self.model)
                    )
                if population := self._moments or self._moments_of_new_cases(replication):
                    matched, means = population.matched(moments, self.model), fit.sample.means
                    found["prediction_error"] = accuracy.prediction_error(population, matched, self.model, means)
                if fitted := fit.fitted(moments):
                    found |= stored_measures(fitted)
        return found

    def own_statistics(self, fit: Fit, statistics: Iterable[OwnStatistic]) -> dict[str, Statistic]:
        """The values of users' statistics. One that fails is missing, and the fit's message says why."""
        found: dict[str, Statistic] = {}
        for statistic in statistics:
            try:
                if (value := statistic.function(fit, self._by_key)) is not None:
                    found |= storable_statistics({statistic.name: value})
            except Exception as error:
                fit.note(f"The statistic {statistic.name} is missing: {type(error).__name__}: {str(error)[:300]}")
        return found

    @cached_property
    def _moments(self) -> PopulationMoments | None:
        return self.scenario.population.moments_of(self.model)

    def _moments_of_new_cases(self, replication: int) -> PopulationMoments | None:
        """The moments of a second sample, for a population that does not know its own. It must lack no value."""
        if replication not in self._new_cases:
            self._new_cases[replication] = None
            with suppress(Exception):  # a fit is no worse for a test sample that cannot be used
                sample = self.scenario.draw(replication, " new cases")[0].as_sample(self.model)
                if sample.complete and not (sample.dropped or self.model.categories):
                    self._new_cases[replication] = PopulationMoments(
                        sample.counts / sample.n, sample.means, sample.covariances
                    )
        return self._new_cases[replication]

    @cached_property
    def _rows(self) -> np.ndarray:
        """The true value of each row of the model's table. A population that gives no marker has the model's."""
        rows = zip(self.model.map.parameters, self.model.fixed_values, strict=False)
        return np.array([self.truth.values.get((p.name, p.group), fixed) for p, fixed in rows])

    @cached_property
    def _by_key(self) -> frozendict[str, float]:
        values = self.truth.values.items()
        return frozendict((f"{name}@{group}" if group else name, value) for (name, group), value in values)
