"""The largest eigenpairs of a symmetric matrix in memory, by whichever method is fastest in the room there is."""

import contextlib
import math
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Literal, TypeVar

import numpy as np

from streampca import costs
from streampca.errors import AccuracyError
from streampca.numerics.arrays import Floats, spans
from streampca.numerics.lanczos import (
    CrowdedError,
    Eigen,
    TooSlowError,
    lanczos,
    narrow_width,
    usual_steps,
    wide_width,
)
from streampca.system.blas import inherited_limit

_Result = TypeVar("_Result")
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
    limit_blas = inherited_limit()

    def work() -> None:
        limit_blas()
        try:
            outcome.set_result(decompose(matrix))
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return outcome.result()


def spectrum_bytes(size: int) -> int:
    return 16 * size**2


@dataclass(frozen=True)
class Method:
    """One way to find the largest eigenpairs."""

    name: Literal["all", "subset", "lanczos"]
    seconds: float
    bytes: int
    """Besides the matrix."""
    width: int = 0
    """Of Lanczos's block."""


def _methods(size: int, count: int) -> list[Method]:
    """Each method that applies, the fastest first."""
    subset = costs.IMPORT_SCIPY + costs.TRIDIAGONALIZE * size**3 + costs.BACK_TRANSFORM * size**2 * count
    methods = [Method("subset", subset, 8 * size * (size + 2 * count) + _SCIPY_BYTES)]
    if size < 32_767:  # beyond, LAPACK's workspace overflows 32 bits
        methods.append(Method("all", costs.EIGENVECTORS * size**3, 40 * size**2))
    for width in sorted({max(16, narrow_width(count) + 1), wide_width(count) + 1}):  # no row is needed for rounding
        if size >= 2 * (rows := _basis_rows(count, width)):
            steps = 1.5 * usual_steps(count, width, rows)  # for the finer tolerance
            seconds = steps * _step_seconds(size, width, rows) + steps * width / rows * 2 * costs.EIGENVECTORS * rows**3
            methods.append(Method("lanczos", seconds, 8 * (rows + 4 * width + count) * size + 56 * rows**2, width))
    return sorted(methods, key=lambda method: method.seconds)


def _basis_rows(count: int, width: int) -> int:
    """Fewer than for passes over data, since steps are cheap here beside a look at a large basis."""
    return 6 * width if width >= wide_width(count) else max(2 * count, wide_width(count)) + 6 * width


def _step_seconds(size: int, width: int, rows: int) -> float:
    return costs.START_KRYLOV_STEP + size * (size + 3 * rows) * (costs.PREPARE + 2 * width * costs.FLOP64)


def eigen_cost(size: int, count: int, room: float) -> tuple[float, int]:
    """Seconds and bytes of `largest` in `room`; of the leanest method if none fits."""
    fitting = _fitting_methods(size, count, room)
    # Lanczos may give up, and the methods after it then run, up to a direct one.
    tried = next((number for number, method in enumerate(fitting) if method.name != "lanczos"), len(fitting))
    return fitting[0].seconds, max(method.bytes for method in fitting[: tried + 1])


def _fitting_methods(size: int, count: int, room: float) -> list[Method]:
    """Those that fit in `room`, and in any case the leanest that copes with repeated eigenvalues."""
    methods = _methods(size, count)
    sure = min((each for each in methods if not 0 < each.width < wide_width(count)), key=lambda each: each.bytes)
    return [method for method in methods if method.bytes <= max(room, sure.bytes)]


def quotient_errors(found: Eigen, residuals: Floats) -> Floats:
    """How far the exact Rayleigh quotients of vectors with these residuals are from the eigenvalues (Kato, Temple)."""
    steps = -np.diff(found.values, prepend=math.inf, append=found.following)
    moves = np.pad(residuals, 1, mode="edge")  # the neighbours are off too
    gaps = np.minimum(steps[:-1] - moves[:-2], steps[1:] - moves[2:]) - residuals
    errors: Floats = residuals * np.divide(residuals, gaps, out=np.ones_like(gaps), where=gaps > residuals)
    return errors


def largest(symmetric: Symmetric, count: int, room: float) -> Eigen:
    """The `count` largest eigenpairs, by the fastest method that fits in `room` bytes."""
    size = len(symmetric.matrix)
    methods = _fitting_methods(size, count, room)
    for position, method in enumerate(methods):
        if method.name == "all":
            values, vectors = _interruptible(np.linalg.eigh, symmetric.dense())
        elif method.name == "subset":
            import scipy.linalg

            wanted = (max(0, size - count - 1), size - 1)
            values, vectors = scipy.linalg.eigh(
                symmetric.dense(copy=True).T, subset_by_index=wanted, driver="evr", overwrite_a=True, check_finite=False
            )
        else:
            direct = min((each.seconds for each in methods[position:] if each.name != "lanczos"), default=math.inf)
            if found := _by_lanczos(symmetric, count, method.width, direct):
                return found
            continue
        values = np.append(np.maximum(values[::-1], 0), 0)
        return Eigen(values[:count], vectors.T[::-1][:count].copy(), np.zeros(count), float(values[count]))
    raise AccuracyError("the eigensolver did not converge: give it more memory, so that a direct method fits")


def _by_lanczos(symmetric: Symmetric, count: int, width: int, direct_seconds: float) -> Eigen | None:
    """None if the block is too narrow for the spectrum, or a direct method will be faster."""
    size, rows = len(symmetric.matrix), _basis_rows(count, width)
    start, step = np.random.default_rng(0).standard_normal((width, size)), _step_seconds(size, width, rows)
    with contextlib.suppress(CrowdedError, TooSlowError):
        worth = direct_seconds / step
        return lanczos(
            symmetric.apply, start, count, rows=rows, steps=5000, step_seconds=step, worth=worth, tolerance=1e-9
        )
    return None
