"""Reading and writing at a position in a file, so that threads can share one descriptor."""

import os


def read_at(descriptor: int, offset: int, size: int) -> bytes:
    """At most `size` bytes, for small reads that may meet the end of the file."""
    return os.pread(descriptor, size, offset)


def read_into(descriptor: int, offset: int, target: memoryview) -> None:
    """Fill `target` from the file, or raise `EOFError`."""
    while len(target):
        count = os.preadv(descriptor, [target], offset)
        if not count:
            raise EOFError(f"it ends at byte {offset:,}, before its data does")
        target, offset = target[count:], offset + count


def write_from(descriptor: int, offset: int, source: memoryview) -> None:
    """Write all of `source`."""
    while len(source):
        count = os.pwrite(descriptor, source, offset)
        source, offset = source[count:], offset + count
