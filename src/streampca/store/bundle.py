"""A bundle is what a model or a checkpoint is to the store: named arrays and JSON. On disk it is this folder:

    zarr.json         the attribute `streampca`, and the public arrays' metadata again, consolidated
    NAME/             a public array
    state/zarr.json   the manifest: the record, every array's true name, and a digest of every other file
    state/NAME/       a private array

The digest of the manifest thus covers the whole folder. It is stored beside the manifest, and is the state's token.
"""

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.boxes import Shape
from streampca.store.disk import read_file, write_file
from streampca.store.zarr_arrays import (
    METADATA,
    ChunkedArray,
    DamageError,
    Json,
    digest_bytes,
    encode,
    group_document,
    read_text,
    stored_shape,
    write_array,
)
from streampca.version import __version__

FORMAT = 2
"""The version of the format on disk."""
STATE = "state"
MANIFEST = f"{STATE}/{METADATA}"
MASK = "mask"
"""The private array that says which features are kept."""
_OVER_FEATURES = ("components", "feature_mean", "feature_variance", "feature_scale", "feature_weights")
_LONGEST_NAME = 50  # characters of up to four bytes, within a file name's 255


def is_over_features(name: str, dims: Sequence[str]) -> bool:
    """Whether the last axes of this public array are the features. A coordinate may have any name."""
    return name in _OVER_FEATURES and list(dims) != [name]


@dataclass(frozen=True, eq=False)
class PublicArray:
    """A public array of numbers, booleans, dates or text, with named axes.

    As in xarray, one that has the name of its only dimension is a coordinate.
    """

    dims: tuple[str, ...]
    values: NDArray[Any]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    mask: NDArray[np.bool_] | None = None
    """If given, the last axis of `values` is the places where this is true. On disk, the others hold NaN."""

    def outline(self) -> "PublicArray":
        """Return a stand-in that has the shape on disk, and zeros that take no memory."""
        return PublicArray(self.dims, np.broadcast_to(0, stored_shape(self.values, self.mask)), self.attrs)


@dataclass(frozen=True, eq=False)
class Bundle:
    """All that is saved of a model or a checkpoint."""

    public: Mapping[str, PublicArray]
    """The arrays at the top level of the Zarr group, which any reader may use."""
    attrs: Mapping[str, Any]
    """The root attribute `streampca`, which must be strict JSON."""
    private: Mapping[str, NDArray[Any]]
    """The arrays under `state/`, which only streampca reads."""
    record: Mapping[str, Any]
    """What else only streampca reads. It is kept in the manifest, and must be strict JSON."""


def stamped(attrs: Mapping[str, Any], kind: str) -> Json:
    """Return `attrs` with our format and version added: the attribute `streampca`, by which we know a store as ours."""
    return {**attrs, "format": FORMAT, "kind": kind, "version": __version__}


def write_bundle(folder: Path, bundle: Bundle, kind: str) -> str:
    """Write `bundle` into the new `folder`, and return the token of what it holds."""
    os.mkdir(folder)
    os.mkdir(folder / STATE)
    documents, public, private = {}, {}, {}
    outlines = {name: variable.outline() for name, variable in bundle.public.items()}
    for name, (node, dims) in _stored_names(outlines).items():
        variable = bundle.public[name]
        documents[node], entry = write_array(folder / node, variable.values, dims, variable.attrs, variable.mask)
        public[name] = {**entry, "node": node, "dims": variable.dims, "attrs": variable.attrs}
    namespace = Namespace()
    for name, values in bundle.private.items():
        # A Fortran-ordered array comes back as one: products with it then round as they did before.
        node, transposed = namespace.claim(name), np.asarray(values).flags.fnc
        dims = tuple(f"{node}_{axis}" for axis in range(np.ndim(values)))
        entry = write_array(folder / STATE / node, values.T if transposed else values, dims, {})[1]
        private[name] = {**entry, "node": f"{STATE}/{node}", "transposed": transposed}
    root = encode(group_document({"streampca": stamped(bundle.attrs, kind)}, documents))
    write_file(folder / METADATA, root)
    # The digest must be of what a reader will parse, and JSON turns every key into text.
    manifest = json.loads(
        encode({"root": digest_bytes(root), "public": public, "private": private, "record": bundle.record})
    )
    write_file(folder / MANIFEST, _encode_manifest(manifest))
    return token_of(manifest)


def read_manifest(root: int) -> tuple[Json, Json]:
    """Return the attribute `streampca` and the manifest of the open folder `root`, both checked."""
    content = read_file(MANIFEST, root)
    try:
        manifest = json.loads(content)["attributes"]["streampca_state"]["manifest"]
        intact = content == _encode_manifest(manifest)
    except (ValueError, KeyError, TypeError):
        intact = False
    if not intact:
        raise DamageError(f"{MANIFEST} has been changed")
    return _read_document(root, METADATA, manifest["root"])["attributes"]["streampca"], manifest


def read_bundle(root: int) -> tuple[Bundle, str]:
    """Return the bundle in the open folder `root`, and its token. Every byte is checked."""
    return _assemble(root, _read_array)


def read_outline(root: int) -> Bundle:
    """Read only metadata, and return the bundle with no mask applied and each array as zeros that take no memory."""

    def zeros(root: int, entry: Json, mask: NDArray[np.bool_] | None) -> NDArray[Any]:
        shape = _shape_and_chunks(root, entry)[0]
        return np.broadcast_to(np.zeros((), entry["dtype"]), shape[::-1] if entry.get("transposed") else shape)

    return _assemble(root, zeros, masking=False)[0]


def _assemble(
    root: int, read: Callable[[int, Json, NDArray[np.bool_] | None], NDArray[Any]], *, masking: bool = True
) -> tuple[Bundle, str]:
    """Put a bundle together, calling `read` for the values of each array that the manifest lists."""
    attrs, manifest = read_manifest(root)
    private, public = {name: read(root, entry, None) for name, entry in manifest["private"].items()}, {}
    for name, entry in manifest["public"].items():
        mask = private.get(MASK) if masking and is_over_features(name, entry["dims"]) else None
        public[name] = PublicArray(tuple(entry["dims"]), read(root, entry, mask), entry["attrs"], mask)
    return Bundle(public, attrs, private, manifest["record"]), token_of(manifest)


def token_of(manifest: Json) -> str:
    """Return the digest that names a saved bundle. It changes whenever any byte of the bundle does."""
    return digest_bytes(encode(manifest))


def _encode_manifest(manifest: Json) -> bytes:
    return encode(group_document({"streampca_state": {"token": token_of(manifest), "manifest": manifest}}))


def _shape_and_chunks(root: int, entry: Json) -> tuple[Shape, Shape]:
    document = _read_document(root, f"{entry['node']}/{METADATA}", entry["metadata"])
    return tuple(document["shape"]), tuple(document["chunk_grid"]["configuration"]["chunk_shape"])


def _read_array(root: int, entry: Json, mask: NDArray[np.bool_] | None) -> NDArray[Any]:
    folder, dtype = Path(entry["node"]), np.dtype(entry["dtype"])
    shape, chunks = _shape_and_chunks(root, entry)
    if dtype.kind == "U":
        values, digest = read_text(root, folder, shape, dtype)
    else:
        array = ChunkedArray(folder, shape, dtype, chunks)
        values, digest = array.read(root) if mask is None else array.read_masked(root, mask)
    if digest != entry["chunks"]:
        raise DamageError(f"the values of {folder} have been changed")
    return values.T if entry.get("transposed") else values


def _read_document(root: int, name: str, digest: str) -> Json:
    content = read_file(name, root)
    if digest_bytes(content) != digest:
        raise DamageError(f"{name} has been changed")
    return dict(json.loads(content))


class Namespace:
    """Hands out names that are valid in Zarr and HDF5, and distinct even where the filesystem ignores case.

    Axis names come from users' files, and may be any text.
    """

    def __init__(self) -> None:
        self._taken = {STATE, METADATA}

    def claim(self, wish: str) -> str:
        """Return a safe name that is as close to `wish` as may be, and has not been handed out before."""
        name = re.sub(r"[^\w .()+-]", "_", wish)[:_LONGEST_NAME].strip(" .")
        name = re.sub(r"^_+", "_", name) or "_"  # Zarr keeps names that start with two underscores for itself
        candidate, count = name, 1
        while candidate.casefold() in self._taken:
            count += 1
            candidate = f"{name}_{count}" if name != "_" else f"_{count}"
        self._taken.add(candidate.casefold())
        return candidate


def _stored_names(variables: Mapping[str, PublicArray]) -> dict[str, tuple[str, tuple[str, ...]]]:
    """Return, for each variable, its name and those of its dimensions on disk.

    As xarray requires, a dimension has one length and appears once in a variable, and only its coordinate shares
    its name.
    """
    namespace = Namespace()
    nodes = {name: namespace.claim(name) for name, variable in variables.items() if variable.dims != (name,)}
    claimed: dict[tuple[str, int, int], str] = {}
    stored = {}
    for name, variable in variables.items():
        axes = list(_axis_identities(variable.dims, variable.values.shape))
        claimed |= {axis: namespace.claim(axis[0]) for axis in axes if axis not in claimed}
        dims = tuple(claimed[axis] for axis in axes)
        stored[name] = (nodes.get(name) or dims[0], dims)
    return stored


def _axis_identities(dims: Sequence[str], shape: Sequence[int]) -> Iterable[tuple[str, int, int]]:
    """Yield what tells each axis from others: its name, its length, and how often the name has come before."""
    return ((dim, size, dims[:axis].count(dim)) for axis, (dim, size) in enumerate(zip(dims, shape, strict=True)))
