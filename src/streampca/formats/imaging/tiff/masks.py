"""GDAL's ways, besides its no-data tag, to mark pixels that have no data; and its side file."""

import os
import re
from pathlib import Path
from typing import Any

from streampca.errors import DataError
from streampca.formats.imaging.tiff.calibration import calibration_tags
from streampca.formats.imaging.tiff.series import parsed

_ALPHA = (1, 2)  # associated and unassociated
_BUFFER_BYTES = 1 << 22


def masked_by(path: str, tiff: Any) -> str | None:
    """What marks pixels of the open file as having no data, in GDAL's order. None if nothing does."""
    page, is_of_gdal = tiff.pages.first, tiff.is_geotiff or tiff.is_gdal
    pages = (each.aspage() for each in tiff.pages) if is_of_gdal else ()
    if masks := [each for each in pages if each.is_mask and not each.is_reduced]:
        return "its mask band" if any(map(_has_zero, masks)) else None
    if os.path.isfile(beside := f"{path}.msk"):
        with parsed(beside, beside) as other:
            return beside if _has_zero(other.pages.first) else None
    if calibration_tags(page)[0] is not None:
        return None
    if os.path.isfile(beside := f"{path}.aux.xml") and b"<NoDataValue" in Path(beside).read_bytes():
        return f"the no-data value in {beside}"
    has_alpha = page.samplesperpixel in (2, 4) and page.extrasamples and page.extrasamples[-1] in _ALPHA
    if is_of_gdal and has_alpha and page.dtype.char in "BH" and _has_zero(page, last_band=True):
        return "its alpha band"
    return None


def check_side_scaling(path: str) -> None:
    """Refuse a scale or an offset that GDAL keeps beside the file, where it overrides the file's own."""
    if os.path.isfile(beside := f"{path}.aux.xml") and re.search(rb"<(Scale|Offset)>", Path(beside).read_bytes()):
        raise DataError(
            f"{path} has a scale or an offset in {beside}, which streampca does not apply: "
            f"apply it with `gdal_translate -unscale -ot Float32 {path} OUT.tif`"
        )


def _has_zero(page: Any, *, last_band: bool = False) -> bool:
    """Reads the page a strip or tile at a time. A tile may reach beyond the page, and one that is absent is 0."""
    for values, (band, _, top, left, _), _ in page.segments(maxworkers=1, buffersize=_BUFFER_BYTES):
        if last_band and band < page.shaped[0] - 1:
            continue
        bands = slice(-1 if last_band else 0, None)
        if values is None or not values[:, : page.imagelength - top, : page.imagewidth - left, bands].all():
            return True
    return False
