"""A figure as the bytes of a PNG and a PDF file."""

import io

import matplotlib
from matplotlib.figure import Figure


def render(figure: Figure) -> tuple[bytes, bytes]:
    """The figure as PNG and as PDF. The PDF has TrueType fonts, since publishers refuse Matplotlib's default Type 3."""
    png, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(png, format="png", dpi=150)
    figure.set_layout_engine("none")  # keep the layout that was just solved
    with matplotlib.rc_context({"pdf.fonttype": 42}):
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return png.getvalue(), pdf.getvalue()
