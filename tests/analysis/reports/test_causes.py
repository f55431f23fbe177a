"""The fits' messages reach every summary, counted by method and cause."""

import numpy as np
import pytest
from made_up import replications_of, study

import simstudy
from simstudy.analysis.reports.caveats import MAX_CAUSES, caveats
from simstudy.analysis.reports.console import table_text
from simstudy.analysis.reports.export import to_latex, to_markdown
from simstudy.analysis.reports.study_report import write_report
from simstudy.analysis.reports.tables import View, build_table
from simstudy.sem.inference.standardized import inadmissibility
from simstudy.sem.model.compiled import compile_model
from simstudy.sem.syntax.options import Analysis

REFIT = "Refitted without the penalty: standard errors and intervals ignore the selection."


def fits(method, messages, **columns):
    return replications_of(method, [1], np.arange(len(messages))[:, None], fits={"message": messages, **columns})


def test_each_sentence_is_counted_by_method():
    results = study(
        fits("a", [REFIT, f"It is slow, e.g. Here. {REFIT}", "", REFIT]), fits("b", ["", f"{REFIT} {REFIT}"])
    )
    assert caveats(results) == [
        f"Converged, with a message (a 3 of 4, b 1 of 2): {REFIT}",
        "Converged, with a message (a 1 of 4): It is slow, e.g. Here.",
    ]


@pytest.mark.parametrize(
    "messages",
    [
        ["R-hat is 1.052 after 4,000 draws.", "R-hat is 2 after 16,000 draws.", "R-hat is nan after 1e+03 draws."],
        ["The slope is -0.3 (12%).", "The slope is .4 (3.5%).", "The slope is inf (0%)."],
        ["No estimate: f=~x1.", "No estimate: g=~b, g~~g, diff(y~1).", "No estimate: a~b, c~d and 12 more."],
        ["Lost: a~b@Grant White.", "Lost: a~b@Grant White, c~d@Grant White.", "Lost: c~d@Grant White."],
        ["Weak: visual.", "Weak: größe, visual, speed.", "Weak: x1 and speed."],
    ],
)
def test_numbers_and_lists_of_parameters_make_no_new_cause(messages):
    results = study(fits("a", [*messages, "Something else."]))
    results.design["conditions"] = [{"analysis": {"model": "visual =~ x1 + größe + speed"}}]
    assert caveats(results) == [
        f"Converged, with a message (a 3 of 4), such as: {messages[0]}",
        "Converged, with a message (a 1 of 4): Something else.",
    ]


def test_every_failure_has_its_causes_and_companions_share_a_line():
    statuses = ["not_converged"] * 3 + ["unidentified", "error", "ok"]
    messages = ["Too short. Run longer.", "Too short. Run longer.", "Stuck.", "Flat.", "KeyError: 'x'", ""]
    assert caveats(study(fits("a", messages, status=statuses))) == [
        "Left out, did not converge: a 3 of 6.",
        "Cause (a 2 of 6): Too short. Run longer.",
        "Cause (a 1 of 6): Stuck.",
        "Left out, not identified: a 1 of 6.",
        "Cause in each: Flat.",
        "Left out, raised an error: a 1 of 6.",
        "Cause in each: KeyError: 'x'",
    ]


def test_what_a_flag_says_is_not_said_again(hs):
    """The messages are those of real fits, so that a new wording cannot slip by."""
    improper = compile_model(Analysis(model="x1 ~ x2 + x3"))
    flaw = inadmissibility(improper, -np.ones(len(improper.coordinates)))
    edge = simstudy.fit("x1 ~ x2 + x3", hs, "lasso", "regressions", lambdas=[0.2, 0.1])
    assert flaw and edge.message and edge.diagnostics["at_edge"]
    results = study(fits("a", [f"{flaw} {REFIT}", edge.message], admissible=[False, True], at_edge=[0, 1]))
    assert caveats(results) == [
        "Kept, not admissible (such as a negative variance): a 1 of 2.",
        "Kept, λ chosen at the edge of its grid: a 1 of 2.",
        f"Converged, with a message (a 1 of 2): {REFIT}",
    ]


def test_many_long_messages_stay_short():
    words = ["".join(letters) for letters in np.random.default_rng(0).choice(list("abcdefgh"), (2_000, 12))]
    lines = caveats(study(fits("a", [f"{word} {'is long ' * 200}" for word in words])))
    assert len(lines) == MAX_CAUSES + 1 and max(map(len, lines)) < 400
    assert f"not shown: {len(set(words)) - MAX_CAUSES:,}." in lines[-1]


def test_a_message_is_text_in_every_format(tmp_path):
    results = study(fits("a", ["Odd <b>5%</b> of a_b\n\\input{x} \x1b[31m"] * 3))
    table = build_table(results, View())
    console = " ".join(table_text(table).split())
    assert r"(a 3 of 3): Odd <b>5%</b> of a_b \input{x}" in console and "\x1b" not in console
    assert r"Odd \<b\>5%\</b\> of a\_b \\input{x}" in to_markdown(table)
    assert r"of a\_b \textbackslash{}input\{x\}" in to_latex(table)
    assert write_report(results, tmp_path).read_text(encoding="utf-8").count("Odd &lt;b&gt;5%&lt;/b&gt;") == 1
