"""FreeSurfer's .mgh and .mgz."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from streampca.errors import DataError, require
from streampca.formats.base import Array
from streampca.formats.binary.contiguous import ByteLayout
from streampca.formats.geometry import WORLD_AXES, Geometry, spaced
from streampca.formats.imaging.volumes import in_scanner, inflated, open_array, read_exactly, volume_fields
from streampca.formats.objects.adapters import AnnotatedArray
from streampca.model import Coordinate

_mgh = require("nibabel.freesurfer.mghformat", "imaging")

_TYPES = {0: ">u1", 1: ">i4", 2: ">i8", 3: ">f4", 4: ">i2", 7: ">c8", 10: ">u2"}
_TYPES_NOT_READ = {5: "bitmaps", 6: "tensors", 8: "complex numbers", 9: "colours"}
_WARP_INTENTS = (3, 4)


class _MghSeries(AnnotatedArray):
    """A series of volumes. Its repetition time follows the values, so a .mgz is inflated for it only on demand."""

    def __init__(self, array: Array, end: int) -> None:
        super().__init__(array, array.header.axes, {}, array.header.geometry)
        self._end = end

    def coordinate(self, axis: int) -> Coordinate | None:
        return frame_times(self._repetition_time, self.header.shape[3]) if axis == 3 else super().coordinate(axis)

    @cached_property
    def _repetition_time(self) -> Any:
        with inflated(str(self.header.location)) as file:
            file.seek(self._end)
            footer = file.read(4)
        return np.frombuffer(footer, ">f4")[0] if len(footer) == 4 else 0  # the footer is optional


def open_file(path: str, dataset: str | None) -> Array:
    with inflated(path, ValueError) as file:
        block = read_exactly(file, _mgh.DATA_OFFSET)
        header = _mgh.MGHHeader(block[: _mgh.header_dtype.itemsize], check=False)
        intent, version = divmod(int(header["version"]), 256)  # newer FreeSurfers keep both in one field
        if version != 1 or not -1 <= intent <= 0xFFFF:
            raise ValueError("it does not start as an MGH file does")
        if (code := int(header["type"])) in _TYPES_NOT_READ:
            raise DataError(f"{path} holds {_TYPES_NOT_READ[code]} (MGH type {code}): save it with the type float")
        if code not in _TYPES:
            raise ValueError(f"MGH has no type {code}")
        layout = ByteLayout(_mgh.DATA_OFFSET, tuple(map(int, header.get_data_shape())), np.dtype(_TYPES[code]), True)
    fourth = "vector" if intent in _WARP_INTENTS else "time"
    array = open_array(path, layout, **volume_fields(layout.shape, geometry_of(header.get_affine(), header), fourth))
    return array if array.header.time is None else _MghSeries(array, layout.end)


def geometry_of(affine: Any, header: Any) -> Geometry:
    """Return the geometry of an image that has one affine, and whose header gives its voxel sizes in millimetres."""
    steps = {axis: (step, "mm") for axis, step in zip(WORLD_AXES, header.get_zooms(), strict=False)}
    return spaced(steps) | in_scanner(affine)


def frame_times(repetition_time: Any, count: int) -> Coordinate | None:
    """Return the times of `count` frames, or None if the repetition time, a float32 in milliseconds, is unset."""
    step = float(str(repetition_time))
    return Coordinate(np.arange(count) * step, {"units": "millisecond"}) if 0 < step < math.inf else None
