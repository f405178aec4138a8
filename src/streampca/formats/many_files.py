"""Opening many paths at once, where several files may be one array."""

import contextlib
from collections import defaultdict
from collections.abc import Sequence
from types import ModuleType

from streampca.formats.base import Array
from streampca.formats.catalog import _module, list_arrays, open_path
from streampca.formats.stacks import Attempt


def open_paths(
    paths: Sequence[str],
    *,
    dataset: str | None = None,
    raw: str | None = None,
    apart: bool = False,
    attempt: Attempt = contextlib.nullcontext,
) -> list[Array]:
    """The arrays at `paths`, in their order. The files of one image or acquisition give it once.

    With `apart`, each file is to be a time point, and so stands for its own pages. Each step is taken inside an
    `attempt()`, which may swallow its error: that array is then left out.
    """
    arrays: dict[str, Array] = {}
    together: dict[ModuleType, list[str]] = defaultdict(list)
    for path in paths:
        with attempt():
            if hasattr(module := _module(path, raw), "open_files"):
                together[module].append(path)
            else:
                arrays[path] = open_path(path, dataset=dataset, raw=raw)
    for module, own in together.items():
        arrays |= module.open_files(own, dataset, apart=apart, attempt=attempt)
    return [arrays[path] for path in paths if path in arrays]


def list_paths(paths: Sequence[str], *, raw: str | None = None) -> list[Array]:
    """Every numeric array at `paths`, once."""
    by_module: dict[ModuleType, list[str]] = defaultdict(list)
    for path in paths:
        by_module[_module(path, raw)].append(path)
    arrays: list[Array] = []
    for module, own in by_module.items():
        if hasattr(module, "list_files"):
            arrays += module.list_files(own)
        else:
            arrays += [array for path in own for array in list_arrays(path, raw=raw)]
    return arrays
