"""The float64 variances that every contender is judged against. Shares no code with streampca."""

import numpy as np

LARGEST_DENSE = 4096
BLOCK = 2048
KRYLOV_WIDTH = 32
KRYLOV_ROWS = 128
RESIDUAL = 1e-6
"""Relative to each variance, whose own error goes as the square of this."""


def variances(matrix: np.ndarray, k: int) -> np.ndarray:
    """Descending: the first k, or all of them if one side of the matrix is short, in itself or beside k."""
    n, d = matrix.shape
    if min(n, d) > max(LARGEST_DENSE, 16 * k):
        return _block_krylov(matrix, k) / (n - 1)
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


def _block_krylov(matrix: np.ndarray, k: int) -> np.ndarray:
    """The top k eigenvalues of the scatter matrix, of which none may repeat more than `KRYLOV_WIDTH` times."""
    mean = matrix.mean(0, dtype=np.float64)
    basis, projected = np.empty((0, len(mean))), np.empty((0, 0))
    fresh = np.random.default_rng(0).standard_normal((KRYLOV_WIDTH, len(mean)))
    while len(basis) < min(matrix.shape):
        newest = np.linalg.qr((fresh - fresh @ basis.T @ basis).T)[0].T
        basis = np.vstack([basis, newest])
        blocks = (matrix[start : start + KRYLOV_ROWS] - mean for start in range(0, len(matrix), KRYLOV_ROWS))
        image = sum(newest @ block.T @ block for block in blocks)
        overlaps = image @ basis.T
        projected = np.vstack([np.pad(projected, ((0, 0), (0, KRYLOV_WIDTH))), overlaps])  # the lower triangle
        values, vectors = np.linalg.eigh(projected)
        fresh = image - overlaps @ basis
        # Only the newest block's image leaves the basis, so it holds the whole of every residual.
        residuals = np.linalg.norm(vectors[-KRYLOV_WIDTH:, -k:].T @ fresh, axis=1)
        if len(values) >= k and np.all(residuals <= RESIDUAL * values[-k:]):
            return values[::-1][:k]
    raise RuntimeError("block Krylov did not converge")
