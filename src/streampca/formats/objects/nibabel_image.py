"""Images that the user has loaded with nibabel, in any of its formats."""

import copy
import math
import os
from dataclasses import replace
from typing import Any

import nibabel
import numpy as np
from nibabel.brikhead import AFNIHeader
from nibabel.minc1 import MincHeader, MincImageArrayProxy
from nibabel.openers import ImageOpener
from nibabel.parrec import PARRECArrayProxy, PARRECHeader
from numpy.typing import NDArray

from streampca import costs
from streampca.boxes import Box
from streampca.errors import DataError
from streampca.formats import catalog
from streampca.formats.base import Array, decoded_dtype, reaches_end
from streampca.formats.binary.compressed import finish
from streampca.formats.binary.contiguous import even_steps
from streampca.formats.conventions import minc
from streampca.formats.files import explained
from streampca.formats.geometry import WORLD_AXES, Geometry, placed, spaced
from streampca.formats.imaging import cifti, mgh, nifti
from streampca.formats.imaging.volumes import in_scanner, volume_fields
from streampca.formats.objects import numpy_array
from streampca.formats.objects.adapters import AnnotatedArray, LazyArray

_NAME = "the image"
_OUR_FORMATS = {
    nibabel.Nifti1Image: nifti,
    nibabel.Nifti2Image: nifti,
    nibabel.Cifti2Image: nifti,
    nibabel.MGHImage: mgh,
}
_ALIGNED = 2  # the code that nibabel gives to an affine when it saves an image
_AFNI_AXES = {77001: ("time", "millisecond"), 77002: ("time", "second"), 77003: ("frequency", "hertz")}


def wrap(image: Any) -> Array:
    if not hasattr(image, "dataobj"):
        raise DataError(f"a {type(image).__name__} is not an image with one array: pass its values as a NumPy array")
    if isinstance(image, nibabel.Minc2Image) and (path := image.get_filename()):
        return catalog.open_path(path)
    values, header = _values(image), image.header
    shape = values.header.shape
    if isinstance(image, nibabel.Cifti2Image):
        return cifti.label(values, header.to_xml())
    if isinstance(header, nibabel.Nifti1Header):
        return nifti.label(values, header, _nifti_geometry(image, nifti.geometry_of(header, shape)))
    if isinstance(header, MincHeader):
        return _label_minc(values, image)
    geometry = mgh.geometry_of(image.affine, header)
    if isinstance(image, nibabel.MGHImage) and len(shape) > 3:
        times = mgh.frame_times(header["tr"], shape[3])
        return AnnotatedArray(values, volume_fields(shape, geometry)["axes"], {3: times} if times else {}, geometry)
    fourth, unit = _fourth_axis(header) if len(shape) > 3 else (None, None)
    if fourth and unit:
        units = {**dict.fromkeys(WORLD_AXES, "mm"), fourth: unit}
        steps = zip(units.items(), header.get_zooms(), strict=False)
        geometry = {**geometry, **spaced({axis: (step, unit) for (axis, unit), step in steps})}
    return _label(values, volume_fields(shape, geometry, fourth)["axes"], geometry)


def _label(values: Array, axes: tuple[str | None, ...], geometry: Geometry, start: float = 0.0) -> Array:
    """Give `values` these axes, and evenly spaced labels from `start` along each axis that no affine places."""
    header = replace(values.header, axes=axes, geometry=geometry)
    steps = {axis: found for axis in range(len(axes)) if (found := even_steps(header, axis, start))}
    return AnnotatedArray(values, axes, steps, geometry)


def _nifti_geometry(image: Any, stated: Geometry) -> Geometry:
    """Return the header's geometry, unless the image's affine was changed, which nibabel would save in its place."""
    affine = image.affine
    if affine is None or "affine" not in stated or np.allclose(affine, stated["affine"]):
        return stated
    return {key: value for key, value in stated.items() if key != "qform"} | placed(None, 0, affine, _ALIGNED)


def _fourth_axis(header: Any) -> tuple[str | None, str | None]:
    """Return the name of the fourth axis, and the unit of its step if the header states one."""
    if isinstance(header, AFNIHeader):
        if "TAXIS_NUMS" not in header.info:  # a bucket of maps
            return None, None
        return _AFNI_AXES.get(header.info["TAXIS_NUMS"][2], ("time", None))
    if isinstance(header, PARRECHeader):
        # nibabel lays echoes, phases, gradients and kinds of image along the same axis as the dynamic scans.
        scans = header.get_volume_labels().get("dynamic scan number", ())
        if len(scans) < 2 or (np.diff(scans) <= 0).any():
            return None, None
        return "time", "second" if header.general_info["dyn_scan"] else None
    return "time", None


def _label_minc(values: Array, image: Any) -> Array:
    """Give `values` the names of their axes, which MINC stores in any order, and their geometry."""
    if not isinstance(image.dataobj, MincImageArrayProxy):
        return values  # the names stayed with the file
    file: Any = image.dataobj.minc_file  # nibabel has no public way to the names and the units
    axes = tuple(minc.AXIS_NAMES.get(name, name) for name in file._dim_names)
    steps = {}
    for axis, dimension in zip(axes, file._dims, strict=True):
        step, unit = getattr(dimension, "step", None), getattr(dimension, "units", b"")
        unit = unit.decode("latin-1") if isinstance(unit, bytes) else str(unit)
        steps[axis] = (None if step is None else abs(step), unit or None)
    stored = [axis for axis in axes if axis in WORLD_AXES]
    geometry = spaced(steps) | in_scanner(image.affine[:, [*map(stored.index, WORLD_AXES), 3]])
    start = getattr(file._dims[axes.index("time")], "start", 0.0) if "time" in axes else 0.0
    return _label(values, axes, geometry, float(start))


def _values(image: Any) -> Array:
    """Return the image's values: from memory, by our own reader of its file, or else through nibabel's proxy."""
    data = image.dataobj
    if isinstance(data, np.ndarray):
        return numpy_array.wrap(data, _NAME)
    # Slicing nibabel's proxy would inflate a compressed file from its start on every read.
    path = image.get_filename()
    is_its_file = path and path == getattr(data, "file_like", None)
    if type(image) in _OUR_FORMATS and is_its_file and not path.lower().endswith((".bz2", ".zst")):
        array: Array = _OUR_FORMATS[type(image)].open_file(path, None)
        return array
    if isinstance(data, MincImageArrayProxy):
        return _MincProxy(data, path if isinstance(image.header, MincHeader) else None)
    if isinstance(data, PARRECArrayProxy):
        return _ParrecProxy(data)
    if not hasattr(data, "dtype"):  # such as ECAT's, whose slices nibabel puts in the wrong places
        raise DataError(
            f"the values of this {type(image).__name__} cannot be read in parts: "
            "pass nibabel.Nifti1Image(image.get_fdata(), image.affine)"
        )
    return _NibabelProxy(data)


class _NibabelProxy(LazyArray):
    """Values that only nibabel can read. It stops short of a compressed file's checksum, so that is checked here."""

    def __init__(self, proxy: Any) -> None:
        rank, path = len(proxy.shape), getattr(proxy, "file_like", None)
        name = path if isinstance(path, str) else _NAME
        dtype = np.result_type(decoded_dtype(np.dtype(proxy.dtype), name), np.float64)
        super().__init__(proxy, name, dtype, (1,) * rank, tuple(range(rank))[::-1], cost=costs.READ_LAZY)
        self._unverified = name.lower().endswith((".gz", ".mgz", ".bz2", ".zst"))

    def read(self, box: Box, out: NDArray[Any]) -> NDArray[Any]:
        if out.size and reaches_end(box, self.header.shape):
            self.verify()
        return super().read(box, out)

    def verify(self) -> None:
        if self._unverified:
            with explained(self.header.name, Exception):  # each decompressor has exceptions of its own
                finish(ImageOpener(self.source.file_like).fobj)  # type: ignore[arg-type]
            self._unverified = False


class _ParrecProxy(_NibabelProxy):
    """A Philips PAR/REC image, read by its path: threads would share the position of nibabel's one open file."""

    def __init__(self, proxy: Any) -> None:
        proxy = copy.copy(proxy)
        proxy.file_like = getattr(proxy.file_like, "name", proxy.file_like)
        if not isinstance(proxy.file_like, str):
            raise DataError("this PAR/REC image is not in a file: pass image.get_fdata()")
        super().__init__(proxy)
        if (np.diff(proxy._slice_indices, prepend=-1) != 1).any():
            # To sort the slices, nibabel maps the whole file, copies it and reshapes the copy.
            whole = 3 * math.prod(proxy.shape) * proxy.dtype.itemsize
            self.header = replace(self.header, read_memory=self.header.read_memory + whole)


class _MincProxy(LazyArray):
    """MINC's real values, which nibabel scales slice by slice. A pickled copy opens the file again."""

    def __init__(self, proxy: Any, path: str | None) -> None:
        rank, self._path = len(proxy.shape), path and os.path.abspath(path)
        super().__init__(
            proxy, path or _NAME, np.dtype(np.float64), (1,) * rank, tuple(range(rank)), cost=costs.READ_LAZY
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return (_load_minc, (self._path,)) if self._path else (numpy_array.wrap, (np.asarray(self.source), _NAME))


def _load_minc(path: str) -> Array:
    return _values(nibabel.load(path))
