"""How far float32 products have moved a matrix's eigenpairs, measured with random probes.

Beside each product T = YᵀY, a pass takes Yᵀ(YZ) for a few fixed random vectors Z. That is rounded independently, so it
differs from TZ by EZ for the rounding error E, plus noise of the same size. These differences add up as the errors do.
E is symmetric, so ZᵀEv estimates ‖Ev‖ for any v, which bounds an eigenvector's residual and its eigenvalue's error.
"""

import functools
import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from streampca.numerics.arrays import Arrays, Floats, named
from streampca.numerics.rank import for_fraction
from streampca.numerics.workspace import Workspace

ROUNDOFF = 2.0**-24
PROBES = 8
_SAFETY = 4  # eight probes come out this much too low about once in 100,000
_FAINT = 2.0**-20
_SMALL_SHARE = 1 / 8
_PANEL = 256


def variance_tolerance(values: Floats) -> Floats:
    """How far the promise lets each of these falling eigenvalues be off. A residual may be ten times as large."""
    tolerance: Floats = 1e-6 * values + 1e-13 * values[0]
    return tolerance


@functools.lru_cache(maxsize=4)
def directions(size: int) -> Floats:
    """Entries of about ±1. Exactly ±1 would round just as the columns themselves do, and see no error."""
    uniform = np.random.RandomState(0).uniform(-0.5, 0.5, (size, PROBES))  # NumPy never changes this stream
    entries: Floats = uniform + np.copysign(0.75, uniform)
    return entries


def loud_and_faint(rows: Floats) -> list[Floats]:
    """Arrays that add up to `rows`, to be summed over separately: after a spike, float32 drops small terms outright.

    `rows` is a matrix, or a stack of matrices that are summed apart.
    """
    if rows.dtype != np.float32:
        return [rows]
    energies = np.einsum("...j,...j->...", rows, rows)
    if np.minimum.reduce(energies, None, initial=np.inf) >= _FAINT * np.add.reduce(energies, None):  # as is usual
        return [rows]
    total = np.add.reduce(energies, -1)
    is_faint = energies < _FAINT * total[..., None]
    if not (np.vecdot(energies, is_faint) > ROUNDOFF / 4 * total).any():
        return [rows]
    faint = rows * is_faint[..., None]
    return [faint, rows - faint]


def stack_shape(count: int, most: int) -> tuple[int, int]:
    """Cut `count` rows into equal parts of whole panels: how many parts, and their length, which is at most `most`.

    Together they are longer than `count` by less than one row a panel.
    """
    parts = -(-count // most)
    panels = -(-count // (parts * _PANEL))
    return parts, panels * -(-count // (parts * panels))


def _transposed_product(stack: Floats, along: Floats) -> Floats:
    """The sum of `rows.T @ along` over a stack. For one vector BLAS would take one long sum, which is far too noisy."""
    size, width, parts = stack.shape[2], along.shape[2], np.array(loud_and_faint(along))
    if width == 1:
        panel = stack.shape[1] // -(-stack.shape[1] // _PANEL)
        stack, parts = stack.reshape(-1, panel, size), parts.reshape(len(parts), -1, panel, 1)
    # The loud and the faint rows of a panel come one after the other, while it is in the cache.
    images = np.matmul(parts.transpose(1, 0, 3, 2), stack[:, None], order="C")
    total: Floats = np.add.reduce(images.reshape(-1, width, size), 0, np.float64).T
    return total


@dataclass
class Rounding:
    """The rounding error of one matrix of products."""

    scale: Floats
    """Multiplies the probes' entries, so that columns that will be standardised all count alike."""
    image: Floats
    """(size, PROBES): the error times the probes."""
    seen: Floats | None = None
    """During a pass: the products so far, times the probes."""
    count: int = 0
    """During a pass: how many products there have been."""

    @classmethod
    def empty(cls, scale: Floats) -> Self:
        return cls(scale, np.zeros((len(scale), PROBES)))

    @functools.cached_property
    def probes(self) -> Floats:
        return (directions(len(self.scale)) * self.scale[:, None]).astype(np.float32)

    @functools.cached_property
    def double_probes(self) -> Floats:
        return self.probes.astype(np.float64)

    def expected(self, stack: Floats, workspace: Workspace, *, in_turn: bool) -> tuple[Floats, float]:
        """Yᵀ(YZ) and the squared norm of YZ, for all the probes or for the one whose turn it is.

        Y is a stack of matrices, as `stack_shape` cuts it.
        """
        turn, rows = self.count % PROBES, stack.reshape(-1, stack.shape[2])
        probes = self.probes[:, turn : turn + 1].copy() if in_turn else self.probes
        along = workspace.matmul(rows, probes, np.empty((len(rows), probes.shape[1]), np.float32))
        stacked = along.reshape(*stack.shape[:2], -1)
        if workspace.threads == 1:
            return _transposed_product(stack, stacked), float(np.vdot(along, along))
        shares = workspace.shares(len(probes), len(probes))
        images = workspace.each(lambda columns: _transposed_product(stack[:, :, columns], stacked), shares)
        return np.concatenate(images), float(np.vdot(along, along))

    def add(self, stack: Floats, found: Floats, expected: Floats, workspace: Workspace) -> None:
        """Take in the error of the product of one `stack`, which gave `found` when multiplied by the probes.

        Among many like it, a product needs only one probe, whose finding then counts for all. The probes take turns.
        A product that is a large share of any one column's sums gets them all, since no other would show its error.
        """
        self.seen = found if self.seen is None else self.seen + found
        turn, self.count = self.count % PROBES, self.count + 1
        if expected.shape[1] == 1:
            if (np.vecdot(found, found) <= _SMALL_SHARE**2 * np.vecdot(self.seen, self.seen)).all():
                self.image[:, turn] += PROBES * (found[:, turn] - expected[:, 0])
                return
            expected = self.expected(stack, workspace, in_turn=False)[0]
        self.image += found - expected

    @property
    def is_well_under_way(self) -> bool:
        """Whether the next product is likely to be a small share of all."""
        return self.count * _SMALL_SHARE >= 1

    def merged(self, other: "Rounding") -> "Rounding":
        return Rounding(np.minimum(self.scale, other.scale), self.image + other.image)

    def to_arrays(self) -> Arrays:
        under_way = {} if self.seen is None else {"seen": self.seen, "count": self.count}
        return named({"scale": self.scale, "image": self.image, **under_way})

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(arrays["scale"], arrays["image"], arrays.get("seen"), int(arrays.get("count", 0)))

    def errors(self, values: Floats, vectors: Floats, diagonal: Floats, scale: Floats | None = None) -> Floats:
        """A bound on the error and the residual of each eigenpair of the matrix, with `scale` on both its sides."""
        scale = np.ones(len(diagonal)) if scale is None else scale
        unit = float(values[0]) or 1.0  # keeps the squares in range
        images, own_probes = vectors @ (self.image * scale[:, None] / unit), vectors @ directions(len(scale))
        # Probes that all but miss a vector would hide an error along it, so that part is also estimated on its own.
        along = np.einsum("kp,kp->k", images, own_probes) / (np.square(own_probes).sum(axis=1) + 1e-6)  # never 0
        sizes = np.maximum(np.sqrt(np.square(images).mean(axis=1)), np.abs(along))
        measured = _SAFETY * (scale / self.scale).max() * sizes * unit
        # The probes cannot see that the shifted values were rounded before they were multiplied.
        own = np.einsum("kj,kj,j->k", vectors, vectors, np.maximum(diagonal, 0) * scale * scale)
        errors: Floats = measured + ROUNDOFF * (values + np.sqrt(values) * np.sqrt(own))
        return errors


def float32_margin(sample: Floats, count: int | float, lines: int, leeway: float) -> float:
    """How many times the likely error fits into `leeway` times the tolerance, from a sample of the `lines` lines.

    `count` is k, or a fraction of the variance. Only time is lost if this is wrong: every solve checks the outcome.
    """
    sample = sample / (np.abs(sample).max() or 1)
    spectrum = np.linalg.eigvalsh(sample.T @ sample if len(sample) > sample.shape[1] else sample @ sample.T)[::-1]
    if isinstance(count, float):
        count = for_fraction(spectrum, float(spectrum.sum()), count) or len(spectrum) + 1
    if count > len(spectrum):
        return 0.0
    # As measured: an entry is off by about 10 roundoffs for a panel of 512 lines, and panels are independent.
    size, last = sample.shape[1], float(spectrum[count - 1])
    column, square = math.sqrt(spectrum @ spectrum / size), float(spectrum.sum()) / size
    measured = _SAFETY * 10 / math.sqrt(max(1, lines / 512)) * column
    allowed = leeway * variance_tolerance(spectrum)[count - 1] / ROUNDOFF - last - math.sqrt(max(last, 0) * square)
    return float(allowed / measured) if measured else 0.0
