"""The report as one sheet, for a slide or for print."""

import textwrap
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure, SubFigure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from streampca.figures.contents import Contents
from streampca.figures.panels import Panel
from streampca.figures.style import GREY
from streampca.figures.text import LITERAL, drawable

COMPONENTS = 4
_WIDTH, _DPI = 16.0, 120
_MARGIN, _LINE, _HEADER = 0.25, 0.19, 1.3  # inches
_LETTERS = 150  # on a line of the notes
_MOST_INPUTS = 4


def write_sheet(contents: Contents, path: Path, kind: str) -> None:
    undated = {"CreationDate": None} if kind == "pdf" else {}  # equal models give equal files
    sheet_figure(contents).savefig(path, format=kind, metadata=undated)


def sheet_figure(contents: Contents) -> Figure:
    leading = [panel for panel in (contents.polar, contents.density) if panel]
    rows = [leading, contents.overview] if contents.polar else [[*contents.overview, *leading]]
    rows += [row for row in (contents.components, contents.scores) if row]
    notes = _notes(contents)
    heights = [_HEADER, *map(_height, rows), _LINE * len(notes) + 2 * _MARGIN]
    figure = Figure((_WIDTH, sum(heights)), dpi=_DPI, layout=ConstrainedLayoutEngine(w_pad=0.17, h_pad=0.09))
    header, *bands, footer = figure.subfigures(len(heights), height_ratios=heights, squeeze=False).ravel()
    _write_header(header, contents)
    for band, row in zip(bands, rows, strict=True):
        for ax, panel in zip(band.subplots(1, len(row), squeeze=False)[0], row, strict=True):
            panel.draw(ax)
    for number, (name, line) in enumerate(notes):
        y = 1 - (_MARGIN + number * _LINE) / heights[-1]
        footer.text(_MARGIN / _WIDTH, y, name, color=GREY, va="top", **LITERAL)
        footer.text(1.4 / _WIDTH, y, line, va="top", family="monospace", **LITERAL)
    return figure


def _height(row: list[Panel]) -> float:
    axes_width = 0.72 * _WIDTH / len(row)
    return 1.05 + float(np.clip(axes_width * max(panel.proportion for panel in row), 1.5, 3.6 if len(row) < 3 else 2.4))


def _write_header(header: SubFigure, contents: Contents) -> None:
    title = header.text(_MARGIN / _WIDTH, 0.78, drawable(contents.title, 110), size=17, va="center", **LITERAL)
    title.set_fontsize(17 * min(1, 0.96 * header.bbox.width / max(1, title.get_window_extent().width)))
    for place, (name, value) in enumerate(contents.headline):
        x = _MARGIN / _WIDTH + place / len(contents.headline)
        header.text(x, 0.33, value, size=16, weight="bold", **LITERAL)
        header.text(x, 0.16, name, size=10, color=GREY, **LITERAL)


def _notes(contents: Contents) -> list[tuple[str, str]]:
    """Lines, each with the name of its fact if it is the first."""
    inputs = contents.inputs
    if len(inputs) > _MOST_INPUTS:
        inputs = [*inputs[: _MOST_INPUTS - 2], f"… {len(inputs) - _MOST_INPUTS + 1:,} more …", inputs[-1]]
    facts = [("" if number else "Inputs", line) for number, line in enumerate(inputs)] + contents.details
    facts += [("Polar map", contents.polar.caption if contents.polar else ""), ("Figures", contents.caption)]
    return [
        ("" if number else name, line)
        for name, value in facts
        for number, line in enumerate(textwrap.wrap(drawable(value, 3 * _LETTERS), _LETTERS))
    ]
