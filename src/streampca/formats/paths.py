"""From the paths, URLs and globs that a user gives to the inputs that they mean."""

import glob
import os
from collections.abc import Sequence

from streampca.errors import InputNotFoundError
from streampca.formats.files import explained
from streampca.formats.remote import is_url


def expand(patterns: Sequence[str]) -> list[str]:
    """The inputs in the order given, each glob in natural order, and each file once however it is named."""
    inputs: dict[object, str] = {}
    for pattern in map(os.fspath, patterns):
        if is_url(pattern):
            inputs.setdefault(pattern, pattern)
            continue
        for path in _matches(pattern):
            with explained(path):
                status = os.stat(path)
            # Some network file systems number every file 0.
            inputs.setdefault((status.st_dev, status.st_ino or os.path.realpath(path)), path)
    return list(inputs.values())


def _matches(pattern: str) -> list[str]:
    path = os.path.expanduser(pattern)
    if os.path.lexists(path) or not glob.has_magic(path):
        return [path]
    folder = os.path.dirname(path)
    while not os.path.isdir(folder) and folder != os.path.dirname(folder):
        folder = os.path.dirname(folder)
    # Brackets in the name of a folder that exists are not a pattern.
    matches = glob.glob(glob.escape(folder) + path[len(folder) :], recursive=True)
    if not matches:
        raise InputNotFoundError(f"{pattern}: no file matches this pattern; check the folder and the spelling")
    from natsort import natsorted

    return natsorted(sorted(matches))  # sorted first, because run01 and run1 tie
