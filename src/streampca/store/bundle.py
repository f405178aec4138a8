"""What a model is to the store: named arrays and JSON."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.boxes import Shape

MASK = "mask"
"""The private array that says which features are kept."""
_OVER_FEATURES = ("components", "feature_mean", "feature_variance", "feature_scale", "feature_weights")


def is_over_features(name: str, dims: Sequence[str]) -> bool:
    """Whether the last axes of this public array are the features. A coordinate may have any name."""
    return name in _OVER_FEATURES and list(dims) != [name]


@dataclass(frozen=True, eq=False)
class Variable:
    """Numbers, booleans, dates or text, with named axes. One named as its only dimension is a coordinate."""

    dims: tuple[str, ...]
    values: NDArray[Any]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    mask: NDArray[np.bool_] | None = None
    """If given, the last axis of `values` is the places where this is true. On disk, the others hold NaN."""

    def outline(self) -> "Variable":
        """With the shape that it has on disk, and zeros that take no memory."""
        return Variable(self.dims, np.broadcast_to(0, stored_shape(self.values, self.mask)), self.attrs)


def stored_shape(values: NDArray[Any], mask: NDArray[np.bool_] | None) -> Shape:
    return np.shape(values) if mask is None else (*values.shape[:-1], *mask.shape)


@dataclass(frozen=True, eq=False)
class Bundle:
    public: Mapping[str, Variable]
    """The top level of the Zarr group, for any reader."""
    attrs: Mapping[str, Any]
    """Strict JSON: the root attribute `streampca`."""
    private: Mapping[str, NDArray[Any]]
    """Arrays under `state/`."""
    record: Mapping[str, Any]
    """Strict JSON under `state/`."""
