"""Which parts of an array some selections cover."""

import bisect
import math
from collections.abc import Iterable

from streampca.boxes import Shape
from streampca.matrix.selection import as_range
from streampca.model import Picks


def along(picks: Picks, axis: int, part: range) -> Picks:
    """`picks`, with `part` along `axis`."""
    return (*picks[:axis], part, *picks[axis + 1 :])


def part_before(picks: Picks, axis: int | None, end: int) -> Picks | None:
    """The part of `picks` before the index `end` along `axis`, if it has one. Without an axis, all of it."""
    if axis is None:
        return picks
    points = as_range(picks[axis])
    count = bisect.bisect_left(points, end)
    return along(picks, axis, points[:count]) if count else None


def shared_count(first: Picks, second: Picks) -> int:
    """How many values are in both."""

    def common(a: range, b: range) -> int:
        inside = a[bisect.bisect_left(a, b.start) : bisect.bisect_left(a, b.stop)]
        start = next((point for point in inside[: b.step] if point in b), None)
        return 0 if start is None else len(range(start, inside[-1] + 1, math.lcm(a.step, b.step)))

    return math.prod(common(as_range(a), as_range(b)) for a, b in zip(first, second, strict=True))


def uncovered(picks: Picks, taken: Iterable[Picks], axis: int) -> list[Picks] | None:
    """What is left of `picks` without those `taken`, in stretches along `axis`. None if it has no such shape."""
    shares = {other: count for other in taken if (count := shared_count(picks, other))}
    if not shares:
        return [picks]
    wanted, size, covered = as_range(picks[axis]), shared_count(picks, picks), []
    for other, count in shares.items():
        points = as_range(other[axis])
        start, stop = bisect.bisect_left(wanted, points[0]), bisect.bisect_right(wanted, points[-1])
        if count * len(wanted) != (stop - start) * size:  # not a whole stretch, though together they may be all
            return [] if sum(shares.values()) == size else None
        covered.append((start, stop))
    left, reached = [], 0
    for start, stop in (*sorted(covered), (len(wanted), len(wanted))):
        if start > reached:
            left.append(along(picks, axis, wanted[reached:start]))
        reached = max(reached, stop)
    return left


def selected_shape(picks: Picks) -> Shape:
    return tuple(len(pick) for pick in picks if isinstance(pick, range))


def time_count(picks: Picks, time: int | None) -> int:
    """An array without time counts as one time point."""
    return 1 if time is None else len(as_range(picks[time]))


def picks_without_length(picks: Picks, time: int | None) -> object:
    """The same for selections of which one is the start of the other."""
    if time is None:
        return picks
    points = as_range(picks[time])
    return picks[:time], points.start, points.step, picks[time + 1 :]
