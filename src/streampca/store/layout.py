"""A bundle as a folder.

    zarr.json         the attribute `streampca`, and the public arrays' metadata again, consolidated
    NAME/             a public array
    state/zarr.json   the manifest: the record, every array's true name, and a digest of every other file
    state/NAME/       a private array

The digest of the manifest thus covers the whole folder. It is stored beside the manifest, and is the state's token.
"""

import hashlib
import json
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.boxes import Shape, whole
from streampca.store.bundle import MASK, Bundle, Variable, is_over_features, stored_shape
from streampca.store.disk import read_file, write_file
from streampca.store.names import Namespace, stored_names
from streampca.store.zarr_chunks import ChunkedArray, DamageError, read_text, slabs, write_text
from streampca.store.zarr_metadata import METADATA, Json, array_document, encode, group_document
from streampca.version import __version__

FORMAT = 2
STATE = "state"
MANIFEST = f"{STATE}/{METADATA}"


def stamped(attrs: Mapping[str, Any], kind: str) -> Json:
    """The attribute `streampca`, by which we know a store as ours."""
    return {**attrs, "format": FORMAT, "kind": kind, "version": __version__}


def write_bundle(folder: Path, bundle: Bundle, kind: str) -> str:
    """Create `folder`, and return the token of what it holds."""
    os.mkdir(folder)
    os.mkdir(folder / STATE)
    documents, public, private = {}, {}, {}
    outlines = {name: variable.outline() for name, variable in bundle.public.items()}
    for name, (node, dims) in stored_names(outlines).items():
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
        encode({"root": _digest(root), "public": public, "private": private, "record": bundle.record})
    )
    write_file(folder / MANIFEST, _manifest_file(manifest))
    return token_of(manifest)


def write_array(
    folder: Path,
    values: NDArray[Any],
    dims: Sequence[str],
    attrs: Mapping[str, Any],
    mask: NDArray[np.bool_] | None = None,
) -> tuple[Json, Json]:
    """Create a Zarr array. Returns its metadata, and the manifest's entry for it. `mask` is as in `Variable`."""
    values = storable(values)
    shape = stored_shape(values, mask)
    dtype = values.dtype.newbyteorder("<")
    os.mkdir(folder)
    if dtype.kind == "U":
        chunks, digest = tuple(max(1, size) for size in values.shape), write_text(folder, values)
    else:
        array = ChunkedArray(folder, shape, dtype, slabs(shape, dtype.itemsize))
        if mask is None:
            array.write(whole(shape), values)
        else:
            array.write_masked(values, mask)
        chunks, digest = array.chunks, array.seal()
    document = array_document(shape, dtype, chunks, dims, attrs)
    write_file(folder / METADATA, content := encode(document))
    return document, {"dtype": dtype.str, "metadata": _digest(content), "chunks": digest}


def storable(values: NDArray[Any]) -> NDArray[Any]:
    """Every kind of text as NumPy's `str`, and extended precision, which Zarr lacks, as float64."""
    values = np.asarray(values)
    if values.dtype.kind in "SOT":
        labels = [item.decode(errors="replace") if isinstance(item, bytes) else str(item) for item in values.flat]
        return np.array(labels, str).reshape(values.shape)
    return values.astype(np.float64) if values.dtype == np.longdouble else values


def read_manifest(root: int) -> tuple[Json, Json]:
    """The attribute `streampca` and the manifest of the open folder `root`, both checked."""
    content = read_file(MANIFEST, root)
    try:
        manifest = json.loads(content)["attributes"]["streampca_state"]["manifest"]
        intact = content == _manifest_file(manifest)
    except (ValueError, KeyError, TypeError):
        intact = False
    if not intact:
        raise DamageError(f"{MANIFEST} has been changed")
    return _read_document(root, METADATA, manifest["root"])["attributes"]["streampca"], manifest


def read_bundle(root: int) -> tuple[Bundle, str]:
    """What the open folder `root` holds, and its token. Every byte is checked."""
    return _bundle(root, _read_array)


def read_outline(root: int) -> Bundle:
    """The bundle with each array as zeros that take no memory, and with no mask applied. Reads only metadata."""

    def zeros(root: int, entry: Json, mask: NDArray[np.bool_] | None) -> NDArray[Any]:
        shape = _shape_and_chunks(root, entry)[0]
        return np.broadcast_to(np.zeros((), entry["dtype"]), shape[::-1] if entry.get("transposed") else shape)

    return _bundle(root, zeros, masking=False)[0]


def _bundle(
    root: int, read: Callable[[int, Json, NDArray[np.bool_] | None], NDArray[Any]], *, masking: bool = True
) -> tuple[Bundle, str]:
    attrs, manifest = read_manifest(root)
    private, public = {name: read(root, entry, None) for name, entry in manifest["private"].items()}, {}
    for name, entry in manifest["public"].items():
        mask = private.get(MASK) if masking and is_over_features(name, entry["dims"]) else None
        public[name] = Variable(tuple(entry["dims"]), read(root, entry, mask), entry["attrs"], mask)
    return Bundle(public, attrs, private, manifest["record"]), token_of(manifest)


def token_of(manifest: Json) -> str:
    return _digest(encode(manifest))


def _manifest_file(manifest: Json) -> bytes:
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
    if _digest(content) != digest:
        raise DamageError(f"{name} has been changed")
    return dict(json.loads(content))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
