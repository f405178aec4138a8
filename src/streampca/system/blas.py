"""The number of threads that BLAS uses, which is one setting for the whole process."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

_lock = threading.Lock()
_wishes: list[int] = []
_original: list[int] = []


@functools.cache
def _libraries() -> list[Any]:
    import threadpoolctl

    return list(threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers)


def threads_for(multiplications: float) -> contextlib.AbstractContextManager[None]:
    """One thread for small work: more would gain nothing, and on a busy machine they wait on each other for long."""
    return blas_threads(1) if multiplications < 2e8 else contextlib.nullcontext()


@contextlib.contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Overlapping uses, in any order and from any thread, get the smallest count; the last one restores the setting."""

    def settle() -> None:
        for library, original in zip(_libraries(), _original, strict=True):
            library.set_num_threads(min(_wishes, default=original))

    with _lock:
        if not _wishes:
            _original[:] = [library.get_num_threads() for library in _libraries()]
        _wishes.append(count)
        settle()
    try:
        yield
    finally:
        with _lock:
            _wishes.remove(count)
            settle()
