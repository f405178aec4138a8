"""A pass, packed for a cluster's workers: descriptions of its inputs, and not their values."""

import io
import math
import os
import pickle
import socket
from typing import Any

import cloudpickle
import numpy as np

from streampca.errors import DataError, StreamPCAError, UsageError
from streampca.execution.passes import Pass
from streampca.formats import Array
from streampca.formats.urls import is_url

_MOST_CARRIED = 0.1  # of the bytes that a pass reads


def _found_in(root: object, kinds: tuple[type, ...]) -> list[Any]:
    """The outermost objects of these kinds that pickling `root` would meet. None of them is copied."""
    found: dict[int, Any] = {}

    class Finder(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, item: object) -> int | None:
            if not isinstance(item, kinds):
                return None
            found[id(item)] = item
            return 0

    Finder(io.BytesIO()).dump(root)
    return list(found.values())


class PassInputs:
    """What sending a pass would involve."""

    def __init__(self, work: Pass[Any], future_kind: type) -> None:
        arrays: list[Array] = _found_in(work, (Array,))
        places = {array.header.location for array in arrays}
        self.paths = sorted(place for place in places if place and not is_url(place))
        inner = [
            item
            for array in arrays
            if array.header.location is None
            for item in self._inside(array, (np.ndarray, bytes, future_kind))
        ]
        self.futures: list[Any] = [item for item in inner if isinstance(item, future_kind)]
        """The blocks of persisted Dask arrays."""
        carried = sum(len(item) if isinstance(item, bytes) else getattr(item, "nbytes", 0) for item in inner)
        read = sum(math.prod(array.header.shape) * array.header.dtype.itemsize for array in arrays)
        self.is_here = carried > _MOST_CARRIED * read
        """Whether the values are in this process, so that sending them would cost more than computing on them."""

    @staticmethod
    def _inside(array: Array, kinds: tuple[type, ...]) -> list[Any]:
        try:
            return _found_in(array, kinds)
        except StreamPCAError:
            raise
        except (TypeError, ValueError, NotImplementedError, pickle.PicklingError):
            raise UsageError(
                f"{array.header.name} cannot be sent to the workers, since it holds something that cannot be "
                "pickled, such as an open file: give the file's path instead, or leave client out"
            ) from None


class PackedPass:
    """Work that Dask moves without looking inside it, and a worker unpacks once."""

    def __init__(self, work: Pass[Any], paths: list[str]) -> None:
        self._pickled: bytes = cloudpickle.dumps(work)
        self._paths = paths

    def __getstate__(self) -> dict[str, Any]:
        return {"_pickled": self._pickled, "_paths": self._paths}

    def __sizeof__(self) -> int:
        return len(self._pickled)

    def unpack(self) -> Pass[Any]:
        if "_work" not in vars(self):
            # Without this, every chunk of a Zarr store that a worker cannot see would be read as the fill value.
            if unseen := next((path for path in self._paths if not os.path.exists(path)), None):
                raise DataError(
                    f"{unseen} does not exist for the worker on {socket.gethostname()}: "
                    "put the inputs where every worker sees them under the same path"
                )
            self._work: Pass[Any] = pickle.loads(self._pickled)
        return self._work
