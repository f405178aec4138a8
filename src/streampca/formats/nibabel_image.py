"""nibabel's images."""

from typing import Any

import nibabel
import numpy as np

from streampca.errors import DataError
from streampca.formats import cifti, memory, mgh, nifti
from streampca.formats.base import Array
from streampca.formats.labelled import Labelled
from streampca.formats.sliced import Sliced

_NAME = "the image"
_OUR_FORMATS = {
    nibabel.Nifti1Image: nifti,
    nibabel.Nifti2Image: nifti,
    nibabel.Cifti2Image: nifti,
    nibabel.MGHImage: mgh,
}


def wrap(image: Any) -> Array:
    if not hasattr(image, "dataobj"):
        raise DataError(f"a {type(image).__name__} is not an image with one array: pass its values as a NumPy array")
    values = _values(image)
    if isinstance(image, nibabel.Cifti2Image):
        return cifti.label(values, image.header.to_xml())
    if isinstance(image.header, nibabel.Nifti1Header):
        geometry = nifti.geometry_of(image.header)
    else:
        geometry = mgh.geometry_of(image.affine, image.header)
    axes = nifti.volume_facts(image.ndim, geometry)["axes"]
    return Labelled(values, axes, {}, geometry)


def _values(image: Any) -> Array:
    data = image.dataobj
    if isinstance(data, np.ndarray):
        return memory.wrap(data, _NAME)
    # Slicing nibabel's proxy would inflate a compressed file from its start on every read.
    path = image.get_filename()
    if type(image) in _OUR_FORMATS and path and path == data.file_like and not path.endswith((".bz2", ".zst")):
        array: Array = _OUR_FORMATS[type(image)].open_file(path, None)
        return array
    rank = len(data.shape)
    return Sliced(data, _NAME, np.result_type(data.dtype, np.float64), (1,) * rank, tuple(range(rank))[::-1], cost=2e-9)
