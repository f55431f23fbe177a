"""A study's figures hold the summary's numbers, and its report holds the figures."""

import io
import subprocess
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from made_up import replications_of, shrinkage_study, study

from simstudy import InputError
from simstudy.analysis.parameter_plots import plot_selection, plot_zip
from simstudy.analysis.plots import plot_measure, plot_nested_loop, plot_roc
from simstudy.analysis.reports.study_report import write_report


@pytest.fixture(scope="module")
def results():
    return shrinkage_study(("ml", "lasso", r"_$\bad{$"), {"n": [50, 100, 400], "kind": ["a", r"$\b$"]}, 12)


def test_measure_plot_shows_the_summary(results):
    figure = plot_measure(results, "rmse", "zero", where={"kind": "a"})
    rows = results.summary("rmse", "zero").query("kind == 'a' and method == 'lasso'")
    line, _, (bars,) = figure.axes[0].containers[1]
    assert list(line.get_ydata()) == pytest.approx(list(rows["value"]))
    assert [np.ptp(bar[:, 1]) for bar in bars.get_segments()] == pytest.approx(list(3.92 * rows["mcse"]))


def test_heat_map_shows_each_selection_rate(results):
    shown = plot_selection(results, {"n": 50, "kind": "a"}).axes[0].collections[0].get_array()
    rows = results.summary(["tpr", "fpr"], "each(penalized)").query("n == 50 and kind == 'a'")
    assert list(shown.ravel()) == pytest.approx(list(100 * rows["value"]))


def test_zip_plot_puts_the_misses_on_top():
    lower, upper = np.array([[0.2], [-1], [-0.1], [-3]]), np.array([[0.3], [1], [5], [-2]])
    axes = plot_zip(study(replications_of("m", [0], lower, lower=lower, upper=upper)), "y~x1").axes[0]
    assert [segment[0, 0] for segment in axes.collections[0].get_segments()][:2] == [-1, -0.1]
    assert "50% of 4 cover" in axes.get_title()


def test_a_method_keeps_its_colour_and_names_are_not_mathematics(results):
    before, colours = dict(matplotlib.rcParams), set()
    for figure in (plot_measure(results, "coverage"), plot_nested_loop(results), plot_roc(results)):
        figure.savefig(io.BytesIO(), format="png", dpi=30)
        assert "bad" in figure.legends[0].get_texts()[-1].get_text()
        colours.add(figure.legends[0].legend_handles[-1].get_color())
    assert len(colours) == 1 and dict(matplotlib.rcParams) == before


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda r: plot_selection(r, {"n": 50}), "give a level of: kind"),
        (lambda r: plot_measure(r, "rmse", where={"n": 51}), "has no level 51"),
        (lambda r: plot_measure(r, "rmse", x="knid"), "Did you mean 'kind'"),
        (lambda r: plot_measure(r, "rmse", "sizes"), "one target"),
        (lambda r: plot_zip(r, "y~x11", {"n": 50, "kind": "a"}), "Did you mean 'y~x1'"),
    ],
)
def test_bad_figure_requests(results, draw, message):
    with pytest.raises(InputError, match=message):
        draw(results)


def test_report_is_one_file_in_which_names_stay_text(tmp_path):
    path = write_report(shrinkage_study(("<script>x</script>", "../lasso"), {"n": [50]}, 8), tmp_path)
    html, images = path.read_text(encoding="utf-8"), sorted((tmp_path / "figures").glob("*.png"))
    assert "<script" not in html and "&lt;script&gt;" in html
    assert html.count(" src=") == html.count('src="data:image/png') == len(images)
    assert {"rmse", "nested-loop", "roc", "selection-1", "zip-1-zero"} <= {image.stem for image in images}
    assert all(image.with_suffix(".pdf").read_bytes().startswith(b"%PDF") for image in images)


def test_report_of_a_study_in_which_everything_failed_needs_no_jax(tmp_path):
    script = (
        "import sys; from made_up import *; from simstudy.analysis.reports.study_report import write_report;"
        "failed = replications_of('m', [1], [[1], [2]], fits={'status': 'error', 'message': 'It broke.'});"
        "write_report(study(failed), sys.argv[1]); assert 'jax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], cwd=Path(__file__).parent, check=True)
    html = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "It broke." in html and "No figure" in html
