"""The values: 200 components whose variances fall as 1/i, white noise and an offset."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.machine import CORES

RANK = 200
BLOCK_VALUES = 2**21


def fill(out: np.ndarray) -> None:
    """Fill an (n, d) array. Each block has its own seed, so the values do not depend on the number of cores."""
    d = out.shape[1]
    rank = min(RANK, d)
    directions = np.linalg.qr(np.random.default_rng(0).standard_normal((d, rank)))[0]
    # Variances of d/i over a noise of 1 give every feature the same ratio of signal to noise, whatever d is.
    loadings = (directions * np.sqrt(d / np.arange(1, rank + 1))).T.astype(np.float32)

    def rows(start: int, stop: int) -> np.ndarray:
        random = np.random.default_rng([1, start])
        block = random.standard_normal((stop - start, rank), np.float32) @ loadings
        block += random.standard_normal((stop - start, d), np.float32)
        return _as_recorded(block, out.dtype)

    fill_blocks(out, rows)


def fill_blocks(out: np.ndarray, rows: Callable[[int, int], np.ndarray]) -> None:
    """Set each block `out[start:stop]` of an (n, d) array to `rows(start, stop)`, on every core."""
    n, d = out.shape
    step = max(16, BLOCK_VALUES // d)

    def fill_block(start: int) -> None:
        out[start : start + step] = rows(start, min(start + step, n))

    with threadpool_limits(1), ThreadPoolExecutor(CORES) as pool:
        list(pool.map(fill_block, range(0, n, step)))


def _as_recorded(block: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if dtype.kind == "f":
        return block + 100
    gain, offset = (8, 20) if dtype.itemsize == 1 else (20, 1000)
    return np.rint(block * gain + offset).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)


def disc(height: int, width: int) -> np.ndarray:
    """A mask that keeps the ellipse inside a frame."""
    y, x = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
    return y**2 + x**2 <= 1
