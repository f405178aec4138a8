"""Rows to scores and back."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streampca.model import FittedModel, kept_weights
from streampca.numerics.moments import check_finite
from streampca.numerics.products import Shifted
from streampca.numerics.rank import NULL
from streampca.numerics.workspace import Floats, Workspace

_FLOAT32_SPREAD = 1e3
_FLOAT32_SIZES = (1e-20, 1e20)


def output_dtype(fitted: FittedModel, given: np.dtype[Any]) -> np.dtype[Any]:
    """float32 for float32 input, as in scikit-learn, if the values are within its range."""
    if given != np.float32:
        return np.dtype(np.float64)
    moments = fitted.moments  # under `standardize`, the variances say nothing of the data's own size
    sizes = (fitted.variances[0] ** 0.5, np.abs(moments.mean).max() + (moments.squares.max() / moments.weight) ** 0.5)
    in_range = all(_FLOAT32_SIZES[0] < size < _FLOAT32_SIZES[1] for size in sizes if size)
    return np.dtype(np.float32 if in_range else np.float64)


def _working_dtype(fitted: FittedModel, given: np.dtype[Any]) -> type[np.floating[Any]]:
    """float32 only where its rounding, which follows the largest score, leaves the smallest one its digits."""
    values, settings = fitted.results.values, fitted.settings
    harmless = values[0] <= _FLOAT32_SPREAD * values[-1] and settings.precision == "auto" and not settings.standardize
    return np.float32 if harmless and output_dtype(fitted, given) == np.float32 else np.float64


def _spreads(fitted: FittedModel) -> Floats | None:
    """What whitening divides each score by; 0 for a direction with no variance."""
    if not fitted.settings.whiten:
        return None
    variances = fitted.variances
    null = NULL**2 if fitted.solver == "dask-svd" else NULL  # an SVD resolves deviations, not variances, that finely
    return np.where(variances > null * variances[0], np.sqrt(variances), 0)


@dataclass(frozen=True, eq=False)
class Forward:
    shift: Floats
    scale: Floats | None
    components: Floats
    bias: Floats
    """The scores of what the shift misses of the mean."""
    gain: Floats | None

    @classmethod
    def of(cls, fitted: FittedModel, given: np.dtype[Any]) -> Self:
        moments, components, center = fitted.moments, fitted.results.components, fitted.settings.center
        shift = moments.mean * center
        if np.can_cast(given, np.float32) and np.abs(shift).max() < 1e38:
            shift = shift.astype(np.float32)
        scale, spreads = fitted.scale, _spreads(fitted)
        missed = ((moments.anchor - shift) + moments.offset) * center
        bias = components @ (missed if scale is None else missed * scale)
        gain = None if spreads is None else np.divide(1, spreads, out=np.zeros_like(spreads), where=spreads > 0)
        dtype = _working_dtype(fitted, given)
        return cls(shift, scale, components.astype(dtype, copy=False), bias.astype(dtype), gain)

    def __call__(self, rows: NDArray[Any], workspace: Workspace) -> Floats:
        dtype = self.components.dtype.type
        values = Shifted(rows, self.shift).compute(dtype, workspace)
        if self.scale is not None:
            values *= self.scale
        scores = workspace.matmul(values, self.components.T, np.empty((len(rows), len(self.bias)), dtype))
        check_finite(scores)
        scores -= self.bias
        if self.gain is not None:
            scores *= self.gain
        return scores


@dataclass(frozen=True, eq=False)
class Backward:
    spreads: Floats | None
    components: Floats
    """In the input's own units."""
    mean: Floats

    @classmethod
    def of(cls, fitted: FittedModel, given: np.dtype[Any]) -> Self:
        components, features = fitted.results.components, fitted.features
        mean, units = fitted.moments.mean * fitted.settings.center, fitted.deviations
        if units is not None:
            units = units * (fitted.moments.squares > 0)
        if (weights := kept_weights(features)) is not None:
            undone = np.divide(1, weights, out=np.full_like(weights, np.nan), where=weights != 0)
            mean, units = mean * undone, undone if units is None else units * undone
        dtype = _working_dtype(fitted, given) if features.weights is None else np.float64
        scaled = components.astype(dtype, copy=False) if units is None else components * units
        return cls(_spreads(fitted), scaled, mean.astype(dtype))

    def __call__(self, scores: NDArray[Any], workspace: Workspace) -> Floats:
        dtype = self.components.dtype
        scores = (scores if self.spreads is None else scores * self.spreads).astype(dtype, copy=False)
        rows = workspace.matmul(scores, self.components, np.empty((len(scores), len(self.mean)), dtype))
        rows += self.mean
        return rows
