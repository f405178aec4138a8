"""Opening TIFFs: which arrays some files hold, which of them is meant, and which must be refused."""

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
from streampca.formats.read_ahead import read_ahead
from streampca.formats.stacks import Attempt
from streampca.system.files import read_at

_ALPHA = (1, 2)  # associated and unassociated
_BUFFER_BYTES = 1 << 22


@dataclass(frozen=True)
class _StandaloneFile:
    """The arrays of a TIFF that is not part of an acquisition or of an image in several files."""

    arrays: list[TiffArray]
    names: list[str]
    levels: dict[str, TiffArray] = field(default_factory=dict)
    """The lower resolutions, which are read only if they are asked for."""
    masked_by: str | None = None
    """What marks some of its pixels as having no data, other than their value."""


def has_signature(path: str) -> bool:
    """Whether the file starts as a TIFF does."""
    with opened(path, path) as descriptor:
        return read_at(descriptor, 0, 2) in (b"II", b"MM")


def open_file(path: str, dataset: str | None) -> Array:
    """Open one TIFF. It may be a mask or labels, so a palette's indices are accepted as its values."""
    return open_files([path], dataset, takes_indices=True)[path]


def open_files(
    paths: Sequence[str],
    dataset: str | None,
    *,
    apart: bool = False,
    attempt: Attempt = contextlib.nullcontext,
    takes_indices: bool = False,
) -> dict[str, Array]:
    """Open the arrays in `paths`, each keyed by the first of its paths. See `catalog.open_paths` for the options."""
    arrays: dict[str, ArrangedPages] = {}
    indices, found = _survey(paths, dataset, attempt)
    for path, contents in found.items():
        if isinstance(contents, _StandaloneFile):
            with attempt():
                array = _chosen_array(path, contents, dataset)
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
    _check_same_display(list(arrays.values()))
    return dict(arrays)


def list_arrays(path: str) -> list[Array]:
    return list_files([path])


def list_files(paths: Sequence[str]) -> list[Array]:
    """Open every array in `paths`, once."""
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
    """Sort the files into those that an index lists, the files of acquisitions, and those that stand alone.

    The first result has the files of each index, as {absolute path: path as given}. The second says what each other
    file is. An index is parsed once, however many of its files repeat it.
    """
    listed: dict[str, ImageIndex] = {}
    found: dict[str, _StandaloneFile | AcquisitionFile] = {}

    def examine(path: str) -> ImageIndex | _StandaloneFile | AcquisitionFile:
        if index := listed.get(location := os.path.abspath(path)):
            return index
        with open_tiff(path, path) as tiff:
            if dataset == PAGES:
                return _StandaloneFile([array_of(path, stored_pages(path, tiff), PAGES)], [""])
            if index := find_index(location, tiff):
                return index
            return (not tiff.is_ome and find_acquisition_file(path, tiff)) or _standalone_file(path, tiff)

    with read_ahead(examine, paths) as results:
        for path, result in results:
            if os.path.abspath(path) in listed:
                continue
            with attempt():
                if isinstance(contents := result(), ImageIndex):
                    listed.update({file: contents for image in contents.images for file in image.paths})
                else:
                    found[path] = contents
    indices: dict[ImageIndex, dict[str, str]] = defaultdict(dict)
    for path in paths:  # only now: a file need not say that it belongs to an image
        if index := listed.get(location := os.path.abspath(path)):
            indices[index][location] = path
            found.pop(path, None)
    return indices, found


def _standalone_file(path: str, tiff: object) -> _StandaloneFile:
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


def _chosen_array(path: str, contents: _StandaloneFile, dataset: str | None) -> TiffArray:
    """Return the series or pyramid level that `dataset` means, unless GDAL's masks or side file would change it."""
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
    return arrays[_chosen_number(path, shapes, contents.names, dataset)]


def _chosen_number(path: str, shapes: Mapping[int, tuple[int, ...]], names: Sequence[str], dataset: str | None) -> int:
    """Return the number of the series that `dataset` means, by number or by name. An error lists those in `shapes`."""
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
    """Return the numbers of the images that have planes in any of `files`."""
    wanted = set(files)
    return [number for number, image in enumerate(index.images) if not wanted.isdisjoint(image.paths)]


def _chosen_images(index: ImageIndex, named: Mapping[str, str], dataset: str | None, *, apart: bool) -> list[int]:
    """Return the number of the one image that is meant, or of several if the user says they are time points."""
    own = _images_in(index, named)
    if len(index.images) == 1 or (dataset is None and len(own) == 1):
        return own
    if apart and dataset is None and all(_dataset(index, number) is None for number in own):
        return own
    images, (first, *others) = index.images, named.values()
    shapes = {number: images[number].table.squeezed().files.shape + (images[number].plane or ()) for number in own}
    name = f"the set of {first} to {others[-1]}" if others else first
    return [_chosen_number(name, shapes, [image.name for image in images], dataset)]


def _dataset(index: ImageIndex, number: int) -> str | None:
    """Return the `dataset` that opens this image again, or None if any of its files is enough."""
    return str(number) if number in index.sharing_files else None


def _check_same_display(arrays: Sequence[ArrangedPages]) -> None:
    """Refuse arrays that differ in their orientation, or in whether 0 is black."""
    for array in arrays:
        if array.display != arrays[0].display:
            how = (
                "their Orientation tags" if array.display[0] != arrays[0].display[0] else "whether 0 is black or white"
            )
            raise DataError(
                f"{array.header.name} and {arrays[0].header.name} differ in {how}, so their pixels cannot be "
                "compared as they are stored: save them again alike"
            )


def _masked_by(path: str, tiff: Any) -> str | None:
    """Say what, besides GDAL's no-data tag, marks pixels of the open file as having no data. None if nothing does.

    The possibilities are tried in GDAL's order.
    """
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
    """Whether any pixel of a page is 0. It is read a strip or tile at a time, and an absent one counts as 0."""
    # A tile may reach beyond the page, so only its part inside is tested.
    for values, (band, _, top, left, _), _ in page.segments(maxworkers=1, buffersize=_BUFFER_BYTES):
        if last_band and band < page.shaped[0] - 1:
            continue
        bands = slice(-1 if last_band else 0, None)
        if values is None or not values[:, : page.imagelength - top, : page.imagewidth - left, bands].all():
            return True
    return False
