"""`ulimit -v` and `ulimit -d`, which limit what a process maps. That is far more than what it touches."""

import math
import sys
from dataclasses import dataclass

_BLAS_BUFFER = 32 << 20  # OpenBLAS maps one for each thread that calls it, and gives up on the process if it cannot
_ARENA = 64 << 20  # glibc's malloc reserves one for each thread
_USUAL_STACK = 8 << 20
_LIBRARIES = 120 << 20  # what is imported only when it is needed: SciPy, h5py, the codecs


@dataclass(frozen=True)
class Limit:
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


def limits() -> list[Limit]:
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
    return [Limit(int(spare), each) for spare, each in both if spare < math.inf]
