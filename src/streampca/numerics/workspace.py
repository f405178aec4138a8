"""What a kernel computes with: buffers that are reused, and threads that share one block."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from streampca.numerics.arrays import Floats, even_spans, slowest_first
from streampca.system.memory import anonymous_map

Item = TypeVar("Item")
Result = TypeVar("Result")

Buffers = dict[str, NDArray[np.uint8]]
"""One thread's memory, by name."""

_MAPPED_BYTES = 1 << 20
_LEAST_SHARE = 1 << 18  # values; a sweep over fewer takes less time than waking a thread


def _fresh_bytes(size: int) -> NDArray[np.uint8]:
    if size < _MAPPED_BYTES:
        return np.empty(size, np.uint8)
    return np.frombuffer(anonymous_map(size), np.uint8)


class Workspace:
    """One thread's buffers, and the pool of threads that help it with one block, if there is one."""

    def __init__(self, pool: Executor | None = None, threads: int = 1, buffers: Buffers | None = None) -> None:
        self.threads = threads
        self._pool = pool
        self._buffers = {} if buffers is None else buffers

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

    def submit(self, function: Callable[[], Result]) -> Future[Result]:
        """Start `function` on one of the pool's threads."""
        assert self._pool is not None
        return self._pool.submit(np.errstate(all="ignore")(function))

    def shares(self, length: int, most: int) -> list[slice]:
        """Spans of at most `most` that keep every thread equally busy."""
        return even_spans(length, most, self.threads)

    def cuts(self, values: NDArray[Any]) -> list[tuple[slice, ...]]:
        """Indices that cut `values` along its slowest axis, one for each thread that it has enough work for."""
        axis = next((axis for axis in slowest_first(values) if values.shape[axis] > 1), 0)
        count = max(1, min(self.threads, values.size // _LEAST_SHARE))
        whole, length = [slice(0, size) for size in values.shape], values.shape[axis]
        return [(*whole[:axis], part, *whole[axis + 1 :]) for part in even_spans(length, max(1, length), count)]

    def matmul(self, left: Floats, right: Floats, out: Floats) -> Floats:
        if self.threads == 1:
            return np.matmul(left, right, out=out)
        self.each(lambda rows: np.matmul(left[rows], right, out=out[rows]), self.shares(len(left), max(1, len(left))))
        return out
