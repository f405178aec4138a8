"""The largest eigenpairs of a positive semidefinite operator: block Lanczos with thick restarts."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from streampca.numerics.arrays import Floats
from streampca.numerics.basis import complete, mix_in_place, orthonormalize, remove
from streampca.numerics.rounding import ROUNDOFF

Operator = Callable[[Floats], tuple[Floats, float]]
"""Rows Q to the rows of Q·A, and the relative rounding error of those (0 in float64)."""


@dataclass(frozen=True)
class Eigen:
    values: Floats
    """Falling."""
    vectors: Floats
    """One a row."""
    errors: Floats
    following: float = math.inf
    """The next value after these, or more."""
    converged: bool = True


def block_width(count: int) -> int:
    """Wider than k, so that a cluster at the k-th value still converges; one short of a width that suits BLAS."""
    return (count + max(10, count // 4) + 8) // 8 * 8 - 1


class TooSlowError(ArithmeticError):
    """The spectrum is so flat that a direct method will be faster."""


def lanczos(
    apply: Operator, start: Floats, count: int, *, blocks: int, steps: int, worth: float, tolerance: float = 8e-6
) -> Eigen:
    """Iterate from the rows `start`, holding at most `blocks` blocks, until `count` pairs meet the promise.

    The result is marked unconverged, and has a whole block of vectors to start again from, when `steps` run out or
    the operator's rounding is in the way. The operator's size must be at least three blocks, and so must `blocks`.
    `worth` is how many steps another method would cost: it gives up once it expects to need more.
    """
    width, size = start.shape
    most = min(blocks, size // width) * width
    basis, projected = np.empty((most, size)), np.zeros((most, most))
    basis[:width] = start
    del start
    orthonormalize(basis[:width])
    used, blurs = width, np.zeros(most)  # how far rounding has moved each basis row's image
    for step in range(steps):
        newest = slice(used - width, used)
        image, rounding = apply(basis[newest])
        projected[newest, :used] = remove(image, basis[:used])
        following = basis[used : used + width]
        following[...] = image
        complete(following, basis[:used])
        coupling = image @ following.T
        del image
        projected[newest, used : used + width] = coupling

        square = projected[:used, :used]
        values, mixing = np.linalg.eigh((square + square.T) / 2)
        values, mixing = values[::-1], np.ascontiguousarray(mixing.T[::-1])
        top, kept = np.maximum(values[:count], 0), mixing[:count]
        unit = float(top[0]) or 1.0  # keeps squares of very large or small variances in range
        residuals = np.linalg.norm(kept[:, newest] @ coupling / unit, axis=1)
        blur = drift = np.zeros(count)
        if rounding:
            # The recurrence cannot see the operator's own error: add its size, and the asymmetry that it leaves.
            blurs[newest] = rounding * unit * np.linalg.norm(projected[newest] / unit, axis=1)
            blur = 3 * np.sqrt(kept**2 @ np.square(blurs[:used] / unit))
            skew = kept @ (square - square.T) @ mixing[:width].T / unit
            drift = 5 * ROUNDOFF * top / unit + 3 * np.sqrt(np.square(skew).mean(axis=1))
        # The block's last value has not converged: it may still rise by its residual, and close what seems a gap.
        last = float(values[width - 1] / unit + np.linalg.norm(mixing[width - 1, newest] @ coupling / unit))
        errors, met = _judge(top / unit, last, residuals + blur, drift, tolerance)
        if met.all():
            rise = unit * float(np.linalg.norm(mixing[count, newest] @ coupling / unit))
            return Eigen(top, kept @ basis[:used], errors * unit, float(values[count]) + rise)
        hopeless = (blur > 5 * tolerance * top / unit) | (~met & (residuals < 0.1 * blur))
        if hopeless.any() or step == steps - 1:
            break
        if step > 2 * worth or (step in (1, 2) and _steps_left(top, values[width - 1], residuals, tolerance) > worth):
            raise TooSlowError

        if used + 2 * width > most:
            keep = max(width, (most - 2 * width) * 2 // 3)
            square, coupling = mixing[:keep] @ square @ mixing[:keep].T, mixing[:keep, newest] @ coupling
            mix_in_place(mixing[:keep], basis[:used])
            basis[keep : keep + width] = following
            blurs[:keep] = unit * np.sqrt(mixing[:keep] ** 2 @ np.square(blurs[:used] / unit))
            projected[...] = 0
            projected[:keep, :keep], projected[:keep, keep : keep + width] = square, coupling
            used = keep
        used += width
    return Eigen(values[:width], mixing[:width] @ basis[:used], np.full(width, np.inf), converged=False)


def _steps_left(values: Floats, last: float, residuals: Floats, tolerance: float) -> float:
    """By Chebyshev's rate for the gap to the block's last value. Early on, this is close to what is seen."""
    if last <= 1e-13 * values[0]:
        return 0
    digits = np.log(max(1.0, float((residuals * (values[0] / values)).max()) / tolerance))
    return 0.8 * float(digits / np.arccosh(1 + 2 * max(1e-12, values[-1] / last - 1)))


def _judge(values: Floats, last: float, residuals: Floats, drift: Floats, tolerance: float) -> tuple[Floats, Floats]:
    """Each value's error, and whether the pair is good enough. In units of the largest value."""
    gaps = values - max(last, 0)
    # A small residual alone says little inside a tight cluster: the error is r²/gap only where there is a gap.
    errors = np.minimum(residuals, np.divide(residuals**2, gaps, out=residuals.copy(), where=gaps > 0))
    tiny = residuals <= min(1e-8, tolerance) * values + 5e-14
    apart = (residuals <= tolerance * values) & (residuals**2 <= 1e-7 * values * gaps)
    return errors + drift, (tiny | apart) & (drift <= 8e-7 * values)
