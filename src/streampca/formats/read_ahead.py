"""Opening many files on several threads, where each open waits for a server.

Parsing a header holds the GIL, so on a local disk threads would only slow it. They start once the first files have
shown that most of the time is spent waiting. No result, and no error, depends on whether they do.
"""

import collections
import contextlib
import functools
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from typing import TypeVar

from streampca.budget import parse_threads

Result = TypeVar("Result")

_SLOW_CALLS = 3  # in a row, since one may have met an import or a busy core
_LEAST_WAIT = 2e-4  # seconds; about what handing a call to a thread costs
_threads: ContextVar[int | None] = ContextVar("opening threads", default=None)


@contextlib.contextmanager
def opening_on(threads: int | None) -> Iterator[None]:
    """Let files be opened on up to `threads` inside the block, where outside it they are opened on one.

    None leaves the limit of an outer block in force, or else means one for each core.
    """
    token = _threads.set((threads is None and _threads.get()) or parse_threads(threads))
    try:
        yield
    finally:
        _threads.reset(token)


@contextlib.contextmanager
def read_ahead(
    read: Callable[[str], Result], paths: Sequence[str]
) -> Iterator[Iterator[tuple[str, Callable[[], Result]]]]:
    """Give each path in order, with a function that returns `read(path)` or raises its error."""
    threads, slow_calls = _threads.get() or 1, 0

    def timed(path: str) -> Result:
        nonlocal slow_calls
        start, busy = time.perf_counter(), time.thread_time()
        result = read(path)
        busy = time.thread_time() - busy
        slow_calls = slow_calls + 1 if time.perf_counter() - start - busy > max(_LEAST_WAIT, busy / 2) else 0
        return result

    def alone(path: str) -> Result:
        _threads.set(1)  # all the threads are taken
        return read(path)

    def results(stack: contextlib.ExitStack) -> Iterator[tuple[str, Callable[[], Result]]]:
        left = collections.deque(paths)
        while left and (threads == 1 or slow_calls < _SLOW_CALLS):
            yield left[0], functools.partial(timed, left.popleft())
        if not left:
            return
        pool = ThreadPoolExecutor(threads, "streampca")
        stack.callback(pool.shutdown, cancel_futures=True)
        started: collections.deque[tuple[str, Future[Result]]] = collections.deque()
        while left or started:
            while left and len(started) < 4 * threads:
                started.append((left[0], pool.submit(copy_context().run, alone, left.popleft())))
            path, future = started.popleft()
            yield path, future.result

    with contextlib.ExitStack() as stack:
        yield results(stack)
