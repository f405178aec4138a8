"""A pass over numbered blocks: its summaries, its tasks, and its checkpoints."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from streampca.numerics.arrays import Arrays
from streampca.numerics.workspace import Workspace


class Summary(Protocol):
    """What a pass makes of some blocks. Summaries are merged in block order, for repeatable results."""

    def merge(self, other: Self, workspace: Workspace) -> None: ...


class Storable(Summary, Protocol):
    """A summary that a checkpoint can hold."""

    def to_arrays(self) -> Arrays: ...

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self: ...


S = TypeVar("S", bound=Summary)
_CHECKPOINT_SHARE = 0.04  # the share of the running time that saving checkpoints may take


@dataclass(frozen=True, eq=False)
class Pass(Generic[S]):
    """One pass over numbered blocks. Picklable, so that a cluster can run it."""

    label: str
    """Its name on the progress bar."""
    start: Callable[[], S]
    """Makes an empty summary."""
    add: Callable[[S, int, Workspace], None]
    """Reads the block of this number, and adds it to a summary."""
    bytes_in: Callable[[int], int]
    """Gives a block's size, for the progress bar."""
    tasks: Sequence[range]
    """The blocks, in stretches that each get a summary of their own."""
    shared: bool = False
    """Whether all threads work on one block and one summary, rather than each on its own."""
    remote: bool = False
    """Whether its reads wait for a network."""
    spare_summaries: int = 0
    """As in `Schedule`."""

    @property
    def blocks(self) -> int:
        return self.tasks[-1].stop if self.tasks else 0


@dataclass
class Sums:
    """A summary of arrays, each under a number such as that of its run. Merging adds those of equal number."""

    arrays: dict[int, NDArray[Any]] = field(default_factory=dict)

    def add(self, number: int, array: NDArray[Any]) -> None:
        self.arrays[number] = self.arrays[number] + array if number in self.arrays else array

    def merge(self, other: Self, workspace: Workspace) -> None:
        for number, array in other.arrays.items():
            self.add(number, array)

    def to_arrays(self) -> Arrays:
        return {str(number): array for number, array in self.arrays.items()}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls({int(number): array for number, array in arrays.items()})


@dataclass
class Collected:
    """Results that are only collected. A pass that writes its own results leaves it empty."""

    items: list[Any] = field(default_factory=list)

    def merge(self, other: Self, workspace: Workspace) -> None:
        self.items += other.items


def run_task(work: Pass[S], blocks: range, workspace: Workspace, done: Callable[[int], None]) -> S:
    """The summary of these blocks. `done` is told of each one."""
    summary = work.start()
    with np.errstate(all="ignore"):  # kernels check their own results
        for block in blocks:
            work.add(summary, block, workspace)
            done(block)
    return summary


@contextlib.contextmanager
def progress_bar(work: Pass[Any], first: int, shown: bool) -> Iterator[Callable[[int], None]]:
    """Yield a function to call, from any thread, with each finished block. The bar starts at block `first`."""
    if not shown:
        yield lambda block: None
        return
    from tqdm import tqdm

    sizes = [work.bytes_in(block) for task in work.tasks for block in task]
    with tqdm(
        desc=work.label, total=sum(sizes), initial=sum(sizes[:first]), unit="B", unit_scale=True, leave=False
    ) as bar:

        def done(block: int) -> None:
            with bar.get_lock():
                bar.update(sizes[block])

        yield done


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
    """Saves a job's folds about every `every` seconds, and recalls them when the job is run again.

    Solvers are deterministic, so they need no code to resume: each fold that they ask for again is answered from here.
    """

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
        return {key: array for key, array in arrays.items() if key != "next_block"}, int(arrays["next_block"])

    def offer(self, name: str, summary: Storable, next_block: int, *, finished: bool) -> None:
        """Save if it is time. A finished fold is worth saving sooner, since later checkpoints do not contain it."""
        now = time.monotonic()
        affordable = self._spent <= _CHECKPOINT_SHARE * (now - self._started)
        if now < self._due and not (finished and affordable and now >= self._started + self._every):
            return
        self._storage.save(name, {**summary.to_arrays(), "next_block": np.asarray(next_block)})
        after = time.monotonic()
        self._spent += after - now
        self._due = after + (max(self._every, (after - now) / _CHECKPOINT_SHARE) if self._every else 0)
