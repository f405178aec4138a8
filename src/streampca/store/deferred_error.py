"""A file for HDF5 to write through, on which no write fails.

After a failed write or truncation HDF5 cannot close its file, and crashes the process when it tries again.
"""

import io
import os
from collections.abc import Callable
from typing import Any

from streampca.system.files import read_at, write_from


class DeferredErrorFile(io.RawIOBase):
    """Keeps the first error for the caller to raise, and later writes in memory, since HDF5 may read them back."""

    def __init__(self, descriptor: int) -> None:
        """`descriptor` is that of an empty file, open for reading and writing."""
        self.error: BaseException | None = None
        self._descriptor, self._position, self._size = descriptor, 0, 0
        self._unsaved: list[tuple[int, bytes]] = []

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        return self._position

    def write(self, data: Any) -> int:
        content = memoryview(data).cast("B")
        self._attempt(write_from, self._position, content)
        if self.error:
            self._unsaved.append((self._position, bytes(content)))
        self._position += len(content)
        self._size = max(self._size, self._position)
        return len(content)

    def truncate(self, size: int | None = None) -> int:
        self._size = self._position if size is None else size
        self._attempt(os.ftruncate, self._size)
        return self._size

    def readinto(self, buffer: Any) -> int:
        target, start = memoryview(buffer).cast("B"), self._position
        target[:] = read_at(self._descriptor, start, len(target)).ljust(len(target), b"\0")
        for offset, content in self._unsaved:
            first, stop = max(start, offset), min(start + len(target), offset + len(content))
            if first < stop:
                target[first - start : stop - start] = content[first - offset : stop - offset]
        self._position += len(target)
        return len(target)

    def _attempt(self, call: Callable[..., None], *arguments: Any) -> None:
        if not self.error:
            try:
                call(self._descriptor, *arguments)
            except BaseException as error:
                self.error = error
