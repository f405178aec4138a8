"""Images whose planes an index spreads over files: OME-XML, and Micro-Manager's own where that is lacking."""

import functools
import glob
import itertools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from xml.etree import ElementTree

import numpy as np

from streampca.errors import UsageError
from streampca.formats.files import explained
from streampca.formats.geometry import Geometry
from streampca.formats.imaging.tiff.pages import (
    ABSENT,
    AssembledArray,
    PageTable,
    TiffArray,
    array_of,
    contradiction,
    empty_table,
)
from streampca.formats.imaging.tiff.series import NEVER_WRITTEN, open_tiff, page_series, pixels_geometry, tifffile
from streampca.text import counted

_ROOT_UUID = re.compile(r"<(?:\w+:)?OME\b[^>]*?\sUUID=[\"']([^\"']*)")
_NDTIFF_LETTERS = {"time": "T", "z": "Z", "channel": "C"}


@dataclass(frozen=True, eq=False)
class IndexedImage:
    """One image that an index describes, such as one stage position, and where each of its planes is."""

    name: str
    paths: tuple[str, ...]
    """Its files, whether or not they exist."""
    table: PageTable
    geometry: Geometry = field(default_factory=dict)
    plane: tuple[int, int] | None = None
    """The height and width that the index gives."""
    uuids: Mapping[str, str] = field(default_factory=dict)
    """For each file, the UUID that it must have. It is empty where that need not be checked."""
    is_by_offset: bool = False
    """Whether the table has, in place of a page's number, a byte at or before its pixels."""


@dataclass(frozen=True, eq=False)
class ImageIndex:
    """What one OME-XML document, or Micro-Manager's index, says of a set of files."""

    images: tuple[IndexedImage, ...]
    companion: str | None = None
    """The file that holds the index, if the TIFFs do not."""

    @functools.cached_property
    def sharing_files(self) -> set[int]:
        """The numbers of the images that have a file in common with another."""
        counts = Counter(path for image in self.images for path in image.paths)
        return {number for number, image in enumerate(self.images) if any(counts[path] > 1 for path in image.paths)}


def find_index(path: str, tiff: Any) -> ImageIndex | None:
    """Return the index of an open file. None if it has none, or tifffile reads its images rightly from it alone."""
    if not tiff.is_ome:
        return _micro_manager_index(path, tiff) if tiff.pages.first.is_micromanager else None
    root, holder = _xml(path, tiff.ome_metadata), path
    own = {root.get("UUID"): path}
    if (pointer := root.find("{*}BinaryOnly")) is not None:
        holder = _beside(path, pointer.get("MetadataFile", ""))
        if not os.path.isfile(holder):
            raise contradiction(path, f"what its pages are is said in {holder}, which is missing; restore it")
        root = _xml(holder, _text_of(holder))
    elif len(references := _references(root)) <= 1:  # it means itself, whatever it has been renamed to
        is_longer = (_times_listed(each) > int(each.attrib["SizeT"]) for each in root.iterfind("{*}Image/{*}Pixels"))
        if not any(is_longer) and tiff.series[0].kind in ("ome", "shaped"):
            return None
        own |= {uuid: path for uuid, _ in references}
    elements = root.findall("{*}Image")
    images = tuple(_image(root, each, holder, own, len(elements)) for each in elements)
    index = ImageIndex(tuple(image for image in images if image.paths), None if holder == path else holder)
    if not any(path in image.paths for image in index.images):
        raise contradiction(path, "its OME-XML gives none of its pages a place in an image")
    return index


def _xml(path: str, text: str | bytes) -> ElementTree.Element:
    try:
        return ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise contradiction(path, f"its OME-XML cannot be parsed ({error})") from None


def _text_of(path: str) -> str | bytes:
    """Read the OME-XML of a companion file, which is either XML or another TIFF."""
    with explained(path), open(path, "rb") as file:
        if (start := file.read(2)) not in (b"II", b"MM"):
            return start + file.read()
    with open_tiff(path, path) as tiff:
        return str(tiff.ome_metadata)


def _beside(path: str, name: str) -> str:
    return os.path.normpath(os.path.join(os.path.dirname(path), name.replace("\\", "/")))


def _references(root: ElementTree.Element) -> set[tuple[str, str | None]]:
    """Return the UUID and the name of each file that the XML lists."""
    references = root.iterfind("{*}Image/{*}Pixels/{*}TiffData/{*}UUID")
    return {((each.text or "").strip(), each.get("FileName")) for each in references}


def _image(
    root: ElementTree.Element, element: ElementTree.Element, holder: str, own: Mapping[str | None, str], count: int
) -> IndexedImage:
    """Parse one of the `count` images in the XML of the file `holder`. `own` has the open file's path, by its UUID."""
    pixels = element.find("{*}Pixels")
    if pixels is None:
        raise contradiction(holder, "an image in its OME-XML has no Pixels")
    channel, axes = pixels.find("{*}Channel"), pixels.attrib["DimensionOrder"][:1:-1]
    sizes = {letter: int(pixels.attrib[f"Size{letter}"]) for letter in "XYZCT"}
    sizes["C"] = max(1, sizes["C"] // int(1 if channel is None else channel.get("SamplesPerPixel", 1)))
    sizes["T"] = max(sizes["T"], _times_listed(pixels))
    table = empty_table(holder, axes, [sizes[letter] for letter in axes])
    files, pages, numbers, uuids = table.files.ravel(), table.pages.ravel(), dict[str, int](), {}
    entries = pixels.findall("{*}TiffData") or [ElementTree.Element("TiffData")] * (count == 1)
    for entry in entries:
        path, uuid = holder, entry.find("{*}UUID")
        if uuid is not None and (text := (uuid.text or "").strip()) != root.get("UUID"):
            path = own.get(text) or _beside(holder, uuid.get("FileName") or os.path.basename(holder))
            uuids[path] = "" if text in own else text
        start = 0
        for letter in axes:
            if not 0 <= (first := int(entry.get(f"First{letter}", 0))) < sizes[letter]:
                raise contradiction(holder, f"its OME-XML puts a page at {letter} = {first}, outside the image")
            start = start * sizes[letter] + first
        length = int(entry.get("PlaneCount", entry.get("NumPlanes", int("IFD" in entry.attrib))))
        page = int(entry.get("IFD", 0))
        length = min(length or max(0, _page_count(path) - page), len(files) - start)
        files[start : start + length] = numbers.setdefault(path, len(numbers))
        pages[start : start + length] = range(page, page + length)
    name, plane = element.get("Name", ""), (sizes["Y"], sizes["X"])
    return IndexedImage(name, tuple(numbers), _with_modulo(root, element, table), pixels_geometry(pixels), plane, uuids)


def _times_listed(pixels: ElementTree.Element) -> int:
    """Count the time points that have planes listed. Micro-Manager's SizeT may be less than that."""
    return 1 + max((int(entry.get("FirstT", 0)) for entry in pixels.iterfind("{*}TiffData")), default=0)


def _page_count(path: str) -> int:
    if not os.path.exists(path):
        return 0
    with open_tiff(path, path) as tiff:
        return len(tiff.pages)


def _with_modulo(root: ElementTree.Element, image: ElementTree.Element, table: PageTable) -> PageTable:
    """Unfold the further axes, such as lifetime or angle, that OME's Modulo annotations fold into Z, C or T."""
    references = {each.get("ID") for each in image.iterfind(".//{*}AnnotationRef")}
    notes = [each for each in root.iterfind("{*}StructuredAnnotations/*") if each.get("ID") in references]
    for along in (each for note in notes for each in note.iterfind(".//{*}Modulo/*")):
        size = len(along.findall("{*}Label"))
        if "Start" in along.attrib:
            size = round((float(along.attrib["End"]) - float(along.attrib["Start"])) / float(along.get("Step", 1))) + 1
        axis, shape = table.axes.index(along.tag[-1]), table.files.shape
        shape = (*shape[:axis], shape[axis] // size, size, *shape[axis + 1 :])
        axes = table.axes[: axis + 1] + along.tag[-1].lower() + table.axes[axis + 1 :]
        table = PageTable(axes, table.files.reshape(shape), table.pages.reshape(shape))
    return table


def _micro_manager_index(path: str, tiff: Any) -> ImageIndex | None:
    """Read Micro-Manager's own index: for NDTiff, or for an acquisition that ended before its OME-XML was written."""
    stated = {} if tiff.is_bigtiff else tifffile.read_micromanager_metadata(tiff.filehandle, {"IndexMap"})
    entries: list[tuple[Mapping[str, Any], str, int]] = []
    if stated.get("MajorVersion", 0) >= 2:
        if not os.path.isfile(listing := _beside(path, "NDTiff.index")):
            raise contradiction(path, f"what its pages are is said in {listing}, which is missing; restore it")
        entries = [(axes, _beside(path, name), at) for axes, name, at, *_ in tifffile.read_ndtiff_index(listing)]
        return ImageIndex(_images_of(path, entries), listing)
    if "IndexMap" not in stated:
        return None
    prefix, mark, _ = path.rpartition("_MMStack")
    is_of_a_set = bool(mark) and os.path.dirname(prefix) == os.path.dirname(path)
    for file in sorted(glob.glob(glob.escape(prefix + mark) + "*.tif")) if is_of_a_set else [path]:
        with open_tiff(file, file) as other:
            rows = tifffile.read_micromanager_metadata(other.filehandle, {"IndexMap"})["IndexMap"].tolist()
        keys = ("channel", "z", "time", "position")
        entries += [(dict(zip(keys, place, strict=True)), file, at) for *place, at in rows if at]
    return ImageIndex(_images_of(path, entries))


def _images_of(name: str, entries: Iterable[tuple[Mapping[str, Any], str, int]]) -> tuple[IndexedImage, ...]:
    """Build images from each plane's (place along named axes, file, offset).

    Planes that differ along any axis but time, z and channel, such as the stage position, belong to different images.
    """
    groups = defaultdict(list)
    for entry in entries:
        others = sorted((key, value) for key, value in entry[0].items() if key not in _NDTIFF_LETTERS)
        groups[" ".join(f"{key} {value}" for key, value in others)].append(entry)
    images = []
    for title, own in groups.items():
        indices = [_indices([place.get(key, 0) for place, _, _ in own]) for key in _NDTIFF_LETTERS]
        table = empty_table(name, "".join(_NDTIFF_LETTERS.values()), [max(each) + 1 for each in indices])
        numbers: dict[str, int] = {}
        table.files[tuple(indices)] = [numbers.setdefault(file, len(numbers)) for _, file, _ in own]
        table.pages[tuple(indices)] = [offset for _, _, offset in own]
        images.append(IndexedImage(title, tuple(numbers), table, is_by_offset=True))
    if not images:
        raise contradiction(name, "Micro-Manager's index of its pages is empty")
    return tuple(images)


def _indices(labels: Sequence[int | str]) -> list[int]:
    """Turn an axis's labels into indices: numbers count from the lowest, and names are numbered as they come."""
    numbers = [label for label in labels if isinstance(label, int)]
    if len(numbers) == len(labels):
        lowest = min(numbers)
        return [number - lowest for number in numbers]
    seen: dict[object, int] = {}
    return [seen.setdefault(label, len(seen)) for label in labels]


def open_image(
    image: IndexedImage, index: ImageIndex, named: Mapping[str, str], dataset: str | None, *, apart: bool
) -> dict[str, AssembledArray]:
    """Open the arrays that the `named` files stand for, keyed by the first file of each.

    `named` has each file's path as the user gave it. The result is the whole image, unless the files are a choice among
    its files that all hold the same channels and slices, or are to be kept `apart` because each is a time point. Then
    each stands for its own planes.
    """
    table, given = image.table, [number for number, path in enumerate(image.paths) if path in named]
    order = np.argsort(table.files, axis=None, kind="stable")
    cuts = table.files.ravel()[order].searchsorted(np.arange(len(image.paths) + 1))
    planes = [order[start:stop] for start, stop in itertools.pairwise(cuts)]
    times = table.files.shape[table.axes.index("T")]
    if len(image.paths) > 1 and times > 1 and len(given) > (0 if apart else 1):
        blocks = {number: _planes_as_grid(table, planes[number]) for number in given}
        places = {None if block is None else block[1] for block in blocks.values()}
        are_alike = len(places) == 1 and None not in places
        if apart and not are_alike:
            raise UsageError(
                f"{named[image.paths[given[0]]]} and the other files are one image, and not each a time point of it: "
                "leave out --stack. A model that took them for time points must be fitted again"
            )
        has_all_places = are_alike and len(next(iter(places)) or ()) * times == table.files.size
        is_choice = not has_all_places or any(path not in named and os.path.exists(path) for path in image.paths)
        if are_alike and (apart or is_choice):
            keep = "T" * (max(map(len, planes)) > len(next(iter(places)) or ()))
            tables = {image.paths[number]: block[0].squeezed(keep) for number, block in blocks.items() if block}
            return {path: _open_piece(image, index, path, named[path], own, dataset) for path, own in tables.items()}
    whole = _open_whole(image, index, planes, named, dataset)
    if len(given) > 1 and (others := sum(path not in named and os.path.exists(path) for path in image.paths)):
        whole.remarks = (f"is a whole image, with {counted(others, 'file')} not given: use --select for a part",)
    return {image.paths[given[0]] if given else "": whole}


def _planes_as_grid(table: PageTable, planes: np.ndarray[Any, Any]) -> tuple[PageTable, tuple[int, ...]] | None:
    """Return the table of one file's `planes`, and where they lie within a time point. None unless they fill a grid."""
    indices = np.unravel_index(planes, table.files.shape)
    shape = tuple(len(set(each.tolist())) for each in indices)
    if not len(planes) or np.prod(shape) != len(planes):
        return None
    at_start = [0 * each if letter == "T" else each for letter, each in zip(table.axes, indices, strict=True)]
    places = tuple(sorted(set(np.ravel_multi_index(at_start, table.files.shape).tolist())))
    return PageTable(table.axes, np.zeros(shape, np.int64), table.pages.ravel()[planes].reshape(shape)), places


def _open_pages(
    image: IndexedImage, path: str, name: str, wanted: np.ndarray[Any, Any]
) -> tuple[TiffArray | None, Any]:
    """Open the `wanted` pages of a file as an array, and say where each is in it: `ABSENT` if the file ends before."""
    with open_tiff(path, name) as tiff:
        found = _ROOT_UUID.search(tiff.pages.first.description, 0, 4096)
        if found and image.uuids.get(path, "") not in ("", found[1]):
            raise contradiction(name, "by its UUID it is of another image than the one that lists it; restore that one")
        if image.is_by_offset:
            tiff.pages.useframes = True
            starts = np.array([page.dataoffsets[0] for page in tiff.pages])
            wanted = starts.searchsorted(wanted)
        numbers = np.unique(wanted[(wanted >= 0) & (wanted < len(tiff.pages))])
        places = np.where(np.isin(wanted, numbers), numbers.searchsorted(wanted), ABSENT)
        if not len(numbers):
            return None, places
        series = page_series(name, tiff, numbers.tolist())
        if image.plane not in (None, (series.keyframe.imagelength, series.keyframe.imagewidth)):
            raise contradiction(name, f"its pages have the shape {series.plane_shape}, but its OME-XML {image.plane}")
        source = array_of(name, series)
        # The array may keep the page alive, and each of thousands of files may repeat the whole XML.
        tiff.pages.first.description = ""
        for page in {tiff.pages.first, series.keyframe}:
            while "ImageDescription" in page.tags:
                del page.tags["ImageDescription"]
        return source, places


def _open_piece(
    image: IndexedImage, index: ImageIndex, path: str, name: str, table: PageTable, dataset: str | None
) -> AssembledArray:
    """Open just the planes of an image that lie in the file `path`, arranged as in `table`."""
    source, places = _open_pages(image, path, name, table.pages.ravel())
    if source is None:
        raise contradiction(name, "it has none of the pages that its OME-XML lists")
    places = places.reshape(table.pages.shape)
    own = PageTable(table.axes, np.where(places == ABSENT, ABSENT, 0), places)
    array = _with_image_files(AssembledArray([source], own, image.geometry, dataset=dataset), image, index)
    array.is_piece, array.is_time_point = True, "T" not in table.axes
    return array


def _open_whole(
    image: IndexedImage,
    index: ImageIndex,
    planes: list[np.ndarray[Any, Any]],
    named: Mapping[str, str],
    dataset: str | None,
) -> AssembledArray:
    """Open a whole image. `planes` has those of each file; the planes of a missing file are marked absent."""
    files, pages = np.full(image.table.files.size, ABSENT), image.table.pages.ravel().copy()
    sources, missing = list[TiffArray](), []
    for path, own in zip(image.paths, planes, strict=True):
        if not os.path.exists(path):
            missing.append(path)
            continue
        source, pages[own] = _open_pages(image, path, named.get(path, path), pages[own])
        if source:
            files[own] = np.where(pages[own] == ABSENT, ABSENT, len(sources))
            sources.append(source)
    if not sources:
        raise contradiction(next(iter(named.values())), f"none of the planes of its image {image.name!r} is stored")
    shape = image.table.files.shape
    table = PageTable(image.table.axes, files.reshape(shape), pages.reshape(shape)).squeezed()
    others = f" and {len(missing) - 1:,} more of its files are" if len(missing) > 1 else " is"
    absence = f"is absent; {missing[0]}{others} missing" if missing else NEVER_WRITTEN
    name = sources[0].header.name + f":{dataset}" * (dataset is not None)
    return _with_image_files(
        AssembledArray(sources, table, image.geometry, dataset=dataset, name=name, absence=absence), image, index
    )


def _with_image_files(array: AssembledArray, image: IndexedImage, index: ImageIndex) -> AssembledArray:
    """Note on `array` the other files of its image, and the companion file that holds the index."""
    array.image_files = image.paths if len(image.paths) > 1 else ()
    if index.companion and index.companion != array.location and index.companion not in array.header.members:
        array.header = replace(array.header, members=(*array.header.members, index.companion))
    return array
