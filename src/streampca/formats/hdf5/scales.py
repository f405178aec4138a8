"""HDF5's dimension scales: the datasets that name and label an axis, of which netCDF makes its dimensions."""

from collections.abc import Mapping
from typing import Any

import h5py
import numpy as np

from streampca.boxes import Shape
from streampca.formats.conventions.tree import text

_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"


def is_bare_dimension(attrs: Mapping[str, Any]) -> bool:
    """Whether a dataset only stands for a netCDF dimension, and has no values."""
    return text(attrs.get("NAME")).startswith(_BARE_DIMENSION)


def is_netcdf_dimension(scale: h5py.Dataset) -> bool:
    return "_Netcdf4Dimid" in scale.attrs or is_bare_dimension(scale.attrs)


def scales_of(dataset: h5py.Dataset) -> list[h5py.Dataset | None]:
    """The first scale of each axis. None also where it was deleted, or left behind when the dataset was copied."""
    if dataset.ndim == 1 and dataset.is_scale:
        return [dataset]
    listed = dataset.attrs.get("DIMENSION_LIST")
    if not isinstance(listed, np.ndarray) or listed.shape != (dataset.ndim,):
        return [None] * dataset.ndim
    followed = ((_follow(dataset, reference) for reference in np.ravel(references)) for references in listed)
    return [next((scale for scale in scales if scale and scale.is_scale), None) for scales in followed]


def full_shape(dataset: h5py.Dataset) -> Shape:
    """The shape that netCDF gives a variable: an unlimited dimension is as long as the longest variable along it."""
    shape = list(dataset.shape)
    for axis, scale in enumerate(scales_of(dataset)):
        if scale and dataset.maxshape[axis] is None:
            users = [(_follow(scale, reference), along) for reference, along in scale.attrs.get("REFERENCE_LIST", ())]
            if not is_bare_dimension(scale.attrs):
                users.append((scale, 0))
            shape[axis] = max(
                [shape[axis], *(user.shape[along] for user, along in users if user and along < user.ndim)]
            )
    return tuple(shape)


def _follow(holder: h5py.Dataset, reference: object) -> h5py.Dataset | None:
    """The dataset that a reference leads to. It is an address, which means nothing in a copy of its `holder`."""
    if not isinstance(reference, h5py.Reference) or not reference:
        return None
    try:
        found = h5py.h5r.dereference(reference, holder.id)
    except (KeyError, OSError, RuntimeError, ValueError):
        return None
    return h5py.Dataset(found) if isinstance(found, h5py.h5d.DatasetID) else None
