"""The report as one HTML file that needs nothing else. Built as a tree, so that all text is escaped."""

import base64
import gc
import io
from importlib.resources import files
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from streampca.figures.contents import Contents
from streampca.figures.facts import Facts
from streampca.figures.layout import blank_figure, place
from streampca.figures.panels import Panel
from streampca.text import printable

COMPONENTS = 6
_WIDTH = 4.4  # inches: the text is then legible on a phone
_DPI = 190
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def write_page(contents: Contents, path: Path) -> None:
    html = Element("html", lang="en")
    head, body = SubElement(html, "head"), SubElement(html, "body")
    SubElement(head, "meta", charset="utf-8")
    SubElement(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    SubElement(head, "meta", {"http-equiv": "Content-Security-Policy", "content": _POLICY})
    _text(head, "title", contents.title)
    SubElement(head, "style").text = files("streampca.figures").joinpath("page.css").read_text("utf-8")

    _text(body, "h1", contents.title)
    _facts(body, "headline", contents.headline)
    if leading := [panel for panel in (contents.polar, contents.density) if panel]:
        _section(body, "Leading components", "row leading", leading, leading[0].caption)
    _section(body, "Variance and mean", "row", contents.overview)
    if contents.scores:
        pairs = [panel for pair in zip(contents.components, contents.scores, strict=True) for panel in pair]
        _section(body, "Components and their scores", "pairs", pairs, contents.caption)
    else:
        _section(body, "Components", "pairs", contents.components, contents.caption)

    _text(body, "h2", "Variances")
    _table(SubElement(body, "div", {"class": "scroll"}), contents.variances)
    _text(body, "h2", "Settings and accuracy")
    _facts(body, "details", contents.details)
    _text(body, "h2", "Inputs")
    listing = SubElement(body, "ul")
    for line in contents.inputs:
        _text(listing, "li", line)
    path.write_text(f"<!DOCTYPE html>\n{tostring(html, 'unicode', method='html')}\n", "utf-8")


def _text(parent: Element, tag: str, text: str) -> None:
    SubElement(parent, tag).text = printable(text)


def _facts(parent: Element, kind: str, facts: Facts) -> None:
    listing = SubElement(parent, "dl", {"class": kind})
    for name, value in facts:
        pair = SubElement(listing, "div")
        _text(pair, "dt", name)
        _text(pair, "dd", value)


def _table(parent: Element, rows: list[tuple[str, ...]]) -> None:
    table = SubElement(parent, "table")
    for part, tag, lines in (("thead", "th", rows[:1]), ("tbody", "td", rows[1:])):
        group = SubElement(table, part)
        for line in lines:
            row = SubElement(group, "tr")
            for cell in line:
                _text(row, tag, cell)


def _section(body: Element, heading: str, kind: str, panels: list[Panel], caption: str = "") -> None:
    _text(body, "h2", heading)
    if caption:
        _text(body, "p", caption)
    holder = SubElement(body, "div", {"class": kind})
    for panel in panels:
        source = "data:image/png;base64," + base64.b64encode(_png(panel)).decode()
        SubElement(holder, "img", src=source, alt=panel.description)
        gc.collect(1)  # a figure is full of cycles, and its canvas would outlive it


def panel_figure(panel: Panel) -> Figure:
    height = 0.85 + float(np.clip(0.7 * _WIDTH * panel.proportion, 1.3, 3.2))
    figure = blank_figure(_WIDTH, height, _DPI)
    place(panel, figure, Bbox.from_bounds(0, 0, _WIDTH, height).padded(-0.08))
    return figure


def _png(panel: Panel) -> bytes:
    content = io.BytesIO()
    panel_figure(panel).savefig(content, format="png")
    return content.getvalue()
