"""`simstudy fit`: one model and one data file, with one method or several."""

import sys
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer
lazy import pandas as pd
lazy import yaml

from simstudy.cli.common import Plugins
from simstudy.errors import InputError
lazy from simstudy.analysis.fit_report import report_files, write_fit_report
lazy from simstudy.analysis.reports.export import to_csv
lazy from simstudy.analysis.reports.output import Output
lazy from simstudy.api import as_population, fit_each
lazy from simstudy.io.files import read_text
lazy from simstudy.io.options import DataWarning
lazy from simstudy.methods.base import Fit
lazy from simstudy.methods.display import comparison_text, printable, summary_text
lazy from simstudy.study.plugins.loading import load_plugins
lazy from simstudy.study.spec.overrides import parse_settings

_TABLES = ("estimates.csv", "fits.csv", "population.yaml")


def fit(
    model_file: Annotated[Path, typer.Argument(metavar="MODEL_FILE", help="The model, in lavaan syntax.")],
    data_file: Annotated[
        Path,
        typer.Argument(
            metavar="DATA_FILE",
            help="CSV, TSV, Excel, Parquet, SPSS or Stata. With sample_nobs=N, a covariance matrix.",
        ),
    ],
    settings: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[KEY=VALUE]...",
            help="Model options (std_lv=true, group=school), reading options (missing_values=-999), "
            "and methods' settings (se=robust, or lasso.criterion=aic for one method).",
        ),
    ] = None,
    method: Annotated[
        list[str] | None, typer.Option(help="A method or a preset, by default ml. Repeat it to compare several.")
    ] = None,
    penalize: Annotated[
        list[str] | None, typer.Option(metavar="SELECTOR", help="Such as cross_loadings or 'f~x*'. Repeatable.")
    ] = None,
    plugin: Plugins = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Write the tables and a report here.")] = None,
) -> None:
    """Fit a model to a data file, and print the estimates. Exits with 1 if a fit is not ok."""
    load_plugins(plugin or ())
    options = parse_settings(settings or ())
    if penalize and "penalize" in options:
        raise InputError("Give either --penalize or penalize=..., not both.")
    options = {"penalize": penalize or ()} | options
    model = read_text(model_file)
    methods = list(dict.fromkeys(method or ["ml"]))
    inputs = [model_file, data_file, *(plugin or ())]
    output = None if out is None else Output(out, [*_TABLES, *report_files(len(methods))], inputs)
    with warnings.catch_warnings():
        warnings.simplefilter("always", DataWarning)
        warnings.showwarning = _show_warning
        fits = fit_each(model, data_file, methods, options)
    print(comparison_text(fits) if len(fits) > 1 else summary_text(*fits.values()))
    if output is not None:
        _write(fits, output)
    if any(fitted.status != "ok" for fitted in fits.values()):
        raise typer.Exit(1)


def _show_warning(message: Warning | str, *args: Any, **kwargs: Any) -> None:
    print("Warning:", printable(str(message)), file=sys.stderr)


def _write(fits: Mapping[str, Fit], output: Output) -> None:
    estimates = pd.concat({name: fitted.estimates for name, fitted in fits.items()}, names=["method"])
    output.write("estimates.csv", to_csv(estimates.reset_index("method")))
    outcomes = [
        {"method": name, "status": fitted.status, "admissible": fitted.admissible, "message": fitted.message}
        | dict(fitted.measures)
        for name, fitted in fits.items()
    ]
    output.write("fits.csv", to_csv(pd.DataFrame(outcomes)))
    first = next(iter(fits.values()))
    if first.status == "ok" and first.admissible and first.theta is not None:
        block = as_population(first)
        model = "".join(f"    {line}\n" for line in block.pop("model").splitlines())
        rest = "".join(f"  {key}: {yaml.safe_dump(value, default_flow_style=True)}" for key, value in block.items())
        output.write("population.yaml", f"population:\n  model: |\n{model}{rest}")
    output.remove_stale(*_TABLES)
    report = write_fit_report(fits, output.folder)
    print(f"\nWrote {', '.join(output.written)} and {report.name} in {output.folder}")
