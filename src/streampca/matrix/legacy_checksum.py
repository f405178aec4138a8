"""The hashes in models of format 1. Changes to high bits cancel in them, so they serve only to read old records."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.boxes import Box
from streampca.matrix.selection import View
from streampca.numerics.workspace import slowest_first

MODULUS = 2**64
_ODD = 0x9E3779B97F4A7C15


class LegacyView(View):
    """An input that a pass must also take the old checksum of, since the record has no other."""


def _multipliers(axis: int, start: int, stop: int, word: type[np.unsignedinteger[Any]]) -> NDArray[Any]:
    factors = np.arange(start + 1, stop + 1, dtype=np.uint64).astype(word, copy=False)
    factors *= word((_ODD + 0x5851F42C * axis) & np.iinfo(word).max)
    factors ^= factors >> word(15)
    factors |= word(1)
    return factors


_short_multipliers = functools.lru_cache(maxsize=256)(_multipliers)


def checksums_along(values: NDArray[Any], box: Box, apart: int | None) -> list[int]:
    """For each slice along the axis `apart`, or for all: the sum of each value's bits times an odd number."""
    word = np.uint64 if values.itemsize == 8 else np.uint32
    order = sorted(slowest_first(values), key=lambda axis: axis != apart)
    bits = values.view(f"u{values.itemsize}").transpose(order)
    for axis in reversed(order):
        make = _short_multipliers if bits.shape[-1] <= 4096 else _multipliers
        factors = make(axis, box[axis].start, box[axis].stop, word)
        bits = np.einsum("...i,i->...i" if axis == apart else "...i,i->...", bits, factors, dtype=word)
    return [total << (0 if word is np.uint64 else 32) for total in np.ravel(bits).tolist()]


def checksum(values: NDArray[Any], box: Box) -> int:
    return checksums_along(values, box, None)[0]


def block_hash(values: NDArray[Any], box: Box) -> int:
    mixed = values.view(f"u{values.itemsize}").astype(np.uint64) * np.uint64(_ODD)
    return checksum(mixed ^ (mixed >> np.uint64(29)), box)
