"""What a fold is given, and how a summary is laid flat for a checkpoint."""

import dataclasses
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from streampca.numerics.workspace import Workspace


class Summary(Protocol):
    """A dataclass of arrays, numbers, dicts of arrays and other such dataclasses."""

    def merge(self, other: Self, workspace: Workspace) -> None: ...


S = TypeVar("S", bound=Summary)
T = TypeVar("T")


class Work(Protocol[S]):
    """One pass over numbered blocks. Picklable, so that a cluster can run it."""

    def start(self) -> S: ...

    def add(self, summary: S, block: int, workspace: Workspace) -> None: ...

    def bytes_in(self, block: int) -> int: ...

    @property
    def tasks(self) -> Sequence[range]:
        """The blocks, in stretches that each get a summary of their own."""

    @property
    def shared(self) -> bool:
        """Whether all threads work on one block and one summary, rather than each on its own."""


@dataclasses.dataclass
class Sums:
    """Numbered arrays that add up."""

    arrays: dict[int, NDArray[Any]] = dataclasses.field(default_factory=dict)

    def add(self, number: int, array: NDArray[Any]) -> None:
        self.arrays[number] = self.arrays[number] + array if number in self.arrays else array

    def merge(self, other: "Sums", workspace: Workspace) -> None:
        for number, array in other.arrays.items():
            self.add(number, array)


@dataclasses.dataclass
class Collected:
    """Results that are only collected. A pass that writes its own results leaves it empty."""

    items: list[Any] = dataclasses.field(default_factory=list)

    def merge(self, other: "Collected", workspace: Workspace) -> None:
        self.items += other.items


def run_task(work: Work[S], blocks: range, workspace: Workspace, done: Callable[[int], None]) -> S:
    summary = work.start()
    with np.errstate(all="ignore"):  # kernels check their own results
        for block in blocks:
            work.add(summary, block, workspace)
            done(block)
    return summary


def flatten(summary: Any, prefix: str = "") -> dict[str, NDArray[Any]]:
    arrays: dict[str, NDArray[Any]] = {}
    for field in dataclasses.fields(summary):
        value, name = getattr(summary, field.name), prefix + field.name
        if dataclasses.is_dataclass(value):
            arrays |= flatten(value, name + ".")
        elif isinstance(value, dict):
            arrays |= {f"{name}.{key}": array for key, array in value.items()}
        elif value is not None:
            arrays[name] = np.asarray(value)
    return arrays


def unflatten(kind: type[T], arrays: Mapping[str, NDArray[Any]], prefix: str = "") -> T:
    values: dict[str, Any] = {}
    for field, hint in typing.get_type_hints(kind).items():
        name = prefix + field
        if type(None) in typing.get_args(hint):
            if not any(key == name or key.startswith(name + ".") for key in arrays):
                values[field] = None
                continue
            hint = typing.get_args(hint)[0]
        if isinstance(hint, type) and dataclasses.is_dataclass(hint):
            values[field] = unflatten(hint, arrays, name + ".")
        elif typing.get_origin(hint) is dict:
            values[field] = {int(key[len(name) + 1 :]): arrays[key] for key in arrays if key.startswith(name + ".")}
        else:
            values[field] = hint(arrays[name]) if hint in (int, float, bool) else arrays[name]
    return kind(**values)
