"""The chunks of our Zarr v3 arrays: little-endian values in C order, then their CRC-32C.

We read and write them directly because importing zarr takes longer than saving a model, and it copies every chunk.
"""

import hashlib
import math
import os
from collections.abc import Callable, Iterator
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

CHUNK_BYTES = 16 << 20
_CRC_BYTES = 4


class DamageError(Exception):
    """What is on disk is not what was written. The message says where."""


@dataclass(frozen=True)
class ChunkedArray:
    """An array in `folder`. Threads and processes may write disjoint boxes at once; one of them then calls `seal`."""

    folder: Path
    shape: Shape
    dtype: np.dtype[Any]
    chunks: Shape

    @property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunks) * self.dtype.itemsize

    def write(self, box: Box, values: NDArray[Any]) -> None:
        for part in Grid(box, self.chunks):
            file, chunk = self._chunk_holding(part)
            with opened(file, os.O_WRONLY | os.O_CREAT) as descriptor:
                crc = 0
                for piece, content in pieces(part, _view(values, within(part, box)), self.dtype):
                    # write_box needs an axis, which a scalar lacks.
                    write_box(descriptor, 0, (1, *self.chunks), (slice(0, 1), *within(piece, chunk)), content)
                    if part == chunk:
                        crc = _extend(crc, _bytes_of(content))
                if part == chunk:
                    self._write_crc(descriptor, crc)

    def seal(self) -> str:
        """Give a checksum to each chunk that was written in parts, and return a digest of all the checksums."""
        digest = hashlib.sha256()
        for part in Grid(whole(self.shape), self.chunks):
            with opened(self._chunk_holding(part)[0], os.O_RDWR) as descriptor:
                if os.fstat(descriptor).st_size <= self.chunk_bytes:
                    os.ftruncate(descriptor, self.chunk_bytes)  # chunks at the edge are stored full size
                    self._write_crc(descriptor, self._crc_from(descriptor, 0, 0))
                digest.update(read_at(descriptor, self.chunk_bytes, _CRC_BYTES))
        return digest.hexdigest()

    def read(self, root: int) -> tuple[NDArray[Any], str]:
        """The array and its digest, from below the open folder `root`. Its chunks must be those of `slabs`."""
        values = np.empty(self.shape, self.dtype)

        def read_part(descriptor: int, part: Box) -> int:
            content = _bytes_of(_view(values, part))
            read_into(descriptor, 0, content.data)
            return _extend(0, content)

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
                    crc = _extend(crc, _bytes_of(content))
                if shape_of(part) == self.chunks:
                    self._write_crc(descriptor, crc)

    def read_masked(self, root: int, mask: NDArray[np.bool_]) -> tuple[NDArray[Any], str]:
        """As `read`, but keeping only the values where `mask`, which lies over the last axes, is true."""
        kept = np.empty((*self.shape[: -mask.ndim], np.count_nonzero(mask)), self.dtype)
        values, done = kept.reshape(-1), 0

        def read_part(descriptor: int, part: Box) -> int:
            nonlocal done
            crc = 0
            for offset, content, flags in self._stretches(part, mask):
                read_into(descriptor, offset, _bytes_of(content).data)
                crc = _extend(crc, _bytes_of(content))
                if count := int(np.count_nonzero(flags)):
                    values[done : done + count], done = content[flags], done + count
            return crc

        return kept, self._read_chunks(root, read_part)

    def _stretches(self, part: Box, mask: NDArray[np.bool_]) -> Iterator[tuple[int, NDArray[Any], NDArray[np.bool_]]]:
        """A slab in small consecutive stretches: each one's offset in the file, a buffer for it, and its mask."""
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
                crc = self._crc_from(descriptor, size, read_part(descriptor, part))
                digest.update(_verified(file, crc, read_at(descriptor, self.chunk_bytes, _CRC_BYTES)))
        return digest.hexdigest()

    def _chunk_holding(self, part: Box) -> tuple[Path, Box]:
        index = [side.start // step for side, step in zip(part, self.chunks, strict=True)]
        box = tuple(slice(i * step, (i + 1) * step) for i, step in zip(index, self.chunks, strict=True))
        return self.folder / _chunk_name(index), box

    def _crc_from(self, descriptor: int, start: int, crc: int) -> int:
        """`crc`, continued over a chunk's values from byte `start`."""
        staging = np.empty(min(STAGING_BYTES, self.chunk_bytes - start), np.uint8)
        for offset in range(start, self.chunk_bytes, STAGING_BYTES):
            content = staging[: self.chunk_bytes - offset]
            read_into(descriptor, offset, content.data)
            crc = _extend(crc, content)
        return crc

    def _write_crc(self, descriptor: int, crc: int) -> None:
        write_from(descriptor, self.chunk_bytes, memoryview(crc.to_bytes(_CRC_BYTES, "little")))
        start_writeback(descriptor)


def slabs(shape: Shape, itemsize: int) -> Shape:
    """Chunks that are each one stretch of the C-ordered array, cut so that the last needs little padding."""
    limits = grow((1,) * len(shape), shape, range(len(shape)), CHUNK_BYTES // itemsize)
    return tuple(even_step(size, limit) for size, limit in zip(shape, limits, strict=True))


def even_step(size: int, limit: int) -> int:
    """A step of at most `limit`, and not far below, whose multiples overshoot `size` by at most a fiftieth."""
    count = -(-size // limit)
    while size and -size % -(-size // count) > size / 50:
        count += 1
    return -(-size // count) if size else 1


def pieces(box: Box, values: NDArray[Any], dtype: np.dtype[Any]) -> Iterator[tuple[Box, NDArray[Any]]]:
    """The `values` of `box` in C order, contiguous and as `dtype`, copying no more than a small piece at a time."""
    tile = grow((1,) * len(box), shape_of(box), range(len(box)), STAGING_BYTES // dtype.itemsize)
    for piece in Grid(box, tile, tuple(-side.start for side in box)):
        yield piece, np.ascontiguousarray(_view(values, within(piece, box)), dtype)


def write_text(folder: Path, values: NDArray[np.str_]) -> str:
    """Write labels as one `vlen-utf8` chunk (a count, then each with its length), and return its digest."""
    if not values.size:
        return hashlib.sha256().hexdigest()
    content = bytearray(values.size.to_bytes(4, "little"))
    for label in values.flat:
        encoded = str(label).encode(errors="replace")
        content += len(encoded).to_bytes(4, "little") + encoded
    crc = _extend(0, np.frombuffer(content, np.uint8)).to_bytes(_CRC_BYTES, "little")
    write_file(folder / _chunk_name([0] * values.ndim), bytes(content) + crc)
    return hashlib.sha256(crc).hexdigest()


def read_text(root: int, folder: Path, shape: Shape, dtype: np.dtype[Any]) -> tuple[NDArray[Any], str]:
    values = np.empty(shape, dtype)
    if not values.size:
        return values, hashlib.sha256().hexdigest()
    file = folder / _chunk_name([0] * len(shape))
    content = read_file(file, root)
    crc = _verified(file, _extend(0, np.frombuffer(content, np.uint8)[:-_CRC_BYTES]), content[-_CRC_BYTES:])
    labels, end = values.reshape(-1), 4
    for index in range(values.size):
        start = end + 4
        end = start + int.from_bytes(content[end:start], "little")
        labels[index] = content[start:end].decode(errors="replace")
    return values, hashlib.sha256(crc).hexdigest()


def _chunk_name(index: list[int]) -> str:
    return ".".join(["c", *map(str, index)])


def _view(values: NDArray[Any], box: Box) -> NDArray[Any]:
    return values[box] if box else values  # indexing a 0-d array would copy it


def _bytes_of(contiguous: NDArray[Any]) -> NDArray[np.uint8]:
    return contiguous.reshape(-1).view(np.uint8)


def _extend(crc: int, content: NDArray[np.uint8]) -> int:
    return int(google_crc32c.extend(crc, content))


def _verified(file: Path, crc: int, stored: bytes) -> bytes:
    if stored != crc.to_bytes(_CRC_BYTES, "little"):
        raise DamageError(f"{file} fails its checksum")
    return stored
