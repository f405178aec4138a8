"""The number of threads that BLAS uses, which is one setting for the whole process."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

_lock = threading.Lock()
_requested: list[int] = []
"""The count that each open `blas_threads` block has asked for."""
_original: list[int] = []
"""Each library's count before the first of those blocks."""


@functools.cache
def _libraries() -> list[Any]:
    import threadpoolctl

    return list(threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers)


def threads_for(multiplications: float) -> contextlib.AbstractContextManager[None]:
    """Limit BLAS to one thread if the work is small.

    More would gain nothing, and on a busy machine they wait on each other for long.
    """
    return blas_threads(1) if multiplications < 2e8 else contextlib.nullcontext()


@contextlib.contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Run BLAS on `count` threads inside the block.

    Blocks that overlap, in any order and from any thread, get the smallest count. The last to end restores the setting.
    """

    def apply_smallest() -> None:
        for library, original in zip(_libraries(), _original, strict=True):
            library.set_num_threads(min(_requested, default=original))

    with _lock:
        if not _requested:
            _original[:] = [library.get_num_threads() for library in _libraries()]
        _requested.append(count)
        apply_smallest()
    try:
        yield
    finally:
        with _lock:
            _requested.remove(count)
            apply_smallest()
