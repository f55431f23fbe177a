"""What a reader must know before trusting a table: missing fits, failures, and undefined true values."""

import pandas as pd

from simstudy.analysis.results import Results
from simstudy.sem.validation import listing

FAILURES = {"not_converged": "did not converge", "unidentified": "not identified", "error": "raised an error"}


def caveats(results: Results, admissible: bool = False) -> list[str]:
    fits, found = results.fits, list(results.notes)
    if results.missing:
        planned = results.missing + len(fits)
        found.append(f"Incomplete: {results.missing:,} of the {planned:,} planned fits are not stored yet.")
    converged = fits["status"] == "ok"
    flags = fits.reindex(columns=["admissible", "at_edge", "divergences"]).astype(float)
    counted = {f"Left out, {words}": fits["status"] == status for status, words in FAILURES.items()}
    counted |= {
        f"{'Left out' if admissible else 'Kept'}, not admissible (such as a negative variance)": converged
        & (flags["admissible"] == 0),
        "Kept, λ chosen at the edge of its grid": converged & (flags["at_edge"] > 0),
        "Kept, with divergent draws": converged & (flags["divergences"] > 0),
    }
    found += [f"{words}: {_by_method(fits, which)}." for words, which in counted.items() if which.any()]
    if len(errors := fits.loc[fits["status"] == "error", "message"].astype(str)):
        found.append(f"The most frequent error: {errors.mode().iloc[0]}")
    unknown = results.estimates["parameter"][results.estimates["truth"].isna()].unique()
    if len(unknown):
        found.append(f"No true value in some or all conditions, and so not scored there: {listing(unknown, 8)}.")
    return found


def failures(results: Results) -> pd.DataFrame:
    """The number of failed fits for each condition, method and status, with the most frequent message."""
    failed = results.fits[results.fits["status"] != "ok"]
    groups = failed.groupby([*results.varying, "method", "status"], observed=True, dropna=False)["message"]
    messages = groups.apply(lambda texts: texts.astype(str).value_counts(dropna=False).index[0])
    return pd.DataFrame({"fits": groups.size(), "most frequent message": messages}).reset_index()


def _by_method(fits: pd.DataFrame, which: pd.Series) -> str:
    counts = which.groupby(fits["method"], observed=True).agg(["sum", "size"])
    return ", ".join(f"{method} {count:,} of {total:,}" for method, count, total in counts.itertuples() if count)
