"""Names that are safe on disk. Axis names come from users' files and may be any text."""

import re
from collections.abc import Iterable, Mapping, Sequence

from streampca.store.bundle import Variable

_RESERVED = ("state", "zarr.json")
_LONGEST = 50  # characters of up to four bytes, within a file name's 255


class Namespace:
    """Hands out names that are valid in Zarr and HDF5, and distinct even where the filesystem ignores case."""

    def __init__(self) -> None:
        self._taken = set(_RESERVED)

    def claim(self, wish: str) -> str:
        name = re.sub(r"[^\w .()+-]", "_", wish)[:_LONGEST].strip(" .")
        name = re.sub(r"^_+", "_", name) or "_"  # Zarr keeps names that start with two underscores for itself
        candidate, count = name, 1
        while candidate.casefold() in self._taken:
            count += 1
            candidate = f"{name}_{count}" if name != "_" else f"_{count}"
        self._taken.add(candidate.casefold())
        return candidate


def stored_names(variables: Mapping[str, Variable]) -> dict[str, tuple[str, tuple[str, ...]]]:
    """For each variable, its name and those of its dimensions on disk.

    As xarray requires, a dimension has one length and appears once in a variable, and only its coordinate shares
    its name.
    """
    namespace = Namespace()
    nodes = {name: namespace.claim(name) for name, variable in variables.items() if variable.dims != (name,)}
    claimed: dict[tuple[str, int, int], str] = {}
    stored = {}
    for name, variable in variables.items():
        axes = list(_identities(variable.dims, variable.values.shape))
        claimed |= {axis: namespace.claim(axis[0]) for axis in axes if axis not in claimed}
        dims = tuple(claimed[axis] for axis in axes)
        stored[name] = (nodes.get(name) or dims[0], dims)
    return stored


def _identities(dims: Sequence[str], shape: Sequence[int]) -> Iterable[tuple[str, int, int]]:
    return ((dim, size, dims[:axis].count(dim)) for axis, (dim, size) in enumerate(zip(dims, shape, strict=True)))
