"""Charts: the components' shares of the variance, traces along one axis, and the density of the scores."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from streampca.figures.fields import Dimension, Field, Trace
from streampca.figures.style import (
    BLUE,
    GREY,
    PLAIN_TEXT,
    axis_label,
    colour_bar,
    drawable,
    hide_top_and_right,
    percent,
    set_labels,
    write_in_middle,
)
from streampca.formats.imaging import brain_models
from streampca.numerics.arrays import Floats
from streampca.text import counted

_MOST_SCREE_MARKERS = 60
_ROUNDING = 1e-13  # of the first variance: below it, a variance is not told from zero

_MOST_BARS = 24
_MOST_TRACE_MARKERS = 40
_MOST_INPUT_MARKS = 50

_MOST_POINTS = 3000  # of a scatter plot
_QUANTILE_SAMPLES = 20_000
_TAIL = 0.001  # the share of the samples, at each end, that may be left out as outliers


def draw_scree(ax: Axes, shares: Floats) -> None:
    """Draw each component's share of the variance, on a log scale if they span more than two decades."""
    resolved = shares > _ROUNDING * shares[0]
    if resolved.any() and shares[0] > 100 * shares[resolved][-1]:
        ax.set_yscale("log")
        ax.yaxis.set_major_formatter("{x:g}")
        ax.yaxis.set_minor_formatter(NullFormatter())
        _draw_shares(ax, np.where(resolved, shares, np.nan), "Variance of each component", "% of the total (log scale)")
        if not resolved.all():
            zero = f"zero from component {resolved.sum() + 1}"
            ax.text(0.98, 0.95, zero, transform=ax.transAxes, ha="right", va="top", color=GREY, **PLAIN_TEXT)
        return
    _draw_shares(ax, shares, "Variance of each component", "% of the total")
    ax.set_ylim(0, 108 * shares[0] or 100)
    if not resolved.any():
        write_in_middle(ax, "the data is constant")


def draw_cumulative(ax: Axes, shares: Floats) -> None:
    _draw_shares(ax, shares.cumsum(), f"Cumulative variance: {percent(shares.sum())}", "% of the total")
    ax.axhline(100, color=GREY, linewidth=0.6, linestyle=":")
    # Where the first component holds nearly all, the whole range would show a flat line.
    span = 130 * (1 - shares[0]) if 0.8 < shares[0] < 0.9999 else 100
    ax.set_ylim(100 - span, 100 + 0.04 * span)
    ax.yaxis.set_major_formatter("{x:g}")


def _draw_shares(ax: Axes, shares: Floats, title: str, quantity: str) -> None:
    count = len(shares)
    marker = "o" if count <= _MOST_SCREE_MARKERS else ""
    ax.plot(np.arange(1, count + 1), 100 * shares, color=BLUE, marker=marker, markersize=4, clip_on=False)
    margin = max(0.5, 0.02 * count)
    ax.set_xlim(1 - margin, count + margin)
    ax.xaxis.set_major_locator(MaxNLocator(7, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    if ax.get_yscale() == "linear":
        ax.locator_params(axis="y", nbins=6, steps=[1, 2, 5, 10])
    set_labels(ax, title, "component", quantity)
    hide_top_and_right(ax)


def draw_trace(ax: Axes, trace: Trace, layer: int, title: str, quantity: str) -> None:
    """Draw one layer as a line; with its range if it was binned, or as bars if the values are few and unordered."""
    along, mean = trace.along.dimension, trace.mean[:, layer]
    positions, notes = along.at(trace.along.starts), []
    if trace.along.width > 1:
        ax.fill_between(positions, trace.low[:, layer], trace.high[:, layer], color=BLUE, alpha=0.35, linewidth=0)
        ax.plot(positions, mean, color=BLUE, linewidth=0.5)
        notes.append(f"mean and range of each {trace.along.width:,}")
    elif along.size <= _MOST_BARS and not along.is_time and along.positions is None:
        ax.bar(positions, mean, color=BLUE)
    else:
        # A value between two missing ones is on no line, so it needs a marker too.
        gaps = np.pad(np.isnan(mean), 1, constant_values=True)
        marked = (gaps[:-2] & gaps[2:]) | (along.size <= _MOST_TRACE_MARKERS)
        width = 1.2 if along.size < 300 else 0.7
        ax.plot(positions, mean, color=BLUE, linewidth=width, marker="o", markersize=3, markevery=list(marked))
    if ax.dataLim.y0 < 0 < ax.dataLim.y1:
        ax.axhline(0, color=GREY, linewidth=0.6, zorder=0)
    if 0 < len(along.input_starts) <= _MOST_INPUT_MARKS:
        starts = along.at(np.array(along.input_starts))
        ax.vlines(starts, 0, 1, transform=ax.get_xaxis_transform(), colors=GREY, linewidth=0.6, linestyles=":")
        notes.append("dotted: next input")

    ax.locator_params(axis="y", nbins=6, steps=[1, 2, 5, 10])
    name = axis_label(along)
    if along.labels is not None and along.size <= _MOST_BARS:
        labels = [drawable(each, 20) for each in along.labels]
        ax.set_xticks(positions, labels, rotation=90 if along.size > 12 else 40, ha="right", va="center", **PLAIN_TEXT)
        ax.tick_params(axis="x", labelsize="small")
        for text in ax.get_xticklabels():
            text.set_rotation_mode("anchor")
        name = drawable(along.name, 22)
    else:
        _set_ticks(ax, along)
    if along.name == "grayordinate" and "cifti" in trace.field.geometry:
        _mark_structures(ax, trace)
    set_labels(ax, title, "\n".join([name, "; ".join(notes)]).strip(), quantity)
    hide_top_and_right(ax)


def _set_ticks(ax: Axes, along: Dimension) -> None:
    kind = "i" if along.positions is None else along.positions.dtype.kind
    if kind == "M":
        ax.xaxis.set_major_locator(dates := AutoDateLocator(minticks=3, maxticks=7))  # type: ignore[no-untyped-call]
        ax.xaxis.set_major_formatter(ConciseDateFormatter(dates))  # type: ignore[no-untyped-call]
    else:
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=kind != "f", steps=[1, 2, 3, 5, 10], min_n_ticks=1))


def _mark_structures(ax: Axes, trace: Trace) -> None:
    """Name CIFTI's surfaces, and its voxels as one: their structures are too narrow for a name each."""
    cifti = trace.field.geometry["cifti"]
    kept = np.arange(*cifti["kept"])
    names = np.full(len(kept), "", object)
    for model in brain_models.unpack(cifti).iter("BrainModel"):
        start, count = int(model.attrib["IndexOffset"]), int(model.attrib["IndexCount"])
        structure = model.attrib["BrainStructure"].removeprefix("CIFTI_STRUCTURE_").replace("_", " ").lower()
        names[(start <= kept) & (kept < start + count)] = (
            structure if "SURFACE" in model.attrib["ModelType"] else "voxels"
        )
    edges = [0, *(np.flatnonzero(names[1:] != names[:-1]) + 1), len(kept)]
    across = ax.get_xaxis_transform()
    ax.vlines(edges[1:-1], 0, 1, transform=across, colors=GREY, linewidth=0.6)
    ax.margins(y=0.15)
    for start, stop in itertools.pairwise(edges):
        if stop - start > len(kept) / 4:
            name = drawable(names[start], 14)
            ax.text((start + stop) / 2, 0.99, name, transform=across, ha="center", va="top", size="small", **PLAIN_TEXT)


@dataclass(frozen=True, eq=False)
class Histogram:
    """The number of samples in each of some equal bins."""

    counts: Floats
    """One axis for each layer of the field."""
    limits: list[tuple[float, float]]
    outside: int
    """How many samples lie beyond the limits."""


def draw_density(ax: Axes, field: Field, names: Sequence[str]) -> None:
    """Draw the samples of a field of one layer or two: as points if they are few, and otherwise as a histogram."""
    if field.layers == 2 and math.prod(field.shape) <= _MOST_POINTS:
        samples, outside = _draw_points(ax, field), 0
    else:
        histogram = _histogram(field)
        samples, outside = int(histogram.counts.sum()) + histogram.outside, histogram.outside
        _draw_histogram(ax, histogram)
    if not samples:
        write_in_middle(ax, "every score is missing")
    beyond = f"\n{counted(outside, 'outlier')} beyond the axes" if outside else ""
    set_labels(ax, f"Scores of {counted(samples, 'sample')}", names[0] + beyond, names[1] if names[1:] else "samples")
    ax.locator_params(nbins=5, steps=[1, 2, 5, 10])
    hide_top_and_right(ax)


def _histogram(field: Field) -> Histogram:
    """Count the samples in bins. This takes two passes, since the first finds the limits."""
    limits, samples = _axis_limits(field)
    bins = int(np.clip(math.sqrt(samples) / (1.5 if field.layers == 2 else 1), 10, 120))
    low, high = np.array(limits).T
    counts = np.zeros(bins**field.layers)
    for rows in _kept_samples(field):
        cells = np.zeros(len(rows), np.intp)
        inside = np.ones(len(rows), bool)
        for column, start, stop in zip(rows.T, low, high, strict=True):
            inside &= (start <= column) & (column <= stop)
            cells = cells * bins + ((column - start) / (stop - start) * bins).clip(0, bins - 1).astype(np.intp)
        counts += np.bincount(cells[inside], minlength=counts.size)
    return Histogram(counts.reshape((bins,) * field.layers), limits, samples - int(counts.sum()))


def _kept_samples(field: Field) -> Iterator[Floats]:
    """Yield blocks of shape (samples, layers), without the masked samples."""
    for _, values in field.blocks():
        rows = values.reshape(-1, field.layers)
        yield rows[~np.isnan(rows @ np.ones(field.layers))] if np.isnan(rows).any() else rows


def _axis_limits(field: Field) -> tuple[list[tuple[float, float]], int]:
    """The range of each layer, without outliers that would squeeze the rest into a corner, and the sample count."""
    stride = max(1, math.prod(field.shape) // _QUANTILE_SAMPLES)
    subsamples, extremes, samples = [], [], 0
    for rows in _kept_samples(field):
        if len(rows):
            subsamples.append(rows[::stride].copy())
            extremes += [[column.min() for column in rows.T], [column.max() for column in rows.T]]
            samples += len(rows)
    if not samples:
        return [(-1.0, 1.0)] * field.layers, 0
    limits = []
    for subsample, ends in zip(np.concatenate(subsamples).T, np.array(extremes).T, strict=True):
        low, high = ends.min(), ends.max()
        first, last = np.quantile(subsample, [_TAIL, 1 - _TAIL])
        if reach := last - first:
            low, high = (
                (low if first - low < reach else first - reach / 2),
                (high if high - last < reach else last + reach / 2),
            )
        limits.append((low, high) if low < high else (low - (abs(low) or 1), high + (abs(high) or 1)))
    return limits, samples


def _draw_histogram(ax: Axes, histogram: Histogram) -> None:
    counts = histogram.counts
    if counts.ndim == 1:
        ax.stairs(counts, np.linspace(*histogram.limits[0], len(counts) + 1), fill=True, color=BLUE)
        return
    colours = ListedColormap(colormaps["magma_r"](np.linspace(0.15, 1, 256)))  # a lone sample must show on white
    image = ax.imshow(
        np.where(counts, counts, np.nan).T,
        origin="lower",
        extent=(*histogram.limits[0], *histogram.limits[1]),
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
    """Draw a scatter plot, coloured by time if the samples have it, and return the number of points."""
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
