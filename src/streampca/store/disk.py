"""File operations that the whole store shares, and what their failures mean to a user."""

import errno
import hashlib
import os
import re
import reprlib
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from streampca.errors import StoreError, StreamPCAError, UsageError
from streampca.system.files import opened, sync, write_from

AnyPath = str | os.PathLike[str]

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://")
_LONGEST_NAME = 200  # bytes; filesystems allow 255, and a sibling's name adds a prefix
_SYNC_THREADS, _SYNCS_PER_THREAD = 16, 32
_REMEDIES = {
    errno.ENOSPC: "free some space or choose another disk",
    errno.EDQUOT: "free some of your quota or choose another disk",
    errno.EFBIG: "raise the limit on file size or choose another disk",
    errno.EACCES: "check its permissions and those of its folder",
    errno.EPERM: "check its permissions and those of its folder",
    errno.EROFS: "choose a folder that you can write to",
    errno.ENOENT: "check that its folder exists",
    errno.ENOTDIR: "check that its folder exists",
    errno.ENAMETOOLONG: "choose a shorter name",
    errno.EBUSY: "a mount point cannot be replaced, so choose a path inside it",
}


def resolve(path: AnyPath) -> Path:
    """Return the absolute path behind any symbolic links, so that every spelling names one lock and one output."""
    if not isinstance(path, str | os.PathLike) or "\0" in os.fspath(path):
        raise UsageError(f"a model or an output must be given by its path, not as {reprlib.repr(path)}")
    if url := _URL.match(os.fspath(path)):  # the rest of a URL may hold a secret
        raise UsageError(f"models and outputs must be local paths, not {url[1]}:// URLs: use a local copy")
    if not os.fspath(path):
        raise UsageError("the path of a model or an output is empty: give it a name")
    return Path(os.path.realpath(os.path.expanduser(path)))


def sibling(path: Path, role: str) -> Path:
    """Return the hidden path `.streampca-ROLE-NAME` beside `path`. It has the same extensions, even if shortened."""
    name = os.fsencode(path.name)
    tail = path.name if len(name) <= _LONGEST_NAME else hashlib.sha256(name).hexdigest()[:16] + path.name[-32:]
    return path.parent / f".streampca-{role}-{tail}"


@contextmanager
def explained(verb: str, path: AnyPath) -> Iterator[None]:
    """Turn what the operating system raises into one message with the file, the cause and the remedy."""
    try:
        yield
    except StreamPCAError:
        raise
    except OSError as error:
        cause = os.strerror(error.errno).lower() if error.errno else str(error)
        remedy = _REMEDIES.get(error.errno or 0, "check the disk and try again")
        raise StoreError(f"cannot {verb} {os.fspath(path)}: {cause}; {remedy}") from error


def read_file(path: AnyPath, folder: int | None = None) -> bytes:
    """Return all of a file, whose `path` may be relative to the open `folder`."""
    with opened(path, folder=folder) as descriptor, open(descriptor, "rb", closefd=False) as file:
        return file.read()


def write_file(path: Path, content: bytes) -> None:
    """Create a file, which must not exist yet."""
    with opened(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as descriptor:
        write_from(descriptor, 0, memoryview(content))


def sync_tree(path: AnyPath) -> None:
    """Sync a file, or a folder and all that it holds. Each sync is a round trip to the disk, so many are overlapped."""
    paths = [os.fspath(path)]
    paths += [os.path.join(folder, name) for folder, inner, files in os.walk(path) for name in files + inner]
    threads = min(_SYNC_THREADS, len(paths) // _SYNCS_PER_THREAD)
    if threads < 2:
        _sync_each(paths)
    else:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(_sync_each, (paths[first::threads] for first in range(threads))))


def _sync_each(paths: list[str]) -> None:
    for path in paths:
        sync(path)


def discard(path: Path) -> None:
    """Remove a file or folder of ours as far as we can. What stays is in nobody's way, and is tried again later."""
    with suppress(OSError):
        if path.is_symlink() or not path.is_dir():
            os.unlink(path)
        else:
            shutil.rmtree(path, ignore_errors=True)
            shutil.rmtree(path, ignore_errors=True)  # a worker that had not yet stopped may have added a file
