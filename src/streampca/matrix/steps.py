"""The steps along time: filling gaps, regression, normalising and averaging. Time is axis 0 throughout.

Each stage needs a sum over a series. Where a block holds whole series, the sums are taken on the spot; where it does
not, a pass before has added them up with the same code.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streampca.matrix.options import dark_level
from streampca.model import Features, ReadOptions
from streampca.numerics.arrays import Floats
from streampca.numerics.moments import subtract
from streampca.numerics.workspace import Workspace

_ROUNDING = 1e-24  # what is left of a series that its mean or a regression explains, as a share of its squares
_CANCELLED = 1e-14  # what rounding leaves of a mean of zero, as a share of the terms that cancel


def regressors(kept: NDArray[np.bool_], order: int, confounds: Floats | None) -> Floats:
    """Return an orthonormal basis, (time, p), of the polynomial trends and the confounds to regress out.

    It is orthogonal to the mean, and 0 where time is not kept. A regressor that the others explain leaves a column of
    zeros.
    """
    columns = np.polynomial.legendre.legvander(np.linspace(-1, 1, len(kept)), order)[kept, 1:]
    if confounds is not None:
        columns = np.hstack([columns, confounds[kept]])
    present = ~np.isnan(columns)
    # fMRIPrep leaves the first row of each derivative empty: an empty cell is its column's mean.
    columns = columns - columns[present.argmax(axis=0), np.arange(columns.shape[1])]
    columns = np.where(present, columns - np.nansum(columns, axis=0) / np.maximum(present.sum(axis=0), 1), 0)
    sizes = np.abs(columns).max(axis=0)
    left, values, _ = np.linalg.svd(columns[:, sizes > 0] / sizes[sizes > 0], full_matrices=False)
    basis, rank = np.zeros((len(kept), len(sizes))), int((values > 1e-10 * values[:1].sum()).sum())
    basis[kept, :rank] = left[:, :rank]
    return basis


@dataclass(frozen=True, eq=False)
class Steps:
    """The steps along time of one run, as stages that each need some sums over a whole series.

    The stages are `anchor` (subtract the first value, so that large offsets cost no precision), `mean`, `trend`
    (regress out polynomials and confounds) and `spread` (the sum of squares, for z-scores).
    """

    reading: ReadOptions
    kept: NDArray[np.bool_]
    """(time,): the time points that count."""
    stages: Mapping[str, int]
    """Each stage, in order, with the number of sums that it needs of a series."""
    basis: Floats | None
    """The result of `regressors`. It is as long as the run, so it is made only once a plan has room for it."""

    @classmethod
    def of(
        cls,
        reading: ReadOptions,
        dtype: np.dtype[Any],
        kept: NDArray[np.bool_],
        confounds: Floats | None,
        basis: Floats | None,
    ) -> Self:
        stages = {
            "anchor": int(dtype.itemsize == 8),  # narrower values add up in float64 without loss
            "mean": 2 if reading.missing == "mean" else 1,
            "trend": reading.detrend + (0 if confounds is None else confounds.shape[1]),
            "spread": int(reading.normalize == "zscore"),
        }
        return cls(reading, kept, {stage: size for stage, size in stages.items() if size}, basis)

    def _basis(self, span: slice) -> Floats:
        assert self.basis is not None
        return self.basis[span]

    def apply(
        self, values: NDArray[Any], span: slice, sums: dict[str, Floats], workspace: Workspace, until: str | None = None
    ) -> Floats:
        """Apply the steps to `values`, which are the time points `span` of some series.

        Each stage takes its sums from `sums`, or else measures them on `values` and adds them there. With `until`, this
        stops at that stage and returns its sums, which are the share of `span` in those of the whole series.
        """
        out, kept = workspace.like("series", values), self.kept[span]
        holes = np.isnan(values) if self.reading.missing == "mean" else None
        if "anchor" not in self.stages:
            np.copyto(out, values)
        for stage in self.stages:
            if stage not in sums:
                sums[stage] = self._measure(stage, values, out, span, holes)
            if stage == until:
                return sums[stage]
            if stage == "anchor":
                subtract(values, sums[stage], out)
            elif stage == "mean":
                out -= (level := self._level(sums))
                _blank(out, kept, holes, level)
            elif stage == "trend":
                out -= np.tensordot(self._basis(span), sums[stage], 1)
        if self.reading.normalize is None:
            out += self._level(sums) + sums.get("anchor", 0)
        elif (divisor := self.divisor(sums)) is not None:
            out *= np.divide(1, divisor, out=np.zeros_like(divisor), where=divisor != 0)
        return out

    def _measure(
        self, stage: str, values: NDArray[Any], out: Floats, span: slice, holes: NDArray[Any] | None
    ) -> Floats:
        """Take the sums of one stage. `out` holds `values` after the stages before it."""
        kept = self.kept[span]
        if stage == "anchor":
            first = values[kept.argmax()][None].astype(np.float64)
            return np.asarray(np.where(np.isfinite(first), first, 0))
        if stage == "trend":
            return np.tensordot(self._basis(span).T, out, 1)
        if stage == "spread":
            return np.asarray(np.einsum("t...,t...->...", out, out))[None]
        _blank(out, kept, holes, np.zeros(()))
        total = np.tensordot(np.ones((1, len(out))), out, 1)
        return total if holes is None else np.concatenate([total, (~holes[kept]).sum(axis=0)[None]])

    def _level(self, sums: Mapping[str, Floats]) -> Floats:
        """Return the mean of each series, measured from its anchor if it has one."""
        level: Floats = sums["mean"][:1] / (sums["mean"][1:] if len(sums["mean"]) > 1 else np.count_nonzero(self.kept))
        return level

    def divisor(self, sums: Mapping[str, Floats]) -> Floats | None:
        """Return what `normalize` divides each series by, or None if it does not divide.

        The divisor is 0 where only rounding is left of a series, or where its mean is below the dark level of `dff`.
        """
        if self.reading.normalize in (None, "demean"):
            return None
        level, count = self._level(sums), np.count_nonzero(self.kept)
        if self.reading.normalize != "zscore":
            baseline = level + (sums.get("anchor", 0) - dark_level(self.reading.normalize))
            return np.where(baseline < _CANCELLED * np.abs(level), 0, baseline)
        explained = np.square(sums["trend"]).sum(axis=0) if "trend" in sums else 0
        if "anchor" in sums:  # a series that starts with a gap has none, so its mean is rounded
            explained = explained + count * np.square(level)
        spread = np.where(sums["spread"] < _ROUNDING * explained, 0, sums["spread"])
        deviation: Floats = np.sqrt(spread / count) + 0 * spread  # an overflow must show as NaN
        return deviation


def _blank(out: Floats, kept: NDArray[np.bool_], holes: NDArray[Any] | None, level: Floats) -> None:
    """Set the gaps, and the time points that do not count, to 0, so that they add nothing to a sum."""
    if holes is not None:
        np.copyto(out, 0 * level, where=holes)  # a series with no value at all stays NaN
    if not kept.all():
        out[~kept] = 0


def time_among(features: Features) -> int | None:
    """Return the position of time among the feature axes, or None if it is not one of them."""
    return features.dims.index(features.time) if features.time in features.dims else None


def differing_step(
    own: ReadOptions, other: ReadOptions, times: tuple[int | None, int | None] = (None, None)
) -> str | None:
    """Name a step along time in which two sets of options differ, as in `normalize (dff and zscore)`, if any.

    `times` says for each which feature axis is time, if any.
    """

    def steps(reading: ReadOptions) -> dict[str, object]:
        dark = dark_level(reading.normalize) if (reading.normalize or "").startswith("dff") else None
        return {
            "detrend": reading.detrend,
            "confounds": "none" if reading.confounds is None else "regressed out",
            "normalize": reading.normalize if dark is None else f"dff:{dark!r}".removesuffix(".0").removesuffix(":0"),
            "period": reading.period,
            "bin": reading.bin,
        }

    first, second = steps(own), steps(other)
    if first == second != steps(ReadOptions()) and times[0] != times[1]:
        return "the axis that is time ({} and {})".format(*("samples" if n is None else f"features {n}" for n in times))
    return next((f"{name} ({first[name]} and {second[name]})" for name in first if first[name] != second[name]), None)


def averaged_length(length: int, reading: ReadOptions) -> int:
    """Return how many of `length` time points are left after `period` or `bin`."""
    return reading.period or length // (reading.bin or 1)


def average(values: NDArray[Any], reading: ReadOptions) -> NDArray[Any]:
    """Return the mean cycle for `period`, or the means of consecutive points for `bin`, or else `values`."""
    size = reading.period or reading.bin
    if not size:
        return values
    groups = values.reshape(-1, size, *values.shape[1:])
    sums: Floats = np.einsum("cp...->p..." if reading.period else "bn...->b...", groups, dtype=np.float64)
    return sums / (len(groups) if reading.period else size)
