"""What arrays one TIFF holds and where their pages lie. tifffile parses it, but only logs damage, so we check here."""

import logging
import math
import struct
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from streampca.boxes import Shape
from streampca.errors import DataError, require
from streampca.formats.files import check_length, explained
from streampca.formats.geometry import Geometry, spaced
from streampca.formats.imaging.tiff.calibration import calibration_tags

tifffile = require("tifffile", "imaging")

PAGES = "pages"
"""The dataset that is a file's pages as they are stored, whatever a microscope says of them."""
UNNAMED = "IQ"
"""tifffile's letters for an axis of which nothing is known."""
NEVER_WRITTEN = "was never written"

_CONTRADICTED = "?"  # our letter for pages that are not what the metadata says
_PARSE_ERRORS = (ValueError, RuntimeError, LookupError, ArithmeticError, TypeError, AssertionError, struct.error)
_parsing = threading.local()


@dataclass(frozen=True)
class PageSeries:
    """Pages of one file that share a shape and an encoding, and the axes along which they are arranged."""

    keyframe: Any
    """The tifffile page that says how all of them are encoded."""
    page_shape: Shape
    page_axes: str
    """tifffile's letters for the axes along which the pages are arranged."""
    plane_shape: Shape
    plane_axes: str
    offsets: NDArray[np.int64]
    """(pages, segments): where each strip or tile starts, or 0. An uncompressed page in one piece is one segment."""
    lengths: NDArray[np.int64]
    geometry: Geometry
    name: str = ""
    lacks_pages: bool = False
    """Whether its metadata counts pages that were never written."""
    levels: tuple["PageSeries", ...] = ()
    """The lower resolutions of a pyramid."""


@contextmanager
def open_tiff(path: str, name: str, *, is_checked: bool = True) -> Iterator[Any]:
    """Open a file in tifffile, which is kept from opening other files and from guessing at ScanImage's pages."""
    tifffile.logger().addFilter(_is_not_ours)
    was_active, _parsing.active = getattr(_parsing, "active", False), True
    try:
        flags = {"_multifile": False, "is_mmstack": False, "is_ndtiff": False, "is_scanimage": False}
        with explained(name, *_PARSE_ERRORS), tifffile.TiffFile(path, **flags) as tiff:
            if is_checked:
                _check_last_page(tiff)
            yield tiff
            tiff.pages.cache = False  # a keyframe refers to the file, and so to all that it has cached
    finally:
        _parsing.active = was_active


def _is_not_ours(record: logging.LogRecord) -> bool:
    """Let tifffile log a record only if it does not come from our own parsing, whose faults become errors."""
    return not getattr(_parsing, "active", False)


def _check_last_page(tiff: Any) -> None:
    if not len(tiff.pages):
        raise EOFError("it has no page")
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    if tiff.filehandle.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize):
        raise EOFError(f"its list of pages breaks off after page {len(tiff.pages)}")


def find_series(path: str, tiff: Any) -> list[PageSeries]:
    """Return the series in a file that refers to no other."""
    if tiff.is_imagej and not (tiff.is_ome or tiff.is_shaped):
        return _imagej_series(path, tiff)
    found = tiff.series
    if found[0].kind == "uniform" and _hides_other_pages(found[0], _role):
        del tiff.series
        tiff.is_uniform = False
        found = tiff.series
    if found[0].kind == "generic":
        found = [part for series in found for part in _by_role(series)]
    if tiff.is_gdal:
        _check_one_calibration(path, tiff, found)
    own = [_series(path, tiff, series) for series in found]
    return _join_appended(own) if found[0].kind in ("shaped", "generic") else own


def page_series(path: str, tiff: Any, numbers: Sequence[int] | None = None) -> PageSeries:
    """Return the pages with these `numbers`, or else all, along one unnamed axis. They must be of one kind."""
    numbers = range(len(tiff.pages)) if numbers is None else numbers
    tiff.pages.set_keyframe(numbers[0])
    tiff.pages.useframes = True
    keyframe = tiff.pages.keyframe
    _check_readable(path, keyframe)
    offsets, lengths = _segments(path, tiff, [tiff.pages[number] for number in numbers], keyframe)
    geometry = _geometry(tiff, keyframe)
    return PageSeries(keyframe, (len(numbers),), "I", keyframe.shape, keyframe.axes, offsets, lengths, geometry)


def stored_pages(path: str, tiff: Any) -> PageSeries:
    """Return all the pages, also those that ImageJ and tifffile store after the first without listing them."""
    if len(tiff.pages) > 1:
        with suppress(RuntimeError):  # tifffile's word for a page of another width
            series = page_series(path, tiff)
            if not _hides_other_pages(tiff.pages, lambda _: None):
                return series
        raise DataError(f"{path}: its pages differ in shape or type, so they are not one array: leave out `dataset`")
    series = find_series(path, tiff)[0] if tiff.is_imagej or tiff.is_shaped else page_series(path, tiff)
    shape, page = (len(series.offsets),) * (len(series.offsets) > 1), series.keyframe
    return replace(series, page_shape=shape, page_axes="I" * len(shape), plane_shape=page.shape, plane_axes=page.axes)


def _hides_other_pages(pages: Any, role: Callable[[Any], object]) -> bool:
    """Whether some of `pages` differ in their encoding or `role`, which tifffile may miss as it compares only four.

    A page of another type or height takes the least or the most room, so those two are compared as well.
    """
    room = np.diff([page.dataoffsets[0] for page in pages])
    extremes = {0, 1, int(room.argmin()), int(room.argmax()), len(room)} if len(room) else ()
    return len({(page.hash, role(page)) for page in (pages[number].aspage() for number in extremes)}) > 1


def _role(page: Any) -> tuple[bool, bool, str]:
    return page.is_reduced, page.is_mask, str(page.tags.valueof("PageName", ""))


def _by_role(series: Any) -> list[Any]:
    """Split a series that tifffile joined by shape and type alone into images, previews, masks and named groups.

    Names count only if every page shares its name with another.
    """
    roles = [_role(page.aspage()) for page in series]
    names = Counter(name for _, _, name in roles)
    are_named = "" not in names and min(names.values()) > 1
    groups = defaultdict(list)
    for page, (is_reduced, is_mask, name) in zip(series, roles, strict=True):
        groups[name * are_named, is_reduced, is_mask].append(page)
    if len(groups) == 1:
        return [series]
    shape, axes, parts = series.keyframe.shape, series.keyframe.axes, []
    for (name, _, _), pages in groups.items():
        count = (len(pages),) * (len(pages) > 1)
        parts.append(
            tifffile.TiffPageSeries(
                pages, count + shape, series.dtype, "I" * len(count) + axes, name=name, kind="generic"
            )
        )
    return parts


def _check_one_calibration(path: str, tiff: Any, found: list[Any]) -> None:
    for series in found:
        tags = {calibration_tags(page.aspage()) for page in series if page is not None}
        if len(tags - {(None, ())}) > 1:
            raise DataError(
                f"{path}: its pages differ in their no-data value, scale or offset. "
                f"Give each a file of its own with `gdal_translate -sds {tiff.filename} OUT.tif`"
            )


def _imagej_series(path: str, tiff: Any) -> list[PageSeries]:
    """Return an ImageJ file's series. As in ImageJ, its axes count only if they make up its number of images."""
    stated, first, count = tiff.imagej_metadata, tiff.pages.first, len(tiff.pages)
    planes = math.prod(stated.get(key, 1) for key in ("channels", "slices", "frames"))
    images = stated.get("images", planes)
    if 1 < images < count or planes not in (images, images * first.samplesperpixel):
        if count == 1 and first.is_final:
            stack = replace(page_series(path, tiff), page_shape=(images,))
            offsets, lengths = _in_one_piece(path, tiff, first.dataoffsets[0], images, first)
            found = [replace(stack, offsets=offsets, lengths=lengths)]
        else:
            found = [page_series(path, tiff)]
        if stated.get("channels", 1) > 1 or min(stated.get("slices", 1), stated.get("frames", 1)) > 1:
            found = [replace(found[0], page_axes=_CONTRADICTED)]
    else:
        found = [_series(path, tiff, series) for series in tiff.series]
    if (present := sum(len(each.offsets) * each.keyframe.samplesperpixel for each in found)) < images:
        raise EOFError(f"it has {present} of its {images} planes")
    # ImageJ calls the pages of every plain stack slices, a movie's too.
    return [replace(each, page_axes="I") if each.page_axes == "Z" else each for each in found]


def _check_readable(path: str, keyframe: Any) -> None:
    if keyframe.dtype is None or keyframe.compression not in tifffile.TIFF.DECOMPRESSORS:
        require("imagecodecs", "imaging")
        raise DataError(f"{path} is encoded in a way that tifffile cannot read: save it again, uncompressed")
    if keyframe.is_subsampled and keyframe.compression not in tifffile.TIFF.IMAGE_COMPRESSIONS:
        raise DataError(f"{path} has subsampled colour, which tifffile reads only in JPEG: save it again as RGB")
    if 0 in keyframe.shaped:
        raise ValueError("its pages have no pixels")


def _series(path: str, tiff: Any, series: Any, *, is_level: bool = False) -> PageSeries:
    """Convert one of tifffile's series, and check that all its pages are in the file."""
    keyframe, shape, axes = series.keyframe, tuple(map(int, series.shape)), series.axes
    _check_readable(path, keyframe)
    split = _first_plane_axis(shape, keyframe.shape)
    count, lacks_pages = math.prod(shape[:split]), False
    if series.dataoffset:
        offsets, lengths = _in_one_piece(path, tiff, series.dataoffset, count, keyframe)
    else:
        pages = list(series)
        offsets, lengths = _segments(path, tiff, pages, keyframe)
        lacks_pages = any(page is None for page in pages)
    if count != len(offsets):
        raise EOFError(f"it has {len(offsets)} of its {count} pages")
    return PageSeries(
        *(keyframe, shape[:split], axes[:split], shape[split:], axes[split:], offsets, lengths),
        geometry=_ome_geometry(tiff, series.name) if series.kind == "ome" else _geometry(tiff, keyframe),
        name=series.name or "",
        lacks_pages=lacks_pages,
        levels=() if is_level else tuple(_levels(path, tiff, series)),
    )


def _levels(path: str, tiff: Any, series: Any) -> Iterator[PageSeries]:
    """Yield the lower resolutions, up to the first that is unreadable or lacks the scaling of the full one."""
    with suppress(DataError, EOFError, *_PARSE_ERRORS):
        for level in series.levels[1:]:
            if calibration_tags(level.keyframe) != calibration_tags(series.keyframe):
                return
            yield _series(path, tiff, level, is_level=True)


def _first_plane_axis(shape: Shape, plane: Shape) -> int:
    """Return where a page's own axes start in `shape`, which may have more or fewer axes of size 1 than the page."""
    for split in (max(0, len(shape) - len(plane)), *reversed(range(len(shape)))):
        if [size for size in shape[split:] if size != 1] == [size for size in plane if size != 1]:
            return split
    raise ValueError(f"pages of shape {plane} do not make up an array of shape {shape}")


def _in_one_piece(
    path: str, tiff: Any, start: int, count: int, keyframe: Any
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the offsets and lengths of `count` uncompressed pages that follow one another from byte `start`."""
    check_length(path, start + count * keyframe.nbytes, tiff.filehandle.size)
    return start + keyframe.nbytes * np.arange(count)[:, None], np.broadcast_to(keyframe.nbytes, (count, 1))


def _segments(path: str, tiff: Any, pages: list[Any], keyframe: Any) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the offsets and lengths of the strips or tiles of `pages`, in which None is a page never written."""
    absent = (0,) * len(keyframe.dataoffsets)
    offsets = np.array([absent if page is None else page.dataoffsets for page in pages], np.int64)
    lengths = np.array([absent if page is None else page.databytecounts for page in pages], np.int64)
    offsets[lengths == 0] = 0
    check_length(path, int((offsets + lengths).max()), tiff.filehandle.size)
    if keyframe.is_final and offsets.all() and (offsets[:, 1:] == (offsets + lengths)[:, :-1]).all():
        return offsets[:, :1], np.broadcast_to(keyframe.nbytes, (len(pages), 1))
    if offsets.shape[1] != math.prod(keyframe.chunked):
        raise ValueError(f"a page has {offsets.shape[1]} strips or tiles, not {math.prod(keyframe.chunked)}")
    return offsets, lengths


def _kind(series: PageSeries) -> object:
    """Return what series must share to be parts of one: their encoding, their name and their role."""
    page = series.keyframe
    role = (series.name, page.is_reduced, page.is_mask, page.tags.valueof("Orientation", 1), calibration_tags(page))
    return page.hash, series.plane_shape, series.offsets.shape[1], role


def _join_appended(found: list[PageSeries]) -> list[PageSeries]:
    """Join the series of a writer that appended frames or volumes, and made each write a series of its own."""
    first = found[0]
    if len(found) == 1 or len(set(map(_kind, found))) > 1:
        return found
    letters = {each.page_axes for each in found}
    if letters <= {"", "T", *UNNAMED}:
        shape, axes = (sum(len(each.offsets) for each in found),), "T" if "T" in letters else "I"
        arranged = replace(first, page_shape=shape, page_axes=axes)
    elif len({(each.page_axes, each.page_shape[1:]) for each in found}) == 1 and first.page_axes[0] == "T":
        arranged = replace(first, page_shape=(sum(each.page_shape[0] for each in found), *first.page_shape[1:]))
    elif len({(each.page_axes, each.page_shape) for each in found}) == 1:
        arranged = replace(first, page_shape=(len(found), *first.page_shape), page_axes="I" + first.page_axes)
    else:
        return found
    offsets, lengths = (np.concatenate([getattr(each, key) for each in found]) for key in ("offsets", "lengths"))
    return [replace(arranged, offsets=offsets, lengths=lengths, levels=())]


def _ome_geometry(tiff: Any, name: str) -> Geometry:
    images = ElementTree.fromstring(tiff.ome_metadata).findall("{*}Image")
    pixels = next((image for image in images if image.get("Name") == name), images[0]).find("{*}Pixels")
    return {} if pixels is None else pixels_geometry(pixels)


def pixels_geometry(pixels: ElementTree.Element) -> Geometry:
    """Return the spacing that an OME `Pixels` element gives."""
    keys = {"x": "PhysicalSizeX", "y": "PhysicalSizeY", "z": "PhysicalSizeZ", "time": "TimeIncrement"}
    return spaced(
        {
            axis: (pixels.get(key), pixels.get(f"{key}Unit", "s" if axis == "time" else "um"))
            for axis, key in keys.items()
        }
    )


def _geometry(tiff: Any, keyframe: Any) -> Geometry:
    """Return the spacing that ImageJ's metadata and the resolution tags give."""
    stated = tiff.imagej_metadata or {}
    # Inches are what writers put when they know nothing: 72 dots to each.
    unit = stated.get("unit", "cm" if keyframe.resolutionunit == tifffile.RESUNIT.CENTIMETER else None)
    steps = {"time": (stated.get("finterval"), stated.get("tunit", "s"))}
    if unit:
        x, y = (1 / dots if dots else None for dots in keyframe.resolution)
        steps |= {
            "x": (x, unit),
            "y": (y, stated.get("yunit", unit)),
            "z": (stated.get("spacing"), stated.get("zunit", unit)),
        }
    return spaced(steps)
