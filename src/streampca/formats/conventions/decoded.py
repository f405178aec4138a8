"""Stored values, seen as a convention says they are meant."""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca import costs
from streampca.boxes import Box, Grid, Shape, grow, whole, within
from streampca.errors import DataError
from streampca.formats.base import MAX_POSITIONS, Array
from streampca.formats.chunked.stored_chunks import StoredChunks
from streampca.formats.conventions.tree import plain
from streampca.model import Coordinate

_TILE_ELEMENTS = 1 << 16  # stays in cache through all the steps

Bounds = tuple[Any, Any]
Labels = Mapping[int, Callable[[], Coordinate | None]]


@dataclass(frozen=True, eq=False)
class Scaling:
    """Reinterpret the sign, mask, scale, then offset."""

    dtype: np.dtype[Any]
    """Of the result: an integer type only if `meant` is all that there is to do."""
    meant: np.dtype[Any] | None = None
    """The integer type, of the other signedness, that the stored bits stand for."""
    missing: tuple[Any, ...] = ()
    scale: NDArray[Any] | None = None
    """One number, or one for each position along some axes, shaped to broadcast. So is `offset`."""
    offset: NDArray[Any] | None = None
    valid: Bounds = (None, None)
    """Stored values below the first or above the second are missing."""
    clip: Bounds | None = None
    """Stored values beyond these are taken to be these."""
    exact: np.dtype[Any] | None = None
    """The stored integer type, if it is as wide as `dtype`, which would round a missing value and its neighbours."""
    optional: bool = False
    """Whether integers that have no missing value are better left as they are: see `gaps.decode`."""

    @property
    def converts(self) -> bool:
        """Whether it changes the values that are not missing."""
        return any(step is not None for step in (self.meant, self.scale, self.offset, self.clip))

    @property
    def only_masks(self) -> bool:
        return not self.converts and self.exact is None

    def target(self, out: NDArray[Any], stored: np.dtype[Any]) -> NDArray[Any]:
        """Where stored values are to be put before `apply`."""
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
        """Which of the `stored` values, with the sign that is meant, are missing."""
        tests = [*((np.equal, value) for value in self.missing), *zip((np.less, np.greater), self.valid, strict=True)]
        found = (test(stored, value) for test, value in tests if value is not None)
        return np.asarray(functools.reduce(np.logical_or, found))

    def may_mask(self, stored: NDArray[Any]) -> bool:
        """False if the extremes of `stored` show that none of it is missing, which is quicker than `gaps`."""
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
        """A decoded copy of the array's first corner, or of all of it."""
        values = np.empty(stored.shape, self.dtype)
        self.target(values, stored.dtype.newbyteorder("="))[...] = stored
        self.apply(values, whole(stored.shape))
        return values


def _part(factors: NDArray[Any], box: Box) -> NDArray[Any]:
    sides = zip(box, factors.shape, strict=False)
    return factors[tuple(part if size > 1 else slice(None) for part, size in sides)]


def cache_tiles(box: Box, values: NDArray[Any], order: Shape) -> Iterator[tuple[Box, NDArray[Any]]]:
    """Parts of `box` that fit in a processor's cache, each with its view of the box's `values`."""
    tile = grow((1,) * values.ndim, values.shape, order, _TILE_ELEMENTS)
    for part in Grid(box, tile, tuple(-side.start for side in box)):
        yield part, values[within(part, box)]


def factor(name: str, attrs: Mapping[str, Any], key: str) -> NDArray[Any] | None:
    """The attribute `key`, which must be one finite number if it is there."""
    if key not in attrs:
        return None
    value = np.asarray(attrs[key])
    if value.size != 1 or value.dtype.kind not in "iuf" or not np.isfinite(value).all():
        raise unusable(name, f"its {key} is {plain(attrs[key])!r}, not one finite number")
    return value.reshape(())


def unusable(name: str, cause: str) -> DataError:
    return DataError(f"{name}: its scaling cannot be applied: {cause}. Correct that, or save the decoded values")


class Decoded(Array):
    """`raw` with a scaling, labels along its axes, and the header fields in `known`."""

    def __init__(
        self,
        raw: Array,
        scaling: Scaling | None = None,
        labels: Labels | None = None,
        **known: Any,
    ) -> None:
        self.raw, self.scaling, self.labels = raw, scaling, labels or {}
        self.header = header = replace(raw.header, **known)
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
    """The largest 64-bit integers round up, out of their type, on the way to a float."""
    return np.array(fill if dtype.kind == "f" else min(int(fill), np.iinfo(dtype).max), dtype)
