"""Decoding of the common codec chains of HDF5 and Zarr, outside those libraries and their locks.

numcodecs takes as long to import as NumPy, so it is imported by the first chunk that needs it.
"""

import contextlib
import functools
import gzip
import io
import struct
import threading
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import deflate
import google_crc32c
import numpy as np
from numpy.typing import NDArray

from streampca import costs
from streampca.errors import DataError, MissingExtraError, require

Bytes = Any
"""Anything with the buffer protocol whose length is its size in bytes."""

DAMAGE = (ValueError, RuntimeError, EOFError, struct.error, zlib.error, gzip.BadGzipFile, deflate.DeflateError)
"""What decoding raises when the bytes are not what they should be."""

_KEPT_BYTES = 32 << 20  # a larger scratch buffer is not kept for reuse
_TINY_BYTES = 512  # below this, setting up libdeflate costs more than its speed saves
_SNAPPY, _COPIED = 2, 2  # in Blosc's flags: the compressor's number, and the bit for a chunk that did not compress
_buffers = threading.local()
_snappy_lock = threading.Lock()


def scratch(purpose: str, size: int) -> NDArray[np.uint8]:
    """Return this thread's reusable buffer for `purpose`: fresh pages would cost as much as decoding into them."""
    buffer: NDArray[np.uint8] | None = getattr(_buffers, purpose, None)
    if buffer is None or len(buffer) < size:
        buffer = np.empty(size, np.uint8)
        if size <= _KEPT_BYTES:
            setattr(_buffers, purpose, buffer)
    return buffer[:size]


@dataclass(frozen=True)
class Codecs:
    """The codecs that a chunk was stored with: a byte shuffle, then a compressor, then a checksum, each optional."""

    shuffle: int = 1
    """The size of the elements whose bytes were shuffled; 1 changes nothing."""
    compressor: str | None = None
    checksum: str | None = None

    @classmethod
    def parse(cls, names: Sequence[str], itemsize: int) -> "Codecs | None":
        """Make the chain that applied `names` in that order. None if only the format's library can decode it."""
        rest = list(names)
        checksum = rest.pop() if rest and rest[-1] in _CHECKSUMS else None
        compressor = rest.pop() if rest and rest[-1] in _COMPRESSORS else None
        return cls(itemsize if rest else 1, compressor, checksum) if rest in ([], ["shuffle"]) else None

    @property
    def cost(self) -> float:
        """Roughly the seconds that reading and decoding take for each decoded byte."""
        expanding = costs.DECOMPRESS[self.compressor] if self.compressor else 0.0
        return costs.READ + expanding + costs.CONVERT * (self.shuffle > 1) + costs.CONVERT * bool(self.checksum)

    @property
    def copies(self) -> int:
        """How many buffers the size of a chunk decoding holds, besides its input and target."""
        # libdeflate's binding returns a new buffer; Blosc works in blocks, which can be as large as the chunk.
        own = {"zlib": 1, "gzip": 1, "hdf5-lz4": 1, "blosc": 1}.get(self.compressor or "", 0)
        return own + (self.shuffle > 1)

    def decode(self, data: Bytes, target: NDArray[np.uint8]) -> Bytes:
        """Decode `data`, which must give as many bytes as `target` has.

        The result is `target`, or another buffer where putting it there would take one more copy.
        """
        if self.checksum:
            data = _CHECKSUMS[self.checksum](memoryview(data))
        if self.compressor:
            expanded = scratch("shuffled", len(target)) if self.shuffle > 1 else target
            data = _COMPRESSORS[self.compressor](data, expanded)
        check_size(len(data), len(target))
        return _unshuffle(data, target, self.shuffle) if self.shuffle > 1 else data


def check_size(found: int, expected: int) -> None:
    if found != expected:
        raise ValueError(f"it holds {found:,} bytes instead of {expected:,}")


@functools.cache
def _numcodecs() -> Any:
    import numcodecs

    numcodecs.blosc.use_threads = False  # as zarr sets it: each of our workers is meant to take one core
    return numcodecs


def _zlib(data: Bytes, target: NDArray[np.uint8]) -> Bytes:
    return zlib.decompress(data) if len(target) <= _TINY_BYTES else deflate.zlib_decompress(data, len(target))


def _gzip(data: Bytes, target: NDArray[np.uint8]) -> Bytes:
    decoded = deflate.gzip_decompress(data, len(target))
    if len(decoded) < len(target):  # libdeflate stops after the first member
        return gzip.GzipFile(fileobj=io.BytesIO(data)).read(len(target) + 1)
    return decoded


# numcodecs silently leaves the end of too large a target as it was, so each of these first checks the stated size.


def _zstd(data: Bytes, target: NDArray[np.uint8]) -> Bytes:
    if _zstd_size(data) == len(target):
        return _numcodecs().zstd.decompress(data, target)
    return _numcodecs().zstd.decompress(data)  # several frames, or a stream of unstated size


def _zstd_size(data: Bytes) -> int | None:
    """Return the decoded size that the first frame states (RFC 8878, 3.1.1.1), or None if it states none."""
    magic, flags = struct.unpack_from("<IB", data)
    if magic >> 4 == 0x184D2A5:  # a skippable frame, as parallel compressors put first
        return None
    if magic != 0xFD2FB528:
        raise ValueError("it does not start as zstd data does")
    single_segment = flags >> 5 & 1
    start = 6 - single_segment + (0, 1, 2, 4)[flags & 3]
    width = (single_segment, 2, 4, 8)[flags >> 6]
    return int.from_bytes(data[start : start + width], "little") + 256 * (width == 2) if width else None


def _blosc(data: Bytes, target: NDArray[np.uint8]) -> Bytes:
    flags, decoded, encoded = struct.unpack_from("<2xBxI4xI", data)
    if encoded > len(data):  # Blosc would read past the end
        check_size(len(data), encoded)
    check_size(decoded, len(target))
    if flags >> 5 == _SNAPPY and not flags & _COPIED and "snappy" not in _numcodecs().blosc.list_compressors():
        return _blosc_snappy(data, target)
    return _numcodecs().blosc.decompress(data, target)


def use_complete_blosc() -> bool:
    """Have h5py use hdf5plugin's Blosc, if possible. Importing netCDF4 first gives it one that lacks snappy."""
    with _snappy_lock, contextlib.suppress(MissingExtraError, RuntimeError):  # a filter in use cannot be replaced
        plugins = require("hdf5plugin", "plugins")
        is_registered = plugins.get_config().registered_filters.get("blosc", "unknown") != "unknown"
        return bool(is_registered or plugins.register("blosc"))
    return False


def _blosc_snappy(data: Bytes, target: NDArray[np.uint8]) -> Bytes:
    """Decode with hdf5plugin, as the one chunk of an HDF5 file in memory, since numcodecs is built without snappy."""
    import h5py

    try:
        plugins = require("hdf5plugin", "plugins")
    except MissingExtraError as error:
        raise MissingExtraError(f"the data is compressed by Blosc with snappy: {error}") from error
    if not use_complete_blosc():
        raise DataError(
            "the data is compressed by Blosc with snappy, and an open h5py dataset holds on to netCDF4's Blosc, which "
            "lacks that: import hdf5plugin before netCDF4"
        )
    with _snappy_lock, h5py.File(io.BytesIO(), "w", rdcc_nbytes=0) as file:
        dataset = file.create_dataset("x", target.shape, np.uint8, chunks=target.shape, **plugins.Blosc("snappy"))
        dataset.id.write_direct_chunk((0,), data)
        try:
            dataset.read_direct(target)
        except OSError as error:
            raise ValueError("Blosc cannot decompress it") from error
    return target


def _lz4(data: Bytes, target: NDArray[np.uint8]) -> Bytes:
    check_size(struct.unpack_from("<I", data)[0], len(target))
    return _numcodecs().lz4.decompress(data, target)


def _hdf5_lz4(data: Bytes, target: NDArray[np.uint8]) -> Bytes:
    """Decode HDF5's filter 32004, which stores the total size, the block size, then each block after its length."""
    total, step = struct.unpack_from(">QI", data)
    check_size(total, len(target))
    data = memoryview(data)[12:]
    for start in range(0, total, step):
        block = target[start : start + step]
        (length,) = struct.unpack_from(">I", data)
        stored, data = data[4 : 4 + length], data[4 + length :]
        if length == len(block):  # it did not compress
            block.data[:] = stored
        else:
            _lz4(struct.pack("<I", len(block)) + stored, block)
    return target


def _unshuffle(data: Bytes, target: NDArray[np.uint8], itemsize: int) -> Bytes:
    """Undo a byte shuffle one plane at a time: up to twice as fast as numcodecs' Shuffle, and without the GIL."""
    planes = np.frombuffer(data, np.uint8).reshape(itemsize, -1)
    target.view(f"<u{itemsize}")[:] = planes[0]  # widening is vectorised; a strided copy is not
    for byte in range(1, itemsize):
        target[byte::itemsize] = planes[byte]
    return target


def _crc32c(data: memoryview) -> Bytes:
    if google_crc32c.value(np.frombuffer(data[:-4], np.uint8)) != struct.unpack("<I", data[-4:])[0]:
        raise ValueError("its crc32c checksum does not match")
    return data[:-4]


def _fletcher32(data: memoryview) -> Bytes:
    if len(data) <= 4:
        raise ValueError("it is too short to hold a fletcher32 checksum")
    try:
        _numcodecs().Fletcher32().decode(data)
    except RuntimeError:  # HDF5 also accepts the byte order that it wrote before 1.6.3
        _numcodecs().Fletcher32().decode(bytes(data[:-4]) + bytes(data[byte] for byte in (-3, -4, -1, -2)))
    return data[:-4]


_COMPRESSORS: dict[str, Callable[[Bytes, NDArray[np.uint8]], Bytes]] = {
    "zlib": _zlib,
    "gzip": _gzip,
    "zstd": _zstd,
    "blosc": _blosc,
    "lz4": _lz4,
    "hdf5-lz4": _hdf5_lz4,
}
_CHECKSUMS: dict[str, Callable[[memoryview], Bytes]] = {"crc32c": _crc32c, "fletcher32": _fletcher32}
