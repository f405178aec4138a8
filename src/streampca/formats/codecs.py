"""Decoding of the common codec chains of HDF5 and Zarr, outside those libraries and their locks.

numcodecs takes as long to import as NumPy, so it is imported by the first chunk that needs it.
"""

import functools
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

Bytes = Any
"""Anything with the buffer protocol whose length is its size in bytes."""

DAMAGE = (ValueError, RuntimeError, EOFError, struct.error, zlib.error, deflate.DeflateError)
"""What decoding raises when the bytes are not what they should be."""

_KEPT_BYTES = 32 << 20
_TINY_BYTES = 512  # below this, setting up libdeflate costs more than its speed saves
_buffers = threading.local()


def scratch(purpose: str, size: int) -> NDArray[np.uint8]:
    """This thread's buffer for `purpose`: fresh pages would cost as much as decoding into them."""
    buffer: NDArray[np.uint8] | None = getattr(_buffers, purpose, None)
    if buffer is None or len(buffer) < size:
        buffer = np.empty(size, np.uint8)
        if size <= _KEPT_BYTES:
            setattr(_buffers, purpose, buffer)
    return buffer[:size]


@dataclass(frozen=True)
class Codecs:
    """A byte shuffle, then a compressor, then a checksum, each optional."""

    shuffle: int = 1
    """The size of the elements whose bytes were shuffled; 1 changes nothing."""
    compressor: str | None = None
    checksum: str | None = None

    @classmethod
    def parse(cls, names: Sequence[str], itemsize: int) -> "Codecs | None":
        """The chain that applied `names` in that order, or None if it is one that only its library can decode."""
        rest = list(names)
        checksum = rest.pop() if rest and rest[-1] in _CHECKSUMS else None
        compressor = rest.pop() if rest and rest[-1] in _COMPRESSORS else None
        return cls(itemsize if rest else 1, compressor, checksum) if rest in ([], ["shuffle"]) else None

    @property
    def cost(self) -> float:
        """Roughly the seconds for a decoded byte, reading included."""
        expanding = _COMPRESSORS[self.compressor][1] if self.compressor else 0.0
        return 0.2e-9 + expanding + 0.3e-9 * (self.shuffle > 1) + 0.3e-9 * bool(self.checksum)

    @property
    def copies(self) -> int:
        """How many buffers the size of a chunk decoding holds, besides its input and target."""
        # libdeflate's binding returns a new buffer; Blosc works in blocks, which can be as large as the chunk.
        own = {"zlib": 1, "gzip": 1, "hdf5-lz4": 1, "blosc": 1}.get(self.compressor or "", 0)
        return own + (self.shuffle > 1)

    def decode(self, data: Bytes, target: NDArray[np.uint8]) -> Bytes:
        """As many decoded bytes as `target` has: in `target`, unless that would take one more copy."""
        if self.checksum:
            data = _CHECKSUMS[self.checksum](memoryview(data))
        if self.compressor:
            expanded = scratch("shuffled", len(target)) if self.shuffle > 1 else target
            data = _COMPRESSORS[self.compressor][0](data, expanded)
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
    return deflate.gzip_decompress(data, len(target))


# numcodecs silently leaves the end of too large a target as it was, so each of these first checks the stated size.


def _zstd(data: Bytes, target: NDArray[np.uint8]) -> Bytes:
    if _zstd_size(data) == len(target):
        return _numcodecs().zstd.decompress(data, target)
    return _numcodecs().zstd.decompress(data)  # several frames, or a stream of unstated size


def _zstd_size(data: Bytes) -> int | None:
    """The Frame_Content_Size of the first frame (RFC 8878, 3.1.1.1)."""
    magic, flags = struct.unpack_from("<IB", data)
    if magic != 0xFD2FB528:
        raise ValueError("it does not start as zstd data does")
    single_segment = flags >> 5 & 1
    start = 6 - single_segment + (0, 1, 2, 4)[flags & 3]
    width = (single_segment, 2, 4, 8)[flags >> 6]
    return int.from_bytes(data[start : start + width], "little") + 256 * (width == 2) if width else None


def _blosc(data: Bytes, target: NDArray[np.uint8]) -> Bytes:
    decoded, encoded = struct.unpack_from("<4xI4xI", data)
    if encoded > len(data):  # Blosc would read past the end
        check_size(len(data), encoded)
    check_size(decoded, len(target))
    return _numcodecs().blosc.decompress(data, target)


def _lz4(data: Bytes, target: NDArray[np.uint8]) -> Bytes:
    check_size(struct.unpack_from("<I", data)[0], len(target))
    return _numcodecs().lz4.decompress(data, target)


def _hdf5_lz4(data: Bytes, target: NDArray[np.uint8]) -> Bytes:
    """The framing of HDF5's filter 32004: total size, block size, then each block after its length."""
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
    """Plane by plane: up to twice as fast as numcodecs' Shuffle, and without the GIL."""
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
    _numcodecs().Fletcher32().decode(data)
    return data[:-4]


_COMPRESSORS: dict[str, tuple[Callable[[Bytes, NDArray[np.uint8]], Bytes], float]] = {
    "zlib": (_zlib, 1.5e-9),
    "gzip": (_gzip, 1.5e-9),
    "zstd": (_zstd, 0.9e-9),
    "blosc": (_blosc, 0.3e-9),
    "lz4": (_lz4, 0.3e-9),
    "hdf5-lz4": (_hdf5_lz4, 0.4e-9),
}
_CHECKSUMS: dict[str, Callable[[memoryview], Bytes]] = {"crc32c": _crc32c, "fletcher32": _fletcher32}
