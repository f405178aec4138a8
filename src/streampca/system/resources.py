"""The memory and the cores that this process can have: the machine's, within its control groups and `ulimit`."""

import functools
import math
import os
import sys
from dataclasses import dataclass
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
_BLAS_BUFFER = 32 << 20  # OpenBLAS maps one for each thread that calls it, and gives up on the process if it cannot
_ARENA = 64 << 20  # glibc's malloc reserves one for each thread
_USUAL_STACK = 8 << 20
_LIBRARIES = 120 << 20  # what is imported only when it is needed: SciPy, h5py, the codecs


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


def _group_memory(folder: Path) -> tuple[list[int], int]:
    """Return a control group's limits on memory, and the bytes of them that are taken."""
    words = _words(folder / "memory.stat")
    usage = dict(zip(words[::2], words[1::2], strict=True))
    # Version 1 also tells the limit of the groups above, which a container cannot see.
    limits = [usage.get("hierarchical_memory_limit", ""), *(w for name in _LIMITS for w in _words(folder / name))]
    taken = max(sum(int(usage.get(field, 0)) for field in fields) for fields in _TAKEN)
    return [int(limit) for limit in limits if limit.isdigit()], taken


@functools.cache
def memory_limit(root: Path = Path("/")) -> int:
    """Return the bytes that this process and the cache of its files can have at most, whatever is in use now."""
    import psutil

    limits = (limit for folder in _cgroup_folders(root) for limit in _group_memory(folder)[0])
    return min([int(psutil.virtual_memory().total), *limits])


def available_memory(root: Path = Path("/")) -> int:
    """Return the bytes that this process can add to its resident set. `root` is where /proc and /sys are."""
    import psutil

    available = int(psutil.virtual_memory().available)
    for folder in _cgroup_folders(root):
        limits, taken = _group_memory(folder)
        available = min([available, *(limit - taken for limit in limits)])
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


@dataclass(frozen=True)
class AddressSpaceLimit:
    """One limit on the address space, and how much of it threads take."""

    spare: int
    """The bytes that may still be mapped."""
    thread_bytes: int
    """What each thread maps before it has any data."""

    def most_threads(self) -> int:
        """Return the most threads that leave half of the space for the data."""
        return max(1, (self.spare - _LIBRARIES) // 2 // self.thread_bytes)

    def room(self, threads: int) -> int:
        """Return the bytes that are left for arrays once the libraries and the `threads` have theirs."""
        # An earlier job may have mapped all this already, so a tight limit still leaves a share for small jobs.
        return max(self.spare - _LIBRARIES - threads * self.thread_bytes, self.spare // 8, 1)


def address_space_limits() -> list[AddressSpaceLimit]:
    """Return those of `ulimit -v` and `ulimit -d` that are set. Only Linux enforces them.

    They limit what a process maps, which is far more than what it touches.
    """
    if sys.platform != "linux":
        return []
    import resource

    def soft(kind: int) -> float:
        return math.inf if (size := resource.getrlimit(kind)[0]) == resource.RLIM_INFINITY else size

    everything, data = soft(resource.RLIMIT_AS), soft(resource.RLIMIT_DATA)
    if everything == data == math.inf:
        return []
    import psutil

    used, stack = psutil.Process().memory_info(), soft(resource.RLIMIT_STACK)
    # A core has a thread of ours, and one in each of the two copies of OpenBLAS, NumPy's and SciPy's. NumPy's are
    # running by now. An arena counts as data only as far as it is used.
    writable = 2 * (_BLAS_BUFFER + int(_USUAL_STACK if stack == math.inf else stack))
    both = ((everything - used.vms, writable + _ARENA), (data - used.data, writable))
    return [AddressSpaceLimit(int(spare), each) for spare, each in both if spare < math.inf]
