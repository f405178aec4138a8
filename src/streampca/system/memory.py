"""Taking pages of memory from the operating system and giving them back, so that the resident set stays small."""

import mmap
from contextlib import suppress


def anonymous_map(size: int) -> mmap.mmap:
    """Return `size` bytes of zeros that go back to the system as soon as nothing refers to them.

    malloc keeps what threads free, which would count against the budget of the job's next phase.
    """
    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):  # only Linux has huge pages, and not every kernel
        pages.madvise(mmap.MADV_HUGEPAGE)
    return pages


def release_pages(mapping: mmap.mmap, offset: int, length: int) -> None:
    """Drop part of a shared map of a file from the resident set. `offset` must be at the start of a page."""
    mapping.madvise(mmap.MADV_DONTNEED, offset, length)
