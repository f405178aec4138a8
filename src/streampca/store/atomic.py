"""Replacing a file or a folder in one step, by one writer at a time.

The new one is built under a hidden name beside the old, synced, and renamed. A folder cannot be renamed over another,
so the two are exchanged. Where the filesystem cannot do that (NFS), the old one is first moved aside; until the second
rename it still counts as the current one, and if that rename never comes, it is moved back.
"""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from streampca.errors import StoreError
from streampca.store.disk import AnyPath, discard, explained, resolve, sibling, sync_tree
from streampca.system.files import copy_permissions, exchange, sync
from streampca.system.lock import hold_lock

_LEFTOVER = re.compile(r"\.streampca-((?:new|old)-[0-9a-f]{8})-")


class LockedError(StoreError):
    """Another job is writing the same path."""


@contextmanager
def locked(path: AnyPath) -> Iterator[None]:
    """Keep other writers from `path`, which need not exist. The thread that holds the lock may take it again."""
    file, name = sibling(resolve(path), "lock"), os.fspath(path)

    def warn() -> None:
        message = f"the filesystem of {name} has no locks: make sure that no other job writes it"
        warnings.warn(message, RuntimeWarning, stacklevel=1)

    with ExitStack() as stack:
        with explained("write", path):  # only while locking: the caller explains its own errors
            try:
                stack.enter_context(hold_lock(file, if_unsupported=warn))
            except BlockingIOError:
                message = f"{name} is locked: another streampca job is writing it; wait for that job to end"
                raise LockedError(message) from None
        yield


@contextmanager
def staged(path: AnyPath) -> Iterator[Path]:
    """Yield a path at which to build a file or folder. It becomes `path` on success, and is removed on failure."""
    target = resolve(path)
    with locked(path):
        with explained("write", path):
            clean_up_leftovers(target)
        new, old = _fresh_names(target)
        try:
            yield new
            with explained("write", path):
                _install(new, target, old)
        finally:
            with suppress(OSError):
                clean_up_leftovers(target)


def find_current(target: Path) -> Path | None:
    """Return where the contents of `target` are now: there, aside during a replacement, or nowhere (None)."""
    for _ in range(3):  # a writer may finish its two renames while we look
        if os.path.exists(target):
            return target
        with suppress(OSError):
            leftovers = _leftovers(target)
            for role, path in leftovers.items():
                if role.startswith("old") and role.replace("old", "new") in leftovers:
                    return path
    return None


def find_and_recover(target: Path) -> Path | None:
    """Return `find_current(target)`, after trying to put back what a killed writer left aside, for other tools."""
    if find_current(target) not in (None, target):
        with suppress(OSError), locked(target):
            clean_up_leftovers(target)
    return find_current(target)


def clean_up_leftovers(target: Path) -> None:
    """Undo a replacement that stopped halfway, and remove what writers left. The caller holds the lock."""
    if leftovers := _leftovers(target):
        if (place := find_current(target)) not in (None, target):
            os.rename(str(place), target)
        for path in leftovers.values():
            discard(path)


def remove(path: AnyPath) -> None:
    """Remove a folder so that no part of it is ever seen alone."""
    target = resolve(path)
    with locked(path), explained("remove", path):
        clean_up_leftovers(target)
        if target.exists():
            os.rename(target, _fresh_names(target)[0])
            clean_up_leftovers(target)


def _install(new: Path, target: Path, old: Path) -> None:
    """Sync `new` and rename it to `target`. What was there ends up at `new` or at `old`, as a leftover."""
    exists = target.exists()
    if exists and new.is_dir() == target.is_dir():
        copy_permissions(target, new)
    sync_tree(new)
    overwrites = exists and not new.is_dir() and not target.is_dir()
    exchanged = exists and not overwrites and exchange(new, target)
    if not exchanged:
        if exists and not overwrites:
            os.rename(target, old)
        os.replace(new, target)
    try:
        sync(target.parent)
    except OSError:  # we are about to report a failure, so go back where that is possible
        if exchanged:
            exchange(new, target)
        elif not overwrites:
            os.rename(target, new)
        raise


def _fresh_names(target: Path) -> tuple[Path, Path]:
    """Return hidden names beside `target` for its new contents and for its old.

    They are random, so that a worker that outlives a killed run cannot write into the next one's output.
    """
    run = os.urandom(4).hex()
    return sibling(target, f"new-{run}"), sibling(target, f"old-{run}")


def _leftovers(target: Path) -> dict[str, Path]:
    """Return the hidden paths that writers of `target` have made, by their roles, such as `new-1a2b3c4d`."""
    matches = filter(None, map(_LEFTOVER.match, os.listdir(target.parent)))
    return {m[1]: target.parent / m.string for m in matches if sibling(target, m[1]).name == m.string}
