"""Planes side by side as one image, the right way up and in true proportion."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from streampca.figures.style import MASKED, axis_label, label
from streampca.figures.text import LITERAL, drawable
from streampca.figures.thumbnail import Cells, Planes
from streampca.formats.geometry import WORLD_AXES

_USUAL_SHAPE = 0.7  # height over width
_MOST_ELONGATED = 4  # beyond it an image is stretched, since true proportions would leave a sliver


@dataclass(frozen=True, eq=False)
class Montage:
    planes: Planes
    tiles: NDArray[np.intp]
    """The planes that hold any value."""
    across: int
    shape: float
    """The height of one tile over its width, as drawn."""

    @classmethod
    def of(cls, planes: Planes) -> "Montage":
        tiles = np.flatnonzero(~np.isnan(planes.mean[..., 0]).all(axis=(1, 2)))
        tiles = tiles if len(tiles) else np.arange(1)
        shape = _tile_shape(planes)

        def misfit(across: int) -> float:
            """How much room the montage takes in a frame of the usual shape."""
            return max(across, math.ceil(len(tiles) / across) * shape / _USUAL_SHAPE)

        return cls(planes, tiles, min(range(1, len(tiles) + 1), key=misfit), shape)

    @property
    def down(self) -> int:
        return math.ceil(len(self.tiles) / self.across)

    @property
    def proportion(self) -> float:
        """Height over width."""
        return self.shape * self.down / self.across

    def layer(self, layer: int) -> NDArray[Any]:
        """(tiles, rows, columns)"""
        return self.planes.mean[self.tiles, :, :, layer]

    def draw(self, ax: Axes, images: NDArray[Any], title: str, **colours: Any) -> AxesImage:
        """`images` is like a `layer`, or has a last axis of RGBA. NaN is left clear."""
        rows, columns = self.planes.rows, self.planes.columns
        single = all(cells.dimension.size == 1 for cells in self.planes.tiled)
        if single:
            (left, right), (top, bottom) = _edges(columns), _edges(rows)
            image = ax.imshow(images[0], extent=(left, right, bottom, top), origin="upper", aspect="auto", **colours)
            if _rises(self.planes):
                ax.invert_yaxis()
            for axis, cells in ((ax.xaxis, columns), (ax.yaxis, rows)):
                axis.set_major_locator(MaxNLocator(5, integer=not _is_regular(cells), steps=[1, 2, 5, 10]))
        else:
            image = self._draw_tiles(ax, images[:, ::-1] if _rises(self.planes) else images, colours)
        image.set_interpolation("nearest")
        ax.set_box_aspect(self.proportion)
        ax.set_facecolor(MASKED)
        ax.grid(False)
        x, y = (
            axis_label(cells.dimension, by_index=not _is_regular(cells))
            if single
            else f"{drawable(cells.dimension.name, 22)} ({cells.dimension.size:,} points)"
            for cells in (columns, rows)
        )
        label(ax, title, f"{x}\n{self._reductions()}".strip(), y)
        return image

    def _draw_tiles(self, ax: Axes, images: NDArray[Any], colours: dict[str, Any]) -> AxesImage:
        _, height, width, *channels = images.shape
        whole = np.full((self.down * height, self.across * width, *channels), 0 if channels else np.nan, images.dtype)
        names = self._names()
        backing = {"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 1}
        for place, (tile, values) in enumerate(zip(self.tiles, images, strict=True)):
            row, column = divmod(place, self.across)
            whole[row * height : (row + 1) * height, column * width : (column + 1) * width] = values
            size = "small" if self.across < 3 else "xx-small"
            ax.text(column + 0.03, row + 0.03, names[tile], va="top", size=size, bbox=backing, clip_on=True, **LITERAL)
        ax.vlines(range(1, self.across), 0, self.down, colors="white", linewidth=1)
        ax.hlines(range(1, self.down), 0, self.across, colors="white", linewidth=1)
        ax.set(xticks=[], yticks=[], xlim=(0, self.across), ylim=(self.down, 0))
        return ax.imshow(whole, extent=(0, self.across, self.down, 0), origin="upper", aspect="auto", **colours)

    def _names(self) -> list[str]:
        """Each plane's indices, after the dimensions' names where there is room."""
        tiled = [cells for cells in self.planes.tiled if cells.dimension.size > 1]
        return [
            f"{drawable(tiled[0].dimension.name, 8)} {indices[0]}" if len(tiled) == 1 else ", ".join(map(str, indices))
            for indices in itertools.product(*(cells.starts for cells in tiled))
        ]

    def _reductions(self) -> str:
        planes, notes = self.planes, []
        tiled = [cells.dimension for cells in planes.tiled if cells.dimension.size > 1]
        if len(tiled) > 1:
            notes.append("tiles: " + drawable(", ".join(each.name for each in tiled), 24))
        if (total := math.prod(each.size for each in tiled)) > len(self.tiles):
            notes.append(f"{len(self.tiles)} of {total:,} planes")
        if planes.rows.width * planes.columns.width > 1:
            notes.append(f"means of {planes.rows.width:,} × {planes.columns.width:,}")
        return "\n".join("; ".join(notes[start : start + 2]) for start in (0, 2)).strip()


def _tile_shape(planes: Planes) -> float:
    rows, columns = planes.rows.dimension, planes.columns.dimension
    spacing, units = (planes.field.geometry.get(key, {}) for key in ("spacing", "units"))
    shape = rows.size / columns.size
    if rows.name in spacing and columns.name in spacing and units.get(rows.name) == units.get(columns.name):
        shape *= spacing[rows.name] / spacing[columns.name]
    return shape if planes.is_spatial and 1 / _MOST_ELONGATED <= shape <= _MOST_ELONGATED else _USUAL_SHAPE


def _rises(planes: Planes) -> bool:
    """Whether row 0 belongs at the bottom: north, anterior and superior are up. In other images it is at the top."""
    rows, geometry = planes.rows.dimension, planes.field.geometry
    if "affine" in geometry and rows.name in WORLD_AXES:
        direction = np.array(geometry["affine"])[:3, WORLD_AXES.index(rows.name)]
        return bool(direction[np.abs(direction).argmax()] > 0)
    is_latitude = rows.name.lower() in ("lat", "latitude")
    return is_latitude and rows.positions is not None and bool(rows.positions[-1] > rows.positions[0])


def _is_regular(cells: Cells) -> bool:
    """Whether the coordinate is evenly spaced numbers, as an image's axis must be."""
    positions = cells.dimension.positions
    if positions is None or positions.dtype.kind == "M":
        return False
    steps = np.diff(positions.astype(np.float64))
    return bool(np.allclose(steps, steps.mean(), rtol=0.01, atol=0))


def _edges(cells: Cells) -> tuple[float, float]:
    """Where the first cell starts and the last one ends."""
    first, step, size = 0.0, 1.0, cells.dimension.size
    if _is_regular(cells):
        first, last = map(float, cells.dimension.at(np.array([0, -1])))
        step = (last - first) / (size - 1)
    return first - step / 2, first + (size - 0.5) * step
