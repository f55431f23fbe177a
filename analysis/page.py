"""A self-contained HTML page that is filled from top to bottom, with its figures saved beside it."""

import base64
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from simstudy.analysis import style
from simstudy.analysis.errors import NotAvailable


class Page:
    """The template escapes every block but `markup`."""

    def __init__(self, title: str, folder: Path) -> None:
        self.title, self.folder = title, folder
        self.blocks: list[dict[str, Any]] = []
        (folder / "figures").mkdir(exist_ok=True)

    def add(self, kind: str, content: Any, **details: Any) -> None:
        """`kind` is section, heading, text, warnings, code, grid, table or markup."""
        self.blocks.append({"kind": kind, "content": content, **details})

    def figure(self, name: str, caption: str, draw: Callable[..., Figure], *arguments: Any, **options: Any) -> None:
        """Draw a figure, or say why there is none. `name` becomes a file name, and must not be a user's text."""
        try:
            figure = draw(*arguments, **options)
        except NotAvailable as reason:
            if self.blocks[-1]["content"] != (words := f"No figure: {reason}"):
                self.add("absent", words)
            return
        image = style.save(figure, self.folder / "figures" / name).read_bytes()
        width = round(100 * figure.get_figwidth())
        self.add("figure", base64.b64encode(image).decode(), name=name, caption=caption, width=width)

    def write(self) -> Path:
        loader = jinja2.PackageLoader("simstudy.analysis")
        environment = jinja2.Environment(
            loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
        )
        path = self.folder / "report.html"
        html = environment.get_template("page.html").render(title=self.title, blocks=self.blocks)
        path.write_text(html, encoding="utf-8")
        return path
