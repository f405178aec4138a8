"""How much of a file that is still being written can be taken for data."""

import logging
from dataclasses import dataclass, field

import numpy as np

from streampca.boxes import Grid, shape_of, whole
from streampca.formats import Array, Header, allocate
from streampca.source.tiles import natural_tile

_log = logging.getLogger("streampca")


@dataclass
class Watch:
    """What is remembered from one look at the files to the next."""

    _stamps: dict[str | None, str] = field(default_factory=dict)
    _said: set[str] = field(default_factory=set)

    def is_still(self, header: Header, stamp: str | None) -> bool:
        """Whether the file is as it was at the last look."""
        before, now = self._stamps.get(header.location), f"{stamp} {header.shape}"
        self._stamps[header.location] = now
        return before == now

    def wait(self, reason: str) -> None:
        if reason not in self._said:
            self._said.add(reason)
            _log.warning("waiting: %s", reason)


def ready_length(array: Array, time: int, *, still: bool) -> int:
    """The time points before those that have chunks missing, hold only the fill value, or are being written now."""
    header = array.header
    length, step = header.shape[time], header.chunks[time]
    if header.fill is None:
        return length if still else 0
    if (counts := array.stored(time)) is not None:
        if not counts.any():
            return 0
        complete = counts == counts.max()
        if regular := bool(complete[: complete.sum()].all()):
            length = min(length, int(complete.sum()) * step)
        else:  # the writer leaves out chunks of the fill value, or is writing in no order
            length = min(length, (int(np.flatnonzero(counts)[-1]) + 1) * step)
        whole_rows = counts.max() * len(counts) >= len(Grid(whole(header.shape), header.chunks))
        if not still and not (regular and whole_rows):
            return 0
    length = _before_blanks(array, time, length)
    return length if still else max(0, length - 1) // step * step


def _before_blanks(array: Array, time: int, length: int) -> int:
    header, tile = array.header, natural_tile(array.header)
    others = tuple(axis for axis in range(len(tile)) if axis != time)
    while length:
        start = reached = (length - 1) // tile[time] * tile[time]
        slab = tuple(slice(start, length) if axis == time else part for axis, part in enumerate(whole(header.shape)))
        for box in Grid(slab, tile):
            values = array.read(box, allocate(header, shape_of(box)))
            written = (values == values if header.fill != header.fill else values != header.fill).any(axis=others)
            reached = max(reached, start + int(np.flatnonzero(written).max(initial=-1)) + 1)
            if reached == length:
                break
        if reached > start:
            return reached
        length = start
    return 0
