"""The fits' messages, counted by cause.

Each sentence of a message is a cause, and sentences that differ only in numbers or in lists of parameters are the same
one. All text is handled by Arrow, since a million fits can have as many different messages.
"""

import re
from collections.abc import Mapping
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from simstudy.sem.syntax.typography import as_typed

MAX_MESSAGE = 4_000  # characters that are read
MAX_SENTENCE = 300  # characters that are shown
_TOGETHER = 3  # sentences on one line

# The sentences with which the built-in methods explain a flag. A summary counts those fits by the flag instead.
_FLAG_SENTENCES = {
    "inadmissible": r"Not admissible: the (?:variance|covariance matrix|thresholds) of ",
    "at_edge": r"The chosen λ .*grid",
    "divergent": r"[\d,]+ of [\d,]+ draws diverged",
}
# A word with a digit or a tilde is a number or a parameter. A group's name, after @, may hold spaces.
_VARYING = r"[^\s,]*[~|][^\s,]*@[^,.;:~|]*,|[^\s,]*[\d~](?:[^\s]*[^\s,.;:!?])?|-?\b(?:nan|inf)\b"


class Cause(NamedTuple):
    """One cause, with a row for each method: its number of `fits`, and the position and `text` of its `first` one."""

    methods: pd.DataFrame  # the columns are method, fits, first and text
    varies: bool  # whether the numbers or parameters in it may differ between fits


class Causes(NamedTuple):
    frequent: list[Cause]  # the most frequent first
    others: int  # how many more there are


def flags(fits: pd.DataFrame) -> pd.DataFrame:
    """Which of the converged fits are inadmissible, chose a λ at the edge of the grid, or have divergent draws."""
    stored, ok = fits.reindex(columns=["admissible", "at_edge", "divergences"]).astype(float), fits["status"] == "ok"
    raised = (stored["admissible"] == 0, stored["at_edge"] > 0, stored["divergences"] > 0)
    return pd.DataFrame({name: ok & flag for name, flag in zip(_FLAG_SENTENCES, raised, strict=True)})


def count_causes(fits: pd.DataFrame, design: Mapping[str, Any], limit: int) -> dict[str, Causes]:
    """For each status that has messages, its `limit` most frequent causes.

    Sentences that always come together, such as a problem and its remedy, are given together.
    """
    sentences = _sentences(fits, _variables(design))
    return {str(status): _most_frequent(own, limit) for status, own in sentences.groupby("status", observed=True)}


def _sentences(fits: pd.DataFrame, variables: list[str]) -> pd.DataFrame:
    """A row for each cause in each batch, which holds the fits with one method, status, flags and form of message."""
    messages = fits["message"].astype("category").cat
    texts = pc.utf8_slice_codeunits(
        pa.array(messages.categories.astype(str).tolist(), pa.large_string()), 0, MAX_MESSAGE
    )
    codes = messages.codes.to_numpy()
    forms = _masked(texts, variables).dictionary_encode().indices.to_numpy()
    keys = flags(fits).assign(status=fits["status"], method=fits["method"])
    rows = keys.assign(message=codes, position=np.arange(len(fits)))[codes >= 0]
    rows["form"] = forms[rows["message"]]
    batches = rows.groupby([*keys, "form"], observed=True, as_index=False).agg(
        fits=("position", "size"), first=("position", "min"), low=("message", "min"), high=("message", "max")
    )
    split = _split(texts.take(codes[batches["first"].to_numpy()]))
    words = pc.utf8_trim_whitespace(split.flatten())
    table = batches.take(pc.list_parent_indices(split).to_numpy()).reset_index(names="batch")
    table = table.assign(text=words.to_pandas(), cause=_masked(words, variables).to_pandas())
    wanted = table["text"] != ""
    for flag, pattern in _FLAG_SENTENCES.items():
        wanted &= ~(table[flag] & table["text"].str.match(pattern))
    return table[wanted].drop_duplicates(["batch", "cause"])


def _most_frequent(sentences: pd.DataFrame, limit: int) -> Causes:
    sentences = sentences.sort_values("first", kind="stable")
    counts = sentences.groupby("cause", sort=False)["fits"].sum().sort_values(ascending=False, kind="stable")
    leading = counts.index[: limit * _TOGETHER]
    by_cause = dict(iter(sentences[sentences["cause"].isin(leading)].groupby("cause")))
    companions: dict[bytes, list[pd.DataFrame]] = {}
    for cause in leading:
        companions.setdefault(by_cause[cause]["batch"].to_numpy().tobytes(), []).append(by_cause[cause])
    lines = [line for causes in companions.values() for line in batched(causes, _TOGETHER, strict=False)][:limit]
    return Causes(list(map(_joined, lines)), len(counts) - sum(map(len, lines)))


def _joined(causes: tuple[pd.DataFrame, ...]) -> Cause:
    """Several causes that the same fits have, joined into one line."""
    methods = causes[0].groupby("method", observed=True).agg(fits=("fits", "sum"), first=("first", "min"))
    words = [own.groupby("method", observed=True)["text"].first() for own in causes]
    methods["text"] = [" ".join(map(_shortened, line)) for line in zip(*words, strict=True)]
    varies = any(
        own["text"].nunique() > 1 or ((own["low"] != own["high"]) & (own["text"] != own["cause"])).any()
        for own in causes
    )
    return Cause(methods.reset_index(), varies)


def _split(messages: pa.Array) -> pa.Array:
    """A list of sentences for each message."""
    messages = pc.replace_substring_regex(messages, r"\s+", " ")
    messages = pc.replace_substring_regex(messages, r"([.!?]) ", "\\1\n")
    messages = pc.replace_substring_regex(messages, r"\b(e\.g|i\.e|cf|vs|et al)\.\n", r"\1. ")
    return pc.split_pattern(messages, "\n")


def _masked(texts: pa.Array, variables: list[str]) -> pa.Array:
    """The texts with # for each number, parameter or variable, and for each list of them."""
    texts = pc.replace_substring_regex(texts, _VARYING, "#")
    if variables:
        # Arrow's \b knows only ASCII letters. A match uses up the sign after it, so a list takes two passes.
        name = rf"(^|[^\pL\pN_])(?:{'|'.join(map(re.escape, variables))})($|[^\pL\pN_])"
        for _ in range(2):
            texts = pc.replace_substring_regex(texts, name, r"\1#\2")
    return pc.replace_substring_regex(texts, r"#(?:,? (?:and )?#(?: more)?)+", "#")


def _variables(design: Mapping[str, Any]) -> list[str]:
    """The names in the study's analysis models that could pass for words, because they have no digit."""
    blocks = [*design.get("conditions", ()), *design.get("methods", {}).values()]
    models = {str((block.get("analysis") or {}).get("model", "")) for block in blocks}
    code = re.sub("[#!].*", "", as_typed("\n".join(models)))
    return sorted({name for name in re.findall(r"\w[\w.]*", code) if not re.search(r"\d", name)}, reverse=True)


def _shortened(sentence: str) -> str:
    return sentence if len(sentence) <= MAX_SENTENCE else f"{sentence[:MAX_SENTENCE]} [...]"
