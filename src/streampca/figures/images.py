"""Images: a map of one component or score, and the polar map of two. A volume is drawn as a montage of planes."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import hsv_to_rgb
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from streampca.figures.fields import Bins, Planes
from streampca.figures.style import MASKED, PLAIN_TEXT, axis_label, colour_bar, drawable, inches_from, set_labels
from streampca.formats.geometry import WORLD_AXES
from streampca.numerics.arrays import Floats

_USUAL_ASPECT = 0.7  # height over width
_MOST_ELONGATED = 4  # beyond it an image is stretched, since true proportions would leave a sliver

_SATURATED = 0.005
"""The share of points that may lie beyond the colour scale, so that a few bright ones do not wash out the rest."""

_WHEEL_PIXELS = 161
_GAIN = 1.5  # the brightest points are few, and the rest would be dim beside them


@dataclass(frozen=True, eq=False)
class Montage:
    """Planes side by side as one image, the right way up and in true proportion."""

    planes: Planes
    tiles: NDArray[np.intp]
    """The indices of the planes that are not wholly masked."""
    across: int
    """How many tiles stand in a row."""
    tile_aspect: float
    """The height of one tile over its width, as drawn."""

    @classmethod
    def of(cls, planes: Planes) -> "Montage":
        """Choose the number of tiles in a row that shows them largest."""
        tiles = np.flatnonzero(~np.isnan(planes.mean[..., 0]).all(axis=(1, 2)))
        tiles = tiles if len(tiles) else np.arange(1)
        aspect = _tile_aspect(planes)

        def room_taken(across: int) -> float:
            """How much room the montage takes in a frame of the usual shape."""
            return max(across, math.ceil(len(tiles) / across) * aspect / _USUAL_ASPECT)

        return cls(planes, tiles, min(range(1, len(tiles) + 1), key=room_taken), aspect)

    @property
    def down(self) -> int:
        return math.ceil(len(self.tiles) / self.across)

    @property
    def proportion(self) -> float:
        """The height of the whole montage over its width."""
        return self.tile_aspect * self.down / self.across

    def layer(self, layer: int) -> NDArray[Any]:
        """The images of one layer, of shape (tiles, rows, columns)."""
        return self.planes.mean[self.tiles, :, :, layer]

    def draw(self, ax: Axes, images: NDArray[Any], title: str, **colours: Any) -> AxesImage:
        """Draw `images`, which have the shape of a `layer` or one more axis for RGBA. NaN is left clear."""
        rows, columns = self.planes.rows, self.planes.columns
        single = all(bins.dimension.size == 1 for bins in self.planes.tiled)
        if single:
            (left, right), (top, bottom) = _edges(columns), _edges(rows)
            image = ax.imshow(images[0], extent=(left, right, bottom, top), origin="upper", aspect="auto", **colours)
            if _row_0_is_at_bottom(self.planes):
                ax.invert_yaxis()
            for axis, bins in ((ax.xaxis, columns), (ax.yaxis, rows)):
                axis.set_major_locator(MaxNLocator(5, integer=not _is_regular(bins), steps=[1, 2, 5, 10]))
        else:
            image = self._draw_tiles(ax, images[:, ::-1] if _row_0_is_at_bottom(self.planes) else images, colours)
        image.set_interpolation("nearest")
        ax.set_box_aspect(self.proportion)
        ax.set_facecolor(MASKED)
        ax.grid(False)
        x, y = (
            axis_label(bins.dimension, by_index=not _is_regular(bins))
            if single
            else f"{drawable(bins.dimension.name, 22)} ({bins.dimension.size:,} points)"
            for bins in (columns, rows)
        )
        set_labels(ax, title, f"{x}\n{self._reduction_notes()}".strip(), y)
        return image

    def _draw_tiles(self, ax: Axes, images: NDArray[Any], colours: dict[str, Any]) -> AxesImage:
        _, height, width, *channels = images.shape
        whole = np.full((self.down * height, self.across * width, *channels), 0 if channels else np.nan, images.dtype)
        names = self._tile_names()
        backing = {"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 1}
        for place, (tile, values) in enumerate(zip(self.tiles, images, strict=True)):
            row, column = divmod(place, self.across)
            whole[row * height : (row + 1) * height, column * width : (column + 1) * width] = values
            size = "small" if self.across < 3 else "xx-small"
            ax.text(
                column + 0.03, row + 0.03, names[tile], va="top", size=size, bbox=backing, clip_on=True, **PLAIN_TEXT
            )
        ax.vlines(range(1, self.across), 0, self.down, colors="white", linewidth=1)
        ax.hlines(range(1, self.down), 0, self.across, colors="white", linewidth=1)
        ax.set(xticks=[], yticks=[], xlim=(0, self.across), ylim=(self.down, 0))
        return ax.imshow(whole, extent=(0, self.across, self.down, 0), origin="upper", aspect="auto", **colours)

    def _tile_names(self) -> list[str]:
        """Label each plane with its indices, after the dimension's name if there is only one."""
        tiled = [bins for bins in self.planes.tiled if bins.dimension.size > 1]
        return [
            f"{drawable(tiled[0].dimension.name, 8)} {indices[0]}" if len(tiled) == 1 else ", ".join(map(str, indices))
            for indices in itertools.product(*(bins.starts for bins in tiled))
        ]

    def _reduction_notes(self) -> str:
        """Say, for the axis label, which planes were left out and how many points each pixel averages."""
        planes, notes = self.planes, []
        tiled = [bins.dimension for bins in planes.tiled if bins.dimension.size > 1]
        if len(tiled) > 1:
            notes.append("tiles: " + drawable(", ".join(each.name for each in tiled), 24))
        if (total := math.prod(each.size for each in tiled)) > len(self.tiles):
            notes.append(f"{len(self.tiles)} of {total:,} planes")
        if planes.rows.width * planes.columns.width > 1:
            notes.append(f"means of {planes.rows.width:,} × {planes.columns.width:,}")
        return "\n".join("; ".join(notes[start : start + 2]) for start in (0, 2)).strip()


def _tile_aspect(planes: Planes) -> float:
    """A plane's height over its width: the true one for an image of space, unless that would be a sliver."""
    rows, columns = planes.rows.dimension, planes.columns.dimension
    spacing, units = (planes.field.geometry.get(key, {}) for key in ("spacing", "units"))
    aspect = rows.size / columns.size
    if rows.name in spacing and columns.name in spacing and units.get(rows.name) == units.get(columns.name):
        aspect *= spacing[rows.name] / spacing[columns.name]
    return aspect if planes.is_spatial and 1 / _MOST_ELONGATED <= aspect <= _MOST_ELONGATED else _USUAL_ASPECT


def _row_0_is_at_bottom(planes: Planes) -> bool:
    """Whether row 0 belongs at the bottom: north, anterior and superior are up. In other images it is at the top."""
    rows, geometry = planes.rows.dimension, planes.field.geometry
    if "affine" in geometry and rows.name in WORLD_AXES:
        direction = np.array(geometry["affine"])[:3, WORLD_AXES.index(rows.name)]
        return bool(direction[np.abs(direction).argmax()] > 0)
    is_latitude = rows.name.lower() in ("lat", "latitude")
    return is_latitude and rows.positions is not None and bool(rows.positions[-1] > rows.positions[0])


def _is_regular(bins: Bins) -> bool:
    """Whether the coordinate is evenly spaced numbers, as an image's axis must be."""
    positions = bins.dimension.positions
    if positions is None or positions.dtype.kind == "M":
        return False
    steps = np.diff(positions.astype(np.float64))
    return bool(np.allclose(steps, steps.mean(), rtol=0.01, atol=0))


def _edges(bins: Bins) -> tuple[float, float]:
    """Where the first pixel starts and the last one ends, along one axis."""
    first, step, size = 0.0, 1.0, bins.dimension.size
    if _is_regular(bins):
        first, last = map(float, bins.dimension.at(np.array([0, -1])))
        step = (last - first) / (size - 1)
    return first - step / 2, first + (size - 0.5) * step


def draw_map(ax: Axes, montage: Montage, layer: int, title: str, quantity: str, *, signed: bool) -> None:
    """Draw one layer with a colour bar. `signed` values get a scale that is white at zero."""
    images = montage.layer(layer)
    if signed:
        high = colour_limit(np.abs(images))
        low = -high
    else:
        low, high = _unsigned_limits(images)
    image = montage.draw(ax, images, title, cmap="RdBu_r" if signed else "viridis", vmin=low, vmax=high)
    colour_bar(ax, image, quantity)


def colour_limit(magnitudes: Floats) -> float:
    """The top of a colour scale that starts at zero. Exact zeros, such as a blank background, have no say."""
    lit = magnitudes[magnitudes > 0]
    return float(np.quantile(lit, 1 - _SATURATED, method="higher")) if lit.size else 1.0


def _unsigned_limits(values: Floats) -> tuple[float, float]:
    known = values[~np.isnan(values)]
    if not known.size:
        return 0.0, 1.0
    low, high = np.quantile(known, [_SATURATED, 1 - _SATURATED], method="nearest")
    return (low, high) if low < high else (known.min(), known.max())


def _polar_colours(first: Floats, second: Floats, radius: float) -> NDArray[np.uint8]:
    """Colour each pair of values, as RGBA: its angle is the hue, and its length the brightness.

    The origin is black, the brightness is full from `radius` outwards, and NaN is clear.
    """
    known = ~np.isnan(first + second)
    hue = np.arctan2(second, first) / (2 * np.pi) % 1
    brightness = np.minimum(np.hypot(first, second) / radius, 1)
    colours = np.zeros((*first.shape, 4), np.uint8)
    for plane, *parts, kept in zip(colours, hue, np.ones_like(hue), brightness, known, strict=True):
        plane[kept, :3] = np.rint(255 * hsv_to_rgb(np.stack([part[kept] for part in parts], axis=-1)))
        plane[kept, 3] = 255
    return colours


def draw_polar(ax: Axes, montage: Montage, first: Floats, second: Floats, names: tuple[str, str]) -> None:
    """Draw two layers of `montage` as one picture, with the colour wheel as an inset to its right."""
    radius = colour_limit(np.hypot(first, second)) / _GAIN
    montage.draw(ax, _polar_colours(first, second, radius), f"Polar map of {names[0]} and {names[1]}")
    side = float(np.clip(0.15 * ax.bbox.width / ax.figure.dpi, 0.65, 1.3))
    _draw_wheel(ax.inset_axes((0.12, -side / 2, side, side), transform=inches_from(ax, 1, 0.5)), radius, names)


def _draw_wheel(ax: Axes, radius: float, names: tuple[str, str]) -> None:
    x, y = np.meshgrid(*[np.linspace(-1, 1, _WHEEL_PIXELS)] * 2)
    wheel = _polar_colours(x[None], y[None], 1)[0]
    wheel[np.hypot(x, y) > 1, 3] = 0
    ax.imshow(wheel, origin="lower", extent=(-1, 1, -1, 1), aspect="auto")
    small: dict[str, Any] = {"size": "small", **PLAIN_TEXT}
    ax.set_xticks([-0.75, 0, 0.75], ["−", "0", "+"], **small)
    ax.set_yticks([-0.75, 0, 0.75], ["−", "0", "+"], **small)
    ax.yaxis.set(ticks_position="right", label_position="right")
    ax.set_xlabel(names[0], labelpad=1, **small)
    ax.set_ylabel(names[1], labelpad=1, **small)
    ax.set_title(f"rim: {float(f'{radius:.2g}'):g}", **small)
    ax.tick_params(length=0, pad=2)
    ax.set_frame_on(False)
    ax.grid(False)
