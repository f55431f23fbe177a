"""What a reader must know before trusting a table: missing fits, failures, messages, and undefined true values."""

import pandas as pd

from simstudy.analysis.reports.causes import Cause, Causes, count_causes, flags
from simstudy.analysis.results import Results
from simstudy.errors import listing

FAILURES = {"not_converged": "did not converge", "unidentified": "not identified", "error": "raised an error"}
MAX_CAUSES = 10  # for each status
_MAX_METHODS = 30


def caveats(results: Results, admissible: bool = False, max_causes: int = MAX_CAUSES) -> list[str]:
    fits, found = results.fits, list(results.notes)
    if results.missing:
        planned = results.missing + len(fits)
        found.append(f"Incomplete: {results.missing:,} of the {planned:,} planned fits are not stored yet.")
    totals, causes = fits.groupby("method", observed=True).size(), count_causes(fits, results.design, max_causes)

    def counted(which: pd.Series) -> str:
        return _by_method(which.groupby(fits["method"], observed=True).sum(), totals)

    for status, words in FAILURES.items():
        if (failed := fits["status"] == status).any():
            found.append(f"Left out, {words}: {counted(failed)}.")
            found += _cause_lines("Cause", causes[status], totals, failed.sum()) if status in causes else []
    titles = {
        "inadmissible": f"{'Left out' if admissible else 'Kept'}, not admissible (such as a negative variance)",
        "at_edge": "Kept, λ chosen at the edge of its grid",
        "divergent": "Kept, with divergent draws",
    }
    found += [f"{titles[str(name)]}: {counted(which)}." for name, which in flags(fits).items() if which.any()]
    found += _cause_lines("Converged, with a message", causes["ok"], totals) if "ok" in causes else []
    unknown = results.estimates["parameter"][results.estimates["truth"].isna()].unique()
    if len(unknown):
        found.append(f"No true value in some or all conditions, and so not scored there: {listing(unknown, 8)}.")
    return found


def failures(results: Results) -> pd.DataFrame:
    """The number of failed fits for each condition, method and status."""
    failed = results.fits[results.fits["status"] != "ok"]
    groups = failed.groupby([*results.varying, "method", "status"], observed=True, dropna=False)
    return groups.size().reset_index(name="fits")


def _cause_lines(title: str, causes: Causes, totals: pd.Series, above: int | None = None) -> list[str]:
    """A line for each cause. If a cause holds for all the `above` failed fits, its line does not repeat the counts."""

    def line(cause: Cause) -> str:
        counts = cause.methods.set_index("method")["fits"]
        whose = "in each" if counts.sum() == above else f"({_by_method(counts, totals)})"
        return f"{title} {whose}{', such as' if cause.varies else ''}: {cause.methods['text'].iloc[0]}"

    rest = [f"Rarer messages of such fits, not shown: {causes.others:,}. The table of fits has them all."]
    return [*map(line, causes.frequent), *(rest if causes.others else [])]


def _by_method(counts: pd.Series, totals: pd.Series) -> str:
    parts = (f"{method} {count:,} of {totals[method]:,}" for method, count in counts.items() if count)
    return listing(parts, _MAX_METHODS)
