"""A 64-bit checksum that adds up over any boxes that cover an array, whatever their order in memory.

It is the sum of each value's bits times one pseudo-random multiplier for each of its indices, modulo a prime near 2⁶⁴.
A change goes unseen only if those multipliers are a root of the polynomial that it defines, which is as unlikely for
one change as for any other (Schwartz–Zippel). The bulk of the work is a float64 matrix product of integers so small
that it is exact, so it runs in BLAS without the GIL and gives the same bits on every machine.

An index along an axis is written in digits, and its multiplier is the product of one number for each digit. Each number
is held as four limbs of 16 bits, which are small enough for float64 products with the data to be exact. Models store
checksums, so these numbers may never change.
"""

import functools
import hashlib
import itertools
import math
import operator
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streampca.boxes import Box, grow
from streampca.numerics.arrays import Floats, slowest_first, spans

PRIME = 2**64 - 59
_BINARY = (1, 2**16, 2**32, 2**48)
"""What the four limbs of an ordinary number are worth."""
_HALF = 2**27
"""Sums of up to 2⁵³ are cut in two here before they are multiplied again."""

_ROOT = pow(2, (PRIME - 1) // 4, PRIME)  # of -1
_BIAS = 2**15 * sum(_BINARY)
_CAST_WORDS = 3 << 15  # as float64 they stay in the L2 cache
_SLAB_ROWS = 9 << 10
_SHORT_ROW = 24  # rows shorter than this cost more than a transposed copy


class _Digits(NamedTuple):
    """Describes one dimension of an array of sums.

    It runs over the indices along `axis` without their `place` lowest digits, beginning at `start`.
    """

    axis: int
    place: int
    start: int


def checksum(values: NDArray[Any], box: Box) -> int:
    """Return what `values`, which lie in `box`, add to the checksum of their array, modulo `PRIME`."""
    return sum(total for _, total in _terms(values, box, None)) % PRIME


def checksums_along(values: NDArray[Any], box: Box, axis: int) -> list[int]:
    """Return the `checksum` of each slice of `values` along `axis`."""
    if values.ndim == 1:
        return [checksum(values[n : n + 1], (slice(i, i + 1),)) for n, i in enumerate(range(box[0].start, box[0].stop))]
    totals = [0] * values.shape[axis]
    for index, total in _terms(values, box, axis):
        totals[index - box[axis].start] += total
    return [total % PRIME for total in totals]


def _terms(values: NDArray[Any], box: Box, apart: int | None) -> Iterator[tuple[int, int]]:
    """Yield numbers that add up to the checksum, each with its index along the axis that is kept `apart`, if any."""
    words = 2 if values.itemsize == 8 else 1
    *others, last = (axis for axis in slowest_first(values) if axis != apart)
    if values.shape[last] < _SHORT_ROW:
        *others, last = sorted([*others, last], key=values.shape.__getitem__)
    others = others if apart is None else [apart, *others]
    bits = values.view(f"i{values.itemsize}").transpose(*others, last)
    for part, group, digits in _groups(box[last].start, bits.shape[-1], _radix(words)):
        grouped = bits[..., part].reshape(*bits.shape[:-1], -1, len(digits))
        dimensions = [*(_Digits(axis, 0, box[axis].start) for axis in others), _Digits(last, 1, group)]
        for slab in _cuts(grouped.shape[:-1], _SLAB_ROWS):
            own = [_Digits(*each[:2], each.start + cut.start) for each, cut in zip(dimensions, slab, strict=True)]
            yield from _finish(_row_sums(grouped[slab], last, digits.start), own, words, apart is not None)


def _groups(start: int, length: int, size: int) -> Iterator[tuple[slice, int, range]]:
    """Cut indices into a head, whole groups of `size` and a tail. Yield each part's slice, first group and digits."""
    done = 0
    while done < length:
        group, digit = divmod(start + done, size)
        width = min(size - digit, length - done)
        count = width if width < size else (length - done) // size * size
        yield slice(done, done + count), group, range(digit, digit + width)
        done += count


@functools.lru_cache(maxsize=32)
def _cuts(shape: tuple[int, ...], most: int) -> list[Box]:
    """Cut an array of this shape into boxes of at most `most` values."""
    if math.prod(shape) <= most:
        return [tuple(slice(0, size) for size in shape)]
    tile = grow((1,) * len(shape), shape, range(len(shape)), most)
    return list(itertools.product(*map(spans, shape, tile)))


def _row_sums(bits: NDArray[Any], axis: int, digit: int) -> Floats:
    """Multiply each row of `bits` by the multipliers of the lowest digit, and return the sum's limbs, (..., 4).

    The rows start at `digit` and stay within one group.
    """
    is_wide = bits.itemsize == 8
    start, count = (2 * digit, 2 * bits.shape[-1]) if is_wide else (digit, bits.shape[-1])
    limbs = complex_limbs(axis)[:, start // 2 : (start + count + 1) // 2]
    rows, width = math.prod(bits.shape[:-1]), 2 * limbs.shape[1]
    most = min(rows, _CAST_WORDS // width)
    buffer = (np.empty if width == count else np.zeros)((most, width))  # zeros complete the pairs at either end
    pairs, target = buffer.view(np.complex128), buffer[:, start % 2 : start % 2 + count]
    sums, done = np.empty((rows, 2), np.complex128), 0
    by_limb, shape = sums.T[:, :, None], None
    for cut in _cuts(bits.shape[:-1], most):
        part = _as_words(bits[cut]) if is_wide else bits[cut]
        if part.shape != shape:  # this loop is hot, and most parts are alike
            shape, size = part.shape, part.size // count
            cast, cast_pairs = target[:size].reshape(shape), pairs[:size]
        cast[...] = part
        np.matmul(cast_pairs, limbs, by_limb[:, done : done + size])
        done += size
        del part  # it may be a copy
    return sums.view(np.float64).reshape(*bits.shape[:-1], 4)


def _as_words(bits: NDArray[np.int64]) -> NDArray[np.int32]:
    """View 64-bit values as 32-bit words, with the low word of each value first."""
    if bits.strides[-1] != 8 or sys.byteorder != "little":
        bits = np.ascontiguousarray(bits, "<i8")
    return bits.view("<i4")


def _finish(sums: Floats, dimensions: list[_Digits], words: int, keeps_first: bool) -> Iterator[tuple[int, int]]:
    """Sum over the `dimensions` a digit at a time, from the last, until only Python's integers are needed."""
    worths, factor = limb_worths(words), 1
    for axis, place, start in reversed(dimensions[keeps_first:]):
        while sums.shape[-2] > 1:
            sums = _digit_sums(sums, start, _limb_table(words, axis, place, worths))
            worths, place, start = _BINARY, place + 1, start // _radix(words)
        sums, factor = sums[..., 0, :], factor * multiplier(words, axis, start, place) % PRIME
    for index, limbs in enumerate(sums.astype(np.int64).reshape(-1, 4).tolist(), dimensions[0].start):
        own = multiplier(words, dimensions[0].axis, index) if keeps_first else 1
        yield index, sum(map(operator.mul, limbs, worths)) * factor * own


def _digit_sums(sums: Floats, start: int, table: Floats) -> Floats:
    """Sum over one digit, from (..., indices, 4) to (..., groups, 4).

    The sums are cut in two first: 2,048 products of halves of 2²⁶ with limbs of 2¹⁵ add up exactly.
    """
    *others, length, _ = sums.shape
    radix = table.shape[1] // 4
    lead = start % radix if length > 2 * radix else 0
    padded = length + lead + -(length + lead) % radix if length > 2 * radix else length  # whole groups take one product
    halves = np.zeros((2, math.prod(others), padded, 4))
    low, high, sums = (
        halves[0, :, lead : lead + length],
        halves[1, :, lead : lead + length],
        sums.reshape(-1, length, 4),
    )
    np.rint(np.multiply(sums, 1 / _HALF, out=high), out=high)
    np.subtract(sums, np.multiply(high, _HALF, out=low), out=low)
    results = []
    for part, _, digits in _groups(start - lead, padded, radix):
        lows, highs = halves[:, :, part].reshape(2, -1, 4 * len(digits))
        for_lows, for_highs = table[:, 4 * digits.start : 4 * digits.stop]
        # Unlike `@`, `dot` lets go of the GIL even though its result is small.
        results.append((np.dot(lows, for_lows) + np.dot(highs, for_highs)).reshape(*others, -1, 4))
    return results[0] if len(results) == 1 else np.concatenate(results, axis=-2)


def _random_bytes(name: str, count: int) -> bytes:
    return hashlib.shake_128(f"streampca checksum 2 {name}".encode()).digest(count)


def _random_numbers(name: str, count: int) -> list[int]:
    return [number % PRIME for number in np.frombuffer(_random_bytes(name, 8 * count), "<u8").tolist()]


def _radix(words: int) -> int:
    """Return the base of the digits: how many values, each of so many 32-bit `words`, go into one exact sum."""
    return 256 // words


@functools.cache
def complex_limbs(axis: int) -> NDArray[np.complex128]:
    """Return the limbs of the lowest digit, (2, 128, 1), as two Gaussian integers for each pair of 32-bit words.

    One complex product does the work of two real ones while it loads the data once.
    """
    for attempt in itertools.count():
        limbs = np.frombuffer(_random_bytes(f"limbs {axis} {attempt}", 1024), "<i2").reshape(2, 256).astype(np.float64)
        if np.abs(limbs).sum(axis=1).max() <= 2**22:  # so that no sum with 32-bit words goes beyond 2⁵³
            break
    return limbs.view(np.complex128)[:, :, None]


@functools.cache
def limb_worths(words: int) -> tuple[int, ...]:
    """Return the numbers, modulo `PRIME`, that the real and imaginary parts of the two complex limbs stand for."""
    if words == 1:  # with a root of -1 here, the changes (0, 0) and (1, 1) of a 2 × 2 square would cancel
        return tuple(_random_numbers("worths", 4))
    (second,) = _random_numbers("worths", 1)  # a value is its first word plus its second times the root
    return 1, _ROOT, second, second * _ROOT % PRIME


@functools.cache
def _digit_multipliers(words: int, axis: int, place: int) -> list[int]:
    """Return the multiplier for each value of the digit at `place` of an index along `axis`."""
    if place:  # leading zeros count for nothing
        return [1, *_random_numbers(f"digits {axis} {place}", _radix(words) - 1)]
    limbs = complex_limbs(axis)[:, :, 0].T
    if words == 1:  # a value at an odd index is the imaginary part of its pair
        limbs = np.stack([limbs, 1j * limbs], axis=1).reshape(-1, 2)
    rows = np.ascontiguousarray(limbs).view(np.float64).astype(np.int64).tolist()
    return [sum(limb * worth for limb, worth in zip(row, limb_worths(words), strict=True)) % PRIME for row in rows]


def multiplier(words: int, axis: int, index: int, place: int = 0) -> int:
    """Return the multiplier of an index, or of what is left of one without its `place` lowest digits."""
    product = 1
    while index or not place:
        index, digit = divmod(index, _radix(words))
        product, place = product * _digit_multipliers(words, axis, place)[digit] % PRIME, place + 1
    return product


@functools.cache
def _limb_table(words: int, axis: int, place: int, worths: tuple[int, ...]) -> Floats:
    """Return the matrices, (2, 4 × radix, 4), that multiply sums by the multipliers of the digit at `place`.

    They take the low and the high halves of limbs with these `worths`, and give limbs of an ordinary binary number.
    """
    numbers = _digit_multipliers(words, axis, place)
    products = [
        (half * number * worth + _BIAS) % PRIME for half in (1, _HALF) for number in numbers for worth in worths
    ]
    table: Floats = np.array(products, "<u8").view("<u2").reshape(2, -1, 4) - 2.0**15
    return table
