"""The number of threads that BLAS uses.

In most libraries that is one setting for the whole process. In MKL, and in OpenBLAS built on OpenMP, each thread has
its own, and a new thread starts with every core.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from streampca.system.resources import available_cores


@dataclass
class _Limits:
    """The open `blas_threads` blocks that share one setting of some libraries."""

    libraries: list[Any]
    requested: list[int] = field(default_factory=list)
    original: list[int] = field(default_factory=list)
    """Each library's count before the first of the blocks."""

    def open(self, count: int) -> None:
        if not self.requested:
            self.original = [library.get_num_threads() for library in self.libraries]
        self.requested.append(count)
        self._apply_smallest()

    def close(self, count: int) -> None:
        self.requested.remove(count)
        self._apply_smallest()

    def _apply_smallest(self) -> None:
        for library, original in zip(self.libraries, self.original, strict=True):
            library.set_num_threads(min(self.requested, default=original))
            # From threadpoolctl 3.8, the thread that has set OpenBLAS's count shuts out all others until it lets go.
            if hasattr(library, "clear_controlling_thread"):
                library.clear_controlling_thread()


_lock = threading.Lock()
_local = threading.local()


@functools.cache
def _libraries() -> tuple[list[Any], list[Any]]:
    """Return the libraries that have one setting for the process, and those that have one for each thread."""
    import threadpoolctl

    libraries = threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers
    is_recent = tuple(map(int, threadpoolctl.__version__.split(".")[:2])) >= (3, 7)  # older ones set the process's

    def is_per_thread(library: Any) -> bool:
        is_on_openmp = library.internal_api == "openblas" and library.threading_layer == "openmp"
        return is_recent and (is_on_openmp or library.internal_api == "mkl")

    return [each for each in libraries if not is_per_thread(each)], list(filter(is_per_thread, libraries))


@functools.cache
def _process_limits() -> _Limits:
    return _Limits(_libraries()[0])


def _thread_limits() -> _Limits:
    limits: _Limits = vars(_local).get("limits") or vars(_local).setdefault("limits", _Limits(_libraries()[1]))
    return limits


def threads_for(multiplications: float) -> contextlib.AbstractContextManager[None]:
    """Limit BLAS to one thread if the work is small.

    More would gain nothing, and on a busy machine they wait on each other for long.
    """
    return blas_threads(1) if multiplications < 2e8 else contextlib.nullcontext()


@contextlib.contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Run BLAS on `count` threads inside the block, but on no more than there are cores, since they spin as they wait.

    Blocks that share a setting and overlap, in any order, get the smallest count. The last to end restores the setting.
    """
    count = min(count, available_cores())
    with _lock:
        both = _process_limits(), _thread_limits()
        for limits in both:
            limits.open(count)
    try:
        yield
    finally:
        with _lock:
            for limits in both:
                limits.close(count)


def inherited_limit() -> Callable[[], None]:
    """Return a function that a new thread calls first, to keep for life the limit that this thread has now."""
    count = min(_thread_limits().requested, default=None)
    return lambda: None if count is None else _thread_limits().open(count)
