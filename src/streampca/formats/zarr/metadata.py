"""Zarr's JSON metadata, versions 2 and 3, read without importing zarr."""

import base64
import contextlib
import json
import posixpath
import re
import struct
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streampca.boxes import Shape
from streampca.errors import DataError
from streampca.formats.chunked.chunks import Layout, Position, damaged
from streampca.formats.chunked.codecs import Codecs
from streampca.formats.conventions.tree import kind_of
from streampca.formats.zarr import nczarr
from streampca.formats.zarr.stores import RejectedError, Store

MALFORMED = (AttributeError, LookupError, TypeError, ValueError, OverflowError, struct.error)
"""What parsing raises when the JSON is not what the specification says."""
_OTHER_TYPES = {
    **dict.fromkeys(("string", "fixed_length_utf32", "null_terminated_bytes"), "U"),
    "numpy.datetime64": "M",
    "numpy.timedelta64": "m",
}
_V3_FIELDS = {
    *("zarr_format", "node_type", "shape", "data_type", "chunk_grid", "chunk_key_encoding", "fill_value", "codecs"),
    *("attributes", "storage_transformers", "dimension_names"),
}
_Codec = tuple[str, Mapping[str, Any]]


@dataclass(frozen=True)
class Node:
    """A group or an array."""

    key: str
    """The file that `document` came from."""
    document: Mapping[str, Any]
    attrs: Mapping[str, Any]

    @property
    def is_array(self) -> bool:
        return self.key.endswith(".zarray") or self.document.get("node_type") == "array"

    @property
    def is_v2(self) -> bool:
        return not self.key.endswith("zarr.json")

    @property
    def shape(self) -> Shape:
        return _sizes(self.document["shape"], least=0)

    @property
    def dtype(self) -> np.dtype[Any]:
        """Exact for numbers, and of the right kind for the rest."""
        if self.is_v2:
            if any(codec["id"] == "vlen-utf8" for codec in self.document.get("filters") or []):
                return np.dtype(str)
            return np.dtype(name if isinstance(name := self.document["dtype"], str) else "V")
        name, _ = _named(self.document["data_type"])
        if re.fullmatch(r"bool|u?int(8|16|32|64)|float(16|32|64)|complex(64|128)", name):
            return np.dtype(name)
        return np.dtype(_OTHER_TYPES.get(name, "O"))

    @property
    def kind(self) -> str:
        unknown = self.dtype.kind == "O" and not self.is_v2
        return _named(self.document["data_type"])[0] if unknown else kind_of(self.dtype)

    @property
    def dimension_names(self) -> list[str | None]:
        names = self.document.get("dimension_names") or self.attrs.get("_ARRAY_DIMENSIONS")
        if not isinstance(names, list) or len(names) != len(self.shape):
            return [None] * len(self.shape)
        return [name if name and isinstance(name, str) else None for name in names]

    def cf_attrs(self) -> Mapping[str, Any]:
        """The attributes, with `_FillValue` taken from where xarray puts it."""
        attrs = dict(self.attrs)
        if self.dtype.kind not in "iuf":
            return attrs
        is_xarrays = self.is_v2 and "_ARRAY_DIMENSIONS" in attrs and self.document.get("fill_value") is not None
        if is_xarrays and self.dtype.itemsize == 1 and nczarr.wrote(self.document, attrs):
            # netCDF takes no byte for missing unasked. One that cannot occur gives the type that xarray gives.
            return attrs if "_Unsigned" in attrs else {"_FillValue": 256, **attrs}
        if is_xarrays:
            attrs["_FillValue"] = _fill(self.document["fill_value"], self.dtype)
        elif isinstance(coded := attrs.get("_FillValue"), str):
            is_base64 = len(coded) == 12 and coded.endswith("=")
            attrs["_FillValue"] = struct.unpack("<d", base64.b64decode(coded))[0] if is_base64 else float(coded)
        return attrs


@dataclass(frozen=True)
class Keys:
    """The names of an array's chunk files, from its own folder."""

    prefix: str
    separator: str

    def name(self, position: Position) -> str:
        return self.prefix + self.separator.join(map(str, position))

    def pattern(self, axes: int) -> re.Pattern[str]:
        return re.compile(re.escape(self.prefix) + re.escape(self.separator).join([r"(\d{1,18})"] * axes), re.ASCII)


@dataclass(frozen=True)
class Sharding:
    """Each file holds a block of chunks, and an index of their offsets and sizes."""

    chunks: Shape
    """How many along each axis."""
    index_codecs: Codecs
    index_at_start: bool


def read_json(store: Store, key: str) -> dict[str, Any] | None:
    data = store.get(key)
    if data is None:
        return None
    try:
        # The netCDF library copies the bytes of a text attribute as they are: Latin-1, control characters and all.
        document = json.loads(data.decode("utf-8-sig", "replace"), strict=False)
    except (ValueError, RecursionError) as error:
        raise damaged(store.name, key, f"it is not JSON ({error})") from error
    if not isinstance(document, dict):
        raise damaged(store.name, key, "it is not a JSON object")
    return document


def read_node(store: Store, path: str) -> Node | None:
    for name in ("zarr.json", ".zarray", ".zgroup"):
        key = posixpath.join(path, name)
        if (document := read_json(store, key)) is not None:
            is_v3 = name == "zarr.json"
            attrs = document.get("attributes") if is_v3 else read_json(store, posixpath.join(path, ".zattrs"))
            attrs = attrs if isinstance(attrs, dict) else {}
            if name == ".zarray" and nczarr.wrote(document, attrs):
                with contextlib.suppress(*MALFORMED):  # which is reported if the array is used
                    document, attrs = nczarr.as_specified(document, attrs)
            return Node(key, document, attrs)
    return None


def consolidated_paths(store: Store, path: str, group: Node) -> list[str] | None:
    """The nodes below a group, from there, as it lists them. Only the names are used: the rest may be stale."""
    if not group.is_v2:
        return list(listed["metadata"]) if (listed := group.document.get("consolidated_metadata")) else None
    listed = read_json(store, posixpath.join(path, ".zmetadata"))
    return [posixpath.dirname(key) for key in listed["metadata"] if key.endswith("/.zarray")] if listed else None


def with_separator(store: Store, node: Node) -> Node:
    """Version 2 arrays with chunks in nested folders, as early OME-Zarr has, did not say so in their metadata."""
    if node.is_v2 and len(node.shape) > 1 and not node.document.get("dimension_separator"):
        first = posixpath.join(posixpath.dirname(node.key), *"0" * len(node.shape))
        with contextlib.suppress(RejectedError):
            if list(store.present([(None, first)])):
                return replace(node, document={**node.document, "dimension_separator": "/"})
    return node


def storage_of(name: str, node: Node) -> tuple[Layout, Keys, Sharding | None]:
    return _storage_v2(node) if node.is_v2 else _storage_v3(name, node)


def _storage_v2(node: Node) -> tuple[Layout, Keys, None]:
    document, dtype, shape = node.document, node.dtype, node.shape
    chain = [(codec["id"], codec) for codec in [*(document.get("filters") or []), document.get("compressor")] if codec]
    order = tuple(range(len(shape)))[:: {"C": 1, "F": -1}[document["order"]]]
    chunk, fill = _sizes(document["chunks"], len(shape)), _fill(document.get("fill_value"), dtype)
    layout = Layout(shape, chunk, dtype, fill, order, _byte_codecs(chain, dtype.itemsize))
    return layout, Keys("", document.get("dimension_separator") or "."), None


def _storage_v3(name: str, node: Node) -> tuple[Layout, Keys, Sharding | None]:
    document, dtype, shape = node.document, node.dtype, node.shape
    grid, grid_settings = _named(document["chunk_grid"])
    encoding, key_settings = _named(document["chunk_key_encoding"])
    if grid != "regular" or encoding not in ("default", "v2") or document.get("storage_transformers"):
        raise DataError(
            f"{name} uses a Zarr extension that is not read: a {grid} grid, {encoding} keys, or a storage transformer. "
            "Save it with regular chunks, or pass it as a Dask array"
        )
    for field in document.keys() - _V3_FIELDS:
        if not isinstance(document[field], dict) or document[field].get("must_understand") is not False:
            raise DataError(
                f"{name} uses the Zarr extension {field!r}, which is not read and may change its values. "
                "Save it without, using the program that wrote it"
            )
    separator = key_settings.get("separator", "/" if encoding == "default" else ".")
    keys = Keys(f"c{separator}" if encoding == "default" else "", separator)
    chunk, chain = _sizes(grid_settings["chunk_shape"], len(shape)), [_named(codec) for codec in document["codecs"]]

    sharding = None
    if [codec for codec, _ in chain] == ["sharding_indexed"]:
        settings = chain[0][1]
        inner = _sizes(settings["chunk_shape"], len(shape))
        if any(outer % step for outer, step in zip(chunk, inner, strict=True)):
            raise ValueError(f"chunks of {inner} do not divide shards of {chunk}")
        index_chain = [_named(codec) for codec in settings["index_codecs"]]
        index_order, index_type, index_codecs = _chain(index_chain, np.dtype("u8"), len(shape) + 1)
        usual = index_order == tuple(range(len(shape) + 1)) and index_type == "<u8"
        if usual and index_codecs in (Codecs(), Codecs(checksum="crc32c")):
            assert index_codecs
            counts = tuple(outer // step for outer, step in zip(chunk, inner, strict=True))
            sharding = Sharding(counts, index_codecs, settings.get("index_location") == "start")
            chunk, chain = inner, [_named(codec) for codec in settings["codecs"]]
    order, dtype, codecs = _chain(chain, dtype, len(shape))
    return Layout(shape, chunk, dtype, _fill(document["fill_value"], dtype), order, codecs), keys, sharding


def _chain(chain: list[_Codec], dtype: np.dtype[Any], axes: int) -> tuple[Shape, np.dtype[Any], Codecs | None]:
    """The order of the axes, the type and the byte codecs that a version 3 chain stores a chunk with."""
    order = tuple(range(axes))
    if chain[0][0] == "transpose":
        order, chain = tuple(chain[0][1]["order"]), chain[1:]
        if sorted(order) != list(range(axes)):
            raise ValueError(f"{order} is not an order of {axes} axes")
    if chain[0][0] != "bytes":
        return order, dtype, None
    stored = dtype.newbyteorder(chain[0][1].get("endian") or "little")
    return order, stored, _byte_codecs(chain[1:], dtype.itemsize)


def _byte_codecs(chain: list[_Codec], itemsize: int) -> Codecs | None:
    for codec, settings in chain:
        odd_shuffle = codec.endswith("shuffle") and (settings.get("elementsize") != itemsize or itemsize > 8)
        if odd_shuffle or settings.get("location") == "start":
            return None
    return Codecs.parse([codec.removeprefix("numcodecs.") for codec, _ in chain], itemsize)


def _named(entry: Any) -> _Codec:
    return (entry, {}) if isinstance(entry, str) else (entry["name"], entry.get("configuration") or {})


def _sizes(sizes: Any, count: int | None = None, least: int = 1) -> Shape:
    if not all(isinstance(size, int) and size >= least for size in sizes) or count not in (None, len(sizes)):
        raise ValueError(f"{sizes} is not a valid shape here")
    return tuple(sizes)


def _fill(value: Any, dtype: np.dtype[Any]) -> Any:
    if isinstance(value, str) and value.startswith("0x"):
        return np.frombuffer(bytes.fromhex(value[2:]), dtype.newbyteorder(">"))[0]
    return dtype.type(value or 0)  # which also parses "NaN" and "Infinity"
