"""The three kinds of output. Each is laid out empty and uncompressed, so that workers can write by position."""

import io
import math
import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.boxes import Box, Shape, grow
from streampca.formats.binary.box_io import write_box
from streampca.store.bundle import Variable
from streampca.store.deferred_error import DeferredErrorFile
from streampca.store.disk import write_file
from streampca.store.layout import storable, write_array
from streampca.store.zarr_chunks import CHUNK_BYTES, ChunkedArray, even_step, pieces
from streampca.store.zarr_metadata import METADATA, Json, array_document, encode, group_document, portable
from streampca.system.files import opened, start_writeback

_TINY_CHUNK, _SMALL_CHUNK, _LARGE_CHUNK = 1 << 16, 1 << 18, 4 * CHUNK_BYTES  # bytes
_MANY_CHUNKS = 20_000
_NETCDF_DIMENSION = "This is a netCDF dimension but not a netCDF variable."
_CF_UNITS = {"D": "days", "s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}


@dataclass(frozen=True)
class Description:
    """An output, under names that are safe to store."""

    name: str
    shape: Shape
    dtype: np.dtype[Any]
    dims: tuple[str, ...]
    coords: Mapping[str, Variable]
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
            for piece, content in pieces(box, values, self.dtype):
                write_box(descriptor, self.offset, self.shape, piece, content)
            if values.nbytes >= _TINY_CHUNK and values.shape[1:] == self.shape[1:]:
                row = math.prod(self.shape[1:]) * self.dtype.itemsize
                start_writeback(descriptor, self.offset + box[0].start * row, len(values) * row)


def create_zarr(path: Path, output: Description) -> ChunkedArray:
    chunks = _chunks_for(output.shape, output.chunks, output.dtype.itemsize)
    documents = {output.name: array_document(output.shape, output.dtype, chunks, output.dims, {})}
    os.mkdir(path)
    os.mkdir(path / output.name)
    write_file(path / output.name / METADATA, encode(documents[output.name]))
    for dim, coordinate in output.coords.items():
        documents[dim] = write_array(path / dim, coordinate.values, [dim], coordinate.attrs)[0]
    write_file(path / METADATA, encode(group_document({"streampca": output.attrs}, documents)))
    return ChunkedArray(path / output.name, output.shape, output.dtype, chunks)


def create_npy(path: Path, output: Description) -> FlatArray:
    header = io.BytesIO()
    fields = {"descr": output.dtype.str, "fortran_order": False, "shape": output.shape}
    np.lib.format.write_array_header_1_0(header, fields)
    write_file(path, header.getvalue())
    os.truncate(path, header.tell() + math.prod(output.shape) * output.dtype.itemsize)
    return FlatArray(path, header.tell(), output.shape, output.dtype)


def create_hdf5(path: Path, output: Description) -> FlatArray:
    # In a thread, since Ctrl-C reaches only the main one, where it would fail one of HDF5's calls to the file.
    with opened(path, os.O_RDWR | os.O_CREAT | os.O_EXCL) as descriptor, ThreadPoolExecutor(1) as thread:
        file = DeferredErrorFile(descriptor)
        offset = thread.submit(_lay_out_hdf5, file, output).result()
    if file.error:
        raise file.error
    return FlatArray(path, offset, output.shape, output.dtype)


def _lay_out_hdf5(target: DeferredErrorFile, output: Description) -> int:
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


KINDS: Mapping[str, Callable[[Path, Description], ChunkedArray | FlatArray]] = {
    ".zarr": create_zarr,
    ".h5": create_hdf5,
    ".hdf5": create_hdf5,
    ".npy": create_npy,
}


def _chunks_for(shape: Shape, hint: Shape, itemsize: int) -> Shape:
    """The hint where it is sensible: a chunk that one box fills gets its checksum without being read back."""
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


def _for_hdf5(coordinate: Variable) -> tuple[NDArray[Any], Json]:
    """HDF5 has no dates, which become CF offsets, and no nested attributes, which become JSON text."""
    values = storable(coordinate.values)
    attrs = {
        key: value if isinstance(value, int | float) or _is_plain_text(value) else encode(value).decode()
        for key, value in portable(coordinate.attrs).items()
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
