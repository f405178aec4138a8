"""Choosing which array in an HDF5 file or a Zarr store is meant, and which convention gives it its meaning."""

import contextlib
import posixpath
from collections.abc import Callable
from typing import Any

import numpy as np

from streampca.errors import DataError, UsageError
from streampca.formats.base import Array
from streampca.formats.conventions import cf, instruments, matlab, minc, nwb, ome, virtual
from streampca.formats.conventions.decoded import DecodedArray, ResizedArray, Scaling
from streampca.formats.conventions.tree import REAL, Tree, TreeVariable

_LISTED = 20
_REMEDIES = {
    "sparse": "Save it as a dense array",
    "complex": "Save its real and imaginary parts, or its magnitude, as a real array",
}


def open_array(tree: Tree, path: str) -> Array:
    """Open the array at `path`, or the only plausible one in the group there."""
    variable = tree.variable(path)
    if variable is None and tree.group_attrs(path) is None:
        nwb.check_not_external(tree, TreeVariable(path, (), nwb.EXTERNAL, {}))  # such a series need not have `data`
        known = ""
        with contextlib.suppress(UsageError):  # not every store can be listed
            known = f"; it has {_listing(tree, _candidates(tree, tree.base))}"
        raise UsageError(f"{tree.name} has no dataset {tree.dataset_name(path)!r}{known}. Name one with --dataset")
    return _interpret(tree, variable or _only_plausible(tree, path))


def list_arrays(tree: Tree, path: str) -> list[Array]:
    """Open every array of real numbers at or below `path`."""
    variable = tree.variable(path)
    variables = [variable] if variable else tree.variables(path)
    return [_listed(tree, variable) for variable in variables if variable.kind == REAL and variable.shape]


def _listed(tree: Tree, variable: TreeVariable) -> Array:
    """Open an array for a listing: as stored if its convention refuses it, so that it does not hide the others."""
    try:
        return _interpret(tree, variable)
    except DataError:
        return tree.raw(variable)


def _interpret(tree: Tree, variable: TreeVariable) -> Array:
    """Open a variable with the values, axes and labels that its convention gives it. CF's is the default."""
    name = tree.describe(variable.path)
    nwb.check_not_external(tree, variable)
    if variable.kind != REAL:
        remedy = _REMEDIES.get(variable.kind, "Name a numeric array with --dataset")
        raise DataError(f"{name} holds {variable.kind} data, not an array of real numbers. {remedy}")
    if not variable.shape:
        raise DataError(f"{name} is a single number, not an array. Name an array with --dataset")
    if matlab.is_variable(variable):
        return matlab.MatlabArray(tree.raw(variable))
    if not nwb.is_series(tree, variable) and (level := ome.level_of(tree, variable)):
        return ome.interpret(tree, variable, level)
    raw = tree.raw(variable)
    scaling = _scaling(tree, variable, raw.header.dtype)
    if nwb.is_series(tree, variable):
        return nwb.interpret(tree, variable, raw, scaling)
    if minc.is_image(variable):
        return minc.interpret(tree, variable, raw, scaling)
    if shape := instruments.imaris_shape(tree, variable):
        return ResizedArray(DecodedArray(raw, scaling), shape)
    return cf.interpret(tree, variable, raw, scaling)


def _scaling(tree: Tree, variable: TreeVariable, stored: np.dtype[Any]) -> Scaling | None:
    """Return what turns the stored values into those that are meant, by their own convention and their sources'."""
    name = tree.describe(variable.path)
    if nwb.is_data(tree, variable):
        own = nwb.scaling(tree, variable)
    elif minc.is_image(variable):
        own = minc.scaling(tree, variable, stored)
    elif not (
        own := instruments.microscope_scaling(tree, variable, stored) or instruments.nexus_scaling(tree, variable)
    ):
        # netCDF opens any HDF5 file, and heeds its valid range. In a Zarr store of its own, xarray does not.
        is_netcdf = tree.is_netcdf(variable)
        own = cf.scaling(name, stored, variable.attrs, default_fill=is_netcdf, valid_range=is_netcdf or tree.is_hdf5)
    sources = [
        virtual.VirtualSource(other.describe(source.path), dtype, _scaling(other, source, dtype), placement)
        for other, source, dtype, placement in tree.sources(variable)
    ]
    return virtual.scaling(name, stored, own, sources)


def _only_plausible(tree: Tree, group: str) -> TreeVariable:
    """Return the one array in `group` that can be the data, or raise an error that lists the candidates."""
    variables = _declared(tree, group) or _candidates(tree, group)
    if not variables:
        raise DataError(f"{tree.describe(group)} holds no array. Check that it is the right file, and fully written")
    if len(variables) == 1:
        return variables[0]
    if all(variable.kind not in (REAL, nwb.EXTERNAL) for variable in variables):
        raise DataError(
            f"{tree.describe(group)} holds no array of real numbers, only {_listing(tree, variables)}. "
            "Save the data as a dense, real array"
        )
    listing = _listing(tree, variables)
    raise UsageError(f"{tree.describe(group)} holds several arrays: {listing}. Name one with --dataset")


def _declared(tree: Tree, group: str) -> list[TreeVariable]:
    """Return the arrays that the group itself says are its data, which need no listing to be found."""
    if "streampca" in (tree.group_attrs(group) or {}):
        paths = [posixpath.join(group, name) for name in ("scores", "data")]
    else:
        paths = ome.full_resolutions(tree, group)
        if not paths and minc.FULL_RESOLUTION.startswith(posixpath.join(group, "")) and tree.is_hdf5:
            paths = [minc.FULL_RESOLUTION]
    return [variable for path in paths if (variable := tree.variable(path))]


def _candidates(tree: Tree, group: str) -> list[TreeVariable]:
    """Return the arrays below `group` that may be the data, narrowed by each test that leaves any."""
    variables = tree.variables(group)
    if series := nwb.series_among(tree, variables):  # a trace counts as much as a movie
        return [each for each in series if each.kind in (REAL, nwb.EXTERNAL, *_REMEDIES)] or series
    if len(variables) <= 1:
        return variables
    variables = cf.without_auxiliaries(tree, variables) or variables
    tests: list[Callable[[TreeVariable], bool]] = [
        lambda variable: not ome.is_derived(tree, variable),
        # A matrix that we must refuse still competes, or a lesser one beside it would silently be taken.
        lambda variable: variable.kind in (REAL, *_REMEDIES),
        lambda variable: _rank(variable) >= 1,
        lambda variable: _rank(variable) >= 2,
    ]
    for test in tests:
        variables = list(filter(test, variables)) or variables
    return variables


def _rank(variable: TreeVariable) -> int:
    """Count the axes that make a variable a matrix rather than a vector or a number."""
    if variable.kind == "sparse":
        return 2
    # MATLAB's scalars and vectors have two axes too.
    return sum(size != 1 for size in variable.shape) if matlab.is_variable(variable) else len(variable.shape)


def _listing(tree: Tree, variables: list[TreeVariable]) -> str:
    entries = []
    for variable in variables[:_LISTED]:
        shape = variable.shape[::-1] if matlab.is_variable(variable) else variable.shape
        entries.append(f"{tree.dataset_name(variable.path)} {shape if variable.kind == REAL else f'({variable.kind})'}")
    more = f" and {len(variables) - _LISTED} more" if len(variables) > _LISTED else ""
    return (", ".join(entries) or "no arrays") + more
