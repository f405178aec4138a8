"""How much memory and how many cores a job may use."""

import contextlib
import functools
import math
import numbers
import os
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from streampca.errors import BudgetError, UsageError
from streampca.model import is_whole

PROCESS_BYTES = 90 * 10**6
"""Python with NumPy and the libraries of a format. A constant, so that equal budgets give equal plans."""
_SLACK = 0.07  # for the allocator, thread stacks and BLAS's own buffers
_SIZE = re.compile(r"\s*(\d+\.?\d*(?:e\d{1,2})?|\.\d+)\s*(?:([kmgtp])(i?))?b?\s*", re.IGNORECASE | re.ASCII)


def parse_size(size: object) -> int:
    """Bytes from a number or text such as `2GB` (10⁹ each) or `512MiB` (2²⁰ each)."""
    number = math.nan
    if isinstance(size, str) and (match := _SIZE.fullmatch(size)):
        digits, prefix, binary = match.groups()
        number = float(digits) * (1024 if binary else 1000) ** (" kmgtp".index((prefix or " ").lower()))
    elif isinstance(size, numbers.Real) and not isinstance(size, bool):
        with contextlib.suppress(OverflowError):
            number = float(size)
    if not 1 <= number < math.inf:
        raise UsageError(f"memory must be a number of bytes or a size such as '2GB', not {size!r}")
    return int(number)


def format_size(size: float) -> str:
    """Rounded up to three digits, so that a budget named in a message does do."""
    power = min(5, int(math.log10(max(size, 1))) // 3)
    number = size / 1000**power
    unit = 10.0 ** (math.floor(math.log10(max(number, 1))) - 2)
    return f"{math.ceil(number / unit - 1e-9) * unit:g}{['B', 'kB', 'MB', 'GB', 'TB', 'PB'][power]}"


@functools.cache
def _cgroup_folders(root: Path = Path("/")) -> tuple[Path, ...]:
    """This process's control groups and those above them, under both versions of the interface."""
    listing, base, folders = root / "proc/self/cgroup", root / "sys/fs/cgroup", []
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controllers, name = line.split(":", 2)
        if not controllers or {"memory", "cpu"} & set(controllers.split(",")):
            folder = Path(name.lstrip("/"))
            folders += [base / controllers / part for part in (folder, *folder.parents)]
    return tuple(folders)


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def available_memory(root: Path = Path("/")) -> int:
    import psutil

    machine = psutil.virtual_memory()
    available = int(machine.available)
    for folder in _cgroup_folders(root):
        limit = _words(folder / "memory.max") or _words(folder / "memory.limit_in_bytes")
        if limit and limit[0].isdigit() and int(limit[0]) < machine.total:
            words = _words(folder / "memory.stat")
            usage = dict(zip(words[::2], words[1::2], strict=True))
            # The page cache gives way, so only anonymous memory is taken.
            available = min(available, int(limit[0]) - int(usage.get("anon", usage.get("total_rss", 0))))
    return max(available, 1)


@functools.lru_cache(maxsize=1)
def _default_total(second: int) -> int:
    """Looked up once a second at most, since that takes as long as a small fit."""
    half = available_memory() // 2
    step = 1 << max(0, half.bit_length() - 4)  # coarse, so that the plan does not change from run to run
    return half // step * step


@functools.cache
def available_cores(root: Path = Path("/")) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for folder in _cgroup_folders(root):
        quota = _words(folder / "cpu.max") or _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        if len(quota) == 2 and quota[0].isdigit():
            cores = min(cores, math.ceil(int(quota[0]) / int(quota[1])))
    return cores


def parse_threads(threads: int | None) -> int:
    if threads is None:
        return available_cores()
    if not is_whole(threads, 1) or threads > 1024:
        raise UsageError(f"threads must be a whole number from 1 to 1024, not {threads!r}")
    return int(threads)


@dataclass(frozen=True)
class Budget:
    given: int | None = None
    """None for half of what is available."""
    reserved: int = 0
    """What is spoken for before the job starts."""

    @classmethod
    def of(cls, memory: object) -> "Budget":
        """A budget for what a call adds."""
        return memory if isinstance(memory, Budget) else cls(None if memory is None else parse_size(memory))

    @classmethod
    def for_process(cls, memory: object) -> "Budget":
        """A budget for the whole process."""
        return cls(cls.of(memory).given, PROCESS_BYTES)

    @functools.cached_property
    def total(self) -> int:
        return _default_total(int(time.monotonic())) if self.given is None else self.given

    @property
    def room(self) -> float:
        return (self.total - self.reserved) * (1 - _SLACK)

    def less(self, size: int) -> "Budget":
        return Budget(self.total, self.reserved + size) if size else self

    def peak(self, size: float) -> int:
        """The total that a job needing `size` bytes takes."""
        return int(size / (1 - _SLACK)) + self.reserved + 1

    def refusal(self, what: str, size: float, remedy: str = "") -> BudgetError:
        return BudgetError(
            f"{what} needs more than the memory budget of {format_size(self.total)}: "
            f"--memory {format_size(self.peak(size))} would do{remedy}"
        )

    def checker(self, what: str) -> Callable[[float], float]:
        """A function that refuses a size beyond the room, and otherwise returns the room."""

        def check(size: float) -> float:
            self.check(what, size)
            return self.room

        return check

    def check(self, what: str, size: float, remedy: str = "") -> None:
        if size > self.room:
            raise self.refusal(what, size, remedy)
