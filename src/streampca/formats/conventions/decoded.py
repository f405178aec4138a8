"""Stored values, seen as a convention says they are meant."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.boxes import Box, Grid, grow, whole, within
from streampca.errors import DataError
from streampca.formats.base import MAX_POSITIONS, Array
from streampca.formats.conventions.tree import plain
from streampca.formats.stored_chunks import StoredChunks
from streampca.model import Coordinate

_TILE_ELEMENTS = 1 << 16  # stays in cache through all the steps


@dataclass(frozen=True, eq=False)
class Scaling:
    """Reinterpret the sign, mask, scale, then offset."""

    dtype: np.dtype[Any]
    """Of the result: an integer type only if `meant` is all that there is to do."""
    meant: np.dtype[Any] | None = None
    """The integer type, of the other signedness, that the stored bits stand for."""
    missing: tuple[Any, ...] = ()
    scale: NDArray[Any] | None = None
    """One number, or one for each position along one axis, shaped to broadcast."""
    offset: NDArray[Any] | None = None

    def target(self, out: NDArray[Any], stored: np.dtype[Any]) -> NDArray[Any]:
        """Where stored values are to be put before `apply`."""
        return out if self.dtype.kind == "f" else out.view(stored)

    def apply(self, values: NDArray[Any], box: Box) -> None:
        """Decode in place the stored `values` of `box`."""
        if self.dtype.kind != "f":
            return
        if self.meant is not None:
            limits = np.iinfo(self.meant)
            values[values < limits.min] += 2.0**limits.bits
            values[values > limits.max] -= 2.0**limits.bits
        for missing in self.missing:
            np.copyto(values, np.nan, where=values == missing)
        if self.scale is not None:
            sides = zip(box, self.scale.shape, strict=False)
            values *= self.scale[tuple(part if size > 1 else slice(None) for part, size in sides)]
        if self.offset is not None:
            values += self.offset

    def decode(self, stored: NDArray[Any]) -> NDArray[Any]:
        """A decoded copy of the array's first corner, or of all of it."""
        values = np.empty(stored.shape, self.dtype)
        self.target(values, stored.dtype.newbyteorder("="))[...] = stored
        self.apply(values, whole(stored.shape))
        return values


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
        labels: Mapping[int, Callable[[], Coordinate | None]] | None = None,
        **known: Any,
    ) -> None:
        self.raw, self.scaling, self.labels = raw, scaling, labels or {}
        self.header = header = replace(raw.header, **known)
        if scaling:
            fill = header.fill
            if fill is not None:
                fill = float(scaling.decode(np.full((1,) * len(header.shape), _as_stored(fill, header.dtype))).item())
            self.header = replace(
                header,
                dtype=scaling.dtype,
                fill=fill,
                read_cost=header.read_cost * header.dtype.itemsize / scaling.dtype.itemsize + 0.3e-9,
                read_memory=header.read_memory + 10 * _TILE_ELEMENTS,
            )

    def read(self, box: Box, out: NDArray[Any]) -> NDArray[Any]:
        if self.scaling is None:
            return self.raw.read(box, out)
        self.raw.read(box, self.scaling.target(out, self.raw.header.dtype))
        tile = grow((1,) * out.ndim, out.shape, self.header.order, _TILE_ELEMENTS)
        for part in Grid(box, tile, tuple(-side.start for side in box)):
            self.scaling.apply(out[within(part, box)], part)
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
