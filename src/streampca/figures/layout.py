"""A report's two layouts: a self-contained HTML page, and one sheet for a slide or for print."""

import base64
import gc
import io
import textwrap
from importlib.resources import files
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.transforms import Bbox

from streampca.figures.contents import Facts, ReportContents
from streampca.figures.panels import Panel
from streampca.figures.style import GREY, PLAIN_TEXT, drawable
from streampca.text import printable

PAGE_COMPONENTS = 6
_PANEL_WIDTH = 4.4  # inches: the text is then legible on a phone
_PANEL_DPI = 190
_CONTENT_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"

SHEET_COMPONENTS = 4
_SHEET_WIDTH, _SHEET_DPI = 16.0, 120
_MARGIN, _PAD, _LINE, _HEADER = 0.2, 0.12, 0.19, 1.45  # inches
_LINE_LENGTH = 180  # characters, in a sheet's notes
_MOST_INPUTS = 4


def _blank_figure(width: float, height: float, dpi: int) -> Figure:
    return FigureCanvasAgg(Figure((width, height), dpi=dpi)).figure


def _place(panel: Panel, figure: Figure, cell: Bbox) -> None:
    """Draw `panel` with all its labels within `cell`, which is in inches.

    Matplotlib's layout engines take several times as long, and cut off the insets of axes that have a fixed shape.
    """
    to_figure = figure.dpi_scale_trans - figure.transFigure
    ax = figure.add_axes(cell.transformed(to_figure).bounds)
    panel.draw(ax)
    labelled = ax.get_tightbbox(for_layout_only=True)
    assert labelled is not None
    # These hold at any size, since panels fix the number of their ticks and the size of their insets.
    margins = (labelled.get_points() - ax.bbox.get_points()) / figure.dpi
    ax.set_position(Bbox(cell.get_points() - margins).transformed(to_figure))


def write_page(contents: ReportContents, path: Path) -> None:
    """Write the HTML page, with its images inside it. It is built as a tree, so that all text is escaped."""
    html = Element("html", lang="en")
    head, body = SubElement(html, "head"), SubElement(html, "body")
    SubElement(head, "meta", charset="utf-8")
    SubElement(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    SubElement(head, "meta", {"http-equiv": "Content-Security-Policy", "content": _CONTENT_POLICY})
    _add_text(head, "title", contents.title)
    SubElement(head, "style").text = files("streampca.figures").joinpath("page.css").read_text("utf-8")

    _add_text(body, "h1", contents.title)
    _add_facts(body, "headline", contents.headline)
    if leading := [panel for panel in (contents.polar, contents.density) if panel]:
        _add_section(body, "Leading components", "row leading", leading, leading[0].caption)
    _add_section(body, "Variance and mean", "row", contents.overview)
    if contents.scores:
        pairs = [panel for pair in zip(contents.components, contents.scores, strict=True) for panel in pair]
        _add_section(body, "Components and their scores", "pairs", pairs, contents.caption)
    else:
        _add_section(body, "Components", "pairs", contents.components, contents.caption)

    _add_text(body, "h2", "Variances")
    _add_table(SubElement(body, "div", {"class": "scroll"}), contents.variances)
    _add_text(body, "h2", "Settings and accuracy")
    _add_facts(body, "details", contents.details)
    _add_text(body, "h2", "Inputs")
    listing = SubElement(body, "ul")
    for line in contents.inputs:
        _add_text(listing, "li", line)
    path.write_text(f"<!DOCTYPE html>\n{tostring(html, 'unicode', method='html')}\n", "utf-8")


def _add_text(parent: Element, tag: str, text: str) -> None:
    SubElement(parent, tag).text = printable(text)


def _add_facts(parent: Element, kind: str, facts: Facts) -> None:
    listing = SubElement(parent, "dl", {"class": kind})
    for name, value in facts:
        pair = SubElement(listing, "div")
        _add_text(pair, "dt", name)
        _add_text(pair, "dd", value)


def _add_table(parent: Element, rows: list[tuple[str, ...]]) -> None:
    table = SubElement(parent, "table")
    for part, tag, lines in (("thead", "th", rows[:1]), ("tbody", "td", rows[1:])):
        group = SubElement(table, part)
        for line in lines:
            row = SubElement(group, "tr")
            for cell in line:
                _add_text(row, tag, cell)


def _add_section(body: Element, heading: str, kind: str, panels: list[Panel], caption: str = "") -> None:
    _add_text(body, "h2", heading)
    if caption:
        _add_text(body, "p", caption)
    holder = SubElement(body, "div", {"class": kind})
    for panel in panels:
        source = "data:image/png;base64," + base64.b64encode(_png(panel)).decode()
        SubElement(holder, "img", src=source, alt=panel.description)
        gc.collect(1)  # a figure is full of cycles, and its canvas would outlive it


def panel_figure(panel: Panel) -> Figure:
    """Draw one panel as a figure of its own, for the page."""
    height = 0.85 + float(np.clip(0.7 * _PANEL_WIDTH * panel.proportion, 1.3, 3.2))
    figure = _blank_figure(_PANEL_WIDTH, height, _PANEL_DPI)
    _place(panel, figure, Bbox.from_bounds(0, 0, _PANEL_WIDTH, height).padded(-0.08))
    return figure


def _png(panel: Panel) -> bytes:
    content = io.BytesIO()
    panel_figure(panel).savefig(content, format="png")
    return content.getvalue()


def write_sheet(contents: ReportContents, path: Path, kind: str) -> None:
    """Write the sheet. `kind` is `png` or `pdf`."""
    undated = {"CreationDate": None} if kind == "pdf" else {}  # equal models give equal files
    content = io.BytesIO()  # on a full disk, matplotlib's PDF writer hides the cause behind an error of its own
    sheet_figure(contents).savefig(content, format=kind, metadata=undated)
    path.write_bytes(content.getbuffer())


def sheet_figure(contents: ReportContents) -> Figure:
    """Draw the sheet: the headline, then rows of panels, then the notes."""
    leading = [panel for panel in (contents.polar, contents.density) if panel]
    rows = [leading, contents.overview] if contents.polar else [[*contents.overview, *leading]]
    rows += [row for row in (contents.components, contents.scores) if row]
    notes = _sheet_notes(contents)
    top = sum(map(_row_height, rows)) + _LINE * len(notes) + 2 * _MARGIN
    figure = _blank_figure(_SHEET_WIDTH, top + _HEADER, _SHEET_DPI)
    _write_header(figure, top, contents)
    for row in rows:
        top -= _row_height(row)
        width = (_SHEET_WIDTH - 2 * _MARGIN) / len(row)
        for column, panel in enumerate(row):
            _place(
                panel, figure, Bbox.from_bounds(_MARGIN + column * width, top, width, _row_height(row)).padded(-_PAD)
            )
    for number, (name, line) in enumerate(notes):
        _write_on_sheet(figure, 0, top - _MARGIN - number * _LINE, name, color=GREY)
        _write_on_sheet(
            figure, 1.1, top - _MARGIN - number * _LINE, line, family="monospace"
        )  # so that its width is known
    return figure


def _row_height(row: list[Panel]) -> float:
    axes_width = 0.72 * _SHEET_WIDTH / len(row)
    return 1 + float(np.clip(axes_width * max(panel.proportion for panel in row), 1.5, 3.6 if len(row) < 3 else 2.4))


def _write_on_sheet(figure: Figure, x: float, y: float, words: str, **style: Any) -> Text:
    """Write `words` at `x` inches from the left margin and `y` inches from the bottom."""
    return figure.text(_MARGIN + _PAD + x, y, words, transform=figure.dpi_scale_trans, **style, **PLAIN_TEXT)


def _write_header(figure: Figure, bottom: float, contents: ReportContents) -> None:
    room = _SHEET_WIDTH - 4 * _MARGIN
    title = _write_on_sheet(figure, 0, bottom + 0.95, drawable(contents.title, 110), size=17)
    title.set_fontsize(17 * room / max(room, title.get_window_extent().width / _SHEET_DPI))
    for column, (name, value) in enumerate(contents.headline):
        x = room * column / len(contents.headline)
        _write_on_sheet(figure, x, bottom + 0.42, value, size=16, weight="bold")
        _write_on_sheet(figure, x, bottom + 0.2, name, size=10, color=GREY)


def _sheet_notes(contents: ReportContents) -> list[tuple[str, str]]:
    """Wrap the notes at the sheet's foot into (heading, line) pairs. Only a note's first line has a heading."""
    inputs = contents.inputs
    if len(inputs) > _MOST_INPUTS:
        inputs = [*inputs[: _MOST_INPUTS - 2], f"… {len(inputs) - _MOST_INPUTS + 1:,} more …", inputs[-1]]
    facts = [("" if number else "Inputs", line) for number, line in enumerate(inputs)] + contents.details
    facts += [("Polar map", contents.polar.caption if contents.polar else ""), ("Figures", contents.caption)]
    return [
        ("" if number else name, line)
        for name, value in facts
        for number, line in enumerate(textwrap.wrap(drawable(value, 3 * _LINE_LENGTH), _LINE_LENGTH))
    ]
