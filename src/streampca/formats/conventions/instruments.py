"""The HDF5 layouts of instruments: Imaris, BigDataViewer, Femtonics' MESc, and NeXus at synchrotrons."""

import re
from typing import Any

import numpy as np

from streampca.boxes import Shape
from streampca.errors import DataError
from streampca.formats.conventions.decoded import Scaling, factor, unusable
from streampca.formats.conventions.tree import REAL, Tree, TreeVariable, python_value, text


def imaris_shape(tree: Tree, variable: TreeVariable) -> Shape | None:
    """Return the size of the image in an Imaris dataset, which is padded to whole chunks. None if it is not one."""
    if not re.fullmatch(r"DataSet\d*/ResolutionLevel \d+/TimePoint \d+/Channel \d+/Data", variable.path):
        return None
    attrs, keys = tree.group_attrs(variable.group) or {}, [f"ImageSize{axis}" for axis in "ZYX"]
    if len(variable.shape) != len(keys) or not all(key in attrs for key in keys):
        return None
    # Imaris writes a number as an array of its digits.
    sizes = ["".join(map(str, np.ravel(python_value(attrs[key])))).strip() for key in keys]
    if not all(size.isdecimal() and int(size) <= room for size, room in zip(sizes, variable.shape, strict=True)):
        raise DataError(
            f"{tree.describe(variable.path)}: the image size ({', '.join(sizes)}) that Imaris gives does not fit its "
            f"shape {variable.shape}. Export the image again"
        )
    return tuple(map(int, sizes))


def microscope_scaling(tree: Tree, variable: TreeVariable, stored: np.dtype[Any]) -> Scaling | None:
    """Return BigDataViewer's or MESc's scaling. None if the variable is neither's, or its values stay as stored."""
    if _is_unsigned(tree, variable, stored):
        return Scaling(np.dtype(np.uint16), np.dtype(np.uint16))
    if not re.fullmatch(r"MSession_\d+/MUnit_\d+/Channel_\d+", variable.path):
        return None
    # MESc stores counts above a dark level, and for some detectors upside down.
    name, attrs = tree.describe(variable.path), tree.group_attrs(variable.group) or {}
    prefix = f"{variable.basename}_Conversion_ConversionLinear"
    scale, offset = factor(name, attrs, f"{prefix}Scale"), factor(name, attrs, f"{prefix}Offset")
    if (scale is None or scale == 1) and not offset:
        return None
    return Scaling(np.dtype(np.float64), scale=scale, offset=offset)


def _is_unsigned(tree: Tree, variable: TreeVariable, stored: np.dtype[Any]) -> bool:
    """Whether it is a BigDataViewer volume from Java, which has no uint16 and stores the bits as int16."""
    match = re.fullmatch(r"t\d{5,}/(s\d{2,})/\d+/cells", variable.path)
    if not match or stored != np.int16 or not tree.variable(f"{match[1]}/resolutions"):
        return False
    return "dataType" not in (tree.group_attrs(match[1]) or {})  # newer files say their type, and store it as it is


def nexus_scaling(tree: Tree, variable: TreeVariable) -> Scaling | None:
    """Return NeXus's scaling, (value + offset) × scaling_factor. None outside NXdata, or if it changes nothing."""
    attrs = tree.group_attrs(variable.group) or {}
    if text(attrs.get("NX_class")) != "NXdata":
        return None
    # Older files leave out the field's name, and mean the signal.
    is_signal = text(attrs.get("signal")) == variable.basename or "signal" in variable.attrs
    prefixes = [f"{variable.basename}_", *[""] * is_signal]
    scale, offset = (
        _nexus_number(tree, variable, prefixes, "scaling_factor", 1),
        _nexus_number(tree, variable, prefixes, "offset", 0),
    )
    if (scale, offset) == (1, 0):
        return None
    return Scaling(np.dtype(np.float64), scale=np.array(scale), offset=np.array(offset * scale))


def _nexus_number(tree: Tree, variable: TreeVariable, prefixes: list[str], key: str, default: float) -> float:
    """Read the number beside `variable` that is named `key` after one of `prefixes`, or else return `default`."""
    fields = (tree.variable(variable.sibling(prefix + key)) for prefix in prefixes)
    if (field := next(filter(None, fields), None)) is None:
        return default
    name = tree.describe(variable.path)
    if field.kind != REAL or any(size != 1 for size in field.shape):
        raise unusable(name, f"{field.basename} is not one number")
    return float(np.asarray(factor(name, {key: tree.loader(field)()}, key)))
