"""The memory and the cores that this process can have: the machine's, within the limits of its control groups."""

import functools
import math
import os
from pathlib import Path

# The fields of `memory.stat` that do not give way to new allocations. Files on a tmpfs count as page cache (`file`,
# `cache`), but unlike the rest of it they have no disk to go back to.
_TAKEN = (
    ("anon", "shmem", "slab_unreclaimable", "kernel_stack", "pagetables", "sock"),  # version 2
    ("total_rss", "total_shmem"),  # version 1
    ("total_active_anon", "total_inactive_anon", "total_unevictable"),  # the same, where old kernels have no `shmem`
)
# Beyond `memory.high` a process is not killed, but it is throttled almost to a halt.
_LIMITS = ("memory.max", "memory.high", "memory.limit_in_bytes")


@functools.cache
def _cgroup_folders(root: Path = Path("/")) -> tuple[Path, ...]:
    """Return the folders of this process's control groups and of those above them, in both versions of cgroups."""
    listing, base, folders = root / "proc/self/cgroup", root / "sys/fs/cgroup", []
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controllers, name = line.split(":", 2)
        if not controllers or {"memory", "cpu"} & set(controllers.split(",")):
            folder = Path(name.lstrip("/"))
            folders += [base / controllers / part for part in (folder, *folder.parents)]
    return tuple(folders)


def _words(path: Path) -> list[str]:
    """Return the words of a file, or none if it cannot be read."""
    try:
        return path.read_text().split()
    except OSError:
        return []


@functools.cache
def total_memory() -> int:
    """Return the bytes of RAM that the machine has, whatever is in use and whatever limits this process."""
    import psutil

    return int(psutil.virtual_memory().total)


def available_memory(root: Path = Path("/")) -> int:
    """Return the bytes that this process can add to its resident set. `root` is where /proc and /sys are."""
    import psutil

    available = int(psutil.virtual_memory().available)
    for folder in _cgroup_folders(root):
        words = _words(folder / "memory.stat")
        usage = dict(zip(words[::2], words[1::2], strict=True))
        # Version 1 also tells the limit of the groups above, which a container cannot see.
        limits = [usage.get("hierarchical_memory_limit", ""), *(w for name in _LIMITS for w in _words(folder / name))]
        taken = max(sum(int(usage.get(field, 0)) for field in fields) for fields in _TAKEN)
        available = min([available, *(int(limit) - taken for limit in limits if limit.isdigit())])
    return max(available, 1)


@functools.cache
def available_cores(root: Path = Path("/")) -> int:
    """Return the number of cores that this process may run on, or its CPU quota if that is lower."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for folder in _cgroup_folders(root):
        quota = _words(folder / "cpu.max") or _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        if len(quota) == 2 and quota[0].isdigit():
            cores = min(cores, math.ceil(int(quota[0]) / int(quota[1])))
    return cores
