"""What the figures share: colours, panels and PNG output, with no global matplotlib state."""

import io
import warnings
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

__all__ = ["BLUE", "GREY", "ORANGE", "as_percent", "panel", "png", "style"]

# Distinct under the common kinds of colour blindness.
BLUE, ORANGE, GREY = "#0b6aa8", "#d55e00", "#6b7280"


def panel(xlabel: str, ylabel: str, title: str = "", width: float = 4.4) -> tuple[Figure, Axes]:
    """A figure of one plot, small enough to stay legible on a phone."""
    figure = Figure(figsize=(width, 0.75 * width), layout="constrained")
    return figure, style(figure.add_subplot(), xlabel, ylabel, title)


def style(axes: Axes, xlabel: str, ylabel: str, title: str = "") -> Axes:
    """Labels the axes and gives them the common look."""
    axes.set(xlabel=xlabel, ylabel=ylabel, axisbelow=True)
    axes.set_title(title, loc="left", fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e5e7eb", linewidth=0.7)
    axes.tick_params(labelsize=9)
    return axes


def as_percent(axes: Axes, which: str = "xy") -> None:
    """Shows fractions as percentages on the x axis, the y axis or both."""
    for name, axis in (("x", axes.xaxis), ("y", axes.yaxis)):
        if name in which:
            axis.set_major_formatter(lambda value, _: f"{round(100 * value, 4):zg}%")


def png(figure: Figure) -> bytes:
    """The figure as a PNG file."""
    return _saved(figure, format="png", dpi=150, metadata={"Software": None})


def png_and_pdf(figure: Figure) -> dict[str, bytes]:
    """By suffix: a picture for a page, and a drawing for a paper."""
    picture = png(figure)
    figure.set_layout_engine("none")  # It has been laid out, which is most of the work.
    # Publishers refuse Matplotlib's default, Type 3 fonts. Only a global setting changes it.
    with matplotlib.rc_context({"pdf.fonttype": 42}):
        return {
            "png": picture,
            "pdf": _saved(figure, format="pdf", metadata={"CreationDate": None}),
        }


def class_tick(number: int, name: str) -> str:
    """A class's name, short and on one line, with its number."""
    name = " ".join(name.split())
    if name == str(number):
        return name
    return f"{name if len(name) <= 24 else name[:23] + '…'} ({number})"


def _saved(figure: Figure, **options: Any) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        # A class name may use a script that the font lacks; its number is drawn beside it.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(buffer, **options)
    return buffer.getvalue()
