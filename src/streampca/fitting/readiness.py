"""How much of a file that is still being written can be taken for data."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from streampca.boxes import Grid, shape_of, whole
from streampca.errors import DataError
from streampca.fitting.record import RecordError
from streampca.formats import Array, Header, allocate
from streampca.source.matrix import MismatchError
from streampca.source.tiles import natural_tile


class Watch:
    """What is remembered from one look at the files to the next."""

    def __init__(self) -> None:
        self._last: dict[object, object] = {}
        self._now: dict[object, object] = {}
        self._said: set[str] = set()

    def look_again(self) -> None:
        self._last, self._now = self._now, {}

    def is_still(self, header: Header, stamp: str | None) -> bool:
        """Whether the file is as it was at the last look."""
        place = (header.location, header.dataset)
        self._now[place] = (stamp, header.shape)
        return self._last.get(place) == self._now[place]

    def tell(self, message: str) -> None:
        """Once, rather than at every look."""
        if message not in self._said:
            self._said.add(message)
            logging.getLogger("streampca").warning(message)


@contextmanager
def waiting(watch: Watch | None, *, settled: bool = True) -> Iterator[None]:
    """Under a watch, put off what cannot be read. A file at odds with the model is an error once it has `settled`."""
    try:
        yield
    except DataError as error:
        if watch is None or (settled and isinstance(error, RecordError | MismatchError)):
            raise
        watch.tell(f"waiting: {error}")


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
