"""`simstudy status`: a study's progress, failures and time left."""

import time
from collections.abc import Mapping
from typing import Any

lazy import pandas as pd

from simstudy.cli.common import print_table, say
from simstudy.cli.report import Folder
from simstudy.errors import listing
lazy from simstudy.analysis.reports.causes import count_causes
lazy from simstudy.analysis.reports.caveats import MAX_CAUSES
lazy from simstudy.methods.display import number
lazy from simstudy.study.canonical import describe
lazy from simstudy.study.execution.progress import duration
lazy from simstudy.study.store.chunks import STATUSES
lazy from simstudy.study.store.folder import Store
lazy from simstudy.study.store.reading import Reader


def status(folder: Folder) -> None:
    """Show a study's progress, failures and time left."""
    reader = Reader(Store.existing(folder))
    cells, stored = _cells(reader), len(reader.fits)
    total = stored + reader.missing
    say(f"{reader.plan.manifests[0]['name']}: {stored:,} of {total:,} fits are stored ({100 * stored // total}%).\n")
    _print_methods(reader.fits, cells)
    _print_failures(reader.fits, reader.plan.design())
    say("\n".join(["", *reader.notes(), _time_left(reader, cells) if reader.missing else "The study is complete."]))


def _cells(reader: Reader) -> pd.DataFrame:
    """A row for each cell, with its fits `left` and mean `seconds` per fit. One with no fit takes its method's mean."""
    cells = pd.DataFrame.from_dict(reader.plan.cells, orient="index", columns=["condition", "method", "planned"])
    seen = reader.fits["seconds"].groupby(reader.cells.astype(str)).agg(["size", "mean"]).reindex(cells.index)
    cells["left"] = (cells["planned"] - seen["size"].fillna(0)).clip(lower=0).astype(int)
    cells["seconds"] = seen["mean"].fillna(seen["mean"].groupby(cells["method"]).transform("mean"))
    return cells


def _print_methods(fits: pd.DataFrame, cells: pd.DataFrame) -> None:
    rows = [["Method", "to do", *STATUSES, "seconds a fit"]]
    for label, own in fits.groupby("method", observed=False):
        counts, left = own["status"].value_counts(), cells.loc[cells["method"] == label, "left"].sum()
        rows.append([label, f"{left:,}", *(f"{counts[name]:,}" for name in STATUSES), number(own["seconds"].mean())])
    print_table(rows)


def _print_failures(fits: pd.DataFrame, design: Mapping[str, Any]) -> None:
    failed = fits[fits["status"] != "ok"]
    failed = failed.assign(message=failed["message"].astype(str).replace("", "There is no message."))
    keys = failed.columns[: list(failed.columns).index("method")]
    if by_status := count_causes(failed, design, MAX_CAUSES):
        say("\nFailures by cause, each with an example for `simstudy replay`:")
    for name, causes in by_status.items():
        for cause in causes.frequent:
            for method, count, first, text in cause.methods.itertuples(index=False):
                place = describe(failed.iloc[[first]][keys].to_dict("records")[0])
                say(f"  {count:,} × {method}, {name} ({place}): {text}")
        if causes.others:
            say(f"  {name} has {causes.others:,} rarer causes")


def _time_left(reader: Reader, cells: pd.DataFrame) -> str:
    if not reader.paths:
        return "No fit is stored yet, so the time left is unknown."
    waiting = cells[cells["left"] > 0]
    unknown = waiting.loc[waiting["seconds"].isna(), "method"].unique()
    aside = f", and an unknown time for {listing(unknown)}, of which no fit is stored" if len(unknown) else ""
    quiet = time.time() - max(path.stat().st_mtime for path in reader.paths)
    return (
        f"Time left on one core: about {duration((waiting['left'] * waiting['seconds']).sum())}{aside}. "
        f"Divide by the number of workers.\nThe last chunk was saved {duration(quiet)} ago."
    )
