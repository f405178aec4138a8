"""Checkpoints: the results of folds, so that a solver run again skips the work that it has done.

Solvers are deterministic, so they need no code to resume: each fold that they ask for again is answered from here.
"""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Protocol

import numpy as np
from numpy.typing import NDArray

from streampca.execution.passes import S, Storable
from streampca.numerics.arrays import Arrays

_MOST_SHARE = 0.04  # of the running time


@dataclass(frozen=True)
class Checkpoint(Generic[S]):
    """How one fold is saved and restored. Its summary must be `Storable`."""

    name: str
    """Tells it from any other fold that the job could ask for."""
    restore: Callable[[Arrays], S]


class Storage(Protocol):
    """Where named sets of arrays are kept."""

    def load(self, name: str) -> Arrays | None: ...

    def save(self, name: str, arrays: dict[str, NDArray[Any]]) -> None: ...


class Journal:
    """Saves a job's folds about every `every` seconds, and recalls them when the job is run again."""

    def __init__(self, storage: Storage, every: float) -> None:
        self._storage, self._every = storage, every
        self._started = time.monotonic()
        self._due = self._started + every
        self._spent, self._resumed = 0.0, False

    def recall(self, name: str) -> tuple[Arrays, int] | None:
        """The arrays of a fold's summary, and the number of the first block that it lacks."""
        arrays = self._storage.load(name)
        if arrays is None:
            return None
        if not self._resumed:
            self._resumed = True
            logging.getLogger("streampca").warning("resuming from a checkpoint")
        return arrays, int(arrays["next_block"])

    def offer(self, name: str, summary: Storable, next_block: int, *, finished: bool) -> None:
        """Save if it is time. A finished fold is worth saving sooner, since later checkpoints do not contain it."""
        now = time.monotonic()
        affordable = self._spent <= _MOST_SHARE * (now - self._started)
        if now < self._due and not (finished and affordable and now >= self._started + self._every):
            return
        self._storage.save(name, {**summary.to_arrays(), "next_block": np.asarray(next_block)})
        after = time.monotonic()
        self._spent += after - now
        self._due = after + (max(self._every, (after - now) / _MOST_SHARE) if self._every else 0)
