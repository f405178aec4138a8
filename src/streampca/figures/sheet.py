"""The report as one sheet, for a slide or for print."""

import io
import textwrap
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.transforms import Bbox

from streampca.figures.contents import Contents
from streampca.figures.layout import blank_figure, place
from streampca.figures.panels import Panel
from streampca.figures.style import GREY
from streampca.figures.text import LITERAL, drawable

COMPONENTS = 4
_WIDTH, _DPI = 16.0, 120
_MARGIN, _PAD, _LINE, _HEADER = 0.2, 0.12, 0.19, 1.45  # inches
_LETTERS = 180  # on a line of the notes
_MOST_INPUTS = 4


def write_sheet(contents: Contents, path: Path, kind: str) -> None:
    undated = {"CreationDate": None} if kind == "pdf" else {}  # equal models give equal files
    content = io.BytesIO()  # on a full disk, matplotlib's PDF writer hides the cause behind an error of its own
    sheet_figure(contents).savefig(content, format=kind, metadata=undated)
    path.write_bytes(content.getbuffer())


def sheet_figure(contents: Contents) -> Figure:
    leading = [panel for panel in (contents.polar, contents.density) if panel]
    rows = [leading, contents.overview] if contents.polar else [[*contents.overview, *leading]]
    rows += [row for row in (contents.components, contents.scores) if row]
    notes = _notes(contents)
    top = sum(map(_height, rows)) + _LINE * len(notes) + 2 * _MARGIN
    figure = blank_figure(_WIDTH, top + _HEADER, _DPI)
    _write_header(figure, top, contents)
    for row in rows:
        top -= _height(row)
        width = (_WIDTH - 2 * _MARGIN) / len(row)
        for column, panel in enumerate(row):
            place(panel, figure, Bbox.from_bounds(_MARGIN + column * width, top, width, _height(row)).padded(-_PAD))
    for number, (name, line) in enumerate(notes):
        _write(figure, 0, top - _MARGIN - number * _LINE, name, color=GREY)
        _write(figure, 1.1, top - _MARGIN - number * _LINE, line, family="monospace")  # so that its width is known
    return figure


def _height(row: list[Panel]) -> float:
    axes_width = 0.72 * _WIDTH / len(row)
    return 1 + float(np.clip(axes_width * max(panel.proportion for panel in row), 1.5, 3.6 if len(row) < 3 else 2.4))


def _write(figure: Figure, x: float, y: float, words: str, **style: Any) -> Text:
    """`x` and `y` are inches from the left margin and from the bottom."""
    return figure.text(_MARGIN + _PAD + x, y, words, transform=figure.dpi_scale_trans, **style, **LITERAL)


def _write_header(figure: Figure, bottom: float, contents: Contents) -> None:
    room = _WIDTH - 4 * _MARGIN
    title = _write(figure, 0, bottom + 0.95, drawable(contents.title, 110), size=17)
    title.set_fontsize(17 * room / max(room, title.get_window_extent().width / _DPI))
    for column, (name, value) in enumerate(contents.headline):
        x = room * column / len(contents.headline)
        _write(figure, x, bottom + 0.42, value, size=16, weight="bold")
        _write(figure, x, bottom + 0.2, name, size=10, color=GREY)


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
