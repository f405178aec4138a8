"""A pass, packed for a cluster's workers: descriptions of its inputs, and not their values."""

import collections
import io
import math
import os
import pickle
import socket
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np

from streampca.errors import DataError, StreamPCAError, UsageError
from streampca.execution.passes import Pass
from streampca.formats import Array
from streampca.formats.urls import is_url
from streampca.numerics.workspace import Workspace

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
        self.locations = list(dict.fromkeys(array.header.location for array in arrays))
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


def check_visible(locations: Iterable[str | None]) -> None:
    """Refuse files that this worker cannot see. Every chunk of such a Zarr store would be read as the fill value."""
    for path in locations:
        if path and not is_url(path) and not os.path.exists(path):
            raise DataError(
                f"{path} does not exist for the worker on {socket.gethostname()}: "
                "put the inputs where every worker sees them under the same path"
            )


class SharedPass:
    """A pass that Dask's tasks run, with what those in one process share for as long as it lasts."""

    def __init__(
        self,
        work: Pass[Any] | None,
        done: Callable[[int], None] = lambda block: None,
        new_workspace: Callable[[], Workspace] = Workspace,
    ) -> None:
        self._work, self.done = work, done
        self.failures: list[Failure] = []
        self.workspaces: dict[int, Workspace] = collections.defaultdict(new_workspace)
        """Each thread's buffers."""

    def unpack(self) -> Pass[Any]:
        assert self._work is not None
        return self._work


class PackedPass(SharedPass):
    """A pickled pass, which Dask moves without looking inside it, and which each worker unpacks once."""

    def __init__(self, pickled: bytes, locations: list[str | None]) -> None:
        super().__init__(None)
        self._pickled, self._locations = pickled, locations

    @classmethod
    def of(cls, work: Pass[Any], inputs: PassInputs) -> "PackedPass":
        return cls(cloudpickle.dumps(work), inputs.locations)

    def __reduce__(self) -> tuple[Any, ...]:
        return PackedPass, (self._pickled, self._locations)

    def __sizeof__(self) -> int:
        return len(self._pickled)

    def unpack(self) -> Pass[Any]:
        if self._work is None:
            check_visible(self._locations)
            self._work = pickle.loads(self._pickled)
        return super().unpack()


@dataclass(frozen=True)
class Failure:
    """An error as a task's result. Raised, it would be logged with a traceback, and overtake errors before it."""

    kind: type[Exception]
    message: str
    block: int = 0

    def error(self) -> Exception:
        return self.kind(self.message)
