"""Packing CIFTI's brain models or parcels into a few kilobytes of JSON, which a saved model keeps for export."""

import base64
import functools
import hashlib
import zlib
from collections.abc import Callable, Mapping
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray

_INDEX_COLUMNS = {"VertexIndices": 1, "Vertices": 1, "VoxelIndicesIJK": 3}


def pack(mapping: Element) -> dict[str, Any]:
    """Pack a `MatrixIndicesMap` as its compressed "xml", and a "digest" that is the same whichever program wrote it."""
    mapping.tail = None
    return _pack(ElementTree.tostring(mapping, "unicode"))


def unpack(packed: Mapping[str, Any]) -> Element:
    """Restore the `MatrixIndicesMap` that `pack` was given."""
    mapping = ElementTree.fromstring(zlib.decompress(base64.b64decode(packed["xml"])))
    _rewrite_indices(mapping, lambda steps: steps.cumsum(axis=0))
    return mapping


def count(mapping: Element) -> int:
    """Count the grayordinates or parcels that a `MatrixIndicesMap` describes."""
    return sum(int(model.attrib["IndexCount"]) for model in mapping.findall("BrainModel")) + len(
        mapping.findall("Parcel")
    )


@functools.lru_cache(maxsize=2)  # a study's files share their brain models
def _pack(xml: str) -> dict[str, Any]:
    mapping = ElementTree.fromstring(xml)
    # Indices mostly rise by one, so their differences compress twenty times better than they do.
    _rewrite_indices(mapping, lambda indices: np.diff(indices, axis=0, prepend=0))
    compressed = zlib.compress(ElementTree.tostring(mapping))
    return {"xml": base64.b64encode(compressed).decode(), "digest": _digest(mapping)}


def _rewrite_indices(mapping: Element, change: Callable[[NDArray[np.int64]], NDArray[np.int64]]) -> None:
    """Apply `change` in place to each list of vertices or voxels, as an array with one row for each."""
    for tag, columns in _INDEX_COLUMNS.items():
        for element in mapping.iter(tag):
            indices = np.array((element.text or "").split(), np.int64).reshape(-1, columns)
            element.text = " ".join(map(str, change(indices).ravel().tolist()))


def _digest(mapping: Element) -> str:
    """Hash the structures, their indices and the affine, but not the way in which the XML spells them."""
    parts = [
        (part.get("BrainStructure") or part.get("Name"), sorted(indices.text for indices in part if indices.text))
        for part in sorted(mapping, key=lambda part: int(part.get("IndexOffset", 0)))  # models come in any order
        if part.tag in ("BrainModel", "Parcel")
    ]
    matrix = mapping.findtext("Volume/TransformationMatrixVoxelIndicesIJKtoXYZ", "")
    affine = [round(1000 * float(entry)) for entry in matrix.split()]
    return hashlib.sha256(repr((parts, affine)).encode()).hexdigest()
