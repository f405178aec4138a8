"""Watching files that are still being written: whether they have settled, and how much of each can be taken."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from streampca.boxes import Grid, shape_of, whole
from streampca.errors import DataError
from streampca.formats import Array, Header, allocate
from streampca.formats.chunked.lost_chunks import find_written
from streampca.formats.chunked.stored_chunks import StoredChunks
from streampca.formats.files import stamp_of
from streampca.history.record import RecordError
from streampca.matrix.matrix import MismatchError
from streampca.matrix.selection import as_range
from streampca.matrix.tiles import natural_tile
from streampca.model import Picks


class Watch:
    """Remembers the state of each file from one look to the next, and the warnings that have been given."""

    def __init__(self) -> None:
        self._last: dict[object, object] = {}
        self._now: dict[object, object] = {}
        self._said: set[str] = set()

    def look_again(self) -> None:
        """Start the next look, in which files are compared with the look that ends now."""
        self._last, self._now = self._now, {}

    def is_still(self, header: Header, stamp: str | None) -> bool:
        """Note the state of an array, and tell whether it is the same as at the last look."""
        return self._is_as_before((header.location, header.dataset), (stamp, header.shape))

    def has_settled(self, file: str) -> bool:
        """Note the state of one file of an array, and tell whether it is the same as at the last look."""
        return self._is_as_before(file, stamp_of(file))

    def _is_as_before(self, place: object, state: object) -> bool:
        self._now[place] = state
        return self._last.get(place) == state

    def tell(self, message: str) -> None:
        """Log a warning once, and not again at every look."""
        if message not in self._said:
            self._said.add(message)
            logging.getLogger("streampca").warning(message)


@contextmanager
def waiting(watch: Watch | None, *, settled: bool = True) -> Iterator[None]:
    """Under a watch, turn a `DataError` into a warning, so that the file is tried again at the next look.

    A file that contradicts the model is still an error once it has `settled`.
    """
    try:
        yield
    except DataError as error:
        if watch is None or (settled and isinstance(error, RecordError | MismatchError)):
            raise
        watch.tell(f"waiting: {error}")


def ready_length(array: Array, time: int, *, still: bool, picks: Picks | None = None) -> int:
    """Count the time points before those that lack chunks, hold only the fill value, or are being written now.

    `still` says that the file has stopped changing. With `picks`, only chunks within that selection can be missed.
    """
    header = array.header
    length, step = header.shape[time], header.chunks[time]
    if header.fill is None:
        return length if still else 0
    if stored := array.stored_chunks():
        selected = [as_range(pick) for pick in picks or map(range, header.shape)]
        selected[time] = range(length)
        length = _before_missing_chunks(array, stored, time, selected, still=still)
    length = _before_blanks(array, time, length)
    return length if still else max(0, length - 1) // step * step


def _before_missing_chunks(array: Array, stored: StoredChunks, time: int, selected: list[range], *, still: bool) -> int:
    """Return the length along time, without the end at which the writer has yet to store chunks."""
    times, counts = np.unique(stored.among(selected)[:, time], return_counts=True)
    if not len(times):
        return 0
    is_full = counts == counts.max()
    is_in_order = bool(is_full[: is_full.sum()].all() and times[is_full][-1] == is_full.sum() - 1)
    room = math.prod(stored.count_touched(axis, part) for axis, part in enumerate(selected) if axis != time)
    if not still and not (is_in_order and counts.max() == room):
        return 0  # it leaves out chunks of the fill value, or writes in no order: there is no telling how far it is
    # A writer that has left out no chunk before its latest time points is still at those, however sparse they are.
    is_mid_row = is_in_order and 1 < is_full.sum() == len(times) - 1
    ready = find_written(array, stored, time, selected).times if still and not is_mid_row else times[is_full]
    return int(stored.start(time, ready[-1] + 1)) if len(ready) else 0


def _before_blanks(array: Array, time: int, length: int) -> int:
    """Return `length` without the last time points that hold only the fill value, reading back from the end."""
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
