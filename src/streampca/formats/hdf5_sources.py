"""The other files that hold a virtual or external dataset. HDF5 reads zeros where one is missing or short."""

import itertools
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import h5py
import numpy as np

from streampca.boxes import Shape
from streampca.errors import DataError
from streampca.formats.hdf5_file import File
from streampca.formats.hdf5_layout import filter_ids
from streampca.formats.stored_chunks import StoredChunks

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
    for mapping in dataset.virtual_sources() if dataset.is_virtual else ():
        for path, source_name in _named_sources(name, dataset, mapping):
            if path is None:
                check_sources(name, _source(name, dataset.file, source_name, mapping), found, depth + 1)
                continue
            found.files[path] = None
            with File(path, f"{path}, a source of {name},").open() as handle:
                check_sources(name, _source(name, handle, source_name, mapping), found, depth + 1)
    return found


def mapped_parts(dataset: h5py.Dataset, shape: Shape) -> StoredChunks | None:
    """The bounds of what each source of a virtual dataset covers. None if they cover all of it, or grow with it."""
    spaces = [mapping.vspace for mapping in dataset.virtual_sources()]
    if any(map(_is_unlimited, spaces)) or sum(space.get_select_npoints() for space in spaces) >= dataset.size:
        return None
    bounds = np.array([*filter(None, (space.get_select_bounds() for space in spaces))], np.int64)
    bounds = bounds.reshape(-1, 2, len(shape))
    return StoredChunks.covering(shape, np.minimum(bounds[:, 0], shape), np.minimum(bounds[:, 1] + 1, shape))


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


def _named_sources(name: str, dataset: h5py.Dataset, mapping: Any) -> Iterator[tuple[str | None, str]]:
    """The file (None for the dataset's own) and dataset of a mapping; several if `%b` numbers them."""
    numbered = "%b" in mapping.file_name + mapping.dset_name
    for block in itertools.count() if numbered else [0]:
        filename, source_name = (
            pattern.replace("%b", str(block)).replace("%%", "%") for pattern in (mapping.file_name, mapping.dset_name)
        )
        path = None if filename == "." else _find(dataset, filename)
        if numbered and not _has(dataset.file if filename == "." else path, source_name):
            return  # the dataset ends where its numbered sources do
        if path is None and filename != ".":
            raise DataError(f"{name}: its source file {filename} is missing. Put it beside the file that refers to it")
        yield path, source_name


def _has(file: h5py.File | str | None, source_name: str) -> bool:
    if isinstance(file, str):
        with File(file).open() as handle:
            return source_name in handle
    return file is not None and source_name in file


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


def _source(name: str, handle: h5py.File, source_name: str, mapping: Any) -> h5py.Dataset:
    source, space = handle.get(source_name), mapping.src_space
    if not isinstance(source, h5py.Dataset):
        raise DataError(f"{name}: its source {handle.filename} has no dataset {source_name!r}. Restore that file")
    if _is_unlimited(space):
        return source
    if space.get_select_type() == h5py.h5s.SEL_ALL:
        short = not _is_unlimited(mapping.vspace) and source.size < mapping.vspace.get_select_npoints()
    else:
        _, last = space.get_select_bounds() or ((), ())
        short = any(index >= size for index, size in zip(last, source.shape, strict=False))
    if short:
        raise DataError(
            f"{name}: its source {handle.filename}:{source_name} has the shape {source.shape}, "
            "less than is mapped from it. Restore that file, or wait until it is fully written"
        )
    return source


def _is_unlimited(space: Any) -> bool:
    if space.get_select_type() != h5py.h5s.SEL_HYPERSLABS or not space.is_regular_hyperslab():
        return False
    _, _, count, block = space.get_regular_hyperslab()
    return h5py.h5s.UNLIMITED in (*count, *block)
