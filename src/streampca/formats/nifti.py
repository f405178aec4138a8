"""NIfTI-1 and NIfTI-2. nibabel parses the header; the values are read directly."""

import functools
import logging
from typing import Any

from streampca.errors import DataError, require
from streampca.formats import cifti
from streampca.formats.base import Array
from streampca.formats.geometry import WORLD_AXES, Geometry, placed, spaced
from streampca.formats.gzipped import inflated, open_array, read_exactly
from streampca.formats.plain import Layout

_nibabel = require("nibabel", "imaging")

_HEADER_CLASSES = {
    kind.sizeof_hdr.to_bytes(4, order): kind
    for kind in (_nibabel.Nifti1Header, _nibabel.Nifti2Header)
    for order in ("little", "big")
}
_CIFTI_INTENTS = range(3000, 3100)
_SILENT = logging.Logger(__name__, logging.CRITICAL + 1)


def open_file(path: str, dataset: str | None) -> Array:
    with inflated(path, _nibabel.spatialimages.HeaderDataError, ValueError, KeyError, OverflowError) as file:
        start = read_exactly(file, 4)
        if not (kind := _HEADER_CLASSES.get(start)):
            raise DataError(f"{path} is not a NIfTI file: check what wrote it, and give it the right extension")
        header, layout, facts = _parse(kind, start + read_exactly(file, kind.sizeof_hdr - 4))
        if int(header["intent_code"]) in _CIFTI_INTENTS:
            return cifti.open_matrix(path, layout, file, header.endianness)
    return open_array(path, layout, **facts)


def volume_facts(rank: int, geometry: Geometry) -> dict[str, Any]:
    """The header fields of a volume, or of a series of them."""
    axes = (*WORLD_AXES, "time", *[None] * rank)[:rank]
    return {"axes": axes, "time": 3 if rank > 3 else None, "geometry": geometry}


def geometry_of(header: Any) -> Geometry:
    space, time = (_nibabel.nifti1.unit_codes.label.get(int(header["xyzt_units"]) & bits) for bits in (0o07, 0o70))
    steps = zip((*WORLD_AXES, "time"), header.get_zooms(), (space, space, space, time), strict=False)
    # The shortest decimal that rounds to the float32 is the 0.72 s that was meant.
    spacing = spaced({axis: (str(step), unit) for axis, step, unit in steps})
    return spacing | placed(*header.get_qform(coded=True), *header.get_sform(coded=True))


@functools.lru_cache(maxsize=16)  # the files of a study tend to have one header, and parsing it is most of opening
def _parse(kind: Any, block: bytes) -> tuple[Any, Layout, dict[str, Any]]:
    header = kind(block, check=False)
    header.check_fix(logger=_SILENT, error_level=logging.ERROR)
    if header["magic"] != kind.single_magic:
        raise ValueError("it is a header whose values are in another file")
    slope, intercept = header.get_slope_inter()
    layout = Layout(
        offset=max(header.get_data_offset(), kind.single_vox_offset),
        shape=header.get_data_shape(),
        dtype=header.get_data_dtype(),
        fortran=True,
        slope=slope or 1.0,
        intercept=intercept or 0.0,
    )
    return header, layout, volume_facts(len(layout.shape), geometry_of(header))
