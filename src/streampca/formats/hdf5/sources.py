"""The other files that hold a virtual or external dataset. HDF5 reads zeros where one is missing or short."""

import itertools
import math
import os
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field

import h5py

from streampca.boxes import Shape
from streampca.errors import DataError
from streampca.formats.conventions.tree import as_path
from streampca.formats.hdf5.file import File
from streampca.formats.hdf5.layout import filter_ids
from streampca.formats.hdf5.mapping import SourceMapping, is_unlimited
from streampca.formats.hdf5.names import lookup

_MAX_DEPTH = 16


@dataclass
class Sources:
    files: dict[str, None] = field(default_factory=dict)
    """Their absolute paths, in order, each once."""
    filters: set[int] = field(default_factory=set)
    chunk: Shape = ()
    """The largest chunk of any of them."""


def check_sources(name: str, dataset: h5py.Dataset, found: Sources | None = None, depth: int = 0) -> Sources:
    """What `dataset` is read from, or a `DataError` if any of that is not all there."""
    found = found or Sources()
    found.filters.update(filter_ids(dataset))
    found.chunk = max(dataset.chunks or (), found.chunk, key=math.prod)
    if depth > _MAX_DEPTH:
        raise DataError(f"{name}: its virtual sources refer to each other in a loop. Create it again")
    if dataset.external:
        found.files.update(dict.fromkeys(_external_files(name, dataset)))
    for source, _, file in open_sources(name, dataset):
        if file and file.location:
            found.files[file.location] = None
        check_sources(name, source, found, depth + 1)
    return found


def open_sources(name: str, dataset: h5py.Dataset) -> Iterator[tuple[h5py.Dataset, SourceMapping, File | None]]:
    """Each source of a virtual dataset, open until the next is yielded, with its file if that is another."""
    properties = dataset.id.get_create_plist()
    for index in range(properties.get_virtual_count() if dataset.is_virtual else 0):
        spaces = properties.get_virtual_vspace(index), properties.get_virtual_srcspace(index)
        patterns = _name(properties.get_virtual_filename, index), _name(properties.get_virtual_dsetname, index)
        for path, source_name, block in _named_sources(name, dataset, os.fsdecode(patterns[0]), as_path(patterns[1])):
            mapping = SourceMapping(*spaces, block)
            file = File(path, f"{path}, a source of {name},") if path else None
            with file.open() if file else nullcontext(dataset.file) as handle:
                yield _source(name, handle, source_name, mapping), mapping, file


def _name(get: Callable[[int], str], index: int) -> bytes:
    """The file or dataset name of a mapping. h5py gives the bytes of one that is not UTF-8 only with its error."""
    try:
        return get(index).encode(errors="surrogateescape")
    except UnicodeDecodeError as error:
        return bytes(error.object)


def _external_files(name: str, dataset: h5py.Dataset) -> Iterator[str]:
    prefix = os.fsdecode(dataset.id.get_access_plist().get_efile_prefix())
    remaining = dataset.size * dataset.id.get_type().get_size()
    for filename, offset, size in dataset.external:
        if not remaining:
            break
        path, needed = os.path.abspath(os.path.join(prefix, filename)), min(size, remaining)
        if not os.path.isfile(path):
            raise DataError(
                f"{name}: its external file {path} is missing. Restore it, or set HDF5_EXTFILE_PREFIX to its folder"
            )
        if (length := os.path.getsize(path)) < offset + needed:
            raise DataError(
                f"{name}: its external file {path} has {length:,} bytes of {offset + needed:,}. Copy it again"
            )
        remaining -= needed
        yield path


def _named_sources(name: str, dataset: h5py.Dataset, *patterns: str) -> Iterator[tuple[str | None, str, int | None]]:
    """The file (None for the dataset's own) and dataset of a mapping; several, with their numbers, if it has `%b`."""
    numbered = any("%b" in pattern for pattern in patterns)
    for block in itertools.count() if numbered else [0]:
        filename, source_name = (pattern.replace("%b", str(block)).replace("%%", "%") for pattern in patterns)
        path = None if filename == "." else _find(dataset, filename)
        if numbered and not _has(dataset.file if filename == "." else path, source_name):
            return  # the dataset ends where its numbered sources do
        if path is None and filename != ".":
            raise DataError(f"{name}: its source file {filename} is missing. Put it beside the file that refers to it")
        yield path, source_name, block if numbered else None


def _has(file: h5py.File | str | None, source_name: str) -> bool:
    if isinstance(file, str):
        with File(file).open() as handle:
            return lookup(handle, source_name) is not None
    return file is not None and lookup(file, source_name) is not None


def _find(dataset: h5py.Dataset, filename: str) -> str | None:
    """Look where HDF5 does, in its order."""
    own = dataset.file.filename
    prefixes = [
        *filter(None, os.environ.get("HDF5_VDS_PREFIX", "").split(os.pathsep)),
        *filter(None, [os.fsdecode(dataset.id.get_access_plist().get_virtual_prefix())]),
        os.path.dirname(own),
        "",
        os.path.dirname(os.path.realpath(own)),
    ]
    places, relative = ([filename], os.path.basename(filename)) if os.path.isabs(filename) else ([], filename)
    places += [os.path.join(prefix, relative) for prefix in prefixes]
    return next((os.path.abspath(place) for place in places if os.path.isfile(place)), None)


def _source(name: str, handle: h5py.File, source_name: str, mapping: SourceMapping) -> h5py.Dataset:
    source, space = lookup(handle, source_name), mapping.source_space
    if not isinstance(source, h5py.Dataset):
        raise DataError(f"{name}: its source {handle.filename} has no dataset {source_name!r}. Restore that file")
    if is_unlimited(space):
        return source
    if space.get_select_type() == h5py.h5s.SEL_ALL:
        short = not is_unlimited(mapping.virtual_space) and source.size < mapping.virtual_space.get_select_npoints()
    else:
        _, last = space.get_select_bounds() or ((), ())
        short = any(index >= size for index, size in zip(last, source.shape, strict=False))
    if short:
        raise DataError(
            f"{name}: its source {handle.filename}:{source_name} has the shape {source.shape}, "
            "less than is mapped from it. Restore that file, or wait until it is fully written"
        )
    return source
