"""Opening many paths at once, where several files may be one array."""

import contextlib
from collections import defaultdict
from collections.abc import Sequence
from types import ModuleType

from streampca.formats.base import Array
from streampca.formats.catalog import format_module, list_arrays, open_path
from streampca.formats.stacks import Attempt


def _joining_module(path: str, raw: str | None) -> ModuleType | None:
    """The module of the file's format, if that opens several files together and the file is not merely named so."""
    module = format_module(path, raw)
    return module if hasattr(module, "open_files") and module.has_signature(path) else None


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
            if module := _joining_module(path, raw):
                together[module].append(path)
            else:
                arrays[path] = open_path(path, dataset=dataset, raw=raw)
    for module, own in together.items():
        arrays |= module.open_files(own, dataset, apart=apart, attempt=attempt)
    return [arrays[path] for path in paths if path in arrays]


def list_paths(paths: Sequence[str], *, raw: str | None = None) -> list[Array]:
    """Every numeric array at `paths`, once."""
    by_module: dict[ModuleType | None, list[str]] = defaultdict(list)
    for path in paths:
        by_module[_joining_module(path, raw)].append(path)
    arrays: list[Array] = []
    for module, own in by_module.items():
        if module:
            arrays += module.list_files(own)
        else:
            arrays += [array for path in own for array in list_arrays(path, raw=raw)]
    return arrays
