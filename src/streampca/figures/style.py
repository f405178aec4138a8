"""What all the figures share: colours, labels and colour bars."""

from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import ScaledTranslation, Transform, blended_transform_factory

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
    name = drawable(dimension.name, 22)
    units = dimension.counts if by_index or dimension.positions is None else drawable(dimension.units or "", 24)
    gap = " " if len(name + units) < 24 else "\n"
    return f"{name}{gap}({units})" if units else name


def open_frame(ax: Axes) -> None:
    ax.spines[["top", "right"]].set_visible(False)


def inches_from(ax: Axes, x: float, y: float) -> Transform:
    """From a point of `ax`. An inset of a fixed size needs the same margin however `ax` is resized."""
    return ax.figure.dpi_scale_trans + ScaledTranslation(x, y, ax.transAxes)  # type: ignore[arg-type]


def colour_bar(ax: Axes, colours: ScalarMappable, name: str) -> Colorbar:
    """Beside `ax` and as high as it, whatever its aspect."""
    bounds = blended_transform_factory(inches_from(ax, 1, 0), ax.transAxes)
    ticks = MaxNLocator(5, steps=[1, 2, 5, 10])
    bar = ax.figure.colorbar(colours, cax=ax.inset_axes((0.08, 0, 0.11, 1), transform=bounds), ticks=ticks)
    if bar.solids:  # rasterized, each bar of a PDF would take a canvas as large as the page
        bar.solids.set(rasterized=False, edgecolor="face", linewidth=0.2)
    bar.set_label(name, **LITERAL)
    bar.ax.yaxis.set_offset_position("left")
    return bar


def say(ax: Axes, words: str) -> None:
    """In the middle of a plot that has nothing else to show."""
    ax.text(0.5, 0.6, words, transform=ax.transAxes, ha="center", color=GREY, **LITERAL)
