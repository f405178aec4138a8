"""From the paths, URLs and globs that a user gives to the inputs that they mean."""

import glob
import os
from collections.abc import Sequence

from streampca.errors import InputNotFoundError
from streampca.formats.files import explained
from streampca.formats.read_ahead import read_ahead
from streampca.formats.urls import is_url


def expand(patterns: Sequence[str]) -> list[str]:
    """List the inputs in the order given, each glob in natural order, and each file once however it is named."""
    inputs: dict[object, str] = {}
    with read_ahead(_identified, list(map(os.fspath, patterns))) as results:
        for _, matches in results:
            for identity, path in matches():
                inputs.setdefault(identity, path)
    return list(inputs.values())


def _identified(pattern: str) -> list[tuple[object, str]]:
    """List the inputs that one pattern means, each after something that is equal for all the names of one file."""
    if is_url(pattern):
        return [(pattern, pattern)]
    if len(paths := _matches(pattern)) == 1:
        return [(_identity(paths[0]), paths[0])]
    with read_ahead(_identity, paths) as results:
        return [(identity(), path) for path, identity in results]


def _identity(path: str) -> object:
    with explained(path):
        status = os.stat(path)
    return status.st_dev, status.st_ino or os.path.realpath(path)  # some network file systems number every file 0


def is_glob(pattern: str) -> bool:
    """Whether `pattern` has wildcards, and is not simply the name of a file."""
    return not is_url(pattern) and glob.has_magic(pattern) and not os.path.lexists(os.path.expanduser(pattern))


def existing(pattern: str) -> list[str]:
    """List the local paths that `pattern` names or matches, in no order. There may be none."""
    folder = os.path.dirname(path := os.path.expanduser(pattern))
    if os.path.lexists(path):
        return [path]
    while not os.path.isdir(folder) and folder != os.path.dirname(folder):
        folder = os.path.dirname(folder)
    # Brackets in the name of a folder that exists are not a pattern.
    return glob.glob(glob.escape(folder) + path[len(folder) :], recursive=True)


def _matches(pattern: str) -> list[str]:
    """List the matches of a glob in natural order (run2 before run10). Any other path stands for itself."""
    if not is_glob(pattern):
        return [os.path.expanduser(pattern)]
    if not (matches := existing(pattern)):
        raise InputNotFoundError(f"{pattern}: no file matches this pattern; check the folder and the spelling")
    from natsort import natsorted

    return natsorted(sorted(matches))  # sorted first, because run01 and run1 tie
