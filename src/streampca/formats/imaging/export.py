"""Writing spatial maps as files that FSLeyes, Workbench and Fiji open in the input's geometry."""

from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from streampca.errors import UsageError, require
from streampca.formats.geometry import BRAIN_AXES, WORLD_AXES, Geometry
from streampca.formats.imaging import brain_models

_MICROMETERS = {"nanometer": 1e-3, "micrometer": 1.0, "millimeter": 1e3, "centimeter": 1e4, "meter": 1e6}
_LONGEST_NIFTI1_AXIS = 32767


def write_maps(path: str, maps: NDArray[Any], axes: Sequence[str], geometry: Geometry) -> None:
    """Write `maps`, of shape (k, *space) with `axes` naming the space, as float32 with 0 for NaN."""
    writers = {
        (".dscalar.nii", ".pscalar.nii"): _write_cifti,
        (".nii", ".nii.gz"): _write_nifti,
        (".tif", ".tiff"): _write_tiff,
    }
    write = next((writer for endings, writer in writers.items() if path.lower().endswith(endings)), None)
    if write is None:
        raise UsageError("maps are exported as .nii.gz, .nii, .dscalar.nii, .pscalar.nii or .tif: use one of these")
    if ("cifti" in geometry) != (write is _write_cifti):
        raise UsageError(
            "these maps lie on brain models or parcels, not on a grid: export them as .dscalar.nii or .pscalar.nii"
            if "cifti" in geometry
            else "the input was not CIFTI, so these maps have no brain models: export them as .nii.gz or .tif"
        )
    values = maps.astype(np.float32)
    for each in values:
        each[np.isnan(each)] = 0
    write(path, values, axes, geometry)


def _write_nifti(path: str, maps: NDArray[Any], axes: Sequence[str], geometry: Geometry) -> None:
    nibabel = require("nibabel", "imaging")
    volumes = np.moveaxis(_arrange(maps, axes, WORLD_AXES, () if "affine" in geometry else WORLD_AXES), 0, -1)
    steps, unit = _spacing(geometry)
    kind = nibabel.Nifti1Image if max(volumes.shape) <= _LONGEST_NIFTI1_AXIS else nibabel.Nifti2Image
    image = kind(volumes, np.array(geometry.get("affine", np.diag([*steps, 1.0]))))
    if "qform" in geometry or "sform" in geometry:
        for form, assign in (("qform", image.set_qform), ("sform", image.set_sform)):
            assign(*(np.array(geometry[form]["affine"]), geometry[form]["code"]) if form in geometry else (None, 0))
    image.header.set_xyzt_units(unit if unit in ("mm", "micron", "meter") else "unknown")
    image.to_filename(path)


def _write_tiff(path: str, maps: NDArray[Any], axes: Sequence[str], geometry: Geometry) -> None:
    (x, y, z), unit = _spacing(geometry)
    stack = _arrange(maps, axes, ("z", "c", "y", "x"), ("c", "z", "y", "x"), from_last=True)
    require("tifffile", "imaging").imwrite(
        path,
        # As bytes, since an array goes through `ndarray.tofile`, which does not report a full disk as such.
        (stack[page].tobytes() for page in np.ndindex(stack.shape[:-2])),
        shape=stack.shape,
        dtype=stack.dtype,
        imagej=True,
        photometric="minisblack",
        resolution=(1 / x, 1 / y),
        metadata={"axes": "TZCYX", "spacing": z, "unit": unit or "pixel"},  # a component is a frame
    )


def _write_cifti(path: str, maps: NDArray[Any], axes: Sequence[str], geometry: Geometry) -> None:
    cifti2 = require("nibabel.cifti2", "imaging")
    parser = cifti2.parse_cifti2.Cifti2Parser()
    mapping = ElementTree.tostring(brain_models.unpack(geometry["cifti"]))
    parser.parse(b'<CIFTI Version="2"><Matrix>%b</Matrix></CIFTI>' % mapping)
    places = cifti2.cifti2_axes.from_index_mapping(parser.header.matrix[0])[np.arange(*geometry["cifti"]["kept"])]
    dense = isinstance(places, cifti2.BrainModelAxis)
    ending, intent = (".dscalar.nii", "ConnDenseScalar") if dense else (".pscalar.nii", "ConnParcelScalr")
    if not path.lower().endswith(ending):
        raise UsageError(f"these maps lie on {'grayordinates' if dense else 'parcels'}: export them as {ending}")
    if maps.shape[1:] != (len(places),) or axes[0] not in BRAIN_AXES:
        raise UsageError(_not_spatial(maps, axes))
    names = cifti2.ScalarAxis([f"component {number + 1}" for number in range(len(maps))])
    image = cifti2.Cifti2Image(maps, (names, places))
    image.nifti_header.set_intent(intent, name=intent)
    image.to_filename(path)


def _arrange(
    maps: NDArray[Any], axes: Sequence[str], slots: Sequence[str], spare: Sequence[str], from_last: bool = False
) -> NDArray[Any]:
    """Transpose `maps` to the axes (k, *slots).

    An axis whose name is not among `slots` takes one of the `spare` slots that are free: the first of them, or with
    `from_last` the last. A slot that no axis takes has the length 1.
    """
    free = [slot for slot in spare if slot not in axes]
    others = [axis for axis, name in enumerate(axes, 1) if name not in slots]
    if len(others) > len(free):
        others = [axis for axis in others if maps.shape[axis] > 1]
    if len(others) > len(free) or any(
        axes[axis - 1] in ("time", "t", "c", "input") for axis in others if maps.shape[axis] > 1
    ):
        raise UsageError(_not_spatial(maps, axes))
    sources = {name: axis for axis, name in enumerate(axes, 1) if name in slots}
    sources |= zip(free[len(free) - len(others) :] if from_last else free, others, strict=False)
    order = [0, *(sources[slot] for slot in slots if slot in sources)]
    shape = [len(maps), *(maps.shape[sources[slot]] if slot in sources else 1 for slot in slots)]
    return maps.transpose(*order, *(axis for axis in range(maps.ndim) if axis not in order)).reshape(shape)


def _not_spatial(maps: NDArray[Any], axes: Sequence[str]) -> str:
    sizes = ", ".join(f"{name} {size}" for name, size in zip(axes, maps.shape[1:], strict=True))
    return (
        f"the axes ({sizes}) are not a space that this format holds: export the model where space was the features "
        "and the scores where it was the samples, and keep one channel or input with `select`"
    )


def _spacing(geometry: Geometry) -> tuple[list[float], str | None]:
    """Return the steps along x, y and z in one unit, and that unit as NIfTI and ImageJ spell it."""
    spacing, units = geometry.get("spacing", {}), geometry.get("units", {})
    unit = next((units[axis] for axis in WORLD_AXES if axis in units), None)
    steps = [spacing.get(axis, 1.0) for axis in WORLD_AXES]
    if unit not in _MICROMETERS:
        return steps, unit
    target = {"nanometer": "micrometer", "centimeter": "millimeter"}.get(unit, unit)
    ratios = [_MICROMETERS.get(units.get(axis), _MICROMETERS[target]) / _MICROMETERS[target] for axis in WORLD_AXES]
    spelled = {"micrometer": "micron", "millimeter": "mm"}.get(target, target)
    return [step * ratio for step, ratio in zip(steps, ratios, strict=True)], spelled
