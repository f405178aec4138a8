"""NIfTI-1 and NIfTI-2. nibabel parses the header; the values are read directly.

A header that nibabel rejects and the reference C library accepts is read as that library reads it.
"""

import functools
import logging
import math
from dataclasses import replace
from typing import Any

import numpy as np

from streampca.boxes import Shape
from streampca.errors import DataError, require
from streampca.formats.base import Array
from streampca.formats.binary.contiguous import ByteLayout, even_steps
from streampca.formats.geometry import WORLD_AXES, Geometry, placed, spaced
from streampca.formats.imaging import cifti
from streampca.formats.imaging.volumes import has_length, inflated, open_array, read_exactly, volume_fields
from streampca.formats.objects.adapters import AnnotatedArray

_nibabel = require("nibabel", "imaging")

_HEADER_CLASSES = {
    kind.sizeof_hdr.to_bytes(4, order): kind
    for kind in (_nibabel.Nifti1Header, _nibabel.Nifti2Header)
    for order in ("little", "big")
}
_CIFTI_INTENTS = range(3000, 3100)
_VECTOR_INTENTS = {*range(1004, 1011), 2003, 2004, *range(2006, 2010)}
"""Matrices, vectors, meshes, colours and FSL's warps: each voxel has several components."""
_SPACE_UNITS = {1: "meter", 2: "millimeter", 3: "micrometer"}
_FOURTH_AXES = {
    8: ("time", "second"),
    16: ("time", "millisecond"),
    24: ("time", "microsecond"),
    32: ("frequency", "hertz"),
    40: ("frequency", "ppm"),
    48: ("frequency", "radian per second"),
}
"""The name and the unit of the fourth axis, by the upper bits of `xyzt_units`."""
_TYPES_NOT_READ = {
    1: "one bit for each voxel: save it as uint8 in the program that wrote it",
    **dict.fromkeys(
        (128, 2304),
        "colours, not one number a voxel: pass one channel, such as numpy.asarray(nibabel.load(PATH).dataobj)['R']",
    ),
    **dict.fromkeys(
        (32, 1792),
        "complex numbers, as NIfTI-MRS does: pass their magnitude, numpy.abs(nibabel.load(PATH).dataobj), or their "
        "real and imaginary parts side by side",
    ),
    **dict.fromkeys(
        (1536, 2048), "128-bit floats, which differ between machines: save it as float64 in the program that wrote it"
    ),
}
_SILENT = logging.Logger(__name__, logging.CRITICAL + 1)


class _UnsupportedHeader(Exception):
    """A header that is not damaged, but cannot be followed. The message follows the file's name."""


def open_file(path: str, dataset: str | None) -> Array:
    with inflated(path, _nibabel.spatialimages.HeaderDataError, ValueError, KeyError, OverflowError) as file:
        start = read_exactly(file, 4)
        kind = _HEADER_CLASSES.get(start, _nibabel.Nifti1Header)  # whose signature counts, whatever size it states
        block = start + (
            read_exactly(file, kind.sizeof_hdr - 4) if start in _HEADER_CLASSES else file.read(kind.sizeof_hdr - 4)
        )
        try:
            header, layout, fields = _parse(kind, block)
        except _UnsupportedHeader as reason:
            raise DataError(f"{path} {reason}") from None
        # A volume may have inherited the intent from the CIFTI file that it was made from.
        is_matrix = int(header["intent_code"]) in _CIFTI_INTENTS and layout.shape[:4] == (1, 1, 1, 1)
        if is_matrix and (xml := cifti.find_xml(file, layout.offset, header.endianness)):
            return cifti.label(open_array(path, replace(layout, shape=layout.shape[4:])), xml)
    # Some writers leave out the four bytes between the header and the values, which only the length shows.
    if header["vox_offset"] < layout.offset and has_length(path, layout.end - 4):
        layout = replace(layout, offset=kind.sizeof_hdr)
    if 0 in header.get_data_shape() and not has_length(path, layout.end):
        raise DataError(
            f"{path} has the shape {header.get_data_shape()}, as when its writer stops before it has completed the "
            "header: write it again, or wait until it has been written"
        )
    array = open_array(path, layout, **fields)
    return label(array, header, fields["geometry"]) if header["toffset"] else array


def label(array: Array, header: Any, geometry: Geometry) -> Array:
    """Give `array` this geometry, and the axis names and coordinates that a NIfTI header states."""
    shape = array.header.shape
    described = replace(array.header, **volume_fields(shape, geometry, _fourth_axis(header, shape)[0]))
    start = float(str(header["toffset"])) if np.isfinite(header["toffset"]) else 0.0
    steps = {axis: even_steps(described, axis, start if axis == 3 else 0.0) for axis in range(len(shape))}
    return AnnotatedArray(array, described.axes, {axis: found for axis, found in steps.items() if found}, geometry)


def geometry_of(header: Any, shape: Shape) -> Geometry:
    """Return the spacing, units and affines that a NIfTI header states."""
    space = _SPACE_UNITS.get(int(header["xyzt_units"]) & 0o07)
    axes = [*((axis, space) for axis in WORLD_AXES), _fourth_axis(header, shape)]
    # The shortest decimal that rounds to the float32 is the 0.72 s that was meant.
    steps = {axis: (str(step), unit) for (axis, unit), step in zip(axes, header.get_zooms(), strict=False) if axis}
    return spaced(steps) | placed(*_qform(header), *header.get_sform(coded=True))


def _fourth_axis(header: Any, shape: Shape) -> tuple[str | None, str | None]:
    """Return the name of the fourth axis and the unit of its steps. It is time unless the header says otherwise."""
    if shape[3:4] == (1,) and math.prod(shape[4:]) > 1:
        return None, None  # it only keeps the place of time before a later axis, as in AFNI's buckets
    if len(shape) == 4 and int(header["intent_code"]) in _VECTOR_INTENTS:
        return "vector", None
    return _FOURTH_AXES.get(int(header["xyzt_units"]) & 0o70, ("time", None))


def _qform(header: Any) -> tuple[Any, int]:
    """Return the qform and its code. A quaternion that was rounded to more than unit length is taken as a half turn."""
    header, fields = header.copy(), ("quatern_b", "quatern_c", "quatern_d")
    header.check_fix(logger=_SILENT, error_level=logging.CRITICAL)  # an image's header may have been edited
    with np.errstate(all="ignore"):  # `placed` leaves out a form that is not finite
        try:
            return header.get_qform(coded=True)  # type: ignore[no-any-return]
        except ValueError:
            vector = np.array([header[field] for field in fields], np.float64)
            for field in fields:
                header[field] = 0
            affine, code = header.get_qform(coded=True)
            affine[:3, :3] = _nibabel.quaternions.quat2mat([0, *vector]) @ affine[:3, :3]  # which normalises it
            return affine, code


@functools.lru_cache(maxsize=16)  # the files of a study tend to have one header, and parsing it is most of opening
def _parse(kind: Any, block: bytes) -> tuple[Any, ByteLayout, dict[str, Any]]:
    """Parse a header's bytes into nibabel's header, the layout of the values, and the fields for our own header."""
    header = kind(block.ljust(kind.sizeof_hdr, b"\0"), check=False)
    if header["magic"] not in (kind.single_magic, kind.pair_magic):
        raise _UnsupportedHeader("is not a NIfTI file: check what wrote it, and give it the right extension")
    if header["magic"] == kind.pair_magic and header["vox_offset"] < kind.single_vox_offset:
        raise _UnsupportedHeader(
            "is a header whose values are in another file: name the two NAME.hdr and NAME.img, and join them with "
            "`nib-convert NAME.img OUT.nii`"
        )
    if reason := _TYPES_NOT_READ.get(int(header["datatype"])):
        raise _UnsupportedHeader(f"holds {reason}")
    if header["vox_offset"] < kind.single_vox_offset:
        header["vox_offset"] = 0  # the standard takes any such value for the least possible, but nibabel only this
    if not np.isfinite(header["scl_inter"]):
        header["scl_inter"] = 0
    header.check_fix(logger=_SILENT, error_level=logging.ERROR)
    slope, intercept = header.get_slope_inter()
    layout = ByteLayout(
        offset=max(header.get_data_offset(), kind.single_vox_offset),
        shape=_shape(header),
        dtype=header.get_data_dtype(),
        fortran=True,
        slope=slope or 1.0,
        intercept=intercept or 0.0,
    )
    shape = layout.shape
    return header, layout, volume_fields(shape, geometry_of(header, shape), _fourth_axis(header, shape)[0])


def _shape(header: Any) -> Shape:
    """Return the shape, with FreeSurfer's two ways to write a long vector undone, and 1 for a later size of 0."""
    first, *later = header.get_data_shape()
    if min(first, *later, 0) < 0:
        raise _UnsupportedHeader(
            f"has the shape {(first, *later)}, as when an axis is longer than the 32,767 that NIfTI-1 allows: "
            "write it again as NIfTI-2"
        )
    return first, *(size or 1 for size in later)
