"""From posterior draws to a fit: estimates, intervals, and the verdict on convergence."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
lazy import pandas as pd
lazy import xarray as xr
lazy from scipy.ndimage import gaussian_filter1d

from simstudy.methods.base import Fit
from simstudy.methods.bayesian.sampler.diagnostics import Diagnostics, quantiles
from simstudy.methods.bayesian.sampler.driver import MAX_DIVERGENT, MAX_RHAT, MIN_ESS, Run, Sampling
from simstudy.methods.record import HDI_LEVELS
from simstudy.sem.model.symmetry import Symmetry


def summarize(values: np.ndarray, settings: Sampling) -> dict[str, np.ndarray]:
    """The columns of a Fit, from draws with shape (parameter, chain, draw)."""
    ordered = np.sort(values.reshape(len(values), -1))
    tail = (1 - settings.level) / 2
    lower, upper = quantiles(ordered, [tail, 1 - tail])
    if settings.interval == "hdi":
        lower, upper = highest_density(ordered, settings.level)
    hdi_level = np.zeros(len(values))
    for level in HDI_LEVELS:
        low, high = highest_density(ordered, level)
        hdi_level[(low > 0) | (high < 0)] = level
    estimate = point_estimates(ordered, settings)
    columns = {"estimate": estimate, "se": ordered.std(axis=1, ddof=1), "lower": lower, "upper": upper}
    return columns | {"p_positive": (ordered > 0).mean(axis=1), "hdi_level": hdi_level}


def point_estimates(rows: np.ndarray, settings: Sampling) -> np.ndarray:
    """The mean, median or mode of each row of draws (parameter, draw), with the shape (parameter,)."""
    if settings.estimate == "mode":
        return np.array([_mode(row) for row in np.sort(rows)])
    return np.median(rows, axis=1) if settings.estimate == "median" else rows.mean(axis=1)


def highest_density(ordered: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
    """The limits (parameter,) of the shortest interval that holds `level` of the sorted draws (parameter, draw)."""
    span, rows = min(int(level * ordered.shape[1]), ordered.shape[1] - 1), np.arange(len(ordered))
    first = np.argmin(ordered[:, span:] - ordered[:, : ordered.shape[1] - span], axis=1)
    return ordered[rows, first], ordered[rows, first + span]


def _mode(ordered: np.ndarray) -> float:
    """The peak of a Gaussian kernel estimate of sorted draws. Silverman's bandwidth uses the IQR, so a spike shows."""
    low, first, third, high = quantiles(ordered[None], [0.005, 0.25, 0.75, 0.995])[:, 0]
    bandwidth = 0.9 * min(ordered.std(), (third - first) / 1.34) * len(ordered) ** -0.2
    if not bandwidth > 0:
        return float(first)
    counts, edges = np.histogram(ordered, int(min(10 * (high - low) / bandwidth, 1e5)) + 1, (low, high))
    width = edges[1] - edges[0]
    return float(edges[gaussian_filter1d(counts.astype(float), bandwidth / width).argmax()] + width / 2)


@dataclass(repr=False, eq=False, kw_only=True)
class SampledFit(Fit):
    """A fit from NUTS, whose status says if the chains converged. `run.values` is (free parameter, chain, draw)."""

    run: Run

    def __post_init__(self) -> None:
        found, total = self.run.diagnostics, self.run.values[0].size
        rhat, bulk, tail = float(found.rhat.max()), float(found.ess_bulk.min()), float(found.ess_tail.min())
        self.diagnostics |= {"rhat": rhat, "ess_bulk": bulk, "ess_tail": tail, "draws": total}
        self.diagnostics |= {"divergences": self.run.divergences, "gradients": self.run.gradients}
        if not self.run.has_mixed:
            self.status = "not_converged"
            self.note(
                f"After {total:,} draws R-hat is {rhat:.3f} and the smallest ESS {min(bulk, tail):.0f}. "
                f"They must be at most {MAX_RHAT} and at least {MIN_ESS}."
            )
        if self.run.has_diverged:
            self.status = "not_converged"
            self.note(
                f"Even with smaller steps {self.run.divergences:,} of {total:,} draws diverged. "
                f"At most {MAX_DIVERGENT:.0%} may."
            )

    def rearrange(self, symmetry: Symmetry) -> None:
        super().rearrange(symmetry)
        source, signs = symmetry.on_parameters(self.model, [p for p in self.parameters if p.free])
        values = np.where(source >= 0, signs, np.nan)[:, None, None] * self.run.values[source]
        self.run = self.run._replace(values=values, diagnostics=Diagnostics(*(d[source] for d in self.run.diagnostics)))

    @cached_property
    def draws(self) -> Any:
        values = np.moveaxis(self.run.values, 0, -1)
        axes = {"chain": np.arange(len(values)), "draw": np.arange(values.shape[1]), "parameter": self._keys}
        return xr.DataArray(values, axes, tuple(axes), name="theta")

    @cached_property
    def convergence(self) -> pd.DataFrame:
        return pd.DataFrame({"parameter": self._keys, **self.run.diagnostics._asdict()})

    @property
    def _keys(self) -> list[str]:
        return [p.key for p in self.parameters if p.free]
