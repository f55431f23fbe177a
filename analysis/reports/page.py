"""A self-contained HTML page that is filled from top to bottom, with its figures saved beside it."""

import base64
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from simstudy.analysis.errors import NotAvailable
from simstudy.analysis.figures.rendering import render
from simstudy.analysis.reports.output import Output


def page_files(figures: Iterable[str]) -> list[str]:
    """The files of a page that may have figures with these names."""
    return ["report.html", *(f"figures/{name}.{suffix}" for name in figures for suffix in ("png", "pdf"))]


class Page:
    """An HTML page as a list of blocks. The template escapes every kind of block but `markup`."""

    def __init__(self, title: str, output: Output) -> None:
        self.title, self.output = title, output
        self.blocks: list[dict[str, Any]] = []

    def add(self, kind: str, content: Any, **details: Any) -> None:
        """Append a block, whose `kind` is section, heading, text, findings, warnings, code, grid, table or markup."""
        self.blocks.append({"kind": kind, "content": content, **details})

    def figure(self, name: str, caption: str, draw: Callable[..., Figure], *arguments: Any, **options: Any) -> None:
        """Draw a figure, or say why there is none. `name` becomes a file name, and must not be a user's text."""
        try:
            figure = draw(*arguments, **options)
        except NotAvailable as reason:
            if self.blocks[-1]["content"] != (words := f"No figure: {reason}"):
                self.add("absent", words)
            return
        image, pdf = render(figure)
        self.output.write(f"figures/{name}.png", image)
        self.output.write(f"figures/{name}.pdf", pdf)
        width = round(100 * figure.get_figwidth())
        self.add("figure", base64.b64encode(image).decode(), name=name, caption=caption, width=width)

    def write(self) -> Path:
        loader = jinja2.PackageLoader("simstudy.analysis.reports")
        environment = jinja2.Environment(
            loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
        )
        html = environment.get_template("page.html").render(title=self.title, blocks=self.blocks)
        self.output.remove_stale("figures/*")
        return self.output.write("report.html", html)
