"""lavaan syntax, its defaults, selectors and signs. None of this compiles anything."""

import numpy as np
import pytest

from simstudy import InputError, simulate
from simstudy.sem.model.compiled import compile_model
from simstudy.sem.model.layout import conditional_moments
from simstudy.sem.syntax.options import Analysis

TWO_FACTORS = "f =~ y1 + y2 + y3\ng =~ y4 + y5 + y6"


def compiled(text, groups=("",), **options):
    return compile_model(Analysis(model=text, **options), groups)


def free(model):
    return [p.key for p in model.parameters if p.free]


def penalized(model):
    return [p.key for p in model.parameters if p.penalized]


@pytest.mark.parametrize(
    "text",
    [
        "f =~ y1 + y2 + y3; g =~ y4 + y5 + y6",
        "# first\nf =~ y1 + y2 + y3 ! a remark ~ with an operator\n\n\ng =~ y4 + y5 + y6;\n",
        "f =~ y1 +\n  y2 + # why\n  y3\ng =~\n y4\n + y5\n + y6",
        "\ufefff=~y1+y2+y3\r\ng = ~ y4\u00a0+\ty5 + y6\r\n",
        "f =~ y1\nf =~ y2 + y3\ng =~ 1*y4 + NA*y5 + y6",
        "f =˜ y1 + y2 + y3\ng =∼ y4 + y5 + y6",
        "f ＝～ y1 ＋ y2 ＋ y3； g =\u00a0\u0303 1∗y4 + NA×y5 + y6",
        "\u200bf =\u200b~ y\u00ad1\u202f+ y2\u2060 + y3\u2028g\u3000=~ y4 + y5 + y6\u200e",
        "f =~ 1L*`y1` + y2 + y3; g =~ rep(1, 1)*y4 + y5 + y6",
    ],
)
def test_spellings_of_one_model(text):
    assert compiled(text).parameters == compiled(TWO_FACTORS).parameters
    assert compiled(text).layout == compiled(TWO_FACTORS).layout


@pytest.mark.parametrize(
    ("value", "expected"),
    [("1e-05", 1e-5), ("-0.3", -0.3), (".5", 0.5), ("(1/4)", 0.25), ("sqrt(4)", 2), ("-(2^2)", -4), ("2.", 2)],
)
def test_fixed_values(value, expected):
    model = compiled(f"y ~ z + {value}*x")
    assert model.values(np.ones(2))[1] == expected


@pytest.mark.parametrize("minus", "−–—‐‑－")
def test_a_typeset_minus_keeps_its_sign_in_models_and_populations(minus):
    assert compiled(f"y ˜ z + {minus}3e{minus}1∗x").values(np.ones(2))[1] == -0.3
    pasted, typed = (simulate(text, 5, 1, standardized=True) for text in (f"y ∼ {minus}.3 × x", "y ~ -.3*x"))
    assert pasted.equals(typed)


def test_curly_quotes_are_quotes_and_letters_are_left_alone():
    model = compiled("f =~ µ + label(“a”)*x² + ‘a’*ﬁt")
    assert (model.observed, [row.label for row in model.rows[:3]]) == (("µ", "x²", "ﬁt"), ["", "a", "a"])


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("a**2", 9),
        ("aˆ2", 9),
        ("-a**2*b", -18),
        ("b**a**2", 512),
        ("a**-1 ÷ b", 1 / 6),
        ("sum(a, b, c(a, 1)) + prod(a, b)", 15),
        ("mean(c(a, b)) + max(a, b) - min(a, b)", 3.5),
        ("pnorm(qnorm(1/a)) + plogis(0)", 5 / 6),
        (" + ".join(["a*b - b"] * 390), 1560),
        (f"sum({', '.join(['a'] * 5000)})", 15000),
    ],
    ids=lambda value: str(value)[:20],
)
def test_definitions(expression, expected):
    model = compiled(f"y ~ a*x + b*z; d := {expression}")
    assert model.values(np.array([3.0, 2.0, 1.0]))[-1] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [  # The names are those that lavaan 0.6.14 gives these numbers in parTable().
        ("f =~ x1 + x2 + x3 + x4", {}, {2: "f=~x2", 5: "x1~~x1", 9: "f~~f"}),
        ("f =~ x1 + x2 + x3", {"penalize": "residual_covariances", "meanstructure": True}, {8: "x1~1", 11: "f~1"}),
        ("x7 ~ x4 + x5; f =~ x3 + x2 + x1; x1 ~ 1", {}, {7: "x3~~x3", 10: "x7~~x7", 15: "x3~1", 17: "x7~1"}),
        ("p =~ 0; f =~ x1 + x2 + x3; f ~ 1*p; f ~~ 0*f", {}, {3: "f=~x2", 10: "p~~p"}),
        ("h =~ x3 + x4; x8 ~~ h; x2 ~~ x9", {}, {7: "x2~~x2", 8: "x8~~x8"}),
        ("f =~ x4 + x5 + x6; f ~ x1 + x9", {"group": "g"}, {2: "f=~x5@a", 20: "f=~x5@b", 23: "f~x9@b"}),
    ],
)
def test_parameters_have_the_numbers_that_lavaan_gives_them(text, options, expected):
    definitions = "".join(f"; d{number} := .p{number}." for number in expected)
    model = compiled(text + definitions, ("a", "b") if "group" in options else ("",), **options)
    theta = np.random.default_rng(0).normal(size=len(model.coordinates))
    value = dict(zip((p.key for p in model.parameters), model.values(theta), strict=True))
    assert {number: value[f"d{number}"] for number in expected} == {n: value[key] for n, key in expected.items()}


@pytest.mark.parametrize("terms", ["start(2)*a*x2", "start(2)*x2 + a*x2", 'label("a")*2?x2'])
def test_a_start_and_a_label_make_one_parameter(terms):
    (row,) = [row for row in compiled(f"f =~ x1 + {terms} + x3").rows if row.entry.name == "f=~x2"]
    assert (row.start, row.label, row.value) == (2, "a", None)


def test_a_value_for_one_group_and_a_label_for_the_other():
    model = compiled("f =~ NA*y1 + y2 + y3; f ~~ c(1, v)*f", ("a", "b"), group="g")
    assert [(p.free, p.label) for p in model.parameters if p.name == "f~~f"] == [(False, ""), (True, "v")]


def test_awkward_names_are_ordinary():
    model = compiled("lambda =~ x.1 + in*größe + import*c + .hidden\nclass := in * import")
    assert model.observed == ("x.1", "größe", "c", ".hidden")
    assert model.values(np.arange(2.0, 10.0))[-1] == 6


def test_a_definition_is_free_only_if_it_can_vary():
    model = compiled("f =~ a*y1 + b*y2 + y3\nconstant := 2*a\nvaries := constant * b")
    assert [(p.name, p.free) for p in model.parameters[-2:]] == [("constant", False), ("varies", True)]


def test_equal_ties_to_a_named_parameter():
    model = compiled('f =~ y1 + y2 + equal("f=~y2")*y3')
    assert list(model.values(np.arange(5.0, 10.0))[:3]) == [1, 5, 5]


def test_equal_names_a_later_group_as_lavaan_does():
    model = compiled('f =~ y1 + equal(c("f=~y3.g2", ""))*y2 + y3', ("a", "b"), group="g")
    value = dict(zip((p.key for p in model.parameters), model.values(np.arange(2.0, 19.0)), strict=True))
    assert value["f=~y2@a"] == value["f=~y3@b"] != value["f=~y3@a"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("f =~ y1 + y2\ng =~ y3 y4", "line 2, column 9"),
        ("f =~ y1 + y2 +", "line 1, .*not complete"),
        ("f =~ y1 + y2 +\ng =~ y3", "line 2, column 3"),
        ("f =~ y1 + $y2", "line 1, column 11"),
        ("y ~ x - 0.3*z", "expected a name"),
        ("y ~ __import__('os')*x", "modifier __import__"),
        ("f <~ x1 + x2", "formative"),
        ("y | low + high", "t1, t2"),
        ("y ~*~ x", "belongs to one variable"),
        ("y ~*~ y", "needs an ordered variable"),
        ("y ~ a*x\na > 0", "line 2, column 3: .*inequality"),
        ("level: 1\ny ~ x", "multilevel"),
        ("group: a\ny ~ x", "separate models for groups"),
        ("y ~ x + x:z", "interaction"),
        ('f =~ efa("e")*y1 + y2', "efa"),
        ("y ~ a*x + b*z\na == b^2", "nonlinear"),
        ("y ~ a*x\na == 1\na == 2", "contradicts"),
        ("y ~ alpha*x\nd := alpah * 2", "Did you mean 'alpha'"),
        ("y ~ 1*x + 2*x", "two different values"),
        ("y ~ c(1, 2)*x", "2 values for 1 group"),
        ("f =~ y1 + y2\ny1 ~ f", "same path"),
        ("y ~ y", "itself"),
        ("y ~ x\ny ~~ -1*y", "below zero"),
        ("y ~ x + z + x × z", "'x' is a variable.*interaction"),
        ("y ~ a*x\na ≥ 0", "inequality"),
        ("y ~ x; .p1. == .p4.", "no .p4.: lavaan numbers this model up to .p3."),
        ("y ~ x; .p1. == .p3.", ".p3. is x~~x, which is not a parameter"),
        ("y ~ a*x; d := .p1.", "has the label 'a'"),
        ("y ~ x + .p1.*z", "cannot be a label"),
        ("y ~ a*x + b*z; d := mean(a, b)", r"Write mean\(c\(a, b\)\)"),
        ("y ~ a*x; d := log(a, 2)", "takes one value"),
        ("# nothing", "no equations"),
        ("y ~ " + " + ".join(f"x{i}" for i in range(1200)), "limit is 1,000"),
    ],
    ids=lambda value: value[:30],
)
def test_refusals_name_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        compiled(text)


def test_too_many_parameters_are_refused():
    with pytest.raises(InputError, match="limit is 6,000"):
        compiled("f =~ " + " + ".join(f"y{i}" for i in range(200)), penalize="residual_covariances")


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        ("f =~ y2", ["f=~y2"]),
        ("f =˜\u00a0y2\u200b", ["f=~y2"]),
        ("y∗ ∼∼ y∗", ["y1~~y4"]),
        ("\u200bcross_loadings\u00a0", ["f=~y4", "f=~y5", "g=~y1", "g=~y2", "g=~y3"]),
        ("f~*", ["f~x1", "f~x2"]),
        ("regressions", ["f~x1", "f~x2"]),
        ("b", ["f~x2"]),
        ("loadings", ["f=~y2", "f=~y3", "g=~y5"]),
        ("y4~~y1", ["y1~~y4"]),
        ("y*~~y*", ["y1~~y4"]),
        ("y1~~y1", ["y1~~y1"]),
        ("y2~1", ["y2~1"]),
        ("cross_loadings", ["f=~y4", "f=~y5", "g=~y1", "g=~y2", "g=~y3"]),
    ],
)
def test_selectors(selector, expected):
    text = "f =~ y1 + y2 + y3; g =~ y4 + y5; f ~ x1 + b*x2; y1 ~~ y4"
    assert penalized(compiled(text, penalize=selector, meanstructure=True)) == expected


def test_a_selector_keeps_the_dash_in_a_groups_name():
    model = compiled("y ~ x", ("18–25", "18-25"), group="g", penalize="y∼x@18–25")
    assert penalized(model) == ["y~x@18–25"]


def test_residual_covariances_are_added_for_every_pair():
    assert len(penalized(compiled(TWO_FACTORS + "\ny1 ~~ y2", penalize="residual_covariances"))) == 15


@pytest.mark.parametrize(
    ("selector", "message"),
    [
        ("loadngs", "Did you mean 'loadings'"),
        ("f=~y1", "fixed"),
        ("regressions", "matches no"),
        ("diff(loadings)", "group"),
    ],
)
def test_a_selector_that_penalizes_nothing_is_an_error(selector, message):
    with pytest.raises(InputError, match=message):
        compiled(TWO_FACTORS, penalize=selector)


def test_a_group_difference_is_its_own_coordinate():
    model = compiled("f =~ y1 + y2 + y3", ("a", "b"), group="g", group_equal="loadings", penalize="diff(loadings)")
    assert penalized(model) == ["diff(f=~y2)@b", "diff(f=~y3)@b"]
    theta = np.random.default_rng(1).normal(size=len(model.coordinates))
    value = dict(zip((p.key for p in model.parameters), model.values(theta), strict=True))
    assert value["f=~y2@b"] - value["f=~y2@a"] == pytest.approx(value["diff(f=~y2)@b"])
    assert value["diff(f=~y2)@b"] == theta[model.penalized][0]


def test_a_constraint_holds_for_any_theta_and_keeps_penalized_coordinates():
    model = compiled("y ~ a*x1 + b*x2 + c*x3\na + 2*b == 3 - c", penalize="c")
    a, b, c, _ = model.values(np.array([0.3, -1.2, 1.0]))
    assert a + 2 * b == pytest.approx(3 - c)
    assert penalized(model) == ["y~x3"]
    assert c == -1.2


@pytest.mark.parametrize(
    ("text", "options", "flips"),
    [
        (TWO_FACTORS, {}, 0),
        (TWO_FACTORS + "\nf ~ x\nf ~ NA*1\ny1 ~ 0*1", {"std_lv": True}, 2),
        (TWO_FACTORS + "\nf ~~ .3*g", {"std_lv": True}, 1),
        ("f =~ a*y1 + y2 + y3\ng =~ a*y4 + y5 + y6", {"std_lv": True}, 1),
        (TWO_FACTORS + "\nk =~ y7 + y8\nh =~ f + g + k", {"std_lv": True}, 4),
        (TWO_FACTORS, {"std_lv": True, "group": "sex"}, 4),
        (TWO_FACTORS, {"std_lv": True, "group": "sex", "group_equal": ("loadings", "intercepts")}, 2),
    ],
)
def test_alignment_undoes_any_flip_and_keeps_the_moments(text, options, flips):
    model = compiled(text, ("a", "b") if "group" in options else ("",), **options)
    assert len(model.flips) == flips
    rng = np.random.default_rng(2)
    theta = rng.uniform(0.2, 0.9, len(model.coordinates))
    draws = np.tile(theta, (40, 1))
    for flip in model.flips:
        draws[rng.random(40) < 0.5] *= flip.signs
    p = len(model.observed)
    (pi, sigma), (flipped_pi, flipped_sigma) = (conditional_moments(model.layout, t) for t in (theta, draws))
    assert np.allclose(flipped_pi[..., :p, :], pi[:, :p])
    assert np.allclose(flipped_sigma[..., :p, :p], sigma[:, :p, :p])
    assert np.array_equal(model.align(draws), np.tile(theta, (40, 1)))
