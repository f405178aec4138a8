"""How the variance is shared among the components."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullFormatter

from streampca.figures.style import BLUE, GREY, label, open_frame, say
from streampca.figures.text import LITERAL, percent
from streampca.numerics.workspace import Floats

_MOST_MARKERS = 60
_ROUNDING = 1e-13  # of the first variance: below it, a variance is not told from zero


def draw_scree(ax: Axes, shares: Floats) -> None:
    resolved = shares > _ROUNDING * shares[0]
    if resolved.any() and shares[0] > 100 * shares[resolved][-1]:
        ax.set_yscale("log")
        ax.yaxis.set_major_formatter("{x:g}")
        ax.yaxis.set_minor_formatter(NullFormatter())
        _draw(ax, np.where(resolved, shares, np.nan), "Variance of each component", "% of the total (log scale)")
        if not resolved.all():
            zero = f"zero from component {resolved.sum() + 1}"
            ax.text(0.98, 0.95, zero, transform=ax.transAxes, ha="right", va="top", color=GREY, **LITERAL)
        return
    _draw(ax, shares, "Variance of each component", "% of the total")
    ax.set_ylim(0, 108 * shares[0] or 100)
    if not resolved.any():
        say(ax, "the data is constant")


def draw_cumulative(ax: Axes, shares: Floats) -> None:
    _draw(ax, shares.cumsum(), f"Cumulative variance: {percent(shares.sum())}", "% of the total")
    ax.axhline(100, color=GREY, linewidth=0.6, linestyle=":")
    # Where the first component holds nearly all, the whole range would show a flat line.
    span = 130 * (1 - shares[0]) if 0.8 < shares[0] < 0.9999 else 100
    ax.set_ylim(100 - span, 100 + 0.04 * span)
    ax.yaxis.set_major_formatter("{x:g}")


def _draw(ax: Axes, shares: Floats, title: str, quantity: str) -> None:
    count = len(shares)
    marker = "o" if count <= _MOST_MARKERS else ""
    ax.plot(np.arange(1, count + 1), 100 * shares, color=BLUE, marker=marker, markersize=4, clip_on=False)
    margin = max(0.5, 0.02 * count)
    ax.set_xlim(1 - margin, count + margin)
    ax.xaxis.set_major_locator(MaxNLocator(7, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    if ax.get_yscale() == "linear":
        ax.locator_params(axis="y", nbins=6, steps=[1, 2, 5, 10])
    label(ax, title, "component", quantity)
    open_frame(ax)
