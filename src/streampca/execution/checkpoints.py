"""Checkpoints: the results of folds, so that a solver run again skips the work that it has done.

Solvers are deterministic, so they need no code to resume: each fold that they ask for again is answered from here.
"""

import logging
import time
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from streampca.execution.work import S, flatten

_MOST_SHARE = 0.04  # of the running time


class Shelf(Protocol):
    def load(self, name: str) -> Mapping[str, NDArray[Any]] | None: ...

    def save(self, name: str, arrays: dict[str, NDArray[Any]]) -> None: ...


class Journal:
    def __init__(self, shelf: Shelf, every: float) -> None:
        self._shelf, self._every = shelf, every
        self._started = time.monotonic()
        self._due = self._started + every
        self._spent, self._resumed = 0.0, False

    def recall(self, name: str) -> tuple[Mapping[str, NDArray[Any]], int] | None:
        """A fold's flattened summary, and the number of the first block that it lacks."""
        arrays = self._shelf.load(name)
        if arrays is None:
            return None
        if not self._resumed:
            self._resumed = True
            logging.getLogger("streampca").warning("resuming from a checkpoint")
        return arrays, int(arrays["next_block"])

    def offer(self, name: str, summary: S, next_block: int, *, finished: bool) -> None:
        """Save if it is time. A finished fold is worth saving sooner, since later checkpoints do not contain it."""
        now = time.monotonic()
        affordable = self._spent <= _MOST_SHARE * (now - self._started)
        if now < self._due and not (finished and affordable and now >= self._started + self._every):
            return
        self._shelf.save(name, {**flatten(summary), "next_block": np.asarray(next_block)})
        after = time.monotonic()
        self._spent += after - now
        self._due = after + (max(self._every, (after - now) / _MOST_SHARE) if self._every else 0)
