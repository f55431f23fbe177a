"""Rows of totals, means and other summaries stop the fit, since they are no cases."""

from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from simstudy.errors import InputError, listing
from simstudy.io.checks.summary_arithmetic import summaries
from simstudy.io.checks.summary_words import label_kind
from simstudy.io.conversion import describe_rows, is_number
from simstudy.io.declared import MISSING_WORDS
from simstudy.io.options import Reading

_ROWS_SHOWN = 12
_TEXTS = 5_000  # the distinct texts that are read as labels, at either end of a column


def check_labels(frame: pd.DataFrame, texts: Mapping[int, np.ndarray], reading: Reading) -> dict[int, str]:
    """Refuse rows that their labels show to be summaries. Return the labels that leave a doubt, by position."""
    labelled: dict[int, str] = {}
    certain: set[int] = set()
    for entries in (*_index_levels(frame), *texts.values()):
        counts = Counter(entry for entry in entries if isinstance(entry, str))
        distinct = list(counts)
        kinds = {text: kind for text in {*distinct[:_TEXTS], *distinct[-_TEXTS:]} if (kind := label_kind(text))}
        # A label that many rows share is a category, such as M for male.
        most = {"ambiguous": 3, "phrase": 3, "clear": max(1, len(entries) / 4)}
        kinds = {text: kind for text, kind in kinds.items() if counts[text] <= most[kind]}
        if kinds:
            own = {i: entry for i, entry in enumerate(entries) if isinstance(entry, str) and entry in kinds}
            certain |= _certain(entries, own, kinds, counts)
            labelled |= own
    _refuse(frame, {i: f"says '{labelled[i].strip()}'" for i in sorted(certain)}, reading)
    return labelled


def check_arithmetic(frame: pd.DataFrame, data: np.ndarray, labelled: Mapping[int, str], reading: Reading) -> None:
    """Refuse rows that hold statistics of other rows. `data` are the frame's columns for the model's variables."""
    found = {}
    for i, kind in summaries(data, labelled).items():
        says = f"says '{labelled[i].strip()}' and " if i in labelled else ""
        found[i] = f"{says}holds the {kind} of other rows"
    _refuse(frame, found, reading)


def _index_levels(frame: pd.DataFrame) -> Iterator[np.ndarray]:
    for level in range(frame.index.nlevels):
        if (labels := frame.index.get_level_values(level)).dtype.kind == "O":
            yield labels.to_numpy(dtype=object)


def _certain(entries: np.ndarray, labelled: Mapping[int, str], kinds: Mapping[str, str], counts: Counter) -> set[int]:
    """The rows that one column's labels show to be summaries without arithmetic, and the labelled rows next to them."""
    others = [entry for i, entry in enumerate(entries) if i not in labelled and str(entry).lower() not in MISSING_WORDS]
    numbered = 2 * len(others) > len(entries) and all(map(is_number, others))
    categories = 2 * len(set(map(str, others))) <= len(others)
    rows = np.array(list(labelled))
    certain = set()
    for run in np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1):
        at_an_end = run[0] == 0 or run[-1] == len(entries) - 1
        single = [i for i in run.tolist() if counts[labelled[i]] == 1]
        found = {kinds[labelled[i]] for i in (run.tolist() if numbered else single)}
        if numbered and (found - {"ambiguous"} or (at_an_end and single)):
            certain |= set(run.tolist())
        elif at_an_end and ("clear" in found or (categories and "phrase" in found)):
            certain |= set(single)
    return certain


def _refuse(frame: pd.DataFrame, found: Mapping[int, str], reading: Reading) -> None:
    """Raise an InputError that names the summary rows in `found`, unless all are declared in `real_rows`."""
    real = set(map(str, reading.real_rows))
    if not (rows := [i for i in found if str(frame.index[i]) not in real]):
        return
    first, *others = (describe_rows(frame, [i]) for i in rows)
    clauses = [f"{first[0].upper()}{first[1:]} of the data {found[rows[0]]}"]
    clauses += [f"{place} {found[i]}" for place, i in zip(others, rows[1:], strict=True)]
    raise InputError(
        f"{listing(clauses, _ROWS_SHOWN)}. A summary is no case, so remove each such row. "
        f"If these are cases after all, set real_rows=[{','.join(str(frame.index[i]) for i in rows[:_ROWS_SHOWN])}]."
    )
