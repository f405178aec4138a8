"""The float64 variances that every contender is judged against. Shares no code with streampca."""

import numpy as np

from benchmarks.data.synthetic import RANK
from benchmarks.subspace import subspace_iteration

LARGEST_DENSE = 4096
LEADING = 50
BLOCK = 2048


def variances(matrix: np.ndarray) -> np.ndarray:
    """Descending: all of them if one side of the matrix is short, else the first `LEADING`."""
    n, d = matrix.shape
    if min(n, d) > LARGEST_DENSE:
        # A block wider than the signal converges in a few passes, and a variance's error goes as residual squared.
        return subspace_iteration(matrix, LEADING, width=RANK + 8, rows=512, dtype=np.float64, residual=1e-5)[0]
    return spectrum(scatter(matrix) if d <= n else _gram(matrix), n)


def spectrum(products: np.ndarray, n: int) -> np.ndarray:
    return np.linalg.eigvalsh(products)[::-1] / (n - 1)


def scatter(matrix: np.ndarray) -> np.ndarray:
    """The centred cross-products (d, d), by the two-pass method."""
    mean = matrix.mean(0, dtype=np.float64)
    blocks = (matrix[start : start + BLOCK] - mean for start in range(0, len(matrix), BLOCK))
    return sum(block.T @ block for block in blocks)


def _gram(matrix: np.ndarray) -> np.ndarray:
    columns = (matrix[:, start : start + BLOCK] for start in range(0, matrix.shape[1], BLOCK))
    blocks = (block - block.mean(0, dtype=np.float64) for block in columns)
    return sum(block @ block.T for block in blocks)
