"""The performance measures. Those of estimation follow Morris, White and Crowther (2019), table 6."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from simstudy.analysis.measures.jackknife import JackknifeEstimate, mean, median_terms, variance_terms
from simstudy.analysis.measures.replications import Replications
from simstudy.analysis.measures.selection import Selection, area_under_curve
from simstudy.analysis.measures.targets import WHOLE_MODEL, Targets


@dataclass(frozen=True)
class Measure:
    """A performance measure: its title, its description in `words`, and the function that computes it.

    `compute` takes Replications and Targets if `scope` is "parameters", a Selection if it is "selection", and
    Replications alone if it is "fit".
    """

    title: str
    words: str
    compute: Callable[..., JackknifeEstimate]
    scope: Literal["parameters", "selection", "fit"] = "parameters"
    target: str = "penalized"  # what a table shows unless it is told otherwise
    is_share: bool = False  # its error has the divisor n, so that one parameter's is √(p(1 − p)/n)
    ideal: float | None = None
    all_fits: bool = False  # it also counts the fits that failed
    better: Literal["lower", "higher"] | None = None  # for a measure that has no `ideal`


def _average(terms: Callable[[Replications], np.ndarray]) -> Callable[[Replications, Targets], JackknifeEstimate]:
    """The measure that averages `terms`, of shape (replication, parameter), over replications and each target."""
    return lambda replications, targets: mean(terms(replications), targets.totals)


def _root_average(terms: Callable[[Replications], np.ndarray]) -> Callable[[Replications, Targets], JackknifeEstimate]:
    return lambda replications, targets: mean(terms(replications), targets.totals).root()


def _relative_error(replications: Replications) -> np.ndarray:
    return replications.error / np.where(replications.truth == 0, np.nan, replications.truth)


def _width(replications: Replications) -> np.ndarray:
    widths = replications.zero_if_removed("upper") - replications.zero_if_removed("lower")
    return np.where(replications.is_for_selected_model & np.isnan(replications.interval_truth), np.nan, widths)


def _covers(replications: Replications) -> np.ndarray:
    """1 where the interval holds the truth, 0 where not, and NaN where either is undefined."""
    lower, upper = replications.zero_if_removed("lower"), replications.zero_if_removed("upper")
    undefined = np.isnan(lower) | np.isnan(upper) | np.isnan(truth := replications.interval_truth)
    return np.where(undefined, np.nan, (lower <= truth) & (truth <= upper))


def _covers_if_selected(replications: Replications) -> np.ndarray:
    return np.where(replications["estimate"] != 0, _covers(replications), np.nan)


def _mean_width(replications: Replications, targets: Targets) -> JackknifeEstimate:
    """The mean width, which is infinite if any interval is."""
    finite, widths = mean(_width(replications), targets.totals), _width(replications)
    return finite._replace(values=np.where(targets.totals(np.isinf(widths)).any(axis=0), np.inf, finite.values))


def _is_infinite(replications: Replications) -> np.ndarray:
    return np.where(np.isnan(widths := _width(replications)), np.nan, np.isinf(widths))


def _sampled(replications: Replications) -> np.ndarray:
    """The values whose spread is the sampling variance: the estimates or, where the truth varies, their errors."""
    return replications.error if replications.truth_varies else replications["estimate"]


def _se_ratio(replications: Replications, targets: Targets) -> JackknifeEstimate:
    """√mean(SE²) / SD(estimate), both from the fits that have an SE."""
    both = np.isfinite(replications["se"] + _sampled(replications))
    empirical = targets.mean_of(variance_terms, np.where(both, _sampled(replications), np.nan)).root()
    model = targets.mean_of(
        lambda squares: np.where(np.isfinite(squares).sum(axis=0) > 2, squares, np.nan),
        np.where(both, replications["se"] ** 2, np.nan),
    ).root()
    with np.errstate(invalid="ignore", divide="ignore"):
        return JackknifeEstimate(model.values / empirical.values, model.used & (empirical.value > 0))


def _of_used_fits(column: str) -> Callable[[Replications], JackknifeEstimate]:
    """The measure that averages a column of the table of fits over the fits that are used."""
    return lambda replications: mean(replications.fit_column(column)[replications.used, None])


def _rate(
    title: str, words: str, compute: Callable[[Selection], JackknifeEstimate], target: str, better: Any
) -> Measure:
    return Measure(title, words, compute, "selection", target, is_share=True, better=better)


def _of_fit(title: str, words: str, compute: Callable[[Replications], JackknifeEstimate], **flags: Any) -> Measure:
    return Measure(title, words, compute, "fit", WHOLE_MODEL, ideal=None, **flags)


DEFINITIONS = {
    "mean": Measure("Mean", "mean estimate", _average(lambda replications: replications["estimate"]), target="nonzero"),
    "bias": Measure(
        "Signed bias",
        "estimate − truth, which can cancel within a set",
        _average(lambda replications: replications.error),
        target="nonzero",
        ideal=0,
    ),
    "directed_bias": Measure(
        "Bias",
        "negative if shrunk toward 0",
        _average(lambda replications: replications.error * np.where(replications.truth < 0, -1, 1)),
        target="nonzero",
        ideal=0,
    ),
    "relative_bias": Measure(
        "Relative bias", "(estimate − truth) / truth", _average(_relative_error), target="nonzero", ideal=0
    ),
    "median_bias": Measure(
        "Median bias",
        "median of estimate − truth, which can cancel within a set",
        lambda replications, targets: targets.mean_of(median_terms, replications.error),
        target="nonzero",
        ideal=0,
    ),
    "mae": Measure(
        "MAE", "mean absolute error", _average(lambda replications: np.abs(replications.error)), better="lower"
    ),
    "rmse": Measure(
        "RMSE", "root mean squared error", _root_average(lambda replications: replications.error**2), better="lower"
    ),
    "empirical_se": Measure(
        "Empirical SE",
        "SD of the estimates",
        lambda replications, targets: targets.mean_of(variance_terms, _sampled(replications)).root(),
    ),
    "model_se": Measure("Model SE", "root mean square of the reported SEs", _root_average(lambda c: c["se"] ** 2)),
    "se_ratio": Measure("SE ratio", "model SE / empirical SE", _se_ratio, target="nonzero", ideal=1),
    "coverage": Measure(
        "Coverage", "share of intervals that hold the truth", _average(_covers), target="nonzero", is_share=True
    ),
    "selected_coverage": Measure(
        "Coverage if selected",
        "coverage among the estimates that are not 0",
        _average(_covers_if_selected),
        is_share=True,
    ),
    "width": Measure("Width", "mean width of the intervals", _mean_width, target="nonzero"),
    "infinite": Measure("Infinite", "share of the intervals that are infinite", _average(_is_infinite), is_share=True),
    "tpr": _rate("TPR", "share of real effects selected", Selection.true_positive_rate, "nonzero", "higher"),
    "fpr": _rate("FPR", "share of true zeros selected", Selection.false_positive_rate, "zero", "lower"),
    "fdr": Measure(
        "FDR", "share of the selected that are true zeros", Selection.false_discovery_rate, "selection", better="lower"
    ),
    "mcc": Measure(
        "MCC", "Matthews correlation of selection and truth", Selection.matthews, "selection", better="higher"
    ),
    "exact_recovery": _rate(
        "Exact", "share of fits that select just the real effects", Selection.exact_recovery, "penalized", "higher"
    ),
    "model_size": Measure("Size", "number of penalized parameters selected", Selection.model_size, "selection"),
    "auc": Measure("AUC", "chance that a real effect is ranked above a true zero", area_under_curve, better="higher"),
    "discrepancy": _of_fit(
        "Discrepancy",
        "ML discrepancy of the fitted from the population's moments",
        _of_used_fits("discrepancy"),
        better="lower",
    ),
    "congruence": _of_fit(
        "Congruence",
        "Tucker's coefficient of the estimated and true loadings",
        _of_used_fits("congruence"),
        better="higher",
    ),
    "prediction_error": _of_fit(
        "Prediction error", "mean squared error on new cases", _of_used_fits("prediction_error"), better="lower"
    ),
    "convergence": _of_fit(
        "Converged",
        "share of all fits",
        lambda replications: mean(replications.lookup.converged[replications.fits, None].astype(float)),
        is_share=True,
        all_fits=True,
    ),
    "admissibility": _of_fit(
        "Admissible", "share of the used fits with proper estimates", _of_used_fits("admissible"), is_share=True
    ),
    "seconds": _of_fit(
        "Seconds",
        "mean time of all fits",
        lambda replications: mean(replications.fit_column("seconds")[:, None]),
        all_fits=True,
    ),
}
STANDARDIZABLE = ("mean", "bias", "directed_bias", "relative_bias", "median_bias", "mae", "rmse", "empirical_se")
