"""A lock file that the kernel holds, so that the lock ends with the process that took it.

filelock makes the system call. We open and remove the file ourselves, because its `FileLock` leaves the file in the
user's folder, and refuses one that another user's killed job has left.
"""

import errno
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from streampca.system.files import UNSUPPORTED, open_descriptor

_ATTEMPTS, _PAUSE = 5, 0.02  # seconds; long enough for a reader that is undoing an interrupted commit
_NO_LOCKS = (*UNSUPPORTED, errno.ENOLCK, errno.EPERM)  # the last two: NFS without its daemon, and a sandbox
_held: dict[tuple[Path, int], int] = {}
"""The descriptor of each lock file, by its path and the thread that holds it."""


@contextmanager
def hold_lock(file: Path, if_unsupported: Callable[[], None]) -> Iterator[None]:
    """Create and lock `file`, and remove it afterwards. The thread that holds the lock may take it again.

    Raises `BlockingIOError` if another thread or process holds it. Where the filesystem has no locks, this calls
    `if_unsupported` and goes on without one.
    """
    key = (file, threading.get_ident())
    if key in _held:
        yield
        return
    _held[key] = _acquire(file, if_unsupported)
    try:
        yield
    finally:
        if key in _held:  # not so in a forked child
            try:
                with suppress(OSError):
                    os.unlink(file)
            finally:
                os.close(_held.pop(key))


def _acquire(file: Path, if_unsupported: Callable[[], None]) -> int:
    """Return a descriptor of `file` that holds the lock until it is closed."""
    for _ in range(_ATTEMPTS):
        descriptor = _open_lock_file(file)
        try:
            if _try_lock(descriptor, file, if_unsupported):
                return descriptor
        except BaseException:
            os.close(descriptor)
            raise
        os.close(descriptor)
        time.sleep(_PAUSE)
    raise BlockingIOError(errno.EAGAIN, os.strerror(errno.EAGAIN))


def _open_lock_file(file: Path) -> int:
    try:
        return open_descriptor(file, os.O_RDWR | os.O_CREAT)  # NFS locks only what is open for writing
    except PermissionError:
        if not file.exists():
            raise
        return open_descriptor(file)  # it is another user's


def _try_lock(descriptor: int, file: Path, if_unsupported: Callable[[], None]) -> bool:
    """Try once to take the lock, and return whether the caller may go on."""
    try:
        is_locked = filelock.lock_descriptor(descriptor, blocking=False)
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        if_unsupported()
        return True
    # The last holder unlinks the file before letting go, and a lock on that file would keep nobody out.
    with suppress(FileNotFoundError):
        return is_locked and os.path.samestat(os.fstat(descriptor), os.stat(file))
    return False


def _forget_in_child() -> None:
    """Close a forked worker's copies of the descriptors, which would keep the locks alive after its parent has died."""
    while _held:
        os.close(_held.popitem()[1])


os.register_at_fork(after_in_child=_forget_in_child)
