"""The stored form of a model's numbers: the state that updates need, and the solution."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.model import FittedModel, Solution
from streampca.numerics.factor import Factor
from streampca.numerics.moments import Moments
from streampca.numerics.products import Products
from streampca.numerics.rounding import Rounding
from streampca.numerics.scatter import Scatter
from streampca.numerics.workspace import Floats

Arrays = Mapping[str, NDArray[Any]]


def encode_state(fitted: FittedModel) -> tuple[str, Arrays]:
    """The kind of the state, and its arrays with those of the solution, less the components."""
    state, solution = fitted.state, fitted.results
    arrays: dict[str, Any] = {"values": solution.values, "errors": solution.errors, "scale": solution.scale}
    if isinstance(state, Scatter):
        kind, rounding = "scatter", state.products.rounding
        arrays |= _encode_moments(state.moments, "state.moments") | {
            "state.products.matrix": state.products.matrix,
            "state.rounding.scale": rounding and rounding.scale,
            "state.rounding.image": rounding and rounding.image,
        }
    elif isinstance(state, Factor):
        kind = "factor"
        arrays |= _encode_moments(state.moments, "state.moments") | {
            "state.rows": state.rows,
            "state.rank": state.rank,
            "state.center": state.center,
            "state.standardize": state.standardize,
            "state.weights": state.weights,
            "state.lost": state.lost,
            "state.lost_scale": state.lost_scale,
            "state.losing": state.losing,
        }
    else:
        kind = "moments"
        arrays |= _encode_moments(fitted.moments, "state")
    return kind, {name: np.asarray(value) for name, value in arrays.items() if value is not None}


def decode_state(kind: str, arrays: Arrays) -> Scatter | Factor | Moments:
    if kind == "moments":
        return _decode_moments(arrays, "state")
    moments = _decode_moments(arrays, "state.moments")
    if kind == "scatter":
        products = Products(arrays["state.products.matrix"])
        if "state.rounding.image" in arrays:
            products.rounding = Rounding(arrays["state.rounding.scale"], arrays["state.rounding.image"])
        return Scatter(moments, products, np.empty((0, len(moments.anchor))), np.empty(0))
    return Factor(
        moments,
        rows=arrays["state.rows"],
        rank=int(arrays["state.rank"]),
        center=bool(arrays["state.center"]),
        standardize=bool(arrays["state.standardize"]),
        weights=arrays.get("state.weights"),
        lost=float(arrays["state.lost"]),
        lost_scale=arrays.get("state.lost_scale"),
        losing=bool(arrays["state.losing"]),
    )


def decode_solution(components: Floats, arrays: Arrays) -> Solution:
    return Solution(components, arrays["values"], arrays["errors"], arrays.get("scale"))


def _encode_moments(moments: Moments, prefix: str) -> dict[str, Any]:
    return {
        f"{prefix}.weight": moments.weight,
        f"{prefix}.rows": moments.rows,
        f"{prefix}.anchor": moments.anchor,
        f"{prefix}.offset": moments.offset,
        f"{prefix}.squares": moments.squares,
    }


def _decode_moments(arrays: Arrays, prefix: str) -> Moments:
    return Moments(
        weight=float(arrays[f"{prefix}.weight"]),
        rows=int(arrays[f"{prefix}.rows"]),
        anchor=arrays[f"{prefix}.anchor"],
        offset=arrays[f"{prefix}.offset"],
        squares=arrays[f"{prefix}.squares"],
    )
