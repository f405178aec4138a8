"""A few values at each point of some labelled axes: components over the features, or scores over the samples."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.boxes import Box, Grid, Shape, grow, shape_of, whole
from streampca.model import Coordinate, FittedModel
from streampca.numerics.workspace import Floats

BLOCK_VALUES = 1 << 18


@dataclass(frozen=True, eq=False)
class Dimension:
    name: str
    size: int
    is_time: bool = False
    coordinate: Coordinate | None = None
    joins: tuple[int, ...] = ()
    """The indices at which a new input starts."""
    counts: str = "index"
    """What its indices count, where it has no positions."""

    @cached_property
    def positions(self) -> NDArray[Any] | None:
        """The coordinate, where it can be an axis of a plot: numbers or dates that only rise or only fall."""
        if self.coordinate is None or self.coordinate.values.dtype.kind not in "iufM":
            return None
        values = self.coordinate.values
        ordered = (values[1:] > values[:-1]).all() or (values[1:] < values[:-1]).all()
        return values if ordered and np.isfinite(values).all() else None

    @property
    def labels(self) -> NDArray[Any] | None:
        """The coordinate, where it is text."""
        return self.coordinate.values if self.coordinate and self.coordinate.values.dtype.kind in "UTO" else None

    @property
    def units(self) -> str | None:
        units = self.coordinate.attrs.get("units") if self.coordinate and self.positions is not None else None
        return units if isinstance(units, str) else None

    def at(self, indices: NDArray[Any]) -> NDArray[Any]:
        return indices if self.positions is None else self.positions[indices]


@dataclass(frozen=True, eq=False)
class Field:
    dimensions: tuple[Dimension, ...]
    geometry: Mapping[str, Any]
    layers: int
    blocks: Callable[[], Iterator[tuple[Box, Floats]]]
    """One pass: boxes that cover the dimensions, each with values of shape (*box, layers), NaN where masked."""

    @property
    def shape(self) -> Shape:
        return tuple(dimension.size for dimension in self.dimensions)


def over_features(fitted: FittedModel, rows: Floats) -> Field:
    """`rows`, of shape (layers, kept features), in the features' shape. Never copies them whole."""
    features, reading = fitted.features, fitted.reading
    names, shape = features.dims or ("feature",), features.shape or (1,)
    tile = grow((1,) * len(shape), shape, range(len(shape)), BLOCK_VALUES // len(rows))

    def blocks() -> Iterator[tuple[Box, Floats]]:
        start = 0  # these boxes are consecutive stretches in C order, as the kept features are
        for box in Grid(whole(shape), tile):
            kept = np.ones(shape_of(box), bool) if features.mask is None else features.mask.reshape(shape)[box]
            stop = start + int(kept.sum())
            values = np.full((*kept.shape, len(rows)), np.nan)
            values[kept] = rows[:, start:stop].T
            start = stop
            yield box, values

    folded = (
        f"bins of {reading.bin}" if reading.bin else f"mean cycle of {reading.period}" if reading.period else "index"
    )
    dimensions = tuple(
        Dimension(name, size, True, features.coords.get(name), counts=folded)
        if name == features.time
        else Dimension(name, size, False, features.coords.get(name))
        for name, size in zip(names, shape, strict=True)
    )
    return Field(dimensions, features.geometry, len(rows), blocks)
