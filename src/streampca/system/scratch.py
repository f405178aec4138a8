"""Where scratch files go. A file on a RAM disk is memory by another name, and /tmp often is one."""

import functools
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_RAM_FILESYSTEMS = ("tmpfs", "ramfs", "devtmpfs", "rootfs")
_RAM_DEVICES = ("/dev/ram", "/dev/zram")


def scratch_folder(size: int) -> str:
    """Return the usual temporary folder, unless that is a RAM disk and a real disk can be found.

    Of the real disks, it is the first with `size` bytes free, or else the one with the most.
    """
    usual = tempfile.gettempdir()
    if not is_ram_disk(usual):
        return usual
    free = {}
    for folder in _other_folders():
        if os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK) and not is_ram_disk(folder):
            free[folder] = shutil.disk_usage(folder).free
            if free[folder] >= size:
                return folder
    return max(free, key=free.__getitem__, default=usual)


def _other_folders() -> Iterator[str]:
    """Yield other places for scratch files: local disks first, since a cluster's other folders are on the network."""
    yield from ("/var/tmp", "/tmp", os.environ.get("SCRATCH", ""))
    yield os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    with suppress(OSError):  # the working folder may have been removed
        yield os.getcwd()


def is_ram_disk(folder: str) -> bool:
    return _is_in_ram(os.path.realpath(folder), os.stat(folder).st_dev) if os.path.isdir(folder) else False


@functools.lru_cache(maxsize=16)  # a cluster's node may have thousands of mounts, and a plan asks many times
def _is_in_ram(folder: str, device: int) -> bool:
    """Whether `folder` is on a mount in RAM. `device` only keys the cache, so that a new mount is noticed."""
    import psutil

    try:
        mounts = [each for each in psutil.disk_partitions(all=True) if Path(folder).is_relative_to(each.mountpoint)]
    except OSError:  # no /proc
        return False
    # The deepest mount holds the folder, and of those at one place, the last hides the others.
    mount = max(reversed(mounts), key=lambda each: len(each.mountpoint), default=None)
    return mount is not None and (mount.fstype in _RAM_FILESYSTEMS or mount.device.startswith(_RAM_DEVICES))
