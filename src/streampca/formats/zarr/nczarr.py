"""Where Zarr that the netCDF library wrote differs from the specification, or adds to it."""

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

_Json = Mapping[str, Any]
_KEYS = ("zarr_format", "shape", "dtype", "chunks", "fill_value", "order", "compressor", "filters")
_NUMBERS = ("_FillValue", "missing_value", "valid_min", "valid_max", "valid_range")
_USUAL_FILLS = (15 * 2.0**119, *(sign * float(np.finfo(kind).max) for kind in ("f4", "f8") for sign in (1, -1)))


def _entry(name: str, *places: _Json) -> Any:
    """Look up an entry of netCDF's, which may be in the metadata or the attributes, in upper case or lower."""
    return next((place[key] for place in places for key in (name, name.upper()) if key in place), None)


def is_root(document: _Json, attrs: _Json) -> bool:
    """Whether a group is the root of a netCDF dataset, from which the paths of dimensions start."""
    return _entry("_nczarr_superblock", attrs, document) is not None


def dimension_references(document: _Json, attrs: _Json, rank: int) -> list[str] | None:
    """Return the path of each of an array's dimensions from the root. Inside groups, nothing else names the axes."""
    entry = _entry("_nczarr_array", attrs, document)
    paths = entry.get("dimension_references") or entry.get("dimrefs") if isinstance(entry, dict) else None
    if not isinstance(paths, list) or len(paths) != rank:
        return None
    return [posixpath.normpath(f"/{path}").lstrip("/") for path in paths]


def wrote(document: _Json, attrs: _Json) -> bool:
    """Whether the netCDF library wrote an array. In its pure Zarr mode, only its order of the keys shows that."""
    return _entry("_nczarr_array", attrs, document) is not None or tuple(document)[: len(_KEYS)] == _KEYS


def as_specified(document: _Json, attrs: _Json) -> tuple[dict[str, Any], _Json]:
    """Rewrite the metadata and the attributes of an array that netCDF wrote as the specification would have them."""
    dtype, fill = np.dtype(document["dtype"]), document.get("fill_value")
    codecs = [*(document.get("filters") or []), document.get("compressor")]
    *filters, compressor = (codec and _codec(codec, dtype.itemsize) for codec in codecs)
    mended = {"dtype": dtype.str, "filters": filters or None, "compressor": compressor}
    if dtype.kind in "iuf":
        mended["fill_value"] = _number(fill[0] if isinstance(fill, list) else fill)
        attrs = {**attrs, **{key: _number(attrs[key]) for key in _NUMBERS if key in attrs}}
    return {**document, **mended}, attrs


def _number(value: Any) -> Any:
    """Restore a usual fill value that netCDF rounded to six digits, so that it equals those in the chunks again."""
    if isinstance(value, list):
        return [_number(item) for item in value]
    if value in ("NaN", "Infinity", "-Infinity"):
        return float(value)
    return next((exact for exact in _USUAL_FILLS if value == float(f"{exact:g}")), value)


def _codec(codec: _Json, itemsize: int) -> _Json:
    """Mend a codec's settings. Early versions of netCDF put the numbers in quotes."""
    if codec["id"] == "shuffle":  # the library goes by the type, and notes the size as 0
        return {"id": "shuffle", "elementsize": itemsize}
    quoted = (key for key, value in codec.items() if isinstance(value, str) and value.removeprefix("-").isdecimal())
    return {**codec, **{key: int(codec[key]) for key in quoted if key != "id"}}


@dataclass(frozen=True)
class Shuffle:
    """HDF5's byte shuffle as a numcodecs codec. It passes on what is less than an element, such as a checksum."""

    codec_id: ClassVar[str] = "shuffle"
    elementsize: int

    def decode(self, buf: Any, out: Any = None) -> Any:
        data = np.frombuffer(buf, np.uint8)
        end = len(data) - len(data) % self.elementsize
        return np.concatenate([data[:end].reshape(self.elementsize, -1).T.ravel(), data[end:]])

    def encode(self, buf: Any) -> Any:
        raise NotImplementedError("inputs are only read")

    def get_config(self) -> dict[str, Any]:
        return {"id": self.codec_id, "elementsize": self.elementsize}

    @classmethod
    def from_config(cls, config: _Json) -> "Shuffle":
        return cls(max(1, config.get("elementsize", 4)))
