"""NeXus, the HDF5 layout of synchrotrons and neutron sources: a field of an NXdata group may be scaled."""

import numpy as np

from streampca.formats.conventions.decoded import Scaling, factor, unusable
from streampca.formats.conventions.tree import REAL, Tree, Variable, text


def scaling(tree: Tree, variable: Variable) -> Scaling | None:
    """(value + offset) × scaling_factor. None outside NXdata, or if neither changes anything."""
    attrs = tree.group_attrs(variable.group) or {}
    if text(attrs.get("NX_class")) != "NXdata":
        return None
    # Older files leave out the field's name, and mean the signal.
    is_signal = text(attrs.get("signal")) == variable.basename or "signal" in variable.attrs
    prefixes = [f"{variable.basename}_", *[""] * is_signal]
    scale, offset = (
        _number(tree, variable, prefixes, "scaling_factor", 1),
        _number(tree, variable, prefixes, "offset", 0),
    )
    if (scale, offset) == (1, 0):
        return None
    return Scaling(np.dtype(np.float64), scale=np.array(scale), offset=np.array(offset * scale))


def _number(tree: Tree, variable: Variable, prefixes: list[str], key: str, default: float) -> float:
    fields = (tree.variable(variable.sibling(prefix + key)) for prefix in prefixes)
    if (field := next(filter(None, fields), None)) is None:
        return default
    name = tree.describe(variable.path)
    if field.kind != REAL or any(size != 1 for size in field.shape):
        raise unusable(name, f"{field.basename} is not one number")
    return float(np.asarray(factor(name, {key: tree.loader(field)()}, key)))
