"""Time points that lack all their chunks, or some, which a library would silently read as the fill value."""

import bisect
import functools
import math

import numpy as np
from numpy.typing import NDArray

from streampca.boxes import Box
from streampca.errors import DataError
from streampca.formats.chunked.lost_chunks import find_written
from streampca.formats.chunked.stored_chunks import Indices, StoredChunks
from streampca.matrix.axes import ask_for_time
from streampca.matrix.selection import View, as_range

_MOST_POINTS = 1 << 27  # each costs a flag, which is made before there is a plan
_VAST_BYTES = 10**12
_LEAST_SHARE = 1e-3
_FILL = "--unwritten fill if they do hold the fill value"
_FILL_PLANES = "--unwritten fill to read such planes as 0"


def written_times(
    view: View, time: int | None, kept_series: NDArray[np.bool_], *, may_skip: bool, averages: bool
) -> NDArray[np.bool_] | None:
    """Return flags for the time points that are stored, or None if all are. Raise unless the rest may be skipped.

    A chunk that holds none of the `kept_series` is not missed.
    """
    header, selected = view.header, [as_range(pick) for pick in view.picks]
    if (stored := view.array.stored_chunks()) is None:
        return None
    is_needed = functools.partial(_holds_any, view, kept_series)
    for axis in view.kept if time is None else (view.kept[time],):
        written, points = find_written(view.array, stored, axis, selected, is_needed), selected[axis]
        starts, stops = _stretches(stored, axis, written.times, points)
        if not (unwritten := len(points) - int((stops - starts).sum())):
            continue
        if unwritten == len(points) and not written.lost:
            raise DataError(
                f"{header.name} has the shape {header.shape}, but none of it is stored: wait until it has been "
                "written, or give --unwritten fill to read it as its fill value"
            )
        if time is None:
            raise ask_for_time(header, "matters because parts of it are unwritten (or give --unwritten fill)")
        is_long = len(points) > _MOST_POINTS
        cannot_skip = averages or is_long or unwritten == len(points)
        if cannot_skip or not may_skip:
            first = np.r_[0, stops][np.argmax(np.r_[0, stops] != np.r_[starts, len(points)])]
            other = ", or --select the part that is written" * (is_long or bool(stored.absence))
            raise DataError(
                f"{header.name}: {unwritten:,} of {len(points):,} time points are unwritten, the first being {first}"
                f"{_restore_or_give(written.lost, stored.absence)} {_FILL_PLANES if stored.absence else _FILL}"
                + (other if cannot_skip else ", or --unwritten skip to leave them out")
            )
        lengths = np.diff(np.column_stack([starts, stops]).ravel(), prepend=0, append=len(points))
        return np.repeat(np.resize([False, True], len(lengths)), lengths)
    return None


def _holds_any(view: View, flags: NDArray[np.bool_], box: Box) -> bool:
    """Tell whether any of the view's `flags`, of length 1 where they do not vary, is true in `box` of the file."""
    picked = ((as_range(view.picks[axis]), box[axis]) for axis in view.kept)
    parts = (slice(bisect.bisect_left(pick, part.start), bisect.bisect_left(pick, part.stop)) for pick, part in picked)
    return bool(flags[tuple(part if n > 1 else slice(None) for part, n in zip(parts, flags.shape, strict=True))].any())


def _stretches(stored: StoredChunks, axis: int, positions: Indices, points: range) -> tuple[Indices, Indices]:
    """Return where the chunks at `positions` along `axis` start and stop, counted among the selected `points`."""
    edges = stored.start(axis, np.stack([positions, positions + 1]))
    starts, stops = np.clip(-((points.start - edges) // points.step), 0, len(points))
    return starts, stops


def _restore_or_give(lost: Box | None, absence: str | None) -> str:
    """Return the middle of the message about unwritten time points, which names a `lost` chunk if there is one."""
    if lost is None:
        return ". Give"
    place = ", ".join(f"{part.start}:{part.stop}" for part in lost)
    if absence:
        return f": the plane at [{place}] {absence}. Give"
    return f": the chunk at [{place}] is absent, though those around it hold data. Restore it, or give"


def check_worth_filling(view: View, time: int | None) -> None:
    """Refuse a vast array of which hardly anything is stored.

    A header can claim any size, and a pass over petabytes of its fill value would never end.
    """
    header, axis = view.header, view.kept[time or 0]
    if math.prod(header.shape) * header.dtype.itemsize < _VAST_BYTES or (stored := view.array.stored_chunks()) is None:
        return
    starts, stops = _stretches(stored, axis, np.unique(stored.positions[:, axis]), range(stored.shape[axis]))
    if (stops - starts).sum() < _LEAST_SHARE * stored.shape[axis]:
        raise DataError(
            f"{header.name}: its header claims the shape {header.shape}, but hardly any of that is stored. "
            "Resize it, or --select the part that is written"
        )
