"""Scores, predictions, the printed summary and the report, on fits whose values are set by hand."""

from dataclasses import dataclass

import numpy as np
import pytest

from simstudy.analysis.cases import factor_scores, predictions, residual_correlations
from simstudy.analysis.check_plots import autocorrelations
from simstudy.analysis.diagram import plot_diagram
from simstudy.analysis.errors import NotAvailable
from simstudy.analysis.fit_plots import plot_path
from simstudy.analysis.fit_report import write_fit_report
from simstudy.methods.base import Fit, Method
from simstudy.methods.display import comparison_text, summary_html, summary_text
from simstudy.methods.registry import make_method
from simstudy.sem.inference.standardized import standardize
from simstudy.sem.model.compiled import compile_model
from simstudy.sem.model.sample import Sample
from simstudy.sem.syntax.options import Analysis

MIMIC = "f =~ a + b + c\nf ~ x"
VALUES = {"f=~a": 0.8, "f=~b": 0.6, "f=~c": 0.5, "f~x": 0.4, "a~~a": 0.4, "b~~b": 0.5, "c~~c": 0.7}
VALUES |= {"a~1": 1.0, "b~1": 2.0, "c~1": 3.0}
LOADINGS, RESIDUALS = np.array([0.8, 0.6, 0.5]), np.array([0.4, 0.5, 0.7])


class ByHand(Method):
    name = "by_hand"

    def fit(self, sample, seed):
        raise NotImplementedError


@dataclass(repr=False, eq=False, kw_only=True)
class Drawn(Fit):
    theta_draws: np.ndarray


def data(n=30):
    rng = np.random.default_rng(0)
    x = rng.normal(size=n) + 1
    y = np.outer(0.4 * x + rng.normal(size=n), LOADINGS) + rng.normal(size=(n, 3)) * np.sqrt(RESIDUALS) + [1, 2, 3]
    return {"x": x, **dict(zip("abc", y.T, strict=True))}


def by_hand(columns, groups=("",), values=VALUES, **options):
    incomplete = frozenset(name for name in columns if np.isnan(columns[name]).any())
    model = compile_model(Analysis(model=MIMIC, std_lv=True, **options), groups, incomplete)
    sample = Sample.from_columns(model, columns, np.arange(len(columns["x"])) % len(groups))
    theta = np.array([values.get(p.key, values[p.name]) for p in model.coordinates])
    found = {"estimate": model.values(theta), "standardized": standardize(sample, theta)}
    return Fit(method=ByHand(), sample=sample, parameters=model.parameters, columns=found, theta=theta)


def textbook_scores(prior_mean, centred, loadings=LOADINGS):
    """The posterior of one factor of variance 1, in precision form."""
    weights = np.where(np.isnan(centred), 0, loadings / RESIDUALS)
    precision = 1 + weights @ loadings
    return (prior_mean + (weights * np.nan_to_num(centred)).sum(axis=1)) / precision, precision**-0.5


def test_scores_and_predictions_without_a_mean_structure():
    columns = data()
    fit, y = by_hand(columns), np.column_stack([columns[name] for name in "abc"])
    score, sd = textbook_scores(0.4 * (columns["x"] - columns["x"].mean()), y - y.mean(axis=0))
    assert factor_scores(fit)[["score", "sd"]].to_numpy() == pytest.approx(np.column_stack([score, sd]))
    b = predictions(fit).query("variable == 'b'")
    assert b["residual"].to_numpy() == pytest.approx(y[:, 1] - y[:, 1].mean() - 0.6 * score)
    assert b["sd_new"].to_numpy() == pytest.approx(np.sqrt(0.36 * sd**2 + 0.5))


def test_scores_with_groups_and_missing_values():
    columns = data()
    columns["a"][[1, 4, 7]] = columns["c"][[7, 9]] = np.nan
    fit = by_hand(columns, ("g", "h"), VALUES | {"f=~b@h": -0.3}, group="group")
    y = np.column_stack([columns[name] for name in "abc"])[1::2]
    score, sd = textbook_scores(0.4 * columns["x"][1::2], y - [1, 2, 3], np.array([0.8, -0.3, 0.5]))
    found = factor_scores(fit).query("group == 'h'")
    assert found[["score", "sd"]].to_numpy() == pytest.approx(np.column_stack([score, sd]))
    a = predictions(fit).query("group == 'h' and variable == 'a'")
    assert a["predicted"].to_numpy() == pytest.approx(1 + 0.8 * score) and a["residual"].isna().sum() == 2


def test_scores_mix_over_draws():
    fits = [by_hand(data(), values=VALUES | {"f~x": slope}) for slope in (0.1, 0.9)]
    mixed = factor_scores(Drawn(**vars(fits[0]), theta_draws=np.array([[fit.theta for fit in fits]])))
    first, second = map(factor_scores, fits)
    assert list(mixed["score"]) == pytest.approx(list((first["score"] + second["score"]) / 2))
    assert list(mixed["sd"] ** 2) == pytest.approx(list(first["sd"] ** 2 + (first["score"] - second["score"]) ** 2 / 4))


def test_residual_correlations_also_from_moments_alone():
    columns = data()
    fit, matrix = by_hand(columns), np.column_stack(list(columns.values()))
    variance = 1 + 0.16 * columns["x"].var()
    fitted = 0.48 * variance / np.sqrt((0.64 * variance + 0.4) * (0.36 * variance + 0.5))
    fit.sample = Sample.from_moments(fit.model, [matrix.mean(axis=0)], [np.cov(matrix.T, ddof=0)], [30])
    assert residual_correlations(fit)[""].loc["a", "b"] == pytest.approx(np.corrcoef(matrix.T)[1, 2] - fitted)
    with pytest.raises(NotAvailable, match="need the cases"):
        factor_scores(fit)


def test_autocorrelations():
    assert autocorrelations(np.array([1.0, 2, 3, 4])) == pytest.approx([0.25, -0.3, -0.45])


def test_diagram_names_each_variable_and_path_and_drops_zeros():
    axes = plot_diagram(by_hand(data(), values=VALUES | {"f=~c": 0.0})).axes[0]
    texts = sorted(text.get_text() for text in axes.texts)
    assert texts == sorted([*"fabcx", "0.80", "0.60", "0.40", "1.00", "0.40", "0.50", "0.70"])


def test_printed_summary():
    columns = data()
    columns["x"][:2] = np.nan
    fit = by_hand(columns, values=VALUES | {"f~x": 0.0, "f=~c": 1e-5}, missing="listwise", penalize=("f~x",))
    fit.columns["se"] = np.full(len(fit.parameters), 0.4)
    fit.status, fit.message = "not_converged", "<b>Stuck</b>"
    text = " ".join(summary_text(fit).split())
    expected = ["Status: not converged <b>Stuck</b>", "Cases used 28 Cases dropped 2", "f=~a 0.800 0.400 2.000 0.046"]
    assert all(words in text for words in [*expected, "f~x * 0 ", "f=~c 1.0e-05"])
    assert "<b>" not in summary_html(fit) and "&lt;b&gt;Stuck" in summary_html(fit)


def test_methods_line_up_by_name():
    fits = {f"m{i}": by_hand(data(), values=VALUES | {"f~x": i / 10}, meanstructure=i == 1) for i in range(1, 8)}
    rows = [line.split() for line in comparison_text(fits).splitlines()]
    assert [text for row in rows if row[:1] == ["f~x"] for text in row[1:]] == [f"0.{i}00" for i in range(1, 8)]
    assert ["a~1", "1.000"] in rows


@pytest.mark.long
def test_report_of_real_fits(tmp_path):
    sample = by_hand(data(80), penalize=("f~x",)).sample
    fits = {"<lasso>": make_method("lasso", {}).fit(sample, 1), "bayes": make_method("bayes", {}).fit(sample, 1)}
    fits["failed"] = Fit.failed(ByHand(), sample, "error", "It broke.")
    html = write_fit_report(fits, tmp_path).read_text(encoding="utf-8")
    assert "<lasso>" not in html and "It broke." in html
    checks = ["diagram", "residual-correlations", "scores", "predictions", "observed", "qq", "autocorrelation"]
    expected = {"estimates", "1-path", "2-priors", "2-violins", "2-pairs", "2-traces"}
    assert {path.stem for path in tmp_path.glob("figures/*.pdf")} == expected | {
        f"{i}-{c}" for i in "12" for c in checks
    }
    line = plot_path(fits["<lasso>"], relative_to=fits["bayes"]).axes[0].lines[-1]
    divisor = fits["bayes"].estimates.set_index("parameter").loc["f~x", "estimate"]
    assert list(line.get_ydata()) == pytest.approx(list(fits["<lasso>"].path.sort_values("lambda")["f~x"] / divisor))
