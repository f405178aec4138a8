"""Checksums that take a pass of their own: of a whole array, or of its first so many time points."""

import bisect
import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from streampca.boxes import Box, whole, within
from streampca.execution.engine import Engine
from streampca.execution.sweeps import sweep
from streampca.matrix.axes import Axes
from streampca.matrix.fingerprint import SCHEMES, read_box
from streampca.matrix.options import PLAIN
from streampca.matrix.run import Run
from streampca.matrix.selection import View
from streampca.numerics.workspace import Workspace

_READ_AT_ONCE = 1 << 16  # up to this many values, one read is cheaper than starting a pass
_TIME_POINTS_PER_CUT = 30  # one more cut of a box costs as much as separate checksums of this many time points

_Terms = Callable[[NDArray[Any], Box], Iterable[tuple[int, int]]]
"""Turns the values in a box into pairs of a key and a number. The numbers are summed by key."""


@dataclass
class _Sums:
    by_key: Counter[int] = field(default_factory=Counter)

    def add(self, terms: Iterable[tuple[int, int]]) -> None:
        for key, term in terms:
            self.by_key[key] += term

    def merge(self, other: "_Sums", workspace: Workspace) -> None:
        self.add(other.by_key.items())


def _visit(
    terms: _Terms, sums: _Sums, number: int, run: Run, box: Box, values: NDArray[Any], workspace: Workspace
) -> None:
    sums.add(terms(values, box))


def _summed(view: View, terms: _Terms, engine: Engine) -> Counter[int]:
    """Read all of `view`, and sum its `terms` by key."""
    if math.prod(view.header.shape) <= _READ_AT_ONCE:
        box, sums = whole(view.header.shape), _Sums()
        sums.add(terms(read_box(view, box), box))
        return sums.by_key
    run, label = Run(view, Axes((), None, (), ()), PLAIN), f"checking {view.header.name}"
    folded: _Sums = sweep([run], _Sums, functools.partial(_visit, terms), engine, label)
    return folded.by_key


def _by_version(versions: Collection[int], values: NDArray[Any], box: Box) -> list[tuple[int, int]]:
    return [(version, SCHEMES[version].checksum(values, box)) for version in versions]


def totals_of(view: View, versions: Collection[int], engine: Engine) -> dict[int, int]:
    """The checksum of every value in each of the hash `versions`, from one read."""
    sums = _summed(view, functools.partial(_by_version, versions), engine)
    return {version: sums[version] % SCHEMES[version].modulus for version in versions}


def _by_stretch(version: int, axis: int, ends: Sequence[int], values: NDArray[Any], box: Box) -> list[tuple[int, int]]:
    """Return the box's checksums by stretch of time: stretch i is the time points from `ends[i - 1]` to `ends[i]`."""
    scheme, times = SCHEMES[version], range(box[axis].start, box[axis].stop)
    first, last = bisect.bisect(ends, times[0]), bisect.bisect(ends, times[-1])
    if (last - first) * _TIME_POINTS_PER_CUT > len(times):
        totals = scheme.checksums_along(values, box, axis)
        return [(bisect.bisect(ends, time), total) for time, total in zip(times, totals, strict=True)]
    cuts = itertools.pairwise([times.start, *ends[first:last], times.stop])
    parts = [(*box[:axis], slice(*cut), *box[axis + 1 :]) for cut in cuts]
    return [(number, scheme.checksum(values[within(part, box)], part)) for number, part in enumerate(parts, first)]


def running_totals(view: View, time: int, ends: Sequence[int], version: int, engine: Engine) -> list[int]:
    """The checksums of the first so many time points of `view`, for each of the rising `ends`, from one read.

    `time` is counted among all the axes of the file. The last of the `ends` is the length of the view.
    """
    sums = _summed(view, functools.partial(_by_stretch, version, view.kept.index(time), ends), engine)
    modulus = SCHEMES[version].modulus
    return [total % modulus for total in itertools.accumulate(sums[number] for number in range(len(ends)))]
