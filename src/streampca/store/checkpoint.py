"""The partial results from which a killed fit resumes."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from streampca.errors import OutputExistsError
from streampca.store.atomic import find_current, remove, staged
from streampca.store.bundle import Bundle, read_bundle, write_bundle
from streampca.store.disk import AnyPath, discard, explained, read_file, resolve, write_file
from streampca.store.zarr_arrays import DamageError, digest_bytes
from streampca.system.files import opened
from streampca.version import __version__

_MARKER = "streampca-checkpoints"
"""The file that marks the folder as ours. It holds a digest of the key."""


class Checkpoints:
    """Named sets of arrays in the folder `path` (`MODEL.partial`), valid only for the job that `key` describes."""

    def __init__(self, path: AnyPath, key: str) -> None:
        self._name, self._folder = os.fspath(path), resolve(path)
        self._key = _digest(f"{__version__} {key}")  # another version may mean something else by the same arrays
        self.stale = self._key_on_disk() not in (None, self._key)
        """Whether another job's checkpoints were found. The first `load` or `save` discards them."""

    @property
    def exist(self) -> bool:
        """Whether the folder holds checkpoints of this job."""
        return self._key_on_disk() == self._key

    def load(self, name: str) -> dict[str, NDArray[Any]] | None:
        """Return what this job last saved under `name`, or None if there is nothing or it is damaged."""
        if not self._claim_folder() or not (place := find_current(self._entry(name))):
            return None
        with suppress(OSError, EOFError, DamageError), opened(place) as root:
            bundle = read_bundle(root)[0]
            if bundle.record == {"key": self._key, "name": name}:
                return dict(bundle.private)
        discard(place)
        return None

    def save(self, name: str, arrays: Mapping[str, NDArray[Any]]) -> None:
        """Replace the entry `name`. After a failure or a kill, the earlier one is still there."""
        with explained("write", self._name):
            if not self._claim_folder():
                with staged(self._name) as new:
                    os.mkdir(new, 0o700)  # unlike a model, work in progress may hold rows of the data
                    write_file(new / _MARKER, self._key.encode())
            with staged(self._entry(name)) as new:
                write_bundle(new, Bundle({}, {}, arrays, {"key": self._key, "name": name}), "checkpoint")

    def clear(self) -> None:
        """Remove the folder, whichever job of ours wrote it."""
        self._key_on_disk()  # refuses a folder that is not ours
        if self._folder.parent.is_dir():
            remove(self._name)

    def _entry(self, name: str) -> Path:
        return self._folder / _digest(name)

    def _claim_folder(self) -> bool:
        """Remove the folder if it is another job's, and return whether this job's is there."""
        key = self._key_on_disk()
        if key not in (None, self._key):
            remove(self._name)
        return key == self._key

    def _key_on_disk(self) -> str | None:
        """Return the key of the job that made the folder, or None if there is no folder. Raise if it is not ours."""
        with explained("read", self._name):
            if not self._folder.exists():
                return None
            if not (self._folder / _MARKER).is_file():
                raise OutputExistsError(
                    f"{self._name} is where checkpoints go, but it exists and streampca did not write it: "
                    "move it or choose another output"
                )
            return read_file(self._folder / _MARKER).decode(errors="replace")


def _digest(text: str) -> str:
    return digest_bytes(text.encode(errors="backslashreplace"))
