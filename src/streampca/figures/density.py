"""Where the samples lie on one or two components: each one where they are few, else counts in bins."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from streampca.figures.field import Field
from streampca.figures.style import BLUE, axis_label, colour_bar, label, open_frame, say
from streampca.numerics.workspace import Floats
from streampca.text import counted

MOST_POINTS = 3000
_PROBE = 20_000
_TAIL = 0.001


@dataclass(frozen=True, eq=False)
class Counts:
    counts: Floats
    """One axis for each layer of the field."""
    limits: list[tuple[float, float]]
    outside: int


def draw_density(ax: Axes, field: Field, names: Sequence[str]) -> None:
    """`field` has one layer or two."""
    if field.layers == 2 and math.prod(field.shape) <= MOST_POINTS:
        samples, outside = _draw_points(ax, field), 0
    else:
        binned = count_samples(field)
        samples, outside = int(binned.counts.sum()) + binned.outside, binned.outside
        _draw_counts(ax, binned)
    if not samples:
        say(ax, "every score is missing")
    beyond = f"\n{counted(outside, 'outlier')} beyond the axes" if outside else ""
    label(ax, f"Scores of {counted(samples, 'sample')}", names[0] + beyond, names[1] if names[1:] else "samples")
    ax.locator_params(nbins=5, steps=[1, 2, 5, 10])
    open_frame(ax)


def count_samples(field: Field) -> Counts:
    """Two passes: one for the limits, and one that counts."""
    limits, samples = _limits(field)
    bins = int(np.clip(math.sqrt(samples) / (1.5 if field.layers == 2 else 1), 10, 120))
    low, high = np.array(limits).T
    counts = np.zeros(bins**field.layers)
    for rows in _rows(field):
        cells = np.zeros(len(rows), np.intp)
        inside = np.ones(len(rows), bool)
        for column, start, stop in zip(rows.T, low, high, strict=True):
            inside &= (start <= column) & (column <= stop)
            cells = cells * bins + ((column - start) / (stop - start) * bins).clip(0, bins - 1).astype(np.intp)
        counts += np.bincount(cells[inside], minlength=counts.size)
    return Counts(counts.reshape((bins,) * field.layers), limits, samples - int(counts.sum()))


def _rows(field: Field) -> Iterator[Floats]:
    """(samples, layers), without the masked ones."""
    for _, values in field.blocks():
        rows = values.reshape(-1, field.layers)
        yield rows[~np.isnan(rows @ np.ones(field.layers))] if np.isnan(rows).any() else rows


def _limits(field: Field) -> tuple[list[tuple[float, float]], int]:
    """The range of each layer, less outliers that would squeeze the rest into a corner; and the number of samples."""
    stride = max(1, math.prod(field.shape) // _PROBE)
    probes, extremes, samples = [], [], 0
    for rows in _rows(field):
        if len(rows):
            probes.append(rows[::stride].copy())
            extremes += [[column.min() for column in rows.T], [column.max() for column in rows.T]]
            samples += len(rows)
    if not samples:
        return [(-1.0, 1.0)] * field.layers, 0
    limits = []
    for probe, ends in zip(np.concatenate(probes).T, np.array(extremes).T, strict=True):
        low, high = ends.min(), ends.max()
        first, last = np.quantile(probe, [_TAIL, 1 - _TAIL])
        if reach := last - first:
            low, high = (
                (low if first - low < reach else first - reach / 2),
                (high if high - last < reach else last + reach / 2),
            )
        limits.append((low, high) if low < high else (low - (abs(low) or 1), high + (abs(high) or 1)))
    return limits, samples


def _draw_counts(ax: Axes, binned: Counts) -> None:
    counts = binned.counts
    if counts.ndim == 1:
        ax.stairs(counts, np.linspace(*binned.limits[0], len(counts) + 1), fill=True, color=BLUE)
        return
    colours = ListedColormap(colormaps["magma_r"](np.linspace(0.15, 1, 256)))  # a lone sample must show on white
    image = ax.imshow(
        np.where(counts, counts, np.nan).T,
        origin="lower",
        extent=(*binned.limits[0], *binned.limits[1]),
        aspect="auto",
        interpolation="nearest",
        cmap=colours,
        norm=LogNorm(1, max(10, counts.max())),
    )
    axis = colour_bar(ax, image, "samples in a bin").ax.yaxis
    axis.set_major_locator(LogLocator(numticks=9))
    axis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axis.set_minor_formatter(NullFormatter())


def _draw_points(ax: Axes, field: Field) -> int:
    """Coloured by time, if the samples have it. Returns how many there are."""
    points = np.empty((*field.shape, 2))
    for box, values in field.blocks():
        points[box] = values
    x, y = points.reshape(-1, 2).T
    size = float(np.clip(4000 / len(x), 4, 24))
    time = next((axis for axis, each in enumerate(field.dimensions) if each.is_time and each.size > 1), None)
    if time is None:
        ax.scatter(x, y, s=size, color=BLUE, alpha=0.7, linewidths=0)
    else:
        dots = ax.scatter(x, y, s=size, c=np.indices(field.shape)[time].ravel(), cmap="viridis", linewidths=0)
        bar = colour_bar(ax, dots, axis_label(field.dimensions[time], by_index=True))
        bar.locator = MaxNLocator(5, integer=True, steps=[1, 2, 5, 10])
    return int((~np.isnan(x + y)).sum())
