"""Integer variables that may have missing values without saying so. They stay integers unless they do have some.

Floats would double the bytes of every pass, and searching each file first would cost a pass. So a few values are
looked at when the variable is opened, and the rest as they are read.
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.boxes import Box, Grid, grow, shape_of, whole
from streampca.errors import DataError
from streampca.formats.base import Array, allocate
from streampca.formats.conventions.decoded import Decoded, Labels, Scaling, cache_tiles

_TILE_BYTES = 2 << 20
_LOOK_BYTES = 8 << 20  # at each end
_complete: dict[tuple[str | None, str | None], str | None] = {}
"""The stamps of the arrays that a search found complete, so that a watch does not search them at every look."""


def decode(raw: Array, scaling: Scaling | None, labels: Labels | None = None, **known: Any) -> Array:
    """As `Decoded`, but a scaling that is `optional` is applied only to an array that is seen to need it."""
    if scaling is None or not scaling.optional:
        return Decoded(raw, scaling, labels, **known)
    decoded = _Floats(raw, scaling, labels, **known)
    integers = decoded.integers = CheckedIntegers(decoded, known)
    if decoded.header.fill != decoded.header.fill and raw.stored_chunks():  # absent chunks read as missing values
        return decoded
    return decoded if integers.has_gaps(integers.ends()) else integers


class _Floats(Decoded):
    """Integers as floats, with NaN where they are missing."""

    integers: Array

    def as_type(self, dtype: str) -> Array:
        return self.integers if self.integers.header.dtype == dtype else self


class CheckedIntegers(Decoded):
    """The stored integers of `floats`. Reading a missing one is an error, whose remedy leads to `with_gaps`."""

    def __init__(self, floats: Decoded, known: dict[str, Any]) -> None:
        assert floats.scaling
        self._floats, self._rule, meant = floats, floats.scaling, floats.scaling.meant
        super().__init__(floats.raw, None if meant is None else Scaling(meant, meant), floats.labels, **known)

    def read(self, box: Box, out: NDArray[Any]) -> NDArray[Any]:
        values = super().read(box, out)
        if place := self._first_gap(box, values):
            raise DataError(
                f"{self.header.name} holds a fill value, or one outside its valid range, at {place}: "
                "give --missing drop-samples or --missing mean"
            )
        return values

    def with_gaps(self) -> Array:
        """The array for a caller that expects missing values: as floats if a search of all of it finds any."""
        place, stamp = (self.header.location, self.header.dataset), self.stamp()
        if stamp and _complete.get(place) == stamp:
            return self
        if self.has_gaps(self._tiles(whole(self.header.shape))):
            return self._floats
        _complete[place] = stamp
        return self

    def as_type(self, dtype: str) -> Array:
        return self._floats if self._floats.header.dtype == dtype else self

    def has_gaps(self, boxes: Iterable[Box]) -> bool:
        read = super().read
        return any(self._first_gap(box, read(box, allocate(self.header, shape_of(box)))) for box in boxes)

    def ends(self) -> Iterator[Box]:
        """All of a small array. Of another, the first and last time points, which show masks and short records."""
        header, everything = self.header, whole(self.header.shape)
        if math.prod(header.shape) * header.dtype.itemsize <= _TILE_BYTES:
            yield from self._tiles(everything)
            return
        time = header.axes.index("time") if header.time is None and "time" in header.axes else header.time or 0
        count = _LOOK_BYTES // max(_TILE_BYTES, math.prod(header.chunks) * header.dtype.itemsize)
        for point in sorted({0, header.shape[time] - 1}):
            box = (*everything[:time], slice(point, point + 1), *everything[time + 1 :])
            yield from itertools.islice(self._tiles(box), max(1, count))

    def _tiles(self, box: Box) -> Grid:
        """Parts of `box`, each in a few megabytes of whole chunks."""
        header = self.header
        sides = [max(pair) for pair in zip(shape_of(box), header.chunks, strict=True)]
        return Grid(box, grow(header.chunks, sides, header.order, _TILE_BYTES // header.dtype.itemsize))

    def _first_gap(self, box: Box, values: NDArray[Any]) -> list[int] | None:
        if not self._rule.may_mask(values):
            return None
        for part, tile in cache_tiles(box, values, self.header.order):
            if (gaps := self._rule.gaps(tile)).any():
                offsets = np.unravel_index(gaps.argmax(), gaps.shape)
                return [side.start + int(offset) for side, offset in zip(part, offsets, strict=True)]
        return None
