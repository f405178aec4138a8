"""Decoding a virtual dataset. HDF5 joins the stored values of its sources, but leaves their scalings behind."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.boxes import Box, shape_of
from streampca.errors import DataError
from streampca.formats.conventions.decoded import Scaling
from streampca.formats.conventions.tree import Placement


@dataclass(frozen=True)
class VirtualSource:
    """One source of a virtual dataset: its stored type, its own scaling, and where its values lie."""

    name: str
    stored: np.dtype[Any]
    scaling: Scaling | None
    placement: Placement


@dataclass(frozen=True, eq=False)
class PiecewiseScaling(Scaling):
    """A scaling for each part of an array. Where parts overlap the last one counts, as in HDF5."""

    parts: tuple[tuple[tuple[range, ...], Scaling], ...] = ()
    """For each part, its indices along each axis, and the scaling of the array that those indices pick."""
    corners: NDArray[np.int64] = field(default_factory=lambda: np.empty((0, 2, 0), np.int64))
    """(parts, 2, axes): where each part starts and stops."""

    @property
    def only_masks(self) -> bool:
        return False

    def apply(self, values: NDArray[Any], box: Box) -> None:
        stored = values.copy()
        super().apply(values, box)  # for what no source covers
        starts, stops = zip(*((side.start, side.stop) for side in box), strict=True)
        for number in np.flatnonzero(((self.corners[:, 0] < stops) & (self.corners[:, 1] > starts)).all(axis=1)):
            sides, scaling = self.parts[number]
            counted = tuple(_counted(side, part) for side, part in zip(sides, box, strict=True))
            if all(shape_of(counted)):
                picks = tuple(
                    slice(side[part.start] - start, side[part.stop - 1] - start + 1, side.step)
                    for side, part, start in zip(sides, counted, starts, strict=True)
                )
                values[picks] = stored[picks]
                scaling.apply(values[picks], counted)


def _counted(side: range, part: slice) -> slice:
    """Return the positions in `side` of those of its indices that lie in `part`."""
    return slice(*(len(range(side.start, min(edge, side.stop), side.step)) for edge in (part.start, part.stop)))


def scaling(name: str, stored: np.dtype[Any], own: Scaling | None, sources: Sequence[VirtualSource]) -> Scaling | None:
    """Return the scaling that decodes each of `sources` as it would be alone, and adds the dataset's `own` to that."""
    if not any(source.scaling for source in sources):
        return own
    if any(isinstance(source.scaling, PiecewiseScaling) for source in sources):
        raise _unreadable(name, "one of its sources is itself a virtual dataset of differently scaled files")
    scaled = [source.scaling for source in sources if source.scaling and source.scaling.converts]
    if own and own.converts and scaled and not any(_convert_alike(own, other) for other in scaled):
        raise _unreadable(name, "its own scale and offset are not those of any of its sources")
    # Attributes that were copied from one source say nothing about the others.
    is_copied = own is not None and any(source.scaling and _alike(own, source.scaling) for source in sources)
    scalings = [source.scaling if is_copied else _joined(source.scaling, own) for source in sources]
    first = scalings[0]
    if (
        first
        and not _varies(first)
        and all(each and _alike(each, first) for each in scalings)
        and all(source.stored == stored for source in sources)
    ):
        return first
    if first and first.only_masks and all(each and _alike(each, first) for each in scalings):
        return replace(first, dtype=np.result_type(stored, np.float32), exact=None, optional=stored.kind != "f")
    return _piecewise(name, stored, own, sources, scalings)


def _piecewise(
    name: str,
    stored: np.dtype[Any],
    own: Scaling | None,
    sources: Sequence[VirtualSource],
    scalings: list[Scaling | None],
) -> PiecewiseScaling:
    """Build the scaling for sources that differ. `scalings` has one for each source, and `own` covers the rest."""
    dtype = np.result_type(stored, np.float32, *(each.dtype for each in (own, *scalings) if each))
    parts = []
    for source, each in zip(sources, scalings, strict=True):
        each, sides = replace(each or Scaling(dtype), dtype=dtype, exact=None), source.placement.virtual
        if sides is None or (_varies(each) and source.placement.source is None):
            raise _unreadable(name, f"{source.name} has a scaling of its own, and is not mapped slice by slice")
        # A scaling that came from the virtual dataset itself is laid out as that is.
        placement = source.placement if source.scaling and source.scaling.converts else Placement(sides, sides)
        parts.append((sides, replace(each, scale=_moved(each.scale, placement), offset=_moved(each.offset, placement))))
    corners = np.array([[[side.start for side in sides], [side.stop for side in sides]] for sides, _ in parts])
    rest = own or Scaling(dtype)
    return PiecewiseScaling(
        dtype, rest.meant, rest.missing, rest.scale, rest.offset, rest.valid, parts=tuple(parts), corners=corners
    )


def _moved(factors: NDArray[Any] | None, placement: Placement) -> NDArray[Any] | None:
    """Rearrange `factors` that broadcast against a source, to broadcast against its part of the virtual dataset."""
    if factors is None or not factors.ndim:
        return factors
    assert placement.virtual is not None and placement.source is not None
    sides = zip(placement.source, factors.shape, strict=True)
    picked = factors[tuple(slice(side.start, side.stop, side.step) if n > 1 else slice(None) for side, n in sides)]
    sizes = {axis: picked.shape[source_axis] for axis, source_axis in placement.paired_axes()}
    return picked.reshape([sizes.get(axis, 1) for axis in range(len(placement.virtual))])


def _joined(source: Scaling | None, own: Scaling | None) -> Scaling | None:
    """Combine two scalings: the conversion of whichever has one, and the missing values of both."""
    if source is None or own is None:
        return source or own
    main = own if own.converts and not source.converts else source
    lows, highs = ([limit for limit in pair if limit is not None] for pair in zip(source.valid, own.valid, strict=True))
    return replace(
        main,
        dtype=main.dtype if main.dtype.kind == "f" else np.result_type(source.dtype, own.dtype),
        missing=tuple(dict.fromkeys((*source.missing, *own.missing))),
        valid=(max(lows, default=None), min(highs, default=None)),
        optional=source.optional and own.optional,
    )


def _varies(scaling: Scaling) -> bool:
    """Whether the scale or the offset differs from one position to another."""
    return any(factors is not None and factors.ndim > 0 for factors in (scaling.scale, scaling.offset))


def _convert_alike(a: Scaling, b: Scaling) -> bool:
    pairs: list[tuple[Any, Any]] = [(a.scale, b.scale), (a.offset, b.offset), (a.clip, b.clip)]
    return str(a.meant) == str(b.meant) and all(np.array_equal(*pair) for pair in pairs)


def _alike(a: Scaling, b: Scaling) -> bool:
    return _convert_alike(a, b) and (a.dtype, set(a.missing), a.valid) == (b.dtype, set(b.missing), b.valid)


def _unreadable(name: str, cause: str) -> DataError:
    return DataError(
        f"{name} is a virtual dataset that cannot be decoded: {cause}. Give its source files as the inputs"
    )
