"""What a kernel computes with: buffers that are reused, and threads that share one block."""

import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from streampca.system.memory import anonymous_map

Floats = NDArray[Any]
"""float64, unless a kernel is working in float32."""

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAPPED_BYTES = 1 << 20


def spans(length: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def even_spans(length: int, most: int, multiple: int = 1) -> list[slice]:
    """Nearly equal spans of at most `most`, whose count is a multiple of `multiple` where the length allows."""
    count = math.ceil(length / most / multiple) * multiple
    return spans(length, math.ceil(length / count)) if length else []


def order_of(matrix: NDArray[Any]) -> Literal["C", "F"]:
    return "F" if abs(matrix.strides[0]) < abs(matrix.strides[-1]) else "C"


def slowest_first(values: NDArray[Any]) -> list[int]:
    """The axes as they lie in memory."""
    return sorted(range(values.ndim), key=lambda axis: (values.shape[axis] > 1, -abs(values.strides[axis])))


def interruptible(decompose: Callable[[Floats], Result], matrix: Floats) -> Result:
    """Python handles no signal during a call to LAPACK, so a long one runs in a thread that can be left behind."""
    if min(matrix.shape) < 1500:
        return decompose(matrix)
    outcome: Future[Result] = Future()

    def work() -> None:
        try:
            outcome.set_result(decompose(matrix))
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return outcome.result()


def _fresh_bytes(size: int) -> NDArray[np.uint8]:
    if size < _MAPPED_BYTES:
        return np.empty(size, np.uint8)
    return np.frombuffer(anonymous_map(size), np.uint8)


class Workspace:
    """One thread's buffers, and the pool of threads that help it with one block, if there is one."""

    def __init__(self, pool: Executor | None = None, threads: int = 1) -> None:
        self.threads = threads
        self._pool = pool
        self._buffers: dict[str, NDArray[np.uint8]] = {}

    def bytes(self, name: str, size: int) -> NDArray[np.uint8]:
        """Memory that stays valid until the same name is asked for again."""
        if name not in self._buffers or len(self._buffers[name]) < size:
            self._buffers.pop(name, None)
            self._buffers[name] = _fresh_bytes(size)
        return self._buffers[name]

    def buffer(self, name: str, shape: tuple[int, ...], dtype: DTypeLike, order: Literal["C", "F"] = "C") -> Floats:
        return np.ndarray(shape, dtype, self.bytes(name, math.prod(shape) * np.dtype(dtype).itemsize), order=order)

    def like(self, name: str, values: NDArray[Any]) -> Floats:
        """A float64 buffer whose axes lie in memory in the same order as those of `values`."""
        order = slowest_first(values)
        return self.buffer(name, values.transpose(order).shape, np.float64).transpose(*np.argsort(order))

    def each(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """`function` of each item, in order, computed on all the threads."""
        if self._pool is None or len(items) == 1:
            return [function(item) for item in items]
        return list(self._pool.map(np.errstate(all="ignore")(function), items))

    def shares(self, length: int, most: int) -> list[slice]:
        """Spans of at most `most` that keep every thread equally busy."""
        return even_spans(length, most, self.threads)

    def matmul(self, left: Floats, right: Floats, out: Floats) -> Floats:
        self.each(lambda rows: np.matmul(left[rows], right, out=out[rows]), self.shares(len(left), max(1, len(left))))
        return out
