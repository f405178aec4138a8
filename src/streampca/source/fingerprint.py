"""Checksums of an array that add up over any boxes that cover it, so that they can be taken during any pass."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.boxes import Box, Shape, grow, overlap, shape_of, within
from streampca.formats import Array, allocate
from streampca.numerics.worker import slowest_first

SAMPLES = 5
_SAMPLE_VALUES = 4096
_ODD = 0x9E3779B97F4A7C15


@functools.lru_cache(maxsize=64)
def sample_boxes(shape: Shape) -> tuple[Box, ...]:
    """Small boxes at even steps from the first value to the last."""
    size = grow((1,) * len(shape), shape, range(len(shape)), _SAMPLE_VALUES)
    corners = [[(n - m) * step // (SAMPLES - 1) for n, m in zip(shape, size, strict=True)] for step in range(SAMPLES)]
    return tuple(tuple(slice(start, start + m) for start, m in zip(corner, size, strict=True)) for corner in corners)


def _multipliers(axis: int, start: int, stop: int, word: type[np.unsignedinteger[Any]]) -> NDArray[Any]:
    factors = np.arange(start + 1, stop + 1, dtype=np.uint64).astype(word, copy=False)
    factors *= word((_ODD + 0x5851F42C * axis) & np.iinfo(word).max)
    factors ^= factors >> word(15)
    factors |= word(1)
    return factors


_short_multipliers = functools.lru_cache(maxsize=256)(_multipliers)


def checksum(values: NDArray[Any], box: Box) -> int:
    """The sum of each value's bits times an odd number that depends on its place, modulo 2⁶⁴."""
    word = np.uint64 if values.itemsize == 8 else np.uint32
    order = slowest_first(values)
    bits = values.view(f"u{values.itemsize}").transpose(order)
    for axis in reversed(order):
        make = _short_multipliers if bits.shape[-1] <= 4096 else _multipliers
        bits = np.einsum("...i,i->...", bits, make(axis, box[axis].start, box[axis].stop, word), dtype=word)
    return int(bits) << (0 if word is np.uint64 else 32)


def _hash(values: NDArray[Any], box: Box) -> int:
    """A checksum that is not linear in the values."""
    mixed = values.view(f"u{values.itemsize}").astype(np.uint64) * np.uint64(_ODD)
    return checksum(mixed ^ (mixed >> np.uint64(29)), box)


def share_of(values: NDArray[Any], box: Box, shape: Shape, *, sampled: bool) -> NDArray[np.uint64]:
    """What the values in `box` add to the checksum of an array of `shape`, and to the hash of each sample box."""
    parts = [overlap(sample, box) for sample in sample_boxes(shape)] if sampled else []
    hashes = [_hash(values[within(part, box)], part) if part else 0 for part in parts]
    return np.array([checksum(values, box), *hashes], np.uint64)


def sample_hashes(array: Array) -> tuple[int, ...]:
    return tuple(_sample_hash(array, box) for box in sample_boxes(array.header.shape))


def first_hash(array: Array) -> int:
    """Tells most arrays apart, with one read."""
    return _sample_hash(array, sample_boxes(array.header.shape)[0])


def _sample_hash(array: Array, box: Box) -> int:
    return _hash(array.read(box, allocate(array.header, shape_of(box))), box)
