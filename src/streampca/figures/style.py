"""What all the figures share: colours, labels, colour bars, and how names and shares are written."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import ScaledTranslation, Transform, blended_transform_factory

from streampca.figures.fields import Dimension
from streampca.text import escaped, printable

BLUE = "#1f5fa8"
GREY = "#5b6470"
MASKED = "#c9ccd1"
PLAIN_POWERS = (-3, 5)
"""Beyond these powers of ten, ticks share an exponent, so that they stay short."""

PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
"""Keywords for every matplotlib text that may hold a user's words, so that `$` and `_` are not read as TeX."""


def set_labels(ax: Axes, title: str, x: str, y: str) -> None:
    ax.set_title(title, **PLAIN_TEXT)
    ax.set_xlabel(x, **PLAIN_TEXT)
    ax.set_ylabel(y, **PLAIN_TEXT)


def axis_label(dimension: Dimension, *, by_index: bool = False) -> str:
    """The name and units of an axis, such as `time (s)`. With `by_index`, the ticks count indices."""
    name = drawable(dimension.name, 22)
    units = dimension.index_unit if by_index or dimension.positions is None else drawable(dimension.units or "", 24)
    gap = " " if len(name + units) < 24 else "\n"
    return f"{name}{gap}({units})" if units else name


def hide_top_and_right(ax: Axes) -> None:
    ax.spines[["top", "right"]].set_visible(False)


def inches_from(ax: Axes, x: float, y: float) -> Transform:
    """A transform that measures in inches from the point (x, y) of `ax`.

    An inset that is placed with it needs the same margin however `ax` is resized.
    """
    return ax.figure.dpi_scale_trans + ScaledTranslation(x, y, ax.transAxes)  # type: ignore[arg-type]


def colour_bar(ax: Axes, colours: ScalarMappable, name: str) -> Colorbar:
    """Add a colour bar beside `ax` and as high as it, whatever its aspect."""
    bounds = blended_transform_factory(inches_from(ax, 1, 0), ax.transAxes)
    ticks = MaxNLocator(5, steps=[1, 2, 5, 10])
    bar = ax.figure.colorbar(colours, cax=ax.inset_axes((0.08, 0, 0.11, 1), transform=bounds), ticks=ticks)
    if bar.solids:  # rasterized, each bar of a PDF would take a canvas as large as the page
        bar.solids.set(rasterized=False, edgecolor="face", linewidth=0.2)
    bar.set_label(name, **PLAIN_TEXT)
    bar.ax.yaxis.set_offset_position("left")
    return bar


def write_in_middle(ax: Axes, words: str) -> None:
    """Write a remark in the middle of a plot that has nothing else to show."""
    ax.text(0.5, 0.6, words, transform=ax.transAxes, ha="center", color=GREY, **PLAIN_TEXT)


def drawable(text: object, longest: int = 40) -> str:
    """Escape the characters that the font lacks, and cut the middle out of a text beyond `longest` characters."""
    font = get_font(findfont(FontProperties()))
    drawn = "".join(letter if font.get_char_index(ord(letter)) else escaped(letter) for letter in printable(text))
    return drawn if len(drawn) <= longest else f"{drawn[: longest // 2]}…{drawn[-((longest - 1) // 2) :]}"


def percent(share: float) -> str:
    """A share as a percentage with three digits, or as many more as tell it from 100%."""
    if 0.999 < share < 1 - 1e-8:
        return next(text for digits in range(2, 8) if not (text := f"{share:.{digits}%}").startswith("100"))
    return f"{100 * share:.3g}%"
