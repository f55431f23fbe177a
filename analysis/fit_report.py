"""The report of one data set: each method's estimates, its diagram and its checks, in one HTML file."""

from collections.abc import Mapping
from pathlib import Path

from simstudy.analysis import check_plots, posterior_plots
from simstudy.analysis.diagram import plot_diagram
from simstudy.analysis.figures.colours import method_styles
from simstudy.analysis.fit_plots import plot_estimates, plot_path
from simstudy.analysis.reports.output import Output
from simstudy.analysis.reports.page import Page, page_files
from simstudy.errors import InputError, listing
from simstudy.methods.base import Fit
from simstudy.methods.display import comparison_html, summary_html

CASE_CHECKS = 2  # the number of methods whose cases are drawn: these figures differ little between methods
_DIAGRAM = (
    "Path diagram, with estimates on the arrows and variances or residual variances under the names. A dashed path is "
    "fixed, a pale one is penalized and within ±0.1 on the standardized scale, and one that is exactly 0 is left out."
)
_PATH = "Estimates along the path. A dashed vertical line marks the value reported; a gap is a fit that failed."
_POSTERIOR = {
    "priors": ("Prior densities (lines) and posteriors (shaded).", posterior_plots.plot_priors),
    "violins": ("Posteriors, with their medians and central 95%.", posterior_plots.plot_violins),
    "pairs": (
        "Pairs of draws. A thin ridge or a second cloud suggests weak identification.",
        posterior_plots.plot_pairs,
    ),
}
_CASES = {
    "predictions": (
        "The data (points) and their expected values, with 90% bands for the expected value (dark) and for a new "
        "measurement (pale). A factor score uses the case's own data, so these are not out-of-sample predictions.",
        check_plots.plot_predictions,
    ),
    "observed": (
        "Observed against predicted values. A curve suggests a nonlinear relation.",
        check_plots.plot_observed,
    ),
    "qq": ("Q–Q plots of the residuals, which lie near the line if they are normal.", check_plots.plot_qq),
    "autocorrelation": (
        "Autocorrelation of the residuals, in the order of the cases used. It matters if that is time or place.",
        check_plots.plot_autocorrelation,
    ),
}


def report_files(methods: int) -> list[str]:
    """The names or globs of the files that a report of this many methods may write, known before any is fitted."""
    by_group = ("diagram", "residual-correlations", "scores", *_CASES)
    figures = ["path", *_POSTERIOR, "traces", *by_group, *(f"group[0-9]*-{name}" for name in by_group)]
    numbered = [f"{number}-{name}" for number in range(1, methods + 1) for name in figures]
    return page_files(["estimates", *numbered] if methods > 1 else numbered)


def write_fit_report(fits: Mapping[str, Fit], folder: str | Path) -> Path:
    """Write report.html and figures/ for fits of one data set, each under its label."""
    if not fits:
        raise InputError("A report needs at least one fit.")
    styles = method_styles(fits)
    checked = [label for label, fit in fits.items() if fit.status == "ok"][:CASE_CHECKS]
    page = Page(f"Fitted model: {listing(fits, 4)}", Output(folder, report_files(len(fits))))
    page.add("section", "Model")
    for text in dict.fromkeys(map(_model_text, fits.values())):
        page.add("code", text, title="Syntax", open=True)
    if len(fits) > 1:
        page.add("section", "Side by side")
        page.add("markup", comparison_html(fits), title="Estimates", open=True)
        page.figure("estimates", "Estimates, with each method's intervals where it has any.", plot_estimates, fits)
    for number, (label, fit) in enumerate(fits.items(), start=1):
        page.add("section", label)
        _method(page, fit, str(number), styles[label]["color"], label in checked, len(fits) == 1)
    return page.write()


def _model_text(fit: Fit) -> str:
    analysis = fit.model.analysis
    return analysis.model.strip() + (f"\n\n# Penalized: {', '.join(analysis.penalize)}" if analysis.penalize else "")


def _method(page: Page, fit: Fit, prefix: str, colour: str, with_cases: bool, alone: bool) -> None:
    """Add one method's section to the page. A fit that failed keeps its path and its traces, which show why."""
    if fit.status != "ok" or not fit.admissible:
        page.add("warnings", [fit.message or f"The fit's status is {fit.status}."])
    page.add("markup", summary_html(fit), title="Summary", open=alone or len(fit.parameters) <= 30)
    if fit.path is not None:
        page.figure(f"{prefix}-path", _PATH, plot_path, fit, colour=colour)
    if fit.draws is not None:
        for name, (caption, draw) in _POSTERIOR.items():
            page.figure(f"{prefix}-{name}", caption, draw, fit, colour=colour)
        caption = "Traces, with a colour for each chain. R-hat should be at most 1.01, and each ESS at least 400."
        page.figure(f"{prefix}-traces", caption, posterior_plots.plot_traces, fit)
    for number, group in enumerate(fit.model.groups if fit.status == "ok" else (), start=1):
        if group:
            page.add("heading", f"Group {group}")
        _group(page, fit, group, f"{prefix}-group{number}" if group else prefix, colour, with_cases)


def _group(page: Page, fit: Fit, group: str, prefix: str, colour: str, with_cases: bool) -> None:
    page.figure(f"{prefix}-diagram", _DIAGRAM, plot_diagram, fit, group, colour=colour)
    caption = "Sample minus fitted correlations. One beyond ±0.1 points to a relation that the model lacks."
    page.figure(f"{prefix}-residual-correlations", caption, check_plots.plot_residual_correlations, fit, group)
    if not with_cases:
        page.add("absent", f"Scores, predictions and residual plots are drawn for the first {CASE_CHECKS} methods.")
        return
    if fit.model.latent:
        caption = "Factor scores, with 90% intervals."
        page.figure(f"{prefix}-scores", caption, check_plots.plot_factor_scores, fit, group=group, colour=colour)
    for name, (caption, draw) in _CASES.items():
        page.figure(f"{prefix}-{name}", caption, draw, fit, group=group, colour=colour)
