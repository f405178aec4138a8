"""The metadata of Zarr's groups and arrays, versions 2 and 3.

The JSON is loaded here, because what other writers leave must be mended first, and because an array that zarr-python
cannot open must not hide its neighbours. zarr-python then interprets it.
"""

import base64
import contextlib
import functools
import json
import posixpath
import struct
import threading
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import zarr
from zarr.codecs import BytesCodec, Crc32cCodec, TransposeCodec
from zarr.dtype import data_type_registry
from zarr.errors import MetadataValidationError, UnknownCodecError
from zarr.storage import StorePath

from streampca.boxes import Shape
from streampca.errors import DataError
from streampca.formats.chunked.chunks import Layout, damaged
from streampca.formats.chunked.codecs import Codecs
from streampca.formats.conventions.tree import REAL, kind_of
from streampca.formats.zarr import nczarr
from streampca.formats.zarr.stores import RejectedError, Store

_filtering_warnings = threading.Lock()  # threads that overlap in `catch_warnings` leave its filter in place for good
MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, struct.error)
"""What parsing raises when the JSON is not what the specification says."""
_LITTLE_ENDIAN = BytesCodec(endian="little")


@dataclass(frozen=True)
class Node:
    """A group or an array, as its JSON describes it."""

    key: str
    """The file that `document` came from."""
    document: Mapping[str, Any]
    attrs: Mapping[str, Any]

    @property
    def path(self) -> str:
        return posixpath.dirname(self.key)

    @property
    def is_array(self) -> bool:
        return self.key.endswith(".zarray") or self.document.get("node_type") == "array"

    @property
    def is_v2(self) -> bool:
        return not self.key.endswith("zarr.json")

    @property
    def shape(self) -> Shape:
        return _checked_sizes(self.document["shape"], least=0)

    @functools.cached_property
    def dtype(self) -> np.dtype[Any]:
        """NumPy's type for the values, or `object` if it has none."""
        if not self.is_v2:
            try:
                return data_type_registry.match_json(self.document["data_type"], zarr_format=3).to_native_dtype()
            except ValueError:
                return np.dtype(object)
        if any(codec["id"] == "vlen-utf8" for codec in self.document.get("filters") or []):
            return np.dtype(str)
        return np.dtype(name if isinstance(name := self.document["dtype"], str) else "V")

    @property
    def kind(self) -> str:
        """What the array holds, for `Variable.kind`. A type that NumPy lacks goes by Zarr's name for it."""
        is_unknown = self.dtype.kind == "O" and not self.is_v2
        return _name_of(self.document["data_type"]) if is_unknown else kind_of(self.dtype)

    @property
    def dimension_names(self) -> list[str | None]:
        names = self.document.get("dimension_names") or self.attrs.get("_ARRAY_DIMENSIONS")
        if not isinstance(names, list) or len(names) != len(self.shape):
            return [None] * len(self.shape)
        return [name if name and isinstance(name, str) else None for name in names]

    def cf_attrs(self) -> Mapping[str, Any]:
        """Return the attributes, with `_FillValue` taken from where xarray puts it."""
        attrs, fill = dict(self.attrs), self.document.get("fill_value")
        if self.dtype.kind not in "iuf":
            return attrs
        if self.is_v2 and "_ARRAY_DIMENSIONS" in attrs and fill is not None:
            if self.dtype.itemsize == 1 and nczarr.wrote(self.document, attrs):
                # netCDF has no default fill for bytes. One that no byte can equal gives the type that xarray gives.
                return attrs if "_Unsigned" in attrs else {"_FillValue": 256, **attrs}
            attrs["_FillValue"] = self.dtype.type(fill)  # which also parses "NaN" and "Infinity"
        elif isinstance(coded := attrs.get("_FillValue"), str):
            is_base64 = len(coded) == 12 and coded.endswith("=")
            attrs["_FillValue"] = struct.unpack("<d", base64.b64decode(coded))[0] if is_base64 else float(coded)
        return attrs


@dataclass(frozen=True)
class Sharding:
    """How chunks are packed into shards: files that each hold a block of chunks and an index of where they are."""

    chunks: Shape
    """How many chunks a shard holds along each axis."""
    index_codecs: Codecs
    index_at_start: bool


@dataclass(frozen=True)
class Storage:
    """How an array's values are stored, in the terms that our chunk decoder needs."""

    layout: Layout
    sharding: Sharding | None
    key_template: str
    """The key of a chunk or a shard from the array's folder, with `{}` for each of its coordinates."""


def _read_json(store: Store, key: str) -> dict[str, Any] | None:
    data = store.read_metadata(key)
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
    """Read the group or the array at `path`. None if there is neither."""
    for name in ("zarr.json", ".zarray", ".zgroup"):
        key = posixpath.join(path, name)
        if (document := _read_json(store, key)) is not None:
            is_v3 = name == "zarr.json"
            attrs = document.get("attributes") if is_v3 else _read_json(store, posixpath.join(path, ".zattrs"))
            attrs = attrs if isinstance(attrs, dict) else {}
            with contextlib.suppress(*MALFORMED):  # which is reported if the array is used
                if name == ".zarray" and nczarr.wrote(document, attrs):
                    document, attrs = nczarr.as_specified(document, attrs)
                elif is_v3 and document["node_type"] == "array":
                    document = _in_library_spelling(document)
            return Node(key, document, attrs)
    return None


def _in_library_spelling(document: Mapping[str, Any]) -> dict[str, Any]:
    """Version 3 lets what has no settings be a bare name or an object. zarr-python reads only one of the two."""

    def as_object(entry: Any) -> dict[str, Any]:
        name, settings = _name_of(entry), {} if isinstance(entry, str) else entry.get("configuration") or {}
        chains = {key: list(map(as_object, settings[key])) for key in ("codecs", "index_codecs") if key in settings}
        return {"name": name, "configuration": settings | chains}

    data_type = as_object(document["data_type"])
    return {
        **document,
        "data_type": data_type if data_type["configuration"] else data_type["name"],
        "chunk_key_encoding": as_object(document["chunk_key_encoding"]),
        "codecs": list(map(as_object, document["codecs"])),
    }


def consolidated_paths(store: Store, path: str, group: Node) -> list[str] | None:
    """List the paths below a group from its consolidated metadata, whose other contents may be stale."""
    if not group.is_v2:
        return list(listed["metadata"]) if (listed := group.document.get("consolidated_metadata")) else None
    listed = _read_json(store, posixpath.join(path, ".zmetadata"))
    return [posixpath.dirname(key) for key in listed["metadata"] if key.endswith("/.zarray")] if listed else None


def with_separator(store: Store, node: Node) -> Node:
    """Add the separator to a version 2 array whose chunks are in nested folders: early OME-Zarr did not state it."""
    if node.is_v2 and len(node.shape) > 1 and not node.document.get("dimension_separator"):
        first = posixpath.join(node.path, *"0" * len(node.shape))
        with contextlib.suppress(RejectedError):
            if store.has(first):
                return replace(node, document={**node.document, "dimension_separator": "/"})
    return node


def open_in_library(store: Store, node: Node, **changes: Any) -> Any:
    """Make a `zarr.Array` from the metadata that we hold, with `changes`, so that zarr-python reads no file for it."""
    document = {**node.document, "attributes": {}, "dimension_names": None, **changes}
    if node.is_v2:  # zarr-python refuses what some writers leave out, and their "<u1" for "|u1"
        document = {"zarr_format": 2, "fill_value": None} | document
        document["dimension_separator"] = document.get("dimension_separator") or "."
        if node.kind == REAL:
            document["dtype"] = node.dtype.str
    # That a codec is not in the specification concerns writers.
    with _filtering_warnings, warnings.catch_warnings(action="ignore"):
        return zarr.Array.from_dict(StorePath(store.library, node.path), document)


def storage_of(store: Store, node: Node, name: str) -> Storage:
    """Describe how an array of numbers is stored. A codec that is not installed is refused only when it is needed."""
    return _storage_v2(store, node) if node.is_v2 else _storage_v3(store, node, name)


def _storage_v2(store: Store, node: Node) -> Storage:
    _checked_sizes(node.document["chunks"])
    array = open_in_library(store, node, filters=None, compressor=None)
    chain = [codec for codec in [*(node.document.get("filters") or []), node.document.get("compressor")] if codec]
    codecs = _byte_codecs([(codec["id"], codec) for codec in chain], array.dtype.itemsize)
    order = tuple(range(array.ndim))[:: 1 if array.order == "C" else -1]
    fill = array.dtype.type(0) if array.fill_value is None else array.fill_value
    return Storage(Layout(array.shape, array.chunks, array.dtype, fill, order, codecs), None, _key_template(array))


def _storage_v3(store: Store, node: Node, name: str) -> Storage:
    array, chain = _open_v3(store, node, name)
    chunk, sharding = array.shards or array.chunks, None
    if array.shards and chain[0].index_codecs in ((_LITTLE_ENDIAN,), (_LITTLE_ENDIAN, Crc32cCodec())):
        shard, chunk = chain[0], _checked_sizes(array.chunks)
        sharding = Sharding(
            chunks=tuple(outer // inner for outer, inner in zip(array.shards, chunk, strict=True)),
            index_codecs=Codecs(checksum="crc32c" if len(shard.index_codecs) == 2 else None),
            index_at_start=shard.to_dict()["configuration"]["index_location"] == "start",
        )
        chain = shard.codecs
    order, dtype, codecs = tuple(range(array.ndim)), array.dtype, None
    if chain and isinstance(chain[0], TransposeCodec):
        order, chain = chain[0].order, chain[1:]
    if chain and isinstance(chain[0], BytesCodec):
        serializer, *rest = ((entry["name"], entry.get("configuration", {})) for entry in (c.to_dict() for c in chain))
        dtype = dtype.newbyteorder(serializer[1].get("endian", "little"))
        codecs = _byte_codecs(rest, dtype.itemsize)
    return Storage(Layout(array.shape, chunk, dtype, array.fill_value, order, codecs), sharding, _key_template(array))


def _open_v3(store: Store, node: Node, name: str) -> tuple[Any, Sequence[Any]]:
    """Return the `zarr.Array` and its codecs, of which there are none if one is not installed."""
    grid, encoding = _name_of(node.document["chunk_grid"]), _name_of(node.document["chunk_key_encoding"])
    # Newer versions of zarr-python, or its plugins, may accept what our decoder would misread.
    if grid != "regular" or encoding not in ("default", "v2") or node.document.get("storage_transformers"):
        raise DataError(
            f"{name} uses a Zarr extension that is not read: a {grid} grid, {encoding} keys, or a storage transformer. "
            "Save it with regular chunks, or pass it as a Dask array"
        )
    _checked_sizes(node.document["chunk_grid"]["configuration"]["chunk_shape"])
    try:
        array = open_in_library(store, node)
    except UnknownCodecError:
        return open_in_library(store, node, codecs=[_LITTLE_ENDIAN]), ()
    except MetadataValidationError as error:
        raise DataError(
            f"{name} uses a Zarr extension that is not read and may change its values ({error}). "
            "Save it without, using the program that wrote it"
        ) from error
    return array, array.metadata.codecs


def _byte_codecs(chain: list[tuple[str, Mapping[str, Any]]], itemsize: int) -> Codecs | None:
    """Return our decoder for these names and settings, or None if only zarr-python can decode them."""
    for codec, settings in chain:
        odd_shuffle = codec.endswith("shuffle") and (settings.get("elementsize") != itemsize or itemsize > 8)
        if odd_shuffle or settings.get("location") == "start":
            return None
    return Codecs.parse([codec.removeprefix("numcodecs.") for codec, _ in chain], itemsize)


def _key_template(array: Any) -> str:
    return str(array.metadata.encode_chunk_key((0,) * array.ndim)).replace("0", "{}", array.ndim)


def _name_of(entry: Any) -> str:
    """Version 3 gives a type, a grid or an encoding either as a name, or as an object with a name and settings."""
    return entry if isinstance(entry, str) else str(entry["name"])


def _checked_sizes(sizes: Any, least: int = 1) -> Shape:
    """Refuse impossible sizes. zarr-python accepts a chunk size of 0, or guesses what was meant by it."""
    if not all(type(size) is int and size >= least for size in sizes):
        raise ValueError(f"{sizes} is not a valid shape here")
    return tuple(sizes)
