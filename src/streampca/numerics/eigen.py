"""The largest eigenpairs of a symmetric matrix in memory, by whichever method is fastest in the room there is."""

import contextlib
import math
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from streampca import costs
from streampca.errors import AccuracyError
from streampca.numerics.arrays import Floats, spans
from streampca.numerics.lanczos import Eigen, TooSlowError, block_width, lanczos

_Result = TypeVar("_Result")
_BLOCKS = 6
_SCIPY_BYTES = 30 << 20


@dataclass(frozen=True)
class Symmetric:
    """S·(matrix + rowᵀrow)·S for a diagonal S, without a second matrix unless a method needs one."""

    matrix: Floats
    scale: Floats | None = None
    row: Floats | None = None

    def apply(self, rows: Floats) -> tuple[Floats, float]:
        rows = rows if self.scale is None else rows * self.scale
        image = rows @ self.matrix
        if self.row is not None:
            image += np.outer(rows @ self.row, self.row)
        return (image if self.scale is None else image * self.scale), 0.0

    def dense(self, *, copy: bool = False) -> Floats:
        if self.scale is None and self.row is None and not copy:
            return self.matrix
        dense = self.matrix.copy()
        for rows in spans(len(dense), 256):
            if self.row is not None:
                dense[rows] += np.outer(self.row[rows], self.row)
            if self.scale is not None:
                dense[rows] *= self.scale
                dense[rows] *= self.scale[rows, None]
        return dense

    def spectrum(self) -> Floats:
        values: Floats = np.maximum(_interruptible(np.linalg.eigvalsh, self.dense())[::-1], 0)
        return values


def _interruptible(decompose: Callable[[Floats], _Result], matrix: Floats) -> _Result:
    """Python handles no signal during a call to LAPACK, so a long one runs in a thread that can be left behind."""
    if min(matrix.shape) < 1500:
        return decompose(matrix)
    outcome: Future[_Result] = Future()

    def work() -> None:
        try:
            outcome.set_result(decompose(matrix))
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return outcome.result()


def spectrum_bytes(size: int) -> int:
    return 16 * size**2


def _methods(size: int, count: int) -> list[tuple[str, float, int]]:
    """Each method that applies, with rough seconds on one core and bytes beyond the matrix; the fastest first."""
    subset = costs.IMPORT_SCIPY + costs.TRIDIAGONALIZE * size**3 + costs.BACK_TRANSFORM * size**2 * count
    methods = [("subset", subset, 8 * size * (size + 2 * count) + _SCIPY_BYTES)]
    if size < 32_767:  # beyond, LAPACK's workspace overflows 32 bits
        methods.append(("all", costs.EIGENVECTORS * size**3, 40 * size**2))
    width = block_width(count)
    if size >= _BLOCKS * width:
        memory = 8 * width * ((_BLOCKS + 5) * size + 7 * _BLOCKS**2 * width)
        methods.append(("lanczos", 16 * _step_seconds(size, width), memory))
    return sorted(methods, key=lambda method: method[1])


def _step_seconds(size: int, width: int) -> float:
    products = 5 * costs.FLOP64 * size * width * (size + 6 * _BLOCKS * width)
    return costs.START_KRYLOV_STEP + products + costs.EIGENVECTORS * (_BLOCKS * width) ** 3


def eigen_cost(size: int, count: int, room: float) -> tuple[float, int]:
    """Seconds and bytes of `largest` in `room`; of the leanest method if none fits."""
    methods = _methods(size, count)
    fitting = [method for method in methods if method[2] <= room]
    if not fitting:
        return min(methods, key=lambda method: method[2])[1:]
    return fitting[0][1], max(method[2] for method in fitting[: 2 if fitting[0][0] == "lanczos" else 1])


def quotient_errors(found: Eigen, residuals: Floats) -> Floats:
    """How far the exact Rayleigh quotients of vectors with these residuals are from the eigenvalues (Kato, Temple)."""
    steps = -np.diff(found.values, prepend=math.inf, append=found.following)
    moves = np.pad(residuals, 1, mode="edge")  # the neighbours are off too
    gaps = np.minimum(steps[:-1] - moves[:-2], steps[1:] - moves[2:]) - residuals
    errors: Floats = residuals * np.divide(residuals, gaps, out=np.ones_like(gaps), where=gaps > residuals)
    return errors


def largest(symmetric: Symmetric, count: int, room: float) -> Eigen:
    size = len(symmetric.matrix)
    methods = _methods(size, count)
    methods = [method for method in methods if method[2] <= room] or [min(methods, key=lambda method: method[2])]
    for position, (name, _, _) in enumerate(methods):
        if name == "all":
            values, vectors = _interruptible(np.linalg.eigh, symmetric.dense())
        elif name == "subset":
            import scipy.linalg

            wanted = (max(0, size - count - 1), size - 1)
            values, vectors = scipy.linalg.eigh(
                symmetric.dense(copy=True).T, subset_by_index=wanted, driver="evr", overwrite_a=True, check_finite=False
            )
        else:
            width = block_width(count)
            worth = methods[position + 1][1] / _step_seconds(size, width) if methods[position + 1 :] else math.inf
            start = np.random.default_rng(0).standard_normal((width, size))
            with contextlib.suppress(TooSlowError):
                found = lanczos(symmetric.apply, start, count, blocks=_BLOCKS, steps=5000, worth=worth, tolerance=1e-9)
                if found.converged:
                    return found
            continue
        values = np.append(np.maximum(values[::-1], 0), 0)
        return Eigen(values[:count], vectors.T[::-1][:count].copy(), np.zeros(count), float(values[count]))
    raise AccuracyError("the eigensolver did not converge: give it more memory, so that a direct method fits")
