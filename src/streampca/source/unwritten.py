"""Time points that have no stored chunk, which a library would silently read as the fill value."""

import math

import numpy as np
from numpy.typing import NDArray

from streampca.errors import DataError
from streampca.source.axes import ask_for_time
from streampca.source.selection import View, as_range

_MOST_POINTS = 1 << 27  # each costs a flag, which is made before there is a plan
_VAST_BYTES = 10**12
_LEAST_SHARE = 1e-3
_FILL = "--unwritten fill if they do hold the fill value"


def written_times(view: View, time: int | None, *, may_skip: bool, averages: bool) -> NDArray[np.bool_] | None:
    """Which time points are stored, or None if all are. Raises unless the others may be skipped."""
    header = view.header
    for axis in range(len(header.shape)) if time is None else (time,):
        if (counts := view.array.stored(view.kept[axis])) is None:
            break
        stored = _points(view, axis, counts > 0)
        if stored.all():
            continue
        if not stored.any():
            raise DataError(
                f"{header.name} has the shape {header.shape}, but none of it is stored: wait until it has been "
                "written, or give --unwritten fill to read it as its fill value"
            )
        if time is None:
            raise ask_for_time(header, "matters because parts of it are unwritten (or give --unwritten fill)")
        if averages or not may_skip:
            raise DataError(
                f"{header.name}: {len(stored) - np.count_nonzero(stored):,} of {len(stored):,} time points are "
                f"unwritten, the first being {stored.argmin()}. Give {_FILL}"
                + ("" if averages else ", or --unwritten skip to leave them out")
            )
        return stored
    return None


def _points(view: View, axis: int, chunks: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The flags of the array's `chunks`, for each selected point; or one flag, if they are all the same."""
    pick, step = as_range(view.picks[view.kept[axis]]), view.array.header.chunks[view.kept[axis]]
    first, last = pick[0] // step, pick[-1] // step
    chunks = chunks[first : last + 1]
    if chunks.all() or not chunks.any():
        return chunks[:1]
    if pick[-1] - pick[0] >= _MOST_POINTS:
        raise DataError(
            f"{view.header.name} has the shape {view.header.shape}, but there are unwritten points along axis {axis}, "
            f"the first being {max(pick[0], (first + int(chunks.argmin())) * step):,}. Give {_FILL}, or --select "
            "the part that is written"
        )
    edges = np.clip(np.arange(first, last + 2) * step, pick[0], pick[-1] + 1)
    return chunks.repeat(np.diff(edges))[:: pick.step]


def check_worth_filling(view: View, time: int | None) -> None:
    """A header can claim any size, and a pass over petabytes of its fill value would never end."""
    header = view.header
    if math.prod(header.shape) * header.dtype.itemsize < _VAST_BYTES:
        return
    counts = view.array.stored(view.kept[time or 0])
    if counts is not None and np.count_nonzero(counts) < _LEAST_SHARE * len(counts):
        raise DataError(
            f"{header.name}: its header claims the shape {header.shape}, but hardly any of that is stored. "
            "Resize it, or --select the part that is written"
        )
