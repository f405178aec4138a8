"""Subspace iteration in plain NumPy, as a streaming peer would write it."""

from typing import Any

import numpy as np

MAX_PASSES = 50


def subspace_iteration(
    matrix: Any, k: int, *, width: int, rows: int, dtype: type, residual: float
) -> tuple[np.ndarray, np.ndarray, int]:
    """Variances (k,), components (d, k) and passes taken, once every ‖Cv − λv‖ ≤ residual·λ.

    `matrix` is (n, d) and is read `rows` at a time. Products are in `dtype`, sums in float64.
    """
    n, d = matrix.shape
    anchor = matrix[:rows].mean(0, dtype=np.float64).astype(dtype)
    offset = np.zeros(d)
    buffer = np.empty((rows, d), dtype)
    basis = np.linalg.qr(np.random.default_rng(0).standard_normal((d, min(width, d))))[0]
    for passes in range(1, MAX_PASSES + 1):
        factor = basis.astype(dtype)
        image = np.zeros(basis.shape)
        for start in range(0, n, rows):
            block = np.subtract(matrix[start : start + rows], anchor, out=buffer[: min(rows, n - start)])
            image += block.T @ (block @ factor)
            if passes == 1:
                offset += block.sum(0, dtype=np.float64) / n
        image = (image - n * np.outer(offset, offset @ basis)) / (n - 1)
        values, rotation = np.linalg.eigh(basis.T @ image)
        values, rotation = values[::-1], rotation[:, ::-1]
        image, components = image @ rotation, basis @ rotation[:, :k]
        if np.all(np.linalg.norm(image[:, :k] - components * values[:k], axis=0) <= residual * values[:k]):
            return values[:k], components, passes
        basis = np.linalg.qr(image)[0]
    raise RuntimeError(f"subspace iteration did not converge in {MAX_PASSES} passes")
