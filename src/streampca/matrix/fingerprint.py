"""The hashes by which the record knows an array's values. Models store them, so they must never change.

There are three kinds: the `total`, which is a checksum of every value; the `samples`, which are hashes of a few small
blocks; and the `opening`, which hashes the first time points. All add up over boxes, so a pass takes them as it goes.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streampca.boxes import Box, Shape, grow, overlap, shape_of, within
from streampca.formats import Array, allocate
from streampca.matrix.run import Run
from streampca.matrix.selection import View
from streampca.model.inputs import HASH_VERSION, Picks
from streampca.numerics.arrays import slowest_first
from streampca.numerics.checksum import PRIME, checksum, checksums_along

SAMPLES = 5
"""The number of blocks that are sampled from each input."""
_SAMPLE_VALUES = 4096
_OPENING_LENGTH = 128
_OPENING_VALUES = 1024
_LEGACY_MODULUS = 2**64
_LEGACY_ODD = 0x9E3779B97F4A7C15


class HashScheme(NamedTuple):
    """The functions of one hash version. Their results add up, modulo `modulus`, over boxes that cover an array."""

    checksum: Callable[[NDArray[Any], Box], int]
    checksums_along: Callable[[NDArray[Any], Box, int], list[int]]
    block_hash: Callable[[NDArray[Any], Box], int]
    modulus: int


class Hashes(NamedTuple):
    """The hashes of one run, as its `InputRecord` will hold them."""

    total: int
    samples: tuple[int, ...] = ()
    opening: tuple[int, ...] = ()
    """Empty if the pass did not read the first time points of the file."""
    legacy_total: int | None = None


@functools.lru_cache(maxsize=64)
def sample_boxes(shape: Shape) -> tuple[Box, ...]:
    """Return the small blocks that are sampled from an array, at even steps from its first value to its last."""
    size = grow((1,) * len(shape), shape, range(len(shape)), _SAMPLE_VALUES)
    corners = [[(n - m) * step // (SAMPLES - 1) for n, m in zip(shape, size, strict=True)] for step in range(SAMPLES)]
    return tuple(tuple(slice(start, start + m) for start, m in zip(corner, size, strict=True)) for corner in corners)


@functools.lru_cache(maxsize=64)
def _opening_box(shape: Shape, time: int | None, length: int) -> Box:
    """Return the box of the opening: the middle of the first time points, as many as a power of two in `length`."""
    frame = tuple(1 if axis == time else size for axis, size in enumerate(shape))
    sizes = grow((1,) * len(shape), frame, range(len(shape)), _OPENING_VALUES)
    box = [slice((n - m) // 2, (n + m) // 2) for n, m in zip(frame, sizes, strict=True)]
    if time is not None:
        box[time] = slice(0, 2 ** (min(length, _OPENING_LENGTH).bit_length() - 1))
    return tuple(box)


def _opening_shares(values: NDArray[Any], box: Box, opening: Box, time: int | None) -> list[int]:
    """Return what the values in `box` add to the checksums of the first 1, 2, 4, ... time points of `opening`."""
    shares = [0] * (1 if time is None else opening[time].stop.bit_length())
    if (part := overlap(opening, box)) is None:
        return shares
    if time is None:
        return [checksum(values[within(part, box)], part)]
    for point, total in enumerate(checksums_along(values[within(part, box)], part, time), part[time].start):
        shares[point.bit_length()] += total
    return [share % PRIME for share in itertools.accumulate(shares)]


def _opening_within(run: Run) -> Box | None:
    """Return the box of the file's opening, if a pass over the run reads it under the file's own indices."""
    picks, time, header = run.view.picks, run.axes.time, run.view.array.header
    return _opening_if_whole(run.shape, header.shape, picks, time) if header.location else None


@functools.lru_cache(maxsize=64)
def _opening_if_whole(shape: Shape, file_shape: Shape, picks: Picks, time: int | None) -> Box | None:
    if picks != tuple(map(range, shape)):
        return None
    is_cut = any(n != m for axis, (n, m) in enumerate(zip(shape, file_shape, strict=True)) if axis != time)
    return None if is_cut else _opening_box(shape, time, shape[time or 0])


def partial_hashes(values: NDArray[Any], box: Box, run: Run) -> NDArray[np.uint64]:
    """Return what the values in `box` add to each hash of a run.

    The shape is (hashes, 2): each is cut into two halves of 32 bits, so that plain sums do not overflow.
    """
    shares = [total := checksum(values, box)]
    for sample in sample_boxes(run.shape) if run.header.location else ():
        # Most boxes miss a sample along their first axis already.
        part = overlap(sample, box) if sample[0].start < box[0].stop and box[0].start < sample[0].stop else None
        shares.append(0 if part is None else total if part == box else checksum(values[within(part, box)], part))
    if opening := _opening_within(run):
        shares += _opening_shares(values, box, opening, run.axes.time)
    if isinstance(run.view, LegacyView):
        shares.append(legacy_checksum(values, box))
    return np.array([divmod(share, 2**32) for share in shares], np.uint64)


def finish_hashes(shares: NDArray[np.uint64], run: Run) -> Hashes:
    """Return a run's hashes, given the sum of `partial_hashes` over boxes that cover the run."""
    sums = [(high << 32) + low for high, low in shares.tolist()]
    legacy_total = sums.pop() % _LEGACY_MODULUS if isinstance(run.view, LegacyView) else None
    total, *blocks = (each % PRIME for each in sums)
    return Hashes(total, tuple(blocks[:SAMPLES]), tuple(blocks[SAMPLES:]), legacy_total)


def read_box(array: Array, box: Box) -> NDArray[Any]:
    """Read a box of `array` into new memory."""
    return array.read(box, allocate(array.header, shape_of(box)))


def opening_of(array: Array, time: int | None, length: int) -> tuple[int, ...]:
    """Read the checksums of the middle of the first 1, 2, 4, ... of `length` time points. Blank ones give 0.

    Unlike the other hashes, these depend on neither the selection nor the length, so they tell a file that has grown
    from another that has taken its place.
    """
    box = _opening_box(array.header.shape, time, length)
    return tuple(_opening_shares(read_box(array, box), box, box, time))


# Hash version 1, from models of format 1. Changes to high bits cancel in it, so it serves only to check old records.


class LegacyView(View):
    """Marks an input whose entry has only the old checksum, so that a pass over it takes that one too."""


def _legacy_multipliers(axis: int, start: int, stop: int, word: type[np.unsignedinteger[Any]]) -> NDArray[Any]:
    factors = np.arange(start + 1, stop + 1, dtype=np.uint64).astype(word, copy=False)
    factors *= word((_LEGACY_ODD + 0x5851F42C * axis) & np.iinfo(word).max)
    factors ^= factors >> word(15)
    factors |= word(1)
    return factors


_cached_legacy_multipliers = functools.lru_cache(maxsize=256)(_legacy_multipliers)


def legacy_checksums_along(values: NDArray[Any], box: Box, apart: int | None) -> list[int]:
    """Sum each value's bits times an odd number, for each slice along the axis `apart`, or else for all."""
    word = np.uint64 if values.itemsize == 8 else np.uint32
    order = sorted(slowest_first(values), key=lambda axis: axis != apart)
    bits = values.view(f"u{values.itemsize}").transpose(order)
    for axis in reversed(order):
        make = _cached_legacy_multipliers if bits.shape[-1] <= 4096 else _legacy_multipliers
        factors = make(axis, box[axis].start, box[axis].stop, word)
        bits = np.einsum("...i,i->...i" if axis == apart else "...i,i->...", bits, factors, dtype=word)
    return [total << (0 if word is np.uint64 else 32) for total in np.ravel(bits).tolist()]


def legacy_checksum(values: NDArray[Any], box: Box) -> int:
    return legacy_checksums_along(values, box, None)[0]


def legacy_block_hash(values: NDArray[Any], box: Box) -> int:
    mixed = values.view(f"u{values.itemsize}").astype(np.uint64) * np.uint64(_LEGACY_ODD)
    return legacy_checksum(mixed ^ (mixed >> np.uint64(29)), box)


SCHEMES = {
    1: HashScheme(legacy_checksum, legacy_checksums_along, legacy_block_hash, _LEGACY_MODULUS),
    HASH_VERSION: HashScheme(checksum, checksums_along, checksum, PRIME),
}
