"""The `zarr.json` documents of our Zarr v3 stores."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streampca.boxes import Shape

METADATA = "zarr.json"
Json = dict[str, Any]

_TIME_TYPES = {"M": "numpy.datetime64", "m": "numpy.timedelta64"}
_FILL_VALUES = {"b": False, "i": 0, "u": 0, "f": "NaN", "c": ["NaN", "NaN"], "M": -(2**63), "m": -(2**63), "U": ""}


def encode(document: object) -> bytes:
    """Strict JSON: NaN and infinity, which other readers refuse, raise `ValueError`."""
    return json.dumps(document, allow_nan=False, separators=(",", ":"), default=_plain).encode()


def group_document(attrs: Mapping[str, Any], arrays: Mapping[str, Json] | None = None) -> Json:
    """With `arrays`, the metadata is consolidated: xarray warns otherwise."""
    document = {"zarr_format": 3, "node_type": "group", "attributes": attrs}
    if arrays is not None:
        document["consolidated_metadata"] = {"kind": "inline", "must_understand": False, "metadata": arrays}
    return document


def array_document(
    shape: Shape, dtype: np.dtype[Any], chunks: Shape, dims: Sequence[str], attrs: Mapping[str, Any]
) -> Json:
    if dtype.kind == "U":
        serializer = {"name": "vlen-utf8", "configuration": {}}
    else:
        serializer = {"name": "bytes", "configuration": {"endian": "little"}}
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": shape,
        "data_type": _data_type(dtype),
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunks}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},  # no folders to make and sync
        "fill_value": _FILL_VALUES[dtype.kind],
        "codecs": [serializer, {"name": "crc32c"}],
        "dimension_names": dims,
        "attributes": portable(attrs),
    }


def portable(attrs: Mapping[str, Any]) -> Json:
    """Without `_FillValue` and its like, which describe how another file was encoded."""
    return {key: value for key, value in attrs.items() if not key.startswith("_")}


def _data_type(dtype: np.dtype[Any]) -> str | Json:
    if dtype.kind in _TIME_TYPES:
        unit, factor = np.datetime_data(dtype)
        return {"name": _TIME_TYPES[dtype.kind], "configuration": {"unit": unit, "scale_factor": factor}}
    return "string" if dtype.kind == "U" else dtype.name


def _plain(value: object) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"{type(value).__name__} cannot be stored as JSON")
