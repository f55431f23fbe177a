"""A fit as text that reads like lavaan's summary, or as HTML, and several fits side by side."""

import math
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import TYPE_CHECKING, NamedTuple

from rich.cells import cell_len

from simstudy.methods.record import FULL_MODEL, SELECTED_MODEL
from simstudy.sem.syntax.selectors import Parameter

if TYPE_CHECKING:
    from simstudy.methods.base import Fit

SECTIONS = {
    "Latent variables": ("loading", "cross_loading"),
    "Regressions": ("regression",),
    "Covariances": ("covariance", "residual_covariance"),
    "Intercepts": ("intercept",),
    "Thresholds": ("threshold",),
    "Variances": ("variance",),
    "Scale factors": ("scale",),
    "Differences": ("difference",),
    "Defined parameters": ("defined",),
}
# The title and format of each measure that is shown before the fit indices, and of each that is shown after them.
_LEADING = {
    "lambda": ("Chosen λ", ".4g"),
    **{f"lambda_{number}": (f"Chosen λ of block {number}", ".4g") for number in range(1, 14)},
    "npar": ("Parameters", ".5g"),
    "logl": ("Log-likelihood", ".3f"),
}
_TRAILING = {
    **{name: (name.upper(), ".1f") for name in ("aic", "bic", "dic", "waic", "looic")},
    "ppp": ("Posterior predictive p", ".3f"),
    "draws": ("Draws", ".0f"),
    "rhat": ("Largest R-hat", ".3f"),
    "ess_bulk": ("Smallest bulk ESS", ".0f"),
    "ess_tail": ("Smallest tail ESS", ".0f"),
    "divergences": ("Divergent draws", ".0f"),
}
MAX_COLUMNS = 6  # more methods than this are compared in several tables


class Block(NamedTuple):
    """A table: rows of plain text under a header. A row with a single entry is a heading."""

    header: list[str]
    rows: list[list[str]]


def summary_text(fit: Fit) -> str:
    return _text(*_summary(fit))


def summary_html(fit: Fit) -> str:
    return _html(*_summary(fit))


def comparison_text(fits: Mapping[str, Fit]) -> str:
    """Several methods' estimates of one model, a column for each."""
    return _text(*_comparison(fits))


def comparison_html(fits: Mapping[str, Fit]) -> str:
    return _html(*_comparison(fits))


def printable(text: str) -> str:
    """The text on one line, with a space for each character that a terminal would act on."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def column_widths(rows: Sequence[Sequence[str]]) -> list[int]:
    """The width of each column's widest text, in the columns of a terminal."""
    return [max(cell_len(printable(text)) for text in column) for column in zip(*rows, strict=True)]


def aligned(row: Sequence[str], widths: Sequence[int], left: int = 1, gap: int = 2) -> str:
    """One row as a line of text, with its first `left` entries flush left and the others flush right."""
    entries = []
    for position, (text, width) in enumerate(zip(map(printable, row), widths, strict=True)):
        space = " " * (width - cell_len(text))
        entries.append(text + space if position < left else space + text)
    return (" " * gap).join(entries).rstrip()


def number(value: float) -> str:
    """The value with three decimals, or in scientific notation if it is huge or would look like zero. NaN is ''."""
    if math.isnan(value):
        return ""
    if value == 0:
        return "0"
    return f"{value:.3f}" if 5e-4 <= abs(value) < 1e9 else f"{value:.1e}"


def _summary(fit: Fit) -> tuple[list[str], list[Block], list[str]]:
    """The opening lines, the tables and the closing lines of one fit's summary."""
    formula = f": {fit.method.formula_under(fit.model.estimator)}" if fit.method.formula else ""
    opening = [f"{fit.method.name}{formula}", f"Status: {_status(fit)}", *filter(None, [fit.message])]
    blocks = [Block(["", ""], [[words, text] for words, text in _facts(fit).items()])]
    if not (columns := _columns(fit)):
        return opening, blocks, []
    entries = {p: [texts[j] for texts in columns.values()] for j, p in enumerate(fit.parameters)}
    closing = _legend([fit])
    if "Lower" in columns and (level := getattr(fit.method, "level", None)):
        purpose = fit.diagnostics.get("intervals")
        whose = f", for the {purpose}'s parameter" if purpose in (FULL_MODEL, SELECTED_MODEL) else ""
        closing.append(f"Lower and Upper are the limits of the {100 * level:g}% interval{whose}.")
    return opening, [*blocks, Block(["", *columns], _parameter_rows(entries))], closing


def _status(fit: Fit) -> str:
    return fit.status.replace("_", " ") + (", not admissible" if fit.status == "ok" and not fit.admissible else "")


def _facts(fit: Fit) -> dict[str, str]:
    """The numbers of cases and the measures of fit as text, by title."""
    facts = {"Cases used": str(fit.sample.n), "Cases dropped": str(fit.sample.dropped)}
    if len(fit.model.groups) > 1:
        facts |= {f"Cases in {name}": str(n) for name, n in zip(fit.model.groups, fit.sample.counts, strict=True)}
    shown = _shown_measures([fit])
    values = {name: fit.measures.get(name, math.nan) for name in shown}
    if "p_positive" in fit.columns:  # it counts every shrunk parameter as free, and would reject good models
        values["pvalue"] = math.nan
    return facts | {shown[name][0]: format(v, shown[name][1]) for name, v in values.items() if not math.isnan(v)}


def _shown_measures(fits: Iterable[Fit]) -> dict[str, tuple[str, str]]:
    """Each measure's title and format, in the order of display."""
    indices = {name: (own.title, own.format) for fit in fits for name, own in fit.indices.items() if own.title}
    return _LEADING | indices | _TRAILING


def _columns(fit: Fit) -> dict[str, list[str]]:
    """The texts of each column that holds anything, by title. A fixed parameter shows only its value."""

    def column(name: str) -> list[float]:
        values = fit.columns.get(name, [math.nan] * len(fit.parameters))
        always = name in ("estimate", "standardized")
        return [float(v) if p.free or always else math.nan for p, v in zip(fit.parameters, values, strict=True)]

    def shares(values: list[float]) -> list[str]:
        return ["" if math.isnan(value) else f"{value:.3f}" for value in values]

    bayesian = "p_positive" in fit.columns
    z = [
        e / se if se > 0 and not bayesian else math.nan for e, se in zip(column("estimate"), column("se"), strict=True)
    ]
    columns = {
        "Estimate": list(map(number, column("estimate"))),
        "Post.SD" if bayesian else "Std.Err": list(map(number, column("se"))),
        "z-value": shares(z),
        "P(>|z|)": shares([math.erfc(abs(value) / math.sqrt(2)) for value in z]),
        "Lower": list(map(number, column("lower"))),
        "Upper": list(map(number, column("upper"))),
        "P(>0)": shares(column("p_positive")),
        "Inclusion": shares(column("inclusion")),
        "Std.all": list(map(number, column("standardized"))),
    }
    return {name: texts for name, texts in columns.items() if any(texts)}


def _parameter_rows(entries: Mapping[Parameter, list[str]]) -> list[list[str]]:
    """A row for each parameter, under a heading for each group and section."""
    titles = {kind: title for title, kinds in SECTIONS.items() for kind in kinds}
    rows: list[list[str]] = []
    for group in dict.fromkeys(p.group for p in entries):
        for title in (*SECTIONS, "Parameters"):
            members = [p for p in entries if p.group == group and titles.get(p.kind, "Parameters") == title]
            rows += [[f"{title}, group {group}" if group else title]] if members else []
            for p in members:
                name = p.name + (f" ({p.label})" if p.label else "") + (" *" if p.penalized else "")
                rows.append([name, *entries[p]])
    return rows


def _comparison(fits: Mapping[str, Fit]) -> tuple[list[str], list[Block], list[str]]:
    """The opening lines, the tables and the closing lines of a comparison.

    Estimates line up by name and group, so the methods need not share every parameter.
    """
    parameters: dict[str, Parameter] = {}
    for p in (p for fit in fits.values() for p in fit.parameters):
        if p.key not in parameters or p.penalized:
            parameters[p.key] = p
    estimates = [dict(zip((p.key for p in f.parameters), f.columns["estimate"], strict=True)) for f in fits.values()]
    entries = {p: [number(float(values.get(key, math.nan))) for values in estimates] for key, p in parameters.items()}
    facts = [{"Status": _status(fit)} | _facts(fit) for fit in fits.values()]
    measured = [words for words, _ in _shown_measures(fits.values()).values()]
    names = [*dict.fromkeys(words for found in facts for words in found if words not in measured), *measured]
    rows = [[words, *(found.get(words, "") for found in facts)] for words in names]
    rows = [["", *fits], *_parameter_rows(entries), ["Fit"], *(row for row in rows if any(row[1:]))]
    size = math.ceil(len(fits) / math.ceil(len(fits) / MAX_COLUMNS))
    parts = [[row[:1] + row[start : start + size] for row in rows] for start in range(1, len(fits) + 1, size)]
    messages = [f"{label}: {fit.message}" for label, fit in fits.items() if fit.message]
    return [], [Block(part[0], part[1:]) for part in parts], [*_legend(list(fits.values())), *messages]


def _legend(fits: Sequence[Fit]) -> list[str]:
    lines = {
        "* penalized or shrunk. A bare 0 is exactly zero.": any(p.penalized for f in fits for p in f.parameters),
        "Measures of fit are taken at the fitted moments. The chi-square is a test only if nothing is shrunk.": any(
            fit.method.name != "ml" and "chisq" in fit.measures for fit in fits
        ),
    }
    return [line for line, applies in lines.items() if applies]


def _text(opening: list[str], blocks: list[Block], closing: list[str]) -> str:
    paragraphs = [list(map(printable, opening))]
    for header, rows in blocks:
        widths = column_widths([header, *(row for row in rows if len(row) > 1)])
        lines = [f"  {aligned(header, widths)}"] if any(header) else []
        lines += [f"  {aligned(row, widths)}" if len(row) > 1 else f"{printable(row[0])}:" for row in rows]
        paragraphs.append(lines)
    return "\n\n".join("\n".join(lines) for lines in [*paragraphs, list(map(printable, closing))] if lines)


def _html(opening: list[str], blocks: list[Block], closing: list[str]) -> str:
    def line(row: list[str], tag: str, span: int = 1) -> str:
        sides = ["left", *["right"] * (len(row) - 1)]
        entries = zip(sides, map(escape, row), strict=True)
        inner = "".join(f'<{tag} colspan="{span}" style="text-align:{side}">{text}</{tag}>' for side, text in entries)
        return f"<tr>{inner}</tr>"

    parts = [f"<p>{escape(text)}</p>" for text in opening]
    for header, rows in blocks:
        head = f"<thead>{line(header, 'th')}</thead>" if any(header) else ""
        body = "".join(line(row, "td") if len(row) > 1 else line(row, "th", len(header)) for row in rows)
        parts.append(f"<table>{head}<tbody>{body}</tbody></table>")
    parts += [f"<p>{escape(text)}</p>" for text in closing]
    # The classes keep a notebook's MathJax from reading dollar signs in users' names.
    return f'<div class="fit tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
