"""Scores from a file or an array, checked against their model and read by box."""

import itertools
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streampca.boxes import Box, Grid, Shape, grow, shape_of, whole
from streampca.errors import DataError
from streampca.figures.field import BLOCK_VALUES, Dimension, Field
from streampca.figures.paths import ShownPaths
from streampca.formats import Array, Header, allocate, open_path, wrap
from streampca.model import Coordinate, FittedModel
from streampca.numerics.workspace import Floats
from streampca.store.outputs import read_output_attrs
from streampca.store.schema import check_scores

_LONGEST_COORDINATE = 200_000  # a coordinate is read whole, so longer axes are labelled by index
_REMEDY = "make them again with `streampca transform MODEL INPUT -o SCORES`"


@dataclass(frozen=True, eq=False)
class Scores:
    array: Array
    dimensions: tuple[Dimension, ...]
    geometry: dict[str, Any]
    verified: bool
    """Whether they name the model's state. An array or a `.npy` file cannot."""

    def field(self, components: Sequence[int]) -> Field:
        """The scores of some components, counted from 0."""
        header, span = self.array.header, slice(min(components), max(components) + 1)
        columns = [component - span.start for component in components]

        def blocks() -> Iterator[tuple[Box, Floats]]:
            for box in Grid(whole(header.shape[:-1]), _tile(header, span.stop - span.start)):
                values = self.array.read((*box, span), allocate(header, shape_of((*box, span))))
                values = values[..., columns].astype(np.float64, copy=False)
                values[~np.isfinite(values)] = np.nan
                yield box, values

        return Field(self.dimensions, self.geometry, len(components), blocks)


def reading_bytes(scores: Any, layers: int) -> int:
    """What a pass over the first `layers` components holds, with the copies made in reducing a block."""
    header = _open(scores)[0].header
    return header.read_memory + 5 * 8 * layers * math.prod(_tile(header, layers))


def open_scores(scores: Any, fitted: FittedModel) -> Scores:
    """`scores` is a path or an array of shape (*samples, k)."""
    array, attrs = _open(scores)
    if attrs:
        check_scores(scores, fitted)
    count, shape = len(fitted.results.values), array.header.shape
    if len(shape) < 2 or shape[-1] != count or not math.prod(shape):
        raise DataError(
            f"{array.header.name} has shape {shape}, but this model's scores have shape (samples…, {count}): {_REMEDY}"
        )

    names = attrs["dims"] if attrs else _sample_names(fitted, len(shape) - 1)
    time = attrs["time"] if attrs else fitted.features.time
    dimensions = tuple(
        Dimension(
            name,
            size,
            name == time,
            _coordinate(array, axis, name, fitted) if size <= _LONGEST_COORDINATE else None,
            _joins(fitted, size) if name == time else (),
        )
        for axis, (name, size) in enumerate(zip(names, shape[:-1], strict=True))
    )
    return Scores(array, dimensions, dict(attrs["geometry"] if attrs else fitted.features.geometry), bool(attrs))


def _coordinate(array: Array, axis: int, name: str, fitted: FittedModel) -> Coordinate | None:
    """The labels of an axis. Those of the axis along which inputs were joined are their paths, which are shortened."""
    found = array.coordinate(axis)
    if found is None or name not in ("input", "input_0") or found.values.dtype.kind not in "UTO":
        return found
    return replace(found, values=np.array(ShownPaths(fitted.inputs).labels([*map(str, found.values)])))


def _open(scores: Any) -> tuple[Array, Mapping[str, Any] | None]:
    """With its attributes, if it is a store of ours."""
    if not isinstance(scores, str | os.PathLike):
        return wrap(scores), None
    attrs = read_output_attrs(scores)
    if attrs and attrs["kind"] != "scores":
        raise DataError(f"{os.fspath(scores)} holds streampca's {attrs['kind']}, not scores: {_REMEDY}")
    return open_path(os.path.expanduser(scores), dataset="scores"), attrs


def _tile(header: Header, layers: int) -> Shape:
    return grow(header.chunks[:-1], header.shape[:-1], range(len(header.shape) - 1), BLOCK_VALUES // layers)


def _sample_names(fitted: FittedModel, rank: int) -> list[str]:
    """The axes that the model's scores have, if there are as many."""
    names = [name for name in fitted.features.input_dims if name not in fitted.features.dims]
    if rank == len(names):
        return names
    if rank == len(names) + 1 and fitted.features.time not in names:
        return ["input", *names]
    return ["sample"] if rank == 1 else [f"axis {axis}" for axis in range(rank)]


def _joins(fitted: FittedModel, size: int) -> tuple[int, ...]:
    """Where the model's inputs meet, if the scores are as long as all of them."""
    picks = [segment.picks[segment.time] for segment in fitted.inputs if segment.time is not None]
    ends = tuple(itertools.accumulate(len(pick) for pick in picks if isinstance(pick, range)))
    return ends[:-1] if ends and ends[-1] == size else ()
