"""What a model is to the store: named arrays and JSON."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Variable:
    """Numbers, booleans, dates or text, with named axes. One named as its only dimension is a coordinate."""

    dims: tuple[str, ...]
    values: NDArray[Any]
    attrs: Mapping[str, Any] = field(default_factory=dict)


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
