"""Masks, feature weights and confounds: loading them, and laying them over an input's axes."""

import contextlib
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca import budget, formats
from streampca.boxes import Box, Grid, Shape, shape_of, whole
from streampca.errors import DataError, StreamPCAError, UsageError
from streampca.matrix.axes import Axes
from streampca.matrix.selection import View, as_index
from streampca.matrix.tiles import natural_tile, tile_bytes
from streampca.model import Coordinate, Overlay, named_after
from streampca.model.sharing import shared

_PLACEHOLDERS = ("{dir}", "{stem}")
_TABLE_BYTES = 24  # for each byte of a text table, whose cells are Python objects while it is parsed


def check_path(what: str, path: str) -> None:
    """Raise if `path` is text that can name no file."""
    with contextlib.suppress(UnicodeError):
        if path and b"\0" not in os.fsencode(path):
            return
    raise UsageError(f"{what} must be an array or a path, not {path!r}")


def is_per_input(given: Any) -> bool:
    """Tell whether an option is a path with `{dir}` or `{stem}`, which names another file for each input."""
    return isinstance(given, str) and any(mark in given for mark in _PLACEHOLDERS)


def load_option(option: str, given: Any) -> Overlay | str:
    """Load the overlay that was given to `option`. A path that differs from input to input stays a path."""
    if isinstance(given, str):
        check_path(option, given)
    if is_per_input(given):
        return str(given if given.startswith("{dir}") else os.path.abspath(os.path.expanduser(given)))
    return given if isinstance(given, Overlay) else _load(option, given)


def for_input(option: str, overlay: Overlay | str, header: formats.Header) -> Overlay:
    """Return the overlay for one input, and load it if its path is named after that input."""
    if isinstance(overlay, Overlay):
        return overlay
    if header.location is None:
        raise UsageError(f"{option} is named after each input's file, and {header.name} has none: give it as an array")
    return _load(option, named_after(overlay, header.location))


def _load(option: str, given: Any) -> Overlay:
    with _naming(option):
        return _read(option, given)


def loading_bytes(option: str, given: Any) -> tuple[int, int]:
    """Return the bytes that an overlay would hold, and those that loading it needs besides. No value is read."""
    with _naming(option):
        return _table_bytes(given) if _is_table(option, given) else _array_bytes(option, _open(given).header)


def fraction_kept(mask: Any) -> float:
    """Return the fraction of a mask that is true, without holding the whole mask in memory."""
    array = _open(mask)
    kept = sum(int(np.count_nonzero(_as_flags(values))) for _, values in _tiles(array))
    return kept / math.prod(array.header.shape)


@contextlib.contextmanager
def _naming(option: str) -> Iterator[None]:
    """Put the name of the option before the message of any error."""
    try:
        yield
    except UsageError as error:  # it asks for `dataset` or `raw`, which choose only the input's own array
        raise UsageError(f"{option}: {error} (not possible for this option: save it in a file of its own)") from None
    except StreamPCAError as error:
        raise type(error)(f"{option}: {error}") from None


def _is_table(option: str, given: Any) -> bool:
    return isinstance(given, str) and option == "confounds" and not given.lower().endswith(".npy")


def _table_bytes(path: str) -> tuple[int, int]:
    path = os.path.expanduser(path)
    size = os.path.getsize(path) if os.path.isfile(path) else 0  # the reader says what is wrong with the path
    return 4 * size, _TABLE_BYTES * size  # a cell has at least a digit and a separator


def _array_bytes(option: str, header: formats.Header) -> tuple[int, int]:
    flags = 3 * math.prod(natural_tile(header))
    return math.prod(header.shape) * (1 if option == "mask" else 8), tile_bytes(header) + flags


def _open(given: Any) -> formats.Array:
    array = formats.open_path(os.path.expanduser(given)) if isinstance(given, str) else formats.wrap(given)
    array = array.with_gaps()
    header = array.header
    if not header.shape or 0 in header.shape:
        raise DataError(f"{header.name} has the shape {header.shape}: give an array with at least one axis and value")
    return array


def _tiles(array: formats.Array) -> Iterator[tuple[Box, NDArray[Any]]]:
    """Read `array` tile by tile into one buffer, so that each tile is valid only until the next."""
    header, tile = array.header, natural_tile(array.header)
    buffer = np.empty(math.prod(tile) * header.dtype.itemsize, np.uint8)
    for box in Grid(whole(header.shape), tile, order=header.order):
        yield box, array.read(box, formats.allocate(header, shape_of(box), buffer))


def _as_flags(values: NDArray[Any]) -> NDArray[np.bool_]:
    """Turn a mask's values into booleans, with 0 and NaN as false."""
    return np.asarray((values != 0) & (values == values))


def _retained(values: NDArray[Any]) -> NDArray[Any]:
    """Count a new array against the budget, or return an equal one that is in memory already."""
    held = shared(values)
    budget.spend(values.nbytes * np.may_share_memory(held, values))
    return held


def in_c_order(what: str, values: NDArray[Any]) -> NDArray[Any]:
    """Return `values` in C order. They are copied, within the budget, only if they are broadcast or transposed."""
    if values.flags.c_contiguous:
        return values
    budget.admit(f"laying out {what}", values.nbytes)
    return _retained(values.copy())


def _read(option: str, given: Any) -> Overlay:
    if _is_table(option, given):
        from streampca.formats.tables.text import read_table

        path = os.path.expanduser(given)
        budget.admit(f"loading {given}", sum(_table_bytes(path)))
        return Overlay(_retained(read_table(path)), location=os.path.abspath(path))
    array = _open(given)
    header, is_mask = array.header, option == "mask"
    budget.admit(f"loading {header.name}, of shape {header.shape},", sum(_array_bytes(option, header)))
    values = np.empty(header.shape, bool if is_mask else np.float64)
    for box, tile in _tiles(array):
        values[box] = _as_flags(tile) if is_mask else tile
    values = _retained(values)
    coords = coordinates(array, header.axes, range(len(header.shape)))
    labels = getattr(given, "index", None)
    if values.ndim == 1 and getattr(labels, "inferred_type", None) == "string":  # a Series, for a DataFrame's columns
        coords["feature"] = Coordinate(np.array(labels, str))
    return Overlay(values, header.axes, header.geometry, coords, header.location)


def coordinates(array: formats.Array, names: Sequence[str | None], axes: Sequence[int]) -> dict[str, Coordinate]:
    """Return the labels of those of `axes` that have both a name and labels, by name."""
    return {name: found for axis in axes if (name := names[axis]) and (found := array.coordinate(axis))}


def differing_coordinate(first: Mapping[str, Coordinate], second: Mapping[str, Coordinate]) -> str | None:
    """Return the name of an axis to which the two give different labels, or None."""
    for name in sorted(first.keys() & second.keys()):
        a, b = first[name].values, second[name].values
        if a.shape != b.shape:
            continue
        if a.dtype.kind in "iuf" and b.dtype.kind in "iuf" and "f" in (a.dtype.kind, b.dtype.kind):
            # One may have been saved as float32, and a 0 that was computed may not be quite 0.
            if not np.allclose(a, b, rtol=1e-6, atol=1e-12 * np.abs(a[np.isfinite(a)]).max(initial=0), equal_nan=True):
                return name
        elif not np.array_equal(a, b):
            return name
    return None


def lay_over(option: str, overlay: Overlay, view: View, axes: Axes, over: Shape, shape: Shape) -> NDArray[Any]:
    """Give an overlay all the view's axes: it broadcasts to `shape` along `over`, with length 1 along the others.

    The overlay may also have the shape that those axes had before `select`.
    """
    inner: formats.Array = view
    names: Sequence[str | None] = axes.dims
    laid = _broadcast(overlay, names, over, shape)
    if laid is None and view.header is not view.array.header:
        inner, names = view.array, _names_before_select(view, axes)
        laid = _cut_like_the_input(overlay, view, names, over)
    if laid is None or any(size not in (1, wanted) for size, wanted in zip(laid.shape, shape, strict=True)):
        own = f" and the axes {', '.join(map(str, overlay.dims))}" if any(overlay.dims) else ""
        raise DataError(
            f"the {option} has the shape {overlay.values.shape}{own}, which does not fit these axes of "
            f"{view.header.name}: {axes.describe(over, shape)}. Give one with those axes"
        )
    if not any(formats.same_geometry(overlay.geometry, array.header.geometry) for array in (view, view.array)):
        raise DataError(f"the {option} lies elsewhere in space than {view.header.name}: resample it to that grid")
    if overlay.coords and (name := differing_coordinate(overlay.coords, coordinates(inner, names, range(len(names))))):
        raise DataError(
            f"the {option} and {view.header.name} have different coordinates along {name}: align them first"
        )
    return laid


def _names_before_select(view: View, axes: Axes) -> list[str | None]:
    kept = dict(zip(view.kept, axes.dims, strict=True))
    return [kept.get(axis, name) for axis, name in enumerate(view.array.header.axes)]


def _cut_like_the_input(overlay: Overlay, view: View, names: Sequence[str | None], over: Shape) -> NDArray[Any] | None:
    """Apply `select` to an overlay that has the sizes of the whole file, with or without the dropped axes."""
    before = view.array.header
    kept = [view.kept[axis] for axis in over]
    dropped = [axis for axis in range(len(names)) if axis not in view.kept and axis != before.time]
    for places in (kept, sorted(kept + dropped)):
        if (laid := _broadcast(overlay, names, tuple(places), before.shape)) is not None:
            spanning = (slice(None) if isinstance(pick, range) else 0 for pick in view.picks)
            index = zip(as_index(view.picks), spanning, laid.shape, strict=True)
            return laid[tuple(pick if size > 1 else everything for pick, everything, size in index)]
    return None


def _broadcast(overlay: Overlay, names: Sequence[str | None], over: Shape, shape: Shape) -> NDArray[Any] | None:
    """Match the overlay's axes to the axes `over`, by name or else from the last. None means that they do not fit."""
    values = overlay.values
    long = [axis for axis, size in enumerate(values.shape) if size > 1]
    own = [overlay.dims[axis] if overlay.dims else None for axis in long]
    named = [names.index(name) if name and name in names else None for name in own]
    if None not in named and len(set(named)) == len(named):
        places = [place for place in named if place is not None]
    elif values.ndim - long[0] <= len(over):
        places = [over[axis - values.ndim] for axis in long]
    else:
        return None
    for axis, place, by_name in zip(long, places, named, strict=True):
        if place not in over or by_name not in (None, place) or values.shape[axis] != shape[place]:
            return None
    ordered = values.squeeze().transpose(np.argsort(places).tolist())
    return ordered.reshape([size if axis in places else 1 for axis, size in enumerate(shape)])


def split_mask(kept: NDArray[np.bool_], axes: Axes) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Split a mask into one of the samples and one of the features, each true where anything is kept.

    Each has length 1 along the other kind of axis.
    """
    return anywhere(kept, axes.features), anywhere(kept, axes.samples)


def anywhere(flags: NDArray[np.bool_], axes: Shape | int | None) -> NDArray[np.bool_]:
    """Reduce `flags` with `any` along `axes`, which keep length 1. If they have that already, nothing is copied."""
    if axes is not None and all(flags.shape[axis] == 1 for axis in np.atleast_1d(axes)):
        return flags
    return np.asarray(flags.any(axis=axes, keepdims=True))
