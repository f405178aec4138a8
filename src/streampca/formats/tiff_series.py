"""What arrays a TIFF holds and where their pages lie. tifffile parses it, but only logs damage, so we check it here."""

import logging
import math
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from streampca.boxes import Shape
from streampca.errors import DataError, require
from streampca.formats.files import check_length, explained
from streampca.formats.geometry import Geometry, spaced

_tifffile = require("tifffile", "imaging")

_PARSE_ERRORS = (ValueError, RuntimeError, LookupError, ArithmeticError, TypeError, AssertionError, struct.error)
_UNNAMED = "IQ"
_parsing = threading.local()


@dataclass(frozen=True)
class Series:
    """Pages of one kind, arranged along some axes."""

    keyframe: Any
    """The tifffile page that says how all of them are encoded."""
    page_shape: Shape
    page_axes: str
    """tifffile's letters for the axes along which the pages are arranged."""
    plane_shape: Shape
    plane_axes: str
    offsets: NDArray[np.int64]
    """(pages, segments): where each strip or tile starts. An uncompressed page in one piece is one segment."""
    lengths: NDArray[np.int64]
    geometry: Geometry


@contextmanager
def parsed(path: str, name: str) -> Iterator[Any]:
    _tifffile.logger().addFilter(_is_not_ours)
    _parsing.active = True
    try:
        # Each file stands for its own pages only: a glob over a set that refer to each other would repeat them all.
        alone = {"_multifile": False, "is_mmstack": False, "is_ndtiff": False}
        # Old ScanImage files have their pages guessed from the file's size; only BigTIFF ones describe their axes.
        with explained(name, *_PARSE_ERRORS), _tifffile.TiffFile(path, is_scanimage=False, **alone) as tiff:
            tiff.is_scanimage = tiff.is_bigtiff and tiff.pages.first.is_scanimage
            yield tiff
            tiff.pages.cache = False  # a keyframe refers to the file, and so to all that it has cached
    finally:
        _parsing.active = False


def _is_not_ours(record: logging.LogRecord) -> bool:
    return not getattr(_parsing, "active", False)


def find_series(path: str) -> list[Series]:
    with parsed(path, path) as tiff:
        _check_last_page(tiff)
        found = [_series(path, tiff, series) for series in tiff.series]
        if tiff.is_imagej and not tiff.is_ome:
            planes = sum(len(each.offsets) * each.keyframe.samplesperpixel for each in found)
            if planes < (promised := tiff.imagej_metadata.get("images", 1)):
                raise EOFError(f"it has {planes} of its {promised} planes")
        return found if tiff.is_ome else _join_appended(found)


def _check_last_page(tiff: Any) -> None:
    if not len(tiff.pages):
        raise EOFError("it has no page")
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    if tiff.filehandle.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize):
        raise EOFError(f"its list of pages breaks off after page {len(tiff.pages)}")


def _series(path: str, tiff: Any, series: Any) -> Series:
    keyframe, shape, axes = series.keyframe, tuple(map(int, series.shape)), series.axes
    if keyframe.dtype is None or keyframe.compression not in _tifffile.TIFF.DECOMPRESSORS:
        require("imagecodecs", "imaging")
        raise DataError(f"{path} is encoded in a way that tifffile cannot read: save it again, uncompressed")
    if 0 in keyframe.shaped:
        raise ValueError("its pages have no pixels")
    split = _first_plane_axis(shape, keyframe.shape)
    page_shape, page_axes = shape[:split], axes[:split]
    if series.dataoffset is not None:
        count = math.prod(page_shape)
        check_length(path, series.dataoffset + count * keyframe.nbytes, tiff.filehandle.size)
        offsets = series.dataoffset + keyframe.nbytes * np.arange(count)[:, None]
        lengths = np.broadcast_to(keyframe.nbytes, offsets.shape)
    else:
        pages = list(series)
        offsets, lengths = _segments([page for page in pages if page is not None], keyframe)
        check_length(path, int((offsets + lengths).max()), tiff.filehandle.size)
        if None in pages:
            page_shape, page_axes = _part_in_this_file(pages, page_shape, page_axes)
    if series.kind == "scanimage" and math.prod(page_shape) != len(offsets):  # it was stopped, or split over files
        channels = dict(zip(page_axes, page_shape, strict=True)).get("C", 1)
        page_shape, page_axes = ((len(offsets) // channels, channels), "TC") if channels > 1 else ((len(offsets),), "T")
    if math.prod(page_shape) != len(offsets):
        raise EOFError(f"it has {len(offsets)} of its {math.prod(page_shape)} pages")
    return Series(
        keyframe, page_shape, page_axes, shape[split:], axes[split:], offsets, lengths, _geometry(tiff, series)
    )


def _first_plane_axis(shape: Shape, plane: Shape) -> int:
    """Where a page's own axes start in `shape`, which may have more or fewer axes of size 1 than the page."""
    for split in (max(0, len(shape) - len(plane)), *reversed(range(len(shape)))):
        if [size for size in shape[split:] if size != 1] == [size for size in plane if size != 1]:
            return split
    raise ValueError(f"pages of shape {plane} do not make up an array of shape {shape}")


def _segments(pages: list[Any], keyframe: Any) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    offsets = np.array([page.dataoffsets for page in pages], np.int64)
    lengths = np.array([page.databytecounts for page in pages], np.int64)
    if not (offsets > 0).all() or not (lengths > 0).all():
        raise EOFError("some of its strips or tiles were never written")
    if keyframe.is_final and (offsets[:, 1:] == (offsets + lengths)[:, :-1]).all():
        return offsets[:, :1], np.broadcast_to(keyframe.nbytes, (len(pages), 1))
    if offsets.shape[1] != math.prod(keyframe.chunked):
        raise ValueError(f"a page has {offsets.shape[1]} strips or tiles, not {math.prod(keyframe.chunked)}")
    return offsets, lengths


def _part_in_this_file(pages: list[Any], shape: Shape, axes: str) -> tuple[Shape, str]:
    """The shape and axes of the pages that are here, of an OME image that is spread over files."""
    present = np.array([page is not None for page in pages]).reshape(shape)
    sizes = [len(np.unique(indices)) for indices in present.nonzero()]
    kept = [axis for axis, size in enumerate(sizes) if size > 1]
    return tuple(sizes[axis] for axis in kept), "".join(axes[axis] for axis in kept)


def _join_appended(found: list[Series]) -> list[Series]:
    """One series, where a writer that appended frames or volumes made each write a series of its own."""
    first = found[0]
    if len(found) == 1 or len({(each.keyframe.hash, each.plane_shape, each.offsets.shape[1]) for each in found}) > 1:
        return found
    letters = {each.page_axes for each in found}
    if letters <= {"", "T", *_UNNAMED}:
        shape, axes = (sum(len(each.offsets) for each in found),), "T" if "T" in letters else "I"
        arranged = replace(first, page_shape=shape, page_axes=axes)
    elif len({(each.page_axes, each.page_shape[1:]) for each in found}) == 1 and first.page_axes[0] == "T":
        arranged = replace(first, page_shape=(sum(each.page_shape[0] for each in found), *first.page_shape[1:]))
    elif len({(each.page_axes, each.page_shape) for each in found}) == 1:
        arranged = replace(first, page_shape=(len(found), *first.page_shape), page_axes="I" + first.page_axes)
    else:
        return found
    offsets, lengths = (np.concatenate([getattr(each, key) for each in found]) for key in ("offsets", "lengths"))
    return [replace(arranged, offsets=offsets, lengths=lengths)]


def _geometry(tiff: Any, series: Any) -> Geometry:
    if series.kind == "ome":
        images = ElementTree.fromstring(tiff.ome_metadata).findall("{*}Image")
        pixels = next((image for image in images if image.get("Name") == series.name), images[0]).find("{*}Pixels")
        said = {} if pixels is None else pixels.attrib
        keys = {"x": "PhysicalSizeX", "y": "PhysicalSizeY", "z": "PhysicalSizeZ", "time": "TimeIncrement"}
        return spaced(
            {
                axis: (said.get(key), said.get(f"{key}Unit", "s" if axis == "time" else "um"))
                for axis, key in keys.items()
            }
        )
    said = tiff.imagej_metadata or {}
    # Inches are what writers put when they know nothing: 72 dots to each.
    unit = said.get("unit", "cm" if series.keyframe.resolutionunit == _tifffile.RESUNIT.CENTIMETER else None)
    steps = {"time": (said.get("finterval"), said.get("tunit", "s"))}
    if unit:
        x, y = (1 / dots if dots else None for dots in series.keyframe.resolution)
        steps |= {
            "x": (x, unit),
            "y": (y, said.get("yunit", unit)),
            "z": (said.get("spacing"), said.get("zunit", unit)),
        }
    return spaced(steps)
