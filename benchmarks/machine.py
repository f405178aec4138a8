"""What the benchmark asks of the operating system. Imports almost nothing: it runs inside timed commands."""

import os
import sys

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def peak_memory() -> int:
    """This process's largest resident set so far, in bytes."""
    if sys.platform != "linux":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux ru_maxrss is inherited from the parent; VmHWM starts afresh.
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))


def record_peak_memory(path: str) -> None:
    with open(path, "w") as file:
        file.write(str(peak_memory()))


def total_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def bytes_from_disk() -> int:
    """What this process has read from storage so far, rather than from the page cache. Linux only."""
    with open("/proc/self/io") as counts:
        return next(int(line.split()[1]) for line in counts if line.startswith("read_bytes"))


def thread_seconds() -> dict[int, float]:
    """The processor time of each of this process's threads, by native id. Linux only."""
    seconds = {}
    for thread in os.listdir("/proc/self/task"):
        try:
            with open(f"/proc/self/task/{thread}/schedstat") as statistics:
                seconds[int(thread)] = int(statistics.read().split()[0]) / 1e9
        except (FileNotFoundError, ProcessLookupError):  # it has just ended
            continue
    return seconds


def read_through(path: os.PathLike[str]) -> None:
    """Read a file and keep nothing, which leaves it in the page cache if it fits."""
    buffer = bytearray(2**23)
    with open(path, "rb", buffering=0) as file:
        while file.readinto(buffer):
            pass


def flush(path: os.PathLike[str]) -> None:
    with open(path, "rb") as file:
        os.fsync(file.fileno())


def evict(path: os.PathLike[str]) -> None:
    """Drop a file from the page cache. It must have been flushed: dirty pages stay."""
    with open(path, "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
