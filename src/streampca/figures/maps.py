"""Values over two or more dimensions, in colour."""

import numpy as np
from matplotlib.axes import Axes

from streampca.figures.montage import Montage
from streampca.figures.style import colour_bar
from streampca.numerics.workspace import Floats

SATURATED = 0.005
"""The share of points that may lie beyond the colour scale, so that a few bright ones do not wash out the rest."""


def draw_map(ax: Axes, montage: Montage, layer: int, title: str, quantity: str, *, signed: bool) -> None:
    """`signed` values get a scale that is white at zero."""
    images = montage.layer(layer)
    if signed:
        high = ceiling(np.abs(images))
        low = -high
    else:
        low, high = _limits(images)
    image = montage.draw(ax, images, title, cmap="RdBu_r" if signed else "viridis", vmin=low, vmax=high)
    colour_bar(ax, image, quantity)


def ceiling(magnitudes: Floats) -> float:
    """The top of a colour scale that starts at zero. Exact zeros, such as a blank background, have no say."""
    lit = magnitudes[magnitudes > 0]
    return float(np.quantile(lit, 1 - SATURATED, method="higher")) if lit.size else 1.0


def _limits(values: Floats) -> tuple[float, float]:
    known = values[~np.isnan(values)]
    if not known.size:
        return 0.0, 1.0
    low, high = np.quantile(known, [SATURATED, 1 - SATURATED], method="nearest")
    return (low, high) if low < high else (known.min(), known.max())
