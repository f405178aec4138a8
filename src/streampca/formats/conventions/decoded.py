"""Turning stored values into those that a convention means: scaled, masked, and cut or extended to their true shape."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca import costs
from streampca.boxes import Box, Grid, Shape, grow, overlap, shape_of, whole, within
from streampca.errors import DataError
from streampca.formats.base import MAX_POSITIONS, Array, allocate
from streampca.formats.chunked.stored_chunks import StoredChunks
from streampca.formats.conventions.tree import python_value
from streampca.model import Coordinate

_TILE_ELEMENTS = 1 << 16  # stays in cache through all the steps

Bounds = tuple[Any, Any]
Labels = Mapping[int, Callable[[], Coordinate | None]]
"""For some axes, a function that reads the labels along it."""
_TILE_BYTES = 2 << 20
_LOOK_BYTES = 8 << 20  # at each end
_complete: dict[tuple[str | None, str | None], str | None] = {}
"""The stamps of the arrays that a search found complete, so that a watch does not search them at every look."""


@dataclass(frozen=True, eq=False)
class Scaling:
    """The steps that decode stored values: reinterpret their sign, mask, clip, multiply, and add an offset."""

    dtype: np.dtype[Any]
    """The type of the result. It is an integer type only if `meant` is all that there is to apply."""
    meant: np.dtype[Any] | None = None
    """The integer type, of the other signedness, that the stored bits stand for."""
    missing: tuple[Any, ...] = ()
    """The stored values that are read as NaN."""
    scale: NDArray[Any] | None = None
    """One number, or one for each position along some axes, shaped to broadcast. So is `offset`."""
    offset: NDArray[Any] | None = None
    valid: Bounds = (None, None)
    """Stored values below the first or above the second are missing."""
    clip: Bounds | None = None
    """Stored values beyond these limits are moved to the nearer one."""
    exact: np.dtype[Any] | None = None
    """The stored integer type, if it is as wide as `dtype`. Gaps are then found before the cast, which would round."""
    optional: bool = False
    """Whether integers that have no missing value are better left as they are: see the function `decode`."""

    @property
    def converts(self) -> bool:
        """Whether it changes the values that are not missing."""
        return any(step is not None for step in (self.meant, self.scale, self.offset, self.clip))

    @property
    def only_masks(self) -> bool:
        """Whether all that it does is to put NaN in place of the missing values."""
        return not self.converts and self.exact is None

    def target(self, out: NDArray[Any], stored: np.dtype[Any]) -> NDArray[Any]:
        """Return the view of `out` into which the stored values must be read before `apply`."""
        return out if self.dtype.kind == "f" and self.exact is None else out.view(stored)

    def apply(self, values: NDArray[Any], box: Box) -> None:
        """Decode in place the stored `values` of `box`."""
        if self.dtype.kind != "f":
            return
        stored = values
        if self.exact is not None:
            stored = values.view(self.meant or self.exact).copy()
            values[...] = stored
        elif self.meant is not None:
            limits = np.iinfo(self.meant)
            values[values < limits.min] += 2.0**limits.bits
            values[values > limits.max] -= 2.0**limits.bits
        if self.missing or self.valid != (None, None):
            np.copyto(values, np.nan, where=self.gaps(stored))
        if self.clip is not None:
            np.clip(values, *self.clip, out=values)
        if self.scale is not None:
            values *= _part(self.scale, box)
        if self.offset is not None:
            values += _part(self.offset, box)

    def gaps(self, stored: NDArray[Any]) -> NDArray[np.bool_]:
        """Mark which of the `stored` values, already given the sign that is meant, are missing."""
        tests = [*((np.equal, value) for value in self.missing), *zip((np.less, np.greater), self.valid, strict=True)]
        found = (test(stored, value) for test, value in tests if value is not None)
        return np.asarray(functools.reduce(np.logical_or, found))

    def may_mask(self, stored: NDArray[Any]) -> bool:
        """Whether any of `stored` may be missing, judging by its extremes. This is quicker than `gaps`."""
        if not stored.size:
            return False
        least, greatest = functools.cache(stored.min), functools.cache(stored.max)
        low, high = self.valid
        return not (
            all(greatest() < value if value > 0 else least() > value for value in self.missing)
            and (low is None or least() >= low)
            and (high is None or greatest() <= high)
        )

    def decode(self, stored: NDArray[Any]) -> NDArray[Any]:
        """Return a decoded copy of `stored`, which is the whole array or a box that starts at its first value."""
        values = np.empty(stored.shape, self.dtype)
        self.target(values, stored.dtype.newbyteorder("="))[...] = stored
        self.apply(values, whole(stored.shape))
        return values


def _part(factors: NDArray[Any], box: Box) -> NDArray[Any]:
    """Return the part of `factors` that broadcasts against the values in `box`."""
    sides = zip(box, factors.shape, strict=False)
    return factors[tuple(part if size > 1 else slice(None) for part, size in sides)]


def cache_tiles(box: Box, values: NDArray[Any], order: Shape) -> Iterator[tuple[Box, NDArray[Any]]]:
    """Yield parts of `box` that fit in a processor's cache, each with its view of the box's `values`."""
    tile = grow((1,) * values.ndim, values.shape, order, _TILE_ELEMENTS)
    for part in Grid(box, tile, tuple(-side.start for side in box)):
        yield part, values[within(part, box)]


def factor(name: str, attrs: Mapping[str, Any], key: str) -> NDArray[Any] | None:
    """Return the attribute `key`, which must be one finite number, or None if it is absent."""
    if key not in attrs:
        return None
    value = np.asarray(attrs[key])
    if value.size != 1 or value.dtype.kind not in "iuf" or not np.isfinite(value).all():
        raise unusable(name, f"its {key} is {python_value(attrs[key])!r}, not one finite number")
    return value.reshape(())


def unusable(name: str, cause: str) -> DataError:
    """Return the error for a scaling that cannot be applied."""
    return DataError(f"{name}: its scaling cannot be applied: {cause}. Correct that, or save the decoded values")


class DecodedArray(Array):
    """The array `raw` with a scaling applied, labels along its axes, and `fields` replaced in its header."""

    def __init__(
        self,
        raw: Array,
        scaling: Scaling | None = None,
        labels: Labels | None = None,
        **fields: Any,
    ) -> None:
        self.raw, self.scaling, self.labels = raw, scaling, labels or {}
        self.header = header = replace(raw.header, **fields)
        if scaling:
            fill, cost = header.fill, costs.MASK if scaling.only_masks else costs.CONVERT
            if fill in [float(value) for value in scaling.missing]:  # the header's has lost the digits of an int64
                fill = np.nan
            elif fill is not None:
                fill = float(scaling.decode(np.full((1,) * len(header.shape), _as_stored(fill, header.dtype))).item())
            self.header = replace(
                header,
                dtype=scaling.dtype,
                fill=fill,
                read_cost=header.read_cost * header.dtype.itemsize / scaling.dtype.itemsize + cost,
                read_memory=header.read_memory + 20 * _TILE_ELEMENTS,
            )

    def read(self, box: Box, out: NDArray[Any]) -> NDArray[Any]:
        if self.scaling is None:
            return self.raw.read(box, out)
        self.raw.read(box, self.scaling.target(out, self.raw.header.dtype))
        if not self.scaling.only_masks or self.scaling.may_mask(out):
            for part, tile in cache_tiles(box, out, self.header.order):
                self.scaling.apply(tile, part)
        return out

    def stored_chunks(self) -> StoredChunks | None:
        return self.raw.stored_chunks()

    def coordinate(self, axis: int) -> Coordinate | None:
        return self.labels[axis]() if axis in self.labels and self.header.shape[axis] <= MAX_POSITIONS else None

    def stamp(self) -> str | None:
        return self.raw.stamp()


def _as_stored(fill: float, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Turn a header's fill back into the stored type. As floats, the largest 64-bit integers round up out of it."""
    return np.array(fill if dtype.kind == "f" else min(int(fill), np.iinfo(dtype).max), dtype)


def decode(raw: Array, scaling: Scaling | None, labels: Labels | None = None, **fields: Any) -> Array:
    """Return `raw` decoded, but keep integers that only might have missing values as integers unless they do.

    Floats would double the bytes of every pass, and searching each file first would cost a pass. So where the scaling
    is `optional`, a few values are looked at now, and the rest as they are read.
    """
    if scaling is None or not scaling.optional:
        return DecodedArray(raw, scaling, labels, **fields)
    decoded = _IntegersAsFloats(raw, scaling, labels, **fields)
    integers = decoded.integers = GaplessIntegers(decoded, fields)
    if decoded.header.fill != decoded.header.fill and raw.stored_chunks():  # absent chunks read as missing values
        return decoded
    return decoded if integers.has_gaps(integers.ends()) else integers


class _IntegersAsFloats(DecodedArray):
    """Integers as floats, with NaN where they are missing."""

    integers: Array

    def as_type(self, dtype: str) -> Array:
        return self.integers if self.integers.header.dtype == dtype else self


class GaplessIntegers(DecodedArray):
    """Integers in which no missing value has been seen. Reading one is an error, whose remedy leads to `with_gaps`."""

    def __init__(self, floats: DecodedArray, fields: dict[str, Any]) -> None:
        assert floats.scaling
        self._floats, self._rule, meant = floats, floats.scaling, floats.scaling.meant
        super().__init__(floats.raw, None if meant is None else Scaling(meant, meant), floats.labels, **fields)

    def read(self, box: Box, out: NDArray[Any]) -> NDArray[Any]:
        values = super().read(box, out)
        if place := self._first_gap(box, values):
            raise DataError(
                f"{self.header.name} holds a fill value, or one outside its valid range, at {place}: "
                "give --missing drop-samples or --missing mean"
            )
        return values

    def with_gaps(self) -> Array:
        """Search the whole array, and return it as floats if any value is missing."""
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
        """Yield boxes for a quick search: all of a small array, or else its first and last time points.

        Those show both a mask and a record that was cut short.
        """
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
        """Cut `box` into parts that each lie in a few megabytes of whole chunks."""
        header = self.header
        sides = [max(pair) for pair in zip(shape_of(box), header.chunks, strict=True)]
        return Grid(box, grow(header.chunks, sides, header.order, _TILE_BYTES // header.dtype.itemsize))

    def _first_gap(self, box: Box, values: NDArray[Any]) -> list[int] | None:
        """Return the index in the array of a missing value among the box's `values`, or None."""
        if not self._rule.may_mask(values):
            return None
        for part, tile in cache_tiles(box, values, self.header.order):
            if (gaps := self._rule.gaps(tile)).any():
                offsets = np.unravel_index(gaps.argmax(), gaps.shape)
                return [side.start + int(offset) for side, offset in zip(part, offsets, strict=True)]
        return None


class ResizedArray(Array):
    """An array cut to `shape`, or extended to it with NaN, for which it must hold floats."""

    def __init__(self, array: Array, shape: Shape) -> None:
        self._array = array
        chunks = tuple(max(1, min(pair)) for pair in zip(array.header.chunks, shape, strict=True))
        self.header = replace(array.header, shape=shape, chunks=chunks)

    def read(self, box: Box, out: NDArray[Any]) -> NDArray[Any]:
        present = overlap(box, whole(self._array.header.shape))
        if present != box and out.size:
            out[...] = np.nan
        if present:
            self._array.read(present, out[within(present, box)])
        return out

    def stored_chunks(self) -> StoredChunks | None:
        """Count what was added as stored: it is missing values, not lost chunks."""
        if (stored := self._array.stored_chunks()) is None:
            return None
        shape = self.header.shape
        starts = np.r_[stored.corners(stored.positions), np.diag(stored.shape)]
        stops = np.r_[stored.corners(stored.positions + 1), [shape] * len(shape)]
        return StoredChunks.covering(shape, np.minimum(starts, shape), np.minimum(stops, shape))

    def stamp(self) -> str | None:
        return self._array.stamp()
