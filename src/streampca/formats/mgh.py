"""FreeSurfer's .mgh and .mgz."""

from typing import Any

from streampca.errors import require
from streampca.formats.base import Array
from streampca.formats.geometry import WORLD_AXES, Geometry, placed, spaced
from streampca.formats.gzipped import inflated, open_array, read_exactly
from streampca.formats.nifti import volume_facts
from streampca.formats.plain import Layout

_mgh = require("nibabel.freesurfer.mghformat", "imaging")

_VERSION = b"\0\0\0\1"
_SCANNER = 1  # NIfTI's code for the space that an MGH affine leads to


def open_file(path: str, dataset: str | None) -> Array:
    with inflated(path, ValueError, KeyError) as file:
        block = read_exactly(file, _mgh.DATA_OFFSET)
        if not block.startswith(_VERSION):
            raise ValueError("it does not start as an MGH file does")
        header = _mgh.MGHHeader(block[: _mgh.header_dtype.itemsize], check=False)
        layout = Layout(_mgh.DATA_OFFSET, tuple(map(int, header.get_data_shape())), header.get_data_dtype(), True)
    return open_array(path, layout, **volume_facts(len(layout.shape), geometry_of(header.get_affine(), header)))


def geometry_of(affine: Any, header: Any) -> Geometry:
    steps = {axis: (step, "mm") for axis, step in zip(WORLD_AXES, header.get_zooms(), strict=False)}
    return spaced(steps) | placed(affine, _SCANNER, affine, _SCANNER)
