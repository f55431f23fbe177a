"""Tables as CSV, Markdown and booktabs LaTeX. Users' names and labels stay text in each."""

import re
import unicodedata
from pathlib import Path
from typing import Any

import pandas as pd

from simstudy.analysis.reports.output import Output
from simstudy.analysis.reports.rounding import ABSENT, decimals, rounded
from simstudy.analysis.reports.tables import Table, View, build_table
from simstudy.analysis.results import Results
from simstudy.methods.display import printable

ROWS_ON_A_PAGE = 40
_LATEX = {sign: f"\\{sign}" for sign in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\ensuremath{\sim}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "[": "{[}",  # after \\ or a rule, a bracket or a star would be read as an option
    "*": "{*}",
    "-": "-{}",
    "−": r"\ensuremath{-}",
    "≤": r"\ensuremath{\leq}",
    "≥": r"\ensuremath{\geq}",
    "≈": r"\ensuremath{\approx}",
    "≠": r"\ensuremath{\neq}",
    "∞": r"\ensuremath{\infty}",
    "√": r"\ensuremath{\surd}",
}
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"


def write_tables(results: Results, folder: str | Path, view: View | None = None) -> list[Path]:
    """Write the readable table as Markdown and LaTeX, and the long table, of which it is a part, as CSV."""
    view = view or View()
    stem = "summary" if view.versus is None else "differences"
    names = [f"{stem}.{suffix}" for suffix in ("csv", "md", "tex")]
    output = Output(folder, names, study=results.folder)
    table, long_table = build_table(results, view), view.long_table(results, view.measures, view.targets)
    texts = to_csv(round_to_error(long_table)), to_markdown(table), to_latex(table)
    return list(map(output.write, names, texts, strict=True))


def round_to_error(long_table: pd.DataFrame) -> pd.DataFrame:
    """The table, rounded to one digit more than a printed table has, so that the Monte Carlo error keeps two."""
    places = [decimals(value, mcse) + 1 for value, mcse in zip(long_table["value"], long_table["mcse"], strict=True)]
    columns = long_table.columns.intersection(["value", "mcse", "lower", "upper"])
    return long_table.assign(**{name: list(map(rounded, long_table[name], places, strict=True)) for name in columns})


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Write a CSV file, replacing any that is there. It is for scripts: the commands write through `Output`."""
    path.write_bytes(to_csv(frame).encode())


def to_csv(frame: pd.DataFrame) -> str:
    """The frame as CSV. Text that a spreadsheet would take for a formula gets a leading apostrophe; numbers do not."""
    safe = frame.copy()
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        safe[name] = frame[name].map({text: _escape_formula(text) for text in frame[name].unique()})
    return safe.rename(columns=_escape_formula).to_csv(index=False)


def to_markdown(table: Table) -> str:
    def line(entries: list[str]) -> str:
        return f"| {' | '.join(entries)} |"

    header = [_markdown(f"{name} ({below})" if below else name) for name, below in table.header]
    alignment = [":--"] * table.keys + ["--:"] * (len(header) - table.keys + 1)
    lines = [f"**{_markdown(table.title)}**", "", line(["Condition", *header]), line(alignment)]
    for name, rows in table.sections.items():
        lines += [line([_markdown(text) for text in ("" if i else name, *row)]) for i, row in enumerate(rows)]
    notes = [f"\n*Note.* {_markdown(' '.join(table.legend))}", *(f"\n{_markdown(note)}" for note in table.notes)]
    return "\n".join([*lines, *notes]) + "\n"


def to_latex(table: Table) -> str:
    """The table as a LaTeX fragment to \\input. It needs booktabs, and longtable too if it is longer than a page."""
    count = len(table.header)
    columns = "l" * (table.keys - 1) + "r" * (count - table.keys + 1)
    head = [r"\toprule", *(" & ".join(map(_latex, row)) + r" \\" for row in zip(*table.header, strict=True))]
    body = []
    for name, rows in table.sections.items():
        body += [r"\midrule", rf"\multicolumn{{{count}}}{{l}}{{\emph{{{_latex(name)}}}}} \\*"]
        for row in rows:
            entries = [*map(_latex, row[: table.keys]), *map(_latex_number, row[table.keys :])]
            body.append(" & ".join(entries) + r" \\")
    caption = rf"\caption{{{_latex(table.title)}}}"
    words = _latex(" ".join(table.legend + table.notes))
    note = rf"\par\smallskip\noindent\parbox{{\linewidth}}{{\emph{{Note.}} {words}}}"
    small = r"\footnotesize\setlength{\tabcolsep}{4pt}"
    if len(body) - len(table.sections) > ROWS_ON_A_PAGE:
        start = [r"% \usepackage{booktabs,longtable}", rf"\begingroup{small}", rf"\begin{{longtable}}{{{columns}}}"]
        start += [caption + r" \\", *head, r"\endfirsthead", *head, r"\midrule", r"\endhead"]
        end = [r"\end{longtable}", note, r"\endgroup"]
    else:
        start = [r"% \usepackage{booktabs}", r"\begin{table}[htbp]", caption, rf"\centering{small}"]
        start += [rf"\begin{{tabular}}{{{columns}}}", *head]
        end = [r"\end{tabular}", note, r"\end{table}"]
    return "\n".join([*start, *body, r"\bottomrule", *end]) + "\n"


def _escape_formula(value: Any) -> Any:
    formula = isinstance(value, str) and re.match(r"[\t\r\n]|\s*[=+\-@＝＋－＠]", value)
    return f"'{value}" if formula else value


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|~&$#!])", r"\\\1", printable(text))


def _latex(text: str) -> str:
    return "".join(map(_latex_character, unicodedata.normalize("NFC", printable(text))))


def _latex_character(character: str) -> str:
    if character in _GREEK:
        name = unicodedata.name(character).split()[-1].lower().replace("lamda", "lambda")
        return rf"\ensuremath{{\{name.capitalize() if character.isupper() else name}}}"
    return _LATEX.get(character, character)


def _latex_number(text: str) -> str:
    return "--" if text == ABSENT else _latex(text.replace("-", "−"))
