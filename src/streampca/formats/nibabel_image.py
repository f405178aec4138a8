"""nibabel's images."""

from typing import Any

import nibabel
import numpy as np
from nibabel.openers import ImageOpener
from numpy.typing import NDArray

from streampca.boxes import Box
from streampca.errors import DataError
from streampca.formats import cifti, memory, mgh, nifti
from streampca.formats.base import Array, reaches_end
from streampca.formats.files import explained
from streampca.formats.labelled import Labelled
from streampca.formats.sliced import Sliced
from streampca.formats.streamed import finish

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
    return _Proxy(data)


class _Proxy(Sliced):
    """Values that only nibabel can read. It stops inflating where they end, short of a compressed file's checksum."""

    def __init__(self, proxy: Any) -> None:
        rank, path = len(proxy.shape), getattr(proxy, "file_like", None)
        order, dtype = tuple(range(rank))[::-1], np.result_type(proxy.dtype, np.float64)
        super().__init__(proxy, path if isinstance(path, str) else _NAME, dtype, (1,) * rank, order, cost=2e-9)
        self._unverified = isinstance(path, str) and path.lower().endswith((".gz", ".mgz", ".bz2", ".zst"))

    def read(self, box: Box, out: NDArray[Any]) -> NDArray[Any]:
        if out.size and reaches_end(box, self.header.shape):
            self.verify()
        return super().read(box, out)

    def verify(self) -> None:
        if self._unverified:
            with explained(self.header.name, Exception):  # each decompressor has exceptions of its own
                finish(ImageOpener(self.source.file_like).fobj)  # type: ignore[arg-type]
            self._unverified = False
