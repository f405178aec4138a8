"""How much memory and how many cores a job may use."""

import contextlib
import functools
import math
import numbers
import re
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass

from streampca.errors import BudgetError, UsageError
from streampca.system import resources
from streampca.system.resources import available_cores, available_memory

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
    """Write a size with three digits, rounded up so that a budget named in a message is enough."""
    power = min(5, int(math.log10(max(size, 1))) // 3)
    number = size / 1000**power
    unit = 10.0 ** (math.floor(math.log10(max(number, 1))) - 2)
    return f"{math.ceil(number / unit - 1e-9) * unit:g}{['B', 'kB', 'MB', 'GB', 'TB', 'PB'][power]}"


@functools.lru_cache(maxsize=4)
def _default_total(second: int, threads: int | None, reserved: int) -> int:
    """Return half of the available memory, or less under `ulimit`.

    `second` only keys the cache: the look-up takes as long as a small fit, so it is made once a second at most.
    """
    # Under `ulimit`, what is reserved for the process is mapped already. A quarter is for holes in the heap.
    rooms = [limit.room(threads or parse_threads(None)) * 3 // 4 for limit in resources.address_space_limits()]
    return min([_coarse(available_memory() // 2), *(reserved + _coarse(room) for room in rooms)])


def _coarse(size: int) -> int:
    """Rounded down to four bits, so that the plan does not change from run to run."""
    step = 1 << max(0, size.bit_length() - 4)
    return max(1, size // step * step)


def parse_threads(threads: int | None) -> int:
    if threads is None:
        return min([available_cores(), *(limit.most_threads() for limit in resources.address_space_limits())])
    if isinstance(threads, bool) or not isinstance(threads, numbers.Integral) or not 1 <= threads <= 1024:
        raise UsageError(f"threads must be a whole number from 1 to 1024, not {threads!r}")
    return int(threads)


@dataclass(frozen=True)
class Budget:
    """The memory that a job may use: `total` is what the user sees, and `room` what our arrays may take."""

    given: int | None = None
    """The limit in bytes, or None for half of what is available."""
    reserved: int = 0
    """What is spoken for before the job starts."""
    threads: int | None = None
    """How many the job runs, if not the default. Under `ulimit -v`, they leave less for the default budget."""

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
        return _default_total(int(time.monotonic()), self.threads, self.reserved) if self.given is None else self.given

    @property
    def room(self) -> float:
        """The bytes that are left for arrays, after what is reserved and some slack."""
        return (self.total - self.reserved) * (1 - _SLACK)

    def less(self, size: int) -> "Budget":
        return Budget(self.total, self.reserved + size) if size else self

    def peak(self, size: float) -> int:
        """The total that a job needing `size` bytes takes."""
        return int(size / (1 - _SLACK)) + self.reserved + 1

    def refusal(self, what: str, size: float, remedy: str = "") -> BudgetError:
        """Return the error that says that `what` needs `size` bytes of room, and names a total that would do."""
        if any(limit.room(1) < size for limit in resources.address_space_limits()):
            remedy += "; the limit that `ulimit -v` or `-d` sets may have to be raised too"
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


class NotLoadedError(BudgetError):
    """A model or an overlay does not fit. The budget that this names is enough to load it, not for the whole job."""


@dataclass
class _Allowance:
    budget: Budget
    spent: int = 0


_current: ContextVar[_Allowance | None] = ContextVar("allowance", default=None)


@contextlib.contextmanager
def loading_within(budget: Budget) -> Iterator[None]:
    """Hold what is loaded inside the block to `budget`. Within another such block, the outer one stays in force."""
    token = _current.set(_current.get() or _Allowance(budget))
    try:
        yield
    finally:
        _current.reset(token)


def check_loading(budget: Budget, what: str, size: int) -> None:
    """Like `Budget.check`, but raise `NotLoadedError`, on which the caller can price the whole job."""
    if size > budget.room:
        raise NotLoadedError(str(budget.refusal(what, size, " for that, and work on it needs more")))


def admit(what: str, size: int) -> None:
    """Refuse to load `size` bytes if they do not fit beside what `spend` has noted inside `loading_within`.

    Outside such a block, the budget is the default one.
    """
    allowance = _current.get() or _Allowance(Budget())
    check_loading(allowance.budget, what, allowance.spent + size)


def spend(size: int) -> None:
    """Note that `size` bytes stay allocated."""
    if allowance := _current.get():
        allowance.spent += size
