"""Scores and reconstructions: arrays of any size, written box by box, that appear only when whole.

An output is Zarr, HDF5 or `.npy`. Each is first laid out empty and uncompressed, so that workers can write by position.
"""

import io
import math
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from streampca.boxes import Box, Shape, grow, shape_of
from streampca.errors import StoreError, UsageError
from streampca.formats.binary.box_io import write_box
from streampca.model import Coordinate
from streampca.store.bundle import Namespace, PublicArray, stamped
from streampca.store.disk import AnyPath, explained, resolve, write_file
from streampca.store.guard import guarded
from streampca.store.zarr_arrays import (
    CHUNK_BYTES,
    METADATA,
    ChunkedArray,
    Json,
    array_document,
    contiguous_pieces,
    encode,
    even_step,
    group_document,
    portable_attrs,
    storable,
    write_array,
)
from streampca.system.files import opened, read_at, start_writeback, write_from

_TINY_CHUNK, _SMALL_CHUNK, _LARGE_CHUNK = 1 << 16, 1 << 18, 4 * CHUNK_BYTES  # bytes
_MANY_CHUNKS = 20_000
_NETCDF_DIMENSION = "This is a netCDF dimension but not a netCDF variable."
_CF_UNITS = {"D": "days", "s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}


@dataclass(frozen=True)
class OutputSpec:
    """What an output is to hold, under names that are safe to store."""

    name: str
    shape: Shape
    dtype: np.dtype[Any]
    dims: tuple[str, ...]
    coords: Mapping[str, PublicArray]
    chunks: Shape
    """The boxes in which it is likely to be written."""
    attrs: Json


@dataclass(frozen=True)
class FlatArray:
    """A C-ordered array that starts at byte `offset` of a file."""

    file: Path
    offset: int
    shape: Shape
    dtype: np.dtype[Any]

    def write(self, box: Box, values: NDArray[Any]) -> None:
        with opened(self.file, os.O_WRONLY) as descriptor:
            for piece, content in contiguous_pieces(box, values, self.dtype):
                write_box(descriptor, self.offset, self.shape, piece, content)
            if values.nbytes >= _TINY_CHUNK and values.shape[1:] == self.shape[1:]:
                row = math.prod(self.shape[1:]) * self.dtype.itemsize
                start_writeback(descriptor, self.offset + box[0].start * row, len(values) * row)


@dataclass(frozen=True)
class OutputWriter:
    """Writes boxes of an output that is being built.

    It can be pickled, and holds nothing open. Any number of threads and processes may write disjoint boxes at once.
    """

    name: str
    array: ChunkedArray | FlatArray

    def write(self, box: Box, values: NDArray[Any]) -> None:
        inside = all(0 <= side.start <= side.stop <= size for side, size in zip(box, self.array.shape, strict=True))
        if values.shape != shape_of(box) or not inside:
            raise ValueError(f"values of shape {values.shape} do not fit {box} of an array of {self.array.shape}")
        with explained("write", self.name):
            self.array.write(box, values)


def check_output_kind(path: AnyPath) -> str:
    """Return the extension of `path` in lower case, or raise if it is not one that we write."""
    resolve(path)  # refuses a URL, whose secrets the message below would show
    extension = Path(path).suffix.lower()
    if extension not in _KINDS:
        endings = ", ".join(_KINDS)
        raise UsageError(f"cannot tell what to write to {os.fspath(path)}: end its name with one of {endings}")
    return extension


@contextmanager
def create_output(
    path: AnyPath,
    name: str,
    *,
    shape: Shape,
    dtype: DTypeLike,
    dims: Sequence[str],
    coords: Mapping[str, Coordinate],
    chunks: Shape,
    attrs: Mapping[str, Any],
    overwrite: bool,
    inputs: Iterable[str],
) -> Iterator[OutputWriter]:
    """Yield a writer for the array `name`. The boxes written must cover it; `chunks` is their usual shape."""
    create = _KINDS[check_output_kind(path)]
    shape, dtype = tuple(map(int, shape)), np.dtype(dtype).newbyteorder("<")
    stored_dims, stored_coords = _safely_named(name, shape, tuple(dims), coords)
    output = OutputSpec(name, shape, dtype, stored_dims, stored_coords, chunks, stamped(attrs, name))
    with guarded(path, overwrite=overwrite, inputs=inputs) as new:
        with explained("write", path):
            _check_disk_space(path, new.parent, math.prod(shape) * dtype.itemsize)
            array = create(new, output)
        yield OutputWriter(os.fspath(path), array)  # errors of the caller's own, in reading say, are not the output's
        if isinstance(array, ChunkedArray):
            with explained("write", path):
                _seal(path, array)


def _safely_named(
    name: str, shape: Shape, dims: tuple[str, ...], coords: Mapping[str, Coordinate]
) -> tuple[tuple[str, ...], dict[str, PublicArray]]:
    """Return the dimensions as they will be stored, and the coordinates that fit them."""
    namespace = Namespace()
    namespace.claim(name)
    stored = tuple(namespace.claim(dim) for dim in dims)
    return stored, {
        safe: PublicArray((safe,), coords[dim].values, coords[dim].attrs)
        for dim, safe, size in zip(dims, stored, shape, strict=True)
        if dim in coords and coords[dim].values.shape == (size,)
    }


def _check_disk_space(path: AnyPath, folder: Path, needed: int) -> None:
    disk = shutil.disk_usage(folder)
    if disk.total and disk.free < needed:  # some network filesystems report no sizes at all
        raise StoreError(
            f"cannot write {os.fspath(path)}: it needs {needed / 1e6:,.3f} MB of disk space and {disk.free / 1e6:,.3f} "
            "MB is free; free some space or choose another disk"
        )


def _seal(path: AnyPath, array: ChunkedArray) -> None:
    """Complete the checksums of a Zarr output, which also shows that every chunk has been written."""
    try:
        array.seal()
    except FileNotFoundError as error:
        raise StoreError(
            f"cannot finish {os.fspath(path)}: its chunk {Path(error.filename).name} was never written; "
            "on a cluster, choose a folder that every worker shares"
        ) from None


def _create_zarr(path: Path, output: OutputSpec) -> ChunkedArray:
    chunks = _chunks_for(output.shape, output.chunks, output.dtype.itemsize)
    documents = {output.name: array_document(output.shape, output.dtype, chunks, output.dims, {})}
    os.mkdir(path)
    os.mkdir(path / output.name)
    write_file(path / output.name / METADATA, encode(documents[output.name]))
    for dim, coordinate in output.coords.items():
        documents[dim] = write_array(path / dim, coordinate.values, [dim], coordinate.attrs)[0]
    write_file(path / METADATA, encode(group_document({"streampca": output.attrs}, documents)))
    return ChunkedArray(path / output.name, output.shape, output.dtype, chunks)


def _create_npy(path: Path, output: OutputSpec) -> FlatArray:
    header = io.BytesIO()
    fields = {"descr": output.dtype.str, "fortran_order": False, "shape": output.shape}
    np.lib.format.write_array_header_1_0(header, fields)
    write_file(path, header.getvalue())
    os.truncate(path, header.tell() + math.prod(output.shape) * output.dtype.itemsize)
    return FlatArray(path, header.tell(), output.shape, output.dtype)


class DeferredErrorFile(io.RawIOBase):
    """A file for HDF5 to write through, on which no write fails.

    After a failed write or truncation HDF5 cannot close its file, and crashes the process when it tries again. So this
    keeps the first error for the caller to raise, and later writes in memory, since HDF5 may read them back.
    """

    def __init__(self, descriptor: int) -> None:
        """`descriptor` is that of an empty file, open for reading and writing."""
        self.error: BaseException | None = None
        self._descriptor, self._position, self._size = descriptor, 0, 0
        self._unsaved: list[tuple[int, bytes]] = []

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        return self._position

    def write(self, data: Any) -> int:
        content = memoryview(data).cast("B")
        self._attempt(write_from, self._position, content)
        if self.error:
            self._unsaved.append((self._position, bytes(content)))
        self._position += len(content)
        self._size = max(self._size, self._position)
        return len(content)

    def truncate(self, size: int | None = None) -> int:
        self._size = self._position if size is None else size
        self._attempt(os.ftruncate, self._size)
        return self._size

    def readinto(self, buffer: Any) -> int:
        target, start = memoryview(buffer).cast("B"), self._position
        target[:] = read_at(self._descriptor, start, len(target)).ljust(len(target), b"\0")
        for offset, content in self._unsaved:
            first, stop = max(start, offset), min(start + len(target), offset + len(content))
            if first < stop:
                target[first - start : stop - start] = content[first - offset : stop - offset]
        self._position += len(target)
        return len(target)

    def _attempt(self, call: Callable[..., None], *arguments: Any) -> None:
        if not self.error:
            try:
                call(self._descriptor, *arguments)
            except BaseException as error:
                self.error = error


def _create_hdf5(path: Path, output: OutputSpec) -> FlatArray:
    # In a thread, since Ctrl-C reaches only the main one, where it would fail one of HDF5's calls to the file.
    with opened(path, os.O_RDWR | os.O_CREAT | os.O_EXCL) as descriptor, ThreadPoolExecutor(1) as thread:
        file = DeferredErrorFile(descriptor)
        offset = thread.submit(_lay_out_hdf5, file, output).result()
    if file.error:
        raise file.error
    return FlatArray(path, offset, output.shape, output.dtype)


def _lay_out_hdf5(target: DeferredErrorFile, output: OutputSpec) -> int:
    """Write all but the values, and return the byte at which they start."""
    import h5py

    layout = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    layout.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)  # so that the values have an offset before any is written
    with h5py.File(target, "w") as file:
        file.attrs["streampca"] = encode(output.attrs).decode()
        array = file.create_dataset(output.name, output.shape, output.dtype, dcpl=layout, fill_time="never")
        for axis, dim in enumerate(output.dims):
            if dim in output.coords:
                values, attrs = _for_hdf5(output.coords[dim])
                scale = file.create_dataset(
                    dim, data=values, dtype=h5py.string_dtype() if values.dtype == "O" else None
                )
                scale.attrs.update(attrs)
                scale.make_scale(dim)
            else:  # takes no room, and lets netCDF readers such as xarray name the axis
                scale = file.create_dataset(dim, (output.shape[axis],), "f4")
                scale.make_scale(f"{_NETCDF_DIMENSION}{output.shape[axis]:10}")
            array.dims[axis].label = dim
            array.dims[axis].attach_scale(scale)
        return int(array.id.get_offset() or 0)


_KINDS: Mapping[str, Callable[[Path, OutputSpec], ChunkedArray | FlatArray]] = {
    ".zarr": _create_zarr,
    ".h5": _create_hdf5,
    ".hdf5": _create_hdf5,
    ".npy": _create_npy,
}
"""The function that lays out an empty output, by the extension of its name."""


def _chunks_for(shape: Shape, hint: Shape, itemsize: int) -> Shape:
    """Choose the chunks of a Zarr output that is written in boxes of shape `hint`.

    They are the boxes, unless those are too large or too small: a chunk that one box fills gets its checksum without
    being read back.
    """
    chunks = [max(1, min(step, size)) for step, size in zip(hint, shape, strict=True)]
    if math.prod(chunks) * itemsize > _LARGE_CHUNK:
        limits = grow((1,) * len(shape), chunks, range(len(shape)), CHUNK_BYTES // itemsize)
        return tuple(even_step(step, limit) for step, limit in zip(chunks, limits, strict=True))
    wanted = min(max(_SMALL_CHUNK, math.prod(shape) * itemsize // _MANY_CHUNKS), CHUNK_BYTES)
    for axis, size in enumerate(shape):
        # Joined along the first axis, a box is still one write. Along the others it is many, so that is a last resort.
        size_now = math.prod(chunks) * itemsize
        if size_now < (wanted if math.prod(chunks[:axis]) == 1 else _TINY_CHUNK):
            boxes = even_step(-(-size // chunks[axis]), -(-4 * wanted // size_now))
            chunks[axis] = max(1, min(size, chunks[axis] * boxes))
    return tuple(chunks)


def _for_hdf5(coordinate: PublicArray) -> tuple[NDArray[Any], Json]:
    """Return a coordinate's values and attributes in types that HDF5 has.

    Dates become CF offsets, and nested attributes become JSON text.
    """
    values = storable(coordinate.values)
    attrs = {
        key: value if isinstance(value, int | float) or _is_plain_text(value) else encode(value).decode()
        for key, value in portable_attrs(coordinate.attrs).items()
        if key and key not in ("CLASS", "NAME", "REFERENCE_LIST", "DIMENSION_LIST")  # those of a dimension scale
    }
    if values.dtype.kind == "U":
        labels = [str(label).encode(errors="replace").replace(b"\0", b"") for label in values]
        return np.array(labels, object), attrs
    if values.dtype.kind in "Mm":
        unit = np.datetime_data(values.dtype)[0]
        unit = unit if unit in _CF_UNITS else "s"
        attrs["units"] = _CF_UNITS[unit] + (" since 1970-01-01" if values.dtype.kind == "M" else "")
        return values.astype(f"{values.dtype.kind}8[{unit}]").view(np.int64), attrs
    return values, attrs


def _is_plain_text(value: object) -> bool:
    return isinstance(value, str) and value.replace("\n", "").isprintable()
