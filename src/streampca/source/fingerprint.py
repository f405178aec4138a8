"""What the record notes of an array's values: a checksum of them all, and hashes of a few small blocks."""

import functools
import hashlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streampca.boxes import Box, Shape, grow, overlap, shape_of, within
from streampca.formats import Array, allocate
from streampca.model.segment import HASH_VERSION
from streampca.source import legacy_checksum as legacy
from streampca.source.checksum import checksum, checksums_along
from streampca.source.multipliers import PRIME
from streampca.source.selection import View

SAMPLES = 5
_SAMPLE_VALUES = 4096
_OPENING_LENGTH = 16
_BLANK_OPENING_LENGTH = 128
_OPENING_VALUES = 1024


class Scheme(NamedTuple):
    """One version of the hashes. Each adds up, modulo `modulus`, over boxes that cover what it is taken of."""

    checksum: Callable[[NDArray[Any], Box], int]
    checksums_along: Callable[[NDArray[Any], Box, int], list[int]]
    block_hash: Callable[[NDArray[Any], Box], int]
    modulus: int


SCHEMES = {
    1: Scheme(legacy.checksum, legacy.checksums_along, legacy.block_hash, legacy.MODULUS),
    HASH_VERSION: Scheme(checksum, checksums_along, checksum, PRIME),
}


class Hashes(NamedTuple):
    total: int
    samples: tuple[int, ...] = ()
    legacy_total: int | None = None


@functools.lru_cache(maxsize=64)
def sample_boxes(shape: Shape) -> tuple[Box, ...]:
    """Small boxes at even steps from the first value to the last."""
    size = grow((1,) * len(shape), shape, range(len(shape)), _SAMPLE_VALUES)
    corners = [[(n - m) * step // (SAMPLES - 1) for n, m in zip(shape, size, strict=True)] for step in range(SAMPLES)]
    return tuple(tuple(slice(start, start + m) for start, m in zip(corner, size, strict=True)) for corner in corners)


def share_of(values: NDArray[Any], box: Box, view: View) -> NDArray[np.uint64]:
    """What the values in `box` add to the hashes of `view`, each in two halves so that plain sums do not overflow."""
    shares = [total := checksum(values, box)]
    for sample in sample_boxes(view.header.shape) if view.header.location else ():
        part = overlap(sample, box)
        shares.append(0 if part is None else total if part == box else checksum(values[within(part, box)], part))
    if isinstance(view, legacy.LegacyView):
        shares.append(legacy.checksum(values, box))
    return np.array([divmod(share, 2**32) for share in shares], np.uint64)


def hashes_from(shares: NDArray[np.uint64], view: View) -> Hashes:
    """From the sum of `share_of` over boxes that cover `view`."""
    sums = [(high << 32) + low for high, low in shares.tolist()]
    legacy_total = sums.pop() % legacy.MODULUS if isinstance(view, legacy.LegacyView) else None
    total, *samples = (each % PRIME for each in sums)
    return Hashes(total, tuple(samples), legacy_total)


def read_box(array: Array, box: Box) -> NDArray[Any]:
    return array.read(box, allocate(array.header, shape_of(box)))


def opening_of(array: Array, time: int | None, length: int) -> tuple[int, ...]:
    """Hashes of the middle of the first 1, 2, 4, 8 and 16 of `length` time points, and of more if those are blank.

    A hash is 0 while all its values are equal. Unlike the other hashes these depend on neither the selection nor the
    length, so they tell a file that has grown from another that has taken its place.
    """
    hashes = _opening(array, time, min(length, _OPENING_LENGTH))
    if any(hashes) or length < 2 * _OPENING_LENGTH:
        return hashes
    return _opening(array, time, min(length, _BLANK_OPENING_LENGTH))


def _opening(array: Array, time: int | None, length: int) -> tuple[int, ...]:
    shape, lengths = array.header.shape, [2**power for power in range(length.bit_length())]
    frame = tuple(1 if axis == time else size for axis, size in enumerate(shape))
    sizes = grow((1,) * len(shape), frame, range(len(shape)), _OPENING_VALUES)
    box = [slice((n - m) // 2, (n + m) // 2) for n, m in zip(frame, sizes, strict=True)]
    if time is not None:
        box[time] = slice(0, lengths[-1])
    values = read_box(array, tuple(box))
    data = values.swapaxes(0, time or 0).astype(values.dtype.newbyteorder("<"), copy=False).tobytes()
    starts = [data[: len(data) * each // lengths[-1]] for each in lengths]
    step = values.itemsize
    return tuple(0 if s[step:] == s[:-step] else int.from_bytes(hashlib.sha256(s).digest()[:8]) for s in starts)
