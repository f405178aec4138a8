"""The Zarr v3 arrays that we write: their `zarr.json` documents, and their chunks.

A chunk is little-endian values in C order, then their CRC-32C. zarr-python reads these arrays, but we do not use it
here. It reads by path, so it can mix two models during a commit; it loses values when two workers write parts of one
chunk; it copies whole chunks, beyond the memory budget; and importing it takes longer than saving most models.
"""

import hashlib
import json
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from streampca.boxes import Box, Grid, Shape, grow, shape_of, whole, within
from streampca.formats.binary.box_io import STAGING_BYTES, write_box
from streampca.model.sharing import PART_VALUES, parts
from streampca.store.disk import read_file, write_file
from streampca.system.files import opened, read_at, read_into, start_writeback, write_from

METADATA = "zarr.json"
Json = dict[str, Any]

_TIME_TYPES = {"M": "numpy.datetime64", "m": "numpy.timedelta64"}
_FILL_VALUES = {"b": False, "i": 0, "u": 0, "f": "NaN", "c": ["NaN", "NaN"], "M": -(2**63), "m": -(2**63), "U": ""}
CHUNK_BYTES = 16 << 20
_CRC_BYTES = 4


class DamageError(Exception):
    """What is on disk is not what was written. The message says where."""


@dataclass(frozen=True)
class ChunkedArray:
    """A Zarr array of numbers in `folder`.

    Threads and processes may write disjoint boxes at once; one of them then calls `seal`.
    """

    folder: Path
    shape: Shape
    dtype: np.dtype[Any]
    chunks: Shape

    @property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunks) * self.dtype.itemsize

    def write(self, box: Box, values: NDArray[Any]) -> None:
        """Write `values` at `box`. A chunk that the box fills gets its checksum now, and the others from `seal`."""
        for part in Grid(box, self.chunks):
            file, chunk = self._chunk_holding(part)
            with opened(file, os.O_WRONLY | os.O_CREAT) as descriptor:
                crc = 0
                for piece, content in contiguous_pieces(part, _view(values, within(part, box)), self.dtype):
                    # write_box needs an axis, which a scalar lacks.
                    write_box(descriptor, 0, (1, *self.chunks), (slice(0, 1), *within(piece, chunk)), content)
                    if part == chunk:
                        crc = _extend_crc(crc, _bytes_of(content))
                if part == chunk:
                    self._write_crc(descriptor, crc)

    def seal(self) -> str:
        """Give a checksum to each chunk that was written in parts, and return a digest of all the checksums."""
        digest = hashlib.sha256()
        for part in Grid(whole(self.shape), self.chunks):
            with opened(self._chunk_holding(part)[0], os.O_RDWR) as descriptor:
                if os.fstat(descriptor).st_size <= self.chunk_bytes:
                    os.ftruncate(descriptor, self.chunk_bytes)  # chunks at the edge are stored full size
                    self._write_crc(descriptor, self._crc_of_rest(descriptor, 0, 0))
                digest.update(read_at(descriptor, self.chunk_bytes, _CRC_BYTES))
        return digest.hexdigest()

    def read(self, root: int) -> tuple[NDArray[Any], str]:
        """Return the array and its digest, from below the open folder `root`. Its chunks must be `slab_chunks`."""
        values = np.empty(self.shape, self.dtype)

        def read_part(descriptor: int, part: Box) -> int:
            content = _bytes_of(_view(values, part))
            read_into(descriptor, 0, content.data)
            return _extend_crc(0, content)

        return values, self._read_chunks(root, read_part)

    def write_masked(self, kept: NDArray[Any], mask: NDArray[np.bool_]) -> None:
        """Write `kept` where `mask`, which lies over the last axes, is true, and NaN elsewhere."""
        values, done = kept.reshape(-1), 0
        for part in Grid(whole(self.shape), self.chunks):
            with opened(self._chunk_holding(part)[0], os.O_WRONLY | os.O_CREAT) as descriptor:
                crc = 0
                for offset, content, flags in self._stretches(part, mask):
                    count = int(np.count_nonzero(flags))
                    content.fill(np.nan)
                    if count:
                        content[flags], done = values[done : done + count], done + count
                    write_from(descriptor, offset, _bytes_of(content).data)
                    crc = _extend_crc(crc, _bytes_of(content))
                if shape_of(part) == self.chunks:
                    self._write_crc(descriptor, crc)

    def read_masked(self, root: int, mask: NDArray[np.bool_]) -> tuple[NDArray[Any], str]:
        """Read like `read`, but keep only the values where `mask`, which lies over the last axes, is true."""
        kept = np.empty((*self.shape[: -mask.ndim], np.count_nonzero(mask)), self.dtype)
        values, done = kept.reshape(-1), 0

        def read_part(descriptor: int, part: Box) -> int:
            nonlocal done
            crc = 0
            for offset, content, flags in self._stretches(part, mask):
                read_into(descriptor, offset, _bytes_of(content).data)
                crc = _extend_crc(crc, _bytes_of(content))
                if count := int(np.count_nonzero(flags)):
                    values[done : done + count], done = content[flags], done + count
            return crc

        return kept, self._read_chunks(root, read_part)

    def _stretches(self, part: Box, mask: NDArray[np.bool_]) -> Iterator[tuple[int, NDArray[Any], NDArray[np.bool_]]]:
        """Cut a chunk into small consecutive stretches. Yield each one's offset in the file, a buffer and its mask."""
        flags, offset = np.broadcast_to(mask, self.shape)[part], 0
        buffer = np.empty(min(PART_VALUES, flags.size), self.dtype)
        for box in parts(flags.shape):
            content = buffer[: flags[box].size].reshape(shape_of(box))
            yield offset, content, flags[box]
            offset += content.nbytes

    def _read_chunks(self, root: int, read_part: Callable[[int, Box], int]) -> str:
        """Check every chunk and return their digest. `read_part` reads a chunk's values and returns their CRC."""
        digest = hashlib.sha256()
        for part in Grid(whole(self.shape), self.chunks):
            file = self._chunk_holding(part)[0]
            with opened(file, folder=root) as descriptor:
                if os.fstat(descriptor).st_size != self.chunk_bytes + _CRC_BYTES:
                    raise DamageError(f"{file} has the wrong size")
                size = math.prod(shape_of(part)) * self.dtype.itemsize
                crc = self._crc_of_rest(descriptor, size, read_part(descriptor, part))
                digest.update(_check_crc(file, crc, read_at(descriptor, self.chunk_bytes, _CRC_BYTES)))
        return digest.hexdigest()

    def _chunk_holding(self, part: Box) -> tuple[Path, Box]:
        """Return the file of the chunk that `part` lies in, and that chunk's box, which may pass the array's edge."""
        index = [side.start // step for side, step in zip(part, self.chunks, strict=True)]
        box = tuple(slice(i * step, (i + 1) * step) for i, step in zip(index, self.chunks, strict=True))
        return self.folder / _chunk_name(index), box

    def _crc_of_rest(self, descriptor: int, start: int, crc: int) -> int:
        """Return `crc`, continued over a chunk's values from byte `start` to their end."""
        staging = np.empty(min(STAGING_BYTES, self.chunk_bytes - start), np.uint8)
        for offset in range(start, self.chunk_bytes, STAGING_BYTES):
            content = staging[: self.chunk_bytes - offset]
            read_into(descriptor, offset, content.data)
            crc = _extend_crc(crc, content)
        return crc

    def _write_crc(self, descriptor: int, crc: int) -> None:
        write_from(descriptor, self.chunk_bytes, memoryview(crc.to_bytes(_CRC_BYTES, "little")))
        start_writeback(descriptor)


def slab_chunks(shape: Shape, itemsize: int) -> Shape:
    """Return a chunk shape that makes each chunk one stretch of the C-ordered array, with little padding at its end."""
    limits = grow((1,) * len(shape), shape, range(len(shape)), CHUNK_BYTES // itemsize)
    return tuple(even_step(size, limit) for size, limit in zip(shape, limits, strict=True))


def even_step(size: int, limit: int) -> int:
    """Return a step of at most `limit`, and not far below, whose multiples overshoot `size` by at most a fiftieth."""
    count = -(-size // limit)
    while size and -size % -(-size // count) > size / 50:
        count += 1
    return -(-size // count) if size else 1


def contiguous_pieces(box: Box, values: NDArray[Any], dtype: np.dtype[Any]) -> Iterator[tuple[Box, NDArray[Any]]]:
    """Yield the `values` of `box` in C order, as contiguous pieces of `dtype`, so that any copy is a small one."""
    tile = grow((1,) * len(box), shape_of(box), range(len(box)), STAGING_BYTES // dtype.itemsize)
    for piece in Grid(box, tile, tuple(-side.start for side in box)):
        yield piece, np.ascontiguousarray(_view(values, within(piece, box)), dtype)


def _write_text(folder: Path, values: NDArray[np.str_]) -> str:
    """Write labels as one `vlen-utf8` chunk (a count, then each with its length), and return its digest."""
    if not values.size:
        return hashlib.sha256().hexdigest()
    content = bytearray(values.size.to_bytes(4, "little"))
    for label in values.flat:
        encoded = str(label).encode(errors="replace")
        content += len(encoded).to_bytes(4, "little") + encoded
    crc = _extend_crc(0, np.frombuffer(content, np.uint8)).to_bytes(_CRC_BYTES, "little")
    write_file(folder / _chunk_name([0] * values.ndim), bytes(content) + crc)
    return hashlib.sha256(crc).hexdigest()


def read_text(root: int, folder: Path, shape: Shape, dtype: np.dtype[Any]) -> tuple[NDArray[Any], str]:
    """Return the labels that `_write_text` wrote below the open folder `root`, and their digest."""
    values = np.empty(shape, dtype)
    if not values.size:
        return values, hashlib.sha256().hexdigest()
    file = folder / _chunk_name([0] * len(shape))
    content = read_file(file, root)
    crc = _check_crc(file, _extend_crc(0, np.frombuffer(content, np.uint8)[:-_CRC_BYTES]), content[-_CRC_BYTES:])
    labels, end = values.reshape(-1), 4
    for index in range(values.size):
        start = end + 4
        end = start + int.from_bytes(content[end:start], "little")
        labels[index] = content[start:end].decode(errors="replace")
    return values, hashlib.sha256(crc).hexdigest()


def write_array(
    folder: Path,
    values: NDArray[Any],
    dims: Sequence[str],
    attrs: Mapping[str, Any],
    mask: NDArray[np.bool_] | None = None,
) -> tuple[Json, Json]:
    """Create a whole Zarr array, and return its metadata and the entry by which a manifest can check it.

    With a `mask`, the last axis of `values` holds only the places where that is true. The others get NaN.
    """
    values = storable(values)
    shape = stored_shape(values, mask)
    dtype = values.dtype.newbyteorder("<")
    os.mkdir(folder)
    if dtype.kind == "U":
        chunks, digest = tuple(max(1, size) for size in values.shape), _write_text(folder, values)
    else:
        array = ChunkedArray(folder, shape, dtype, slab_chunks(shape, dtype.itemsize))
        if mask is None:
            array.write(whole(shape), values)
        else:
            array.write_masked(values, mask)
        chunks, digest = array.chunks, array.seal()
    document = array_document(shape, dtype, chunks, dims, attrs)
    write_file(folder / METADATA, content := encode(document))
    return document, {"dtype": dtype.str, "metadata": digest_bytes(content), "chunks": digest}


def stored_shape(values: NDArray[Any], mask: NDArray[np.bool_] | None) -> Shape:
    """Return the shape on disk of `values`, whose last axis is spread over the shape of `mask` if there is one."""
    return np.shape(values) if mask is None else (*values.shape[:-1], *mask.shape)


def storable(values: NDArray[Any]) -> NDArray[Any]:
    """Convert every kind of text to NumPy's `str`, and extended precision, which Zarr lacks, to float64."""
    values = np.asarray(values)
    if values.dtype.kind in "SOT":
        labels = [item.decode(errors="replace") if isinstance(item, bytes) else str(item) for item in values.flat]
        return np.array(labels, str).reshape(values.shape)
    return values.astype(np.float64) if values.dtype == np.longdouble else values


def encode(document: object) -> bytes:
    """Encode as strict JSON: NaN and infinity, which other readers refuse, raise `ValueError`."""
    return json.dumps(document, allow_nan=False, separators=(",", ":"), default=_to_builtin).encode()


def digest_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def group_document(attrs: Mapping[str, Any], arrays: Mapping[str, Json] | None = None) -> Json:
    """Return a group's `zarr.json`. With the documents of its `arrays` it is consolidated, or else xarray warns."""
    document = {"zarr_format": 3, "node_type": "group", "attributes": attrs}
    if arrays is not None:
        document["consolidated_metadata"] = {"kind": "inline", "must_understand": False, "metadata": arrays}
    return document


def array_document(
    shape: Shape, dtype: np.dtype[Any], chunks: Shape, dims: Sequence[str], attrs: Mapping[str, Any]
) -> Json:
    """Return an array's `zarr.json`."""
    if dtype.kind == "U":
        serializer = {"name": "vlen-utf8", "configuration": {}}
    else:
        serializer = {"name": "bytes", "configuration": {"endian": "little"}}
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": shape,
        "data_type": _data_type(dtype),
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunks}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},  # no folders to make and sync
        "fill_value": _FILL_VALUES[dtype.kind],
        "codecs": [serializer, {"name": "crc32c"}],
        "dimension_names": dims,
        "attributes": portable_attrs(attrs),
    }


def portable_attrs(attrs: Mapping[str, Any]) -> Json:
    """Return the attributes without `_FillValue` and its like, which describe how another file was encoded."""
    return {key: value for key, value in attrs.items() if not key.startswith("_")}


def _data_type(dtype: np.dtype[Any]) -> str | Json:
    if dtype.kind in _TIME_TYPES:
        unit, factor = np.datetime_data(dtype)
        return {"name": _TIME_TYPES[dtype.kind], "configuration": {"unit": unit, "scale_factor": factor}}
    return "string" if dtype.kind == "U" else dtype.name


def _to_builtin(value: object) -> Any:
    """Convert what `json` cannot encode by itself."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"{type(value).__name__} cannot be stored as JSON")


def _chunk_name(index: list[int]) -> str:
    return ".".join(["c", *map(str, index)])


def _view(values: NDArray[Any], box: Box) -> NDArray[Any]:
    return values[box] if box else values  # indexing a 0-d array would copy it


def _bytes_of(contiguous: NDArray[Any]) -> NDArray[np.uint8]:
    return contiguous.reshape(-1).view(np.uint8)


def _extend_crc(crc: int, content: NDArray[np.uint8]) -> int:
    return int(google_crc32c.extend(crc, content))


def _check_crc(file: Path, crc: int, stored: bytes) -> bytes:
    """Return the `stored` checksum of `file`, or raise `DamageError` if it is not the computed `crc`."""
    if stored != crc.to_bytes(_CRC_BYTES, "little"):
        raise DamageError(f"{file} fails its checksum")
    return stored
