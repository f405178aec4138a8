"""The calls on files and folders that differ between operating systems, or that some filesystems lack."""

import ctypes
import errno
import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_Path = str | os.PathLike[str]

UNSUPPORTED = (errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL, errno.ENOTTY, 524)
"""How filesystems say that they lack a call. 524 is Linux's internal ENOTSUPP, which Cray's DVS and NFS let out."""
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2  # macOS's RENAME_SWAP is 2 as well


def open_descriptor(path: _Path, flags: int = os.O_RDONLY, folder: int | None = None) -> int:
    """Open a file or a folder, and return a descriptor that the caller must close.

    A relative `path` is looked up in the open `folder`, if one is given, even after that folder has been renamed.
    """
    return os.open(path, flags, 0o666, dir_fd=folder)


@contextmanager
def opened(path: _Path, flags: int = os.O_RDONLY, folder: int | None = None) -> Iterator[int]:
    """Yield the result of `open_descriptor`, and close it afterwards."""
    descriptor = open_descriptor(path, flags, folder)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


# Reads and writes name their position in the file, so that threads can share one descriptor.


def read_at(descriptor: int, offset: int, size: int) -> bytes:
    """Return at most `size` bytes from `offset`. This is for small reads that may meet the end of the file."""
    return os.pread(descriptor, size, offset)


def read_into(descriptor: int, offset: int, target: memoryview) -> None:
    """Fill `target` with the bytes from `offset` on, or raise `EOFError`."""
    while len(target):
        count = os.preadv(descriptor, [target], offset)
        if not count:
            raise EOFError(f"it ends at byte {offset:,}, before its data does")
        target, offset = target[count:], offset + count


def write_from(descriptor: int, offset: int, source: memoryview) -> None:
    """Write all of `source` at `offset`."""
    while len(source):
        count = os.pwrite(descriptor, source, offset)
        source, offset = source[count:], offset + count


def start_writeback(descriptor: int, offset: int = 0, length: int = 0) -> None:
    """Have the disk write these bytes while we compute, so that the last `sync` has little left to do.

    A `length` of 0 reaches to the end of the file.
    """
    if hasattr(os, "posix_fadvise"):
        with suppress(OSError):
            os.posix_fadvise(descriptor, offset, length, os.POSIX_FADV_DONTNEED)


def sync(path: _Path) -> None:
    """Wait until a file, or a folder's list of names, is on the disk."""
    with opened(path) as descriptor:
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno not in UNSUPPORTED:  # some network filesystems cannot sync a folder
                raise


def exchange(a: _Path, b: _Path) -> bool:
    """Swap two paths atomically and return True, or return False if the system or the filesystem cannot."""
    libc, first, second = ctypes.CDLL(None), os.fsencode(a), os.fsencode(b)  # Python has no call for it
    if hasattr(libc, "renameat2"):
        return not libc.renameat2(_AT_FDCWD, first, _AT_FDCWD, second, _RENAME_EXCHANGE)
    return hasattr(libc, "renamex_np") and not libc.renamex_np(first, second, _RENAME_EXCHANGE)


def copy_permissions(source: _Path, target: _Path) -> None:
    """Give `target` the permissions of `source`, where the filesystem has permissions and lets us set them."""
    try:
        shutil.copymode(source, target)
    except OSError as error:
        if not isinstance(error, PermissionError) and error.errno not in UNSUPPORTED:
            raise


def is_open_only_for_reading(path: _Path) -> bool:
    """Whether this process has the file that is now at `path` open, and none of its descriptors can write to it."""
    modes = set()
    with suppress(OSError):
        status = os.stat(path)
        for descriptor in map(int, os.listdir("/dev/fd")):
            with suppress(OSError):  # the descriptor of the listing itself is closed by now
                if os.path.samestat(os.fstat(descriptor), status):
                    modes.add(fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE)
    return modes == {os.O_RDONLY}
