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
from streampca.pca import PCA, fitted_of, load
from streampca.store.disk import AnyPath
from streampca.store.footprint import Footprint
from streampca.store.guard import check_output, replacing
from streampca.store.outputs import read_output_attrs

_WRITING_BYTES = 8  # for each value: one copy as float32, and another in the format's order
_CIFTI_BYTES, _USUAL_GRAYORDINATES = 700, 100_000  # for each place, as nibabel parses and writes the brain models


@dataclass(frozen=True)
class _Maps:
    values: NDArray[Any]
    """(k, *space), NaN where masked"""
    dims: Sequence[str]
    time: str | None
    geometry: Geometry
    recordings: Sequence[str] = ()
    """The files that they came from, as far as that is known."""


def export(path: AnyPath | PCA, out: AnyPath, *, overwrite: bool = False, memory: object = None) -> None:
    """Write a model's components, or scores, as maps in the input's geometry: float32, and 0 outside the mask.

    Give the model where space was the features, and the scores (`.zarr` or `.h5`) where it was the samples.
    `out` ends in `.nii.gz`, `.nii`, `.dscalar.nii`, `.pscalar.nii` or `.tif`.
    """
    budget, given = Budget.of(memory), [] if isinstance(path, PCA) else [os.fspath(path)]
    check_output(out, overwrite=overwrite, inputs=given)
    if isinstance(path, PCA):
        fitted = fitted_of(path)
        _check_components(budget, fitted.nbytes, len(fitted.variances), fitted.features)
        maps = _components(fitted, out)
    else:
        maps = _stored(os.path.expanduser(path), out, budget)
    axes = ["time" if dim == maps.time else dim for dim in maps.dims]
    with replacing(out, overwrite=overwrite, inputs=[*given, *maps.recordings]) as new:
        write_maps(os.fspath(new), maps.values, axes, maps.geometry)


def _stored(path: str, out: AnyPath, budget: Budget) -> _Maps:
    attrs = read_output_attrs(path)
    if attrs and attrs["kind"] == "scores":
        return _scores(path, attrs, budget)
    if (attrs and attrs["kind"] != "model") or os.path.isfile(path):
        raise DataError(
            f"{path} is neither a model nor scores that name their axes: "
            "export a model, or scores that streampca wrote as .zarr or .h5"
        )
    stored = Footprint.of(path)
    _check_components(budget, stored.loading_bytes, stored.components, stored.features)
    return _components(fitted_of(load(path, memory=budget)), out)


def _check_components(budget: Budget, model_bytes: int, count: int, features: Features) -> None:
    unmasking = 0 if features.count == features.size else 4 * count * (features.size + features.count)
    _check_room(budget, model_bytes + unmasking, count, features.size, features.geometry)


def _components(fitted: FittedModel, out: AnyPath) -> _Maps:
    features, components = fitted.features, fitted.results.components
    values = features.shaped(components if features.mask is None else components.astype(np.float32))
    return _Maps(values, features.dims, features.time, features.geometry, protected_files(fitted, out))


def _scores(path: str, attrs: Any, budget: Budget) -> _Maps:
    array = open_path(path, dataset="scores")
    header = array.header
    held = math.prod(header.shape) * header.dtype.itemsize + header.read_memory
    _check_room(budget, held, header.shape[-1], math.prod(header.shape[:-1]), attrs["geometry"])
    values = array.read(whole(header.shape), allocate(header, header.shape))
    return _Maps(np.moveaxis(values, -1, 0), attrs["dims"], attrs["time"], attrs["geometry"])


def _check_room(budget: Budget, held: int, maps: int, places: int, geometry: Geometry) -> None:
    # Parcels, and a selection, still carry the places of a whole brain.
    brain_models = _CIFTI_BYTES * max(places, _USUAL_GRAYORDINATES) if "cifti" in geometry else 0
    budget.check(f"exporting {maps} maps", held + maps * places * _WRITING_BYTES + brain_models, ", or fit a smaller k")
