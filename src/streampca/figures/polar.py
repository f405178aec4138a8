"""Two maps as one picture: the angle of their pair of values is the hue, and its length the brightness."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import hsv_to_rgb
from numpy.typing import NDArray

from streampca.figures.maps import ceiling
from streampca.figures.montage import Montage
from streampca.figures.style import inches_from
from streampca.figures.text import LITERAL
from streampca.numerics.workspace import Floats

_WHEEL_PIXELS = 161
_GAIN = 1.5  # the brightest points are few, and the rest would be dim beside them


def polar_colours(first: Floats, second: Floats, radius: float) -> NDArray[np.uint8]:
    """RGBA: black at the origin, full brightness from `radius` out, and clear for NaN."""
    known = ~np.isnan(first + second)
    hue = np.arctan2(second, first) / (2 * np.pi) % 1
    brightness = np.minimum(np.hypot(first, second) / radius, 1)
    colours = np.zeros((*first.shape, 4), np.uint8)
    for plane, *parts, kept in zip(colours, hue, np.ones_like(hue), brightness, known, strict=True):
        plane[kept, :3] = np.rint(255 * hsv_to_rgb(np.stack([part[kept] for part in parts], axis=-1)))
        plane[kept, 3] = 255
    return colours


def draw_polar(ax: Axes, montage: Montage, first: Floats, second: Floats, names: tuple[str, str]) -> None:
    """`first` and `second` are like layers of `montage`. The colour wheel is an inset to the right."""
    radius = ceiling(np.hypot(first, second)) / _GAIN
    montage.draw(ax, polar_colours(first, second, radius), f"Polar map of {names[0]} and {names[1]}")
    side = float(np.clip(0.15 * ax.bbox.width / ax.figure.dpi, 0.65, 1.3))
    _draw_wheel(ax.inset_axes((0.12, -side / 2, side, side), transform=inches_from(ax, 1, 0.5)), radius, names)


def _draw_wheel(ax: Axes, radius: float, names: tuple[str, str]) -> None:
    x, y = np.meshgrid(*[np.linspace(-1, 1, _WHEEL_PIXELS)] * 2)
    wheel = polar_colours(x[None], y[None], 1)[0]
    wheel[np.hypot(x, y) > 1, 3] = 0
    ax.imshow(wheel, origin="lower", extent=(-1, 1, -1, 1), aspect="auto")
    small: dict[str, Any] = {"size": "small", **LITERAL}
    ax.set_xticks([-0.75, 0, 0.75], ["−", "0", "+"], **small)
    ax.set_yticks([-0.75, 0, 0.75], ["−", "0", "+"], **small)
    ax.yaxis.set(ticks_position="right", label_position="right")
    ax.set_xlabel(names[0], labelpad=1, **small)
    ax.set_ylabel(names[1], labelpad=1, **small)
    ax.set_title(f"rim: {float(f'{radius:.2g}'):g}", **small)
    ax.tick_params(length=0, pad=2)
    ax.set_frame_on(False)
    ax.grid(False)
