"""What a TIFF's stored numbers stand for: ImageJ's calibration, GDAL's scaling, MD Gel's roots, or only colours."""

import functools
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

import numpy as np
from numpy.polynomial.polynomial import polyval
from numpy.typing import NDArray

from streampca.boxes import Box
from streampca.formats.conventions.decoded import Scaling, unusable

Floats = NDArray[np.float64]

_GDAL_METADATA, _GDAL_NODATA = 42112, 42113
_IMAGEJ_NONE, _IMAGEJ_DENSITY = 20, 21
_WHITE_IS_ZERO = 0
_PALETTE = 3
_SHOW_RAW_DATA = ("imagej", "ome", "lsm", "stk", "fluoview", "nih", "micromanager", "sis", "metaseries")
"""tifffile's flags for the programs that save measurements with the lookup table by which they were shown."""


def _polynomial(x: Floats, *coefficients: float) -> Floats:
    return np.asarray(polyval(x, coefficients))


# By ImageJ's number for each function: how many coefficients it has, and its formula.
_IMAGEJ_FUNCTIONS: dict[int, tuple[int, Callable[..., Floats]]] = {
    **{degree - 1: (degree + 1, _polynomial) for degree in (1, 2, 3, 4)},
    4: (2, lambda x, a, b: a * np.exp(b * x)),
    5: (2, lambda x, a, b: a * x**b),
    6: (2, lambda x, a, b: np.where(x == 0, -1000 * a, a * np.log(b * x))),
    7: (4, lambda x, a, b, c, d: d + (a - d) / (1 + (x / c) ** b)),
    8: (4, lambda x, a, b, c, d: np.where(x > a, b * (x - a) ** c * np.exp((a - x) / d), 0)),
    9: (3, lambda x, a, b, c: np.where(x > c, a + b * np.log(x - c), np.nan)),
    10: (4, lambda x, a, b, c, d: np.where((a <= x) & (x < d), c * ((x - a) / (d - x)) ** (1 / b), 0)),
    11: (3, lambda x, a, b, c: a * np.exp(-b * x) + c),
    12: (4, lambda x, a, b, c, d: a + (b - a) * np.exp(-((x - c) ** 2) / (2 * d**2))),
    13: (3, lambda x, a, b, c: a * (1 - np.exp(-b * x)) + c),
}


@dataclass(frozen=True, eq=False)
class Calibration:
    """The rule that turns stored numbers, which have been cast to `dtype`, into what they stand for.

    It has a table or a scaling. With neither, it undoes the shift by which ImageJ stores signed 16-bit values.
    """

    dtype: np.dtype[Any]
    table: NDArray[Any] | None = None
    """The value that each stored number stands for."""
    scaling: Scaling | None = None
    """GDAL's scaling, whose scale and offset have the axes of a page."""

    def apply(self, values: NDArray[Any], part: Box) -> None:
        """Decode in place `values`, whose last axes are this `part` of a page."""
        if self.scaling:
            self.scaling.apply(values, part)
        elif self.table is not None:
            values[...] = self.table[values.astype(np.intp)]
        else:  # cast to int16, ImageJ's shifted numbers are right but for their highest bit
            values ^= np.int16(-32768)


def calibration_tags(page: Any) -> tuple[str | None, tuple[tuple[str, int, str], ...]]:
    """Return GDAL's no-data value, and the (role, band, value) of each of its scales and offsets, unparsed."""
    items: list[ElementTree.Element] = []
    if text := page.tags.valueof(_GDAL_METADATA):
        with suppress(ElementTree.ParseError):  # GDAL, too, reads on without it
            items += ElementTree.fromstring(text).iter("Item")
    scaling = (item for item in items if item.get("role") in ("scale", "offset") and "sample" in item.attrib)
    found = tuple((item.attrib["role"], int(item.attrib["sample"]), item.text or "") for item in scaling)
    return page.tags.valueof(_GDAL_NODATA), found


def no_data_of(name: str, page: Any) -> float | None:
    """Return GDAL's no-data value, rounded to the page's type. None if there is none, or the type cannot hold it."""
    if (text := page.tags.valueof(_GDAL_NODATA)) is None or not text.strip():
        return None
    value = _number(name, "no-data value", text)
    if page.dtype.kind == "f":
        limit = float(np.finfo(page.dtype).max)
        # The largest float32 is often written with too few digits, rounded up or down.
        is_limit = abs(abs(value) / limit - 1) < 1e-5
        with np.errstate(over="ignore"):
            return float(page.dtype.type(np.copysign(limit, value) if is_limit else value))
    if page.dtype.kind not in "iu" or not value.is_integer():
        return None
    return value if float(np.iinfo(page.dtype).min) <= value <= float(np.iinfo(page.dtype).max) else None


def find_calibration(name: str, page: Any, plane_shape: tuple[int, ...]) -> Calibration | None:
    """Return the page's calibration, or None if the stored numbers are the values."""
    tiff = page.parent
    if tiff.is_imagej and "cf" in tiff.imagej_metadata:
        return _imagej(name, page, tiff.imagej_metadata)
    if page.index == 0 and tiff.is_mdgel:
        return _md_gel(page, tiff.mdgel_metadata)
    return _gdal(name, page, plane_shape) if _GDAL_NODATA in page.tags or _GDAL_METADATA in page.tags else None


def _number(name: str, what: str, text: object) -> float:
    try:
        return float(str(text).replace(",", "."))
    except ValueError:
        raise unusable(name, f"its {what} is {text!r}, not a number") from None


def _imagej(name: str, page: Any, stated: Mapping[str, Any]) -> Calibration | None:
    function = stated["cf"]
    # ImageJ calibrates only 8-bit and 16-bit grey images, and holds signed ones shifted by 32,768.
    if function == _IMAGEJ_NONE or page.dtype.char not in "BH" or page.photometric == 2:
        return None
    if function == _IMAGEJ_DENSITY:
        if page.dtype.char != "B":
            return None
        levels = np.arange(256.0)[:: -1 if page.photometric == _WHITE_IS_ZERO else 1]
        return Calibration(np.dtype(np.float64), np.log10(255 / np.maximum(levels, 0.5)))
    if function not in _IMAGEJ_FUNCTIONS:
        raise unusable(name, f"it lacks the formula of ImageJ's calibration function {function}")
    keys = [f"c{number}" for number in range(_IMAGEJ_FUNCTIONS[function][0])]
    coefficients = tuple(_number(name, f"coefficient {key}", stated.get(key)) for key in keys)
    clips = stated.get("zeroclip") is True
    if function == 0 and not clips and coefficients == (0, 1):
        return None
    if function == 0 and not clips and coefficients == (-32768, 1) and page.dtype.char == "H":
        return Calibration(np.dtype(np.int16))
    return _imagej_table(function, coefficients, clips, page.dtype.itemsize)


@functools.lru_cache(maxsize=16)
def _imagej_table(function: int, coefficients: tuple[float, ...], clips: bool, itemsize: int) -> Calibration:
    """Tabulate one of ImageJ's functions. It is cached, so that the thousands of files of a stack share one table."""
    with np.errstate(all="ignore"):
        table = _IMAGEJ_FUNCTIONS[function][1](np.arange(256.0**itemsize), *coefficients)
    return Calibration(np.dtype(np.float64), np.maximum(table, 0) if clips else table)


def _md_gel(page: Any, stated: Mapping[str, Any]) -> Calibration | None:
    """Calibrate a Molecular Dynamics scan, which stores its values, or their square roots, in units of a fraction."""
    power = {2: 2, 128: 1}.get(stated["FileTag"])
    if power is None or page.dtype.char not in "BH":
        return None
    numerator, denominator = stated["ScalePixel"]
    return Calibration(np.dtype(np.float64), np.arange(256.0**page.dtype.itemsize) ** power * numerator / denominator)


def _gdal(name: str, page: Any, plane_shape: tuple[int, ...]) -> Calibration | None:
    no_data = no_data_of(name, page)
    missing = () if no_data is None or np.isnan(no_data) else (no_data,)
    terms = {"scale": [1.0] * page.samplesperpixel, "offset": [0.0] * page.samplesperpixel}
    for role, band, text in calibration_tags(page)[1]:
        if 0 <= band < page.samplesperpixel:
            terms[role][band] = _number(name, role, text)
    if not np.isfinite(list(terms.values())).all():
        raise unusable(name, "a scale or an offset is not finite")
    if set(terms["scale"]) != {1} or any(terms["offset"]):
        shape = [1] * len(plane_shape)
        if page.samplesperpixel > 1:
            long_axes = [axis for axis, size in enumerate(plane_shape) if size > 1]
            shape[long_axes[0 if page.shaped[0] > 1 else -1]] = page.samplesperpixel
        scale, offset = (np.reshape(terms[role], shape) for role in ("scale", "offset"))
        scaling = Scaling(np.dtype(np.float64), missing=missing, scale=scale, offset=offset)
    elif missing:
        scaling = Scaling(np.result_type(page.dtype, np.float32), missing=missing)
    else:
        return None
    return Calibration(scaling.dtype, scaling=scaling)


def has_colour_indices(page: Any) -> bool:
    """Whether the numbers of a palette image only stand for colours, and are not measurements.

    They count as measurements if the palette is a ramp, in which red, green and blue each only rise or only fall.
    """
    if page.photometric != _PALETTE or page.colormap is None:
        return False
    if any(getattr(page.parent, f"is_{flag}") for flag in _SHOW_RAW_DATA):
        return False
    colours = np.reshape(page.colormap, (3, -1)).astype(np.int64)
    used = np.flatnonzero(colours.any(axis=0)).max(initial=0) + 1  # writers pad the map with black
    steps = np.diff(colours[:, :used])
    return bool(((steps > 0).any(axis=1) & (steps < 0).any(axis=1)).any())
