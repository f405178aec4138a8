"""Spatial maps, from a model's components or from scores, as files that image viewers open."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.boxes import whole
from streampca.budget import Budget
from streampca.errors import DataError
from streampca.formats import allocate, open_path
from streampca.formats.geometry import Geometry
from streampca.formats.imaging.export import write_maps
from streampca.history.record import protected_files
from streampca.model import Features, FittedModel
from streampca.pca import PCA, load
from streampca.store.disk import AnyPath
from streampca.store.footprint import Footprint
from streampca.store.guard import check_output, read_output_attrs, replacing

_WRITING_BYTES = 8  # for each value: one copy as float32, and another in the format's order
_CIFTI_BYTES, _USUAL_GRAYORDINATES = 700, 100_000  # for each place, as nibabel parses and writes the brain models


@dataclass(frozen=True)
class _Maps:
    """The maps to write, with the names and the geometry of their axes."""

    values: NDArray[Any]
    """Of shape (k, *space), and NaN where masked."""
    dims: Sequence[str]
    time: str | None
    geometry: Geometry
    recordings: Sequence[str] = ()
    """The model's input files, which the output must not replace."""


def export(path: AnyPath | PCA, out: AnyPath, *, overwrite: bool = False, memory: object = None) -> None:
    """Write spatial maps in the input's geometry, for a viewer such as FSLeyes, Workbench or Fiji.

    There is one map for each component, as float32, with 0 outside the mask. This needs the `imaging` extra.

    Parameters
    ----------
    path : path or PCA
        Whichever has the spatial axes. If space was the features, give the model, and its components are written. If
        space was the samples, give the path of the scores, as `.zarr` or `.h5`; a `.npy` file has no geometry.
    out : path
        The file to write. Its ending chooses the format:

        - `.nii.gz` or `.nii`: NIfTI of shape (x, y, z, n_components), with the input's affine.
        - `.dscalar.nii` or `.pscalar.nii`: CIFTI, on the grayordinates or the parcels of a CIFTI input.
        - `.tif`: an ImageJ stack with the input's pixel size, in which each component is a frame.
    overwrite : bool, default False
        Whether to replace an existing `out`. An input is never replaced.
    memory : int or str, optional
        The most memory that the call may add, in bytes or as text such as "2GB". By default, half of what is free.
        All the maps are held at once.

    Raises
    ------
    UsageError
        If the maps' axes are not a space that the format holds.
    OutputExistsError
        If `out` exists and may not be replaced.
    BudgetError
        If the maps do not fit in `memory`.

    Examples
    --------
    >>> import nibabel, numpy as np, streampca
    >>> bold = np.random.default_rng(0).normal(size=(6, 7, 5, 30))  # x, y, z, time
    >>> nibabel.Nifti1Image(bold, np.diag([2.0, 2.0, 2.0, 1.0])).to_filename("bold.nii")
    >>> pca = streampca.PCA(3).fit("bold.nii")
    >>> streampca.export(pca, "components.nii.gz")
    >>> nibabel.load("components.nii.gz").shape
    (6, 7, 5, 3)
    """
    budget, given = Budget.of(memory), [] if isinstance(path, PCA) else [os.fspath(path)]
    check_output(out, overwrite=overwrite, inputs=given)
    if isinstance(path, PCA):
        fitted = path.fitted_model
        _check_components(budget, fitted.nbytes, len(fitted.variances), fitted.features)
        maps = _component_maps(fitted, out)
    else:
        maps = _stored_maps(os.path.expanduser(path), out, budget)
    axes = ["time" if dim == maps.time else dim for dim in maps.dims]
    with replacing(out, overwrite=overwrite, inputs=[*given, *maps.recordings]) as new:
        write_maps(os.fspath(new), maps.values, axes, maps.geometry)


def _stored_maps(path: str, out: AnyPath, budget: Budget) -> _Maps:
    """Read the maps of a stored model or of stored scores."""
    attrs = read_output_attrs(path)
    if attrs and attrs["kind"] == "scores":
        return _score_maps(path, attrs, budget)
    if (attrs and attrs["kind"] != "model") or os.path.isfile(path):
        raise DataError(
            f"{path} is neither a model nor scores that name their axes: "
            "export a model, or scores that streampca wrote as .zarr or .h5"
        )
    stored = Footprint.of(path)
    _check_components(budget, stored.loading_bytes, stored.components, stored.features)
    return _component_maps(load(path, memory=budget).fitted_model, out)


def _check_components(budget: Budget, model_bytes: int, count: int, features: Features) -> None:
    """Refuse to export `count` components if they do not fit in the budget beside their model."""
    unmasking = 0 if features.count == features.size else 4 * count * (features.size + features.count)
    _check_room(budget, model_bytes + unmasking, count, features.size, features.geometry)


def _component_maps(fitted: FittedModel, out: AnyPath) -> _Maps:
    features, components = fitted.features, fitted.results.components
    values = features.shaped(components if features.mask is None else components.astype(np.float32))
    return _Maps(values, features.dims, features.time, features.geometry, protected_files(fitted, out))


def _score_maps(path: str, attrs: Any, budget: Budget) -> _Maps:
    array = open_path(path, dataset="scores")
    header = array.header
    held = math.prod(header.shape) * header.dtype.itemsize + header.read_memory
    _check_room(budget, held, header.shape[-1], math.prod(header.shape[:-1]), attrs["geometry"])
    values = array.read(whole(header.shape), allocate(header, header.shape))
    return _Maps(np.moveaxis(values, -1, 0), attrs["dims"], attrs["time"], attrs["geometry"])


def _check_room(budget: Budget, held: int, maps: int, places: int, geometry: Geometry) -> None:
    """Refuse to write `maps` maps of `places` values each if that does not fit beside the `held` bytes."""
    # Parcels, and a selection, still carry the places of a whole brain.
    brain_models = _CIFTI_BYTES * max(places, _USUAL_GRAYORDINATES) if "cifti" in geometry else 0
    budget.check(f"exporting {maps} maps", held + maps * places * _WRITING_BYTES + brain_models, ", or fit a smaller k")
