"""What all the figures share: colours, labels and colour bars."""

from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar

from streampca.figures.field import Dimension
from streampca.figures.text import LITERAL, drawable

BLUE = "#1f5fa8"
GREY = "#5b6470"
MASKED = "#c9ccd1"
PLAIN_POWERS = (-3, 5)
"""Beyond these powers of ten, ticks share an exponent, so that they stay short."""


def label(ax: Axes, title: str, x: str, y: str) -> None:
    ax.set_title(title, **LITERAL)
    ax.set_xlabel(x, **LITERAL)
    ax.set_ylabel(y, **LITERAL)


def axis_label(dimension: Dimension, *, by_index: bool = False) -> str:
    if by_index or dimension.positions is None:
        return f"{drawable(dimension.name, 22)} ({dimension.counts})"
    return drawable(dimension.name, 22) + (f" ({drawable(dimension.units, 22)})" if dimension.units else "")


def open_frame(ax: Axes) -> None:
    ax.spines[["top", "right"]].set_visible(False)


def colour_bar(ax: Axes, colours: ScalarMappable, name: str) -> Colorbar:
    """Beside `ax` and as high as it, whatever its aspect."""
    bar = ax.figure.colorbar(colours, cax=ax.inset_axes((1.03, 0, 0.04, 1)))
    bar.set_label(name, **LITERAL)
    bar.ax.yaxis.set_offset_position("left")
    return bar


def say(ax: Axes, words: str) -> None:
    """In the middle of a plot that has nothing else to show."""
    ax.text(0.5, 0.6, words, transform=ax.transAxes, ha="center", color=GREY, **LITERAL)
