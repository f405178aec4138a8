"""CIFTI-2: a matrix in a NIfTI-2 file, whose axes an XML extension describes.

The XML is read with ElementTree, since nibabel takes a hundred times as long to build an object for every index.
"""

import struct
from typing import IO, Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from streampca.boxes import Shape
from streampca.errors import DataError
from streampca.formats.base import Array
from streampca.formats.files import explained
from streampca.formats.geometry import BRAIN_AXES
from streampca.formats.imaging import brain_models
from streampca.formats.imaging.volumes import read_exactly
from streampca.formats.objects.adapters import AnnotatedArray
from streampca.model import Coordinate

_EXTENSION_CODE = 32
_AXIS_NAMES = {
    "SERIES": "time",
    "SCALARS": "map",
    "LABELS": "map",
    "BRAIN_MODELS": "grayordinate",
    "PARCELS": "parcel",
}
_SERIES_NAMES = {"HERTZ": "frequency", "METER": "distance", "RADIAN": "angle"}
"""A series in any of these units is not time."""


def find_xml(file: IO[bytes], end: int, byte_order: str) -> bytes | None:
    """Read the CIFTI extension, if there is one between `file`'s position, just past the header, and byte `end`."""
    read_exactly(file, 4)
    while file.tell() < end:
        length, code = struct.unpack(f"{byte_order}ii", read_exactly(file, 8))
        if not 8 <= length <= end:
            break
        content = read_exactly(file, length - 8)
        if code == _EXTENSION_CODE:
            return content.rstrip(b"\0")
    return None


def label(matrix: Array, xml: bytes) -> Array:
    """Give `matrix` the axis names, coordinates and geometry that `xml` describes."""
    name, shape = matrix.header.name, matrix.header.shape
    with explained(name, ElementTree.ParseError, KeyError, ValueError):
        root = ElementTree.fromstring(xml)
        if float(root.attrib["Version"]) < 2:
            raise DataError(
                f"{name} is CIFTI-1: convert it with `wb_command -file-convert -cifti-version-convert IN 2 OUT`"
            )
        by_axis = {
            int(axis): mapping
            for mapping in root.iter("MatrixIndicesMap")
            for axis in mapping.attrib["AppliesToMatrixDimension"].split(",")
        }
        if undescribed := set(range(len(shape))) - by_axis.keys():
            raise DataError(
                f"{name} does not say what its axis {min(undescribed)} is: pass its values as a NumPy array"
            )
        mappings = [by_axis[axis] for axis in range(len(shape))]
        kinds = [_axis_name(mapping) for mapping in mappings]
        # Both axes of a connectivity matrix are of one kind; the last keeps the plain name.
        axes = tuple(f"{kind}_{axis}" if kind in kinds[axis + 1 :] else kind for axis, kind in enumerate(kinds))
        geometry: dict[str, Any] = {}
        for kind, mapping, size in zip(kinds, mappings, shape, strict=True):
            if kind not in BRAIN_AXES:
                continue
            if (count := brain_models.count(mapping)) != size:
                raise DataError(
                    f"{name} has {size:,} values along an axis of {count:,} {kind}s: write it again with the right "
                    "axes, or pass its values as a NumPy array"
                )
            geometry["cifti"] = brain_models.pack(mapping) | {"kept": [0, size, 1]}
        return AnnotatedArray(matrix, axes, _coordinates(mappings, shape), geometry)


def _axis_name(mapping: Element) -> str:
    name = _AXIS_NAMES[mapping.attrib["IndicesMapToDataType"].removeprefix("CIFTI_INDEX_TYPE_")]
    return _SERIES_NAMES.get(mapping.get("SeriesUnit", "").upper(), name) if name == "time" else name


def _coordinates(mappings: list[Element], shape: Shape) -> dict[int, Coordinate]:
    """Return the labels of each axis that has any: a series' even steps, or the names of its parcels or maps."""
    coordinates = {}
    for axis, (mapping, size) in enumerate(zip(mappings, shape, strict=True)):
        names = [parcel.attrib["Name"] for parcel in mapping.iter("Parcel")]
        names += [title.text or "" for title in mapping.iter("MapName")]
        if "SeriesStep" in mapping.attrib:
            start, step, exponent = (float(mapping.get(f"Series{key}", 0)) for key in ("Start", "Step", "Exponent"))
            points = (start + step * np.arange(size)) * 10**exponent
            unit = mapping.get("SeriesUnit")
            coordinates[axis] = Coordinate(points, {"units": unit.lower()} if unit else {})
        elif len(names) == size:
            coordinates[axis] = Coordinate(np.array(names))
    return coordinates
