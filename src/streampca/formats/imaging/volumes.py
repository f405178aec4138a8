"""The axes of a volume, or of a series of volumes, as NIfTI, MGH and their relatives lay them out."""

from typing import Any

from streampca.boxes import Shape
from streampca.formats.geometry import WORLD_AXES, Geometry, placed

_SCANNER = 1  # NIfTI's code for the scanner's own space


def volume_facts(shape: Shape, geometry: Geometry, fourth: str | None = "time") -> dict[str, Any]:
    """The header fields of an array whose first three axes are space, and whose fourth is named `fourth`."""
    axes = (*WORLD_AXES, fourth, *[None] * len(shape))[: len(shape)]
    return {"axes": axes, "time": 3 if "time" in axes else None, "geometry": geometry}


def in_scanner(affine: Any) -> dict[str, Any]:
    """The geometry for a format that has one affine, or for an image that was made without any."""
    return {} if affine is None else placed(affine, _SCANNER, affine, _SCANNER)
