"""Values along one dimension: a line, an envelope where there are too many, bars where they are few and unordered."""

import itertools

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator

from streampca.figures.field import Dimension
from streampca.figures.style import BLUE, GREY, axis_label, label, open_frame
from streampca.figures.text import LITERAL, drawable
from streampca.figures.thumbnail import Trace
from streampca.formats.imaging import brain_models

_MOST_BARS = 24
_MOST_MARKERS = 40
_MOST_JOINS = 50


def draw_trace(ax: Axes, trace: Trace, layer: int, title: str, quantity: str) -> None:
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
        marked = (gaps[:-2] & gaps[2:]) | (along.size <= _MOST_MARKERS)
        width = 1.2 if along.size < 300 else 0.7
        ax.plot(positions, mean, color=BLUE, linewidth=width, marker="o", markersize=3, markevery=list(marked))
    if ax.dataLim.y0 < 0 < ax.dataLim.y1:
        ax.axhline(0, color=GREY, linewidth=0.6, zorder=0)
    if 0 < len(along.joins) <= _MOST_JOINS:
        joins = along.at(np.array(along.joins))
        ax.vlines(joins, 0, 1, transform=ax.get_xaxis_transform(), colors=GREY, linewidth=0.6, linestyles=":")
        notes.append("dotted: next input")

    ax.locator_params(axis="y", nbins=6, steps=[1, 2, 5, 10])
    name = axis_label(along)
    if along.labels is not None and along.size <= _MOST_BARS:
        labels = [drawable(each, 20) for each in along.labels]
        ax.set_xticks(positions, labels, rotation=90 if along.size > 12 else 40, ha="right", va="center", **LITERAL)
        ax.tick_params(axis="x", labelsize="small")
        for text in ax.get_xticklabels():
            text.set_rotation_mode("anchor")
        name = drawable(along.name, 22)
    else:
        _mark_positions(ax, along)
    if along.name == "grayordinate" and "cifti" in trace.field.geometry:
        _mark_structures(ax, trace)
    label(ax, title, "\n".join([name, "; ".join(notes)]).strip(), quantity)
    open_frame(ax)


def _mark_positions(ax: Axes, along: Dimension) -> None:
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
            ax.text((start + stop) / 2, 0.99, name, transform=across, ha="center", va="top", size="small", **LITERAL)
