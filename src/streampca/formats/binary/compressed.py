"""An array stored in one piece inside a compressed stream, which can only be read forwards."""

import math
import os
import threading
import weakref
from abc import abstractmethod
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from streampca import costs
from streampca.boxes import Box, Grid, grow, shape_of, whole, within
from streampca.formats.binary.contiguous import ByteLayout, FileArray
from streampca.formats.files import explained

_PIECE_BYTES = 1 << 19  # small enough to be still in the cache when it is copied

# A selection can leave any number of streams short of their end, each with a descriptor and a buffer.
_MOST_PAUSED = 2 * (os.cpu_count() or 1) + 8
_paused: "weakref.WeakKeyDictionary[CompressedArray, None]" = weakref.WeakKeyDictionary()
_paused_lock = threading.Lock()
_Owner = tuple[int, str | None]
"""The process that opened a stream, and the file's stamp at that time."""


class CompressedArray(FileArray):
    """An array in a compressed stream. It keeps its place between reads, so that one pass inflates it once."""

    signs_of_damage: tuple[type[Exception], ...]
    """What the inflater raises besides `OSError` and `EOFError`."""

    def __init__(self, path: str, layout: ByteLayout, **fields: Any) -> None:
        chunks = layout.as_stored((1, *layout.as_stored(layout.shape)[1:]))
        reading = {
            "read_cost": costs.INFLATE_STREAM * layout.dtype.itemsize / 8 if layout.scaled else costs.INFLATE_STREAM,
            "read_memory": 3 << 20,
        }
        super().__init__(
            path, layout, chunks=tuple(max(1, size) for size in chunks), sequential=True, **reading | fields
        )
        self._verified: str | None = None  # the file's stamp when its checksum last matched
        self.__setstate__({})

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("_lock", "_paused_stream")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._lock = threading.Lock()
        self._paused_stream: tuple[_Owner, IO[bytes]] | None = None

    @abstractmethod
    def open(self) -> IO[bytes]:
        """Open the stream of inflated bytes at its start. Reading past its end verifies its checksum."""

    def read(self, box: Box, out: NDArray[Any]) -> NDArray[Any]:
        if out.size:
            with self._lock, explained(self.header.name, *self.signs_of_damage):
                self._read(self.layout.as_stored(box), out.transpose(self.header.order))
            self.layout.scale(out)
        return out

    def verify(self) -> None:
        with self._lock, explained(self.header.name, *self.signs_of_damage):
            if self._verified is None or self._verified != self.stamp():
                self._finish(*self._resume(self.layout.end))

    def _finish(self, owner: _Owner, stream: IO[bytes]) -> None:
        """Read the stream to its end, and remember that its checksum matched."""
        finish(stream)
        _, self._verified = owner

    def _read(self, box: Box, out: NDArray[Any]) -> None:
        shape, dtype = self.layout.as_stored(self.layout.shape), self.layout.dtype
        tile = grow((1,) * len(shape), shape, range(len(shape)), _PIECE_BYTES // dtype.itemsize)
        # Pieces span the last axes whole, so that each is one stretch of the stream.
        inner = max((axis for axis in range(len(shape)) if tile[axis] < shape[axis]), default=0) + 1
        owner, stream = self._resume(self._position(box[:inner]))
        for piece in Grid(box[:inner] + whole(shape[inner:]), tile):
            stream.seek(self._position(piece))
            length = math.prod(shape_of(piece)) * dtype.itemsize
            if len(data := stream.read(length)) < length:
                raise EOFError("the stream ends before its data does")
            wanted = piece[:inner] + box[inner:]
            out[within(wanted, box)] = np.ndarray(shape_of(piece), dtype, data)[within(wanted, piece)]
        if box[0].stop == shape[0]:
            self._finish(owner, stream)
        else:
            self._pause(owner, stream)

    def _position(self, box: Box) -> int:
        """Return the offset of the first value of `box` in the inflated bytes."""
        shape = self.layout.as_stored(self.layout.shape)
        index = sum(part.start * math.prod(shape[axis + 1 :]) for axis, part in enumerate(box))
        return self.layout.offset + index * self.layout.dtype.itemsize

    def _resume(self, position: int) -> tuple[_Owner, IO[bytes]]:
        """Take the paused stream if it has not passed `position`, or else open a new one."""
        owner = (os.getpid(), self.stamp())  # a forked process would share the descriptor's offset
        with _paused_lock:
            cursor, self._paused_stream = self._paused_stream, None
            _paused.pop(self, None)
        return cursor if cursor and cursor[0] == owner and cursor[1].tell() <= position else (owner, self.open())

    def _pause(self, owner: _Owner, stream: IO[bytes]) -> None:
        """Keep the stream for the next read, and drop the oldest streams of other arrays if too many are kept."""
        with _paused_lock:
            self._paused_stream, _paused[self] = (owner, stream), None
            for oldest in list(_paused)[:-_MOST_PAUSED]:
                oldest._paused_stream = None
                del _paused[oldest]


def finish(stream: IO[bytes]) -> int:
    """Read to the end, which verifies the checksum, close the stream and return its length."""
    with stream:
        while stream.read(_PIECE_BYTES):
            pass
        return stream.tell()
