"""CIFTI-2: a matrix in a NIfTI-2 file, whose axes an XML extension describes.

The XML is read with ElementTree, since nibabel takes a hundred times as long to build an object for every index.
"""

import struct
from dataclasses import replace
from typing import IO, Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from streampca.boxes import Shape
from streampca.errors import DataError
from streampca.formats import brain_models
from streampca.formats.base import Array
from streampca.formats.files import explained
from streampca.formats.gzipped import open_array, read_exactly
from streampca.formats.labelled import Labelled
from streampca.formats.plain import Layout
from streampca.model import Coordinate

_EXTENSION_CODE = 32
_AXIS_NAMES = {
    "SERIES": "time",
    "SCALARS": "map",
    "LABELS": "map",
    "BRAIN_MODELS": "grayordinate",
    "PARCELS": "parcel",
}


def open_matrix(path: str, layout: Layout, file: IO[bytes], byte_order: str) -> Array:
    """`file` is just past the NIfTI header."""
    matrix = open_array(path, replace(layout, shape=layout.shape[4:]))
    read_exactly(file, 4)
    while file.tell() < layout.offset:
        length, code = struct.unpack(f"{byte_order}ii", read_exactly(file, 8))
        if not 8 <= length <= layout.offset:
            break
        content = read_exactly(file, length - 8)
        if code == _EXTENSION_CODE:
            return label(matrix, content.rstrip(b"\0"))
    raise ValueError("its header says CIFTI, but it has no CIFTI extension")


def label(matrix: Array, xml: bytes) -> Array:
    """`matrix` with the axis names, coordinates and geometry that `xml` gives."""
    name, shape = matrix.header.name, matrix.header.shape
    with explained(name, ElementTree.ParseError, KeyError, ValueError):
        root = ElementTree.fromstring(xml)
        if float(root.attrib["Version"]) < 2:
            raise DataError(f"{name} is CIFTI-1: convert it with `wb_command -file-convert -cifti-version-convert`")
        by_axis = {
            int(axis): mapping
            for mapping in root.iter("MatrixIndicesMap")
            for axis in mapping.attrib["AppliesToMatrixDimension"].split(",")
        }
        mappings = [by_axis[axis] for axis in range(len(shape))]
        kinds = [
            _AXIS_NAMES[each.attrib["IndicesMapToDataType"].removeprefix("CIFTI_INDEX_TYPE_")] for each in mappings
        ]
        # Both axes of a connectivity matrix are of one kind; the last keeps the plain name.
        axes = tuple(f"{kind}_{axis}" if kind in kinds[axis + 1 :] else kind for axis, kind in enumerate(kinds))
        geometry: dict[str, Any] = {}
        if kinds[-1] in ("grayordinate", "parcel"):
            geometry["cifti"] = brain_models.pack(mappings[-1]) | {"kept": [0, shape[-1], 1]}
        return Labelled(matrix, axes, _coordinates(mappings, shape), geometry)


def _coordinates(mappings: list[Element], shape: Shape) -> dict[int, Coordinate]:
    coordinates = {}
    for axis, (mapping, size) in enumerate(zip(mappings, shape, strict=True)):
        names = [parcel.attrib["Name"] for parcel in mapping.iter("Parcel")]
        names += [title.text or "" for title in mapping.iter("MapName")]
        if "SeriesStep" in mapping.attrib:
            start, step, exponent = (float(mapping.attrib[f"Series{key}"]) for key in ("Start", "Step", "Exponent"))
            points = (start + step * np.arange(size)) * 10**exponent
            coordinates[axis] = Coordinate(points, {"units": mapping.attrib["SeriesUnit"].lower()})
        elif len(names) == size:
            coordinates[axis] = Coordinate(np.array(names))
    return coordinates
