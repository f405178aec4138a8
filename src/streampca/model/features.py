"""The columns of the matrix, and the labels along an axis."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.boxes import Box, Shape
from streampca.numerics.arrays import Floats


@dataclass(frozen=True, eq=False)
class Coordinate:
    """The labels along one axis: numbers or text, with strict JSON attributes such as CF `units`."""

    values: NDArray[Any]
    attrs: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Features:
    """The columns of the matrix, in the recording's own shape."""

    dims: tuple[str, ...]
    shape: Shape
    input_dims: tuple[str, ...]
    """All the axes of an input, in its order."""
    time: str | None = None
    """The one of `input_dims` that is time."""
    named: tuple[str, ...] = ()
    """Those of `dims` that the input itself named. The others have names that we made up, such as `axis_1`."""
    coords: Mapping[str, Coordinate] = field(default_factory=dict)
    geometry: Mapping[str, Any] = field(default_factory=dict)
    mask: NDArray[np.bool_] | None = None
    weights: Floats | None = None
    absent: NDArray[np.bool_] | None = None
    """The series that were missing throughout the first run, over `input_dims` with one point in time."""
    unloaded_count: int | None = None
    """How many features a mask keeps that is too large to load. Such features only serve to price a refused job."""

    @cached_property
    def size(self) -> int:
        """The number of features before masking."""
        return math.prod(self.shape)

    @cached_property
    def count(self) -> int:
        """The number of features that are kept, d."""
        return self.unloaded_count or (self.size if self.mask is None else int(np.count_nonzero(self.mask)))

    @property
    def overlays(self) -> tuple[NDArray[Any] | None, ...]:
        """The arrays that may be as large as the features before masking."""
        return self.mask, self.weights, self.absent

    def columns_in(self, box: Box) -> NDArray[np.intp]:
        """Which columns of the matrix the kept features in `box` are, in C order."""
        flat = np.zeros((), np.intp)
        for part, size in zip(box, self.shape, strict=True):
            flat = np.add.outer(flat * size, np.arange(part.start, part.stop))
        return flat.ravel() if self.mask is None else self._kept_indices.searchsorted(flat[self.mask[box]])

    @cached_property
    def _kept_indices(self) -> NDArray[np.intp]:
        assert self.mask is not None
        return np.flatnonzero(self.mask)

    def shaped(self, kept: Floats) -> Floats:
        """Values over the kept features (the last axis) in the features' shape, NaN where masked."""
        if self.mask is None:
            return kept.reshape(*kept.shape[:-1], *self.shape)
        shaped = np.full((*kept.shape[:-1], *self.shape), np.nan, kept.dtype)
        for index in np.ndindex(kept.shape[:-1]):  # a mask as the only index needs no tables of positions
            shaped[index][self.mask] = kept[index]
        return shaped

    def kept(self, shaped: Floats) -> Floats:
        """The inverse of `shaped`."""
        if self.mask is not None and shaped.shape == self.shape:
            return shaped[self.mask]
        flat = shaped.reshape(*shaped.shape[: shaped.ndim - len(self.shape)], self.size)
        return flat if self.mask is None else flat.compress(self.mask.ravel(), axis=-1)
