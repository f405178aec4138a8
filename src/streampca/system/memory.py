"""Mapped memory, and how soon glibc's malloc gives freed memory back to the system."""

import contextlib
import ctypes
import functools
import mmap
import os
import threading
from collections.abc import Iterator
from typing import Any

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # mallopt's numbers for them
_USUAL_MMAP_BYTES = 128 << 10
_REUSED_BYTES = 4 << 20  # left to itself, glibc goes up to 32 MB
_lock = threading.Lock()
_open_blocks = 0


def anonymous_map(size: int) -> mmap.mmap:
    """Return `size` bytes of zeros that go back to the system as soon as nothing refers to them.

    malloc keeps what threads free, which would count against the budget of the job's next phase.
    """
    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(AttributeError, OSError):  # only Linux has huge pages, and not every kernel
        pages.madvise(mmap.MADV_HUGEPAGE)
    return pages


def release_pages(mapping: mmap.mmap, offset: int, length: int) -> None:
    """Drop part of a shared map of a file from the resident set. `offset` must be at the start of a page."""
    mapping.madvise(mmap.MADV_DONTNEED, offset, length)


@functools.cache
def _glibc() -> Any:
    """Return the C library if it is glibc, or else None."""
    with contextlib.suppress(AttributeError, OSError, ValueError):
        if os.confstr("CS_GNU_LIBC_VERSION"):
            return ctypes.CDLL(None)
    return None


@contextlib.contextmanager
def reusing_freed_memory() -> Iterator[None]:
    """Let malloc reuse arrays of a few megabytes inside the block, where `MALLOC_TRIM_THRESHOLD_` stops it.

    Dask sets that variable for its workers, so that each temporary array there is mapped and faulted in anew. The last
    block to end restores the variable's effect, and gives back what was kept.
    """
    global _open_blocks
    trim, mapped = os.environ.get("MALLOC_TRIM_THRESHOLD_", ""), os.environ.get("MALLOC_MMAP_THRESHOLD_")
    if not (trim.isdecimal() and int(trim) < _REUSED_BYTES and mapped is None and (libc := _glibc())):
        yield
        return
    with _lock:
        _open_blocks += 1
        libc.mallopt(_MMAP_THRESHOLD, _REUSED_BYTES)
        libc.mallopt(_TRIM_THRESHOLD, 2 * _REUSED_BYTES)
    try:
        yield
    finally:
        with _lock:
            _open_blocks -= 1
            if not _open_blocks:
                libc.mallopt(_MMAP_THRESHOLD, _USUAL_MMAP_BYTES)
                libc.mallopt(_TRIM_THRESHOLD, int(trim))
                libc.malloc_trim(0)
