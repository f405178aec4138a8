"""The fixed pseudo-random numbers of the checksum. Models store checksums, so nothing here may ever change.

An index along an axis is written in digits, and its multiplier is the product of one number for each digit. Each number
is held as four limbs of 16 bits, which are small enough for float64 products with the data to be exact.
"""

import functools
import hashlib
import itertools

import numpy as np
from numpy.typing import NDArray

from streampca.numerics.workspace import Floats

PRIME = 2**64 - 59
BINARY = (1, 2**16, 2**32, 2**48)
"""What the four limbs of an ordinary number are worth."""
HALF = 2**27
"""Sums of up to 2⁵³ are cut in two here before they are multiplied again."""

_ROOT = pow(2, (PRIME - 1) // 4, PRIME)  # of -1
_BIAS = 2**15 * sum(BINARY)


def _random_bytes(name: str, count: int) -> bytes:
    return hashlib.shake_128(f"streampca checksum 2 {name}".encode()).digest(count)


def _random_numbers(name: str, count: int) -> list[int]:
    return [number % PRIME for number in np.frombuffer(_random_bytes(name, 8 * count), "<u8").tolist()]


def radix(words: int) -> int:
    """How many values, each of so many 32-bit `words`, go into one exact sum."""
    return 256 // words


@functools.cache
def complex_limbs(axis: int) -> NDArray[np.complex128]:
    """(2, 128, 1): the limbs of the lowest digit, as two Gaussian integers for each pair of 32-bit words.

    One complex product does the work of two real ones while it loads the data once.
    """
    for attempt in itertools.count():
        limbs = np.frombuffer(_random_bytes(f"limbs {axis} {attempt}", 1024), "<i2").reshape(2, 256).astype(np.float64)
        if np.abs(limbs).sum(axis=1).max() <= 2**22:  # so that no sum with 32-bit words goes beyond 2⁵³
            break
    return limbs.view(np.complex128)[:, :, None]


@functools.cache
def limb_worths(words: int) -> tuple[int, ...]:
    """What the real and imaginary parts of the two complex limbs are worth."""
    if words == 1:  # with a root of -1 here, the changes (0, 0) and (1, 1) of a 2 × 2 square would cancel
        return tuple(_random_numbers("worths", 4))
    (second,) = _random_numbers("worths", 1)  # a value is its first word plus its second times the root
    return 1, _ROOT, second, second * _ROOT % PRIME


@functools.cache
def _digit_multipliers(words: int, axis: int, place: int) -> list[int]:
    if place:  # leading zeros count for nothing
        return [1, *_random_numbers(f"digits {axis} {place}", radix(words) - 1)]
    limbs = complex_limbs(axis)[:, :, 0].T
    if words == 1:  # a value at an odd index is the imaginary part of its pair
        limbs = np.stack([limbs, 1j * limbs], axis=1).reshape(-1, 2)
    rows = np.ascontiguousarray(limbs).view(np.float64).astype(np.int64).tolist()
    return [sum(limb * worth for limb, worth in zip(row, limb_worths(words), strict=True)) % PRIME for row in rows]


def multiplier(words: int, axis: int, index: int, place: int = 0) -> int:
    """The multiplier of an index, or of what is left of one without its `place` lowest digits."""
    product = 1
    while index or not place:
        index, digit = divmod(index, radix(words))
        product, place = product * _digit_multipliers(words, axis, place)[digit] % PRIME, place + 1
    return product


@functools.cache
def limb_table(words: int, axis: int, place: int, worths: tuple[int, ...]) -> Floats:
    """(2, 4 × radix, 4): takes the low and high halves of limbs with `worths`, times a digit's number, to `BINARY`."""
    numbers = _digit_multipliers(words, axis, place)
    products = [(half * number * worth + _BIAS) % PRIME for half in (1, HALF) for number in numbers for worth in worths]
    table: Floats = np.array(products, "<u8").view("<u2").reshape(2, -1, 4) - 2.0**15
    return table
