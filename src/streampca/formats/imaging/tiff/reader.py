"""TIFF: plain stacks, ImageJ's, OME's, Micro-Manager's and ScanImage's, in one file or in many.

`series` finds what one file holds, and `pages` reads it. `ome` and `scanimage` work out where the pages of an array
lie among several files, and `assembled` reads that.
"""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from streampca.errors import DataError, UsageError
from streampca.formats.base import Array
from streampca.formats.files import opened
from streampca.formats.imaging.tiff.calibration import calibration_tags
from streampca.formats.imaging.tiff.ome import ImageIndex, find_index, open_image
from streampca.formats.imaging.tiff.pages import ArrangedPages, TiffArray, array_of
from streampca.formats.imaging.tiff.scanimage import (
    AcquisitionFile,
    acquisitions,
    find_acquisition_file,
    open_acquisition,
)
from streampca.formats.imaging.tiff.series import PAGES, find_series, open_tiff, stored_pages
from streampca.formats.stacks import Attempt
from streampca.system.files import read_at

_ALPHA = (1, 2)  # associated and unassociated
_BUFFER_BYTES = 1 << 22


@dataclass(frozen=True)
class _StandaloneFile:
    """The arrays of a file that stands alone."""

    arrays: list[TiffArray]
    names: list[str]
    levels: dict[str, TiffArray] = field(default_factory=dict)
    """The lower resolutions, which are read only if they are asked for."""
    masked_by: str | None = None
    """What marks some of its pixels as having no data, other than their value."""


def has_signature(path: str) -> bool:
    with opened(path, path) as descriptor:
        return read_at(descriptor, 0, 2) in (b"II", b"MM")


def open_file(path: str, dataset: str | None) -> Array:
    """Also for a mask or for labels, where a palette's indices are just what is wanted."""
    return open_files([path], dataset, takes_indices=True)[path]


def open_files(
    paths: Sequence[str],
    dataset: str | None,
    *,
    apart: bool = False,
    attempt: Attempt = contextlib.nullcontext,
    takes_indices: bool = False,
) -> dict[str, Array]:
    """The arrays in `paths`, each under the first of its paths. See `formats.open_paths`."""
    arrays: dict[str, ArrangedPages] = {}
    indices, found = _survey(paths, dataset, attempt)
    for path, contents in found.items():
        if isinstance(contents, _StandaloneFile):
            with attempt():
                array = _chosen(path, contents, dataset)
                if array.has_colour_indices and not takes_indices and dataset != PAGES:
                    raise DataError(
                        f"{path} holds indices into a palette whose colours are in no order: save it again as RGB or "
                        f"grey, or give --dataset {PAGES} if the indices are the data"
                    )
                arrays[path] = array
    parts = {part: path for path, part in found.items() if isinstance(part, AcquisitionFile)}
    for group in ([part] for part in parts) if apart else acquisitions(list(parts)):
        with attempt():
            arrays[parts[group[0]]] = open_acquisition(group, dataset)
    for index, named in indices.items():
        with attempt():
            for number in _chosen_images(index, named, dataset, apart=apart):
                own = open_image(index.images[number], index, named, _dataset(index, number), apart=apart)
                arrays |= {named.get(path, next(iter(named.values()))): array for path, array in own.items()}
    _check_same_sense(list(arrays.values()))
    return dict(arrays)


def list_arrays(path: str) -> list[Array]:
    return list_files([path])


def list_files(paths: Sequence[str]) -> list[Array]:
    """Every array in `paths`, once."""
    arrays: list[Array] = []
    indices, found = _survey(paths, None, contextlib.nullcontext)
    for contents in found.values():
        arrays += [*contents.arrays, *contents.levels.values()] if isinstance(contents, _StandaloneFile) else []
    for group in acquisitions([part for part in found.values() if isinstance(part, AcquisitionFile)]):
        arrays += [open_acquisition(group, dataset) for dataset in (None, *group[0].datasets)]
    for index, named in indices.items():
        for number in _images_in(index, named):
            dataset = str(number) if len(index.images) > 1 else None
            arrays += open_image(index.images[number], index, named, dataset, apart=False).values()
    return arrays


def _survey(
    paths: Sequence[str], dataset: str | None, attempt: Attempt
) -> tuple[dict[ImageIndex, dict[str, str]], dict[str, _StandaloneFile | AcquisitionFile]]:
    """The files that each index lists, as {absolute path: path as given}, and what the other files hold.

    An index is parsed once, however many of its files repeat it.
    """
    listed: dict[str, ImageIndex] = {}
    found: dict[str, _StandaloneFile | AcquisitionFile] = {}
    for path in paths:
        if (location := os.path.abspath(path)) in listed:
            continue
        with attempt(), open_tiff(path, path) as tiff:
            if dataset == PAGES:
                found[path] = _StandaloneFile([array_of(path, stored_pages(path, tiff), PAGES)], [""])
            elif index := find_index(location, tiff):
                listed |= {file: index for image in index.images for file in image.paths}
            elif not tiff.is_ome and (part := find_acquisition_file(path, tiff)):
                found[path] = part
            else:
                found[path] = _contents(path, tiff)
    indices: dict[ImageIndex, dict[str, str]] = defaultdict(dict)
    for path in paths:  # only now: a file need not say that it belongs to an image
        if index := listed.get(location := os.path.abspath(path)):
            indices[index][location] = path
            found.pop(path, None)
    return indices, found


def _contents(path: str, tiff: object) -> _StandaloneFile:
    found = find_series(path, tiff)
    return _StandaloneFile(
        [array_of(path, series, str(number) if len(found) > 1 else None) for number, series in enumerate(found)],
        [series.name for series in found],
        {
            f"{number}/{level}": array_of(path, each, f"{number}/{level}")
            for number, series in enumerate(found)
            for level, each in enumerate(series.levels, 1)
        },
        _masked_by(path, tiff),
    )


def _chosen(path: str, contents: _StandaloneFile, dataset: str | None) -> TiffArray:
    arrays = contents.arrays
    _check_side_scaling(path)
    if contents.masked_by:
        raise DataError(
            f"{path} has pixels without data, marked by {contents.masked_by}, which streampca does not apply: "
            f"make them NaN with `gdalwarp -ot Float32 -dstnodata nan {path} OUT.tif`"
        )
    if dataset in contents.levels:
        return contents.levels[dataset]
    if len(arrays) == 1 and not (contents.levels and "/" in (dataset or "")):
        return arrays[0]
    shapes = {number: array.header.shape for number, array in enumerate(arrays)}
    return arrays[_choice(path, shapes, contents.names, dataset)]


def _choice(path: str, shapes: Mapping[int, tuple[int, ...]], names: Sequence[str], dataset: str | None) -> int:
    """The number of the series that `dataset` means, by number or by name. An error lists those with `shapes`."""
    if dataset and dataset.isdecimal() and int(dataset) < len(names):
        return int(dataset)
    if dataset and names.count(dataset) == 1:
        return names.index(dataset)
    listing = ", ".join(f"{n} {shape}" + f" {names[n]!r}" * bool(names[n]) for n, shape in list(shapes.items())[:10])
    listing += f" and {len(shapes) - 10} more" if len(shapes) > 10 else ""
    if dataset is None:
        raise UsageError(f"{path} holds several series of images, {listing}: choose one by its number with `dataset`")
    raise DataError(f"{path} has no series {dataset!r}: choose among {listing}")


def _images_in(index: ImageIndex, files: Iterable[str]) -> list[int]:
    """The numbers of the images that have planes in any of `files`."""
    wanted = set(files)
    return [number for number, image in enumerate(index.images) if not wanted.isdisjoint(image.paths)]


def _chosen_images(index: ImageIndex, named: Mapping[str, str], dataset: str | None, *, apart: bool) -> list[int]:
    """One image, such as a position; or several that the user has said are time points."""
    own = _images_in(index, named)
    if len(index.images) == 1 or (dataset is None and len(own) == 1):
        return own
    if apart and dataset is None and all(_dataset(index, number) is None for number in own):
        return own
    images, (first, *others) = index.images, named.values()
    shapes = {number: images[number].table.squeezed().files.shape + (images[number].plane or ()) for number in own}
    name = f"the set of {first} to {others[-1]}" if others else first
    return [_choice(name, shapes, [image.name for image in images], dataset)]


def _dataset(index: ImageIndex, number: int) -> str | None:
    """What, besides any of its files, opens this image again."""
    return str(number) if number in index.sharing_files else None


def _check_same_sense(arrays: Sequence[ArrangedPages]) -> None:
    for array in arrays:
        if array.sense != arrays[0].sense:
            how = "their Orientation tags" if array.sense[0] != arrays[0].sense[0] else "whether 0 is black or white"
            raise DataError(
                f"{array.header.name} and {arrays[0].header.name} differ in {how}, so their pixels cannot be "
                "compared as they are stored: save them again alike"
            )


def _masked_by(path: str, tiff: Any) -> str | None:
    """What marks pixels of the open file as having no data, in GDAL's order. None if nothing does."""
    page, is_of_gdal = tiff.pages.first, tiff.is_geotiff or tiff.is_gdal
    pages = (each.aspage() for each in tiff.pages) if is_of_gdal else ()
    if masks := [each for each in pages if each.is_mask and not each.is_reduced]:
        return "its mask band" if any(map(_has_zero, masks)) else None
    if os.path.isfile(beside := f"{path}.msk"):
        with open_tiff(beside, beside) as other:
            return beside if _has_zero(other.pages.first) else None
    if calibration_tags(page)[0] is not None:
        return None
    if os.path.isfile(beside := f"{path}.aux.xml") and b"<NoDataValue" in Path(beside).read_bytes():
        return f"the no-data value in {beside}"
    has_alpha = page.samplesperpixel in (2, 4) and page.extrasamples and page.extrasamples[-1] in _ALPHA
    if is_of_gdal and has_alpha and page.dtype.char in "BH" and _has_zero(page, last_band=True):
        return "its alpha band"
    return None


def _check_side_scaling(path: str) -> None:
    """Refuse a scale or an offset that GDAL keeps beside the file, where it overrides the file's own."""
    if os.path.isfile(beside := f"{path}.aux.xml") and re.search(rb"<(Scale|Offset)>", Path(beside).read_bytes()):
        raise DataError(
            f"{path} has a scale or an offset in {beside}, which streampca does not apply: "
            f"apply it with `gdal_translate -unscale -ot Float32 {path} OUT.tif`"
        )


def _has_zero(page: Any, *, last_band: bool = False) -> bool:
    """Reads the page a strip or tile at a time. A tile may reach beyond the page, and one that is absent is 0."""
    for values, (band, _, top, left, _), _ in page.segments(maxworkers=1, buffersize=_BUFFER_BYTES):
        if last_band and band < page.shaped[0] - 1:
            continue
        bands = slice(-1 if last_band else 0, None)
        if values is None or not values[:, : page.imagelength - top, : page.imagewidth - left, bands].all():
            return True
    return False
