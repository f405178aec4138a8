"""One writer at a time. The kernel holds the lock, so it ends with the process that took it."""

import errno
import fcntl
import os
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from streampca.errors import StoreError
from streampca.store.disk import AnyPath, explained, resolve, sibling
from streampca.system.files import UNSUPPORTED

_ATTEMPTS, _PAUSE = 5, 0.02  # long enough for a reader that is undoing an interrupted commit
_held: dict[tuple[Path, int], int] = {}
"""The descriptor of each lock file, by its path and the thread that holds it."""


class LockedError(StoreError):
    """Another job is writing the same path."""


@contextmanager
def locked(path: AnyPath) -> Iterator[None]:
    """Keep other writers from `path`, which need not exist. The thread that holds the lock may take it again."""
    file = sibling(resolve(path), "lock")
    key = (file, threading.get_ident())
    if key in _held:
        yield
        return
    with explained("write", path):
        _held[key] = _acquire(file, path)
    try:
        yield
    finally:
        if key in _held:  # not so in a forked child
            try:
                with suppress(OSError):
                    os.unlink(file)
            finally:
                os.close(_held.pop(key))


def _acquire(file: Path, path: AnyPath) -> int:
    for _ in range(_ATTEMPTS):
        descriptor = _open(file)
        try:
            # The last holder unlinks the file before letting go; a lock on that file would keep nobody out.
            with suppress(BlockingIOError, FileNotFoundError):
                if not _lock(descriptor, path) or os.path.samestat(os.fstat(descriptor), os.stat(file)):
                    return descriptor
        except BaseException:
            os.close(descriptor)
            raise
        os.close(descriptor)
        time.sleep(_PAUSE)
    raise LockedError(f"{os.fspath(path)} is locked: another streampca job is writing it; wait for that job to end")


def _open(file: Path) -> int:
    try:
        return os.open(file, os.O_RDWR | os.O_CREAT, 0o666)  # NFS locks only what is open for writing
    except PermissionError:
        if not file.exists():
            raise
        return os.open(file, os.O_RDONLY)  # another user's


def _lock(descriptor: int, path: AnyPath) -> bool:
    """Take the lock and return True, or warn and return False where the filesystem has no locks."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno not in (*UNSUPPORTED, errno.ENOLCK, errno.EPERM):  # NFS without its daemon; a sandbox
            raise
        message = f"the filesystem of {os.fspath(path)} has no locks: make sure that no other job writes it"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
        return False
    return True


def _forget_in_child() -> None:
    """A forked worker must not keep the lock alive after its parent has died."""
    while _held:
        os.close(_held.popitem()[1])


os.register_at_fork(after_in_child=_forget_in_child)
