"""Fitting a panel into its place.

Matplotlib's layout engines take several times as long, and cut off the insets of axes that have a fixed shape.
"""

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from streampca.figures.panels import Panel


def blank_figure(width: float, height: float, dpi: int) -> Figure:
    return FigureCanvasAgg(Figure((width, height), dpi=dpi)).figure


def place(panel: Panel, figure: Figure, cell: Bbox) -> None:
    """Draw `panel` with all its labels within `cell`, which is in inches."""
    to_figure = figure.dpi_scale_trans - figure.transFigure
    ax = figure.add_axes(cell.transformed(to_figure).bounds)
    panel.draw(ax)
    labelled = ax.get_tightbbox(for_layout_only=True)
    assert labelled is not None
    # These hold at any size, since panels fix the number of their ticks and the size of their insets.
    margins = (labelled.get_points() - ax.bbox.get_points()) / figure.dpi
    ax.set_position(Bbox(cell.get_points() - margins).transformed(to_figure))
